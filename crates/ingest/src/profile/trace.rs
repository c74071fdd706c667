//! The outline of a trace of PyTorch's profiler: a few keys about the process, and the list of events.

use std::{io, io::Read, sync::Arc};

use busbw_model::{
    HostName,
    profile::{Profile, ProfiledGpu, Profiler},
};
use serde::{Deserialize, de::IgnoredAny};

use super::{
    events::{AnEvent, Events},
    groups::ConfiguredGroup,
    steps,
    stream::Stream,
};
use crate::{limits, printable, unpack::refusal};

#[derive(Default)]
struct Trace {
    distributed: Distributed,
    devices: Vec<Device>,
    host: Option<String>,
    events: Events,
    has_all_events: bool,
    flawed_events: usize,
}

#[derive(Default, Deserialize)]
struct Distributed {
    rank: Option<u32>,
    world_size: Option<u32>,
    #[serde(default)]
    pg_config: Vec<ConfiguredGroup>,
}

#[derive(Deserialize)]
struct Device {
    id: u32,
    name: String,
}

/// The profile, if the trace times any collective, and what kept a part of it from being read.
pub fn read(file: &Arc<str>, bytes: &mut dyn Read) -> (Vec<Profile>, Option<io::Error>) {
    let mut trace = Trace::default();
    let stopped = trace.read_keys(&mut Stream::new(bytes)).err();
    let flaws = trace.flawed_events;
    let flawed = (flaws > 0).then(|| refusal(format!("has damaged events ({flaws}), which were left out")));
    (trace.into_profile(file).into_iter().collect(), stopped.or(flawed))
}

impl Trace {
    fn read_keys(&mut self, stream: &mut Stream<'_>) -> io::Result<()> {
        let damaged = || refusal("is damaged, so only its start was used; copy it again, or profile again");
        stream.peek()?;
        stream.skip_byte();
        while stream.peek()? != b'}' {
            let is_read = match &*stream.value::<String>()?.ok_or_else(damaged)? {
                "traceEvents" if stream.peek()? == b'[' => self.read_events(stream).map(|()| true)?,
                "distributedInfo" => stream.value()?.map(|info| self.distributed = info).is_some(),
                "deviceProperties" => stream.value()?.map(|devices| self.devices = devices).is_some(),
                "host_name" => stream.value()?.map(|name| self.host = name).is_some(),
                _ => false,
            };
            if !is_read {
                stream.value::<IgnoredAny>()?.ok_or_else(damaged)?;
            }
        }
        Ok(())
    }

    /// The profiler does not escape every name, so a flawed event costs only itself.
    fn read_events(&mut self, stream: &mut Stream<'_>) -> io::Result<()> {
        stream.skip_byte();
        while stream.peek()? != b']' {
            if stream.with_value::<AnEvent, _>(|event| self.events.add(&event))?.is_none() {
                self.flawed_events += 1;
                stream.skip_to_object_with(b"\"ph\"")?;
            }
            if self.flawed_events > limits::FLAWED_EVENTS {
                return Err(refusal(format!("has over {} damaged events; profile again", limits::FLAWED_EVENTS)));
            }
            if self.events.groups.len() > limits::GROUPS_OF_RANK {
                return Err(refusal(format!("names over {} process groups", limits::GROUPS_OF_RANK)));
            }
            if self.events.len() > limits::TIMED_EVENTS {
                let limit = limits::TIMED_EVENTS;
                return Err(refusal(format!(
                    "has over {limit} kernels and launches, so only its start was used; profile fewer steps"
                )));
            }
        }
        stream.skip_byte();
        self.has_all_events = true;
        Ok(())
    }

    fn into_profile(mut self, file: &Arc<str>) -> Option<Profile> {
        let device = self.events.keep_busiest_device();
        let named = self.devices.iter().find(|it| Some(it.id) == device);
        let visible = self.devices.len() as u32;
        let (steps, calls) = steps::divide(&mut self.events, self.has_all_events);
        let Distributed { rank, world_size, pg_config } = self.distributed;
        let rank_count = world_size.filter(|&count| (1..=limits::RANKS).contains(&count));
        (!calls.is_empty()).then(|| Profile {
            profiler: Profiler::PyTorch,
            file: file.clone(),
            rank: rank.filter(|&rank| rank < rank_count.unwrap_or(limits::RANKS)),
            rank_count,
            host: self.host.map(|name| HostName::new(&printable(&name))),
            pid: self.events.pid,
            gpu: named.map(|it| ProfiledGpu { name: printable(&it.name), device: it.id, visible }),
            groups: self.events.groups.finish(&pg_config),
            steps,
            calls,
        })
    }
}
