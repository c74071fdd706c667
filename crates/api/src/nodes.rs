//! Picks sound nodes for a job.

use std::collections::HashSet;

use busbw_diagnose::{
    doctor::{self, Policy},
    finding::{Confidence, Site, Task},
};
use busbw_model::{Cluster, HostName};
use busbw_predict::fabric::{self, NodeChoice, NodeRequest, TooFewNodes};

/// A node that the doctor accuses is left out, and one below a faulty uplink is taken last.
///
/// `among` are the free nodes, or empty for all. A short name stands for the map's full one.
pub fn choose_nodes(
    cluster: &Cluster,
    count: usize,
    among: &[String],
    policy: &Policy,
) -> Result<NodeChoice, TooFewNodes> {
    let (fabric, findings) = (&cluster.fabric, doctor::diagnose(cluster, policy).findings);
    let faults = || findings.iter().filter(|it| it.is_alarm() && it.confidence != Confidence::Possible);
    let work = faults().flat_map(|finding| &finding.cables).filter(|work| work.task != Task::Check);
    let uplinks: HashSet<_> =
        work.map(|work| work.site.without_far_end()).filter(|site| matches!(site, Site::Uplink { .. })).collect();
    let below = uplinks.into_iter().flat_map(|site| site.hosts(fabric));
    let short = |name: &str| name.split('.').next().unwrap_or(name).to_lowercase();
    let wanted: HashSet<_> = among.iter().map(|name| short(name)).collect();
    let known =
        fabric.layout.hosts.iter().map(|host| &host.name).chain(fabric.switches.iter().flat_map(|it| &it.hosts));
    let request = NodeRequest {
        count,
        among: known
            .filter(|name| wanted.contains(&short(name.as_str())))
            .cloned()
            .chain(among.iter().map(|it| HostName::new(it)))
            .collect(),
        faulty: faults().flat_map(|finding| finding.accused_hosts()).cloned().collect(),
        hindered: below.map(|host| fabric.layout.hosts[host].name.clone()).collect(),
    };
    fabric::choose_nodes(cluster, &request)
}
