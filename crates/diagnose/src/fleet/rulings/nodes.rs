//! The limits on which nodes there are, what they are built of, and how they hold up.

use std::{collections::HashSet, time::Duration};

use busbw_model::{
    Fact, HostName, LineRate, Machine, Source,
    criteria::{LinkKind, Part, Software, WantedVersion},
    duration_words,
};
use itertools::Itertools;

use super::{Judgement, Reading};
use crate::{
    counters::{self, Layer},
    fleet::Comparison,
    wording::count,
};

const CAPTURE: &str = "a capture of each node";
const BURN_IN: &str = "`busbw cluster run --burn-in`";

/// Whether a node meets the limit, how bad it is, its value in words, and its line. `None` if that is not known.
type Value<'a> = Option<(bool, f64, String, Option<&'a Source>)>;

fn of_each<'a>(
    fleet: &Comparison<'a>,
    [title, limit, needs]: [&str; 3],
    value: impl Fn(&'a Machine) -> Value<'a>,
) -> Judgement<'a> {
    let readings = fleet.survey.machines.iter().enumerate().filter_map(|(node, machine)| {
        let (is_met, badness, words, source) = value((*machine)?)?;
        Some(Reading { nodes: vec![node], is_met, badness, words, source })
    });
    let [title, limit, needs] = [title, limit, needs].map(str::to_owned);
    Judgement { title, limit, needs, is_of_whole_fleet: false, readings: readings.collect() }
}

/// A node that was not tested has not failed, so too few leave this unchecked.
fn enough<'a>(tested: usize, wanted: usize, limit: String) -> Judgement<'a> {
    let reading =
        Reading { nodes: Vec::new(), is_met: true, badness: 0.0, words: format!("{tested} tested"), source: None };
    Judgement {
        title: "nodes delivered".to_owned(),
        limit,
        needs: format!("runs on {} more", wanted.saturating_sub(tested)),
        is_of_whole_fleet: true,
        readings: Vec::from_iter((tested >= wanted).then_some(reading)),
    }
}

fn tested<'a>(fleet: &Comparison<'a>) -> HashSet<&'a HostName> {
    let placements = fleet.survey.fleet.trials.iter().flat_map(|trial| &trial.placements);
    placements.map(|placement| fleet.survey.names[placement.node]).collect()
}

pub fn named<'a>(fleet: &Comparison<'a>, names: &[HostName]) -> Judgement<'a> {
    let tested = tested(fleet);
    enough(names.iter().filter(|name| tested.contains(name)).count(), names.len(), format!("the {} named", names.len()))
}

pub fn counted<'a>(fleet: &Comparison<'a>, wanted: u32) -> Judgement<'a> {
    enough(tested(fleet).len(), wanted as usize, format!("at least {wanted}"))
}

pub fn gpus<'a>(fleet: &Comparison<'a>, wanted: u32) -> Judgement<'a> {
    of_each(fleet, ["GPUs in each node", &wanted.to_string(), CAPTURE], |host| {
        let found = host.gpus.iter().filter(|gpu| gpu.state.lost.value() != Some(true)).count();
        // A run's rank lines show only the GPUs that it used.
        let is_whole = !host.pci.devices.is_empty() || !host.pairs.is_empty() || found >= wanted as usize;
        let source = host.gpus.first().map(|gpu| &gpu.source);
        is_whole.then(|| (found == wanted as usize, found.abs_diff(wanted as usize) as f64, found.to_string(), source))
    })
}

pub fn ports<'a>(fleet: &Comparison<'a>, wanted: u32, rate: Option<LineRate>) -> Judgement<'a> {
    let title = rate.map_or("RDMA ports that are up".to_owned(), |rate| format!("RDMA ports that are up at {rate}"));
    of_each(fleet, [&title, &format!("at least {wanted}"), CAPTURE], |host| {
        let ports = host.nics.iter().filter(|nic| nic.is_rdma() && nic.state.is_known()).collect_vec();
        let found = ports.iter().filter(|nic| nic.is_usable() && nic.rate.value() >= rate).count();
        let source = ports.first().map(|nic| &nic.source);
        (host.is_captured || !ports.is_empty())
            .then(|| (found >= wanted as usize, -(found as f64), found.to_string(), source))
    })
}

/// Every word of the wanted name must be a word of the found one, so that an L40 is no L40S.
pub fn model<'a>(fleet: &Comparison<'a>, part: Part, wanted: &str) -> Judgement<'a> {
    let words = |name: &str| name.to_lowercase().split(|c: char| !c.is_alphanumeric()).map(str::to_owned).collect_vec();
    let has_words = |found: &str| words(wanted).iter().all(|word| word.is_empty() || words(found).contains(word));
    of_each(fleet, [if part == Part::Gpu { "GPU model" } else { "CPU model" }, wanted, CAPTURE], |host| match part {
        Part::Cpu => worst([known(&host.platform.cpu_name)], has_words),
        Part::Gpu => {
            let names = host.gpus.iter().map(|gpu| {
                let in_catalogue = gpu.spec().map(|spec| spec.name).filter(|name| has_words(name));
                Some((in_catalogue.or(gpu.model())?.to_owned(), &gpu.source))
            });
            worst(names, has_words)
        }
    })
}

pub fn version<'a>(fleet: &Comparison<'a>, software: Software, wanted: &WantedVersion) -> Judgement<'a> {
    let title = match software {
        Software::Driver => "GPU driver",
        Software::Nccl => "NCCL or RCCL",
        Software::Kernel => "kernel",
        Software::Bios => "BIOS",
        Software::GpuFirmware => "GPU firmware",
        Software::AdapterFirmware => "adapter firmware",
    };
    let in_runs = fleet.survey.runs.iter().filter_map(|&run| Some((run.nccl_version?, run)));
    let in_runs =
        in_runs.flat_map(|(version, run)| run.hosts().into_iter().map(move |host| (host, (version, &run.source))));
    let in_runs = in_runs
        .filter(|_| software == Software::Nccl)
        .unique_by(|&(host, (version, _))| (host, version))
        .into_group_map();
    of_each(fleet, [title, &wanted.to_string(), CAPTURE], |host| {
        let found = match (software, host.name.as_ref().and_then(|name| in_runs.get(name))) {
            (Software::Nccl, Some(runs)) => {
                runs.iter().map(|&(version, line)| Some((version.to_string(), line))).collect()
            }
            (Software::Nccl, None) => vec![known(&host.nccl.version)],
            (Software::Driver, _) => vec![known(&host.software.driver)],
            (Software::Kernel, _) => vec![known(&host.platform.kernel)],
            (Software::Bios, _) => vec![known(&host.platform.firmware)],
            (Software::GpuFirmware, _) => host.gpus.iter().map(|gpu| known(&gpu.vbios)).collect(),
            (Software::AdapterFirmware, _) => host
                .nics
                .iter()
                .filter(|nic| nic.is_rdma() && nic.is_usable())
                .map(|nic| known(&nic.firmware))
                .collect(),
        };
        worst(found, |found| wanted.is_met_by(found))
    })
}

fn known<T: ToString>(fact: &Fact<T>) -> Option<(String, &Source)> {
    fact.with_source().map(|(value, source)| (value.to_string(), source))
}

/// One that is wrong decides. Otherwise all must be known.
fn worst<'a>(
    found: impl IntoIterator<Item = Option<(String, &'a Source)>>,
    is_met: impl Fn(&str) -> bool,
) -> Value<'a> {
    let judged = found.into_iter().map(|it| it.map(|(value, source)| (is_met(&value), 0.0, value, Some(source))));
    judged.min_by_key(|it| it.as_ref().map_or(1, |it| if it.0 { 2 } else { 0 }))?
}

pub fn errors<'a>(fleet: &Comparison<'a>, kind: LinkKind, most: u64) -> Judgement<'a> {
    let (links, layers): (_, &[_]) = match kind {
        LinkKind::Port => ("network ports", &[Layer::Port]),
        LinkKind::Pcie => ("PCIe links", &[Layer::Pcie, Layer::Aer]),
        LinkKind::GpuLink => ("NVLink or xGMI links", &[Layer::GpuLink]),
    };
    let title = format!("new errors on a node's {links}");
    of_each(fleet, [&title, &format!("at most {most}"), "counters from before and after the runs"], |host| {
        let mut copy = host.clone();
        let own =
            counters::counters(&mut copy).into_iter().filter(|(id, _)| id.is_error() && layers.contains(&id.layer));
        let grown = own.filter_map(|(_, counter)| counter.growth()).reduce(u64::saturating_add)?;
        Some((grown <= most, grown as f64, count(grown as usize, "error"), None))
    })
}

/// A burn-in that was too short has shown no fault, so it leaves this unchecked.
pub fn burn_in<'a>(fleet: &Comparison<'a>, wanted: Duration) -> Judgement<'a> {
    of_each(fleet, ["time of burn-in", &format!("at least {}", duration_words(wanted)), BURN_IN], |host| {
        let (time, _) = host.burn_in().last().filter(|(time, _)| *time >= wanted)?;
        Some((true, -time.as_secs_f64(), duration_words(time), None))
    })
}

pub fn heat<'a>(fleet: &Comparison<'a>, most: i32) -> Judgement<'a> {
    of_each(fleet, ["GPU temperature in burn-in", &format!("at most {most} C"), BURN_IN], |host| {
        let hottest = host.burn_in().filter_map(|(_, stretch)| stretch.celsius).max()?;
        Some((hottest <= most, hottest.into(), format!("{hottest} C"), None))
    })
}
