//! One shared library that stands in for CUDA, HIP, NCCL and NVML, for tests only.
//!
//! "GPU memory" is host memory, a stream is a thread, and ranks exchange their bytes over TCP on
//! the interface that `NCCL_SOCKET_IFNAME` names (loopback by default). No figure from it says
//! anything about hardware. It refuses what the real libraries refuse: work without a context or in another GPU's, a
//! ninth peer, memory out of reach. [`settings`] lists the variables that steer it and inject faults.
#![allow(unsafe_code)]

mod collectives;
mod context;
mod driver;
mod kernels;
mod mesh;
mod nccl;
mod nvml;
pub mod profiles;
mod raw;
pub mod settings;
mod stream;

use std::{env, io, os::unix::fs::symlink, path::Path};

/// The names under which NVIDIA's libraries are loaded.
pub const NVIDIA: &[&str] = &["libcuda.so.1", "libnccl.so.2", "libnvidia-ml.so.1"];
/// The names under which AMD's libraries are loaded.
pub const AMD: &[&str] = &["libamdhip64.so", "librccl.so.1"];

/// Links this library into `folder` under each of `names`. Cargo builds it beside the test that calls this.
pub fn install(folder: &Path, names: &[&str]) -> io::Result<()> {
    let library = env::current_exe()?.with_file_name("libbusbw_testlib.so").canonicalize()?;
    names.iter().try_for_each(|name| symlink(&library, folder.join(name)))
}

/// Exports C functions that succeed unless their body returns early with a status.
macro_rules! export {
    ($($($name:ident)|+ ($($arguments:tt)*) $body:block)+) => { $($crate::export!(@each [$($name)+] ($($arguments)*) $body);)+ };
    (@each [$($name:ident)+] $arguments:tt $body:block) => { $(
        #[unsafe(no_mangle)]
        #[allow(non_snake_case)]
        extern "C" fn $name $arguments -> i32 {
            $body;
            0
        }
    )+ };
}
pub(crate) use export;

/// Returns a status from an exported function unless it is success.
macro_rules! attempt {
    ($status:expr) => {
        match $status {
            0 => {}
            status => return status,
        }
    };
}
pub(crate) use attempt;
