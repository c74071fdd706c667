//! Prepares a folder and the variables with which PyTorch's flight recorder fills it.

use std::{
    env,
    ffi::OsString,
    fs, io,
    path::{self, Path},
};

use busbw_host::ranks::dumps::{PIPE_VARIABLE, PREFIX_VARIABLES};
use jiff::Timestamp;

use super::EARLIER;

const DUMPS: &str = "flight-recorder";
const CALLS: u32 = 2000;

/// Releases from 2.8 on have new names, but some still read the old ones here and there, so both are set.
const SIZE_VARIABLES: [&str; 2] = ["TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"];
const DUMP_SWITCHES: [&str; 2] = ["TORCH_FR_DUMP_ON_TIMEOUT", "TORCH_NCCL_DUMP_ON_TIMEOUT"];
/// It tells a GPU that never started a call from one that is in it.
const TIMING: &str = "TORCH_NCCL_ENABLE_TIMING";

/// PyTorch fails if it cannot make its pipe, and many shared file systems have none. Every node that runs NCCL has this.
const PIPES: &str = "/dev/shm";

/// The variables to add to the job's environment. Any number of ranks and nodes may call this at once.
pub fn prepare(folder: &Path) -> io::Result<Vec<(&'static str, OsString)>> {
    let dumps = path::absolute(folder)?.join(DUMPS);
    set_aside(&dumps)?;
    fs::create_dir_all(&dumps)?;
    tempfile::tempfile_in(&dumps)?;

    let own_size = SIZE_VARIABLES.iter().find_map(|name| env::var(name).ok()?.parse().ok().filter(|&size| size > 0));
    let mut variables = SIZE_VARIABLES.map(|name| (name, own_size.unwrap_or(CALLS).to_string().into())).to_vec();
    variables.extend(PREFIX_VARIABLES.map(|name| (name, dumps.join("trace_rank_").into())));
    variables.extend(DUMP_SWITCHES.map(|name| (name, "1".into())));
    // The temporary file only finds a name that no other job has, and shows that it can be made.
    let stem = tempfile::Builder::new().prefix("busbw-").suffix("-rank_").tempfile_in(PIPES).ok();
    let defaults = stem.map(|stem| (PIPE_VARIABLE, stem.path().into())).into_iter().chain([(TIMING, "1".into())]);
    variables.extend(defaults.filter(|(name, _)| env::var_os(name).is_none()));
    Ok(variables)
}

/// Moves an earlier run's dumps out of the way, all in one step.
///
/// Those who race for it give the folder the same new name, so that only the first succeeds.
fn set_aside(dumps: &Path) -> io::Result<()> {
    let Ok(changed) = fs::metadata(dumps).and_then(|folder| folder.modified()) else { return Ok(()) };
    let has_dumps = || {
        let mut entries = fs::read_dir(dumps).into_iter().flatten().flatten();
        entries.any(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
    };
    if !has_dumps() {
        return Ok(());
    }
    let earlier = dumps.with_file_name(EARLIER);
    let name = Timestamp::try_from(changed).map_err(io::Error::other)?.strftime("%Y-%m-%dT%H-%M-%S%.9fZ").to_string();
    fs::create_dir_all(&earlier)?;
    fs::rename(dumps, earlier.join(name)).or_else(|error| if has_dumps() { Err(error) } else { Ok(()) })
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn ranks_that_start_together_set_the_earlier_dumps_aside_once_and_whole() {
        let folder = tempfile::tempdir().unwrap();
        let dumps = folder.path().join(DUMPS);
        fs::create_dir(&dumps).unwrap();
        (0..8).for_each(|rank| fs::write(dumps.join(format!("trace_rank_{rank}")), "old").unwrap());
        thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(|| prepare(folder.path()).unwrap()))));
        let count = |path: &Path| fs::read_dir(path).unwrap().count();
        let runs = fs::read_dir(folder.path().join(EARLIER)).unwrap().map(|run| count(&run.unwrap().path()));
        assert_eq!((count(&dumps), runs.collect::<Vec<_>>()), (0, vec![8]));
    }
}
