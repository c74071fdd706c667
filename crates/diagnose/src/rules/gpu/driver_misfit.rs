//! What the kernel log shows of a driver that does not fit its libraries or its GPU, for `version-mismatch`.

use busbw_model::{
    Machine,
    machine::{GpuMessage, HostEvent},
};

use crate::{
    context::Context,
    finding::{Finding, Fix},
    outcome::Outcome,
    rules::timeline::{KernelLog, Nature, current_or_past},
};

pub fn logged_misfits(context: &Context<'_>) -> Outcome {
    let timeline = context.timeline();
    context.each_host(|machine| {
        misfit(machine, &timeline.on(machine)).map_or(Outcome::NOT_APPLICABLE, |finding| Outcome::of([finding]))
    })
}

pub(super) fn misfit(machine: &Machine, log: &KernelLog<'_>) -> Option<Finding> {
    let logged = machine.events.select(|event| Some((event.clone(), words(event)?)));
    let signs = logged.into_iter().map(|((event, words), seen)| {
        // The module announces itself after it has refused a GPU, so that line mends only a mismatch.
        let mends: &[_] = if event == HostEvent::DriverMismatch { &[HostEvent::DriverLoaded] } else { &[] };
        ((words, seen), log.standing(seen, Nature::Setting, mends))
    });
    let (signs, standing) = current_or_past(signs)?;
    let ((message, action), seen) = signs[0];
    let fix = Fix::new(action).risk("it ends every job on the node").undo("reinstall the former version");
    let finding = Finding::error(message).breaks().evidence([&seen.first]).fix(fix);
    Some(standing.apply(finding.confirm("cat /proc/driver/nvidia/version").explains(&["gpu-count-mismatch"])))
}

fn words(event: &HostEvent) -> Option<(&'static str, &'static str)> {
    Some(match event {
        HostEvent::DriverMismatch => (
            "the NVIDIA driver was upgraded while its old kernel module stayed loaded",
            "reboot; if that does not help, remove the packages of the other driver version",
        ),
        HostEvent::Gpu(GpuMessage::NeedsOpenModule, _) => (
            "a GPU needs NVIDIA's open kernel module, but the closed one is loaded",
            "install the driver's open variant (the packages with `open` in their names), then reboot",
        ),
        HostEvent::Gpu(GpuMessage::NeedsClosedModule, _) => (
            "NVIDIA's open kernel module does not support a GPU",
            "if the job needs that GPU, install the driver's closed variant, then reboot",
        ),
        HostEvent::Gpu(GpuMessage::Unsupported, _) => (
            "this release of NVIDIA's driver does not support a GPU",
            "if the job needs that GPU, install a release that lists it: a newer one for a new GPU, a legacy one for an old",
        ),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use crate::rules::{find, harness::outcome};

    fn findings(rule: &str, log: &str) -> Vec<(bool, String)> {
        outcome(find(rule).unwrap(), log).findings.into_iter().map(|it| (it.is_alarm(), it.message)).collect()
    }

    #[test]
    fn a_mismatch_is_over_once_the_module_is_loaded_again() {
        let mismatch = "[ 766.000000] NVRM: API mismatch: the client has the version 515.65.01, but\n";
        let loaded_at = |seconds| {
            let load = format!("[ {seconds}.000000] NVRM: loading NVIDIA UNIX x86_64 Kernel Module  515.65.01");
            findings("version-mismatch", &format!("{mismatch}{load}")).remove(0)
        };
        assert!(loaded_at(8).0);
        let (is_alarm, message) = loaded_at(820);
        assert!(!is_alarm && message.ends_with("766 s after boot, before the driver was loaded again"), "{message}");
    }

    #[test]
    fn the_wrong_module_is_no_fault_of_the_gpu() {
        let log = "NVRM: The NVIDIA GPU 0000:02:00.0 (PCI ID: 10de:2b85)
                   NVRM: installed in this system requires use of the NVIDIA open kernel modules.
                   NVRM: GPU 0000:02:00.0: RmInitAdapter failed! (0x22:0x56:884)";
        assert!(findings("version-mismatch", log)[0].1.contains("needs NVIDIA's open kernel module"));
        assert_eq!(findings("gpu-off-bus", log), []);
    }
}
