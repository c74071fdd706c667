//! Where the time of a job's steps goes.

use busbw_diagnose::pace as timed;
use busbw_model::{Bandwidth, Bytes, Collective, Micros};
use schemars::JsonSchema;
use serde::Serialize;

json_enum!(StepEvidence from timed::Evidence {
    Traces = "traces", TimedDumps = "timed-dumps", Inspector = "inspector",
    /// They tell when calls were made, but not how long those took.
    UntimedDumps = "untimed-dumps",
});

json_enum!(DelayCause from timed::Cause { Host = "host", Gpu = "gpu", Unknown = "unknown" });

json_enum!(TransferStanding from timed::Standing { Sound = "sound", Slow = "slow", Unjudged = "unjudged" });

json_enum!(TransferReference from timed::Reference {
    Peers = "peers", Prediction = "prediction", SlowestNetwork = "slowest-network",
});

#[derive(Serialize, JsonSchema)]
pub(super) struct Steps<'a> {
    evidence: StepEvidence,
    /// How many steps the usual rank shows.
    count: usize,
    step_us: Micros,
    /// Empty where calls are not timed.
    ranks: Vec<RankStep>,
    stragglers: Vec<Straggler>,
    transfers: Vec<Transfer<'a>>,
}

/// One rank's mean step. A call that runs beside computing counts as computing.
#[derive(Serialize, JsonSchema)]
struct RankStep {
    rank: u32,
    /// Without a trace, all time outside of calls.
    computing_us: Micros,
    idle_us: Micros,
    waiting_us: Micros,
    transfer_us: Micros,
}

#[derive(Serialize, JsonSchema)]
struct Straggler {
    rank: u32,
    cause: DelayCause,
    late_by_us: Micros,
    late_steps: usize,
}

/// The usual group of a kind, or one that is slower than its like.
#[derive(Serialize, JsonSchema)]
struct Transfer<'a> {
    description: Option<&'a str>,
    members: Vec<u32>,
    /// How many groups it stands for.
    groups: usize,
    collective: Collective,
    size: Bytes,
    busbw_gbs: Bandwidth,
    /// Its part of a step.
    cost_us: Micros,
    standing: TransferStanding,
    reference: Option<TransferReference>,
    reference_gbs: Option<Bandwidth>,
}

impl<'a> From<&'a timed::Pace> for Steps<'a> {
    fn from(pace: &'a timed::Pace) -> Self {
        let rank = |rank: &timed::RankPace| {
            let [computing_us, idle_us, waiting_us, transfer_us] = rank.split?.parts().map(whole);
            Some(RankStep { rank: rank.rank, computing_us, idle_us, waiting_us, transfer_us })
        };
        let straggler = |it: &timed::Straggler| Straggler {
            rank: it.rank,
            cause: it.cause.into(),
            late_by_us: whole(it.late_by),
            late_steps: it.late_steps,
        };
        let transfer = |it: &'a timed::Transfer| Transfer {
            description: it.description.as_deref(),
            members: it.members.iter().collect(),
            groups: it.groups,
            collective: it.collective,
            size: it.size,
            busbw_gbs: it.busbw,
            cost_us: whole(it.cost),
            standing: it.standing.into(),
            reference: it.reference.map(|(reference, _)| reference.into()),
            reference_gbs: it.reference.map(|(_, bandwidth)| bandwidth),
        };
        Self {
            evidence: pace.evidence.into(),
            count: pace.steps,
            step_us: whole(pace.step),
            ranks: pace.ranks.iter().filter_map(rank).collect(),
            stragglers: pace.stragglers.iter().filter(|_| pace.has_enough_steps()).map(straggler).collect(),
            transfers: pace.transfers.iter().map(transfer).collect(),
        }
    }
}

fn whole(time: Micros) -> Micros {
    Micros(time.0.round())
}
