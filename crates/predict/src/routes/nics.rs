//! Which port serves which GPU.

use busbw_model::{
    Cluster, Machine,
    fabric::CableId,
    machine::{Device, Nic},
};
use itertools::Itertools;

use super::{GpuLinks, gpu_number, label};

/// The RDMA port that NCCL would use for the GPU at a place: the nearest, and among equally near ones each in turn.
pub fn nic_of_gpu(machine: &Machine, place: usize) -> Option<&Nic> {
    let ports = machine.nics.iter().filter(|nic| nic.is_rdma() && nic.is_usable());
    let ports = ports.filter(|nic| machine.software.variables.selects("NCCL_IB_HCA", &nic.name));
    let links = GpuLinks::of(machine);
    let distance = |nic: &&Nic| label(machine, &links, Device::Gpu(&machine.gpus[place]), Device::Nic(nic));
    let nearest = ports.filter(|nic| distance(nic).is_some()).min_set_by_key(distance);
    nearest.get(place.checked_rem(nearest.len())?).copied()
}

/// The numbers of the GPUs whose traffic a cable carries; empty unless it leads to a host that is described.
pub fn gpus_on_cable(cluster: &Cluster, cable: CableId) -> Vec<u32> {
    let Some(&(host, at)) = cluster.fabric.nics.get(&cluster.fabric[cable].ends[0]) else { return Vec::new() };
    let machine = &cluster[host];
    let is_served = |&place: &usize| nic_of_gpu(machine, place).is_some_and(|it| std::ptr::eq(it, &machine.nics[at]));
    (0..machine.gpus.len()).filter(is_served).map(|place| gpu_number(machine, &machine.gpus[place])).collect()
}
