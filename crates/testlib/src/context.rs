//! Which GPU a thread has selected, whose memory an address is, and who may reach it. GPUs go by their bus order.

use std::{cell::Cell, collections::BTreeSet, env, ops::Range, sync::Mutex};

use crate::settings::{self, afflicts};

pub(crate) const INVALID_CONTEXT: i32 = 201;
pub(crate) const INVALID_HANDLE: i32 = 400;
const PEER_UNSUPPORTED: i32 = 217;
const PEER_ALREADY_ENABLED: i32 = 704;
const PEER_NOT_ENABLED: i32 = 705;
const TOO_MANY_PEERS: i32 = 711;
/// CUDA's limit for a GPU without an NVSwitch.
const MOST_PEERS: usize = 8;

thread_local!(static CURRENT: Cell<Option<usize>> = const { Cell::new(None) });
static MEMORY: Mutex<Vec<(Range<usize>, usize)>> = Mutex::new(Vec::new());
static ACCESS: Mutex<BTreeSet<(usize, usize)>> = Mutex::new(BTreeSet::new());

/// The GPUs that the runtime lists, in its order. A list of numbers ends at the first that is no GPU's.
pub(crate) fn visible() -> Vec<usize> {
    let profile = settings::profile();
    let all = profile.runtime_order();
    match env::var(if profile.is_amd() { "ROCR_VISIBLE_DEVICES" } else { "CUDA_VISIBLE_DEVICES" }) {
        Ok(list) => list.split(',').map_while(|number| all.get(number.parse::<usize>().ok()?).copied()).collect(),
        Err(_) => all,
    }
}

pub(crate) fn current() -> Option<usize> {
    CURRENT.get()
}

pub(crate) fn select(gpu: usize) {
    CURRENT.set(Some(gpu));
}

pub(crate) fn note_allocation(addresses: Range<usize>, gpu: usize) {
    MEMORY.lock().unwrap().push((addresses, gpu));
}

/// `None` for the host's memory.
pub(crate) fn owner_of(address: usize) -> Option<usize> {
    MEMORY.lock().unwrap().iter().find(|(range, _)| range.contains(&address)).map(|&(_, gpu)| gpu)
}

pub(crate) fn can_reach(gpu: usize, peer: usize) -> bool {
    gpu != peer && settings::has_p2p() && !afflicts("mig", gpu) && !afflicts("mig", peer)
}

pub(crate) fn has_access(gpu: usize, owner: usize) -> bool {
    gpu == owner || ACCESS.lock().unwrap().contains(&(gpu, owner))
}

/// Gives the current GPU access to `peer`, and returns the driver's status.
pub(crate) fn enable_access(peer: usize, is_limited: bool) -> i32 {
    let (Some(gpu), mut access) = (current(), ACCESS.lock().unwrap()) else { return INVALID_CONTEXT };
    let is_full = access.range((gpu, 0)..(gpu + 1, 0)).count() >= MOST_PEERS;
    match () {
        () if !can_reach(gpu, peer) => PEER_UNSUPPORTED,
        () if is_full && is_limited => TOO_MANY_PEERS,
        () if access.insert((gpu, peer)) => 0,
        () => PEER_ALREADY_ENABLED,
    }
}

pub(crate) fn disable_access(peer: usize) -> i32 {
    let was_enabled = |gpu| ACCESS.lock().unwrap().remove(&(gpu, peer));
    current().map_or(INVALID_CONTEXT, |gpu| if was_enabled(gpu) { 0 } else { PEER_NOT_ENABLED })
}
