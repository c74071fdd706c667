//! The readings of InfiniBand's port counters across a fabric.

use std::time::Duration;

use super::{Fabric, PortId, Quote};
use crate::{Conflicts, Counter, LogTime, Merge, Source};

/// A counter of the InfiniBand specification, by its place in [`IbCounter::TABLE`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IbCounter(u8);

/// One reading of one counter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Count {
    pub port: PortId,
    pub counter: IbCounter,
    pub form: CountForm,
    pub sweep: u32,
    pub value: u64,
    /// The line in its sweep's excerpt.
    pub line: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CountForm {
    /// It has the specification's width, and stops at its maximum.
    Narrow,
    /// It has 64 bits.
    Wide,
    /// The tool left it out, as it was no higher than this.
    Implied,
    /// It rose by this much while the tool ran.
    Rise,
}

/// One run of a tool that reads counters.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sweep {
    pub excerpt: u32,
    pub time: Option<LogTime>,
    /// Whether it asked every port, and not one that somebody suspected.
    pub is_broad: bool,
    /// How many ports it read, if it ran to its end.
    pub ports_read: Option<u32>,
}

impl IbCounter {
    /// The names in the specification, in sysfs and in ibdiagnet, and the width in bits.
    const TABLE: [(&str, &str, &str, u8); 11] = [
        ("PortXmitWait", "port_xmit_wait", "port_xmit_wait", 32),
        ("SymbolErrorCounter", "symbol_error", "symbol_error_counter", 16),
        ("LinkErrorRecoveryCounter", "link_error_recovery", "link_error_recovery_counter", 8),
        ("LinkDownedCounter", "link_downed", "link_down_counter", 8),
        ("PortRcvErrors", "port_rcv_errors", "port_rcv_errors", 16),
        ("PortRcvRemotePhysicalErrors", "port_rcv_remote_physical_errors", "port_rcv_remote_physical_errors", 16),
        ("PortXmitDiscards", "port_xmit_discards", "port_xmit_discard", 16),
        ("LocalLinkIntegrityErrors", "local_link_integrity_errors", "local_link_integrity_errors", 4),
        ("ExcessiveBufferOverrunErrors", "excessive_buffer_overrun_errors", "excessive_buffer_errors", 4),
        ("PortXmitData", "port_xmit_data", "port_xmit_data", 32),
        ("PortRcvData", "port_rcv_data", "port_rcv_data", 32),
    ];

    /// By any of its names.
    pub fn named(name: &str) -> Option<Self> {
        let place = Self::TABLE.iter().position(|&(a, b, c, _)| [a, b, c].contains(&name))?;
        Some(Self(place as u8))
    }

    /// As sysfs calls it.
    pub fn name(self) -> &'static str {
        Self::TABLE[usize::from(self.0)].1
    }

    pub fn bits(self) -> u8 {
        Self::TABLE[usize::from(self.0)].3
    }

    /// Whether it counts data, which tools print only on request.
    pub fn is_traffic(self) -> bool {
        self.name().ends_with("_data")
    }
}

impl Fabric {
    /// The readings of each counter of one port.
    pub fn counts_at(&self, port: PortId) -> impl Iterator<Item = &[Count]> + Clone {
        let rest = &self.counts[self.counts.partition_point(|count| count.port < port)..];
        rest[..rest.iter().take_while(|count| count.port == port).count()].chunk_by(|a, b| a.counter == b.counter)
    }

    /// The series that one counter's readings make. Its source has no text; [`Fabric::source_of_counts`] has.
    pub fn counter(&self, counts: &[Count]) -> Option<Counter> {
        let reading = |count: &Count| {
            let sweep = &self.sweeps[count.sweep as usize];
            let excerpt = &self.excerpts[sweep.excerpt as usize];
            let line = Some(excerpt.number(count.line));
            let source = Source { file: excerpt.file.clone(), line, time: sweep.time, ..Source::default() };
            match count.form {
                CountForm::Narrow => Counter::once(count.value, &source).of_width(count.counter.bits()),
                CountForm::Wide | CountForm::Implied => Counter::once(count.value, &source),
                CountForm::Rise => Counter::twice(0, count.value, Duration::ZERO, &source),
            }
        };
        counts.iter().map(reading).reduce(|mut series, next| {
            series.merge(next, &mut Conflicts::default());
            series
        })
    }

    /// The line of the highest reading.
    pub fn source_of_counts(&self, counts: &[Count]) -> Option<Source> {
        let highest = counts.iter().max_by_key(|count| count.value)?;
        Some(self.source(Quote { excerpt: self.sweeps[highest.sweep as usize].excerpt, line: highest.line }))
    }
}
