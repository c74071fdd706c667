//! Queues of GPU work, and the events and graphs made from them.

use std::{ffi::CStr, ptr, time::Duration};

use super::{
    Gpu, Span,
    api::{self, Handle},
};
use crate::{Outcome, foreign::call};

/// A queue on one GPU. Each method that adds to it selects that GPU.
#[derive(Clone, Copy)]
pub(crate) struct Stream {
    pub gpu: Gpu,
    pub handle: Handle,
}

/// A point in a stream, whose time the GPU notes.
pub(crate) struct Marker {
    gpu: Gpu,
    handle: Handle,
}

/// Work that was captured from a stream, ready to be launched.
pub(crate) struct Graph {
    stream: Stream,
    captured: Handle,
    built: Handle,
}

impl Gpu {
    pub fn stream(self) -> Outcome<Stream> {
        let mut handle = 0;
        self.select()?;
        call!(self.driver, stream_create(&mut handle, api::STREAM_NON_BLOCKING))?;
        Ok(Stream { gpu: self, handle })
    }

    /// Compiles busbw's kernels for this GPU, and returns the named ones.
    pub(super) fn kernels<const N: usize>(self, names: [&CStr; N]) -> Outcome<[Handle; N]> {
        const PTX: &str = concat!(include_str!("kernels.ptx"), "\0");
        let (mut module, mut kernels) = (0, [0; N]);
        self.select()?;
        let image = match &self.driver.compiler {
            Some(compiler) => compiler.code_for(self.driver.device(self.ordinal)?.name)?,
            None => PTX.as_bytes(),
        };
        call!(self.driver, module(&mut module, image.as_ptr()))?;
        for (kernel, name) in kernels.iter_mut().zip(names) {
            call!(self.driver, kernel(kernel, module, name.as_ptr()))?;
        }
        Ok(kernels)
    }
}

impl Stream {
    pub fn is_idle(self) -> Outcome<bool> {
        let query = self.gpu.driver.api.stream_query;
        // SAFETY: the stream is never destroyed.
        match query.address.map(|function| unsafe { function(self.handle) }) {
            Some(api::NOT_READY) => Ok(false),
            status => self.gpu.driver.checked(query.name, status).map(|()| true),
        }
    }

    pub fn wait(self) -> Outcome<()> {
        call!(self.gpu.driver, stream_wait(self.handle))
    }

    /// Copies `from` to the start of `to`.
    pub fn copy(self, from: Span, to: Span) -> Outcome<()> {
        self.copy_addresses(from.address, to.slice(0, from.bytes).address, from.bytes)
    }

    /// Copies from ordinary memory, and waits.
    pub fn upload(self, from: &[u8], to: Span) -> Outcome<()> {
        let to = to.slice(0, from.len() as u64);
        self.copy_addresses(from.as_ptr() as u64, to.address, to.bytes)?;
        self.wait()
    }

    /// Copies to ordinary memory, and waits.
    pub fn download(self, from: Span) -> Outcome<Vec<u8>> {
        let mut bytes = vec![0; from.bytes as usize];
        self.copy_addresses(from.address, bytes.as_mut_ptr() as u64, from.bytes)?;
        self.wait()?;
        Ok(bytes)
    }

    fn copy_addresses(self, from: u64, to: u64, bytes: u64) -> Outcome<()> {
        let driver = self.gpu.driver;
        self.gpu.select()?;
        if driver.is_cuda() {
            call!(driver, cuda_copy(to, from, bytes, self.handle))
        } else {
            call!(driver, hip_copy(to, from, bytes, api::HIP_COPY_DEFAULT, self.handle))
        }
    }

    pub fn set(self, span: Span, byte: u8) -> Outcome<()> {
        if span.bytes == 0 {
            return Ok(());
        }
        self.gpu.select()?;
        call!(self.gpu.driver, set(span.address, byte, span.bytes, self.handle))
    }

    /// Launches a kernel whose parameters are all 64 bits wide, on enough threads for `items`.
    pub(super) fn launch(self, kernel: Handle, items: u64, parameters: &[u64]) -> Outcome<()> {
        const THREADS: u32 = 256;
        const MOST_BLOCKS: u64 = 4096;
        let blocks = items.div_ceil(THREADS.into()).clamp(1, MOST_BLOCKS) as u32;
        let pointers: Vec<_> = parameters.iter().map(ptr::from_ref).collect();
        self.gpu.select()?;
        call!(
            self.gpu.driver,
            launch(kernel, blocks, 1, 1, THREADS, 1, 1, 0, self.handle, pointers.as_ptr(), ptr::null_mut())
        )
    }

    pub fn mark(self) -> Outcome<Marker> {
        let mut handle = 0;
        self.gpu.select()?;
        call!(self.gpu.driver, event_create(&mut handle, 0))?;
        let marker = Marker { gpu: self.gpu, handle };
        call!(self.gpu.driver, event_record(handle, self.handle))?;
        Ok(marker)
    }

    /// From here on, work is recorded instead of run.
    pub fn begin_capture(self) -> Outcome<()> {
        self.gpu.select()?;
        // NCCL allocates while it connects, which a global capture would forbid.
        call!(self.gpu.driver, capture_begin(self.handle, api::CAPTURE_THREAD_LOCAL))
    }

    pub fn end_capture(self) -> Outcome<Graph> {
        let (mut captured, mut built) = (0, 0);
        self.gpu.select()?;
        call!(self.gpu.driver, capture_end(self.handle, &mut captured))?;
        call!(self.gpu.driver, graph_build(&mut built, captured, 0))?;
        Ok(Graph { stream: self, captured, built })
    }
}

impl Marker {
    /// The time between two markers that the stream has passed.
    pub fn since(&self, earlier: &Self) -> Outcome<Duration> {
        let mut milliseconds = 0.0;
        call!(self.gpu.driver, event_elapsed(&mut milliseconds, earlier.handle, self.handle))?;
        Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }
}

impl Drop for Marker {
    fn drop(&mut self) {
        // A failure here is one that the next real call reports as well.
        drop(call!(self.gpu.driver, event_destroy(self.handle)));
    }
}

impl Graph {
    pub fn launch(&self) -> Outcome<()> {
        self.stream.gpu.select()?;
        call!(self.stream.gpu.driver, graph_launch(self.built, self.stream.handle))
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // NCCL will not destroy a communicator while a graph still refers to it.
        drop(call!(self.stream.gpu.driver, graph_destroy_built(self.built)));
        drop(call!(self.stream.gpu.driver, graph_destroy(self.captured)));
    }
}
