//! Runs a set of rules, and keeps account of what passed and what could not be checked.

use busbw_model::HostId;
use itertools::Itertools;

use crate::{
    context::Context,
    finding::{Finding, Need, Topic},
    host_faults,
    outcome::State,
    rule::Rule,
};

#[derive(Clone, Debug, Default)]
pub struct Checks {
    pub findings: Vec<Finding>,
    /// The rules that passed wherever they apply.
    pub passed: Vec<Passed>,
    /// Those that passed on some hosts, and fired or lacked something on others.
    pub passed_in_part: Vec<Passed>,
    pub unchecked: Vec<Unchecked>,
    /// Rules that fired but were silenced.
    pub ignored: Vec<&'static str>,
}

#[derive(Clone, Debug)]
pub struct Passed {
    pub rule: &'static str,
    pub topic: Topic,
    /// Empty for a check of the whole cluster.
    pub hosts: Vec<HostId>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Unchecked {
    pub rule: &'static str,
    pub need: Need,
    /// Empty for a check of the whole cluster.
    pub hosts: Vec<HostId>,
}

impl Checks {
    pub fn run<'a>(rules: impl IntoIterator<Item = &'a Rule>, context: &Context<'_>, ignore: &[String]) -> Self {
        let mut checks = Self::default();
        for rule in rules {
            let outcome = rule.apply(context);
            let state = outcome.state();
            let passed = Passed { rule: rule.id, topic: rule.topic, hosts: outcome.passed_on };
            if state == State::Passed {
                checks.passed.push(passed);
            } else if !passed.hosts.is_empty() {
                checks.passed_in_part.push(passed);
            }
            match state {
                State::Fired if ignore.iter().any(|id| id == rule.id) => checks.ignored.push(rule.id),
                State::Fired => checks.findings.extend(outcome.findings),
                State::Passed | State::Unchecked | State::NotApplicable => {}
            }
            for need in outcome.gaps.iter().map(|gap| &gap.need).unique() {
                let hosts = outcome.gaps.iter().filter(|gap| gap.need == *need).filter_map(|gap| gap.host).collect();
                checks.unchecked.push(Unchecked { rule: rule.id, need: need.clone(), hosts });
            }
        }
        host_faults::join(context, &mut checks.findings);
        checks.drop_explained_failures();
        checks
    }

    /// Adds the checks of other rules.
    pub fn and(mut self, other: Self) -> Self {
        self.findings.extend(other.findings);
        self.passed.extend(other.passed);
        self.passed_in_part.extend(other.passed_in_part);
        self.unchecked.extend(other.unchecked);
        self.ignored.extend(other.ignored);
        self
    }

    /// Whether the rule was checked on everything that it is about.
    pub fn has_judged(&self, rule: &str) -> bool {
        let fired = self.findings.iter().map(|finding| finding.rule).chain(self.ignored.iter().copied());
        self.passed.iter().map(|passed| passed.rule).chain(fired).any(|id| id == rule)
            && self.unchecked.iter().all(|check| check.rule != rule)
    }

    /// A guess explains no failure, so the failure itself is still shown beside one.
    fn drop_explained_failures(&mut self) {
        if self.findings.iter().any(Finding::stops_the_job) {
            self.findings.retain(|finding| !finding.yields_to_cause);
        }
        // That a call timed out adds nothing to who was waited for, or in which call.
        let tells_more = |finding: &Finding| {
            finding.rule == "collective-stalled"
                || finding.stops_the_job()
                    && !finding.rests_on_silence
                    && (finding.rule == "collective-mismatch" || !finding.accused_ranks().is_empty())
        };
        if self.findings.iter().any(tells_more) {
            self.findings.retain(|finding| finding.rule != "hang");
        }
    }
}
