//! Sorts processes into jobs, and tells ranks from their launchers, wrappers and data loaders.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    iter::successors,
};

use itertools::Itertools;

use super::{
    Process,
    label::{JobKey, Label},
};

/// Programs that only start a rank, or pass on its output.
const WRAPPERS: [&str; 12] =
    ["sh", "bash", "dash", "zsh", "timeout", "time", "tee", "uv", "nsys", "torchrun", "pt_elastic", "starter"];

/// One job's share of this machine.
#[derive(Clone)]
pub struct RunningJob {
    /// By their numbers.
    pub ranks: Vec<Rank>,
    /// The ranks on all nodes.
    pub size: Option<u32>,
    /// The ranks that the launcher started here, running or not.
    pub started: Vec<u32>,
    /// The ranks' parents, their parents, and so on.
    pub ancestors: Vec<Process>,
    /// The `tee` processes of the same user, through which its output may go.
    pub(super) tees: Vec<Process>,
}

#[derive(Clone)]
pub struct Rank {
    pub process: Process,
    /// Unknown where the program numbers its processes itself, as with `torch.multiprocessing.spawn`.
    pub number: Option<u32>,
}

#[derive(PartialEq, Eq, Hash)]
enum Bond {
    Launcher(JobKey),
    /// The process that started them, which may be a rank itself.
    Parent(u32),
}

struct Family<'a>(HashMap<u32, &'a Process>);

impl RunningJob {
    /// The jobs of this user, or for root everybody's, oldest first.
    pub fn all() -> Vec<Self> {
        let others = Process::all().into_iter().filter(|process| process.pid != std::process::id());
        Self::among(&others.collect_vec(), Process::uses_gpu)
    }

    fn among(processes: &[Process], uses_gpu: fn(&Process) -> bool) -> Vec<Self> {
        let family = Family(processes.iter().map(|process| (process.pid, process)).collect());
        let labels: HashMap<_, _> = processes.iter().filter_map(|it| Some((it.pid, Label::of(it)?))).collect();
        let label = |process: &Process| labels.get(&process.pid);
        let candidates =
            processes.iter().filter(|it| it.has_process_group || !it.is_copy && label(it).is_some()).collect_vec();
        // A label that a descendant has exchanged for another is that of a launcher, such as torchrun under srun.
        let outer =
            candidates.iter().flat_map(|&it| family.above(it).filter_map(label).filter(|&up| Some(up) != label(it)));
        let outer: HashSet<_> = outer.collect();

        let mut members = Vec::new();
        for (label, alike) in candidates.into_iter().into_group_map_by(|process| label(process)) {
            let in_groups = alike.iter().copied().filter(|process| process.has_process_group).collect_vec();
            match label {
                Some(label) if in_groups.is_empty() && outer.contains(label) => {}
                Some(label) if in_groups.len() <= 1 => {
                    let likeness = |it: &&Process| {
                        (
                            it.has_process_group,
                            uses_gpu(it),
                            !is_wrapper(it),
                            Reverse((family.above(it).count(), it.pid)),
                        )
                    };
                    let rank = alike.into_iter().max_by_key(likeness);
                    members.extend(rank.map(|process| (Bond::Launcher(label.job.clone()), (process, Some(label)))));
                }
                _ => members.extend(in_groups.iter().map(|&it| (Bond::Parent(founder(it, &in_groups)), (it, None)))),
            }
        }
        let jobs = members.into_iter().into_group_map().into_values().map(|ranks| Self::of(&ranks, &family));
        // An interactive step is a shell with a label.
        let jobs = jobs.filter(|job| !job.processes().all(is_wrapper));
        jobs.sorted_by_key(|job| job.ranks.iter().map(|rank| (rank.process.start, rank.process.pid)).min()).collect()
    }

    fn of(members: &[(&Process, Option<&Label>)], family: &Family<'_>) -> Self {
        let rank = |&(process, label): &(&Process, Option<&Label>)| Rank {
            number: label.map(|label| label.rank).or_else(|| super::dumps::rank_of_pipe(process)),
            process: process.clone(),
        };
        let started = members.iter().filter_map(|&(process, label)| Some(label?.started_beside(process)));
        let ancestors = members.iter().flat_map(|(process, _)| family.above(process));
        let tees = family.0.values().filter(|it| it.program == "tee" && it.user == members[0].0.user);
        Self {
            ranks: members.iter().map(rank).sorted_by_key(|rank| (rank.number, rank.process.pid)).collect(),
            size: members[0].1.map(|label| label.job.size),
            started: started.flatten().sorted().dedup().collect(),
            ancestors: ancestors.unique_by(|process| process.pid).cloned().collect(),
            tees: tees.map(|&process| process.clone()).collect(),
        }
    }

    /// Whether the process is one of its ranks, or started them.
    pub fn has_process(&self, pid: u32) -> bool {
        self.processes().chain(&self.ancestors).any(|process| process.pid == pid)
    }

    /// Whether PyTorch has joined its ranks. Other programs show nothing of the kind.
    pub fn has_process_group(&self) -> bool {
        self.processes().any(|process| process.has_process_group)
    }

    pub fn processes(&self) -> impl Iterator<Item = &Process> + Clone {
        self.ranks.iter().map(|rank| &rank.process)
    }

    /// The value that all its ranks were started with.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.processes().map(|process| process.variable(name)).all_equal_value().ok()?
    }
}

fn is_wrapper(process: &Process) -> bool {
    !process.has_process_group && WRAPPERS.contains(&process.program.as_str())
}

fn founder(process: &Process, peers: &[&Process]) -> u32 {
    if peers.iter().any(|peer| peer.parent == process.pid) { process.pid } else { process.parent }
}

impl<'a> Family<'a> {
    /// Nearest first. Numbers that were reused while they were read could make a circle.
    fn above(&self, process: &Process) -> impl Iterator<Item = &'a Process> {
        let parent = |process: &Process| self.0.get(&process.parent).copied();
        successors(parent(process), move |&process| parent(process)).take(self.0.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line is a pid, its parent, its program with `+` for a process group, and its variables.
    fn jobs(table: &str) -> Vec<String> {
        let process = |line: &str| {
            let words = line.split_whitespace().collect_vec();
            let variables = words[3..].iter().filter_map(|word| word.split_once('='));
            Process {
                // No process of this machine has such a number.
                pid: words[0].parse::<u32>().unwrap() + (1 << 30),
                parent: words[1].parse::<u32>().unwrap() + (1 << 30),
                program: words[2].trim_end_matches('+').to_owned(),
                is_copy: words[2] == "loader",
                has_process_group: words[2].ends_with('+'),
                environment: variables.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
                ..Process::default()
            }
        };
        let rank =
            |it: &Rank| format!("{}:{}", it.number.map_or("?".into(), |it| it.to_string()), it.process.pid % 1024);
        let jobs = RunningJob::among(&table.lines().map(process).collect_vec(), |_| false);
        jobs.iter().map(|job| format!("{} {:?}", job.ranks.iter().map(rank).join(" "), job.started)).collect()
    }

    #[test]
    fn launchers_wrappers_and_data_loaders_are_no_ranks() {
        let task = "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2";
        let rank = |it: u32| {
            format!("{task} RANK={} WORLD_SIZE=6 LOCAL_RANK={it} LOCAL_WORLD_SIZE=3 TORCHELASTIC_RUN_ID=a", it + 3)
        };
        let (first, second) = (rank(0), rank(1));
        let table = format!(
            "10 1 bash {task}\n11 10 python {task}\n12 10 nvidia-smi {task}\n20 11 bash {first}\n21 20 python {first}
             22 21 python {first}\n30 11 python {second}\n31 30 python+ {second}\n32 31 python {second}
             40 1 loader {}",
            rank(2)
        );
        assert_eq!(jobs(&table), ["3:21 4:31 [3, 4, 5]"]);
    }

    #[test]
    fn two_jobs_differ_by_where_they_meet_and_a_batch_script_or_shell_is_none() {
        let table = "10 1 python RANK=0 WORLD_SIZE=2 MASTER_PORT=1\n11 1 python RANK=0 WORLD_SIZE=2 MASTER_PORT=2
            12 1 python RANK=1 WORLD_SIZE=2 MASTER_PORT=1\n13 1 slurm_script SLURM_PROCID=0 SLURM_NTASKS=4
            14 1 bash SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4";
        assert_eq!(jobs(table), ["0:10 1:12 []", "0:11 []"]);
    }

    #[test]
    fn ranks_that_number_themselves_are_found_by_their_threads() {
        let task = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2";
        let table =
            format!("10 1 python {task}\n11 10 python+ {task}\n12 10 python+ {task}\n20 1 python+\n21 20 python+");
        assert_eq!(jobs(&table), ["?:11 ?:12 []", "?:20 ?:21 []"]);
    }
}
