//! Tells a typed command, with or without its prompt, from output and prose.

use std::sync::LazyLock;

use regex::Regex;

#[derive(Debug, PartialEq)]
pub struct Prompt<'a> {
    /// The host on which the command's output arose, where that can be told.
    pub host: Option<&'a str>,
    pub command: &'a str,
}

/// Programs whose output comes from other hosts than the one at the prompt.
const REMOTE: [&str; 9] = ["mpirun", "mpiexec", "srun", "sbatch", "horovodrun", "pdsh", "clush", "kubectl", "ansible"];
const PROGRAMS: [&str; 51] = [
    "nvidia-smi",
    "rocm-smi",
    "amd-smi",
    "lspci",
    "lstopo",
    "dmesg",
    "journalctl",
    "ibstat",
    "ibstatus",
    "ibv_devinfo",
    "ibdev2netdev",
    "ibnetdiscover",
    "iblinkinfo",
    "ibqueryerrors",
    "ibdiagnet",
    "mlnx_qos",
    "lldpctl",
    "dcgmi",
    "rdma",
    "show_gids",
    "perfquery",
    "mlxlink",
    "ethtool",
    "ib_write_bw",
    "ib_read_bw",
    "ib_send_bw",
    "env",
    "printenv",
    "lsmod",
    "ulimit",
    "df",
    "lscpu",
    "ldd",
    "ip",
    "cat",
    "grep",
    "python",
    "python3",
    "torchrun",
    "deepspeed",
    "accelerate",
    "vllm",
    "docker",
    "numactl",
    "taskset",
    "ssh",
    "pip",
    "dpkg",
    "systemctl",
    "nvbandwidth",
    "p2pBandwidthLatencyTest",
];
const SUBCOMMANDS: [&str; 14] = [
    "topo", "nvlink", "link", "addr", "a", "run", "exec", "serve", "launch", "freeze", "list", "status", "xgmi",
    "topology",
];

pub fn parse(line: &str) -> Option<Prompt<'_>> {
    let line = line.trim();
    let (host, command) = named_prompt(line).or_else(|| Some((None, unnamed_prompt(line)?)))?;
    let mut words = program_and_arguments(command);
    let host = match words.next() {
        Some("ssh") => words.next().filter(|word| !word.starts_with('-')).and_then(|word| word.rsplit('@').next()),
        Some(program) if REMOTE.contains(&program) => None,
        _ => host,
    };
    Some(Prompt { host, command })
}

pub fn names_host(line: &str) -> bool {
    named_prompt(line).is_some()
}

/// `user@host:~$ `, `[user@host dir]# `, `(venv) user@host dir % ` or `host:~ # `.
fn named_prompt(line: &str) -> Option<(Option<&str>, &str)> {
    static PROMPT: LazyLock<Regex> = LazyLock::new(|| {
        let host = "([0-9A-Za-z][0-9A-Za-z_.-]*)";
        let user_at_host = format!(r"\[?[0-9A-Za-z_.\\-]+@{host}(?::[^$#%>]*| [^ $#%]+ ?| ?)\]?");
        let pattern = format!(r"^(?:\([^ )]+\) ?)*(?:{user_at_host}[$#%]|{host}:[~/][^ $#]* ?[$#])(?: +(.*)|$)");
        Regex::new(&pattern).expect("a fixed pattern")
    });
    memchr::memchr3(b'$', b'#', b'%', line.as_bytes()).filter(|&at| at > 0)?;
    let parts = PROMPT.captures(line)?;
    let host = parts.get(1).or(parts.get(2)).map(|host| host.as_str());
    Some((host, parts.get(3).map_or("", |command| command.as_str())))
}

fn unnamed_prompt(line: &str) -> Option<&str> {
    match line.split_once(' ') {
        Some(("$" | "❯" | "~$" | "~#", command)) => Some(command.trim_start()),
        Some((shell, command)) if shell.starts_with("bash-") && shell.ends_with(['$', '#']) => Some(command),
        // These also start comments, tables and lists, so the command has to look like one.
        Some(("#" | "%" | "+", command)) => Some(command.trim_start()).filter(|command| is_command(command)),
        _ => Some(line).filter(|line| is_command(line)),
    }
}

/// Whether the text is a command, and not a sentence that starts with a program's name.
fn is_command(text: &str) -> bool {
    if !text.starts_with(|c: char| c.is_ascii_alphabetic() || matches!(c, '.' | '/' | '~' | '$')) {
        return false;
    }
    let mut words = program_and_arguments(text);
    let Some(program) = words.next() else { return text.ends_with('\\') };
    let is_known =
        PROGRAMS.contains(&program) || REMOTE.contains(&program) || program.contains("_perf") && text.contains(" -");
    let is_argument = |word: &str| {
        word.starts_with(['-', '/', '.', '|', '\\']) || word.ends_with(".py") || SUBCOMMANDS.contains(&word)
    };
    is_known && words.next().is_none_or(is_argument)
}

/// A command's words from its program's bare name on.
fn program_and_arguments(command: &str) -> impl Iterator<Item = &str> {
    let is_preamble = |word: &&str| {
        let is_name = |name: &str| name.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
        matches!(*word, "sudo" | "time" | "\\") || word.split_once('=').is_some_and(|(name, _)| is_name(name))
    };
    let mut words = command.split_ascii_whitespace().skip_while(is_preamble);
    words.next().and_then(|path| path.rsplit('/').next()).into_iter().chain(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prompts_of_common_shells_name_their_host() {
        for prompt in ["me@n1:~/a b$", "[root@n1 tests]#", "(base) me@n1:~$", "me@n1 ~ %", "n1:~ #"] {
            assert_eq!(
                parse(&format!("{prompt} ibstat")),
                Some(Prompt { host: Some("n1"), command: "ibstat" }),
                "{prompt}"
            );
        }
        assert_eq!(parse("me@login:~$ ssh root@n2 ibstat").unwrap().host, Some("n2"));
        assert_eq!(parse("me@login:~$ srun -N2 ibstat").unwrap().host, None);
    }

    #[test]
    fn a_sentence_is_no_command() {
        for text in
            ["mpirun detected that one failed", "NCCL_P2P_DISABLE=1 cures it", "# Using devices", "NCCL_ALGO=Ring"]
        {
            assert_eq!(parse(text), None, "{text}");
        }
        assert!(parse("NCCL_P2P_DISABLE=1 ./build/all_reduce_perf -g 2").is_some());
    }
}
