//! Environment variables that steer GPUs and collectives.

use std::{borrow::Cow, collections::BTreeMap, sync::LazyLock};

use regex::Regex;

use crate::{Conflicts, Fact, Merge, Source, secrets};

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

impl Variables {
    /// Whether a variable may be stored and shown.
    pub fn is_relevant(name: &str) -> bool {
        // A space before the `=` in nccl.conf becomes part of the name, which is a slip worth reporting.
        PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            && name.trim_end().bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
            && !secrets::is_secret_name(name.trim_end())
    }

    /// What may be stored of an environment.
    pub fn shareable<'a>(variables: impl IntoIterator<Item = (&'a String, &'a String)>) -> BTreeMap<String, String> {
        let relevant = variables.into_iter().filter(|(name, _)| Self::is_relevant(name));
        relevant.map(|(name, value)| (name.clone(), Self::shareable_value(value).into_owned())).collect()
    }

    /// A value without a password, and without a comment, command or second assignment that was taken for part of it.
    pub fn shareable_value(value: &str) -> Cow<'_, str> {
        static END: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"[ \t]*(?:[#\n]|&&|\|\||;[ \t]|;$|[ \t;,&|][A-Za-z_][0-9A-Za-z_]*=)")
                .expect("the pattern is valid")
        });
        secrets::mask(&value[..END.find(value).map_or(value.len(), |end| end.start())])
    }

    /// The value with which `text` begins, where no quotes say how far it reaches: as a rule, one word.
    pub fn unquoted_value(name: &str, text: &str) -> String {
        const SPACED_NETWORK: &str = "AWS Libfabric";
        let text = Self::shareable_value(text);
        let text = text.trim_start();
        if name == "NCCL_NET" && text.starts_with(SPACED_NETWORK) {
            return SPACED_NETWORK.to_owned();
        }
        // These take a list such as `ring;allreduce:tree`.
        let is_list = matches!(name, "NCCL_ALGO" | "NCCL_PROTO" | "HSA_CU_MASK");
        let mut parts = text.split([' ', '\t', '&', '|']).next().unwrap_or_default().split(';');
        let first = parts.next();
        first.into_iter().chain(parts.take_while(|part| is_list && part.contains(':'))).collect::<Vec<_>>().join(";")
    }

    /// Records a variable, replacing an earlier value; unrelated ones are dropped.
    pub fn set(&mut self, name: &str, value: &str, source: &Source) {
        if !Self::is_relevant(name) {
            return;
        }
        let kept = Self::shareable_value(value);
        // What the value has lost must not come back in the quote.
        let source = if kept == value {
            source.clone()
        } else {
            Source::new(source.file.clone(), source.line, &format!("{name}={kept}"))
        };
        self.0.insert(name.to_owned(), Fact::new(kept.into_owned(), &source));
    }

    pub fn count(&self) -> usize {
        self.0.len()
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
        for name in ["NCCL_BUFFSIZE", "HF_TOKEN", "NCCL_API_TOKEN", "FI_APIKEY", "UCX_AUTH", "HOME"] {
            variables.set(name, "8M", &Source::default());
        }
        assert_eq!(variables.iter().map(|(name, ..)| name).collect::<Vec<_>>(), ["NCCL_BUFFSIZE"]);
        assert_eq!(variables.number("NCCL_BUFFSIZE"), Some(8));
    }

    #[test]
    fn a_value_and_its_quote_lose_what_is_no_part_of_the_setting() {
        for (value, kept) in [
            ("1 # hush", "1"),
            ("1; run hush", "1"),
            ("a,b,OTHER=hush", "a,b"),
            ("https://sam:hush@example.org/a", "https://***@example.org/a"),
            ("^=mlx5_0:1,mlx5_1", "^=mlx5_0:1,mlx5_1"),
            ("0=1G,1=2G", "0=1G,1=2G"),
            ("/my files/a;b", "/my files/a;b"),
        ] {
            let mut variables = Variables::default();
            variables.set("NCCL_X", value, &Source::new("env", None, &format!("NCCL_X={value}")));
            let (_, value, source) = variables.iter().next().unwrap();
            assert_eq!((value, &*source.text), (kept, &*format!("NCCL_X={kept}")));
        }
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
