//! What the kernel log adds to `link-flap` and `gdr-off`.

use busbw_model::{
    BusId, Machine, Observation,
    machine::{HostEvent, NicMessage},
};
use itertools::Itertools;

use super::nic_fault::adapters;
use crate::{
    context::Context,
    finding::{Confidence, Finding, Fix, Severity},
    outcome::Outcome,
    rules::timeline::{KernelLog, Nature, Standing, Timeline, current_or_past},
};

/// Bringing an interface up and configuring it takes its link down about this often.
const DROPS_A_BOOT: u64 = 3;

/// Links that went down, each finding completed by the rule's own fix.
pub fn dropped_links(context: &Context<'_>, with_fix: fn(Finding) -> Finding) -> Outcome {
    let timeline = context.timeline();
    context.each_host(|machine| {
        let log = timeline.on(machine);
        let drops = machine.events.select(|event| match *event {
            HostEvent::Nic(NicMessage::LinkDown, device) => device,
            _ => None,
        });
        let signs =
            drops.into_iter().filter_map(|(port, seen)| Some(((port, seen), standing(machine, &log, port, seen)?)));
        let Some((signs, standing)) = current_or_past(signs) else { return Outcome::NOT_APPLICABLE };
        let ports = signs.iter().map(|&(port, _)| port).collect_vec();
        let count: u64 = signs.iter().map(|(_, seen)| seen.count).sum();
        let times = if count > 1 { format!(" {count} times") } else { String::new() };
        let message = format!("the link of {} went down{times}", adapters(&ports));
        let finding = match standing {
            Standing::DuringJob => Finding::error(message).breaks().because("That was while the job ran."),
            _ => Finding::warning(message).confidence(Confidence::Possible),
        };
        let finding = finding.subjects(ports).evidence(signs.iter().map(|(_, seen)| &seen.first));
        Outcome::of([standing.apply(with_fix(finding))])
    })
}

/// `None` for a link that had never been up, such as a spare port's.
fn standing(machine: &Machine, log: &KernelLog<'_>, port: BusId, down: &Observation) -> Option<Standing> {
    let up = HostEvent::Nic(NicMessage::LinkUp, Some(port));
    let ups = machine.events.of_kind(up.clone()).next();
    let keeps_dropping = ups.is_some_and(|ups| ups.count.min(down.count) > DROPS_A_BOOT * log.boots().max(1) as u64);
    let standing = log.standing(down, Nature::Link, if keeps_dropping { &[] } else { std::slice::from_ref(&up) });
    let was_up = ups.is_some_and(|ups| ups.first.line < down.last.line);
    (was_up || standing == Standing::DuringJob).then_some(standing)
}

/// A peer-memory module that the kernel refused, on a host of which nothing shows that GPUDirect RDMA works.
pub fn refused_peer_memory(machine: &Machine, timeline: &Timeline) -> Option<Finding> {
    let seen = machine.events.of_kind(HostEvent::PeerMemoryRefused).next()?;
    let has_dma_buf = machine.software.open_kernel_module.value() == Some(true);
    let severity = if has_dma_buf { Severity::Note } else { Severity::Warning };
    let finding = Finding::new(severity, "the peer-memory module for GPUDirect RDMA could not be loaded")
        .confidence(Confidence::Likely)
        .evidence([&seen.first])
        .because("It loads only if it was built against the RDMA driver that is in use.")
        .because("With NVIDIA's open kernel module, NCCL can use DMA-BUF and does not need it.")
        .fix(
            Fix::new("install MLNX_OFED or DOCA-OFED first, then reinstall the NVIDIA driver so that the module is built again")
                .risk("the node needs a reboot")
                .undo("reinstall the former packages"),
        )
        .confirm("sudo modprobe nvidia-peermem; sudo dmesg | tail");
    Some(timeline.on(machine).standing(seen, Nature::Setting, &[]).apply(finding))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::{find, harness::outcome};

    fn severities(rule: &str, paste: &str) -> Vec<Severity> {
        outcome(find(rule).unwrap(), paste).findings.iter().map(|finding| finding.severity).collect()
    }

    fn link(states: &[&str]) -> String {
        let line = |(at, state)| format!("[Sat Jan  2 03:02:{at:02} 2027] mlx5_core 0000:5c:00.0 ens1: Link {state}\n");
        states.iter().enumerate().map(line).join("")
    }

    #[test]
    fn a_link_that_came_back_counts_only_if_it_keeps_dropping_or_a_job_met_it() {
        assert_eq!(severities("link-flap", &link(&["down", "up"])), []);
        assert_eq!(severities("link-flap", &link(&["up", "down", "up"])), [Severity::Note]);
        assert_eq!(severities("link-flap", &link(&["up", "down"])), [Severity::Warning]);
        assert_eq!(severities("link-flap", &link(&["down", "up"].repeat(4))), [Severity::Warning]);
        let job =
            "[rank0]:[E102 03:12:41.100000000 ProcessGroupNCCL.cpp:632] Watchdog caught collective operation timeout";
        assert_eq!(severities("link-flap", &(link(&["down", "up"]) + job)), [Severity::Error]);
    }

    #[test]
    fn a_refused_module_matters_unless_dma_buf_can_replace_it() {
        let refused = "[ 9.000000] nvidia_peermem: Unknown symbol ib_register_peer_memory_client (err -22)";
        assert_eq!(severities("gdr-off", refused), [Severity::Warning]);
        let open = "[ 8.000000] NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  570.86.15\n";
        assert_eq!(severities("gdr-off", &format!("{open}{refused}")), [Severity::Note]);
    }
}
