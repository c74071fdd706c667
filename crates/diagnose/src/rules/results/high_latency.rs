//! Small messages take far longer than they should.

use busbw_model::{Bytes, Collective};
use itertools::Itertools;

use super::runs::{Run, each_run, unknown_machine};
use crate::{
    context::Context,
    finding::{Action, Confidence, Finding, Fix, Probe, Severity, Topic},
    outcome::Outcome,
    rule::Rule,
    rules::software::scratch_reclaim,
};

pub static RULE: Rule = Rule {
    id: "high-latency",
    summary: "small messages take longer than the predicted range",
    explanation: "Below some tens of KiB a collective's time is all launch and hop latency, which is what tensor-parallel \
        inference pays on every token. It is judged by the median of the small sizes, so that a slow first row does \
        not count. Ranks that share a core or a GPU, TCP, and debug logging all raise it.",
    remedy: "Give each rank its own cores, stop other work on the GPUs, and check that the network is RDMA.",
    symptom: true,
    topic: Topic::Results,
    action: Action::Investigate,
    watched: false,
    check,
};

const LARGEST_SMALL: Bytes = Bytes::kib(32);
/// Launch costs differ between CPUs, drivers and releases by about this factor.
const MARGIN: f64 = 3.0;

fn check<'a>(context: &'a Context<'a>) -> Outcome {
    let on_mi200 = scratch_reclaim::fix_for_latency(context);
    each_run(context, |run| judge(run, on_mi200.as_ref()))
}

fn judge(run: &Run<'_>, first_fix: Option<&Fix>) -> Outcome {
    if run.shares_a_gpu() || run.measured.rows.iter().filter(|row| row.size <= LARGEST_SMALL).nth(2).is_none() {
        return Outcome::NOT_APPLICABLE;
    }
    let Some(rows) = run.predicted_rows(|row| row.size <= LARGEST_SMALL) else { return unknown_machine() };
    let rows = rows
        .into_iter()
        .map(|(row, expected)| (row.time / expected.longest_time, row, expected))
        .sorted_by(|a, b| a.0.total_cmp(&b.0))
        .collect_vec();
    let (excess, row, expected) = &rows[rows.len() / 2];
    Outcome::of((*excess > MARGIN).then(|| {
        // Only all-reduce has published latencies to hold the prediction to.
        let is_calibrated = run.measured.collective == Some(Collective::AllReduce);
        let finding = Finding::new(
            if is_calibrated { Severity::Warning } else { Severity::Note },
            format!(
                "{} of {} takes {}, where at most {} is expected",
                run.name(),
                row.size,
                row.time,
                expected.longest_time
            ),
        )
        .confidence(Confidence::Likely)
        .evidence([&row.source]);
        first_fix
            .cloned()
            .into_iter()
            .fold(finding, Finding::fix)
            .fix(Fix::new(
                "look for ranks that share a CPU core, another process on a GPU, a fallback to TCP, or debug logging",
            ))
            .confirm(Probe::FULL_LOG)
    }))
}

#[cfg(test)]
mod tests {
    use super::RULE;
    use crate::rules::job_samples::*;

    fn small_rows(times: [u32; 3]) -> String {
        let row =
            |(size, time)| format!("{size} {} float sum -1 {time}.0 0.00 0.00 0 {time}.0 0.00 0.00 0\n", size / 4);
        header(1) + &[8, 16, 32].into_iter().zip(times).map(row).collect::<String>()
    }

    #[test]
    fn milliseconds_for_a_few_bytes_are_too_long() {
        assert!(alarm(&RULE, &small_rows([2000, 2100, 2050])).message.contains("2.0 ms"));
    }

    #[test]
    fn one_slow_first_row_does_not_count() {
        assert!(is_calm(&RULE, &small_rows([2000, 35, 34])));
    }
}
