//! NVIDIA's Fabric Manager: its own log, the journal and `systemctl status`.

use busbw_model::{
    Machine,
    machine::{FabricManager, HostEvent, Xid},
};

use crate::{
    hardware::found,
    reader::{Claim, Found, Line, Reader, claim},
    text::pattern,
};

#[derive(Default)]
pub struct FabricManagerLog {
    machine: Machine,
    /// Set from the heading of the service's status until its `Active:` line.
    in_status: bool,
    state: Option<FabricManager>,
}

impl Reader for FabricManagerLog {
    fn read(&mut self, line: &Line<'_>) -> Claim {
        let is_asked = line.command.is_some_and(|command| command.contains("fabricmanager"));
        let is_mentioned = || pattern!(r"(?i)fabric.?manager|NVSwitch|NV_WARN_NOTHING_TO_DO").is_match(line.text);
        if !(self.in_status || is_asked || is_mentioned()) {
            return Claim::NotMine;
        }
        claim(self.switch_error(line).or_else(|| self.service(line, is_asked)))
    }

    fn finish(self: Box<Self>) -> Vec<Found> {
        found("Fabric Manager log", self.machine)
    }
}

impl FabricManagerLog {
    fn switch_error(&mut self, line: &Line<'_>) -> Option<()> {
        let error = pattern!(r"detected NVSwitch (non-fatal|fatal) error (\d+) .*pci bus id (\S+).* port (\d+)");
        let (_, [severity, code, device, port]) = error.captures(line.text)?.extract();
        let (device, code) = (device.parse().ok()?, code.parse().ok()?);
        let xid = Xid { device, code, fatal: Some(severity == "fatal"), link: port.parse().ok() };
        self.machine.events.record(HostEvent::SwitchXid(xid), &line.source());
        Some(())
    }

    fn service(&mut self, line: &Line<'_>, is_asked: bool) -> Option<()> {
        let text = line.text.trim();
        if text.contains("fabricmanager.service - ") {
            self.in_status = true;
            return Some(());
        }
        let status = text.strip_prefix("Active: ").or(is_asked.then_some(text)).and_then(unit_state);
        self.in_status &= status.is_none();
        let state = logged_state(text).or(status)?;
        // systemd's bare "failed" follows the line that says why, and must not hide it.
        let has_reason = matches!(self.state, Some(FabricManager::VersionMismatch | FabricManager::NotNeeded));
        if !(has_reason && matches!(state, FabricManager::Failed | FabricManager::Stopped)) {
            self.state = Some(state);
            self.machine.events.forget(|event| matches!(event, HostEvent::FabricManager(_)));
            self.machine.events.record(HostEvent::FabricManager(state), &line.source());
        }
        Some(())
    }
}

fn unit_state(text: &str) -> Option<FabricManager> {
    match text.split(" (").next()? {
        "active" => Some(FabricManager::Running),
        "inactive" => Some(FabricManager::Stopped),
        "failed" => Some(FabricManager::Failed),
        _ => None,
    }
}

fn logged_state(text: &str) -> Option<FabricManager> {
    let states = [
        (pattern!(r"driver interface version .* do(?:es)?n't match"), FabricManager::VersionMismatch),
        (pattern!(r"NV_WARN_NOTHING_TO_DO|[Nn]o NVSwitch(?:es)? (?:found|detected)"), FabricManager::NotNeeded),
        (pattern!(r"fabricmanager(?:\.service)? (?:could not be|not) found"), FabricManager::NotInstalled),
        (pattern!(r"Failed to start .*fabric manager|fabricmanager\.service: Failed"), FabricManager::Failed),
        (pattern!(r"Stopped .*NVIDIA fabric manager service"), FabricManager::Stopped),
        (
            pattern!(r"Successfully configured all the available|Started .*NVIDIA fabric manager"),
            FabricManager::Running,
        ),
    ];
    states.into_iter().find(|(message, _)| message.is_match(text)).map(|(_, state)| state)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hardware::host;

    fn state(log: &str) -> Vec<HostEvent> {
        host(log).events.iter().map(|(event, _)| event.clone()).collect()
    }

    #[test]
    fn the_reason_outlives_the_failure_but_not_a_later_start() {
        let failure = "nv-fabricmanager[9]: fabric manager NVIDIA GPU driver interface version 535.1 don't match with driver version 550.2
                       systemd[1]: Failed to start NVIDIA fabric manager service.\n";
        assert_eq!(state(failure), [HostEvent::FabricManager(FabricManager::VersionMismatch)]);
        let mended = format!("{failure}systemd[1]: Started NVIDIA fabric manager service.");
        assert_eq!(state(&mended), [HostEvent::FabricManager(FabricManager::Running)]);
    }

    #[test]
    fn only_this_service_s_status_counts() {
        let status = "nvidia-fabricmanager.service - NVIDIA fabric manager service\nActive: inactive (dead)
                      cron.service - Regular background program\nActive: active (running)";
        assert_eq!(state(status), [HostEvent::FabricManager(FabricManager::Stopped)]);
    }
}
