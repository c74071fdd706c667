//! Listing and reading small files, where one that is missing or unreadable is no error.

use std::fs;
use std::path::{Path, PathBuf};

/// The paths below `base` that match `pattern`, in order.
pub fn expand(base: &Path, pattern: &str) -> Vec<PathBuf> {
    let pattern = Path::new(&glob::Pattern::escape(&base.to_string_lossy())).join(pattern);
    glob::glob(&pattern.to_string_lossy()).into_iter().flatten().flatten().collect()
}

pub fn read_text(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).trim_end().to_owned())
}

/// The number in a name such as `node1` or `cpu12`.
pub fn trailing_number(path: &Path) -> Option<u32> {
    path.file_name()?.to_str()?.trim_start_matches(char::is_alphabetic).parse().ok()
}
