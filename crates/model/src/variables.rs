//! Environment variables that steer GPUs and collectives.

use std::collections::BTreeMap;

use crate::{Conflicts, Fact, Merge, Source};

/// GPU-related variables only: a whole environment holds people's tokens.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Variables(BTreeMap<String, Fact<String>>);

const PREFIXES: [&str; 16] = [
    "NCCL_",
    "RCCL_",
    "TORCH_NCCL_",
    "CUDA_",
    "NVIDIA_VISIBLE_",
    "NVIDIA_DRIVER_",
    "HIP_",
    "HSA_",
    "ROCR_",
    "GPU_DEVICE_",
    "GPU_MAX_",
    "FI_",
    "OFI_NCCL_",
    "UCX_",
    "GLOO_SOCKET_",
    "MELLANOX_VISIBLE_",
];
const SECRET_WORDS: [&str; 6] = ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "CREDENTIAL", "_KEY"];

impl Variables {
    /// Whether a variable may be stored and shown.
    pub fn is_relevant(name: &str) -> bool {
        PREFIXES.iter().any(|prefix| name.starts_with(prefix)) && !SECRET_WORDS.iter().any(|word| name.contains(word))
    }

    /// Records a variable, replacing an earlier value; unrelated ones are dropped.
    pub fn set(&mut self, name: &str, value: &str, source: &Source) {
        if Self::is_relevant(name) {
            self.0.insert(name.to_owned(), Fact::new(value.to_owned(), source));
        }
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.get().map(String::as_str)
    }

    pub fn source(&self, name: &str) -> Option<&Source> {
        self.0.get(name)?.source()
    }

    /// The number that NCCL would read: leading digits, so `8M` is 8.
    pub fn number(&self, name: &str) -> Option<i64> {
        let text = self.get(name)?.trim();
        let digits = text.trim_start_matches('-').trim_start_matches(|c: char| c.is_ascii_digit());
        text[..text.len() - digits.len()].parse().ok()
    }

    /// Whether a switch is set to something other than 0.
    pub fn is_on(&self, name: &str) -> bool {
        self.number(name).is_some_and(|number| number != 0)
    }

    /// Whether a list such as `NCCL_IB_HCA` lets a device through, as an unset one does.
    pub fn selects(&self, name: &str, device: &str) -> bool {
        self.get(name).is_none_or(|list| list_selects(list, device))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str, &Source)> {
        self.0.iter().filter_map(|(name, fact)| fact.with_source().map(|(value, source)| (&**name, &**value, source)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// These variables, with `others` filling in what is not set here.
    pub fn over(&self, others: &Self) -> Self {
        Self(others.0.iter().chain(&self.0).map(|(name, fact)| (name.clone(), fact.clone())).collect())
    }
}

/// NCCL's lists hold prefixes; `=` makes them exact and `^` excludes them.
pub(crate) fn list_selects(list: &str, device: &str) -> bool {
    let (excludes, list) = list.strip_prefix('^').map_or((false, list), |rest| (true, rest));
    let (exact, list) = list.strip_prefix('=').map_or((false, list), |rest| (true, rest));
    let mut entries =
        list.split(',').filter_map(|entry| entry.split(':').next()).filter(|it| !it.is_empty()).peekable();
    let matches = |entry| if exact { device == entry } else { device.starts_with(entry) };
    excludes != (entries.peek().is_none() || entries.any(matches))
}

impl Merge for Variables {
    /// A paste often shows several runs with different settings, so that is no conflict.
    fn merge(&mut self, other: Self, _: &mut Conflicts) {
        *self = self.over(&other);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_gpu_variables_are_kept() {
        let mut variables = Variables::default();
        for name in ["NCCL_BUFFSIZE", "HF_TOKEN", "NCCL_API_TOKEN", "HOME"] {
            variables.set(name, "8M", &Source::default());
        }
        assert_eq!(variables.iter().map(|(name, ..)| name).collect::<Vec<_>>(), ["NCCL_BUFFSIZE"]);
        assert_eq!(variables.number("NCCL_BUFFSIZE"), Some(8));
    }

    #[test]
    fn lists_hold_prefixes_unless_they_say_otherwise() {
        let selects = |list| {
            let mut variables = Variables::default();
            variables.set("NCCL_IB_HCA", list, &Source::default());
            variables.selects("NCCL_IB_HCA", "mlx5_10")
        };
        assert_eq!(["mlx5_1:1", "=mlx5_1:1,mlx5_2", "^=mlx5_1", "^mlx4,mlx5"].map(selects), [true, false, true, false]);
        assert_eq!(["mlx5_2,", "^mlx5_2,", ""].map(selects), [false, true, true], "NCCL skips empty entries");
    }
}
