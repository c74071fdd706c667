//! Puts a repaired node's results aside, so that the run repeats whatever it took part in.

use busbw_diagnose::acceptance::Acceptance;
use busbw_model::HostName;
use busbw_stored::{
    Capture,
    cluster::{ClusterRecord, Entry, REPLACED_FOLDER, Retest},
};
use itertools::Itertools;

use super::{ClusterError, ClusterOptions, Host, capture_name, dispatcher::report_name, folder::Folder};

/// How a host has fared so far.
pub fn earlier_result(host: &Host, report: &Acceptance) -> Retest {
    let host = report_name(host);
    let against = report.diagnosis.findings.iter().filter(|it| it.is_alarm() && it.accused_hosts().contains(&&host));
    let node = report.nodes.iter().find(|node| node.name == host);
    Retest {
        at: jiff::Timestamp::now(),
        findings: against.map(|finding| finding.message.clone()).collect(),
        alone_gbs: node.and_then(|node| Some(node.alone?.busbw)),
        with_others_gbs: node.and_then(|node| Some(node.with_others?.busbw)),
        kept_in: String::new(),
        host,
    }
}

/// Nothing is deleted. The record comes first, so that an interruption cannot hide an earlier result.
pub(super) fn put_aside(folder: &Folder, options: &ClusterOptions) -> Result<(), ClusterError> {
    let is_retested = |name: &HostName| options.retests.iter().any(|retest| retest.host == *name);
    let number = (1..).find(|number| !folder.has(&format!("{REPLACED_FOLDER}/{number}"))).unwrap_or(0);
    let kept_in = format!("{REPLACED_FOLDER}/{number}");
    folder.make(&kept_in)?;
    for retest in &options.retests {
        let record = Entry::Retest(Retest { kept_in: kept_in.clone(), ..retest.clone() });
        folder.record(&format!("retests/{}-{number}.json", retest.host), record)?;
    }
    let captures = options.hosts.iter().filter(|host| is_retested(&report_name(host))).map(capture_name).collect_vec();
    for name in folder.results() {
        let is_replaced = match folder.read::<ClusterRecord>(&name).map(|record| record.entry) {
            Some(Entry::Run(run)) => run.ranks.iter().any(|rank| is_retested(&rank.host)),
            Some(Entry::Lost { host, .. }) => is_retested(&host),
            Some(Entry::Write { host, peer, .. }) => is_retested(&host) || is_retested(&peer),
            // A partner's clean burn-in stands, but one that broke may have done so through this node.
            Some(Entry::BurnIn(run)) => {
                is_retested(&run.host) || run.has_broken() && run.partners.iter().any(is_retested)
            }
            Some(Entry::Retest(_)) => false,
            None => captures.contains(&name),
        };
        if is_replaced {
            folder.shift(&name, &kept_in)?;
        } else if let Some(capture) =
            options.reads_fabric.then(|| folder.read::<Capture>(&name)).flatten().filter(|it| !it.fabric.is_empty())
        {
            // Of all readings of a cable the worst counts, so those from before its repair have to go.
            folder.write(&format!("{kept_in}/{name}"), &capture)?;
            folder.write(&name, &Capture { fabric: Vec::new(), ..capture })?;
        }
    }
    Ok(())
}
