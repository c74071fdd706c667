//! `ib_write_bw` on each slow rail, which tells the fabric from GPUDirect and NCCL.

use std::{thread, time::Duration};

use busbw_diagnose::fleet::{Part, Survey, locate};
use busbw_model::{
    Bandwidth, Machine,
    machine::{Gpu, Nic},
};
use busbw_stored::cluster::Entry;
use itertools::Itertools;

use super::{
    ClusterError, News, Session,
    dispatcher::{Node, in_parallel},
    perftest,
};

/// perftest's client does not wait for its server, so it is tried a few times, each after a pause.
const PAUSE: Duration = Duration::from_secs(2);
const ATTEMPTS: usize = 3;
/// Longer than the limit that the test is given on the node.
const LIMIT: Duration = Duration::from_secs(45);

/// A node with one of its GPUs and that GPU's NIC.
#[derive(Clone, Copy)]
struct Rail<'a> {
    node: &'a Node,
    machine: &'a Machine,
    gpu: &'a Gpu,
    nic: &'a Nic,
}

impl Session<'_> {
    pub(super) fn test_slow_rails(&self) -> Result<(), ClusterError> {
        let (survey, fleet) = (Survey::of(&self.cluster), self.fleet());
        let blamed = locate(&fleet).culprits.into_iter().map(|culprit| culprit.part).collect_vec();
        let port = |node: usize, gpu| {
            let (machine, bus_id) = (survey.machines[node]?, survey.gpu(node, gpu).bus_id);
            Some(Rail {
                node: &self.nodes[*self.positions.get(survey.names[node])?],
                machine,
                nic: survey.nic(node, gpu)?,
                gpu: machine.gpus.iter().find(|it| it.bus_id == bus_id)?,
            })
        };
        let is_good = |&node: &usize| !fleet.nodes[node].is_lost && blamed.iter().all(|part| part.node() != Some(node));
        let mut good = (0..fleet.nodes.len()).filter(is_good).collect_vec();
        let with_partner = |part: &Part| {
            let &Part::Rail(node, gpu) = part else { return None };
            let own = port(node, gpu)?;
            let nearest = good.iter().position_min_by_key(|&&it| fleet.nodes[it].leaves != fleet.nodes[node].leaves)?;
            Some((own, gpu, port(good.swap_remove(nearest), gpu)?))
        };
        let rails = blamed.iter().filter_map(with_partner).collect_vec();
        let is_installed = |rail: Rail<'_>| self.dispatcher.run(&rail.node.host, &perftest::find()).is_ok();
        if !rails.is_empty() {
            (self.tell)(News::Stage { title: "ib_write_bw on the slow rails, where it is installed", launches: 0 });
        }
        let test = |&(own, gpu, peer): &(Rail<'_>, u32, Rail<'_>)| {
            let memories = if is_installed(own) && is_installed(peer) { &[None, Some(gpu)][..] } else { &[] };
            let (host, nic) = (&own.node.name, own.nic.name.as_str());
            for &memory in memories {
                let kind = memory.map_or("host", |_| "gpu");
                match self.write(own, memory.map(|_| own.gpu), peer) {
                    Ok(gbs) => {
                        let (name, peer) = (format!("writes/{host}-{gpu}-{kind}.json"), peer.node.name.clone());
                        self.folder.record(
                            &name,
                            Entry::Write { host: host.clone(), nic: nic.into(), gpu: memory, peer, gbs },
                        )?;
                    }
                    Err(why) => (self.tell)(News::Skipped {
                        what: &format!("ib_write_bw from {kind} memory on {host}/{nic}"),
                        why: &why,
                    }),
                }
            }
            Ok(())
        };
        in_parallel(&rails, test).into_iter().collect()
    }

    fn write(&self, own: Rail<'_>, gpu: Option<&Gpu>, peer: Rail<'_>) -> Result<Bandwidth, String> {
        let (launcher, server) = (&self.dispatcher.options.launcher, self.dispatcher.meeting_place(peer.node));
        let client = perftest::client(own.machine, own.nic, server, gpu)?;
        let call = || {
            thread::sleep(PAUSE);
            launcher.run(&own.node.host, &client, LIMIT)
        };
        let output = thread::scope(|scope| {
            let serving =
                scope.spawn(|| launcher.run(&peer.node.host, &perftest::server(peer.machine, peer.nic, server), LIMIT));
            (1..ATTEMPTS).fold(call(), |last, _| if last.is_ok() || serving.is_finished() { last } else { call() })
        })?;
        let evidence = busbw_ingest::read_text("ib_write_bw", &output);
        let mut tests = evidence.hosts.iter().flat_map(|host| &host.link_tests);
        tests.find_map(|test| test.bandwidth).ok_or_else(|| "it printed no bandwidth".into())
    }
}
