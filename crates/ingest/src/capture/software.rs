//! Drivers, libraries, variables and limits.

use busbw_model::{
    Bytes, Source,
    machine::{Limit, NcclLibrary, Software},
};

use super::view::{View, fact, parsed, sourced};

pub(super) fn read(view: &View<'_>, software: &mut Software) {
    software.driver = parsed(view.file("/sys/module/nvidia/version").or(view.file("/sys/module/amdgpu/version")));
    let failure = view.capture.unseen.iter().find(|unseen| unseen.what == busbw_stored::MachinePart::Nvml);
    software.driver_failure = failure.map(|unseen| Source::new("NVML", None, &unseen.why));
    software.open_kernel_module =
        fact(view.file("/proc/driver/nvidia/version"), |banner| Some(banner.contains("Open Kernel Module")));
    let modules =
        view.between("/sys/module/", "/initstate").into_iter().chain(view.between("/sys/module/", "/version"));
    software.modules = modules.map(|(name, file)| (name.to_owned(), file.source())).collect();
    let limit = view.file("/proc/self/limits").and_then(|file| file.field("Max locked memory"));
    software.memlock = sourced(limit, |limits| match limits.split_whitespace().next()? {
        "unlimited" => Some(Limit::Unlimited),
        soft => soft.parse().ok().map(|bytes| Limit::At(Bytes(bytes))),
    });
    let cpus = view.file("/proc/self/status").and_then(|file| file.parsed_field("Cpus_allowed_list"));
    software.allowed_cpus = sourced(cpus, Some);
    for library in &view.capture.libraries {
        software.nccl_libraries.push(NcclLibrary {
            path: library.path.clone(),
            version: library.version,
            cuda: None,
            source: Source::new(&*library.path, None, &format!("found by {}", library.found_by)),
        });
    }

    let Some(process) = &view.capture.process else { return };
    software.module_listing = Some(Source::new("/sys/module", None, "")).filter(|_| !software.modules.is_empty());
    let shared_memory = |bytes: Option<u64>, what| {
        sourced(bytes.map(|it| (Bytes(it), Source::new("/dev/shm", None, &format!("{what} {}", Bytes(it))))), Some)
    };
    software.shm_size = shared_memory(process.shm_bytes, "size");
    software.shm_free = shared_memory(process.shm_free_bytes, "free");
    // The strongest definition is set last. Within a file, that is the first.
    for (path, text) in process.config_files.iter().rev().filter_map(|path| view.capture.files.get_key_value(path)) {
        let lines: Vec<_> = (1..).zip(text.lines()).collect();
        for (number, line) in lines.into_iter().rev() {
            if let Some((name, value)) = line.split_once('=') {
                software.variables.set(name, value, &Source::new(&**path, Some(number), line));
            }
        }
    }
    for (name, value) in &process.variables {
        software.variables.set(name, value, &Source::new("environment", None, &format!("{name}={value}")));
    }
}
