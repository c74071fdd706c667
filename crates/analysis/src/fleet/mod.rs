//! Accepts a cluster: compares its nodes, and finds the parts that explain its slow runs.
//!
//! Evidence becomes a [`Survey`] of trials, each is set against its peers, [`locate`] blames the
//! fewest parts that explain the bad ones, and [`accept`] adds the doctor and the prediction.
//! [`rounds`] chooses what to run next from the same trials.

mod acceptance;
mod accusation;
mod baseline;
mod checklist;
mod levels;
pub mod likeness;
mod locate;
mod narrow;
mod networks;
pub mod rounds;
mod survey;
mod suspects;
mod trial;

pub use acceptance::{Acceptance, Group, NodeReport, PairCell, accept};
pub(crate) use accusation::Accusation;
pub use checklist::{Check, Item, Status};
pub use levels::Level;
pub use locate::{Blame, Part, locate};
pub(crate) use networks::Networks;
pub use survey::{GpuId, SMALLEST_JUDGED, Survey};
pub use suspects::{NextRun, Suspect, SuspectKind, Symptom};
pub use trial::{Ending, Fleet, GpuSet, Node, Seat, Trial};
