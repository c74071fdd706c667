//! The JSON form, which NCCL has had since 2.28.7.

use std::{borrow::Cow, collections::BTreeMap, collections::HashSet, sync::Arc};

use busbw_model::{
    Source,
    snapshot::{Communicator, Launches, RasAnswer},
};
use itertools::Itertools;
use serde_json::Value;

use super::Draft;
use crate::{
    paste::stamp,
    reader::{Found, Json},
    text::{hex, pattern},
};

/// Success, and a call that has not returned yet.
const NO_ERROR: [u64; 2] = [0, 7];

/// Puts in the comma that 2.28 leaves out of each missing rank. It takes the place of a line break, so no offset moves.
pub fn with_missing_commas(text: &str) -> Cow<'_, str> {
    pattern!(r#"("nvml_dev": *-?\d+)\s( *"status")"#).replace_all(text, "$1,$2")
}

pub fn read(json: &Json<'_>) -> Option<Found> {
    json.value.get("communicators_count")?;
    let communicators = json.value["communicators"].as_array()?;
    let mut reading = Reading { json, draft: Draft::default(), offset: 0, gpus: HashSet::new() };
    for communicator in communicators {
        reading.communicator(communicator);
    }
    let mut report = reading.draft.report;
    report.lists_all = !json.cut_short;
    report.gpu_count = u32::try_from(reading.gpus.len()).ok().filter(|_| report.lists_all);
    let counts = report.processes.iter().filter_map(|process| process.address).counts().into_values();
    report.processes_per_node = { counts }.all_equal_value().ok().map(|it| it as u32).filter(|_| report.lists_all);
    report.source = json.source("\"communicators_count\"", &format!("RAS lists {} communicators", communicators.len()));
    report.source.time = json.value["timestamp"].as_str().and_then(stamp::time);
    super::found(vec![report])
}

struct Reading<'a> {
    json: &'a Json<'a>,
    draft: Draft,
    /// Where in the text the communicator at hand begins.
    offset: usize,
    /// Each as its process and its index.
    gpus: HashSet<(usize, Option<i64>)>,
}

impl Reading<'_> {
    fn communicator(&mut self, value: &Value) -> Option<()> {
        const KEY: &str = "\"hash\"";
        let hash = hex(value["hash"].as_str()?)?;
        let rest = self.json.text().get(self.offset..).unwrap_or_default();
        self.offset += rest.find(KEY).map_or(rest.len(), |start| start + KEY.len());
        let mut communicator = Communicator { hash, size: number(&value["size"]), ..Communicator::default() };
        let mut by_count = BTreeMap::<(&str, u64), Vec<usize>>::new();
        for rank in value["ranks"].as_array().into_iter().flatten() {
            let Some(position) = self.member(&mut communicator, rank) else { continue };
            let mut results = ["init_state", "async_error"].iter().filter_map(|key| rank["status"][key].as_u64());
            self.draft.report.processes[position].has_error |= results.any(|result| !NO_ERROR.contains(&result));
            for (kind, count) in rank["collective_counts"].as_object().into_iter().flatten() {
                count.as_u64().into_iter().for_each(|count| by_count.entry((kind, count)).or_default().push(position));
            }
        }
        for rank in value["missing_ranks"].as_array().into_iter().flatten() {
            self.missing(&mut communicator, rank);
        }
        for ((kind, count), processes) in by_count {
            let (member_count, ranks) = (processes.len() as u32, if processes.len() == 1 { "rank" } else { "ranks" });
            let source = self.source(&format!("communicator {hash:x}: {member_count} {ranks} launched {count} {kind}"));
            let launches = Launches { count, member_count, processes, source };
            communicator.launches.entry(Arc::from(kind)).or_default().push(launches);
        }
        self.draft.report.communicators.push(communicator);
        Some(())
    }

    fn member(&mut self, communicator: &mut Communicator, rank: &Value) -> Option<usize> {
        let (node, pid) = (rank["host"].as_str()?, number(&rank["pid"]).filter(|&pid| pid > 0)?);
        let (json, offset) = (self.json, self.offset);
        let position =
            self.draft.process(node, pid, || json.source_at(offset, &format!("process {pid} on node {node}")));
        communicator.members.insert(number(&rank["rank"])?, position);
        self.gpus.insert((position, rank["nvml_dev"].as_i64()));
        Some(position)
    }

    /// A rank that is neither unresponsive nor dead has answered, but without this communicator.
    fn missing(&mut self, communicator: &mut Communicator, rank: &Value) -> Option<()> {
        let position = self.member(communicator, rank)?;
        let answers = [("considered_dead", RasAnswer::ConsideredDead), ("unresponsive", RasAnswer::Missing)];
        let (key, answer) = answers.into_iter().find(|(key, _)| rank["status"][key] == true)?;
        let source =
            self.source(&format!("process {} on node {}: \"{key}\": true", rank["pid"], rank["host"].as_str()?));
        let process = &mut self.draft.report.processes[position];
        if answer > process.answer {
            (process.answer, process.source) = (answer, source);
        }
        Some(())
    }

    fn source(&self, quote: &str) -> Source {
        self.json.source_at(self.offset, quote)
    }
}

fn number(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use busbw_model::snapshot::RasAnswer;

    use crate::read_text;

    fn reply(missing_status: &str) -> String {
        format!(
            r#"OK
{{
  "nccl_version": "2.28.9",
  "timestamp": "2026-12-28 08:15:27",
  "communicators_count": 1,
  "communicators": [
    {{
      "hash": "0x1f",
      "size": 2,
      "ranks": [
        {{ "rank": 1, "host": "192.0.2.1", "pid": 41, "nvml_dev": 1,
          "status": {{ "init_state": 0, "async_error": 7 }},
          "collective_counts": {{ "Broadcast": 0, "AllReduce": 5 }} }}
      ],
      "missing_ranks": [
        {{
          "rank": 0, "host": "192.0.2.1", "pid": 40,
          "nvml_dev": 0
          "status": {{ {missing_status} }}
        }}
      ]
    }}
  ]
}}
"#
        )
    }

    #[test]
    fn a_saved_reply_of_2_28_is_read_despite_its_missing_comma() {
        let cluster = read_text("reply", &reply(r#""unresponsive": true, "considered_dead": false"#));
        assert_eq!(cluster.problems, []);
        let report = &cluster.job.snapshots.ras[0];
        let seen: Vec<_> = report.processes.iter().map(|it| (it.origin.rank, it.answer, it.has_error)).collect();
        assert_eq!(seen, [(Some(1), RasAnswer::Given, false), (Some(0), RasAnswer::Missing, false)]);
        let launches = &report.communicators[0].launches["AllReduce"][0];
        assert_eq!((launches.count, launches.source.line), (5, Some(8)));
        assert_eq!(report.source.time.unwrap().clock().unwrap(), "08:15:27");
    }

    #[test]
    fn a_rank_that_only_lacks_the_communicator_has_answered() {
        let cluster = read_text("reply", &reply(r#""unresponsive": false, "considered_dead": false"#));
        assert_eq!(cluster.job.snapshots.ras[0].processes[1].answer, RasAnswer::Given);
    }
}
