//! The variable `BUSBW_TEST`: settings of the form `name` or `name=value`, with commas between.
//!
//! | Setting | Effect |
//! |---|---|
//! | `profile=NAME` | one of the whole machines of [`crate::profiles`], instead of L40Ss |
//! | `gpus=N` | N GPUs (2 by default), at 0000:01:00.0, 0000:02:00.0 and so on |
//! | `memory=MIB`, `free-kib=KIB` | each GPU's free memory (2 MiB by default) |
//! | `version=CODE` | NCCL's version (22707 by default) |
//! | `nvlinks=N` | H100s with N links to a switch instead of L40Ss; `link-down=G` takes one down |
//! | `link-errors=G`, `health=MASK`, `mig=G` | a Blackwell link gathers errors; the fabric's health mask; GPU G is in MIG mode |
//! | `no-imex` | NVLink between a rack's hosts cannot be used |
//! | `scratch-reclaim` | RCCL refuses to start without `HSA_NO_SCRATCH_RECLAIM=1` |
//! | `no-compiler`, `miscompiled` | kernels cannot be built; or the check's finds nothing |
//! | `staging-ms=N` | a copy between a GPU and ordinary memory takes N ms for each MiB |
//! | `start-ms=N` | an operation on a stream that has run empty takes N ms longer |
//! | `via=NAME` | the transport that NCCL's log claims, such as `NET/IB/0/GDRDMA` |
//! | `no-p2p`, `p2p-corrupt` | the driver refuses peer access; or grants it and changes the data |
//! | `hang=G`, `call-hang=G`, `crash=G` | GPU G's operations never finish, never return, or abort |
//! | `wrong=G`, `stale=G`, `slow=G` | they flip a bit, leave the old result, or take 20 ms longer |
//! | `p2p-hang=G` | GPU G and the next hang together, unless `NCCL_P2P_DISABLE` is set |
//! | `init-hang=G`, `nvml-hang` | connecting never returns; NVML never answers |
//! | `hang-while=FILE` | NVML hangs on a question about traffic if FILE exists |
//! | `narrow-while=FILE` | NVML has GPU 1 at x8 while FILE exists |
//! | `busy=G`, `hot=G`, `xid=G`, `lost=G`, `replays=G`, `ecc=G` | what NVML says of GPU G |
//! | `xid-after=N` | the Xid comes after N readings (1 by default) |
//! | `sensor-ms=N` | NVML takes N ms to read a temperature |
//! | `wake=FILE` | links are at Gen1 except while copies touch FILE; `stuck=G` stays there |
//!
//! Faults of operations begin at [`FAULTS_FROM`], so that a sweep has rows before them.

use std::{env, str::FromStr, sync::LazyLock};

use crate::profiles::{self, Links, Profile};

/// The size in bytes from which operations are faulty.
pub const FAULTS_FROM: usize = 4096;

static SETTINGS: LazyLock<String> = LazyLock::new(|| env::var("BUSBW_TEST").unwrap_or_default());

pub(crate) fn value<T: FromStr>(name: &str) -> Option<T> {
    SETTINGS.split(',').find_map(|setting| setting.strip_prefix(name)?.strip_prefix('=')?.parse().ok())
}

pub(crate) fn is_on(name: &str) -> bool {
    SETTINGS.split(',').any(|setting| setting == name)
}

/// Whether the fault `name` is set for this GPU.
pub(crate) fn afflicts(name: &str, gpu: usize) -> bool {
    value(name) == Some(gpu)
}

pub(crate) fn profile() -> Profile {
    const H100: u16 = 0x2330;
    let named = profiles::ALL.into_iter().find(|profile| value("profile").is_some_and(|it: String| it == profile.name));
    let plain = profiles::PLAIN;
    let linked = value("nvlinks").map(|count| Profile { id: (plain.id.0, H100), links: Links::Hopper(count), ..plain });
    let profile = named.or(linked).unwrap_or(plain);
    Profile { gpus: value("gpus").unwrap_or(profile.gpus), ..profile }
}

pub(crate) fn has_p2p() -> bool {
    profile().has_p2p && !is_on("no-p2p")
}

pub(crate) fn bus_id(gpu: usize) -> String {
    format!("00000000:{:02X}:00.0", gpu + 1)
}

pub(crate) fn hang_if(condition: bool) {
    if condition {
        loop {
            std::thread::park();
        }
    }
}
