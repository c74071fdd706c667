//! One thing that a rule found.

mod probe;
mod subject;
mod suspicion;
mod work;

use std::{fmt, sync::Arc};

use busbw_model::{Bandwidth, HostId, HostName, Source};
use busbw_predict::{Scenario, prediction::NOTICEABLE};
use itertools::Itertools;

pub use self::{
    probe::{Need, Probe},
    subject::Subject,
    suspicion::{Component, ComponentKind, Suspicion, Symptom},
    work::{CableWork, FabricCost, Site, Task},
};

/// A rule words its finding once, from typed facts. Whatever code needs of it is a field, never the words.
#[derive(Clone, Debug)]
pub struct Finding {
    /// This and the next two come from the rule.
    pub rule: &'static str,
    pub topic: Topic,
    pub is_symptom: bool,
    pub severity: Severity,
    pub confidence: Confidence,
    /// One sentence without a full stop, like a compiler's.
    pub message: String,
    pub subjects: Vec<Subject>,
    pub evidence: Vec<Source>,
    /// Further sentences: why it matters, what else it could be.
    pub notes: Vec<String>,
    /// Filled in by the doctor, from `repair`.
    pub cost: Option<Cost>,
    /// The rule's usual one, unless the finding sets its own. A note has none.
    pub action: Option<Action>,
    pub fix: Vec<Fix>,
    /// What would settle any doubt.
    pub confirm: Option<Probe>,
    /// The fault stops or corrupts collectives, and does not just slow them.
    pub breaks: bool,
    /// It is no known fault, but nothing can be called healthy while it stands.
    pub leaves_doubt: bool,
    /// It only says that the job failed, and so yields to a finding that says why.
    pub yields_to_cause: bool,
    /// Its only evidence is that a rank said nothing, so the stall that others reported is still shown beside it.
    pub rests_on_silence: bool,
    /// Rules whose findings follow from this one, and so are listed after it.
    pub explains: Vec<&'static str>,
    /// The host on which it was found; of several on which it was, the first.
    pub host: Option<HostId>,
    /// The names of all of those.
    pub found_on: Vec<HostName>,
    pub repair: Option<Repair>,
    pub suspicion: Option<Suspicion>,
    /// The cables that it is about, where a map shows them.
    pub cables: Vec<CableWork>,
    /// The same in a few words, for a checklist.
    pub brief: Option<String>,
}

/// What kind of thing a rule judges. An acceptance test's checklist is ordered by it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Topic {
    /// A machine's own hardware and settings.
    #[default]
    Machine,
    /// Whether RDMA and GPUDirect are in use.
    Rdma,
    /// A network link's rate, which its cable and both ends decide.
    LinkRate,
    /// A network link's errors and drops.
    LinkErrors,
    Congestion,
    /// Which cable goes where.
    Cabling,
    /// What one job or benchmark showed.
    Results,
    /// How a job's processes ended, and what they warned of.
    Failures,
    /// Whether a fleet's runs gave right data.
    Data,
    /// What a fleet's runs show beside each other, and beside the prediction.
    Fleet,
    /// The switches, and the paths through them.
    Fabric,
    Scaling,
    BurnIn,
    /// A contract's limits.
    Criteria,
    Likeness,
    Trend,
}

/// What kind of thing there is to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// The node is unfit for jobs.
    Drain,
    Restart,
    FixCode,
    FixSettings,
    FixHardware,
    Investigate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Severity {
    /// It breaks collectives or clearly slows them.
    Error,
    /// A likely fault, or a small cost.
    Warning,
    /// How the machine was built, or how to read a number.
    Note,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Confidence {
    Certain,
    Likely,
    Possible,
}

impl std::fmt::Display for Confidence {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Certain => "certain",
            Self::Likely => "likely",
            Self::Possible => "possible",
        })
    }
}

/// The predicted all-reduce before and after a repair.
#[derive(Clone, Debug, PartialEq)]
pub struct Cost {
    pub now_gbs: Bandwidth,
    pub fixed_gbs: Bandwidth,
    /// The nodes that both figures are for. A NIC's fault shows only on several.
    pub nodes: u32,
    /// Other findings that hide this one's cost; `fixed_gbs` needs them fixed too.
    pub masked_by: Vec<&'static str>,
    pub in_fabric: Option<FabricCost>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fix {
    pub action: String,
    pub risk: Option<String>,
    pub undo: Option<String>,
}

/// What fixing a finding changes in the model.
#[derive(Clone)]
pub struct Repair(Arc<dyn Fn(&mut Scenario) + Send + Sync>);

impl Finding {
    /// A finding that is certain until [`Finding::confidence`] says otherwise.
    pub fn new(severity: Severity, message: impl Into<String>) -> Self {
        Self {
            rule: "",
            topic: Topic::default(),
            is_symptom: false,
            action: None,
            leaves_doubt: false,
            yields_to_cause: false,
            rests_on_silence: false,
            found_on: Vec::new(),
            severity,
            confidence: Confidence::Certain,
            message: message.into(),
            subjects: Vec::new(),
            evidence: Vec::new(),
            notes: Vec::new(),
            cost: None,
            fix: Vec::new(),
            confirm: None,
            breaks: false,
            explains: Vec::new(),
            host: None,
            repair: None,
            suspicion: None,
            cables: Vec::new(),
            brief: None,
        }
    }

    pub fn error(message: impl Into<String>) -> Self {
        Self::new(Severity::Error, message)
    }

    pub fn warning(message: impl Into<String>) -> Self {
        Self::new(Severity::Warning, message)
    }

    pub fn note(message: impl Into<String>) -> Self {
        Self::new(Severity::Note, message)
    }

    pub fn confidence(self, confidence: Confidence) -> Self {
        Self { confidence, ..self }
    }

    pub fn subjects(mut self, subjects: impl IntoIterator<Item = impl Into<Subject>>) -> Self {
        self.subjects.extend(subjects.into_iter().map(Into::into));
        self
    }

    /// Takes `fact.source()` as well as a list.
    pub fn evidence<'a>(mut self, sources: impl IntoIterator<Item = &'a Source>) -> Self {
        self.evidence.extend(sources.into_iter().cloned());
        self
    }

    pub fn because(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    pub fn fix(mut self, fix: Fix) -> Self {
        self.fix.push(fix);
        self
    }

    pub fn confirm(self, probe: impl Into<Probe>) -> Self {
        Self { confirm: Some(probe.into()), ..self }
    }

    pub fn action(self, action: Action) -> Self {
        Self { action: Some(action), ..self }
    }

    pub fn brief(self, words: impl Into<String>) -> Self {
        Self { brief: Some(words.into()), ..self }
    }

    pub fn leaves_doubt(self) -> Self {
        Self { leaves_doubt: true, ..self }
    }

    pub fn yields_to_cause(self) -> Self {
        Self { yields_to_cause: true, ..self }
    }

    pub fn breaks(self) -> Self {
        Self { breaks: true, ..self }
    }

    pub fn explains(mut self, rules: &[&'static str]) -> Self {
        self.explains.extend(rules);
        self
    }

    /// Lets the doctor price the finding. The scenario may hold only some of the host's GPUs.
    pub fn repair(self, change: impl Fn(&mut Scenario) + Send + Sync + 'static) -> Self {
        Self { repair: Some(Repair(Arc::new(change))), ..self }
    }

    /// Whether it is more than a note.
    pub fn is_alarm(&self) -> bool {
        self.severity != Severity::Note
    }

    /// Whether it is a reason for a failure, and more than a guess.
    pub fn stops_the_job(&self) -> bool {
        !self.is_symptom && self.breaks && self.severity == Severity::Error && self.confidence != Confidence::Possible
    }

    /// The hosts that are at fault, and never those that only suffered.
    pub fn accused_hosts(&self) -> Vec<&HostName> {
        let named = self.subjects.iter().filter_map(Subject::host);
        self.found_on.iter().chain(named).filter(|_| self.is_alarm()).unique().collect()
    }

    /// The hosts that took part, or hang below a switch, with nothing to single them out.
    pub fn participants(&self) -> impl Iterator<Item = &HostName> {
        self.subjects
            .iter()
            .filter_map(|subject| if let Subject::Participant(name) = subject { Some(name) } else { None })
    }

    pub fn accused_ranks(&self) -> Vec<u32> {
        let rank = |subject: &Subject| if let Subject::Rank(rank) = subject { Some(*rank) } else { None };
        self.subjects.iter().filter_map(rank).filter(|_| self.is_alarm()).collect()
    }
}

impl Cost {
    pub fn is_noticeable(&self) -> bool {
        self.fixed_gbs / self.now_gbs >= NOTICEABLE
    }
}

impl Fix {
    pub fn new(action: impl Into<String>) -> Self {
        Self { action: action.into(), risk: None, undo: None }
    }

    pub fn risk(self, risk: impl Into<String>) -> Self {
        Self { risk: Some(risk.into()), ..self }
    }

    pub fn undo(self, undo: impl Into<String>) -> Self {
        Self { undo: Some(undo.into()), ..self }
    }
}

impl Repair {
    pub fn apply(&self, scenario: &mut Scenario) {
        (self.0)(scenario);
    }
}

impl fmt::Debug for Repair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Repair")
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Note => "note",
        })
    }
}
