//! The text form: a summary, a table of communicators, then a block for each error and warning.

use std::{collections::HashMap, sync::Arc};

use busbw_model::snapshot::{Communicator, Launches, RasAnswer, RasReport};

use super::Draft;
use crate::{
    reader::{Claim, Found, Line, Reader, claim},
    text::{hex, leading_number, pattern},
};

#[derive(Default)]
pub struct Reports {
    finished: Vec<RasReport>,
    open: Option<Report>,
}

/// People paste single blocks too, so no part needs the one before it.
#[derive(Default)]
struct Report {
    draft: Draft,
    section: Section,
    /// The ranks of each communicator in a row of the table, by the row's number.
    sizes: HashMap<u32, u32>,
    /// By the label, such as `#1-0`, which all blocks about one communicator share.
    positions: HashMap<String, usize>,
}

#[derive(Clone, Default, PartialEq)]
enum Section {
    #[default]
    Other,
    /// The next row ends in the number of GPUs.
    Totals,
    Table,
    /// A list of processes.
    Processes(RasAnswer),
    /// A block about the communicator at this position.
    Block(usize, Topic),
}

#[derive(Clone, PartialEq)]
enum Topic {
    Missing,
    Errors,
    Status,
    Launches(Arc<str>),
}

impl Reader for Reports {
    fn read(&mut self, line: &Line<'_>) -> Claim {
        let text = line.text.trim();
        if text == "Job summary" {
            self.close();
        } else if self.open.is_none() && !may_open_an_excerpt(text) {
            return Claim::NotMine;
        }
        let report = self.open.get_or_insert_with(|| {
            let mut report = Report::default();
            report.draft.report.source = line.source();
            report
        });
        claim(report.heading(text).or_else(|| report.row(text, line)))
    }

    fn finish(mut self: Box<Self>) -> Vec<Found> {
        self.close();
        super::found(self.finished).into_iter().collect()
    }
}

impl Reports {
    /// Other programs print "Job summary" too.
    fn close(&mut self) {
        let has_content =
            |it: &Report| !it.sizes.is_empty() || !it.positions.is_empty() || !it.draft.report.processes.is_empty();
        self.finished.extend(self.open.take().filter(has_content).map(|it| it.draft.report));
    }
}

fn may_open_an_excerpt(text: &str) -> bool {
    text.starts_with("Communicators... (")
        || text.starts_with("Missing communicator data from")
        || text.ends_with("(unreachable via the RAS network)")
        || text.starts_with("Group ") && is_table_heading(text)
        || block_heading(text).is_some()
}

fn is_table_heading(text: &str) -> bool {
    text.split_ascii_whitespace().take(4).eq(["Group", "Comms", "Nodes", "Ranks"])
}

fn block_heading(text: &str) -> Option<regex::Captures<'_>> {
    text.strip_prefix('#')?.chars().next().filter(char::is_ascii_digit)?;
    pattern!(r"^(#(\d+)-\d+) \(([0-9a-f]+)\) (INCOMPLETE|ERROR|MISMATCH)$").captures(text)
}

impl Report {
    fn heading(&mut self, text: &str) -> Option<()> {
        const TITLES: [&str; 6] = ["Job summary", "Errors", "Warnings", "INCOMPLETE", "DEAD", "TIMEOUT"];
        self.section = if let Some(heading) = block_heading(text) {
            let topic = match &heading[4] {
                "INCOMPLETE" => Topic::Missing,
                "ERROR" => Topic::Errors,
                _ => Topic::Status,
            };
            Section::Block(self.communicator(&heading[1], heading[2].parse().ok()?, hex(&heading[3])?), topic)
        } else if let (Some(what), Section::Block(position, _)) =
            (text.strip_prefix("Communicator ranks have different "), &self.section)
        {
            let kind = what.strip_suffix(" operation counts");
            Section::Block(*position, kind.map_or(Topic::Status, |kind| Topic::Launches(kind.into())))
        } else if text.starts_with("Missing communicator data from") && text.contains("job process") {
            Section::Processes(RasAnswer::Missing)
        } else if text.ends_with("(unreachable via the RAS network)") {
            Section::Processes(RasAnswer::ConsideredDead)
        } else if text.starts_with("(total)") && text.ends_with("(total)") {
            Section::Totals
        } else if is_table_heading(text) {
            Section::Table
        } else if TITLES.contains(&text) || text.starts_with("Communicators... (") {
            Section::Other
        } else {
            return None;
        };
        Some(())
    }

    fn communicator(&mut self, label: &str, row: u32, hash: u64) -> usize {
        let all = &mut self.draft.report.communicators;
        *self.positions.entry(label.to_owned()).or_insert_with(|| {
            all.push(Communicator { hash, size: self.sizes.get(&row).copied(), ..Communicator::default() });
            all.len() - 1
        })
    }

    fn row(&mut self, text: &str, line: &Line<'_>) -> Option<()> {
        match self.section.clone() {
            Section::Totals => {
                self.draft.report.gpu_count = Some(text.rsplit(' ').next()?.parse().ok()?);
                self.draft.report.processes_per_node = text.split_whitespace().nth(1).and_then(|it| it.parse().ok());
                self.section = Section::Other;
            }
            Section::Table => {
                let row = pattern!(r"^(\d+) +\d+ +\d+ +[-0-9]+ +(\d+) +\d+ +[A-Z]+ +[A-Z,]+$").captures(text)?;
                self.sizes.insert(row[1].parse().ok()?, row[2].parse().ok()?);
            }
            Section::Processes(answer) => {
                let listed = pattern!(r"^Process (\d+) on node (\S+) managing GPU").captures(text)?;
                let position = self.draft.process(&listed[2], listed[1].parse().ok()?, || line.source());
                self.mark(position, answer, line);
            }
            Section::Block(communicator, topic) => self.block_row(communicator, &topic, text, line)?,
            Section::Other => return None,
        }
        Some(())
    }

    fn block_row(&mut self, communicator: usize, topic: &Topic, text: &str, line: &Line<'_>) -> Option<()> {
        // The first releases list a communicator's missing ranks by number alone.
        if let Some((_, ranks)) = text.strip_prefix("The missing rank").and_then(|rest| rest.split_once(':')) {
            for rank in ranks.split(',').filter_map(leading_number) {
                let position = self.member(communicator, rank, "", line);
                self.mark(position, RasAnswer::Missing, line);
            }
            return Some(());
        }
        let rank = text.strip_prefix("Rank ").filter(|_| text.contains(" -- ")).and_then(leading_number);
        let process = rank.map(|rank| self.member(communicator, rank, text, line));
        match (topic, process) {
            (Topic::Launches(kind), _) => self.launches(communicator, kind, process, text, line)?,
            (Topic::Missing, Some(position)) => self.mark(position, RasAnswer::Missing, line),
            (Topic::Errors, Some(position)) => self.draft.report.processes[position].has_error = true,
            (Topic::Status, Some(_)) => {}
            (_, None) => drop(pattern!(r"^(?:Missing communicator|\w+ errors? on \d|\d+ ranks )").find(text)?),
        }
        Some(())
    }

    fn member(&mut self, communicator: usize, rank: u32, text: &str, line: &Line<'_>) -> usize {
        let named = pattern!(r"managed by process (\d+) on node (\S+)").captures(text);
        let known = self.draft.report.communicators[communicator].members.get(&rank).copied();
        let position = match named.as_ref().and_then(|it| Some((&it[2], it[1].parse().ok()?))) {
            Some((node, pid)) => self.draft.process(node, pid, || line.source()),
            None => known.unwrap_or_else(|| self.draft.add(None, None, line.source())),
        };
        self.draft.report.communicators[communicator].members.insert(rank, position);
        position
    }

    /// A count begins a set of members. A rank's line without one belongs to the set before it.
    fn launches(
        &mut self,
        communicator: usize,
        kind: &Arc<str>,
        process: Option<usize>,
        text: &str,
        line: &Line<'_>,
    ) -> Option<()> {
        let sets = self.draft.report.communicators[communicator].launches.entry(kind.clone()).or_default();
        let counted =
            pattern!(r"^(?:Rank \d+ has|(\d+) ranks have) (?:launched up to operation (\d+)|not launched any)");
        match counted.captures(text) {
            Some(set) => sets.push(Launches {
                count: set.get(2).map_or(Some(0), |count| count.as_str().parse().ok())?,
                member_count: set.get(1).map_or(Some(1), |count| count.as_str().parse().ok())?,
                processes: process.into_iter().collect(),
                source: line.source(),
            }),
            None => sets.last_mut()?.processes.push(process?),
        }
        Some(())
    }

    fn mark(&mut self, position: usize, answer: RasAnswer, line: &Line<'_>) {
        let process = &mut self.draft.report.processes[position];
        if answer > process.answer {
            (process.answer, process.source) = (answer, line.source());
        }
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::read_text;

    const REPORT: &str = "\
NCCL version 2.27.7 compiled with CUDA 12.9
CUDA runtime version 12090, driver version 12090

Job summary
===========

  Nodes  Processes         GPUs  Processes     GPUs
(total)   per node  per process    (total)  (total)
      2          4            1          8        8

Communicators... (2.05s)
=============

Group     Comms     Nodes     Ranks     Ranks     Ranks    Status  Errors
    #  in group  per comm  per node  per comm  in group
    0         1         2       3-4         8         7   RUNNING  INCOMPLETE,MISMATCH
    1         1         1         4         4         4   RUNNING  ERROR

Errors
======

DEAD
  1 job process is considered dead (unreachable via the RAS network)
  Process 26 on node 192.0.2.2 managing GPU 2

#0-0 (00000000000000a1) INCOMPLETE
  Missing communicator data from 1 rank
  Rank 6 -- GPU 2 managed by process 26 on node 192.0.2.2

#1-0 (00000000000000b2) ERROR
  Asynchronous error on 1 rank
  Rank 3 reported Remote process error -- GPU 0 (NVML 3) managed by process 13 on node 192.0.2.1

Warnings
========

#0-0 (00000000000000a1) MISMATCH
  Communicator ranks have different AllReduce operation counts
  5 ranks have launched up to operation 14
  2 ranks have not launched any operations
  Rank 1 -- GPU 1 managed by process 11 on node 192.0.2.1
  Rank 4 -- GPU 0 managed by process 11 on node 192.0.2.2
";

    fn summary(paste: &str) -> String {
        let cluster = read_text("paste", paste);
        let report = cluster.job.snapshots.ras.iter().exactly_one().unwrap();
        let processes = report.processes.iter().map(|it| {
            format!("{:?} {:?} {:?} {}", it.origin.pid, it.origin.rank, it.answer, it.has_error).replace("Some", "")
        });
        let sets = report.communicators.iter().flat_map(|it| it.launches.values().flatten());
        processes.chain(sets.map(|it| format!("{} x {} {:?}", it.member_count, it.count, it.processes))).join("; ")
    }

    #[test]
    fn only_a_communicator_of_all_ranks_gives_numbers_in_the_job() {
        let expected = "(26) (6) ConsideredDead false; (13) None Given true; (11) (1) Given false; (11) (4) Given false; \
            5 x 14 []; 2 x 0 [2, 3]";
        for prefix in ["", "> ", "gpu07: ", "2027-01-02T03:04:05.123456789Z stdout F "] {
            let paste = REPORT.lines().map(|line| format!("{prefix}{line}\n")).join("");
            assert_eq!(summary(&format!("$ echo verbose status | nc localhost 28028\n{paste}")), expected, "{prefix}");
        }
    }

    #[test]
    fn a_block_by_itself_is_read_and_its_ranks_stay_the_communicator_s() {
        let block = &REPORT[REPORT.rfind("#0-0").unwrap()..];
        assert_eq!(summary(block), "(11) None Given false; (11) None Given false; 5 x 14 []; 2 x 0 [0, 1]");
    }

    #[test]
    fn the_first_releases_list_missing_ranks_by_number() {
        let old = REPORT.replace("Rank 6 -- GPU 2 managed by process 26 on node 192.0.2.2", "The missing rank: 6");
        assert!(summary(&old).starts_with("(26) None ConsideredDead false; None (6) Missing false"));
    }

    #[test]
    fn each_summary_starts_a_report_but_another_program_s_does_not() {
        assert_eq!(read_text("paste", &REPORT.repeat(2)).job.snapshots.ras.len(), 2);
        assert!(read_text("paste", "Job summary\nErrors\n").job.snapshots.is_empty());
    }

    #[test]
    fn a_dead_process_stays_dead_when_a_communicator_misses_it() {
        let cluster = read_text("paste", REPORT);
        let dead = &cluster.job.snapshots.ras[0].processes[0];
        assert_eq!((dead.answer, dead.source.line), (RasAnswer::ConsideredDead, Some(24)));
    }
}
