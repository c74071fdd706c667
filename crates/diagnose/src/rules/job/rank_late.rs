//! A rank never made the call in which the others waited.

use busbw_model::{FrameworkEvent, Progress};
use itertools::Itertools;

use super::{
    culprits::{Culprits, at_most, ranks_with_hosts},
    recorded, watched,
};
use crate::{
    context::Context,
    course::Absence,
    finding::{Action, Confidence, Finding, Fix, Topic},
    rule::Rule,
};

pub static RULE: Rule = Rule {
    id: "rank-late",
    summary: "a rank never reached the call in which the others waited",
    explanation: "The ranks that report a timeout are the ones that came. The late rank is busy, stuck or stopped on its \
        host: it loads or prepares data, saves a checkpoint, evaluates alone, or waits for a lock or a file system. A rank \
        that says it has no call pending is surely late. One that only reports nothing may also have been ended before it \
        could, or its lines may be missing from the input.",
    remedy: "See what the late rank does, with `py-spy dump`. Do long work such as preparing data before the job, or raise \
        the `timeout` of init_process_group.",
    symptom: false,
    topic: Topic::Failures,
    action: Action::Investigate,
    watched: false,
    check: |context| {
        super::of_failed_job(context, |it| watched::late(it).or_else(|| Some(watched::add_place(it, find(it)?))))
    },
};

fn find(context: &Context<'_>) -> Option<Finding> {
    let finding = recorded::late::find(context).or_else(|| named(context)).or_else(|| from_timeouts(context))?;
    let longer = Fix::new(
        "if the work is meant to take that long, do it before the job, or raise the `timeout` of init_process_group",
    )
    .risk("a real hang then holds the GPUs for longer")
    .undo("drop the argument");
    Some(
        finding
            .breaks()
            .because("The ranks that timed out only waited.")
            .fix(Fix::new("see what the late rank was doing: loading data, saving, evaluating or waiting for a lock"))
            .fix(longer)
            .confirm("py-spy dump --pid <the late rank's process>"),
    )
}

/// The framework says itself who is missing.
fn named(context: &Context<'_>) -> Option<Finding> {
    if let Some(absent) = Culprits::of(context, FrameworkEvent::RankAbsent) {
        // A rank that has died misses a barrier too.
        let is_alone = context.course.causes.all().all(|(event, _)| event == FrameworkEvent::RankAbsent.into());
        let finding = absent.accuse(context, "did not reach the call in which the others waited");
        return is_alone.then(|| at_most(Confidence::Likely, finding));
    }
    let waiting = Culprits::of(context, FrameworkEvent::LeaderAbsent)?;
    let finding =
        waiting.report(context, "the first rank of a group, usually rank 0, did not come to set the group up");
    Some(at_most(Confidence::Likely, finding))
}

fn from_timeouts(context: &Context<'_>) -> Option<Finding> {
    let course = &context.course;
    let stall = course.stall.filter(|stall| stall.timed_out)?;
    if recorded::decide(context)
        || course.known_error.is_some()
        || course.has_died_before_timeout()
        || course.waits.mismatch().is_some()
    {
        return None;
    }
    let waiting = course.waits.ranks().len();
    let others = if waiting == 1 { "another waited".to_owned() } else { format!("{waiting} others waited") };
    let preparing = context.cluster.job.progress.of_kind(Progress::PreparingData).next().map(|seen| &seen.first);
    let is_barrier = !course.waits.all.is_empty() && course.waits.all.iter().all(|wait| wait.call.is_barrier());
    let finding = match course.waits.absence() {
        Some(Absence::Idle(idle)) => {
            let (who, subjects) = ranks_with_hosts(context, &idle.iter().map(|it| it.rank).collect_vec());
            let finding = Finding::error(format!("{who} had not made the call in which {others}"));
            finding.subjects(subjects).evidence([&idle[0].source])
        }
        Some(Absence::Silent(silent)) if silent.len() == 1 && !stall.is_at_start && (waiting > 2 || is_barrier) => {
            let (who, subjects) = ranks_with_hosts(context, &silent);
            let is_clear = waiting > 2 || preparing.is_some();
            Finding::error(format!("{who} reports no timeout, while {others} in vain"))
                .confidence(if is_clear { Confidence::Likely } else { Confidence::Possible })
                .because("It may also have been stopped or killed, or its lines may be missing from this input.")
                .subjects(subjects)
        }
        _ if preparing.is_some() && is_barrier => {
            Finding::error("a rank was still preparing data while the others waited in a barrier")
                .confidence(Confidence::Likely)
        }
        _ if preparing.is_some() && course.finished_collectives.is_none() => {
            Finding::error("a rank was still preparing data while the others waited for it")
                .confidence(Confidence::Likely)
        }
        _ if is_barrier => Finding::note(
            "the call that timed out is a barrier, in which ranks often wait for one that is busy with something else",
        )
        .confidence(Confidence::Possible),
        _ => return None,
    };
    Some(finding.evidence(preparing).evidence([stall.source]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::{check, job_samples::*};

    fn tally(rank: u32, enqueued: u32) -> String {
        format!(
            "[rank{rank}]:[PG ID 0 PG GUID 0(default_pg) Rank {rank}] Received a dump signal due to a collective timeout \
             from rank 0. Last enqueued NCCL work: {enqueued}, last completed NCCL work: 89.\n"
        )
    }

    #[test]
    fn a_rank_with_nothing_pending_is_late_and_one_with_a_call_pending_is_not() {
        let others = joined(4) + &timeouts([0, 1, 3], 90, 64);
        let finding = alarm(&RULE, &(others.clone() + &tally(2, 89)));
        assert_eq!(finding.message, "rank 2 on n1 (GPU 0) had not made the call in which 3 others waited");
        assert!(check(&RULE, &(others + &tally(2, 90))).is_empty());
    }

    #[test]
    fn one_silent_rank_is_suspected_but_not_those_that_an_excerpt_leaves_out() {
        let finding = alarm(&RULE, &timeouts([0, 1, 3], 90, 64));
        assert_eq!((finding.accused_ranks(), finding.confidence), (vec![2], Confidence::Likely));
        assert!(check(&RULE, &timeouts([1, 4, 5], 90, 64)).is_empty());
        assert!(check(&RULE, &timeouts([0, 1, 3], 1, 64)).is_empty());
    }

    #[test]
    fn an_unfinished_bar_explains_a_barrier_that_timed_out() {
        let bar = |percent| format!("Map: {percent}%|#  | 8/100 [02:32<30:38, 4866.01 examples/s]\n");
        assert!(alarm(&RULE, &(bar(8) + &timeouts([2, 3], 3, 1))).subjects.is_empty());
        assert!(alarm(&RULE, &(bar(8) + &timeouts([2, 3], 1, 4096))).message.contains("preparing data"));
        assert!(check(&RULE, &(bar(8) + &timeouts([2, 3], 900, 4096))).is_empty());
        let after_full_bar = check(&RULE, &(bar(8) + &bar(100) + &timeouts([2, 3], 3, 1)));
        assert!(
            matches!(&after_full_bar[..], [candidate] if !candidate.is_alarm() && candidate.message.contains("is a barrier"))
        );
    }

    #[test]
    fn a_monitored_barrier_names_the_absent_and_not_its_writer() {
        let paste = "[rank0]: RuntimeError: [Rank 0]: Ranks 1, 2 failed to pass monitoredBarrier in 1800000 ms";
        assert_eq!(alarm(&RULE, paste).accused_ranks(), [1, 2]);
    }
}
