//! The records of `busbw cluster run`.

use std::{sync::Arc, time::Duration};

use busbw_model::{
    Machine, Measurement, Source,
    machine::{BurnIn, DeviceRef, LinkEnd, LinkTest, Retest, Stretch},
};
use busbw_stored::{
    cluster::{self as stored, Entry, Run},
    results::{Environment, FailureKind, Results, Sweep},
};

use super::results;
use crate::reader::Evidence;

/// What one record, kept as `file`, adds to the evidence.
pub fn evidence(file: &str, entry: &Entry) -> Evidence {
    let file: Arc<str> = crate::printable(file).into();
    let source = |text: &str| Source::new(file.clone(), None, text);
    let mut evidence = Evidence::default();
    match entry {
        Entry::Run(run) => evidence.measurements = measurements(run, source),
        Entry::Lost { host, why } => drop(evidence.job.lost_hosts.insert(host.clone(), source(why))),
        Entry::BurnIn(stored::BurnIn { host, started_at, partners, stretches, failure }) => {
            let source = source(failure.as_deref().unwrap_or("a burn-in with checked traffic"));
            let (partners, stretches) = (partners.clone(), stretches.iter().map(stretch).collect());
            let failure = failure.as_ref().map(|_| source.text.to_string());
            let burn_ins = vec![BurnIn { started_at: *started_at, partners, stretches, failure, source }];
            evidence.hosts.push(Machine { burn_ins, ..Machine::named(Some(host.clone())) });
        }
        Entry::Retest(stored::Retest { host, at, findings, alone_gbs, with_others_gbs, kept_in }) => {
            let (findings, kept_in) = (findings.clone(), kept_in.clone());
            let retests = vec![Retest { at: *at, findings, alone: *alone_gbs, with_others: *with_others_gbs, kept_in }];
            evidence.hosts.push(Machine { retests, ..Machine::named(Some(host.clone())) });
        }
        Entry::Write { host, nic, gpu, peer, gbs } => {
            let memory = gpu.map_or("host".to_owned(), |gpu| format!("GPU{gpu}"));
            let line = source(&format!("ib_write_bw from {memory} memory through {nic} to {peer}: {gbs}"));
            let from = LinkEnd::Device(gpu.map_or_else(|| DeviceRef::Nic(nic.clone()), DeviceRef::GpuIndex));
            let test = LinkTest { bandwidth: Some(*gbs), ..LinkTest::new(from, LinkEnd::Remote, &line) };
            evidence.hosts.push(Machine { link_tests: vec![test], ..Machine::named(Some(host.clone())) });
        }
    }
    evidence
}

fn stretch(stored: &stored::Stretch) -> Stretch {
    let stored::Stretch { seconds, busbw_gbs, celsius, retrains, errors, wrong, throttled, xids, gpus } =
        stored.clone();
    let length = Duration::try_from_secs_f64(seconds).unwrap_or_default();
    Stretch { length, busbw: busbw_gbs, celsius, retrains, errors, wrong, throttled, xids, gpus }
}

/// One for each collective that ran, and one for the collective that a failure cut short.
fn measurements(run: &Run, source: impl Fn(&str) -> Source) -> Vec<Measurement> {
    let environment =
        Environment { ranks: run.ranks.clone(), library_version: run.library_version, ..Environment::default() };
    let results = Results { environment, ..Results::default() };
    let measurement = |sweep: &Sweep| {
        let mut measurement = results::measurement(&results, sweep);
        measurement.source = source(&measurement.source.text);
        measurement.rows.iter_mut().for_each(|row| row.source = source(&row.source.text));
        measurement.ranks.iter_mut().zip(&run.ranks).for_each(|(rank, member)| rank.index = member.index);
        run.variables.iter().for_each(|(name, value)| measurement.variables.set(name, value, &Source::default()));
        measurement
    };
    let mut measurements: Vec<_> = run.sweeps.iter().filter(|sweep| sweep.finished).map(measurement).collect();
    if let Some(failure) = &run.failure {
        let collective =
            run.collectives.get(measurements.len()).or(run.collectives.last()).copied().unwrap_or_default();
        let source = source(&failure.message);
        measurements.push(Measurement {
            failed_validation: (failure.kind == FailureKind::WrongData).then(|| source.clone()),
            source,
            ..measurement(&Sweep { collective, ranks: run.ranks.len() as u32, ..Sweep::default() })
        });
    }
    measurements
}
