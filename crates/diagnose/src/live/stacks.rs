//! Compares the stacks of the ranks' main threads.
//!
//! A victim blocks at its next synchronisation, which need not be the same line on every rank. So a stack that merely
//! differs accuses nobody: it must also be one in which no rank waits for a collective.

use std::collections::HashSet;

use busbw_model::{
    job::Job,
    recording::CodeLine,
    snapshot::{Frame, Snapshots, Stack, ThreadState},
};
use itertools::Itertools;

use super::{Fault, Sign, key};
use crate::finding::Confidence;

/// py-spy's text gives a file from its package on, so these are known by their first word.
#[rustfmt::skip]
const LIBRARIES: &[&str] = &[
    "torch", "numpy", "triton", "transformers", "accelerate", "datasets", "deepspeed", "lightning", "lightning_fabric",
    "pytorch_lightning", "huggingface_hub", "filelock", "fsspec", "botocore", "requests", "urllib3", "wandb", "tqdm", "ray",
    "threading", "queue", "selectors", "socket", "ssl", "subprocess", "multiprocessing", "concurrent", "asyncio", "http",
    "urllib", "logging", "contextlib", "runpy", "importlib", "shutil", "pathlib", "pickle", "zipfile", "gzip", "json",
];

const COLLECTIVES: [&str; 8] =
    ["all_reduce", "all_gather", "all_to_all", "reduce", "broadcast", "barrier", "gather", "scatter"];

/// The innermost frame of the user's own.
pub fn own_code(stack: &Stack) -> Option<CodeLine> {
    let is_own = |frame: &&Frame| {
        let package = frame.file.split('/').next().unwrap_or_default().trim_end_matches(".py");
        frame.file.ends_with(".py") && !CodeLine::is_installed(&frame.file) && !LIBRARIES.contains(&package)
    };
    let frame = stack.frames.iter().find(is_own)?;
    Some(CodeLine { file: frame.file.clone(), line: frame.line?, function: frame.function.clone() })
}

pub fn odd(job: &Job) -> Option<Fault<'_>> {
    let all = looks(&job.snapshots);
    let on_host: HashSet<_> =
        job.snapshots.watched_processes().filter(|it| !it.uses_gpu).map(|it| key(&it.origin)).collect();
    // Native code may be a wait for the GPU, as in `.item()`.
    let may_wait = |stack: &Stack| {
        is_in_wait(stack) || stack.state == ThreadState::InNativeCode && !on_host.contains(&key(&stack.origin))
    };
    let places = all.iter().map(|looks| python(looks[looks.len() - 1])).counts();
    let is_usual = |stack: &Stack| places.get(&python(stack)).is_some_and(|&count| 2 * count > all.len());
    let (others, outside): (Vec<_>, Vec<_>) =
        all.iter().partition(|looks| looks.iter().any(|stack| may_wait(stack) || is_usual(stack)));
    if !others.iter().all(|looks| looks.iter().map(|it| python(it)).all_equal()) {
        return None;
    }
    let [others, outside] =
        [others, outside].map(|it| it.into_iter().map(|looks| looks[looks.len() - 1]).collect_vec());
    let fault = |sign, confidence, stacks: Vec<_>| {
        Fault::of(sign, confidence, stacks.into_iter().map(|stack: &Stack| (&stack.origin, &stack.source)))
    };
    if outside.is_empty() {
        let odd = others.iter().copied().filter(|stack| !is_usual(stack)).exactly_one().ok()?;
        // Ranks of which there is no stack may be what that one waits for.
        let is_whole = job.rank_count.value().is_some_and(|count| count as usize == all.len());
        let confidence = if is_whole { Confidence::Likely } else { Confidence::Possible };
        return fault(Sign::InOtherCall, confidence, vec![odd])
            .filter(|_| others.iter().all(|it| is_in_collective(it)));
    }
    let is_outnumbered =
        outside.len() < others.len() || outside.len() == others.len() && others.iter().all(|it| is_in_wait(it));
    let sign =
        if outside.iter().all(|it| it.state == ThreadState::InPython) { Sign::InPython } else { Sign::Elsewhere };
    // A few calls hold the GIL while they wait for the GPU, and rank 0 alone often makes one to log a value.
    let may_be_logging = |it: &&Stack| it.origin.rank == Some(0) && !on_host.contains(&key(&it.origin));
    let is_doubtful = sign == Sign::InPython && outside.iter().all(may_be_logging);
    fault(sign, if is_doubtful { Confidence::Possible } else { Confidence::Likely }, outside).filter(|_| is_outnumbered)
}

/// The stacks of each process, in the order in which they were taken.
fn looks(seen: &Snapshots) -> Vec<Vec<&Stack>> {
    let (named, nameless): (Vec<_>, Vec<_>) =
        seen.stacks.iter().partition(|it| it.origin.pid.or(it.origin.rank).is_some());
    let by_process = named.into_iter().into_group_map_by(|stack| key(&stack.origin));
    let in_order = by_process.into_iter().sorted_by_key(|(key, _)| *key).map(|(_, looks)| looks);
    in_order.chain(nameless.into_iter().map(|stack| vec![stack])).collect()
}

/// Native frames move about within one wait.
fn python(stack: &Stack) -> Vec<&Frame> {
    stack.frames.iter().filter(|frame| frame.file.ends_with(".py")).collect()
}

fn is_in_wait(stack: &Stack) -> bool {
    python(stack).first().is_some_and(|Frame { file, function, .. }| {
        file.contains("torch/distributed/") && !file.contains("/checkpoint/")
            || file.contains("torch/nn/parallel/")
            || file.contains("torch/cuda/") && function.ends_with("synchronize")
            || file.contains("torch/autograd/") && function.ends_with("backward")
    })
}

fn is_in_collective(stack: &Stack) -> bool {
    python(stack).first().is_some_and(|frame| {
        frame.file.ends_with("distributed_c10d.py") && COLLECTIVES.iter().any(|name| frame.function.starts_with(name))
    })
}
