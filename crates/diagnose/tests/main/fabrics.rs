//! The doctor on simulated fabrics. `cargo run --release --example fabrics` runs many more, and larger ones.

use busbw_diagnose::{
    doctor::{Diagnosis, Policy, diagnose},
    verdict::Verdict,
};
use busbw_ingest::Ingest;
use itertools::Itertools;

use crate::simulated_fabric::{Design, Role, Score, Simulated};

#[test]
fn planted_faults_are_named_by_their_cables() {
    for score in [Score::of(16, 0..40, true), Score::of(96, 0..8, true)] {
        assert!(score.precision() >= 0.99 && score.recall() >= 0.99, "{:#?}", score.misses);
    }
}

#[test]
fn no_healthy_design_raises_an_alarm() {
    for score in [Score::of(16, 0..30, false), Score::of(96, 0..8, false)] {
        assert!(score.misses.is_empty(), "{:#?}", score.misses);
    }
}

fn diagnosis(files: impl IntoIterator<Item = (&'static str, String)>) -> Diagnosis {
    let mut ingest = Ingest::default();
    files.into_iter().for_each(|(name, text)| ingest.read(name, text.as_bytes()));
    diagnose(&ingest.finish(), &Policy::default())
}

#[test]
fn a_map_is_healthy_only_with_its_links_states_and_only_if_whole() {
    let [map, links, ..] = Design::plain(8).build().files();
    assert_eq!(diagnosis([map.clone()]).verdict, Verdict::Inconclusive);
    assert_eq!(diagnosis([map, links.clone()]).verdict, Verdict::Healthy);
    let cut = links.1.lines().take(100).join("\n");
    assert_eq!(diagnosis([(links.0, cut)]).verdict, Verdict::Inconclusive);
}

/// The all-reduce and the alltoall with the only fault, as shares of what they are without it, and the nodes it touches.
fn price(fabric: &Simulated) -> (f64, f64, usize) {
    let findings = diagnosis(fabric.files()).findings;
    let cost = findings.iter().filter(|it| it.is_alarm()).exactly_one().unwrap().cost.clone().unwrap();
    let in_fabric = cost.in_fabric.unwrap();
    let share = |[now, fixed]: [_; 2]| f64::round(1000.0 * (now / fixed)) / 1000.0;
    (share([cost.now_gbs, cost.fixed_gbs]), share(in_fabric.all_to_all), in_fabric.touches.len())
}

#[test]
fn a_fault_costs_what_its_narrowest_link_leaves() {
    let with = |change: fn(&mut Simulated)| {
        let mut fabric = Design::plain(64).build();
        change(&mut fabric);
        price(&fabric)
    };
    assert_eq!(with(|fabric| fabric.cables[3].lanes = 2), (0.5, 0.5, 1));
    assert_eq!(with(|fabric| fabric.cables[3].is_up = false), (0.875, 0.875, 1));
    // 32 ports send 32 of their 63 parts off the leaf, over 4 uplinks. A ring in order needs only one.
    let thin = with(|fabric| {
        fabric.cables.iter_mut().filter(|it| it.role == Role::Uplink).take(28).for_each(|it| it.is_up = false)
    });
    assert_eq!(thin, (1.0, 0.246, 32));
}
