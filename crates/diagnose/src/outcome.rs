//! What checking a rule yields, host by host.

use std::borrow::Cow;

use busbw_model::HostId;

use crate::finding::{Finding, Need, Probe};

/// Unknown is not healthy: on each host a check passes, fires, or says what it would need.
///
/// One host's finding hides nothing about the others.
#[derive(Debug, Default)]
pub struct Outcome {
    pub findings: Vec<Finding>,
    pub gaps: Vec<Gap>,
    /// Whether it passed anywhere.
    has_passed: bool,
    /// Empty for a check of the whole cluster.
    pub passed_on: Vec<HostId>,
}

/// What a check lacks on one host, or on the whole.
#[derive(Clone, Debug)]
pub struct Gap {
    pub host: Option<HostId>,
    pub need: Need,
}

/// An outcome in one word: the worst of its parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    NotApplicable,
    Passed,
    Unchecked,
    Fired,
}

impl Outcome {
    /// The rule is about hardware or a situation that is not there.
    pub const NOT_APPLICABLE: Self =
        Self { findings: Vec::new(), gaps: Vec::new(), has_passed: false, passed_on: Vec::new() };
    pub const PASSED: Self = Self { findings: Vec::new(), gaps: Vec::new(), has_passed: true, passed_on: Vec::new() };

    pub fn needs(what: impl Into<Cow<'static, str>>, probe: impl Into<Probe>) -> Self {
        Self { gaps: vec![Gap { host: None, need: Need::new(what, probe) }], ..Self::default() }
    }

    /// Fires if there is any finding, and passes otherwise.
    pub fn of(findings: impl IntoIterator<Item = Finding>) -> Self {
        let findings: Vec<_> = findings.into_iter().collect();
        Self { has_passed: findings.is_empty(), findings, ..Self::default() }
    }

    /// Of several things that were each judged, and may each have a finding.
    pub fn of_any(judged: impl IntoIterator<Item = Option<Finding>>) -> Self {
        judged.into_iter().map(Self::of).fold(Self::NOT_APPLICABLE, Self::and)
    }

    /// The outcome of two parts of one check.
    pub fn and(mut self, other: Self) -> Self {
        self.findings.extend(other.findings);
        self.gaps.extend(other.gaps);
        self.passed_on.extend(other.passed_on);
        self.has_passed |= other.has_passed;
        self
    }

    /// Ties all of it to the host that was checked.
    pub fn on(mut self, host: HostId) -> Self {
        self.findings.iter_mut().for_each(|finding| finding.host = Some(host));
        self.gaps.iter_mut().for_each(|gap| gap.host = Some(host));
        self.passed_on.extend((self.state() == State::Passed).then_some(host));
        self
    }

    /// Takes back all that it says of some hosts, or of the whole.
    pub fn leave_out(&mut self, is_left_out: impl Fn(Option<HostId>) -> bool) {
        self.findings.retain(|finding| !is_left_out(finding.host));
        self.gaps.retain(|gap| !is_left_out(gap.host));
        let was_by_host = !self.passed_on.is_empty();
        self.passed_on.retain(|&host| !is_left_out(Some(host)));
        self.has_passed &= if was_by_host { !self.passed_on.is_empty() } else { !is_left_out(None) };
    }

    pub fn state(&self) -> State {
        if !self.findings.is_empty() {
            State::Fired
        } else if !self.gaps.is_empty() {
            State::Unchecked
        } else if self.has_passed {
            State::Passed
        } else {
            State::NotApplicable
        }
    }
}
