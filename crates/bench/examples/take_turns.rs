//! A library that the comparison with nccl-tests preloads into the ranks of both programs.
//!
//! Processes that share a GPU get it in the order in which they opened it, and a ring that runs
//! against that order is over twice as slow. So each rank opens it here, after the one before.
#![allow(unsafe_code)]

use std::{env, ffi::c_int, fs, path::PathBuf, thread, time::Duration};

use libloading::Library;

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = take_turn;

/// `TURN` is a path that ends in the rank's number. The rank makes that file once it has the GPU.
extern "C" fn take_turn() {
    let words: Vec<_> = env::args().collect();
    let drives_gpu = words[0].ends_with("_perf") || words.ends_with(&["worker".into(), "bench".into()]);
    let Some(own) = env::var_os("TURN").map(PathBuf::from).filter(|_| drives_gpu) else { return };
    let rank: u32 = own.file_name().and_then(|name| name.to_str()?.parse().ok()).expect("TURN ends in a number");
    while rank > 0 && !own.with_file_name((rank - 1).to_string()).exists() {
        thread::sleep(Duration::from_millis(2));
    }
    assert_eq!(open_first_gpu().expect("the CUDA driver loads"), [0, 0]);
    fs::write(own, "").expect("TURN can be written");
}

fn open_first_gpu() -> Result<[c_int; 2], libloading::Error> {
    // SAFETY: the signatures are those of cuda.h, and the library is never unloaded.
    unsafe {
        let driver = Box::leak(Box::new(Library::new("libcuda.so.1")?));
        let init = driver.get::<unsafe extern "C" fn(u32) -> c_int>(b"cuInit")?;
        let retain = driver.get::<unsafe extern "C" fn(*mut usize, c_int) -> c_int>(b"cuDevicePrimaryCtxRetain")?;
        Ok([init(0), retain(&mut 0, 0)])
    }
}
