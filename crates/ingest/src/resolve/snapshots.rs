//! Gives the processes that RAS and py-spy know only by their pids a host and a rank.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
};

use busbw_model::{Cluster, HostName, Origin, snapshot::RasReport};
use itertools::Itertools;

pub fn resolve(cluster: &mut Cluster) {
    if cluster.job.snapshots.is_empty() {
        return;
    }
    place_watched_ranks(cluster);
    let mut directory = Directory::of(cluster);
    let rank_count = cluster.job.rank_count.value();
    for report in &mut cluster.job.snapshots.ras {
        for process in &mut report.processes {
            process.origin.host = process.address.and_then(|address| directory.host_at(address));
            directory.complete(&mut process.origin);
        }
        number_by_communicators(report, rank_count);
    }
    // A report that lists every rank can tell whose a stack is.
    for report in cluster.job.snapshots.ras.iter().filter(|report| report.lists_all) {
        report.processes.iter().for_each(|process| directory.add(&process.origin));
        directory.is_whole |= report.processes.iter().all(|process| process.origin.rank.is_some());
    }
    cluster.job.snapshots.stacks.iter_mut().for_each(|stack| directory.complete(&mut stack.origin));
}

/// A log may name a container for the host, and the driver knows which GPU a process is on.
fn place_watched_ranks(cluster: &mut Cluster) {
    let gpus = cluster.hosts.iter().flat_map(|host| host.gpus.iter().map(move |gpu| (&host.name, gpu)));
    let users = gpus.flat_map(|(host, gpu)| {
        gpu.state.processes.get().into_iter().flatten().map(move |process| ((host, Some(process.pid)), gpu))
    });
    let users = users.into_group_map();
    for Origin { host, rank, pid } in cluster.job.snapshots.watched_processes().map(|process| &process.origin) {
        let Some(place) = rank.map(|rank| cluster.job.places.entry(rank).or_default()) else { continue };
        place.host = host.clone().or(place.host.take());
        if let Some([gpu]) = users.get(&(host, *pid)).map(Vec::as_slice) {
            (place.gpu, place.bus_id) = (gpu.index, gpu.bus_id);
        }
    }
}

/// What the other inputs tell of the job's processes.
#[derive(Default)]
struct Directory {
    /// By the host too, if it is known.
    by_process: HashMap<(Option<HostName>, u32), BTreeSet<u32>>,
    by_pid: HashMap<u32, BTreeSet<u32>>,
    hosts: HashMap<u32, BTreeSet<HostName>>,
    by_address: HashMap<IpAddr, BTreeSet<HostName>>,
    /// Each node numbers its own processes, so a pid alone names one only where no other can have it unseen.
    is_whole: bool,
}

impl Directory {
    fn of(cluster: &Cluster) -> Self {
        let (job, mut directory) = (&cluster.job, Self::default());
        for (&rank, place) in &job.places {
            directory.add(&Origin { host: place.host.clone(), rank: Some(rank), pid: place.pid });
        }
        for host in &cluster.hosts {
            host.job_events.iter().for_each(|(_, seen)| directory.add(&seen.origin));
            directory
                .add_address(host.nccl.bootstrap.get().and_then(|interface| interface.address), host.name.as_ref());
        }
        for node in &job.snapshots.nodes {
            node.addresses.iter().for_each(|&address| directory.add_address(Some(address), node.host.as_ref()));
        }
        for process in job.snapshots.watched_processes() {
            directory.add(&process.origin);
            directory.add(&Origin { pid: process.inner_pid, ..process.origin.clone() });
        }
        let known_ranks = directory.by_pid.values().flatten().unique().count();
        let addresses = job.snapshots.ras.iter().flat_map(|report| &report.processes).filter_map(|it| it.address);
        let is_one_node =
            job.node_count.value() == Some(1) || { addresses }.all_equal_value().is_ok_and(|it| it.is_loopback());
        let size = job.rank_count.value().or(job.snapshots.ras.iter().filter_map(|report| report.gpu_count).max());
        directory.is_whole = is_one_node || size.is_some_and(|size| known_ranks >= size as usize);
        directory
    }

    fn add(&mut self, origin: &Origin) {
        if let (Some(pid), Some(rank)) = (origin.pid, origin.rank) {
            self.by_process.entry((origin.host.clone(), pid)).or_default().insert(rank);
            self.by_pid.entry(pid).or_default().insert(rank);
            self.hosts.entry(rank).or_default().extend(origin.host.clone());
        }
    }

    fn add_address(&mut self, address: Option<IpAddr>, host: Option<&HostName>) {
        address.into_iter().for_each(|address| self.by_address.entry(address).or_default().extend(host.cloned()));
    }

    fn host_at(&self, address: IpAddr) -> Option<HostName> {
        only(self.by_address.get(&address))
    }

    fn complete(&self, origin: &mut Origin) {
        let Some(pid) = origin.pid else { return };
        let ranks = match &origin.host {
            Some(_) => {
                let of_unknown_host = || self.by_process.get(&(None, pid)).filter(|_| self.is_whole);
                self.by_process.get(&(origin.host.clone(), pid)).or_else(of_unknown_host)
            }
            None => self.by_pid.get(&pid).filter(|_| self.is_whole),
        };
        origin.rank = origin.rank.or(only(ranks));
        origin.host = origin.host.take().or_else(|| only(self.hosts.get(&origin.rank?)));
    }
}

fn only<T: Clone>(values: Option<&BTreeSet<T>>) -> Option<T> {
    values?.iter().exactly_one().ok().cloned()
}

/// A rank's number in a communicator of all the job's GPUs is its number in the job, if all such communicators agree.
fn number_by_communicators(report: &mut RasReport, rank_count: Option<u32>) {
    let Some(size) = rank_count.or(report.gpu_count) else { return };
    let of_all = report.communicators.iter().filter(|communicator| communicator.size == Some(size));
    let numbers = of_all.flat_map(|it| &it.members).map(|(&number, &position)| (position, number)).into_group_map();
    for (position, numbers) in numbers {
        let origin = &mut report.processes[position].origin;
        origin.rank = origin.rank.or(numbers.into_iter().all_equal_value().ok());
    }
}

#[cfg(test)]
mod tests {
    use crate::read_text;

    /// Both hosts have a process 10.
    const LOG: &str = "\
n1:10:10 [0] NCCL INFO Bootstrap: Using eth0:192.0.2.1<0>
n2:10:10 [0] NCCL INFO Bootstrap: Using eth0:192.0.2.2<0>
n1:10:10 [0] NCCL INFO comm 0x2 rank 0 nranks 3 cudaDev 0 busId 18000 - Init COMPLETE
n2:10:10 [0] NCCL INFO comm 0x2 rank 1 nranks 3 cudaDev 0 busId 18000 - Init COMPLETE
n2:11:11 [1] NCCL INFO comm 0x2 rank 2 nranks 3 cudaDev 1 busId 28000 - Init COMPLETE
";

    #[test]
    fn ras_s_address_and_pid_give_the_host_and_the_rank() {
        let block = "#1-0 (00a1) INCOMPLETE\n  Rank 0 -- GPU 0 managed by process 10 on node 192.0.2.2\n";
        let cluster = read_text("paste", &format!("{LOG}{block}"));
        let origin = &cluster.job.snapshots.ras[0].processes[0].origin;
        assert_eq!((origin.host.as_ref().unwrap().as_str(), origin.rank), ("n2", Some(1)));
    }

    #[test]
    fn a_pid_alone_counts_only_if_no_other_rank_can_have_it() {
        let rank_of = |log: &str, pid: u32| {
            let dump = format!("Thread {pid} (idle): \"MainThread\"\n    load (data.py:5)\n");
            read_text("paste", &format!("{log}{dump}")).job.snapshots.stacks[0].origin.rank
        };
        let excerpt = LOG.replace("nranks 3", "nranks 16");
        assert_eq!([rank_of(LOG, 11), rank_of(LOG, 10), rank_of(&excerpt, 11)], [Some(2), None, None]);
    }
}
