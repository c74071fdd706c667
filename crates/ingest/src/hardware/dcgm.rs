//! `dcgmi diag`, as a table or JSON: the result of each test on one node.

use busbw_model::{
    Machine, Source,
    machine::{Diagnostic, HostEvent, TestResult},
};
use serde_json::Value;

use crate::reader::{Claim, Found, Json, Line, Reader, claim};

/// The tests, and the words of a reason, that are about how a node is set up.
const SETUP: [&str; 10] = [
    "denylist",
    "blacklist",
    "library",
    "permissions",
    "persistence",
    "environment",
    "graphics process",
    "cgroup",
    "other processes",
    "is not installed",
];
/// Release 4 reports these under `software`, along with the others.
const HARDWARE: [&str; 5] = ["remap", "retire", "inforom", "ecc", "xid"];
const LONGEST_REASON: usize = 300;

#[derive(Default)]
pub struct Table {
    is_open: bool,
    results: Vec<(Diagnostic, Source)>,
    /// The test whose rows are being read, and whether those hold its reason by now.
    test: String,
    is_in_reason: bool,
    reasons: Vec<(String, String)>,
}

impl Reader for Table {
    fn read(&mut self, line: &Line<'_>) -> Claim {
        claim(line.text.trim().strip_prefix('|').and_then(|row| self.row(row, line)))
    }

    fn finish(self: Box<Self>) -> Vec<Found> {
        Vec::from_iter(found(self.results, &self.reasons))
    }
}

impl Table {
    fn row(&mut self, row: &str, line: &Line<'_>) -> Option<()> {
        let (name, cell) = row.split_once('|')?;
        let (name, value) = (name.trim(), cell.trim_end_matches('|').trim());
        self.is_open |= (name, value) == ("Diagnostic", "Result");
        if !self.is_open || self.results.len() > crate::limits::READINGS {
            return None;
        }
        if !name.is_empty() {
            self.is_in_reason = matches!(name.split(':').next(), Some("Warning" | "Error"));
            match self.is_in_reason {
                true => self.reasons.push((self.test.clone(), String::new())),
                false if name.starts_with("Info") && name != "Inforom" => return Some(()),
                false => name.clone_into(&mut self.test),
            }
        }
        match outcome(value) {
            Some((result, gpus)) => {
                self.is_in_reason &= !name.is_empty();
                self.results.push((diagnostic(&self.test, result, gpus), line.source()));
            }
            // The table breaks a reason at a fixed column, even within a word.
            None if self.is_in_reason => {
                let piece = cell.strip_prefix(' ').unwrap_or(cell).trim_end_matches('|');
                let reason = &mut self.reasons.last_mut()?.1;
                reason.extend((reason.len() < LONGEST_REASON).then(|| piece.strip_suffix("  ").unwrap_or(piece)));
            }
            None => {}
        }
        Some(())
    }
}

/// `Pass - All`, `Fail - GPUs: 1, 5` or `GPU0: Fail`.
fn outcome(text: &str) -> Option<(TestResult, Vec<u32>)> {
    let (word, gpus) = match text.strip_prefix("GPU").and_then(|rest| rest.split_once(": ")) {
        Some((gpu, word)) => (word, gpu),
        None => text.split_once(" - ").unwrap_or((text, "")),
    };
    let result = match &*word.to_lowercase() {
        "pass" => TestResult::Passed,
        "fail" => TestResult::Failed,
        "warn" => TestResult::Warned,
        "skip" | "not run" => TestResult::Skipped,
        _ => return None,
    };
    Some((result, gpus.split([' ', ',', ':']).filter_map(|number| number.parse().ok()).collect()))
}

pub fn read_json(json: &Json<'_>) -> Option<Found> {
    fn each(list: &Value) -> impl Iterator<Item = &Value> {
        list.as_array().into_iter().flatten()
    }
    let report = json.value.get("DCGM GPU Diagnostic").or(json.value.get("DCGM Diagnostic"))?;
    let (mut results, mut reasons) = (Vec::new(), Vec::new());
    for test in each(&report["test_categories"]).flat_map(|category| each(&category["tests"])) {
        let name = test["name"].as_str().unwrap_or_default();
        for entry in each(&test["results"]).take(crate::limits::GPUS_PER_HOST) {
            let status = entry["status"].as_str().unwrap_or_default();
            let id = ["gpu_id", "gpu_ids", "entity_id"].iter().find_map(|key| entry.get(key)).map(Value::to_string);
            let text = format!("{status} - GPU: {}", id.unwrap_or_default().trim_matches('"'));
            let Some((result, gpus)) = outcome(&text) else { continue };
            results.push((
                diagnostic(name, result, gpus),
                json.source(&format!("\"{name}\""), &format!("{name}: {text}")),
            ));
            let warnings =
                each(&entry["warnings"]).map(|it| it.get("warning").unwrap_or(it)).chain([&entry["warnings"]]);
            reasons.extend(warnings.filter_map(Value::as_str).map(|reason| (name.to_owned(), reason.to_owned())));
        }
    }
    found(results, &reasons)
}

fn diagnostic(test: &str, result: TestResult, gpus: Vec<u32>) -> Diagnostic {
    Diagnostic { test: test.to_owned(), result, gpus, reason: None, is_setup: false }
}

fn found(results: Vec<(Diagnostic, Source)>, reasons: &[(String, String)]) -> Option<Found> {
    let has = |text: &str, words: &[&str]| words.iter().any(|word| text.to_lowercase().contains(word));
    let mut by_test = foldhash::HashMap::<&str, (&str, bool)>::default();
    for (test, reason) in reasons {
        let is_setup = has(reason, &SETUP) && !has(reason, &HARDWARE);
        // One reason that is about the hardware outweighs any number that are not.
        by_test
            .entry(test)
            .and_modify(|it| *it = if it.1 { (reason, is_setup) } else { *it })
            .or_insert((reason, is_setup));
    }
    let mut machine = Machine::default();
    for (mut diagnostic, source) in results {
        let reason = by_test.get(&*diagnostic.test).filter(|_| diagnostic.result >= TestResult::Warned);
        diagnostic.is_setup = has(&diagnostic.test, &SETUP) || reason.is_some_and(|&(_, is_setup)| is_setup);
        let words = |(reason, _): &(&str, bool)| reason.split_whitespace().collect::<Vec<_>>().join(" ");
        diagnostic.reason = reason.map(|reason| Source::new("", None, &words(reason)).text.to_string());
        machine.events.record(HostEvent::Diagnostic(diagnostic), &source);
    }
    (!machine.events.is_empty()).then(|| Found::host("dcgmi-diag", machine))
}
