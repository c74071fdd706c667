//! Runs every rule, prices and ranks what they find, and gives the verdict.

mod coverage;
mod drain;
mod fabric_coverage;
mod fold;
mod headline;
mod peer_access;
mod price;
mod price_in_fabric;
mod ranking;
mod running;
mod slow_job;

use busbw_model::{Cluster, Machine, criteria::Criteria};

pub use self::{
    headline::{Figures, Headline, main_run},
    peer_access::{PeerAccess, PeerState},
};
use crate::{
    checks::{Checks, Passed, Unchecked},
    context::Context,
    finding::{Finding, Need, Probe, Severity},
    hang::Chain,
    pace::Pace,
    rules,
    verdict::{Coverage, Verdict, verdict},
};

#[derive(Clone, Debug)]
pub struct Diagnosis {
    pub verdict: Verdict,
    pub coverage: Coverage,
    /// The likeliest root cause first.
    pub findings: Vec<Finding>,
    pub passed: Vec<Passed>,
    pub unchecked: Vec<Unchecked>,
    /// Rules that fired but were silenced.
    pub ignored: Vec<&'static str>,
    /// Whether a rule that the user requires could not be checked everywhere.
    pub lacks_required: bool,
    pub headline: Option<Headline>,
    /// One for each set of hosts that are alike in it.
    pub peer_access: Vec<PeerAccess>,
    /// Who waited for whom, in a job that stopped.
    pub waits: Option<Chain>,
    pub pace: Option<Pace>,
}

/// What the user asks for beyond the defaults. Rules are named by their ids.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub ignore: Vec<String>,
    /// If one of these cannot be checked, a clean result is inconclusive.
    pub require: Vec<String>,
    /// What every host should be: the machine that was ordered, or one known to be good.
    pub expected: Option<Machine>,
    /// A contract's limits. Only an acceptance test applies them.
    pub criteria: Option<Criteria>,
}

pub fn diagnose(cluster: &Cluster, policy: &Policy) -> Diagnosis {
    let context = Context::new(cluster).expecting(policy.expected.as_ref());
    let mut checks = Checks::run(rules::all(), &context, &policy.ignore);
    let mut coverage = coverage::of(&context);
    let lacking = lacking(&mut checks, policy);
    let lacks_required = !lacking.is_empty();
    coverage.gaps.extend(lacking);
    let headline = Headline::of(cluster, &checks.findings);
    slow_job::tie_to_hardware(cluster, &mut checks.findings);
    checks.findings = fold_and_price(cluster, &checks.findings);
    drain::add_commands(&context, &mut checks.findings);
    let guilty = checks.findings.iter().filter(|it| it.breaks).flat_map(Finding::accused_ranks);
    let waits = context.course.chain(cluster, guilty.collect());
    let mut peer_access = PeerAccess::of(&context);
    if waits.as_ref().is_some_and(|it| !it.guilty.is_empty()) {
        peer_access.retain(|access| access.state != PeerState::Untested);
    }
    Diagnosis { headline, peer_access, waits, pace: context.pace, lacks_required, ..Diagnosis::of(coverage, checks) }
}

/// One priced finding for those that are the same on several hosts, the likeliest root cause first.
pub(crate) fn fold_and_price(cluster: &Cluster, findings: &[Finding]) -> Vec<Finding> {
    let groups = fold::alike(findings);
    let costs = price::costs(cluster, findings, groups.iter().map(|group| group[0]));
    let mut folded: Vec<_> =
        groups.iter().zip(costs).map(|(group, cost)| Finding { cost, ..fold::into_one(cluster, group) }).collect();
    ranking::rank(&mut folded);
    folded
}

/// What the rules that the user requires would need. Giving a machine to compare with requires the comparison.
fn lacking(checks: &mut Checks, policy: &Policy) -> Vec<Need> {
    let is_required = |rule: &&crate::rule::Rule| {
        policy.require.iter().any(|id| id == rule.id) || policy.expected.is_some() && rule.id == "config-differs"
    };
    let unjudged: Vec<_> = rules::all().filter(is_required).filter(|rule| !checks.has_judged(rule.id)).collect();
    for rule in &unjudged {
        if checks.unchecked.iter().all(|check| check.rule != rule.id) {
            let need = Need::new(
                format!("what the rule {} judges", rule.id),
                Probe::from(format!("busbw explain {}", rule.id)),
            );
            checks.unchecked.push(Unchecked { rule: rule.id, need, hosts: Vec::new() });
        }
    }
    let wanted = checks.unchecked.iter().filter(|check| unjudged.iter().any(|rule| rule.id == check.rule));
    wanted.map(|check| check.need.clone()).collect()
}

impl Diagnosis {
    /// The answer to a question, from checks that are already in order.
    pub fn of(coverage: Coverage, Checks { findings, passed, unchecked, ignored, .. }: Checks) -> Self {
        let verdict = verdict(&coverage, &findings);
        Self {
            verdict,
            coverage,
            findings,
            passed,
            unchecked,
            ignored,
            lacks_required: false,
            headline: None,
            peer_access: Vec::new(),
            waits: None,
            pace: None,
        }
    }

    pub fn worst(&self) -> Option<Severity> {
        self.findings.iter().map(|finding| finding.severity).min()
    }
}

#[cfg(test)]
mod tests;
