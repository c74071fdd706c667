//! The step times that training programs print.

use std::{cmp::Ordering, sync::Arc};

use busbw_model::step_log::{LoggedStep, StepLog, StepMeasure};
use itertools::Itertools;

use crate::{
    limits,
    reader::Line,
    text::{after, leading_number, pattern},
};

/// Fewer steps than this show no trend, and are not kept.
const FEWEST_STEPS: usize = 20;
/// Ranks that print the same steps into one file may be this many lines apart. Further back is a restart.
const LAG_BETWEEN_RANKS: usize = 8;

#[derive(Default)]
pub struct StepTimes {
    /// The latest series of lines, then that of progress bars: a log may have both.
    open: [Option<Series>; 2],
    closed: Vec<StepLog>,
    count: usize,
}

struct Series {
    log: StepLog,
    workload: Option<u32>,
    follows_other_work: bool,
}

struct Reading {
    number: u32,
    measure: StepMeasure,
    seconds: f32,
    /// The batch size or the bar's length. Steps compare only while it stays.
    workload: Option<u32>,
}

impl StepTimes {
    /// The limit that has been reached, if any, and what it counts.
    pub fn limit_reached(&self) -> Option<(usize, &'static str)> {
        (self.count >= limits::LOGGED_STEPS).then_some((limits::LOGGED_STEPS, "step times"))
    }

    /// Returns whether the line gave a step's time.
    pub fn read(&mut self, line: &Line<'_>) -> bool {
        let reading = has_marker(line.text).then(|| reading(line.text)).flatten();
        let Some(reading) = reading.filter(|it| it.seconds.is_normal() && self.count < limits::LOGGED_STEPS) else {
            self.open.iter_mut().flatten().for_each(|series| series.notice(line.text));
            return false;
        };
        let slot = &mut self.open[usize::from(reading.measure == StepMeasure::SmoothedTime)];
        if let Some(ended) = slot.take_if(|series| !series.goes_on_with(&reading)) {
            self.closed.extend(ended.into_log());
        }
        let series = slot.get_or_insert_with(|| Series::new(line, &reading));
        if series.log.steps.last().is_none_or(|last| last.number < reading.number) {
            let is_beside_other_work = std::mem::take(&mut series.follows_other_work);
            let Reading { number, seconds, .. } = reading;
            series.log.steps.push(LoggedStep { number, line: line.number, seconds, is_beside_other_work });
            self.count += 1;
        }
        true
    }

    pub fn finish(mut self) -> Vec<StepLog> {
        self.closed.extend(self.open.into_iter().flatten().filter_map(Series::into_log));
        self.closed
    }
}

impl Series {
    fn new(line: &Line<'_>, reading: &Reading) -> Self {
        let (file, source) = (Arc::clone(line.file), line.source());
        let log = StepLog { file, measure: reading.measure, source, steps: Vec::new() };
        Self { log, workload: reading.workload, follows_other_work: false }
    }

    fn goes_on_with(&self, reading: &Reading) -> bool {
        let oldest_awaited = self.log.steps.iter().rev().take(LAG_BETWEEN_RANKS).next_back();
        (self.log.measure, self.workload) == (reading.measure, reading.workload)
            && oldest_awaited.is_none_or(|step| reading.number >= step.number)
    }

    fn notice(&mut self, text: &str) {
        let other_work =
            pattern!(r"(?i-u)checkpoint|ckpt|\bsav(?:e|ing)|\beval|\bvalid|\bval[ _/]|profil|compil|generat");
        if !self.follows_other_work && other_work.is_match(text) {
            self.follows_other_work = true;
            self.log.steps.last_mut().into_iter().for_each(|last| last.is_beside_other_work = true);
        }
    }

    fn into_log(self) -> Option<StepLog> {
        // A time that nearly always rises is the total so far, and one that nearly always falls is what is left.
        let steps = &self.log.steps;
        let count = |way| steps.windows(2).filter(|pair| pair[1].seconds.total_cmp(&pair[0].seconds) == way).count();
        let is_clock = 10 * count(Ordering::Greater).max(count(Ordering::Less)) >= 9 * steps.len();
        (steps.len() >= FEWEST_STEPS && !is_clock).then_some(self.log)
    }
}

/// Every line of a log passes here, so one search for fixed words comes first.
fn has_marker(text: &str) -> bool {
    pattern!(r"[Ss]tep|[Ii]ter|it/s|s/it").is_match(text)
}

fn reading(text: &str) -> Option<Reading> {
    if let Some(bar) = pattern!(r"\| *(\d+)/(\d+) \[[^\],]*, *([0-9.]+)(it/s|s/it)").captures(text) {
        return of_bar(text, &bar);
    }
    let number = pattern!(r"(?i-u)\b(?:global_step|steps?|iteration|iter)[ :=]+([0-9]+)").captures(text)?;
    if pattern!(r"(?i-u)\b(?:eval|valid|val\b|test\b|saving|saved)").is_match(text) {
        return None;
    }
    let (measure, seconds) = match pattern!(r"(?:\btps: |CurrSamplesPerSec=)([0-9][0-9,]*(?:\.[0-9]+)?)").captures(text)
    {
        Some(rate) => (StepMeasure::Throughput, 1.0 / rate[1].replace(',', "").parse::<f32>().ok()?),
        None => (StepMeasure::Time, step_time(text)?),
    };
    let workload = after(text, "global batch size:").and_then(leading_number);
    Some(Reading { number: number[1].parse().ok()?, measure, seconds, workload })
}

/// A time that is labelled as a step's, or else the line's only one.
fn step_time(text: &str) -> Option<f32> {
    let unit_first =
        pattern!(r"(?:time per iteration|iter time|step[ _]tim(?:e|ing)) (?:in |\()(ms|s)\)?[:=] *(\d+(?:\.\d+)?)");
    let label_first =
        pattern!(r"\b(?:(?:step|iter|batch)[ _]time|dt|took)[ :=]+(\d+(?:\.\d+)?) ?(ms|s)(?:ec|econds)?\b");
    let label_last = pattern!(r"\b(\d+(?:\.\d+)?) ?(ms|s)(?:ec)?/(?:step|it|iter|batch)\b");
    let only = || pattern!(r"[ :=(](\d+(?:\.\d+)?) ?(ms|s)(?:ec|econds)?\b").captures_iter(text).exactly_one().ok();
    let found = [unit_first, label_first, label_last].iter().find_map(|form| form.captures(text)).or_else(only)?;
    let parts = || found.iter().skip(1).flatten().map(|part| part.as_str());
    let figure: f32 = parts().find_map(|part| part.parse().ok())?;
    Some(if parts().any(|part| part == "ms") { figure / 1e3 } else { figure })
}

/// Bars also count files, samples and evaluations, and those carry a label.
fn of_bar(text: &str, bar: &regex::Captures<'_>) -> Option<Reading> {
    let is_training = pattern!(r"^ *(?:(?i-u:epoch|train|steps?\b)[^%]*: +)?[0-9]+%\|").is_match(text);
    let rate: f32 = bar[3].parse().ok().filter(|_| is_training)?;
    let seconds = if &bar[4] == "it/s" { 1.0 / rate } else { rate };
    Some(Reading {
        number: bar[1].parse().ok()?,
        measure: StepMeasure::SmoothedTime,
        seconds,
        workload: bar[2].parse().ok(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Thirty steps, with `#` for the number.
    fn logs(line: &str) -> Vec<StepLog> {
        let text = (1..=30).map(|step| line.replace('#', &step.to_string())).join("\n");
        crate::read_text("train.log", &text).job.step_logs
    }

    #[test]
    fn each_framework_gives_the_time_of_a_step() {
        for line in [
            " [2027-01-02 03:04:05] iteration # /  500 | consumed samples: 64 | elapsed time per iteration (ms): 1250.0 | \
             global batch size:    64 | lm loss: 1.0E+01 |",
            " 12%|█▏        | #/500 [00:30<04:10,  1.25s/it]",
            "Epoch 0:  12%|█▏        | #/500 [00:30<04:10,  0.80it/s, v_num=3]",
            "[rank0]:[titan] 2027-01-02 03:04:05,678 - root - INFO - step: #  loss:  8.1  memory: 9.0GiB(11%)  tps: 0.8  mfu: 3%",
            "Training epoch 0, iteration #/499 | lr: 1e-05 | global_step: # | train_step_timing in s: 1.25",
            "iter #: loss 3.1, time 1250.00ms, mfu 30.1%",
            "step # | loss 3.1 | data 0.2s | step_time: 1.25s",
            "Step # loss 3.1 1.25 s",
            "step=# loss=3.1 (1.25 s/step, eta 300 s)",
        ] {
            let [log] = &logs(line)[..] else { panic!("no single series in: {line}") };
            assert_eq!((log.steps.len(), log.steps[29].number, log.steps[29].seconds), (30, 30, 1.25), "{line}");
        }
    }

    #[test]
    fn totals_and_other_bars_are_no_step_times() {
        for line in [
            "step # loss 3.1 elapsed #.5 s",
            "step # loss 3.1 data 0.2 s forward 0.5 s",
            "Loading checkpoint shards:  12%|█▏        | #/500 [00:30<04:10,  1.25s/it]",
            "eval step # took 1.25 s",
        ] {
            assert_eq!(logs(line), [], "{line}");
        }
    }

    #[test]
    fn a_restart_begins_a_new_series_and_a_checkpoint_is_marked() {
        let run =
            (1..=30).map(|step| format!("step {step} took 1.25 s\n{}", ["", "saving model\n"][usize::from(step == 9)]));
        let logs = crate::read_text("train.log", &run.collect::<String>().repeat(2)).job.step_logs;
        let marked = logs[1].steps.iter().filter(|step| step.is_beside_other_work).map(|step| step.number);
        assert_eq!((logs.len(), marked.collect_vec()), (2, vec![9, 10]));
    }
}
