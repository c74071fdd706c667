//! Removes the quoting, launcher tags and time stamps in front of a line.

use std::{borrow::Cow, sync::LazyLock};

use regex::Regex;

use crate::text::compile;

/// A line without its prefixes.
#[derive(Debug, PartialEq)]
pub struct Stripped<'a> {
    pub text: &'a str,
    /// The host that syslog, pdsh or kubectl put in front.
    pub host: Option<&'a str>,
}

const CLOCK: &str = r"\d\d:\d\d:\d\d(?:[.,]\d+)?";
const MPI_TAG: &str = r"\[\d+,\d+\] ?<std(?:out|err)>: ?";

/// Prefixes that can be nothing else.
static TAG: LazyLock<Regex> = LazyLock::new(|| {
    let tags = [
        MPI_TAG,
        // torchrun and PyTorch
        r"\[(?:rank|default)\d+\]: ?",
        // Ray and vLLM
        r"\([\w.-]+ (?:rank=\d+ )?pid=\d+(?:, ip=[\w.:]+)?\) ?",
        // dmesg, dmesg -r, dmesg -x and /dev/kmsg
        r"(?:<\d>)?\[ *\+?\d+\.\d{3,9}(?: *< *\d+\.\d+>)?\] ?",
        r"kern *: *[a-z]+ *: ",
        r"\d,\d+,\d+,[-c+][^; ]*;",
        r"kernel: ",
        // dmesg -T, dmesg -H, NCCL's own stamps and those of most loggers
        &format!(r"\[(?:[A-Z][a-z]{{2}} +){{1,2}}\d+ (?:\d{{4}} )?{CLOCK}(?: \d{{4}})?\] ?"),
        r"\[[A-Z][a-z]{2} ?\d+ \d\d:\d\d\] ",
        &format!(r"\[(?:\d{{4}}-\d\d-\d\d[T ])?{CLOCK}(?:Z|[-+]\d\d:?\d\d)?\] ?"),
        // mpirun --timestamp-output
        &format!(r"(?:[A-Z][a-z]{{2}} +){{2}}\d+ {CLOCK} \d{{4}}(?:{MPI_TAG}|<std(?:out|err)>:)"),
    ];
    compile(&format!("^(?:{})", tags.join("|")))
});

/// A stamp that syslog follows with a host and a program, and container runtimes with a stream.
static STAMP: LazyLock<Regex> = LazyLock::new(|| {
    let date = r"(?:\d{4}-\d\d-\d\d[T ]|[A-Z][a-z]{2} +\d+ )";
    compile(&format!(r"^{date}{CLOCK}(?:Z|[-+]\d\d:?\d\d)?(?: std(?:out|err) [FP])?(?: |$)"))
});

pub fn strip(line: &str) -> Stripped<'_> {
    let mut stripped = Stripped { text: line, host: None };
    let (mut may_have_rank, mut may_have_host) = (true, true);
    loop {
        let text = stripped.text;
        let unindented = text.trim_start();
        if let Some(rest) = unindented.strip_prefix('>') {
            stripped.text = rest.strip_prefix(' ').unwrap_or(rest);
        } else if let Some(tag) = TAG.find(unindented) {
            stripped.text = &unindented[tag.end()..];
            // What follows a kernel's stamp is a driver's name, not a host's.
            may_have_host &= tag.as_str().contains(['(', '<']) || tag.as_str().trim_end().ends_with("]:");
        } else if let Some(stamp) = STAMP.find(unindented) {
            stripped.text = &unindented[stamp.end()..];
            may_have_host = false;
            if let Some((host, rest)) = syslog_host(stripped.text) {
                stripped = Stripped { text: rest, host: Some(host) };
            }
        } else if let Some(rest) = after_rank(unindented).filter(|_| may_have_rank) {
            (stripped.text, may_have_rank) = (rest, false);
        } else if let Some((host, rest)) = host_label(unindented).filter(|_| may_have_host) {
            (stripped, may_have_host) = (Stripped { text: rest, host: Some(host) }, false);
        } else {
            return stripped;
        }
    }
}

/// Whether a text starts with a prefix that can be nothing else.
pub fn starts_with_tag(text: &str) -> bool {
    TAG.is_match(text)
}

/// The line without the tags that mpirun puts before each piece of a row.
pub fn without_inner_tags(text: &str) -> Cow<'_, str> {
    static INNER: LazyLock<Regex> = LazyLock::new(|| compile(MPI_TAG));
    if text.contains("<std") { INNER.replace_all(text, " ") } else { text.into() }
}

/// What follows srun's `3: ` or MPICH's `[3] `.
fn after_rank(text: &str) -> Option<&str> {
    let (opened, closer) = text.strip_prefix('[').map_or((text, ":"), |rest| (rest, "]"));
    let after_digits = opened.trim_start_matches(|c: char| c.is_ascii_digit());
    let label = &opened[..opened.len() - after_digits.len()];
    let rest = after_digits.strip_prefix(closer).filter(|_| (1..=6).contains(&label.len()))?;
    let rest = if rest.is_empty() { rest } else { rest.strip_prefix(' ')? };
    let is_byte = |word: &str| word.len() == 2 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_hex_dump = closer == ":" && label.len() > 1 && !rest.is_empty() && rest.split(' ').all(is_byte);
    let is_switch_port = closer == "]" && rest.trim_start().starts_with('"');
    (!is_hex_dump && !is_switch_port).then_some(rest)
}

/// Splits `node7 kernel: text` or `node7 program[12]: text` after the host.
fn syslog_host(text: &str) -> Option<(&str, &str)> {
    let (host, rest) = text.split_once(' ')?;
    let program = rest.split(' ').next()?;
    let is_syslog = program == "kernel:" || program.ends_with("]:") && !program.starts_with('[');
    (is_syslog && !host.contains(':')).then_some((host, rest))
}

/// Splits off the `node7: ` of pdsh, the `worker-1 | ` of Compose or the `[pod/name/container] ` of kubectl.
fn host_label(text: &str) -> Option<(&str, &str)> {
    /// Names with a digit that start the lines of tools and of the kernel.
    const DEVICES: [&str; 22] = [
        "eth", "en", "ib", "bond", "br", "docker", "veth", "virbr", "wl", "hsn", "mlx", "nvme", "nvidia", "nvswitch",
        "card", "pci", "md", "dm-", "cxi", "hfi", "inet", "rdma",
    ];
    if let Some(path) = text.strip_prefix("[pod/") {
        let (path, rest) = path.split_once("] ")?;
        return Some((path.split('/').next()?, rest));
    }
    let after = text.trim_start_matches(|c: char| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.'));
    let host = &text[..text.len() - after.len()];
    let rest =
        after.strip_prefix(": ").or_else(|| after.trim_start().strip_prefix("| ")).or((after == ":").then_some(""))?;
    let is_host = host.starts_with(|c: char| c.is_ascii_lowercase())
        && host.contains(|c: char| c.is_ascii_digit() || c == '-')
        && !host.bytes().all(|byte| byte.is_ascii_hexdigit())
        && (host.contains(|c: char| c.is_ascii_digit()) || host.starts_with("node") || host.starts_with("host"))
        && !host.ends_with(".py")
        && !host.ends_with(".sh")
        && !DEVICES.iter().any(|device| host.starts_with(device));
    is_host.then_some((host, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefixes_go_and_the_indent_stays() {
        for prefix in [
            "> > ",
            "[1,13]<stdout>:",
            " 4: ",
            "[4] ",
            "3: [rank3]: ",
            "[default0]:",
            "(RayWorkerWrapper pid=77, ip=192.0.2.1) ",
            "2026-01-02T03:04:05.123456789Z stdout F ",
            "[2026-01-02 03:04:05] ",
            "<6>[    2.608284] ",
            "[Sun Feb 23 16:24:18 2025] ",
            "kern  :warn  : 2025-01-21T04:41:44,283302+00:00 ",
            "6,3964,206764307,-;",
        ] {
            assert_eq!(
                strip(&format!("{prefix}\tState: Up")),
                Stripped { text: "\tState: Up", host: None },
                "{prefix}"
            );
        }
    }

    #[test]
    fn some_prefixes_name_the_host() {
        for prefix in ["gpu7: ", "gpu7  | ", "[pod/gpu7/main] ", "Nov 15 10:59:09 gpu7 kernel: [ 13.545636] "] {
            assert_eq!(
                strip(&format!("{prefix}NVRM: x")),
                Stripped { text: "NVRM: x", host: Some("gpu7") },
                "{prefix}"
            );
        }
    }

    #[test]
    fn lines_that_only_look_prefixed_are_left_alone() {
        for text in ["10: 00 00 0c f3", "a0: 00 1f", "[1]  \"H-00\"[1]", "ib0: flags=4163", "LnkSta: x", "41:00.0 3D"] {
            assert_eq!(strip(text), Stripped { text, host: None });
        }
    }
}
