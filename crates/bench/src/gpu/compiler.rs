//! HIP's run-time compiler (`hiprtc.h`), which comes with HIP's runtime and with PyTorch's wheels.

use std::{
    collections::BTreeMap,
    ffi::{CStr, c_char, c_int},
    path::Path,
    ptr,
    sync::{Mutex, PoisonError},
};

use busbw_stored::results::FailureKind;
use libloading::Library;

use super::api::Handle;
use crate::{
    Outcome, failure,
    foreign::{self, call, functions},
};

const SOURCE: &str = concat!(include_str!("kernels.hip"), "\0");

functions!(Api {
    create ["hiprtcCreateProgram"]
        (*mut Handle, *const u8, *const c_char, c_int, *const *const c_char, *const *const c_char) -> c_int;
    compile ["hiprtcCompileProgram"] (Handle, c_int, *const *const c_char) -> c_int;
    code_size ["hiprtcGetCodeSize"] (Handle, *mut usize) -> c_int;
    code ["hiprtcGetCode"] (Handle, *mut u8) -> c_int;
    destroy ["hiprtcDestroyProgram"] (*mut Handle) -> c_int;
});

pub(super) struct Compiler {
    api: Api,
    /// The code for each model of GPU, since building it takes about a second.
    built: Mutex<BTreeMap<String, &'static [u8]>>,
}

impl Compiler {
    /// The compiler of the HIP that was loaded as `name`: the library beside it, or in older releases HIP itself.
    pub fn of(hip: &'static Library, name: &Path) -> Self {
        let sibling = name.file_name().unwrap_or_default().to_string_lossy().replace("amdhip64", "hiprtc");
        let library = foreign::open(name.with_file_name(sibling)).unwrap_or(hip);
        Self { api: Api::bind(library, 0), built: Mutex::default() }
    }

    /// The kernels' code for the selected GPU, which is a `model`.
    pub fn code_for(&self, model: String) -> Outcome<&'static [u8]> {
        let mut built = self.built.lock().unwrap_or_else(PoisonError::into_inner);
        if !built.contains_key(&model) {
            built.insert(model.clone(), self.build(&[c"-O3"])?.leak());
        }
        Ok(built[&model])
    }

    fn build(&self, options: &[&CStr]) -> Outcome<Vec<u8>> {
        let (mut program, mut size) = (0, 0);
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        call!(self, create(&mut program, SOURCE.as_ptr(), c"kernels.hip".as_ptr(), 0, ptr::null(), ptr::null()))?;
        call!(self, compile(program, options.len() as c_int, options.as_ptr()))?;
        call!(self, code_size(program, &mut size))?;
        let mut code = vec![0; size];
        call!(self, code(program, code.as_mut_ptr()))?;
        call!(self, destroy(&mut program))?;
        Ok(code)
    }

    fn checked(&self, function: &str, status: Option<c_int>) -> Outcome<()> {
        let message = match status {
            Some(0) => return Ok(()),
            Some(code) => format!("{function} failed with {code}"),
            None => format!("this HIP has no {function}"),
        };
        Err(failure(FailureKind::Driver, message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs HIP's runtime"]
    fn hiprtc_builds_the_kernels_without_a_warning() {
        let name = Path::new("libamdhip64.so.5");
        let compiler = Compiler::of(foreign::open(name).unwrap(), name);
        let code = compiler.build(&[c"-O3", c"-Wall", c"-Werror", c"--gpu-architecture=gfx90a"]).unwrap();
        for descriptor in ["fill.kd", "check.kd", "heat.kd"] {
            assert!(code.windows(descriptor.len()).any(|it| it == descriptor.as_bytes()), "{descriptor}");
        }
    }
}
