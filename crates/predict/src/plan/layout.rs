//! Ranks the ways to spread a model over the GPUs.

use std::{collections::HashMap, fmt};

use busbw_model::{Bytes, Collective, Micros, catalog::GpuSpec, workload::Precision};
use itertools::{Itertools, iproduct};

use super::{
    GpuPlan, GpuRequest, PlanError,
    gpus::Chooser,
    speed::{Estimate, Links, Phase, Workload},
};
use crate::{
    Scenario,
    prediction::{self, PathClass, Predictor, Unpredictable},
};

/// vLLM's default share of a GPU's memory, and a margin for fragmentation elsewhere.
const USABLE_MEMORY: f64 = 0.92;
/// More GPUs are advised only if they are this much faster.
const WORTHWHILE: f64 = 1.1;
const DEEPEST_PIPELINE: u32 = 64;
/// A gradient bucket is large enough once it gets this share of the peak.
const KNEE: f64 = 0.8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub tensor: u32,
    pub pipeline: u32,
    pub data: u32,
    /// The replicas share the weights and the optimiser's state between them (FSDP).
    pub sharded: bool,
}

#[derive(Clone, Debug)]
pub struct ModelPlan {
    pub workload: Workload,
    /// The advised layout, the others that fit from fastest to slowest, then those that do not.
    pub layouts: Vec<Candidate>,
    pub advice: Vec<String>,
    /// The variables that pick the advised layout's GPUs on each node.
    pub environment: Vec<String>,
    pub nodes: u32,
    /// For `DistributedDataParallel(bucket_cap_mb=...)`.
    pub ddp_bucket: Option<Bytes>,
}

#[derive(Clone, Debug)]
pub struct Candidate {
    pub layout: Layout,
    pub gpus: u32,
    pub fits: bool,
    pub memory_per_gpu: Bytes,
    pub phases: Vec<Phase>,
    /// Generated tokens over a whole request, or trained tokens.
    pub tokens_per_second: f64,
}

/// How much of a user's own loss of scaling the links account for.
#[derive(Clone, Debug)]
pub struct Shortfall {
    pub layout: Layout,
    pub speedup: f64,
    /// The time of each token or step beyond perfect scaling, and the links' predicted time.
    pub lost_us: Micros,
    pub link_time_us: Micros,
    pub explained: f64,
}

/// The predictions that layouts share.
struct Placements<'a> {
    chooser: Chooser<'a>,
    per_node: u32,
    /// By group size, groups in a node, and nodes.
    plans: HashMap<(u32, u32, u32), GpuPlan>,
}

pub fn plan_model(scenario: &Scenario, workload: &Workload) -> Result<ModelPlan, PlanError> {
    prediction::check_size(&scenario.machine)?;
    let (gpu, memory) = weakest_gpu(scenario)?;
    let afresh = scenario.without_log();
    let mut placements = Placements {
        chooser: Chooser::for_speeds(&afresh),
        per_node: scenario.machine.gpus.len() as u32,
        plans: HashMap::new(),
    };
    let usable = Bytes((memory.0 as f64 * USABLE_MEMORY) as u64);
    let mut candidates = Vec::new();
    for layout in layouts(scenario, workload) {
        let phases = Estimate { workload, gpu, layout, links: placements.links(layout)? }.phases();
        let memory_per_gpu = workload.memory_per_gpu(layout);
        let tokens_per_second = overall(workload, &phases);
        candidates.push(Candidate {
            layout,
            gpus: layout.gpus(),
            fits: memory_per_gpu <= usable,
            memory_per_gpu,
            phases,
            tokens_per_second,
        });
    }
    candidates.sort_by(|a, b| b.fits.cmp(&a.fits).then(b.tokens_per_second.total_cmp(&a.tokens_per_second)));
    let fastest = candidates
        .first()
        .filter(|best| best.fits)
        .ok_or_else(|| too_large(scenario, workload, memory))?
        .tokens_per_second;
    let is_near_best = |candidate: &Candidate| candidate.fits && candidate.tokens_per_second * WORTHWHILE >= fastest;
    let advised = candidates
        .iter()
        .take_while(|candidate| is_near_best(candidate))
        .position_min_by_key(|candidate| candidate.gpus)
        .unwrap_or(0);
    candidates[..=advised].rotate_right(1);

    let best = candidates[0].layout;
    let (in_node, nodes) = placements.span(best.gpus());
    let size = best.tensor.min(in_node);
    let gpus = &placements.plan(size, in_node / size, 1)?.groups;
    let list = gpus.iter().flat_map(|group| &group.gpus).join(",");
    let select = |setting: &String| match setting.split_once('=') {
        Some((name, _)) if name.ends_with("VISIBLE_DEVICES") => format!("{name}={list}"),
        _ => setting.clone(),
    };
    let environment = gpus[0].environment.iter().map(select).collect();
    let all = placements.links(best)?.all.filter(|_| workload.training && best.data > 1 && !best.sharded);
    let ddp_bucket =
        all.map(|(all, _)| all.size_reaching(Collective::AllReduce, KNEE).clamp(Bytes::mib(25), Bytes::mib(512)));
    let advice = advice(&candidates, &mut placements)?;
    Ok(ModelPlan { workload: workload.clone(), layouts: candidates, advice, environment, nodes, ddp_bucket })
}

impl ModelPlan {
    /// Takes tokens a second on one GPU and on `gpus`, with tensor parallelism, or data parallelism in training.
    pub fn shortfall(&self, on_one: f64, gpus: u32, on_all: f64) -> Result<Shortfall, PlanError> {
        let training = self.workload.training;
        let layout = if training {
            Layout { data: gpus, ..Layout::ONE_GPU }
        } else {
            Layout { tensor: gpus, ..Layout::ONE_GPU }
        };
        let phase = self
            .layouts
            .iter()
            .find(|candidate| candidate.layout == layout)
            .and_then(|candidate| candidate.phases.last());
        let impossible = || {
            PlanError::Impossible(format!(
                "this machine and model allow no {layout}; give the throughput of a listed layout"
            ))
        };
        let phase = phase.ok_or_else(impossible)?;
        let tokens = phase.tokens_per_second * phase.time_us.0;
        let lost_us = Micros((tokens / on_all - tokens / (on_one * f64::from(gpus))).max(0.0));
        let explained = if lost_us.0 > 0.0 { (phase.link_time_us / lost_us).min(1.0) } else { 1.0 };
        Ok(Shortfall { layout, speedup: on_all / on_one, lost_us, link_time_us: phase.link_time_us, explained })
    }
}

impl Layout {
    pub const ONE_GPU: Self = Self { tensor: 1, pipeline: 1, data: 1, sharded: false };

    pub fn gpus(self) -> u32 {
        self.tensor * self.pipeline * self.data
    }

    pub(super) fn degrees(self) -> (f64, f64, f64) {
        (self.tensor.into(), self.pipeline.into(), self.data.into())
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [("TP", self.tensor), ("PP", self.pipeline), (if self.sharded { "FSDP" } else { "DP" }, self.data)];
        let words =
            parts.iter().filter(|(_, degree)| *degree > 1).map(|(name, degree)| format!("{name}{degree}")).join(" x ");
        f.pad(if words.is_empty() { "one GPU" } else { &words })
    }
}

impl Placements<'_> {
    /// The GPUs in each node, and the nodes, that a job of this size takes.
    fn span(&self, gpus: u32) -> (u32, u32) {
        (gpus.min(self.per_node), gpus.div_ceil(self.per_node))
    }

    fn plan(&mut self, size: u32, groups: u32, nodes: u32) -> Result<&GpuPlan, PlanError> {
        let key = (size, groups, nodes);
        if !self.plans.contains_key(&key) {
            let request = GpuRequest { gpus: size as usize, groups: groups as usize, avoid_busy: false };
            self.plans.insert(key, self.chooser.choose(request, nodes)?);
        }
        Ok(&self.plans[&key])
    }

    fn links(&mut self, layout: Layout) -> Result<Links<'_>, PlanError> {
        let ((in_node, nodes), (size, tensor_nodes)) = (self.span(layout.gpus()), self.span(layout.tensor));
        let keys = [(size, in_node / size, tensor_nodes), (in_node, 1, nodes)];
        keys.iter().try_for_each(|&(size, groups, nodes)| self.plan(size, groups, nodes).map(drop))?;
        let [tensor, all] = keys.map(|key| slowest(&self.plans[&key]));
        let sharing = if nodes > 1 { f64::from((layout.tensor * layout.pipeline).min(in_node)) } else { 1.0 };
        Ok(Links { tensor, all: all.map(|(all, _)| (all, sharing)) })
    }
}

fn slowest(plan: &GpuPlan) -> Option<(&Predictor, f64)> {
    let group = plan.groups.iter().find(|group| group.busbw_gbs == plan.busbw_gbs)?;
    Some((group.predictor.as_deref()?, group.undisturbed))
}

/// The slowest model among the GPUs, and the least memory.
fn weakest_gpu(scenario: &Scenario) -> Result<(&'static GpuSpec, Bytes), PlanError> {
    let mut known = Vec::new();
    for gpu in scenario.machine.gpus.iter() {
        let spec =
            gpu.spec().ok_or_else(|| PlanError::UnknownGpu(gpu.model().unwrap_or("the input's GPUs").to_owned()))?;
        known.push((spec, gpu.memory.value().unwrap_or(spec.memory)));
    }
    let spec = known.iter().map(|(spec, _)| *spec).min_by(|a, b| a.memory_bandwidth.0.total_cmp(&b.memory_bandwidth.0));
    Ok(spec.zip(known.iter().map(|(_, memory)| *memory).min()).ok_or(Unpredictable::NoGpu)?)
}

/// Layouts on a power of two of the GPUs, on a few of them, on one node's, or on all.
fn layouts(scenario: &Scenario, workload: &Workload) -> Vec<Layout> {
    let (model, per_node, all) = (&workload.model, scenario.machine.gpus.len() as u32, scenario.rank_count());
    let whole_nodes = (0..21).map(|power| per_node << power).take_while(|&gpus| gpus < all);
    let totals = (1..=per_node)
        .filter(|gpus| *gpus <= 4 || gpus.is_power_of_two() || per_node % gpus == 0)
        .chain(whole_nodes)
        .chain([all])
        .unique();
    let splits_heads = |tensor: &u32| {
        model.heads % tensor == 0 && (model.kv_heads % tensor == 0 || tensor.is_multiple_of(model.kv_heads))
    };
    let tensors = (1..=2 * per_node).filter(splits_heads).collect_vec();
    let layout = |(total, &tensor, pipeline, sharded): (u32, &u32, u32, bool)| {
        let layout = Layout { tensor, pipeline, data: total / (tensor * pipeline), sharded };
        let fits_nodes = total <= per_node || per_node % tensor == 0 || tensor % per_node == 0;
        let is_useful = if sharded {
            workload.training && layout.data > 1 && pipeline == 1
        } else {
            workload.training || layout.data <= workload.batch
        };
        (layout.gpus() == total && fits_nodes && is_useful).then_some(layout)
    };
    iproduct!(totals, &tensors, 1..=model.layers.min(DEEPEST_PIPELINE), [false, true]).filter_map(layout).collect()
}

fn overall(workload: &Workload, phases: &[Phase]) -> f64 {
    let output = f64::from(workload.output_tokens());
    match phases {
        [prefill, decode] => output * f64::from(workload.batch) * 1e6 / (prefill.time_us + decode.time_us * output).0,
        _ => phases.iter().map(|step| step.tokens_per_second).sum(),
    }
}

fn too_large(scenario: &Scenario, workload: &Workload, memory: Bytes) -> PlanError {
    let gib = |bytes: Bytes| bytes.0 as f64 / Bytes::gib(1).0 as f64;
    let needed = |workload: &Workload| gib(workload.memory_per_gpu(Layout::ONE_GPU));
    let fits = |scenario: &Scenario, workload: &Workload| {
        layouts(scenario, workload)
            .into_iter()
            .any(|layout| gib(workload.memory_per_gpu(layout)) <= gib(memory) * USABLE_MEMORY)
    };
    let lower = [(Precision::Int8, "int8"), (Precision::Int4, "int4")].into_iter().filter(|_| !workload.training);
    let precision =
        lower.into_iter().find(|&(precision, _)| fits(scenario, &Workload { precision, ..workload.clone() }));
    let short = fits(scenario, &Workload { context: workload.context.min(2048), batch: 1, ..workload.clone() });
    let nodes = (1..12)
        .map(|power| scenario.nodes.saturating_mul(1 << power))
        .find(|&nodes| fits(&Scenario { nodes, ..scenario.clone() }, workload));
    let remedies = [
        precision.map(|(precision, name)| format!("at {precision} precision (--precision {name})")),
        short.then(|| "with --context 2048 --batch 1".to_owned()),
        nodes.map(|nodes| format!("on {nodes} such nodes (--nodes {nodes})")),
    ];
    let remedies = remedies.into_iter().flatten().join(", or ");
    let remedy = if remedies.is_empty() {
        "try a smaller model, context or batch".to_owned()
    } else {
        format!("it would fit {remedies}")
    };
    PlanError::DoesNotFit {
        needed_gib: needed(workload),
        present_gib: gib(memory) * f64::from(scenario.rank_count()),
        remedy,
    }
}

fn advice(candidates: &[Candidate], placements: &mut Placements<'_>) -> Result<Vec<String>, PlanError> {
    let best = &candidates[0];
    let mut advice = vec![match best.layout {
        Layout::ONE_GPU if candidates.len() == 1 => "Use one GPU: the model fits.".to_owned(),
        Layout::ONE_GPU => "Use one GPU: the model fits, and more would not be 10% faster.".to_owned(),
        layout => format!("Use {layout}, on {} GPUs.", best.gpus),
    }];
    if let Some(wide) =
        candidates.iter().filter(|candidate| candidate.layout.tensor >= 8).min_by_key(|candidate| candidate.gpus)
    {
        let class = placements
            .links(wide.layout)?
            .tensor
            .map(|(links, _)| links.at(Collective::AllReduce, prediction::LARGE).bottleneck.class);
        if !matches!(class, Some(PathClass::Nvlink | PathClass::Xgmi)) {
            let shares = wide
                .phases
                .iter()
                .map(|phase| format!("{:.0}% of {}", 100.0 * (phase.link_time_us / phase.time_us), phase.name));
            let verb = if wide.layout == best.layout { "Expect little of" } else { "Avoid" };
            advice.push(format!(
                "{verb} {}-way tensor parallelism without NVLink or xGMI: the links take {}.",
                wide.layout.tensor,
                shares.format(" and ")
            ));
        }
    }
    Ok(advice)
}
