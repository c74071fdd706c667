//! Series, their judgement and the difference between two runs, as text and CSV.

use busbw_diagnose::{
    doctor::Diagnosis,
    trend::{self, Comparison, Judged},
    verdict::Verdict,
};
use busbw_model::{
    Bandwidth,
    history::{History, Point, Run, RunSummary, Series, Stored, Trouble},
};
use itertools::Itertools;

use crate::{
    answer::NextStep,
    terminal::{Page, bar, printable, style::*},
    words,
};

/// A check names this many series; `show` has them all.
const MOST_LISTED: usize = 12;
const SPARKLINE_RUNS: usize = 72;
const LATEST_RUNS: usize = 7;

pub fn check(history: &History, diagnosis: &Diagnosis) -> String {
    let mut page = Page::default();
    page.verdict(&subject(history), diagnosis.verdict);
    page.answer(diagnosis);
    for finding in &diagnosis.findings {
        page.gap();
        page.finding(finding, usize::MAX);
    }
    page.gap();
    let judged = trend::judge(history);
    let is_steady = |(series, trend): &&Judged<'_>| {
        series.latest().is_eligible && trend.as_ref().is_some_and(|trend| trend.decline.is_none())
    };
    let steady = judged.iter().filter(is_steady).map(|judged| format!("{}: {}", judged.0, summary(judged))).collect();
    for (label, lines) in [((WARNING, "needs: "), further_needs(diagnosis)), ((GOOD, "steady: "), steady)] {
        lines.iter().take(MOST_LISTED).for_each(|line| page.item(label, 4, (PLAIN, line)));
        if lines.len() > MOST_LISTED {
            page.line(&[(FAINT, &format!("    and {} more (busbw history show)", lines.len() - MOST_LISTED))]);
        }
    }
    page.finish()
}

/// What the series lack, beyond that which the summary tells.
pub(crate) fn further_needs(diagnosis: &Diagnosis) -> Vec<String> {
    let told = diagnosis.coverage.gaps.first().filter(|_| diagnosis.verdict == Verdict::Inconclusive);
    let needs = diagnosis.unchecked.iter().map(|check| &check.need).unique().filter(|&need| Some(need) != told);
    needs.map(|need| format!("{}. Do: {}", need.what, NextStep::FindOut(&need.probe).words())).collect()
}

pub fn show(history: &History) -> String {
    let mut page = Page::default();
    for judged @ (series, _) in &trend::judge(history) {
        page.gap();
        page.banner(&series.to_string(), (if is_low(judged) { BAD } else { PLAIN }, status(judged)));
        page.item((PLAIN, "  "), 2, (PLAIN, &summary(judged)));
        let shown = &series.points[series.points.len().saturating_sub(SPARKLINE_RUNS)..];
        let top = shown.iter().map(|point| point.busbw.0).fold(0.0, f64::max);
        page.line(&[(PLAIN, "  "), (ACCENT, &sparkline(shown, top))]);
        for point in &shown[shown.len().saturating_sub(LATEST_RUNS)..] {
            let run = format!(
                "  run {:<7}{}  {:>7} GB/s  ",
                point.run.0,
                point.at.strftime("%F %R UTC"),
                point.busbw.figure()
            );
            let mark = if point.is_eligible { "" } else { " error" };
            page.line(&[(PLAIN, &run), (ACCENT, &bar(point.busbw.0 / top, 24)), (BAD, mark)]);
        }
    }
    page.gap();
    let others = runs_outside_series(history);
    others.iter().for_each(|line| page.item((WARNING, "in no series: "), 4, (PLAIN, line)));
    if history.series.is_empty() && others.is_empty() {
        page.paragraph("No run is recorded. Add one with `busbw history record`.");
    }
    page.finish()
}

/// It spans at least a fifth of the top, so that noise looks flat.
fn sparkline(points: &[Point], top: f64) -> String {
    let bottom = points.iter().map(|point| point.busbw.0).fold(0.8 * top, f64::min);
    let level = |point: &Point| ((point.busbw.0 - bottom) / (top - bottom) * 7.0).round() as usize;
    points.iter().map(|point| ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][level(point).min(7)]).collect()
}

/// The latest of those that were cut short, and all that are dated in the future.
pub(crate) fn runs_outside_series(history: &History) -> Vec<String> {
    let name = |run: &RunSummary| format!("run {} of {}, {}", run.id, run.day(), run.setup);
    let earlier = history.unfinished.len().saturating_sub(MOST_LISTED);
    let more = (earlier > 0).then(|| format!("{} (--format json)", words::count(earlier, "earlier failed run")));
    let failed =
        history.unfinished[earlier..].iter().filter_map(|run| Some(format!("{}, {}", name(run), run.failure()?.kind)));
    let future = history.future.iter().map(|run| {
        format!(
            "{}, is dated in the future; `{}` removes it",
            name(run),
            history.command(&format!("remove {}", run.id))
        )
    });
    more.into_iter().chain(failed).chain(future).collect()
}

pub fn receipt(runs: &[(&Run, Stored)]) -> String {
    let mut page = Page::default();
    for (run, Stored { run: id, is_new }) in runs {
        let done = if *is_new { "stored" } else { "already stored" };
        let (collective, hosts) = (run.setup.collective_name(), run.setup.short_hosts());
        page.paragraph(&match run.results.last_key_value() {
            Some((size, busbw)) => format!("{done} as run {id}: {collective} at {size} on {hosts}, {busbw}"),
            None => format!("{done} as run {id}: {}, with no figure", run.setup),
        });
        match &run.trouble {
            Some(Trouble::Failed(failure)) => {
                page.paragraph(&format!("This run {}, so no baseline is learnt from it.", failure.kind));
            }
            Some(Trouble::Faults(_)) => {
                page.paragraph("The doctor finds an error in this run, so no baseline is learnt from it.");
            }
            None => {}
        }
    }
    page.finish()
}

pub fn removal(runs: &[RunSummary]) -> String {
    let mut page = Page::default();
    runs.iter().for_each(|run| page.paragraph(&format!("removed run {} of {}: {}", run.id, run.day(), run.setup)));
    page.finish()
}

pub fn csv(history: &History) -> String {
    let mut table = csv::Writer::from_writer(Vec::new());
    let mut write = |cells: [String; 8]| table.write_record(cells).expect("memory takes any text");
    write(["run", "at", "hosts", "gpus", "places", "collective", "size", "busbw_gbs"].map(Into::into));
    for Series { setup, size, points, .. } in &history.series {
        for Point { run, at, busbw, .. } in points {
            let [hosts, gpus, places] = [&setup.hosts, &setup.gpus, &setup.places].map(|text| inert(text));
            let collective = setup.collective_name().into();
            write([
                run.to_string(),
                at.to_string(),
                hosts,
                gpus,
                places,
                collective,
                size.0.to_string(),
                busbw.0.to_string(),
            ]);
        }
    }
    String::from_utf8_lossy(&table.into_inner().expect("memory takes any text")).into_owned()
}

/// A cell that no spreadsheet takes for a formula, even one that splits at semicolons.
pub(crate) fn inert(text: &str) -> String {
    let guard =
        |part: &str| if part.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{part}") } else { part.into() };
    printable(text).split(';').map(guard).join(";")
}

pub fn comparison(comparison: &Comparison) -> String {
    let mut page = Page::default();
    for (collective, rows) in &comparison.results.iter().chunk_by(|row| row.collective) {
        page.gap();
        page.line(&[(STRONG, &format!("{collective:<16}{:>10}{:>10}{:>10}", "A, GB/s", "B, GB/s", "change"))]);
        for row in rows {
            let [before, after] = [row.before_gbs, row.after_gbs].map(Bandwidth::figure);
            let percent = 100.0 * (row.after_gbs / row.before_gbs - 1.0);
            page.plain(&format!("{:<16}{before:>10}{after:>10}{percent:>+9.1}%", row.size.to_string()));
        }
    }
    if comparison.results.is_empty() {
        page.paragraph("A and B have no measured collective and size in common.");
    }
    page.gap();
    comparison.changes.iter().for_each(|change| page.item((ACCENT, "changed: "), 4, (PLAIN, &change.to_string())));
    if comparison.changes.is_empty() {
        page.paragraph("No link, version, setting or counter that both show has changed.");
    }
    page.finish()
}

pub(crate) fn subject(history: &History) -> String {
    let runs = history.series.iter().flat_map(|series| &series.points).map(|point| point.run);
    let runs = runs.chain(history.latest.iter().map(|run| run.id)).sorted_unstable().dedup();
    format!("{} series, {}", history.series.len(), words::count(runs.count(), "run"))
}

pub(crate) fn is_low((_, trend): &Judged<'_>) -> bool {
    trend.as_ref().is_some_and(|trend| trend.decline.is_some())
}

pub(crate) fn status((_, trend): &Judged<'_>) -> &'static str {
    match trend {
        None => "learning",
        Some(trend) if trend.is_drop() => "drop",
        Some(trend) if trend.is_drift() => "drift",
        Some(_) => "steady",
    }
}

pub(crate) fn summary((series, trend): &Judged<'_>) -> String {
    let latest = series.latest();
    let standing = trend.as_ref().map_or("with no baseline yet".into(), |trend| {
        let kind = if series.pinned.is_some() { "pinned" } else { "learnt" };
        let baseline = trend.baseline.busbw;
        let standing = trend::standing(latest.busbw, baseline);
        format!("{standing} the {kind} baseline of {} (limit {:.0}%)", baseline.figure(), 100.0 * trend.limit)
    });
    format!("{} on {}, {standing}", latest.busbw, latest.day())
}
