//! GPUs, through the CUDA driver or HIP.
//!
//! Memory and streams are never freed: a worker lives for one task, and its exit frees them.
#![allow(unsafe_code)]

mod api;
mod compiler;
mod inspector;
mod stream;

use std::{
    ffi::{CStr, c_int},
    path::{Path, PathBuf},
    ptr,
};

use busbw_model::{BusId, Bytes, machine::GpuVendor};
use busbw_stored::results::FailureKind;

use self::{
    api::{Api, Handle},
    compiler::Compiler,
};
pub(crate) use self::{
    inspector::{Inspector, Pattern, Table},
    stream::{Graph, Marker, Stream},
};
use crate::{
    Outcome, failure,
    foreign::{self, call},
};

const CUDA: &str = "libcuda.so.1";
const HIP: [&str; 5] =
    ["libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "/opt/rocm/lib/libamdhip64.so"];

/// A loaded and initialised driver.
pub(crate) struct Driver {
    api: Api,
    /// CUDA's driver compiles kernels by itself.
    compiler: Option<Compiler>,
    pub vendor: GpuVendor,
}

/// A GPU that has been listed but not touched.
#[derive(Clone, Debug)]
pub(crate) struct Device {
    pub ordinal: u32,
    pub bus_id: BusId,
    pub name: String,
    handle: c_int,
}

/// A GPU with a context on it.
#[derive(Clone, Copy)]
pub(crate) struct Gpu {
    driver: &'static Driver,
    ordinal: c_int,
    device: c_int,
    context: Handle,
}

/// Part of an allocation in GPU memory or pinned host memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Span {
    address: u64,
    bytes: u64,
}

impl Driver {
    /// Starts the first driver that has a GPU. A wheel's RCCL needs the HIP that lies beside it.
    pub fn load(vendors: &[GpuVendor], rccl: Option<&Path>) -> Outcome<&'static Self> {
        let mut problem = None;
        for &vendor in vendors {
            let names: Vec<PathBuf> = match vendor {
                GpuVendor::Nvidia => vec![CUDA.into()],
                GpuVendor::Amd => {
                    rccl.map(|it| it.with_file_name(HIP[0])).into_iter().chain(HIP.map(Into::into)).collect()
                }
            };
            let loaded = names.iter().find_map(|name| Some((name, foreign::open(name).ok()?)));
            let Some((name, library)) = loaded else { continue };
            let compiler = (vendor == GpuVendor::Amd).then(|| Compiler::of(library, name));
            let driver = Self { api: Api::bind(library, vendor as usize), compiler, vendor };
            match call!(driver, init(0)) {
                Ok(()) => return Ok(Box::leak(Box::new(driver))),
                Err(error) => problem = problem.or(Some(error.message)),
            }
        }
        let message = match problem {
            Some(problem) => format!(
                "no GPU can be used: {problem}. Check that nvidia-smi or rocm-smi lists one, \
                 and that CUDA_VISIBLE_DEVICES does not hide it"
            ),
            None => format!(
                "no GPU driver: neither {CUDA} nor {} is in LD_LIBRARY_PATH, the loader's cache or /opt/rocm/lib. \
                 Install the driver, or start the container with --gpus all",
                HIP[0]
            ),
        };
        Err(failure(FailureKind::Setup, message))
    }

    /// The visible GPUs, in the driver's order.
    pub fn devices(&self) -> Outcome<Vec<Device>> {
        let mut count = 0;
        call!(self, device_count(&mut count))?;
        (0..count).map(|ordinal| self.device(ordinal)).collect()
    }

    fn device(&self, ordinal: c_int) -> Outcome<Device> {
        const ROOM: usize = 256;
        let (mut handle, mut name, mut address) = (0, [0; ROOM], [0; ROOM]);
        call!(self, device(&mut handle, ordinal))?;
        call!(self, name(name.as_mut_ptr(), ROOM as c_int, handle))?;
        call!(self, bus_id(address.as_mut_ptr(), ROOM as c_int, handle))?;
        let text = |bytes| CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned();
        let bus_id = text(&address).parse().map_err(|error| failure(FailureKind::Driver, format!("{error}")))?;
        Ok(Device { ordinal: ordinal as u32, bus_id, name: text(&name), handle })
    }

    /// Makes a context on a GPU, and selects it.
    pub fn open(&'static self, device: &Device) -> Outcome<Gpu> {
        let mut gpu = Gpu { driver: self, ordinal: device.ordinal as c_int, device: device.handle, context: 0 };
        if self.is_cuda() {
            call!(self, cuda_context(&mut gpu.context, gpu.device))?;
        }
        gpu.select()?;
        Ok(gpu)
    }

    fn is_cuda(&self) -> bool {
        self.vendor == GpuVendor::Nvidia
    }

    fn checked(&self, function: &str, status: Option<c_int>) -> Outcome<()> {
        let message = match status {
            Some(0) => return Ok(()),
            Some(code) => format!("{function} failed with {} ({code})", self.error_name(code)),
            None => format!("this driver has no {function}; update it"),
        };
        Err(failure(FailureKind::Driver, message))
    }

    fn error_name(&self, code: c_int) -> String {
        let mut name = ptr::null();
        // SAFETY: both functions take any code, and give a static string or leave the null alone.
        unsafe {
            self.api.cuda_error_name.address.map(|function| function(code, &mut name));
            foreign::text(self.api.hip_error_name.address.map_or(name, |function| function(code)))
        }
    }
}

impl Gpu {
    /// Makes this the calling thread's GPU.
    pub fn select(self) -> Outcome<()> {
        match self.driver.vendor {
            GpuVendor::Nvidia => call!(self.driver, cuda_select(self.context)),
            GpuVendor::Amd => call!(self.driver, hip_select(self.device)),
        }
    }

    pub fn free_memory(self) -> Outcome<Bytes> {
        let (mut free, mut total) = (0, 0);
        self.select()?;
        call!(self.driver, memory_info(&mut free, &mut total))?;
        Ok(Bytes(free))
    }

    /// Whether NCCL reduces 8-bit floats on this GPU, which takes Hopper or later.
    pub fn has_fp8(self) -> bool {
        let mut major = 0;
        call!(self.driver, cuda_attribute(&mut major, api::COMPUTE_CAPABILITY_MAJOR, self.device)).is_ok() && major >= 9
    }

    pub fn allocate(self, bytes: u64) -> Outcome<Span> {
        self.allocate_with(bytes, |address| call!(self.driver, allocate(address, bytes.max(1))))
    }

    /// Host memory that every GPU can copy from and to, on the calling thread's NUMA node.
    pub fn allocate_pinned(self, bytes: u64) -> Outcome<Span> {
        let flags = api::HOST_PORTABLE | if self.driver.is_cuda() { 0 } else { api::HIP_HOST_NUMA_USER };
        self.allocate_with(bytes, |address| call!(self.driver, allocate_pinned(address, bytes, flags)))
    }

    /// Has `allocator` store the address of `bytes` bytes, with this GPU selected.
    pub fn allocate_with(self, bytes: u64, allocator: impl FnOnce(&mut u64) -> Outcome<()>) -> Outcome<Span> {
        let mut address = 0;
        self.select()?;
        allocator(&mut address)?;
        Ok(Span { address, bytes })
    }

    /// Whether the driver offers this GPU direct access to another's memory.
    pub fn can_reach(self, peer: Self) -> Outcome<bool> {
        let mut answer = 0;
        call!(self.driver, can_access_peer(&mut answer, self.device, peer.device))?;
        Ok(answer != 0)
    }

    /// Whether a copy to `peer` goes through the host while access is not enabled. HIP goes direct whenever it can.
    pub fn stages_copies_to(self, peer: Self) -> Outcome<bool> {
        Ok(self.driver.is_cuda() || !(self.can_reach(peer)? || peer.can_reach(self)?))
    }

    pub fn disable_access_to(self, peer: Self) -> Outcome<()> {
        self.select()?;
        match self.driver.vendor {
            GpuVendor::Nvidia => call!(self.driver, cuda_disable_peer(peer.context)),
            GpuVendor::Amd => call!(self.driver, hip_disable_peer(peer.device)),
        }
    }

    pub fn enable_access_to(self, peer: Self) -> Outcome<()> {
        self.select()?;
        match self.driver.vendor {
            GpuVendor::Nvidia => call!(self.driver, cuda_enable_peer(peer.context, 0)),
            GpuVendor::Amd => call!(self.driver, hip_enable_peer(peer.device, 0)),
        }
    }
}

impl Span {
    pub fn address(self) -> u64 {
        self.address
    }

    pub fn bytes(self) -> u64 {
        self.bytes
    }

    /// Panics if the slice reaches past the span.
    pub fn slice(self, offset: u64, bytes: u64) -> Self {
        assert!(offset + bytes <= self.bytes, "{bytes} bytes at {offset} lie outside {self:?}");
        Self { address: self.address + offset, bytes }
    }
}
