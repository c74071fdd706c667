//! The CUDA driver and HIP. A device is its place among the visible GPUs, and a context its GPU.

use std::{
    ffi::c_char,
    fs,
    sync::OnceLock,
    thread,
    time::{Duration, Instant},
};

use crate::{
    attempt,
    context::{self, INVALID_CONTEXT, INVALID_HANDLE},
    export,
    raw::{self, Out, leak},
    settings,
    stream::{Stream, Work},
};

const NO_DEVICE: i32 = 100;
const NOT_READY: i32 = 600;

struct Event {
    gpu: usize,
    reached: OnceLock<Instant>,
}

/// The selected GPU. Without one, the exported function returns the driver's error.
macro_rules! current {
    () => {
        match context::current() {
            Some(gpu) => gpu,
            None => return INVALID_CONTEXT,
        }
    };
}

fn gpu_of(device: i32) -> usize {
    context::visible()[device as usize]
}

fn allocate(bytes: usize) -> usize {
    vec![0_u8; bytes].leak().as_mut_ptr().expose_provenance()
}

/// `is_direct` tells whether a copy between two GPUs skips the host.
fn copy(to: usize, from: usize, bytes: usize, stream: &Stream, is_direct: fn(usize, usize) -> bool) {
    let ends = context::owner_of(from).zip(context::owner_of(to));
    let corrupts = settings::is_on("p2p-corrupt") && ends.is_some_and(|(from, to)| is_direct(from, to));
    let delay = settings::value("staging-ms").filter(|_| ends.is_none()).unwrap_or(0) * (bytes as u64 >> 20);
    stream.push(move || {
        thread::sleep(Duration::from_millis(delay));
        raw::bytes(to, bytes).copy_from_slice(raw::bytes(from, bytes));
        raw::bytes(to, bytes)[0] ^= u8::from(corrupts);
        if let Some(file) = settings::value::<String>("wake") {
            fs::write(file, "awake").unwrap();
        }
    });
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorName(code: i32) -> *const c_char {
    if code == NO_DEVICE { c"hipErrorNoDevice" } else { c"hipErrorUnknown" }.as_ptr()
}

export! {
    cuInit | hipInit (_flags: u32) { if context::visible().is_empty() { return NO_DEVICE; } }
    cuGetErrorName (code: i32, name: Out<*const c_char>) {
        name.set(if code == NO_DEVICE { c"CUDA_ERROR_NO_DEVICE" } else { c"CUDA_ERROR_UNKNOWN" }.as_ptr())
    }
    cuDeviceGetCount | hipGetDeviceCount (count: Out<i32>) { count.set(context::visible().len() as i32) }
    cuDeviceGet | hipDeviceGet (device: Out<i32>, ordinal: i32) { device.set(ordinal) }
    cuDeviceGetName | hipDeviceGetName (name: usize, _room: i32, _device: i32) { raw::write_text(name, settings::profile().product) }
    cuDeviceGetPCIBusId | hipDeviceGetPCIBusId (text: usize, _room: i32, device: i32) {
        raw::write_text(text, &settings::bus_id(gpu_of(device)))
    }
    cuDeviceGetAttribute (major: Out<i32>, _attribute: i32, _device: i32) { major.set(9) }
    cuDevicePrimaryCtxRetain (context: Out<&usize>, device: i32) { context.set(leak(gpu_of(device))) }
    cuCtxSetCurrent (context: &usize) { context::select(*context) }
    hipSetDevice (device: i32) { context::select(gpu_of(device)) }

    cuDeviceCanAccessPeer | hipDeviceCanAccessPeer (answer: Out<i32>, device: i32, peer: i32) {
        answer.set(context::can_reach(gpu_of(device), gpu_of(peer)).into())
    }
    cuCtxEnablePeerAccess (peer: &usize, _flags: u32) { attempt!(context::enable_access(*peer, settings::profile().nvlinks() == 0)) }
    hipDeviceEnablePeerAccess (peer: i32, _flags: u32) { attempt!(context::enable_access(gpu_of(peer), false)) }
    cuCtxDisablePeerAccess (peer: &usize) { attempt!(context::disable_access(*peer)) }
    hipDeviceDisablePeerAccess (peer: i32) { attempt!(context::disable_access(gpu_of(peer))) }

    cuMemGetInfo_v2 | hipMemGetInfo (free: Out<usize>, total: Out<usize>) {
        current!();
        let kib = settings::value("free-kib").unwrap_or(settings::value("memory").unwrap_or(2) << 10);
        [free, total].iter().for_each(|bytes| bytes.set(kib << 10))
    }
    cuMemAlloc_v2 | hipMalloc | ncclMemAlloc (address: Out<usize>, bytes: usize) {
        let (gpu, start) = (current!(), allocate(bytes));
        context::note_allocation(start..start + bytes, gpu);
        address.set(start)
    }
    cuMemHostAlloc | hipHostMalloc (address: Out<usize>, bytes: usize, _flags: u32) {
        current!();
        address.set(allocate(bytes))
    }
    cuMemcpyAsync (to: usize, from: usize, bytes: usize, stream: &Stream) {
        current!();
        copy(to, from, bytes, stream, |a, b| a != b && (context::has_access(a, b) || context::has_access(b, a)))
    }
    hipMemcpyAsync (to: usize, from: usize, bytes: usize, _kind: i32, stream: &Stream) { copy(to, from, bytes, stream, context::can_reach) }
    cuMemsetD8Async | hipMemsetD8Async (address: usize, byte: u8, bytes: usize, stream: &Stream) {
        if current!() != stream.gpu { return INVALID_HANDLE; }
        stream.push(move || raw::bytes(address, bytes).fill(byte))
    }

    cuStreamCreate | hipStreamCreateWithFlags (stream: Out<&Stream>, _flags: u32) { stream.set(leak(Stream::new(current!()))) }
    cuStreamSynchronize | hipStreamSynchronize (stream: &Stream) { stream.wait() }
    cuStreamQuery | hipStreamQuery (stream: &Stream) {
        if !stream.is_idle() {
            // The caller polls, and the threads that do the work need the CPU.
            thread::sleep(Duration::from_micros(20));
            return NOT_READY;
        }
    }
    cuEventCreate | hipEventCreateWithFlags (event: Out<&Event>, _flags: u32) {
        event.set(leak(Event { gpu: current!(), reached: OnceLock::new() }))
    }
    cuEventRecord | hipEventRecord (event: &'static Event, stream: &Stream) {
        if event.gpu != stream.gpu { return INVALID_HANDLE; }
        stream.push(|| event.reached.set(Instant::now()).unwrap())
    }
    cuEventElapsedTime | hipEventElapsedTime (milliseconds: Out<f32>, start: &Event, end: &Event) {
        if start.gpu != end.gpu { return INVALID_HANDLE; }
        let (Some(start), Some(end)) = (start.reached.get(), end.reached.get()) else { return NOT_READY };
        milliseconds.set(end.duration_since(*start).as_secs_f32() * 1e3)
    }

    cuStreamBeginCapture_v2 | hipStreamBeginCapture (stream: &Stream, _mode: i32) { *stream.captured.lock().unwrap() = Some(Vec::new()) }
    cuStreamEndCapture | hipStreamEndCapture (stream: &Stream, graph: Out<&Vec<Work>>) {
        graph.set(leak(stream.captured.lock().unwrap().take().unwrap()))
    }
    cuGraphInstantiateWithFlags | hipGraphInstantiateWithFlags (built: Out<usize>, graph: usize, _flags: u64) { built.set(graph) }
    cuGraphLaunch | hipGraphLaunch (graph: &'static Vec<Work>, stream: &Stream) { stream.push(|| graph.iter().for_each(|work| work())) }
    cuEventDestroy_v2 | hipEventDestroy | cuGraphDestroy | hipGraphDestroy | cuGraphExecDestroy | hipGraphExecDestroy (_handle: usize) {}
}
