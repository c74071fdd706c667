//! Gives each rank of the job its host, process and GPU, from all that the inputs say of them.

use std::{
    collections::{BTreeMap, HashMap},
    hash::Hash,
};

use busbw_model::{
    Cluster, HostName,
    job::{Job, Rank},
    place::{Place, Process},
};
use itertools::Itertools;

use crate::limits;

/// The rank of each process that is known by its host and its id.
pub type RanksOfProcesses = HashMap<(HostName, u32), u32>;

/// Fills in [`Job::places`].
pub fn resolve(cluster: &mut Cluster) -> RanksOfProcesses {
    let job = &cluster.job;
    let writers = writers(cluster);
    let known = Known::of(job);
    let stated = job.processes.iter().filter_map(|process| Some((process.rank?, known.complete(process))));
    let of_nccl = global_ranks(job, &writers).unwrap_or_else(|| by_file(job, &writers));
    let stated = stated.chain(of_nccl).collect_vec();
    let processes = stated.iter().filter_map(|(rank, place)| Some(((place.host.clone()?, place.pid?), *rank)));
    let ranks_of_processes = without_disputes(processes);

    let mut places = joined(stated);
    // A prefix may name a container or a prompt's host, so it only counts where nothing else names one.
    let by_prefix = joined(writers.iter().filter_map(|process| Some((process.rank?, known.complete(process)))));
    for (rank, place) in by_prefix {
        let own = places.entry(rank).or_default();
        if own.host.is_none() && place.host.is_some() {
            *own = place;
        }
    }
    for (rank, host) in without_disputes(beside_known_ranks(job, &places)) {
        places.entry(rank).or_default().host.get_or_insert(host);
    }
    cluster.job.places = places;
    ranks_of_processes
}

/// The processes that wrote lines with their rank in front.
fn writers(cluster: &Cluster) -> Vec<Process> {
    let lines = cluster.hosts.iter().flat_map(|host| host.job_events.iter().map(move |(_, seen)| (host, seen)));
    let ranked = lines.filter(|(_, seen)| seen.origin.rank.is_some()).map(|(filed_under, seen)| {
        // The host that a line was filed under has the one spelling of its name.
        let host = seen.origin.host.as_ref().and(filed_under.name.clone());
        let place = Place { host, pid: seen.origin.pid, ..Place::default() };
        Process { rank: seen.origin.rank, local_rank: None, place, file: seen.first.file.clone() }
    });
    ranked.collect()
}

/// NCCL numbers ranks within a communicator. Those of the largest are the job's only if it holds the whole job.
fn global_ranks(job: &Job, writers: &[Process]) -> Option<Vec<(u32, Place)>> {
    let size = job.rank_count.value()?;
    let largest = job.ranks.iter().filter(|rank| rank.group_size == Some(size)).collect_vec();
    let numbers = job.processes.iter().chain(writers).filter_map(|process| process.rank);
    let has_higher_rank = numbers.chain(job.recordings.iter().map(|dump| dump.rank)).any(|rank| rank >= size);
    // Two communicators of one size, or two jobs, give one number to two GPUs.
    let gpus = largest.iter().map(|rank| (rank.rank, &rank.host, rank.bus_id, rank.device));
    let is_one = gpus.unique().map(|(rank, ..)| rank).all_unique();
    let places = largest.iter().map(|rank| (rank.rank, place_of(rank)));
    (is_one && !has_higher_rank && !largest.is_empty()).then(|| places.collect())
}

/// A file is one rank's or one node's if NCCL shows one host in it, with a process for each rank that writes there.
fn by_file(job: &Job, writers: &[Process]) -> Vec<(u32, Place)> {
    let of_nccl = job.ranks.iter().map(|rank| (&rank.source.file, place_of(rank))).into_group_map();
    let ranks = writers.iter().filter_map(|it| Some((&it.file, it.rank?))).unique().into_group_map();
    let in_file = |(file, ranks): (_, Vec<u32>)| {
        let (first, last) = ranks.iter().minmax().into_option()?;
        let place = agreed(of_nccl.get(file).filter(|places| ((last - first) as usize) < places.len())?);
        Some(ranks.into_iter().map(move |rank| (rank, place.clone())))
    };
    ranks.into_iter().filter_map(in_file).flatten().collect()
}

fn place_of(rank: &Rank) -> Place {
    Place { host: rank.host.clone(), pid: rank.pid, gpu: rank.index, bus_id: rank.bus_id }
}

/// The processes whose host or GPU is known, whatever their rank.
struct Known<'a> {
    on_host: HashMap<(HostName, u32), Place>,
    in_file: HashMap<(&'a str, u32), Place>,
}

impl<'a> Known<'a> {
    fn of(job: &'a Job) -> Self {
        let of_nccl = job.ranks.iter().map(|rank| (&*rank.source.file, place_of(rank)));
        let unranked = job.processes.iter().filter(|it| it.rank.is_none()).map(|it| (&*it.file, it.place.clone()));
        let all = of_nccl.chain(unranked).collect_vec();
        let with_gpus = all.iter().filter(|(_, it)| it.gpu.is_some() || it.bus_id.is_some());
        Self {
            on_host: joined(with_gpus.filter_map(|(_, it)| Some(((it.host.clone()?, it.pid?), it.clone()))))
                .into_iter()
                .collect(),
            in_file: without_disputes(all.iter().filter_map(|(file, it)| Some(((*file, it.pid?), it.clone())))),
        }
    }

    /// A launcher that calls its host `localhost` still gives the process id that NCCL's lines have.
    fn complete(&self, Process { place, file, .. }: &Process) -> Place {
        let same = place.pid.and_then(|pid| match &place.host {
            Some(host) => self.on_host.get(&(host.clone(), pid)),
            None => self.in_file.get(&(&**file, pid)),
        });
        same.map_or_else(|| place.clone(), |same| agreed(&[place.clone(), same.clone()]))
    }
}

fn joined<K: Ord + Hash>(claims: impl IntoIterator<Item = (K, Place)>) -> BTreeMap<K, Place> {
    claims.into_iter().into_group_map().into_iter().map(|(key, places)| (key, agreed(&places))).collect()
}

/// What no claim denies. Two hosts for one rank are those of two jobs, and then nothing is known.
fn agreed(claims: &[Place]) -> Place {
    fn only<T: PartialEq>(claims: &[Place], part: impl Fn(&Place) -> Option<T>) -> Option<T> {
        claims.iter().filter_map(part).all_equal_value().ok()
    }
    if !claims.iter().filter_map(|it| it.host.as_ref()).all_equal() {
        return Place::default();
    }
    Place {
        host: only(claims, |it| it.host.clone()),
        pid: only(claims, |it| it.pid),
        gpu: only(claims, |it| it.gpu),
        bus_id: only(claims, |it| it.bus_id),
    }
}

/// The keys that have one value.
pub(super) fn without_disputes<K: Eq + Hash, V: PartialEq>(pairs: impl IntoIterator<Item = (K, V)>) -> HashMap<K, V> {
    let by_key = pairs.into_iter().into_group_map();
    by_key.into_iter().filter_map(|(key, values)| Some((key, values.into_iter().all_equal_value().ok()?))).collect()
}

/// A rank that fell silent wrote no line, but launchers give each host a row of ranks, all rows of one length.
fn beside_known_ranks(job: &Job, places: &BTreeMap<u32, Place>) -> Vec<(u32, HostName)> {
    let is_small = |local: &u32| (*local as usize) < limits::GPUS_PER_HOST;
    let of_torchrun = job.processes.iter().filter_map(|it| Some((it.rank?, it.local_rank.filter(is_small)?)));
    let last_local = of_torchrun.clone().map(|(_, local)| local).max().unwrap_or(0);
    let starts =
        of_torchrun.filter_map(|(rank, local)| Some((rank.checked_sub(local)?, places.get(&rank)?.host.as_ref()?)));
    let rows = starts.unique().map(|(first, host)| (first, first.saturating_add(last_local), host));
    let rows = rows.chain(even_rows(places));
    rows.flat_map(|(first, last, host)| (first..=last).map(move |rank| (rank, host.clone()))).collect()
}

/// The first and last rank of each host, if two hosts are known to hold full rows and no host's ranks leave its row.
fn even_rows(places: &BTreeMap<u32, Place>) -> Vec<(u32, u32, &HostName)> {
    let by_host = places.iter().filter_map(|(&rank, place)| Some((place.host.as_ref()?, rank))).into_group_map();
    let length = by_host.values().map(Vec::len).max().unwrap_or(0);
    let is_proven = by_host.values().filter(|ranks| ranks.len() == length).nth(1).is_some();
    if !is_proven || !(2..=limits::GPUS_PER_HOST).contains(&length) {
        return Vec::new();
    }
    let length = length as u32;
    let row = |ranks: &[u32]| ranks.iter().map(|rank| rank - rank % length).all_equal_value().ok();
    let rows = by_host.iter().map(|(&host, ranks)| row(ranks).map(|at| (at, at.saturating_add(length - 1), host)));
    rows.collect::<Option<Vec<_>>>().filter(|rows| rows.iter().map(|row| row.0).all_unique()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use crate::{Ingest, read_text};

    fn init(host: &str, pid: u32, rank: u32, size: u32, gpu: u32) -> String {
        format!(
            "{host}:{pid}:9 [0] NCCL INFO comm 0x1 rank {rank} nranks {size} cudaDev 0 nvmlDev {gpu} busId {gpu}8000 - Init COMPLETE\n"
        )
    }

    fn summary(host: &str, rank: u32, local_rank: u32, pid: u32) -> String {
        format!("  host      : {host}\n  rank      : {rank} (local_rank: {local_rank})\n  exitcode  : 1 (pid: {pid})\n")
    }

    fn timeout(prefix: &str, rank: u32) -> String {
        format!("{prefix}[rank{rank}]: Watchdog caught collective operation timeout\n")
    }

    fn hosts(log: &str) -> String {
        let places = read_text("job.log", log).job.places;
        places.iter().filter_map(|(rank, place)| Some(format!("{rank}:{}", place.host.as_ref()?))).join(" ")
    }

    #[test]
    fn a_communicator_gives_the_job_s_ranks_only_if_it_is_the_whole_job() {
        let pair = init("n1", 10, 0, 2, 4) + &init("n2", 20, 1, 2, 5);
        let place = &read_text("job.log", &pair).job.places[&1];
        assert_eq!((place.host.as_ref().unwrap().as_str(), place.pid, place.gpu), ("n2", Some(20), Some(5)));
        assert_eq!(hosts(&(pair.clone() + &timeout("", 3))), "");
        assert_eq!(hosts(&(pair + &init("n1", 11, 0, 2, 6) + &init("n2", 21, 1, 2, 7))), "");
    }

    #[test]
    fn a_launcher_s_process_id_finds_the_gpu_and_localhost_names_nobody() {
        let log = init("n2", 20, 1, 2, 5) + &summary("localhost", 3, 0, 20);
        let places = read_text("job.log", &log).job.places;
        assert_eq!((places[&3].gpu, hosts(&log)), (Some(5), "3:n2".to_owned()));
        assert_eq!(hosts(&summary("localhost", 3, 0, 20)), "");
    }

    #[test]
    fn torchrun_s_summary_places_the_ranks_beside_the_one_that_it_lists() {
        let log = summary("n1.example.org", 0, 0, 7) + &summary("n2", 5, 2, 8);
        assert_eq!(hosts(&log), "0:n1 1:n1 2:n1 3:n2 4:n2 5:n2");
    }

    #[test]
    fn srun_s_label_ties_a_task_s_ranks_to_its_host() {
        let ends = "srun: error: n1: task 0: Exited with exit code 1\nsrun: error: n2: task 1: Terminated\n";
        assert_eq!(hosts(&(timeout("0: ", 1) + &timeout("1: ", 2) + ends)), "1:n1 2:n2");
        let one_each = timeout("1: ", 1) + &timeout("2: ", 2) + "srun: error: n7: tasks 2-3: Terminated\n";
        assert_eq!(hosts(&one_each), "2:n7 3:n7");
    }

    #[test]
    fn a_silent_rank_is_placed_by_its_neighbours_unless_ranks_are_dealt_in_turn() {
        let log = |host_of: fn(u32) -> u32| (0..5).map(|rank| timeout(&format!("n{}: ", host_of(rank)), rank)).join("");
        assert_eq!(hosts(&log(|rank| rank / 2)), "0:n0 1:n0 2:n1 3:n1 4:n2 5:n2");
        assert_eq!(hosts(&log(|rank| rank % 3)), "0:n0 1:n1 2:n2 3:n0 4:n1");
    }

    #[test]
    fn one_rank_s_own_file_ties_it_to_its_process() {
        let mut ingest = Ingest::default();
        ingest.read("a.log", (init("n1", 10, 0, 2, 4) + &timeout("", 6)).as_bytes());
        ingest.read("b.log", (init("n1", 11, 0, 2, 5) + &timeout("", 7)).as_bytes());
        let places = ingest.finish().job.places;
        assert_eq!(
            [6, 7].map(|rank| (places[&rank].pid, places[&rank].gpu)),
            [(Some(10), Some(4)), (Some(11), Some(5))]
        );
    }
}
