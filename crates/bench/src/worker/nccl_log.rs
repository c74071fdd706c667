//! Follows NCCL's log during the smoke test, to learn what it chose for each operation.

use std::{
    collections::BTreeSet,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex::Regex;

/// Releases before 2.27 print these by number (NCCL, src/include/plugin/nccl_tuner.h).
const ALGORITHMS: [&str; 7] = ["Tree", "Ring", "CollNetDirect", "CollNetChain", "NVLS", "NVLSTree", "PAT"];
const PROTOCOLS: [&str; 3] = ["LL", "LL128", "Simple"];

#[derive(Default)]
pub(super) struct NcclLog {
    path: Option<PathBuf>,
    file: Option<File>,
    /// The transports of the connections made so far.
    pub transports: BTreeSet<String>,
}

impl NcclLog {
    pub fn new(path: Option<&Path>) -> Self {
        Self { path: path.map(Path::to_owned), ..Self::default() }
    }

    /// Reads what was added since the last call, and returns the last algorithm and protocol in it.
    pub fn read_on(&mut self) -> Option<(String, String)> {
        if self.file.is_none() {
            self.file = File::open(self.path.as_ref()?).ok();
        }
        let mut bytes = Vec::new();
        self.file.as_mut()?.read_to_end(&mut bytes).ok()?;
        self.take_in(&String::from_utf8_lossy(&bytes))
    }

    fn take_in(&mut self, text: &str) -> Option<(String, String)> {
        // A plugin's name may hold a space, as in `NET/AWS Libfabric/0/GDRDMA`.
        static TRANSPORT: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r" via ((?:P2P|SHM|NET|COLLNET)(?:/[A-Za-z]\w*)?)(?:.*(/GDRDMA))?").expect("valid pattern")
        });
        static CHOICE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"Bytes -> Algo (\w+) proto (\w+)").expect("valid pattern"));
        let names =
            TRANSPORT.captures_iter(text).map(|it| format!("{}{}", &it[1], it.get(2).map_or("", |it| it.as_str())));
        self.transports.extend(names);
        let choice = CHOICE.captures_iter(text).last()?;
        Some((spelled(&choice[1], &ALGORITHMS), spelled(&choice[2], &PROTOCOLS)))
    }
}

/// The name as `NCCL_ALGO` and `NCCL_PROTO` spell it.
fn spelled(logged: &str, names: &[&str]) -> String {
    let by_number = logged.parse().ok().and_then(|number: usize| names.get(number));
    let by_name = || names.iter().find(|name| name.eq_ignore_ascii_case(&logged.replace('_', "")));
    by_number.or_else(by_name).copied().unwrap_or(logged).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_and_new_releases_are_understood() {
        let mut log = NcclLog::default();
        let old = log.take_in(
            "n:1:1 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM/read\n\
             n:1:1 [0] NCCL INFO Channel 00/0 : 8[0] -> 0[0] [receive] via NET/IB/0/GDRDMA\n\
             n:1:1 [0] NCCL INFO Channel 01/1 : 8[0] -> 0[0] [receive] via NET/Socket/0/Shared\n\
             n:1:1 [0] NCCL INFO Channel 02/0 : 1[1] -> 8[0] [send] via NET/AWS Libfabric/0(0)/GDRDMA/Shared\n\
             n:1:1 [0] NCCL INFO 1024 Bytes -> Algo 1 proto 0 time 6.6\n",
        );
        let new =
            log.take_in("n:1:1 [0] NCCL INFO AllReduce: 8 Bytes -> Algo NVLS_TREE proto SIMPLE channel{Lo..Hi}={0..0}");
        assert_eq!([old, new], [Some(("Ring".into(), "LL".into())), Some(("NVLSTree".into(), "Simple".into()))]);
        assert_eq!(Vec::from_iter(&log.transports), ["NET/AWS/GDRDMA", "NET/IB/GDRDMA", "NET/Socket", "P2P/CUMEM"]);
    }
}
