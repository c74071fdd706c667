//! `ethtool -S`: the counters of an Ethernet port.

use busbw_model::{Conflicts, Counter, Merge, machine::Nic};

use super::{on_host, queried_interface};
use crate::reader::{Claim, Found, Line, Reader, claim};

#[derive(Default)]
pub struct Statistics(Option<Nic>);

impl Reader for Statistics {
    fn read(&mut self, line: &Line<'_>) -> Claim {
        let entry = line.text.trim().split_once(':').filter(|(name, _)| Nic::bears_on_rdma(name));
        claim(entry.and_then(|(name, count)| {
            let reading = [(name.to_owned(), Counter::once(count.trim().parse().ok()?, &line.reading()))].into();
            let nic = self.0.get_or_insert_with(|| queried_interface(line, &["-S", "--statistics"]));
            Merge::merge(&mut nic.counters, reading, &mut Conflicts::default());
            Some(())
        }))
    }

    fn finish(self: Box<Self>) -> Vec<Found> {
        on_host("ethtool", self.0)
    }
}
