//! What launchers and their labels say of where each rank runs.

use std::{collections::BTreeMap, sync::Arc};

use busbw_model::{
    Fact, HostName, Origin, hostlist,
    job::Job,
    place::{Place, Process},
};

use super::exits::host_name;
use crate::{
    limits,
    reader::Line,
    text::{after, leading_number, pattern},
};

/// Further ranks and tasks are left out, so that a log of any length takes bounded room.
const MOST_RANKS: usize = 1 << 18;

#[derive(Default)]
pub struct Launches {
    stated: Vec<(u32, Option<u32>, Place)>,
    /// The label that `srun -l` gave each rank's lines.
    tasks_of_ranks: BTreeMap<u32, u32>,
    hosts_of_tasks: BTreeMap<u32, HostName>,
    size: Fact<u32>,
}

impl Launches {
    /// The limit that has been reached, if any, and what it counts.
    pub fn limit_reached(&self) -> Option<(usize, &'static str)> {
        (self.stated.len().max(self.tasks_of_ranks.len()).max(self.hosts_of_tasks.len()) >= MOST_RANKS)
            .then_some((MOST_RANKS, "places of ranks"))
    }

    /// Notes who wrote a line.
    pub fn note_writer(&mut self, line: &Line<'_>, origin: &Origin) {
        if self.tasks_of_ranks.len() < MOST_RANKS {
            self.tasks_of_ranks.extend(origin.rank.zip(task(line.prefix)));
        }
    }

    /// Notes a line that names the host on which it was written.
    pub fn note_host(&mut self, line: &Line<'_>, host: &HostName) {
        if let Some(task) = task(line.prefix).filter(|_| self.hosts_of_tasks.len() < MOST_RANKS) {
            self.hosts_of_tasks.insert(task, host.clone());
        }
    }

    /// Notes an entry of torchrun's summary.
    pub fn note_child(&mut self, origin: &Origin, local_rank: Option<u32>) {
        if let Some(rank) = origin.rank {
            self.state(rank, local_rank, Place { host: origin.host.clone(), pid: origin.pid, ..Place::default() });
        }
    }

    /// `srun: error: gpu02: tasks 8-10,12: Terminated`.
    pub fn read_end_of_tasks(&mut self, text: &str) -> Option<()> {
        let found = pattern!(r"(?-u)^([\w.-]+): tasks? ([0-9,-]+):").captures(after(text, "srun: error: ")?)?;
        let (host, tasks) = (host_name(&found[1])?, hostlist::expand(&format!("[{}]", &found[2])).ok()?);
        let room = limits::GPUS_PER_HOST.min(MOST_RANKS.saturating_sub(self.hosts_of_tasks.len()));
        self.hosts_of_tasks.extend(tasks.iter().take(room).filter_map(|task| Some((task.parse().ok()?, host.clone()))));
        Some(())
    }

    /// Reads what torchrun, DeepSpeed's launcher and PyTorch print as a job starts. Returns whether it was such a line.
    pub fn read_start(&mut self, line: &Line<'_>) -> bool {
        let marks = pattern!(
            r"(?x-u) global_(?:ranks|world_sizes)=\[ | global_rank_mapping= | dist_world_size= | \ has\ joined\ round
            | ProcessGroupNCCL\ initialization\ options:\ size:"
        );
        let Some(mark) = marks.find(line.text) else { return false };
        let rest = &line.text[mark.end()..];
        match mark.as_str() {
            "global_ranks=[" => self.read_own_ranks(line, rest),
            "global_rank_mapping=" => self.read_mapping(rest),
            " has joined round" => {
                // A node is its host's name, its launcher's process id and a counter.
                let node = pattern!(r"(?-u)node '([\w.-]+)_[0-9]+_[0-9]+'").captures(line.text);
                node.and_then(|node| host_name(&node[1])).inspect(|host| self.note_host(line, host));
            }
            // Each group logs its own size.
            options if options.starts_with("Process") && !line.text.contains("(default_pg)") => {}
            _ => self.size = Fact::maybe(leading_number(rest), &line.source()),
        }
        true
    }

    pub fn finish(self, file: &Arc<str>, job: &mut Job) {
        if self.size.value() > job.rank_count.value() {
            job.rank_count = self.size.clone();
        }
        let by_task = self.by_task().into_iter().map(|(rank, host)| Process::on_host(rank, host.clone(), file.clone()));
        job.processes.extend(by_task);
        let process = |(rank, local_rank, place)| Process { rank: Some(rank), local_rank, place, file: file.clone() };
        job.processes.extend(self.stated.into_iter().map(process));
    }

    fn state(&mut self, rank: u32, local_rank: Option<u32>, place: Place) {
        if self.stated.len() < MOST_RANKS {
            self.stated.push((rank, local_rank, place));
        }
    }

    fn read_own_ranks(&mut self, line: &Line<'_>, list: &str) {
        for (local_rank, rank) in (0..).zip(numbers(list)) {
            self.note_writer(line, &Origin { rank: Some(rank), ..Origin::default() });
            self.state(rank, Some(local_rank), Place { host: line.host.cloned(), ..Place::default() });
        }
    }

    /// `defaultdict(<class 'list'>, {'n1': [0, 1], 'n2': [2, 3]})`, which every node prints.
    fn read_mapping(&mut self, text: &str) {
        if !self.stated.is_empty() {
            return;
        }
        for entry in pattern!(r"(?-u)'([\w.-]+)': \[([0-9, ]+)\]").captures_iter(text) {
            let Some(host) = host_name(&entry[1]) else { continue };
            for rank in numbers(&entry[2]) {
                self.state(rank, None, Place { host: Some(host.clone()), ..Place::default() });
            }
        }
    }

    /// A task is one rank or one node's launcher. If each label is its rank's number, the silent tasks are ranks too.
    pub fn are_tasks_ranks(&self) -> bool {
        self.tasks_of_ranks.len() > 1 && self.tasks_of_ranks.iter().all(|(rank, task)| rank == task)
    }

    fn by_task(&self) -> Vec<(u32, &HostName)> {
        let labelled = self.tasks_of_ranks.iter().map(|(&rank, &task)| (rank, task));
        if self.are_tasks_ranks() {
            return self.hosts_of_tasks.iter().map(|(&task, host)| (task, host)).collect();
        }
        labelled.filter_map(|(rank, task)| Some((rank, self.hosts_of_tasks.get(&task)?))).collect()
    }
}

/// The number that `srun -l` puts first.
pub fn task(prefix: &str) -> Option<u32> {
    prefix.trim_start().split_once(": ")?.0.parse().ok()
}

/// The numbers of `0, 1, 2]`.
fn numbers(list: &str) -> impl Iterator<Item = u32> {
    list.split(']').take(1).flat_map(|list| list.split(',')).map_while(leading_number).take(limits::GPUS_PER_HOST)
}

#[cfg(test)]
mod tests {
    use crate::read_text;

    const FAILURE: &str = "[rank0]: Watchdog caught collective operation timeout\n";

    fn size_and_host_of_rank_3(start: &str) -> (Option<u32>, Option<String>) {
        let job = read_text("job.log", &format!("{start}\n{FAILURE}")).job;
        (job.rank_count.value(), job.places.get(&3).and_then(|place| Some(place.host.as_ref()?.to_string())))
    }

    #[test]
    fn launchers_tell_the_job_s_size_and_each_rank_s_host() {
        let torchrun = "1: The node 'n2.example.org_77_0' has joined round 0 of the rendezvous '7' as rank 1 in a world of size 2.\n\
                        1:   global_ranks=[2, 3]\n1:   global_world_sizes=[4, 4]";
        let deepspeed = "[INFO] [launch.py:163:main] global_rank_mapping=defaultdict(<class 'list'>, {'n1': [0, 1], 'n2': [2, 3]})\n\
                         [INFO] [launch.py:164:main] dist_world_size=4";
        for start in [torchrun, deepspeed] {
            assert_eq!(size_and_host_of_rank_3(start), (Some(4), Some("n2".to_owned())), "{start}");
        }
    }

    #[test]
    fn only_the_default_group_s_size_is_the_job_s() {
        let options = |group| {
            format!("[PG ID 0 PG GUID {group} Rank 0] ProcessGroupNCCL initialization options: size: 4, global rank: 0")
        };
        assert_eq!(
            ["0(default_pg)", "2(tensor)"].map(|group| size_and_host_of_rank_3(&options(group)).0),
            [Some(4), None]
        );
    }
}
