//! Whether two descriptions can be of one machine.

use busbw_model::{
    Fact, Machine, catalog,
    job::Rank,
    machine::{Gpu, GpuArch, Nic},
};
use itertools::Itertools;

use super::Host;

/// Whether a GPU's UUID or a port's GUID is in both.
pub fn share_a_device(a: &Machine, b: &Machine) -> bool {
    let has_gpu = |gpu: &Gpu| gpu.uuid.is_some() && b.gpus.iter().any(|other| other.uuid == gpu.uuid);
    let has_port = |nic: &Nic| {
        nic.guid.is_known() && b.nics.find(&nic.name).is_some_and(|other| other.guid.value() == nic.guid.value())
    };
    a.gpus.iter().any(has_gpu) || a.nics.iter().any(has_port)
}

impl Host {
    pub(super) fn fits_host(&self, other: &Self) -> bool {
        self.fits(&other.machine) && models_agree(self.models(), other.models())
    }

    pub(super) fn fits_rank(&self, rank: &Rank) -> bool {
        models_agree(self.models(), model_of(rank))
    }

    /// Whether nothing that identifies a machine differs. States and link widths may: those are readings.
    pub(super) fn fits(&self, other: &Machine) -> bool {
        let own = &self.machine;
        other.nics.iter().all(|nic| own.nics.find(&nic.name).is_none_or(|known| nics_agree(known, nic)))
            && other.gpus.iter().cartesian_product(own.gpus.iter()).all(|(a, b)| gpus_agree(a, b))
            && other
                .pci
                .devices
                .values()
                .all(|device| own.pci.get(device.bus_id).is_none_or(|known| agree(&known.id, &device.id)))
            && other
                .pairs
                .iter()
                .all(|(key, pair)| own.pairs.get(key).is_none_or(|known| agree(&known.path, &pair.path)))
            && agree(&own.platform.board, &other.platform.board)
            && (!other.gpus.iter().any(|gpu| gpu.index == Some(0))
                || models_agree(self.ranks.iter().flat_map(model_of), models(other)))
    }

    fn models(&self) -> impl Iterator<Item = GpuArch> {
        models(&self.machine).chain(self.ranks.iter().flat_map(model_of))
    }
}

/// `ethtool -S` names neither its port nor its host, so only its counts can tell two apart.
fn nics_agree(a: &Nic, b: &Nic) -> bool {
    a.may_be_on_card_of(b) && (a.name != Nic::UNNAMED_INTERFACE || a.may_share_counters_with(b))
}

fn gpus_agree(a: &Gpu, b: &Gpu) -> bool {
    let same_place = a.bus_id.zip(b.bus_id).map(|(a, b)| a == b);
    let same_index = a.index.zip(b.index).map(|(a, b)| a == b);
    let same_uuid = a.uuid.as_ref().zip(b.uuid.as_ref()).map(|(a, b)| a == b);
    let same_model = a.spec().zip(b.spec()).map(|(a, b)| a.arch == b.arch);
    // A container renumbers its GPUs, so an index proves less than an address.
    match (same_place, same_index) {
        (Some(true), _) | (None, Some(true)) => same_uuid != Some(false) && same_model != Some(false),
        (Some(false), Some(true)) => false,
        _ => true,
    }
}

fn agree<T: PartialEq>(a: &Fact<T>, b: &Fact<T>) -> bool {
    a.get().zip(b.get()).is_none_or(|(a, b)| a == b)
}

/// The architectures stand for the models, as one GPU goes by several names.
fn models(machine: &Machine) -> impl Iterator<Item = GpuArch> {
    machine.gpus.iter().filter_map(Gpu::spec).map(|spec| spec.arch)
}

fn model_of(rank: &Rank) -> Option<GpuArch> {
    Some(catalog::gpu_by_name(rank.gpu_name.as_ref()?)?.arch)
}

/// Whether two lists of GPUs could be of one machine: one is unknown, or they share a model.
fn models_agree(a: impl IntoIterator<Item = GpuArch>, b: impl IntoIterator<Item = GpuArch>) -> bool {
    let b = b.into_iter().collect_vec();
    b.is_empty() || {
        let mut a = a.into_iter().peekable();
        a.peek().is_none() || a.any(|model| b.contains(&model))
    }
}
