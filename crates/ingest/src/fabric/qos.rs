//! `mlnx_qos`: how an Ethernet port sorts traffic into priorities, and which of them have flow control.

use busbw_model::{
    Fact,
    machine::{Nic, Trust},
};
use itertools::Itertools;

use super::{on_host, queried_interface};
use crate::reader::{Claim, Found, Line, Reader, claim};

#[derive(Default)]
pub struct Settings {
    ports: Vec<Nic>,
    /// Whether the last line was the heading of the row that tells PFC.
    expects_flags: bool,
}

impl Reader for Settings {
    fn read(&mut self, line: &Line<'_>) -> Claim {
        claim(self.line(line.text.trim(), line))
    }

    fn finish(self: Box<Self>) -> Vec<Found> {
        on_host("mlnx_qos", self.ports)
    }
}

impl Settings {
    fn line(&mut self, text: &str, line: &Line<'_>) -> Option<()> {
        let expects_flags = std::mem::take(&mut self.expects_flags);
        if let Some(state) = text.strip_prefix("Priority trust state:") {
            let trust = [("pcp", Trust::Pcp), ("dscp", Trust::Dscp)].into_iter().find(|(it, _)| *it == state.trim())?.1;
            self.port(line, |nic| nic.qos.trust.is_known()).qos.trust = Fact::new(trust, &line.source());
        } else if let Some(rest) = text.strip_prefix("prio:") {
            let (priority, codes) = rest.split_once(" dscp:")?;
            let priority: u8 = priority.parse().ok()?;
            let known = &mut self.port(line, |_| false).qos.priority_of_dscp;
            let mut map = known.get().cloned().unwrap_or_default();
            map.extend(codes.split(',').filter_map(|code| Some((code.trim().parse::<u8>().ok()?, priority))));
            *known = Fact::new(map, &known.source().cloned().unwrap_or_else(|| line.source()));
        } else if let Some(numbers) = text.strip_prefix("priority ") {
            self.expects_flags = numbers.split_ascii_whitespace().eq(["0", "1", "2", "3", "4", "5", "6", "7"]);
            return self.expects_flags.then_some(());
        } else {
            let is_expected = expects_flags || line.command.is_some_and(|command| command.contains("mlnx_qos"));
            let flags = text.strip_prefix("enabled ").filter(|_| is_expected)?.split_ascii_whitespace().collect_vec();
            if flags.len() != 8 || !flags.iter().all(|flag| matches!(*flag, "0" | "1")) {
                return None;
            }
            let lossless = (0..).zip(flags).filter(|&(_, flag)| flag == "1").map(|(priority, _)| priority).collect();
            self.port(line, |nic| nic.qos.lossless.is_known()).qos.lossless = Fact::new(lossless, &line.source());
        }
        Some(())
    }

    /// A loop over interfaces repeats each line, and then names none of them.
    fn port(&mut self, line: &Line<'_>, has_it: impl Fn(&Nic) -> bool) -> &mut Nic {
        if self.ports.last().is_none_or(has_it) && self.ports.len() <= crate::limits::NICS_PER_HOST {
            let mut nic = queried_interface(line, &["-i", "--interface"]);
            if !self.ports.is_empty() {
                nic = super::numbered_interface(self.ports.len() + 1, &nic.source);
            }
            self.ports.push(nic);
        }
        let last = self.ports.len() - 1;
        &mut self.ports[last]
    }
}
