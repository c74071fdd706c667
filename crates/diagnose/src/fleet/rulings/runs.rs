//! The limits on what runs measure.

use busbw_model::{Bandwidth, Bytes, Measurement, Micros, criteria::RunShape, measurement::Row};
use itertools::Itertools;

use super::{Judgement, Reading};
use crate::fleet::{Comparison, Trial};

/// A limit that names no size is about large messages. From this size on they are.
const LARGE: Bytes = Bytes::gib(1);

pub fn bandwidth<'a>(fleet: &Comparison<'a>, shape: RunShape, least: Bandwidth) -> Judgement<'a> {
    let limit = format!("at least {} GB/s", least.0);
    of_runs(fleet, shape, "bus bandwidth", limit, |row| {
        let rate = row.best_busbw();
        // A rounded figure could equal the limit that it misses.
        let words =
            if rate < least { format!("{:.2} GB/s", (rate.0 * 100.0).floor() / 100.0) } else { rate.to_string() };
        (rate >= least, -rate.0, words)
    })
}

pub fn latency<'a>(fleet: &Comparison<'a>, shape: RunShape, most: Micros) -> Judgement<'a> {
    of_runs(fleet, shape, "time", format!("at most {} us", most.0), |row| {
        (row.time <= most, row.time.0, format!("{:.1} us", row.time.0))
    })
}

/// `judge` tells whether a row meets the limit, how bad it is, and its value in words.
fn of_runs<'a>(
    fleet: &Comparison<'a>,
    shape: RunShape,
    what: &str,
    limit: String,
    judge: impl Fn(&Row) -> (bool, f64, String),
) -> Judgement<'a> {
    let survey = &fleet.survey;
    let all = || survey.fleet.trials.iter().zip(survey.runs.iter().copied());
    let gpus = |trial: &Trial| trial.placements.iter().map(|it| it.gpus.count()).max().unwrap_or(0);
    let alike = all().filter(|(trial, run)| {
        run.collective == Some(shape.collective) && trial.placements.len() == shape.nodes as usize
    });
    // A pair that runs on one rail is no pair of whole nodes.
    let whole = all().map(|(trial, _)| gpus(trial)).max();
    let wanted = shape.gpus_per_node.map(|count| count as usize).or(whole);
    let alike = alike.filter(|(trial, _)| Some(gpus(trial)) == wanted).collect_vec();
    let large = alike.iter().filter_map(|(_, run)| Some(run.largest()?.size)).max().unwrap_or(LARGE).min(LARGE);
    let reading = |(trial, run): (&Trial, &'a Measurement)| {
        let size = shape.size.or_else(|| Some(run.largest()?.size).filter(|&size| size >= large))?;
        // nccl-tests rounds a size down to whole elements for each rank.
        let rows = run.rows.iter().filter(|row| row.size <= size && row.size.0 >= size.0 - size.0 / 100);
        let (row, (is_met, badness, words)) =
            rows.map(|row| (row, judge(row))).max_by(|a, b| a.1.1.total_cmp(&b.1.1))?;
        let nodes = trial.placements.iter().map(|placement| placement.node).collect();
        Some(Reading { nodes, is_met, badness, words, source: Some(&row.source) })
    };
    Judgement {
        title: format!("{what} of {shape}"),
        limit,
        needs: "such a run".to_owned(),
        is_of_whole_fleet: shape.nodes > 2,
        readings: alike.into_iter().filter_map(reading).collect(),
    }
}

pub fn spread<'a>(fleet: &Comparison<'a>, most: f64) -> Judgement<'a> {
    let shares = [false, true].into_iter().flat_map(|spans_nodes| fleet.shares(spans_nodes));
    let lowest = shares.into_grouping_map().min_by(|_, a, b| a.total_cmp(b)).into_iter().sorted_by_key(|it| it.0);
    let reading = |(node, share): (usize, f64)| {
        let below = (1.0 - share).max(0.0);
        let words = format!("{:.1}% below the usual", 100.0 * below);
        Reading { nodes: vec![node], is_met: below <= most, badness: below, words, source: None }
    };
    Judgement {
        title: "spread between nodes".to_owned(),
        limit: format!("at most {}%", (1e4 * most).round() / 100.0),
        needs: "the same runs on several nodes".to_owned(),
        readings: lowest.map(reading).collect(),
        ..Judgement::default()
    }
}
