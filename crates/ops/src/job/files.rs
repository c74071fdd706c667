//! The files that one node gives, on their way from there into the job's folder.

use std::{
    fs::{self, DirBuilder},
    io::{self, Read, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::Serialize;

use super::{EARLIER, JobError};

/// What a file that came from another node may unpack to.
const LARGEST: u64 = 256 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct File {
    name: String,
    /// It is, or may begin with, the output of another run.
    is_earlier: bool,
    bytes: Vec<u8>,
}

impl File {
    /// Names come from a job's variables and from other nodes, so nothing is left that could lead out of the folder.
    pub fn new(name: &str, bytes: impl Into<Vec<u8>>) -> Self {
        Self { name: plain(name), is_earlier: false, bytes: bytes.into() }
    }

    pub fn json(name: &str, value: &impl Serialize) -> Self {
        Self::new(name, serde_json::to_string_pretty(value).unwrap_or_default() + "\n")
    }

    pub fn earlier_if(self, is_earlier: bool) -> Self {
        Self { is_earlier, ..self }
    }

    /// A launcher carries lines of text, and a site's prologue may add some of its own.
    pub fn to_line(&self) -> io::Result<String> {
        let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
        packer.write_all(&self.bytes)?;
        Ok(format!("file {} {} {}\n", self.name, self.is_earlier, hex::encode(packer.finish()?)))
    }

    pub fn of_line(line: &str) -> Option<Self> {
        let [name, is_earlier, digits] = line.strip_prefix("file ")?.split(' ').collect::<Vec<_>>().try_into().ok()?;
        let mut bytes = Vec::new();
        GzDecoder::new(&*hex::decode(digits).ok()?).take(LARGEST).read_to_end(&mut bytes).ok()?;
        Some(Self::new(name, bytes).earlier_if(is_earlier.parse().ok()?))
    }
}

fn plain(name: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    let name: String =
        name.trim_start_matches('.').chars().take(200).map(|c| if is_plain(c) { c } else { '_' }).collect();
    if name.is_empty() { "_".to_owned() } else { name }
}

/// It is made with its first file, and for its owner alone.
pub struct Folder(PathBuf);

impl Folder {
    pub fn at(path: &Path) -> Result<Self, JobError> {
        match fs::read_dir(path).map(|mut entries| entries.next().is_some()) {
            Ok(true) => Err(JobError::Occupied(path.into())),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(JobError::Unwritable(path.into(), error)),
            _ => Ok(Self(path.into())),
        }
    }

    pub fn add_node(&self, host: &str, files: Vec<File>) -> Result<(), JobError> {
        files.iter().try_for_each(|file| write(self.0.join(plain(host)), file))
    }

    pub fn add(&self, file: &File) -> Result<(), JobError> {
        write(self.0.clone(), file)
    }
}

fn write(mut folder: PathBuf, file: &File) -> Result<(), JobError> {
    folder.extend(file.is_earlier.then_some(EARLIER));
    let path = folder.join(&file.name);
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    made.and_then(|()| fs::write(&path, &file.bytes)).map_err(|error| JobError::Unwritable(path, error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_crosses_as_one_line_and_its_name_stays_inside_the_folder() {
        let file = File::new("a b", *b"\x80\n\0").earlier_if(true);
        let line = file.to_line().unwrap();
        assert_eq!(File::of_line(line.trim_end()), Some(file));
        assert_eq!(File::of_line(line.trim_end().replace("a_b", "../x").as_str()).unwrap().name, "_x");
        assert_eq!(File::of_line(&line[..line.len() - 9]), None);
    }
}
