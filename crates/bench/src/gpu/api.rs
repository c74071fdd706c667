//! The CUDA driver's functions (`cuda.h`) beside HIP's (`hip_runtime_api.h`).

use std::ffi::{c_char, c_int, c_void};

use crate::foreign::functions;

/// A context, stream, event, module, kernel or graph.
pub(crate) type Handle = usize;

/// `CUDA_ERROR_NOT_READY` and `hipErrorNotReady`.
pub(super) const NOT_READY: c_int = 600;
pub(super) const STREAM_NON_BLOCKING: u32 = 1;
pub(super) const CAPTURE_THREAD_LOCAL: c_int = 1;
pub(super) const HOST_PORTABLE: u32 = 1;
/// `hipHostMallocNumaUser`: follow the thread's NUMA policy, as CUDA always does.
pub(super) const HIP_HOST_NUMA_USER: u32 = 0x2000_0000;
pub(super) const HIP_COPY_DEFAULT: c_int = 4;
pub(super) const COMPUTE_CAPABILITY_MAJOR: c_int = 75;

functions!(pub(super) Api {
    init ["cuInit", "hipInit"] (u32) -> c_int;
    device_count ["cuDeviceGetCount", "hipGetDeviceCount"] (*mut c_int) -> c_int;
    device ["cuDeviceGet", "hipDeviceGet"] (*mut c_int, c_int) -> c_int;
    name ["cuDeviceGetName", "hipDeviceGetName"] (*mut u8, c_int, c_int) -> c_int;
    bus_id ["cuDeviceGetPCIBusId", "hipDeviceGetPCIBusId"] (*mut u8, c_int, c_int) -> c_int;
    can_access_peer ["cuDeviceCanAccessPeer", "hipDeviceCanAccessPeer"] (*mut c_int, c_int, c_int) -> c_int;
    memory_info ["cuMemGetInfo_v2", "hipMemGetInfo"] (*mut u64, *mut u64) -> c_int;
    allocate ["cuMemAlloc_v2", "hipMalloc"] (*mut u64, u64) -> c_int;
    allocate_pinned ["cuMemHostAlloc", "hipHostMalloc"] (*mut u64, u64, u32) -> c_int;
    set ["cuMemsetD8Async", "hipMemsetD8Async"] (u64, u8, u64, Handle) -> c_int;
    stream_create ["cuStreamCreate", "hipStreamCreateWithFlags"] (*mut Handle, u32) -> c_int;
    stream_query ["cuStreamQuery", "hipStreamQuery"] (Handle) -> c_int;
    stream_wait ["cuStreamSynchronize", "hipStreamSynchronize"] (Handle) -> c_int;
    event_create ["cuEventCreate", "hipEventCreateWithFlags"] (*mut Handle, u32) -> c_int;
    event_record ["cuEventRecord", "hipEventRecord"] (Handle, Handle) -> c_int;
    event_elapsed ["cuEventElapsedTime", "hipEventElapsedTime"] (*mut f32, Handle, Handle) -> c_int;
    event_destroy ["cuEventDestroy_v2", "hipEventDestroy"] (Handle) -> c_int;
    capture_begin ["cuStreamBeginCapture_v2", "hipStreamBeginCapture"] (Handle, c_int) -> c_int;
    capture_end ["cuStreamEndCapture", "hipStreamEndCapture"] (Handle, *mut Handle) -> c_int;
    graph_build ["cuGraphInstantiateWithFlags", "hipGraphInstantiateWithFlags"] (*mut Handle, Handle, u64) -> c_int;
    graph_launch ["cuGraphLaunch", "hipGraphLaunch"] (Handle, Handle) -> c_int;
    graph_destroy ["cuGraphDestroy", "hipGraphDestroy"] (Handle) -> c_int;
    graph_destroy_built ["cuGraphExecDestroy", "hipGraphExecDestroy"] (Handle) -> c_int;
    module ["cuModuleLoadData", "hipModuleLoadData"] (*mut Handle, *const u8) -> c_int;
    kernel ["cuModuleGetFunction", "hipModuleGetFunction"] (*mut Handle, Handle, *const c_char) -> c_int;
    launch ["cuLaunchKernel", "hipModuleLaunchKernel"]
        (Handle, u32, u32, u32, u32, u32, u32, u32, Handle, *const *const u64, *mut c_void) -> c_int;

    cuda_error_name ["cuGetErrorName", ""] (c_int, *mut *const c_char) -> c_int;
    cuda_attribute ["cuDeviceGetAttribute", ""] (*mut c_int, c_int, c_int) -> c_int;
    cuda_context ["cuDevicePrimaryCtxRetain", ""] (*mut Handle, c_int) -> c_int;
    cuda_select ["cuCtxSetCurrent", ""] (Handle) -> c_int;
    cuda_enable_peer ["cuCtxEnablePeerAccess", ""] (Handle, u32) -> c_int;
    cuda_disable_peer ["cuCtxDisablePeerAccess", ""] (Handle) -> c_int;
    cuda_copy ["cuMemcpyAsync", ""] (u64, u64, u64, Handle) -> c_int;

    hip_error_name ["", "hipGetErrorName"] (c_int) -> *const c_char;
    hip_select ["", "hipSetDevice"] (c_int) -> c_int;
    hip_enable_peer ["", "hipDeviceEnablePeerAccess"] (c_int, u32) -> c_int;
    hip_disable_peer ["", "hipDeviceDisablePeerAccess"] (c_int) -> c_int;
    hip_copy ["", "hipMemcpyAsync"] (u64, u64, u64, c_int, Handle) -> c_int;
});
