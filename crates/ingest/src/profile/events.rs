//! Keeps the few events of a trace that time steps, kernels and collectives.

use std::borrow::Cow;

use busbw_model::{Bytes, Collective};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    groups::{CallArguments, Groups},
    stream::Borrowing,
};

/// Most events are of no use, so their fields are parsed only once the category is known.
#[derive(Deserialize)]
pub struct Event<'a> {
    #[serde(default, borrow)]
    cat: Cow<'a, str>,
    #[serde(default, borrow)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    pid: Option<&'a RawValue>,
    #[serde(borrow)]
    ts: Option<&'a RawValue>,
    #[serde(borrow)]
    dur: Option<&'a RawValue>,
    #[serde(borrow)]
    args: Option<&'a RawValue>,
}

pub struct AnEvent;

impl Borrowing for AnEvent {
    type Value<'a> = Event<'a>;
}

#[derive(Default, Deserialize)]
struct Origin {
    /// Ties a kernel to its launch.
    correlation: Option<u64>,
    device: Option<u32>,
}

/// In microseconds, by the host's clock.
#[derive(Clone, Copy)]
pub struct Interval {
    pub start: f64,
    pub end: f64,
}

pub struct Call {
    pub interval: Interval,
    pub correlation: Option<u64>,
    /// `None` for a call that the host carries out.
    pub device: Option<u32>,
    pub group: u32,
    /// `None` for a kernel that serves sends, receives and all-to-all alike.
    pub collective: Option<Collective>,
    pub peer: Option<u32>,
    pub size: Option<Bytes>,
}

#[derive(Default)]
pub struct Events {
    pub pid: Option<u32>,
    pub steps: Vec<(u32, Interval)>,
    /// When each step of an optimizer ended.
    pub updates: Vec<f64>,
    /// Kernels and copies other than collectives, each with its device.
    pub work: Vec<(u32, Interval)>,
    /// When the host launched the kernel of each correlation number.
    pub launches: Vec<(u64, f64)>,
    pub calls: Vec<Call>,
    pub groups: Groups,
    /// Whether the host asked for a send or a receive.
    pub has_sends: bool,
}

impl Events {
    pub fn len(&self) -> usize {
        self.steps.len() + self.updates.len() + self.work.len() + self.launches.len() + self.calls.len()
    }

    /// The categories in capitals are those of PyTorch 1.
    pub fn add(&mut self, event: &Event<'_>) {
        match &*event.cat {
            "kernel" | "Kernel" | "gpu_memcpy" | "Memcpy" | "gpu_memset" | "Memset" => self.add_kernel(event),
            "cuda_runtime" | "cuda_driver" | "Runtime" if event.name.contains("Launch") => self.add_launch(event),
            "user_annotation" | "cpu_op" | "Operator" => self.add_annotation(event),
            _ => None,
        };
    }

    /// A process may touch several GPUs. Its own is the one on which most of its collectives ran.
    pub fn keep_busiest_device(&mut self) -> Option<u32> {
        let counts = self.calls.iter().filter_map(|call| call.device).counts();
        let of_calls = counts.into_iter().max_by_key(|&(device, count)| (count, device)).map(|(device, _)| device);
        let own = of_calls.or(self.work.first().map(|&(device, _)| device))?;
        self.work.retain(|&(device, _)| device == own);
        self.calls.retain(|call| call.device.is_none_or(|device| device == own));
        Some(own)
    }

    fn add_kernel(&mut self, event: &Event<'_>) -> Option<()> {
        let interval = event.interval()?;
        let name = event.name.trim_start_matches("void ");
        if !["nccl", "rccl", "mscclKernel"].iter().any(|library| name.starts_with(library)) {
            self.work.push((parse(event.pid)?, interval));
            return Some(());
        }
        let origin: Origin = parse(event.args).unwrap_or_default();
        let arguments: CallArguments<'_> = parse(event.args).unwrap_or_default();
        let by_kernel = || collective_of(name).filter(|&kind| kind != Collective::Sendrecv);
        self.calls.push(Call {
            interval,
            correlation: origin.correlation,
            device: Some(parse(event.pid).or(origin.device)?),
            group: self.groups.position(&arguments, false),
            collective: arguments.operation.as_deref().and_then(collective_of).or_else(by_kernel),
            peer: arguments.peer(),
            size: arguments.size(),
        });
        Some(())
    }

    fn add_launch(&mut self, event: &Event<'_>) -> Option<()> {
        self.launches.push((parse::<Origin>(event.args)?.correlation?, event.interval()?.start));
        Some(())
    }

    fn add_annotation(&mut self, event: &Event<'_>) -> Option<()> {
        if let Some(number) = event.name.strip_prefix("ProfilerStep#") {
            self.steps.push((number.parse().ok()?, event.interval()?));
        } else if event.name.starts_with("Optimizer.step#") {
            self.updates.push(event.interval()?.end);
        } else if let Some(operation) = event.name.strip_prefix("nccl:") {
            self.has_sends |= collective_of(operation) == Some(Collective::Sendrecv);
        } else {
            let collective = Some(collective_of(event.name.strip_prefix("gloo:")?)?);
            let (interval, group) = (event.interval()?, self.groups.position(&CallArguments::default(), true));
            self.calls.push(Call {
                interval,
                correlation: None,
                device: None,
                group,
                collective,
                peer: None,
                size: None,
            });
        }
        self.pid = self.pid.or_else(|| parse(event.pid));
        Some(())
    }
}

impl Event<'_> {
    fn interval(&self) -> Option<Interval> {
        /// Over 30,000 years, which keeps every sum finite.
        const LATEST: f64 = 1e18;
        let time = |raw: Option<&RawValue>| raw?.get().parse().ok().filter(|time| (0.0..LATEST).contains(time));
        let start: f64 = time(self.ts)?;
        Some(Interval { start, end: start + time(self.dur)? })
    }
}

fn parse<'a, T: Deserialize<'a>>(raw: Option<&'a RawValue>) -> Option<T> {
    serde_json::from_str(raw?.get()).ok()
}

fn collective_of(name: &str) -> Option<Collective> {
    // A kernel's arguments follow its name.
    Collective::of_operation(name.split(['(', '<']).next()?)
}
