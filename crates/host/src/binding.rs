//! Keeps a thread, and the memory it touches first, on one NUMA node.

use std::{collections::BTreeMap, fs, io, path::Path};

use busbw_model::{BusId, NumaNode};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::disk::{expand, trailing_number};

/// A NUMA node, with those of its CPUs that this thread may use.
#[derive(Clone, Debug)]
pub struct Node {
    pub number: u32,
    cpus: CpuSet,
}

/// The nodes that this thread may run on, in order. A kernel without NUMA gives none.
pub fn usable_nodes() -> Vec<Node> {
    let Ok(allowed) = sched_getaffinity(None) else { return Vec::new() };
    let mut nodes = BTreeMap::<u32, CpuSet>::new();
    for path in expand(Path::new("/sys/devices/system/node"), "node*/cpu[0-9]*") {
        if let (Some(cpu), Some(node)) = (trailing_number(&path), path.parent().and_then(trailing_number))
            && (cpu as usize) < CpuSet::MAX_CPU
            && allowed.is_set(cpu as usize)
        {
            nodes.entry(node).or_default().set(cpu as usize);
        }
    }
    nodes.into_iter().map(|(number, cpus)| Node { number, cpus }).collect()
}

/// The node that firmware gives for a PCI function, if any.
pub fn node_of(bus_id: BusId) -> Option<u32> {
    fs::read_to_string(format!("/sys/bus/pci/devices/{bus_id}/numa_node")).ok()?.trim().parse().ok()
}

impl Node {
    /// Runs `work` on this node's CPUs. Linux puts new pages on the node that first touches them.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        let before = sched_getaffinity(None)?;
        sched_setaffinity(None, &self.cpus)?;
        let result = work();
        sched_setaffinity(None, &before)?;
        Ok(result)
    }
}

/// The CPUs that this thread may run on.
pub fn allowed_cpus() -> io::Result<busbw_model::CpuSet> {
    let allowed = sched_getaffinity(None)?;
    Ok(busbw_model::CpuSet((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).map(|cpu| cpu as u16).collect()))
}

/// Keeps this thread, and any program that it becomes, on these CPUs.
pub fn run_on(cpus: &busbw_model::CpuSet) -> io::Result<()> {
    let mut set = CpuSet::new();
    cpus.0.iter().map(|&cpu| usize::from(cpu)).filter(|&cpu| cpu < CpuSet::MAX_CPU).for_each(|cpu| set.set(cpu));
    Ok(sched_setaffinity(None, &set)?)
}

/// Prefers a node's memory, unless a policy such as numactl's is already in force.
#[allow(unsafe_code)]
pub fn prefer_memory(node: NumaNode) -> io::Result<()> {
    const WORDS: usize = 16;
    let checked = |result| if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) };
    let mut mode: libc::c_int = 0;
    // SAFETY: the kernel writes one int to `mode`, and nothing through the null mask and address.
    checked(unsafe { libc::syscall(libc::SYS_get_mempolicy, &raw mut mode, 0usize, 0usize, 0usize, 0usize) })?;
    if mode != libc::MPOL_DEFAULT {
        return Ok(());
    }
    let mut mask = [0u64; WORDS];
    *mask.get_mut(node.0 as usize / 64).ok_or(io::ErrorKind::InvalidInput)? = 1 << (node.0 % 64);
    // SAFETY: the kernel reads at most the given number of bits, all of which lie inside `mask`.
    checked(unsafe { libc::syscall(libc::SYS_set_mempolicy, libc::MPOL_PREFERRED, mask.as_ptr(), WORDS * 64) })
}
