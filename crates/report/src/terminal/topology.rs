//! The tree, the matrix and single routes.

use busbw_model::machine::PathLabel;
use busbw_predict::topology::{Branch, Route, Step, Topology};
use itertools::Itertools;

use super::{Page, WIDTH, style::*};
use crate::words;

/// Where a tree's link column starts.
const LINK_COLUMN: usize = 50;
const CELL: usize = 6;

pub fn topology(hosts: &[Topology]) -> String {
    let mut page = Page::default();
    for host in hosts {
        let title = host
            .name
            .iter()
            .map(ToString::to_string)
            .chain(Some(host.summary.clone()).filter(|text| !text.is_empty()))
            .join(": ");
        page.item((PLAIN, ""), 0, (STRONG, &title));
        page.gap();
        for root in &host.tree {
            let place = root.numa_node.map_or_else(|| "CPU".to_owned(), |node| format!("NUMA node {node}"));
            page.line(&[
                (STRONG, &place),
                (FAINT, if root.placed { "" } else { " (no input shows the switches in between)" }),
            ]);
            branches(&mut page, &root.children, "");
        }
        page.gap();
        matrix(&mut page, host);
        page.gap();
    }
    page.finish()
}

fn branches(page: &mut Page, siblings: &[Branch], stem: &str) {
    for (at, branch) in siblings.iter().enumerate() {
        let (fork, below) = if at + 1 == siblings.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        let address = branch.bus_id.map(|bus_id| bus_id.to_string()).filter(|address| *address != branch.name);
        let about = format!(" {}", address.iter().chain(&branch.detail).join(" "));
        let used = stem.chars().count() + 3 + branch.name.chars().count();
        let link = branch.link.as_ref();
        let rate = link.and_then(|link| Some(format!(" {:<8} {:>9}", link.rate?, link.gbs))).unwrap_or_default();
        let (mark_style, mark) = match link {
            Some(link) if link.could_do.is_some() => (WARNING, " weak"),
            Some(link) if link.idle => (FAINT, " idle now"),
            _ => (PLAIN, ""),
        };
        let about = format!("{about:<0$}", LINK_COLUMN.saturating_sub(used));
        page.line(&[
            (FAINT, stem),
            (FAINT, fork),
            (STRONG, &branch.name),
            (PLAIN, &about),
            (PLAIN, &rate),
            (mark_style, mark),
        ]);
        let stem = format!("{stem}{below}");
        if let Some(could_do) = link.and_then(|link| link.could_do) {
            let lead = if branch.children.is_empty() { "" } else { "│  " };
            page.line(&[
                (FAINT, &stem),
                (FAINT, lead),
                (WARNING, &format!("could do {could_do}, {}", could_do.bandwidth())),
            ]);
        }
        branch.gpu_links.iter().for_each(|links| page.line(&[(FAINT, &stem), (ACCENT, links)]));
        branches(page, &branch.children, &stem);
    }
}

/// GPUs across, in as many blocks as 80 columns need; GPUs and NICs down.
fn matrix(page: &mut Page, host: &Topology) {
    if host.paths.is_empty() {
        return;
    }
    let gpus = host.gpus.iter().map(|gpu| format!("GPU{}", gpu.index)).collect_vec();
    let rows = gpus.iter().chain(host.nics.iter().map(|nic| &nic.name)).collect_vec();
    let label_width = rows.iter().map(|name| name.chars().count()).max().unwrap_or(0).min(WIDTH / 2);
    let label = host.labels();
    let per_block = (WIDTH - label_width) / CELL;
    for columns in gpus.chunks(gpus.len().div_ceil(gpus.len().div_ceil(per_block))) {
        let heading: String = columns.iter().map(|name| format!("{name:>CELL$}")).collect();
        page.line(&[(STRONG, &format!("{:label_width$}{heading}", ""))]);
        for row in &rows {
            let cell = |column: &String| match label(row, column) {
                _ if column == *row => (FAINT, format!("{:>CELL$}", "X")),
                Some(label) => (if label <= PathLabel::Pxb { ACCENT } else { PLAIN }, format!("{label:>CELL$}")),
                None => (FAINT, format!("{:>CELL$}", "?")),
            };
            let cells =
                std::iter::once((STRONG, format!("{row:label_width$}"))).chain(columns.iter().map(cell)).collect_vec();
            page.line(&cells.iter().map(|(style, text)| (*style, &**text)).collect_vec());
        }
        page.gap();
    }
    page.item((PLAIN, ""), 0, (FAINT, &words::legend(host)));
}

pub fn route(route: &Route) -> String {
    let mut page = Page::default();
    page.line(&[
        (STRONG, &format!("{} to {}", route.from, route.to)),
        (PLAIN, &format!(" ({})", words::meaning(route.label))),
    ]);
    page.gap();
    if route.steps.is_empty() {
        page.paragraph("No input shows the hops in between. Add the output of `sudo lspci -vvv`, or a capture.");
        return page.finish();
    }
    page.line(&[(STRONG, &route.from)]);
    route.steps.iter().for_each(|each| step(&mut page, each));
    page.finish()
}

fn step(page: &mut Page, step: &Step) {
    let rate = step.gbs.map_or_else(String::new, |gbs| format!(", {gbs}"));
    page.line(&[
        (FAINT, "  │ "),
        (ACCENT, &format!("{}{rate}", step.link)),
        (WARNING, if step.weak { " weak" } else { "" }),
    ]);
    let mut remark = |style, text: String| page.item((FAINT, "  │ "), 4, (style, &text));
    if step.ports.len() == 2 {
        remark(PLAIN, format!("from {}", step.ports.iter().join(" to ")));
    }
    if step.acs_redirect {
        remark(WARNING, "ACS redirect is on here: peer traffic goes up to the CPU and back".into());
    }
    match &step.errors {
        Some(errors) if errors.is_empty() => remark(PLAIN, "no errors counted".into()),
        Some(errors) => remark(WARNING, format!("errors: {}", errors.join(", "))),
        None if step.gbs.is_some() => remark(FAINT, "no input shows its error counters".into()),
        None => {}
    }
    if !step.shared_with.is_empty() {
        remark(PLAIN, format!("shared with {}", step.shared_with.join(", ")));
    }
    page.line(&[(STRONG, &step.reaches)]);
}
