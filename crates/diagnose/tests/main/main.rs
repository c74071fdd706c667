//! The search for a fleet's faults, on logs and on a simulated fat tree, and for a slow job's on simulated training.

mod fabrics;
mod fat_tree;
mod fleet_verdict;
mod fleets;
mod hangs;
mod hung_job;
mod logs;
mod running_job;
mod simulated_fabric;
mod slow_jobs;
mod training;
