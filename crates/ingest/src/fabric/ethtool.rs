//! `ethtool -S`: the counters of an Ethernet port.

use busbw_model::{Conflicts, Counter, Merge, machine::Nic};

use super::{numbered_interface, on_host, queried_interface};
use crate::{
    limits,
    reader::{Claim, Found, Line, Reader, claim},
};

#[derive(Default)]
pub struct Statistics {
    ports: Vec<Nic>,
    /// The listing that is being read, and whether a loop over interfaces printed it.
    listing: Option<(Nic, bool)>,
}

impl Reader for Statistics {
    fn read(&mut self, line: &Line<'_>) -> Claim {
        let entry = line.text.trim().split_once(':').filter(|(name, _)| Nic::bears_on_rdma(name));
        claim(entry.and_then(|(name, count)| {
            let reading = Counter::once(count.trim().parse().ok()?, &line.reading());
            if self.listing.as_ref().is_some_and(|(nic, _)| nic.counters.contains_key(name)) {
                self.end_listing();
            }
            let (nic, _) = self.listing.get_or_insert_with(|| {
                let nic = queried_interface(line, &["-S", "--statistics"]);
                let is_in_loop = line.command.is_some_and(|command| command.starts_with("for "));
                let is_one_of_several = is_in_loop && nic.name == Nic::UNNAMED_INTERFACE;
                (nic, is_one_of_several)
            });
            nic.counters.insert(name.to_owned(), reading);
            Some(())
        }))
    }

    fn finish(mut self: Box<Self>) -> Vec<Found> {
        self.end_listing();
        on_host("ethtool", self.ports)
    }
}

impl Statistics {
    /// A listing that names no interface is the next reading of the last one, unless its counts belie that.
    fn end_listing(&mut self) {
        let Some((nic, is_one_of_several)) = self.listing.take() else { return };
        let is_named = nic.name != Nic::UNNAMED_INTERFACE;
        let (count, last) = (self.ports.len(), self.ports.last_mut());
        match last {
            None => self.ports.push(nic),
            Some(last) if is_named || !is_one_of_several && last.may_share_counters_with(&nic) => {
                Merge::merge(&mut last.counters, nic.counters, &mut Conflicts::default());
            }
            Some(_) if count > limits::NICS_PER_HOST => {}
            Some(_) => self.ports.push(Nic { counters: nic.counters, ..numbered_interface(count + 1, &nic.source) }),
        }
    }
}
