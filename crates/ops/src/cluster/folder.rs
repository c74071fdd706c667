//! The folder of results. Each file is written whole as soon as it is known, so a run can resume.

use std::{
    collections::HashSet,
    fs, io,
    path::{Path, PathBuf},
};

use busbw_model::Variables;
use busbw_stored::cluster::{ClusterRecord, Entry, SETTINGS_FILE};
use itertools::Itertools;
use serde::{Serialize, de::DeserializeOwned};

use super::{ClusterError, ClusterOptions, Host, dispatcher::report_name};

/// Whether a host is lost is found out afresh each time.
const LOST: &str = "lost";

pub struct Folder(PathBuf);

/// The hosts of the run that a folder holds.
pub fn hosts_in(folder: &Path) -> Vec<String> {
    let settings = fs::read_to_string(folder.join(SETTINGS_FILE)).unwrap_or_default();
    settings.lines().take(1).flat_map(|line| line.split(',')).map(str::to_owned).collect()
}

impl Folder {
    /// Takes a new or empty folder, or one that holds a run with the same settings. A retest may use only some of its hosts.
    pub fn open(options: &ClusterOptions) -> Result<Self, ClusterError> {
        let (path, hosts) = (&options.folder, options.hosts.iter().join(","));
        let tuning =
            Variables::shareable(&options.variables).iter().map(|(name, value)| format!("{name}={value}\n")).join("");
        let settings = format!("{}\n{tuning}", options.size);
        let is_part = |theirs: &str| {
            let theirs: HashSet<_> = theirs.split(',').collect();
            !options.retests.is_empty() && options.hosts.iter().all(|host| theirs.contains(host.as_str()))
        };
        let folder = Self(path.clone());
        let is_empty = fs::read_dir(path).map_or(true, |mut entries| entries.next().is_none());
        match fs::read_to_string(path.join(SETTINGS_FILE)).as_ref().map(|text| text.split_once('\n')) {
            Ok(Some((theirs, rest))) if rest == settings && (theirs == hosts || is_part(theirs)) => {}
            Ok(_) => return Err(ClusterError::Occupied(path.into(), "a run with other hosts or settings")),
            Err(_) if is_empty => folder.write_bytes(SETTINGS_FILE, format!("{hosts}\n{settings}").as_bytes())?,
            Err(_) => return Err(ClusterError::Occupied(path.into(), "other files")),
        }
        Ok(folder)
    }

    pub fn forget_losses(&self, hosts: &[Host]) -> Result<(), ClusterError> {
        let files = hosts.iter().map(|host| self.0.join(Self::lost_name(report_name(host).as_str())));
        files
            .filter(|file| file.exists())
            .try_for_each(|file| fs::remove_file(&file).map_err(|error| ClusterError::Unwritable(file, error)))
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.join(name).exists()
    }

    /// The names of the results that count. Each lies in the folder of its stage.
    pub fn results(&self) -> Vec<String> {
        let names = |path: PathBuf| {
            let entries = fs::read_dir(path).into_iter().flatten().flatten();
            entries.filter_map(|entry| entry.file_name().into_string().ok()).filter(|name| !name.starts_with('.'))
        };
        let in_stage = |stage: String| names(self.0.join(&stage)).map(move |file| format!("{stage}/{file}"));
        names(self.0.clone()).flat_map(in_stage).filter(|name| name.ends_with(".json")).sorted().collect()
    }

    pub fn make(&self, name: &str) -> Result<(), ClusterError> {
        fs::create_dir_all(self.0.join(name)).map_err(|error| ClusterError::Unwritable(self.0.join(name), error))
    }

    /// Moves a result to the same place below another folder.
    pub fn shift(&self, name: &str, below: &str) -> Result<(), ClusterError> {
        let target = self.0.join(below).join(name);
        let moved = fs::create_dir_all(target.parent().unwrap_or(&self.0))
            .and_then(|()| fs::rename(self.0.join(name), &target));
        moved.map_err(|error| ClusterError::Unwritable(target, error))
    }

    pub fn lost_name(host: &str) -> String {
        format!("{LOST}/{host}.json")
    }

    pub fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(self.0.join(name)).ok()?).ok()
    }

    pub fn write(&self, name: &str, value: &impl Serialize) -> Result<(), ClusterError> {
        let json =
            serde_json::to_vec_pretty(value).map_err(|error| ClusterError::Unwritable(name.into(), error.into()))?;
        self.write_bytes(name, &json)
    }

    pub fn record(&self, name: &str, entry: Entry) -> Result<(), ClusterError> {
        self.write(name, &ClusterRecord { version: ClusterRecord::VERSION, entry })
    }

    pub fn write_bytes(&self, name: &str, bytes: &[u8]) -> Result<(), ClusterError> {
        let (path, draft) = (self.0.join(name), self.0.join(format!(".{}.part", name.replace('/', "-"))));
        let write = || -> io::Result<()> {
            fs::create_dir_all(path.parent().unwrap_or(&self.0))?;
            fs::write(&draft, bytes)?;
            fs::rename(&draft, &path)
        };
        write().map_err(|error| ClusterError::Unwritable(path.clone(), error))
    }
}
