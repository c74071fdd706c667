//! Reports for a terminal of 80 columns. They carry colour codes, which the binary strips for pipes.

mod cluster;
mod doctor;
mod explain;
mod fabric;
mod page;
mod plan;
mod predict;
mod topology;

pub use cluster::cluster;
pub use doctor::doctor;
pub use explain::{rule, rule_list};
pub use fabric::{fabric, node_choice};
pub use page::{Page, WIDTH, bar, paint, printable, style};
pub use plan::{gpu_plan, model_plan, what_ifs};
pub use predict::{machine_list, prediction};
pub use topology::{route, topology};
