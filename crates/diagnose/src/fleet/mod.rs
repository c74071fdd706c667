//! Compares the nodes of a cluster, and finds the parts that explain its slow runs.
//!
//! Evidence becomes a [`Survey`] of trials, each is set against its peers, and [`locate`] blames the
//! fewest parts that explain the bad ones.
//! A [`Comparison`] holds all of that, and names those parts in findings. [`rounds`] chooses what to run next from the same trials.

mod accusation;
pub(crate) mod baseline;
mod comparison;
mod lapses;
mod levels;
pub mod likeness;
mod locate;
mod narrow;
mod networks;
mod next_runs;
mod node_rates;
pub mod rounds;
mod rulings;
mod survey;
mod trial;
mod unsteady;

pub use comparison::Comparison;
pub(crate) use comparison::ending_line;
pub use lapses::Lapse;
pub use levels::{Level, Status};
pub use locate::{LocatedFaults, Part, locate};
pub use next_runs::NextRun;
pub use node_rates::NodeRate;
pub use rulings::Ruling;
pub use survey::{GpuPlace, SMALLEST_JUDGED, Survey};
pub use trial::{Ending, Fleet, GpuSet, Node, Placement, Trial};
