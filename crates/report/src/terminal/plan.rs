//! Plans: the GPUs to take, the layout for a model, and what an upgrade would bring.

use busbw_model::Machine;
use busbw_predict::{
    plan::{Candidate, GpuPlan, ModelPlan, Phase, Shortfall, WhatIf, Workload},
    prediction::NOTICEABLE,
    routes::gpu_number,
};
use itertools::Itertools;

use super::{Page, WIDTH, style::*};
use crate::{launch, words};

const MOST_LAYOUTS: usize = 8;

/// Everything but the variables is a comment, so that a shell can read the whole.
pub fn gpu_plan(machine: &Machine, plan: &GpuPlan) -> String {
    let mut page = Page::default();
    let comment = |page: &mut Page, text: &str| {
        textwrap::wrap(text, WIDTH - 2).iter().for_each(|line| page.line(&[(FAINT, "# "), (PLAIN, line)]));
    };
    comment(&mut page, &words::host_title(machine));
    if !plan.unavailable.is_empty() {
        comment(
            &mut page,
            &format!("left out as busy, lost or in MIG mode: GPU {}", plan.unavailable.iter().join(", ")),
        );
    }
    if let Some((ours, default)) = plan.busbw_gbs.zip(plan.default_busbw_gbs) {
        let first = plan.default_groups.iter().map(|group| group.iter().join(",")).join(" | ");
        let (against, its_rate) = match ours / default {
            times if times > NOTICEABLE => (format!("{times:.1} times as fast as"), format!(" at {default}")),
            _ => ("no faster than".to_owned(), String::new()),
        };
        let of = if plan.groups.len() > 1 { " of the slowest group" } else { "" };
        comment(&mut page, &format!("predicted all-reduce{of}: {ours}"));
        comment(&mut page, &format!("{against} the default choice, {first}{its_rate}"));
    }
    rocm_order(machine).into_iter().for_each(|remark| comment(&mut page, remark));
    for (number, group) in (1..).zip(&plan.groups) {
        if let Some((busbw, limit)) = group.busbw_gbs.zip(group.bottleneck.as_ref()) {
            let lead =
                if plan.groups.len() > 1 { format!("group {number}: {busbw} while all run, ") } else { String::new() };
            comment(&mut page, &format!("{lead}limited by {limit}"));
        }
        export(&mut page, &group.environment);
    }
    page.finish()
}

/// Why the numbers in `ROCR_VISIBLE_DEVICES` may not be the ones that the user knows.
fn rocm_order(machine: &Machine) -> Option<&'static str> {
    let mut gpus = machine.gpus.iter().filter(|gpu| gpu.is_amd());
    match gpus.find(|gpu| gpu.rocm_index != Some(gpu_number(machine, gpu)))?.rocm_index {
        Some(_) => Some("the list is in ROCm's order, which here is not rocm-smi's"),
        None => Some("the list assumes that ROCm counts in bus order; a live run would tell"),
    }
}

pub fn model_plan(machine: &Machine, plan: &ModelPlan, shortfall: Option<&Shortfall>) -> String {
    let mut page = Page::default();
    page.banner(&words::host_title(machine), (FAINT, "estimated"));
    page.paragraph(&workload(&plan.workload));
    page.gap();
    plan.advice.iter().for_each(|advice| page.item((PLAIN, ""), 0, (STRONG, advice)));
    page.gap();
    let phases = &plan.layouts[0].phases;
    let headings: String = phases
        .iter()
        .map(|phase| format!("{:>12}{:>6}{:>7}", format!("{} t/s", phase.name), "gain", "links"))
        .collect();
    page.line(&[(FAINT, &format!("{:<19}{:>9}{headings}", "layout", "GiB each"))]);
    let one_gpu = plan.layouts.iter().skip(MOST_LAYOUTS).filter(|candidate| candidate.gpus == 1);
    plan.layouts.iter().take(MOST_LAYOUTS).chain(one_gpu).for_each(|candidate| layout_row(&mut page, candidate));
    page.item(
        (PLAIN, ""),
        0,
        (FAINT, "gain: against one GPU with memory enough; links: the share of the time spent waiting for them"),
    );
    page.gap();
    phases.iter().filter(|phase| !phase.traffic.is_empty()).for_each(|phase| page.paragraph(&traffic(phase)));
    if let Some(Shortfall { layout, speedup, lost_us, link_time_us, explained }) = shortfall {
        page.gap();
        page.paragraph(&format!(
            "Your {layout} is {speedup:.2} times one GPU, which is {lost_us} a step short of perfect scaling. The links should take {link_time_us}, so they explain {:.0}% of it.",
            100.0 * explained
        ));
    }
    page.gap();
    rocm_order(machine).into_iter().for_each(|remark| page.line(&[(FAINT, &format!("# {remark}"))]));
    export(&mut page, &plan.environment);
    for launch in launch::commands(plan) {
        page.line(&[(FAINT, &format!("# {}", launch.tool))]);
        continued(&launch.command).iter().for_each(|line| page.plain(line));
    }
    page.finish()
}

pub fn what_ifs(machine: &Machine, priced: &[WhatIf], model: Option<&Workload>) -> String {
    let mut page = Page::default();
    page.banner(&words::host_title(machine), (FAINT, "predicted"));
    model.iter().for_each(|model| page.paragraph(&workload(model)));
    if priced.is_empty() {
        page.gap();
        page.paragraph("None of the usual changes would make these links faster. With --nodes N, changes to the network are tried too.");
    }
    for WhatIf { change, nodes, before, after, gain, worth_it } in priced {
        let verdict = match *worth_it {
            true => (GOOD, "yes: "),
            false if gain * NOTICEABLE < 1.0 => (BAD, "loss: "),
            false => (WARNING, "no: "),
        };
        page.gap();
        page.item(verdict, 2, (STRONG, &format!("{change} ({:+.0}%)", 100.0 * (gain - 1.0))));
        let mut row = |label: &str, text: String| page.item((FAINT, &format!("  {label:<12}")), 14, (PLAIN, &text));
        let across = if *nodes > 1 { format!(" on {nodes} nodes") } else { String::new() };
        row(
            "all-reduce",
            format!(
                "{} to {}{across}; at 16 KiB {} to {}",
                before.busbw_gbs.figure(),
                after.busbw_gbs,
                before.time_us.figure(),
                after.time_us
            ),
        );
        if let (Some((old, new)), Some(layout)) = (before.tokens_per_second.zip(after.tokens_per_second), after.layout)
        {
            row("the model", format!("{} to {} tokens/s, as {layout}", rate(old), rate(new)));
        }
        row("new limit", after.bottleneck.clone());
    }
    if !priced.is_empty() {
        page.gap();
        let basis = match model {
            Some(_) => "tokens a second. The estimate tends to understate the gain, so take a near miss as a maybe.",
            None => "all-reduce bandwidth. Most jobs gain less: --model tells how much.",
        };
        page.item((PLAIN, ""), 0, (FAINT, &format!("A \"yes\" needs +10% in {basis}")));
    }
    page.finish()
}

/// One line, or one for each variable if they do not fit.
fn export(page: &mut Page, variables: &[String]) {
    let line = |variables: &[String]| format!("export {}", variables.join(" "));
    let each = if line(variables).len() > WIDTH { 1 } else { variables.len() };
    variables.chunks(each).for_each(|variables| page.line(&[(STRONG, &line(variables))]));
}

/// A shell command, broken before a flag wherever it would pass the page's edge.
fn continued(command: &str) -> Vec<String> {
    let mut parts = command.split(" --");
    let (mut lines, mut line) = (Vec::new(), parts.next().unwrap_or_default().to_owned());
    for flag in parts {
        if format!("{line} --{flag} \\").len() > WIDTH {
            lines.push(format!("{line} \\"));
            line = " ".to_owned();
        }
        line = format!("{line} --{flag}");
    }
    lines.push(line);
    lines
}

fn workload(workload: &Workload) -> String {
    let model = &workload.model;
    let active = if model.active_parameters < model.parameters {
        format!(" ({:.1}B active)", model.active_parameters / 1e9)
    } else {
        String::new()
    };
    let task = match workload.training {
        true => format!("training on {} x {} tokens a replica", workload.batch, workload.context),
        false => format!(
            "{} weights, {} at once of {} tokens",
            workload.precision,
            words::count(workload.batch as usize, "request"),
            workload.context
        ),
    };
    format!("{:.1}B parameters{active}, {task}", model.parameters / 1e9)
}

fn layout_row(page: &mut Page, candidate: &Candidate) {
    let figures = |phase: &Phase| {
        format!(
            "{:>12} {:>4}x{:>6.0}%",
            rate(phase.tokens_per_second),
            rate(phase.speedup),
            100.0 * (phase.link_time_us / phase.time_us)
        )
    };
    let rest =
        if candidate.fits { candidate.phases.iter().map(figures).collect() } else { "  does not fit".to_owned() };
    let memory = candidate.memory_per_gpu.0 as f64 / f64::from(1 << 30);
    page.line(&[(if candidate.fits { PLAIN } else { FAINT }, &format!("{:<19}{memory:>9.1}{rest}", candidate.layout))]);
}

fn traffic(phase: &Phase) -> String {
    let each = if phase.name == "decode" { "Each decoded token".to_owned() } else { format!("Each {}", phase.name) };
    let collectives =
        phase.traffic.iter().map(|traffic| format!("{} x {} of {}", traffic.count, traffic.collective, traffic.size));
    format!("{each}: {}; {} of {}.", collectives.format(", "), phase.link_time_us, phase.time_us)
}

fn rate(figure: f64) -> String {
    format!("{figure:.0$}", usize::from(figure < 100.0))
}
