//! Which GPUs reach each other directly over PCIe, and the signs that this has gone wrong.

use busbw_model::{
    Machine, Source,
    job::Transport,
    machine::{Device, Gpu, LinkEnd, LinkFailure, LinkTest, P2pStatus, Pair, PathLabel},
};
use busbw_predict::routes::{self, GpuLinks};
use itertools::Itertools;

use crate::{context::Context, course::Span, rules::situation::takes_part};

pub struct GpuPair<'a> {
    pub gpus: [&'a Gpu; 2],
    pub label: Option<PathLabel>,
    pub facts: Pair,
    /// What the vendor's own driver does for these models.
    pub stock_p2p: Option<bool>,
    /// Both are modules whose baseboard links them, unless the input shows otherwise.
    is_on_board: bool,
}

/// A hang or corruption on a route that may cross PCIe P2P. It is evidence for no one cause by itself.
pub struct Trouble<'a> {
    /// What happened, as the start of a sentence.
    pub what: &'static str,
    pub source: &'a Source,
}

pub fn pairs(machine: &Machine) -> Vec<GpuPair<'_>> {
    let links = GpuLinks::of(machine);
    // A job's rank lines name only its own GPUs; the others are taken to be like them.
    let usual = machine.gpus.iter().filter_map(stock_p2p).all_equal_value().ok();
    let describe =
        |gpu| (gpu, if Gpu::model(gpu).is_some() { stock_p2p(gpu) } else { usual }, GpuLinks::is_on_board(gpu));
    let gpus = machine.gpus.iter().map(describe).collect_vec();
    let mut pairs = Vec::with_capacity(gpus.len() * gpus.len() / 2);
    for (&(a, a_has_p2p, a_is_module), &(b, b_has_p2p, b_is_module)) in gpus.iter().tuple_combinations() {
        let (first, second) = (Device::Gpu(a), Device::Gpu(b));
        let facts = machine.pair(first, second);
        pairs.push(GpuPair {
            gpus: [a, b],
            label: facts.path.value().or_else(|| routes::label(machine, &links, first, second)),
            facts,
            stock_p2p: a_has_p2p.zip(b_has_p2p).map(|(a, b)| a && b),
            is_on_board: !links.known && a_is_module && b_is_module,
        });
    }
    pairs
}

impl GpuPair<'_> {
    pub fn is_linked(&self) -> bool {
        self.is_on_board || matches!(self.label, Some(PathLabel::NvLink(_) | PathLabel::Xgmi))
    }

    pub fn shares_switch(&self) -> bool {
        matches!(self.label, Some(PathLabel::Pix | PathLabel::Pxb))
    }

    /// The driver's answer, else what the vendor's own driver does for these models.
    pub fn has_p2p(&self) -> Option<bool> {
        self.facts.p2p.value().map(|status| status == P2pStatus::Ok).or(self.stock_p2p)
    }

    /// A driver may be wrong about P2P, so after a hang only its refusal clears a pair.
    pub fn is_suspect(&self) -> bool {
        !self.is_linked() && self.facts.p2p.value().is_none_or(|status| status == P2pStatus::Ok)
    }

    /// Whether peer traffic between the two may cross PCIe.
    pub fn may_use_pcie_p2p(&self) -> bool {
        !self.is_linked() && self.has_p2p() != Some(false)
    }
}

/// NVIDIA's driver has offered no PCIe P2P on GeForce cards since the RTX 20 series.
pub fn stock_p2p(gpu: &Gpu) -> Option<bool> {
    let by_name = || gpu.name.get()?.contains("GeForce RTX").then_some(false);
    gpu.spec().map(|spec| spec.pcie_p2p).or_else(by_name)
}

/// Whether the GPUs hang off Grace CPUs, and so have no PCIe link that carries data.
pub fn is_on_grace(machine: &Machine) -> bool {
    machine.gpus.iter().any(|gpu| gpu.c2c.is_known() || gpu.spec().is_some_and(|spec| spec.pcie.is_none()))
}

pub fn is_virtual(machine: &Machine) -> bool {
    machine.platform.virtual_machine.value() == Some(true)
}

pub fn wrong_host_copies(machine: &Machine) -> impl Iterator<Item = &LinkTest> + Clone {
    let is_with_host = |test: &LinkTest| [&test.from, &test.to].iter().any(|end| matches!(end, LinkEnd::HostMemory(_)));
    machine.link_tests.iter().filter(move |test| test.failure == Some(LinkFailure::WrongData) && is_with_host(test))
}

pub fn trouble<'a>(context: &Context<'a>, machine: &'a Machine) -> Option<Trouble<'a>> {
    // Data that is damaged on its way to or from host memory is no fault of P2P.
    if wrong_host_copies(machine).next().is_some() {
        return None;
    }
    let failed =
        |failure| machine.link_tests.iter().find(|test| test.failure == Some(failure)).map(|test| &test.source);
    let named = |what, source: Option<&'a Source>| source.map(|source| Trouble { what, source });
    let in_copy = named("a peer copy gave wrong data", failed(LinkFailure::WrongData))
        .or_else(|| named("a peer copy hung", failed(LinkFailure::Hang)));
    let in_job = || {
        named("the collective gave wrong results", context.first_wrong)
            .or_else(|| named("the job hung", context.course.stall_at_start()))
    };
    in_copy.or_else(|| in_job().filter(|_| job_may_use_pcie_p2p(context, machine)))
}

/// Across nodes a hang is far more often the network's, so only jobs on one node count.
pub fn job_may_use_pcie_p2p(context: &Context<'_>, machine: &Machine) -> bool {
    let transports = &machine.nccl.transports;
    let is_ruled_out = context.span == Span::Nodes
        || context.course.startup.has_peers == Some(false)
        || context.course.known_error.is_some()
        || !transports.is_empty() && !transports.contains_key(&Transport::P2p);
    let ranks = context.ranks_on(machine);
    let is_in_job = |pair: &&GpuPair<'_>| pair.gpus.iter().all(|gpu| takes_part(ranks, gpu));
    !is_ruled_out && (machine.gpus.is_empty() || pairs(machine).iter().filter(is_in_job).any(GpuPair::is_suspect))
}
