//! The checksums of the files that a report was made from.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
};

use anyhow::Context;
use busbw_model::Cluster;
use busbw_report::delivery::Checksums;
use hmac_sha256::Hash;
use itertools::Itertools;

/// Files of the only folder go by their names within it, so that the folder can be moved.
pub fn of(cluster: &Cluster, given: &[PathBuf], criteria: Option<&Path>) -> anyhow::Result<Checksums> {
    let folder = given.iter().exactly_one().ok().filter(|path| path.is_dir());
    // An input within an archive is covered by the archive.
    let read = cluster.inputs.iter().map(|input| &input.file).unique();
    let read = read.filter_map(|file| Path::new(file).ancestors().find(|path| path.is_file()));
    let named = read.chain(criteria.filter(|path| path.is_file())).map(|path| {
        (folder.and_then(|folder| path.strip_prefix(folder).ok()).unwrap_or(path).display().to_string(), path)
    });
    let with_digest = |(name, path): (String, &Path)| {
        anyhow::Ok((
            name,
            digest(path).with_context(|| format!("cannot read {} again, for its checksum", path.display()))?,
        ))
    };
    let files = named.sorted().dedup_by(|a, b| a.0 == b.0).map(with_digest).try_collect()?;
    let listed = Checksums { files, of_listing: String::new() };
    Ok(Checksums { of_listing: hex::encode(Hash::hash(listed.listing().as_bytes())), ..listed })
}

fn digest(path: &Path) -> io::Result<String> {
    let (mut file, mut hash) = (BufReader::with_capacity(1 << 16, File::open(path)?), Hash::new());
    while let bytes @ [_, ..] = file.fill_buf()? {
        hash.update(bytes);
        let length = bytes.len();
        file.consume(length);
    }
    Ok(hex::encode(hash.finalize()))
}
