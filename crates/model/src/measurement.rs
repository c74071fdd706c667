//! Benchmark results, ours or anyone's.

use std::{fmt, str::FromStr};

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Bandwidth, Bytes, HostName, Micros, ParseError, Source, Variables, Version, job::Rank};

/// One sweep of one collective.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Measurement {
    /// `None` where the output neither names the collective nor lets it be told.
    pub collective: Option<Collective>,
    /// The ranks that were listed, which in an excerpt may be fewer than `rank_count`.
    pub ranks: Vec<Rank>,
    pub rank_count: Option<u32>,
    /// `None` where an excerpt leaves it open.
    pub node_count: Option<u32>,
    pub rows: Vec<Row>,
    /// Whether it comes from busbw's own results, rather than from a table in nccl-tests' form.
    pub by_busbw: bool,
    /// Only busbw's own results tell it.
    pub started_at: Option<jiff::Timestamp>,
    pub nccl_version: Option<Version>,
    /// Variables set for this run alone.
    pub variables: Variables,
    /// As NCCL's log names them, such as `NET/IB/GDRDMA`. Only busbw's own results tell them.
    pub transports: Vec<String>,
    /// Whether the run reached its footer.
    pub finished: bool,
    /// Whether the rows stop short of the announced size with no error: a stall, a kill or a cut paste.
    pub breaks_off: bool,
    /// The footer, if it reports wrong values.
    pub failed_validation: Option<Source>,
    pub source: Source,
}

/// The out-of-place result at one size.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    pub size: Bytes,
    pub time: Micros,
    pub busbw: Bandwidth,
    pub in_place_busbw: Option<Bandwidth>,
    /// The standard deviation between repeats over their mean.
    pub spread: Option<f64>,
    /// Wrong elements in either placement; `None` if nothing was checked.
    pub wrong: Option<u64>,
    pub source: Source,
}

impl Row {
    /// The better of the two placements: a fault slows both, and a disturbance only one.
    pub fn best_busbw(&self) -> Bandwidth {
        self.in_place_busbw.map_or(self.busbw, |in_place| in_place.max(self.busbw))
    }
}

impl Measurement {
    /// The run's variables without their sources, by which runs with equal settings are found.
    pub fn settings(&self) -> Vec<(&str, &str)> {
        self.variables.iter().map(|(name, value, _)| (name, value)).collect()
    }

    /// The row that stands for the run. The `Avg bus bandwidth` footer never does.
    pub fn largest(&self) -> Option<&Row> {
        self.rows.iter().max_by(|a, b| a.size.cmp(&b.size).then(a.busbw.0.total_cmp(&b.busbw.0)))
    }

    pub fn has_wrong_data(&self) -> bool {
        self.failed_validation.is_some() || self.first_wrong_row().is_some()
    }

    pub fn first_wrong_row(&self) -> Option<&Source> {
        self.rows.iter().find(|row| row.wrong > Some(0)).map(|row| &row.source)
    }

    /// Whether its data was compared with what it should be.
    pub fn is_checked(&self) -> bool {
        self.rows.iter().any(|row| row.wrong.is_some())
    }

    /// The hosts that the rank lines name, in order of first appearance.
    pub fn hosts(&self) -> Vec<&HostName> {
        self.ranks.iter().filter_map(|rank| rank.host.as_ref()).unique().collect()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Collective {
    #[default]
    AllReduce,
    AllGather,
    ReduceScatter,
    Broadcast,
    Reduce,
    Alltoall,
    Sendrecv,
    Gather,
    Scatter,
}

impl Collective {
    pub const ALL: [Self; 9] = [
        Self::AllReduce,
        Self::AllGather,
        Self::ReduceScatter,
        Self::Broadcast,
        Self::Reduce,
        Self::Alltoall,
        Self::Sendrecv,
        Self::Gather,
        Self::Scatter,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::AllReduce => "all-reduce",
            Self::AllGather => "all-gather",
            Self::ReduceScatter => "reduce-scatter",
            Self::Broadcast => "broadcast",
            Self::Reduce => "reduce",
            Self::Alltoall => "alltoall",
            Self::Sendrecv => "sendrecv",
            Self::Gather => "gather",
            Self::Scatter => "scatter",
        }
    }

    /// From the name that PyTorch or NCCL gives a call or its kernel: `_allgather_base`, `ncclKernel_AllReduce_RING`.
    pub fn of_operation(name: &str) -> Option<Self> {
        let letters = name.replace('_', "").to_ascii_lowercase();
        // A name that holds another comes before it.
        let words = [
            ("allreduce", Self::AllReduce),
            ("barrier", Self::AllReduce),
            ("allgather", Self::AllGather),
            ("reducescatter", Self::ReduceScatter),
            ("alltoall", Self::Alltoall),
            ("broadcast", Self::Broadcast),
            ("reduce", Self::Reduce),
            ("gather", Self::Gather),
            ("scatter", Self::Scatter),
            ("send", Self::Sendrecv),
            ("recv", Self::Sendrecv),
            ("coalesced", Self::Sendrecv),
        ];
        words.into_iter().find(|(word, _)| letters.contains(word)).map(|(_, collective)| collective)
    }

    /// Bus bandwidth over size per time, as nccl-tests' doc/PERFORMANCE.md defines it.
    pub fn bus_factor(self, ranks: u32) -> f64 {
        let others = f64::from(ranks.saturating_sub(1)) / f64::from(ranks.max(1));
        match self {
            Self::AllReduce => 2.0 * others,
            Self::AllGather | Self::ReduceScatter | Self::Alltoall | Self::Gather | Self::Scatter => others,
            Self::Broadcast | Self::Reduce | Self::Sendrecv => 1.0,
        }
    }
}

impl FromStr for Collective {
    type Err = ParseError;

    /// Takes `all-reduce`, `AllReduce` and `all_reduce_perf` alike.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let letters = |name: &str| name.replace(['-', '_'], "").to_ascii_lowercase();
        let wanted = letters(text.trim_end_matches("_perf"));
        let expected = "a collective: all-reduce, all-gather, reduce-scatter, broadcast, reduce, alltoall, sendrecv, gather or scatter";
        Self::ALL
            .into_iter()
            .find(|known| letters(known.name()) == wanted)
            .ok_or_else(|| ParseError::new(text, expected))
    }
}

impl fmt::Display for Collective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
