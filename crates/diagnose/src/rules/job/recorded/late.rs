//! Ranks that are in no call while the others wait for them.

use busbw_model::{Source, recording::Partner};

use super::{call_in_group, complete, latest, quote, unexplained};
use crate::{
    context::Context,
    finding::{Confidence, Finding},
    hang::{Hang, Sample},
    rules::job::culprits::{at_most, at_time, ranks_with_hosts},
};

pub fn find(context: &Context<'_>) -> Option<Finding> {
    let hang = unexplained(context)?;
    let finding = match hang.only_silent() {
        Some(rank) => silent(context, hang, rank)?,
        None => idle(context, hang, *hang.late.first()?)?,
    };
    Some(complete(context, hang, finding))
}

fn idle(context: &Context<'_>, hang: &Hang<'_>, first: u32) -> Option<Finding> {
    let (who, subjects) = ranks_with_hosts(context, &hang.late);
    let own = hang.standings.get(first)?;
    let last = latest(own);
    let idle = || own.recording.source(&format!("rank {first} has no unfinished call"));
    let evidence = last.map_or_else(idle, |last| quote(hang, last));
    let Some(missed) = hang.missed_by(first) else {
        let finding = Finding::error(format!("{who} is in no call, while the other ranks wait"));
        return Some(finding.confidence(Confidence::Likely).subjects(subjects).evidence([&evidence]));
    };
    let awaited = quote(hang, missed.sample);
    let message = match hang.late.len() {
        1 => format!("{who} never reached {}{}", expected(hang, missed.sample), made_by_others(&awaited)),
        _ => format!("{who} never reached the calls in which the others wait{}", made_by_others(&awaited)),
    };
    let mut finding = Finding::error(message).subjects(subjects).evidence([&evidence, &awaited]);
    finding.notes.extend(place_in_code(first, last, missed.sample));
    if 2 * hang.late.len() > hang.standings.all.len() {
        return Some(at_most(Confidence::Likely, finding).because(
            "So many ranks point to something that they share, such as a file system, or to a wait that is not recorded.",
        ));
    }
    Some(finding)
}

fn silent(context: &Context<'_>, hang: &Hang<'_>, rank: u32) -> Option<Finding> {
    let (who, subjects) = ranks_with_hosts(context, &[rank]);
    let missed = hang.missed_by(rank).map(|wait| wait.sample);
    let awaited = quote(hang, missed.or_else(|| Some(hang.waits[*hang.open.as_ref()?.waits.first()?].sample))?);
    let message = match missed {
        Some(missed) => format!("{who} left no dump, and is the only one missing from {}", call_in_group(hang, missed)),
        None => format!("{who} left no dump, and is the only rank that did not wait"),
    };
    let finding = Finding::error(message).confidence(Confidence::Likely).subjects(subjects).evidence([&awaited]);
    Some(finding.because(
        "It logged no timeout either, unlike the others. A process that is stopped, frozen or dead does neither.",
    ))
}

/// What the late rank should have done, from the call of one that waits for it.
fn expected(hang: &Hang<'_>, awaited: Sample<'_>) -> String {
    match awaited.call().partner {
        Partner::SendsTo(_) => format!("its receive from rank {}", awaited.recording.rank),
        Partner::ReceivesFrom(_) => format!("its send to rank {}", awaited.recording.rank),
        _ => call_in_group(hang, awaited),
    }
}

fn made_by_others(awaited: &Source) -> String {
    Some(at_time(awaited))
        .filter(|time| !time.is_empty())
        .map(|time| format!(", which began{time}"))
        .unwrap_or_default()
}

fn place_in_code(rank: u32, last: Option<Sample<'_>>, awaited: Sample<'_>) -> Option<String> {
    let is_same_call = awaited.call().partner == Partner::AllMembers;
    let after = last.and_then(|last| last.call().own_code.as_ref());
    Some(match (after, awaited.call().own_code.as_ref().filter(|_| is_same_call)) {
        (Some(after), Some(before)) => format!("Rank {rank} stopped after {after}, and before {before}."),
        (Some(after), None) => format!("Rank {rank} stopped after {after}."),
        (None, Some(before)) => format!("Rank {rank} stopped before {before}."),
        (None, None) => return None,
    })
}
