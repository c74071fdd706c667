//! busbw's kernels, and HIP's run-time compiler. A module is the GPU that it was loaded on.

use std::{ffi::c_char, thread, time::Duration};

use busbw_bench::data::{self, CLASSES};

use crate::{
    attempt,
    context::{self, INVALID_CONTEXT, INVALID_HANDLE},
    export,
    raw::{self, Out, leak},
    settings,
    stream::Stream,
};

const NO_COMPILER: i32 = 221;
const INVALID_IMAGE: i32 = 200;
const ILLEGAL_ADDRESS: i32 = 700;
const RTC_COMPILATION: i32 = 6;
/// What the stand-in for hiprtc makes of any source.
const CODE_OBJECT: &str = "\x7fELF";

struct Kernel {
    gpu: usize,
    name: String,
}

/// Does what the kernel does, or returns the driver's error.
fn launch(kernel: &Kernel, parameters: usize, stream: &Stream) -> i32 {
    let parameter = |index: usize| raw::word(raw::word(parameters + 8 * index));
    if kernel.gpu != stream.gpu || context::current() != Some(stream.gpu) {
        return INVALID_HANDLE;
    }
    if kernel.name == "heat" {
        stream.push(|| thread::sleep(Duration::from_millis(5)));
        return 0;
    }
    let [base, count, width, table, key] = [0, 1, 2, 3, 4].map(parameter);
    if [base, table].into_iter().filter_map(context::owner_of).any(|owner| !context::has_access(stream.gpu, owner)) {
        return ILLEGAL_ADDRESS;
    }
    let table = move || raw::bytes(table, 8 * CLASSES).chunks(8).map(data::bits_of).collect::<Vec<_>>();
    let elements = move || raw::bytes(base, count * width);
    if kernel.name == "fill" {
        stream.push(move || data::fill(elements(), width as u64, &table(), key as u64));
        return 0;
    }
    let [tolerance, tally] = [5, 6].map(parameter);
    stream.push(move || {
        let wrong = data::count_wrong(elements(), width as u64, &table(), key as u64, tolerance as u64);
        let total = raw::word(tally) as u64 + if settings::is_on("miscompiled") { 0 } else { wrong };
        raw::bytes(tally, 8).copy_from_slice(&total.to_le_bytes());
    });
    0
}

fn load(module: &Out<&usize>, is_valid: bool) -> i32 {
    match context::current() {
        None => return INVALID_CONTEXT,
        Some(_) if !is_valid => return INVALID_IMAGE,
        Some(gpu) => module.set(leak(gpu)),
    }
    0
}

export! {
    hiprtcCreateProgram (program: Out<usize>, source: usize, _name: *const c_char, _headers: i32, _texts: usize, _names: usize) {
        program.set(source)
    }
    hiprtcCompileProgram (source: usize, _count: i32, _options: usize) {
        let is_hip = raw::text(source).to_string_lossy().contains("__global__");
        if settings::is_on("no-compiler") || !is_hip { return RTC_COMPILATION; }
    }
    hiprtcGetCodeSize (_program: usize, size: Out<usize>) { size.set(CODE_OBJECT.len() + 1) }
    hiprtcGetCode (_program: usize, code: usize) { raw::write_text(code, CODE_OBJECT) }
    hiprtcDestroyProgram () {}

    cuModuleLoadData (module: Out<&usize>, image: usize) {
        if settings::is_on("no-compiler") { return NO_COMPILER; }
        attempt!(load(&module, raw::text(image).to_string_lossy().contains(".target sm_")))
    }
    hipModuleLoadData (module: Out<&usize>, image: usize) { attempt!(load(&module, raw::text(image).to_str() == Ok(CODE_OBJECT))) }
    cuModuleGetFunction | hipModuleGetFunction (kernel: Out<&Kernel>, module: &usize, name: usize) {
        kernel.set(leak(Kernel { gpu: *module, name: raw::text(name).to_string_lossy().into_owned() }))
    }
    cuLaunchKernel | hipModuleLaunchKernel (
        kernel: &Kernel, _gx: u32, _gy: u32, _gz: u32, _bx: u32, _by: u32, _bz: u32, _shared: u32,
        stream: &Stream, parameters: usize, _extra: usize
    ) { attempt!(launch(kernel, parameters, stream)) }
}
