//! Drivers, libraries, settings and limits.

use std::collections::BTreeMap;

use crate::{Bytes, CpuSet, Fact, Source, Variables, Version, merge_fields, series::lowest};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Software {
    pub driver: Fact<String>,
    /// Why a capture got no answer from NVIDIA's driver.
    pub driver_failure: Option<Source>,
    /// The newest CUDA that the driver runs.
    pub driver_cuda: Fact<Version>,
    /// The CUDA that PyTorch was built for.
    pub framework_cuda: Fact<Version>,
    /// Whether NVIDIA's kernel module is the open one, which DMA-BUF needs.
    pub open_kernel_module: Fact<bool>,
    /// Loaded kernel modules that matter here, with underscores in their names.
    pub modules: BTreeMap<String, Source>,
    /// Set if `modules` comes from a whole listing, so that an absence means something.
    pub module_listing: Option<Source>,
    pub nccl_libraries: Vec<NcclLibrary>,
    /// The environment, over NCCL's configuration files.
    pub variables: Variables,
    pub shm_size: Fact<Bytes>,
    pub shm_free: Fact<Bytes>,
    pub memlock: Fact<Limit>,
    pub allowed_cpus: Fact<CpuSet>,
}
merge_fields!(Software: driver, driver_failure, modules, module_listing, nccl_libraries, variables;
    quietly driver_cuda, framework_cuda, open_kernel_module, allowed_cpus;
    worst shm_size by lowest, shm_free by lowest, memlock by lowest);

/// An NCCL or RCCL on disk. The one that a job would load comes first.
#[derive(Clone, Debug, PartialEq)]
pub struct NcclLibrary {
    pub path: String,
    pub version: Option<Version>,
    /// The CUDA that it was built for.
    pub cuda: Option<Version>,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    At(Bytes),
    Unlimited,
}
