//! Tells whether a file that could not be used may hold a fault, or is merely no tool's output.
//!
//! Names never decide how a file is read. They only weigh one in which nothing was recognised.

use busbw_model::ProblemKind;

use crate::text::pattern;

/// How an input came to be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Given {
    ByName,
    InFolder,
}

/// What a file's name says that it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Named {
    /// A log, a dump or a trace.
    Log,
    ErrorStream,
    SystemLog,
    /// A document, a script or a configuration. It is read, since it may quote a tool or set a variable.
    Text,
    /// A picture, a checkpoint or a program, which need not be opened.
    Data,
    Nothing,
}

#[rustfmt::skip]
const DATA: &[&str] = &[
    "png", "jpg", "jpeg", "gif", "bmp", "webp", "tif", "tiff", "ico", "svg", "mp3", "mp4", "wav", "flac", "mov", "webm",
    "pdf", "docx", "pptx", "xlsx", "odt", "ttf", "woff", "woff2",
    "pt", "pth", "ckpt", "distcp", "safetensors", "gguf", "onnx", "keras", "h5", "npy", "npz", "parquet", "arrow",
    "tfrecord", "so", "o", "a", "pyc", "whl", "jar", "deb", "rpm", "sif", "sqsh", "swp",
];

#[rustfmt::skip]
const TEXT: &[&str] = &[
    "md", "rst", "tex", "css", "sh", "bash", "sbatch", "slurm", "pbs", "py", "c", "cc", "cpp", "cu", "cuh", "h", "hpp",
    "rs", "go", "js", "cmake", "mk", "patch", "diff", "yaml", "yml", "toml", "ini", "cfg", "conf", "lock", "service",
];

impl Named {
    pub fn of(path: &str) -> Self {
        let name = path.rsplit('/').next().unwrap_or(path).to_ascii_lowercase();
        let name = pattern!(r"(?:\.(?:gz|xz|zstd?|bz2|lz4|old|bak)|[.-][0-9]+)+$").replace(&name, "");
        let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
        let is_text = pattern!(r"^(?:readme|licen[cs]e|copying|changelog|makefile|dockerfile|requirements)\b");
        let is_log = pattern!(
            r"\.(?:out|o[0-9]+|nsys-rep|qdrep)$|^core$|(?:^|[^a-z])(?:logs?|stdout|traces?|dumps?|coredump)(?:[^a-z]|$)"
        );
        if DATA.contains(&extension) || name.contains(".tfevents") {
            Self::Data
        } else if TEXT.contains(&extension) || is_text.is_match(&name) {
            Self::Text
        } else if pattern!(r"\.(?:err|e[0-9]+)$|stderr").is_match(&name) {
            Self::ErrorStream
        } else if pattern!(r"dmesg|journal|syslog|^messages$|^kern\.log$").is_match(&name) {
            Self::SystemLog
        } else if is_log.is_match(&name) {
            Self::Log
        } else {
            Self::Nothing
        }
    }

    pub fn is_log(self) -> bool {
        matches!(self, Self::Log | Self::ErrorStream | Self::SystemLog)
    }

    /// For a file whose content is out of reach.
    pub fn kind_if_closed(self) -> ProblemKind {
        kind(!matches!(self, Self::Text | Self::Data))
    }
}

/// For an archive that busbw cannot open.
pub fn archive(given: Given, named: Named) -> ProblemKind {
    kind(given == Given::ByName || named.kind_if_closed() == ProblemKind::Unread)
}

/// PyTorch's checkpoints are zips that start with `data.pkl`.
pub fn is_checkpoint(head: &[u8]) -> bool {
    memchr::memmem::find(&head[..head.len().min(256)], b"/data.pkl").is_some()
}

pub fn binary(given: Given, named: Named, head: &[u8]) -> ProblemKind {
    kind(given == Given::ByName || named.is_log() || is_job_record(&String::from_utf8_lossy(head)))
}

/// Whether a file starts as a flight recorder's dump or a profiler's trace does.
fn is_job_record(head: &str) -> bool {
    pattern!(r"pg_config|pg_status|collective_seq_id|profiling_name|traceEvents|deviceProperties").is_match(head)
}

fn kind(may_hold_fault: bool) -> ProblemKind {
    if may_hold_fault { ProblemKind::Unread } else { ProblemKind::Stray }
}

/// What the lines of a text show about it, in case no reader knows any of them.
pub struct Signs {
    named: Named,
    is_job_record: bool,
    is_tool_document: bool,
    is_script: bool,
    is_json: bool,
    lines: u32,
    stamped: u32,
    of_system: u32,
    has_job_words: bool,
    mentions_trouble: bool,
    system_failed: bool,
}

impl Signs {
    /// The lines by which the form of a text is judged.
    const SAMPLE: u32 = 200;

    pub fn new(named: Named, head: &[u8]) -> Self {
        let head = String::from_utf8_lossy(head);
        let of_tool =
            pattern!(r"<(?:system|nvidia_smi_log|topology|graphs)\b|busbw_|nccl|nvbandwidth|Operational Info");
        Self {
            named,
            is_job_record: is_job_record(&head),
            is_tool_document: named != Named::Text && of_tool.is_match(&head),
            is_script: head.starts_with("#!"),
            is_json: head.trim_start().starts_with(['{', '[']),
            lines: 0,
            stamped: 0,
            of_system: 0,
            has_job_words: false,
            mentions_trouble: false,
            system_failed: false,
        }
    }

    pub fn line(&mut self, text: &str) {
        // Whatever marks a log's line stands near its start, and a document may be one very long line.
        let text = busbw_model::first_bytes(text, 400);
        let is_sampled = self.lines < Self::SAMPLE;
        if is_sampled {
            let of_system = pattern!(
                r"^(?:<[0-9]+>)?\[ *[0-9]+\.[0-9]{6}\]|^\[\w{3} \w{3} [ 0-9]+ [0-9:]{8} [0-9]{4}\] |^-- (?:Logs begin|Journal begins|No entries|Boot |Reboot)|^(?:\w{3} [ 0-9]{2} [0-9:.]+|[0-9-]{10}T\S+) \S+ (?:kernel|[\w@./()-]+(?:\[[0-9]+\])?): "
            );
            let of_job = pattern!(
                r"[NR]CCL (?:INFO|WARN)|\balgbw\b|\[rank ?[0-9]+\]|Traceback \(most|\b(?:srun|slurmstepd|mpirun): "
            );
            self.lines += 1;
            self.has_job_words |= of_job.is_match(text);
            self.of_system += u32::from(of_system.is_match(text));
            self.stamped += u32::from(pattern!(r"^[^{,]{0,40}[0-9]{2}:[0-9]{2}:[0-9]{2}").is_match(text));
        }
        if !self.mentions_trouble && (is_sampled || self.named == Named::ErrorStream) {
            let trouble = pattern!(
                r"(?i-u)error\b|exception\b|\b(?:fail(?:ed|ure|s)?|fatal|traceback|killed|terminated|abort(?:ed)?|segmentation|timed out|cancelled|refused|denied|not found|no such|unable to|cannot|[nr]ccl (?:info|warn)|busbw|algbw)\b"
            );
            self.mentions_trouble = trouble.is_match(text);
        }
        if !self.system_failed && (is_sampled || self.is_system_log()) {
            let failure =
                pattern!(r"Kernel panic|Out of memory|oom-kill|(?:soft|hard) (?:lockup|LOCKUP)|blocked for more than");
            self.system_failed = failure.is_match(text);
        }
    }

    pub fn has_system_failed(&self) -> bool {
        self.system_failed && self.is_system_log()
    }

    /// Whether it is a system's log or an error stream, read to its end, that tells of nothing.
    pub fn is_quiet(&self) -> bool {
        match self.is_system_log() {
            true => !self.system_failed,
            false => matches!(self.named, Named::ErrorStream | Named::SystemLog) && !self.mentions_trouble,
        }
    }

    pub fn kind(&self, given: Given) -> ProblemKind {
        let reads_as_log =
            self.is_job_record || self.is_system_log() || self.stamped * 2 > self.lines || self.has_job_words;
        let is_other_text = self.named == Named::Text || self.is_script;
        let is_log = !is_other_text && (self.named.is_log() || reads_as_log);
        kind(given == Given::ByName || is_log)
    }

    /// For a text with a document that is broken or too large, which one of the tools may have written.
    pub fn kind_if_refused(&self, given: Given) -> ProblemKind {
        self.kind(given).min(kind(self.is_tool_document))
    }

    /// For a text that is past a limit, as a vocabulary in one line of JSON often is.
    pub fn kind_if_stopped(&self, given: Given) -> ProblemKind {
        self.kind_if_refused(given).min(kind(!self.is_json && self.named != Named::Text))
    }

    fn is_system_log(&self) -> bool {
        self.of_system * 2 > self.lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_seen_through_rotation_and_packing() {
        for (names, named) in [
            ("a/run.log.2.gz slurm-7.out job.o41 nccl_trace_rank_0 core.77 rank0.pt.trace.json", Named::Log),
            ("slurm-7.err job.e41 stderr.txt", Named::ErrorStream),
            ("dmesg.txt kern.log.1 messages-20260101", Named::SystemLog),
            ("README LICENSE.txt log.py nccl.conf", Named::Text),
            ("trace.png rank0.pt libx.so.2 events.out.tfevents.1.node", Named::Data),
            ("catalog.json node7.tar.xz notes.txt logs/topology", Named::Nothing),
        ] {
            names.split(' ').for_each(|name| assert_eq!(Named::of(name), named, "{name}"));
        }
    }
}
