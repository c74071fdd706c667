//! The commands of a run on a healthy cluster, without running any.

use busbw_diagnose::fleet::{Ending, Fleet, Node, Placement, Trial, rounds};
use busbw_model::secrets;
use itertools::Itertools;

use super::{
    ALONE, ClusterOptions, TOGETHER,
    steps::{self, Place, Steps, Workload},
};

/// A real run counts each node's own.
const GPUS: u32 = 8;

/// A shell's lines, with comments for what depends on results.
pub fn rehearse(options: &ClusterOptions) -> String {
    let options = &with_secrets_masked(options.clone());
    let ClusterOptions { launcher, hosts, program, .. } = options;
    let steps = Steps { options, program, is_for_network: false };
    let on_all = |words: Vec<String>| hosts.iter().map(|host| launcher.show(host, &words)).join("\n");
    let captures = || hosts.iter().map(|host| launcher.show(host, &steps.capture(host))).join("\n");
    let together = |nodes: &[usize], step: &dyn Fn(Place<'_>) -> Vec<String>| {
        let address = format!("{}:PORT", hosts[nodes[0]]);
        let place = |process: usize| Place {
            process,
            processes: nodes.len(),
            host: &hosts[nodes[process]],
            address: &address,
            token: "TOKEN",
        };
        nodes.iter().enumerate().map(|(process, &node)| launcher.show(&hosts[node], &step(place(process)))).join("\n")
    };
    let benches = |workload: Workload<'_>, batches: &[rounds::Batch]| {
        let bench = |placements: &Vec<Placement>| {
            let gpus = placements[0].gpus.iter().map(|gpu| gpu.to_string()).collect_vec();
            together(&placements.iter().map(|placement| placement.node).collect_vec(), &|place| {
                steps.bench(workload, &gpus, place)
            })
        };
        batches.iter().flatten().map(bench).join("\n")
    };
    let all = (0..hosts.len()).collect_vec();
    let both_ways = all.iter().tuples().flat_map(|(&a, &b)| [[a, b], [b, a]]);
    let mut fleet =
        Fleet { nodes: vec![Node { gpus: (0..GPUS).collect(), ..Node::default() }; hosts.len()], trials: Vec::new() };
    let mut parts = vec![
        ("Prove the launcher".to_owned(), on_all(steps::nothing())),
        ("Find busbw; where it is missing, it is copied through standard input".into(), on_all(steps.version())),
        ("Capture each node".into(), captures()),
        ("Prove the network".into(), both_ways.map(|pair| together(&pair, &|place| steps.greet(place))).join("\n")),
        (format!("Each node alone. This listing assumes {GPUS} GPUs a node"), benches(ALONE, &[rounds::alone(&fleet)])),
    ];
    for round in 0..rounds::SURVEY_ROUNDS {
        let batches = rounds::pairs(&fleet, round);
        parts.push((format!("Pairs, round {}", round + 1), benches(TOGETHER, &batches)));
        fleet.trials.extend(batches.into_iter().flatten().map(|placements| Trial {
            kind: 0,
            placements,
            ending: Ending::Rates(Vec::new()),
        }));
    }
    let scaling = benches(TOGETHER, &rounds::scaling(&fleet, &all));
    parts.push((
        "Further rounds follow here if there are suspects, and the runs of the criteria. Then 2, 4, 8... nodes".into(),
        scaling,
    ));
    let soak = |group: &Vec<Placement>| {
        let gpus = (0..GPUS).map(|gpu| gpu.to_string()).collect_vec();
        together(&group.iter().map(|it| it.node).collect_vec(), &|place| steps.soak(options.burn_in, &gpus, place))
    };
    let soaks =
        rounds::for_burn_in(&fleet, &all, &[], 0).iter().filter(|_| !options.burn_in.is_zero()).map(soak).join("\n");
    parts.push(("The burn-in, which a real run splits into turns with other partners".into(), soaks));
    parts.push(("Read the counters again".into(), captures()));
    parts
        .into_iter()
        .filter(|(_, lines)| !lines.is_empty())
        .map(|(title, lines)| format!("# {title}\n{lines}\n"))
        .collect()
}

fn with_secrets_masked(mut options: ClusterOptions) -> ClusterOptions {
    for (name, value) in &mut options.variables {
        *value = if secrets::is_secret_name(name) { secrets::MASK.into() } else { secrets::mask(value).into() };
    }
    options
}
