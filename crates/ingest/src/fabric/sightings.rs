//! What one run of one tool showed of a fabric, with nodes still as it named them.

use std::{collections::BTreeMap, sync::Arc};

use busbw_model::{
    HostName,
    fabric::{
        BitErrorLimits, CountForm, Excerpt, IbCounter, LinkSpeed, NodeKind, PlannedEnd, RemarkKind, Sweep, SwitchGroup,
    },
    machine::{Nic, PhysicalState, PortState},
};

use crate::reader::Line;

/// Lines are given by their places in `excerpt`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sightings {
    pub kind: MapKind,
    pub nodes: Vec<SeenNode>,
    pub links: Vec<SeenLink>,
    pub counts: Vec<SeenCount>,
    pub sweeps: Vec<SeenSweep>,
    pub details: Vec<(SeenPort, Nic)>,
    pub plan: Vec<([PlannedEnd; 2], u32)>,
    pub remarks: Vec<(RemarkKind, Option<SeenPort>, u32)>,
    pub limits: Vec<BitErrorLimits>,
    pub switches: Vec<SwitchGroup>,
    pub excerpt: Excerpt,
}

/// How much its links tell. The most telling comes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum MapKind {
    /// It lists each link that is up, and no other port.
    LinksUp,
    /// It lists each port with its state.
    Ports,
    /// It lists a host's neighbours on Ethernet.
    Neighbours,
    /// It mentions a link here and there.
    #[default]
    Mentions,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SeenNode {
    pub kind: NodeKind,
    /// Its own, then its port's.
    pub guids: [Option<u64>; 2],
    pub lid: Option<u16>,
    pub host: Option<HostName>,
    /// Empty if it has none.
    pub name: Arc<str>,
    /// The port that is meant, if it goes by a name and not by a number.
    pub label: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SeenPort {
    pub node: u32,
    pub number: u16,
}

/// A port, and its cable if it has one.
#[derive(Clone, Debug, PartialEq)]
pub struct SeenLink {
    pub near: SeenPort,
    pub far: Option<SeenPort>,
    pub speed: Option<LinkSpeed>,
    pub could_be: Option<LinkSpeed>,
    pub state: Option<PortState>,
    pub physical_state: Option<PhysicalState>,
    /// A cable's second line is not kept.
    pub line: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SeenCount {
    pub port: SeenPort,
    pub counter: IbCounter,
    pub form: CountForm,
    pub value: u64,
    pub sweep: u32,
    pub line: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SeenSweep {
    pub sweep: Sweep,
    /// The line that closes it.
    pub last_line: u32,
    /// The local adapter through which it asked: empty for the default one, `None` if the command is not shown.
    pub through: Option<String>,
    /// The most that a counter may be which it left out, where that is not 0. `None` means any value.
    pub unshown: BTreeMap<IbCounter, Option<u64>>,
}

impl Sightings {
    pub fn of_kind(kind: MapKind) -> Self {
        Self { kind, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.links.is_empty()
            && self.sweeps.is_empty()
            && self.details.is_empty()
            && self.plan.is_empty()
            && self.remarks.is_empty()
            && self.limits.is_empty()
            && self.switches.is_empty()
    }

    pub fn add_node(&mut self, node: SeenNode) -> u32 {
        self.nodes.push(node);
        self.nodes.len() as u32 - 1
    }

    pub fn quote(&mut self, line: &Line<'_>) -> u32 {
        self.excerpt.add(line.file, line.number, line.text)
    }
}

impl SeenLink {
    pub fn between(near: SeenPort, far: SeenPort) -> Self {
        Self { near, far: Some(far), speed: None, could_be: None, state: None, physical_state: None, line: None }
    }
}

impl SeenNode {
    pub fn named(kind: NodeKind, name: &str) -> Self {
        Self { kind, guids: [None; 2], lid: None, host: None, name: name.into(), label: None }
    }

    /// By its description, which is free text. `kind` may be unknown.
    pub fn described(kind: NodeKind, description: &str) -> Self {
        let description = description.trim_ascii();
        if let Some(name) = managed_switch(description) {
            return Self::named(NodeKind::Switch, &name);
        } else if kind == NodeKind::Switch {
            return Self::named(kind, description);
        } else if description.ends_with("Aggregation Node") || description.starts_with("MF0;") {
            return Self::named(NodeKind::Service, description);
        }
        match host_and_adapter(description).filter(|(_, adapter)| kind == NodeKind::Adapter || !adapter.is_empty()) {
            Some((host, adapter)) => Self { host: Some(HostName::new(host)), ..Self::named(kind, adapter) },
            None => Self::named(kind, description),
        }
    }

    /// A port that no subnet manager has served has the LID 0 or 65535.
    pub fn with_lid(self, lid: Option<u16>) -> Self {
        Self { lid: lid.filter(|lid| (1..0xc000).contains(lid)), ..self }
    }
}

/// `MF0;leaf02:MQM8700/U1` is `leaf02`, and a director's chip `MF0;core:MCS8500/L03/U1` is `core/L03/U1`.
fn managed_switch(description: &str) -> Option<String> {
    let (name, model) = description.strip_prefix("MF0;")?.rsplit_once(':')?;
    match model.split_once('/')?.1 {
        "U1" => Some(name.to_owned()),
        chip if chip.starts_with(['L', 'S', 'U']) => Some(format!("{name}/{chip}")),
        _ => None,
    }
}

/// rdma-ndd writes `gpu01 mlx5_0`, and OFED `gpu01 HCA-1`. The firmware's own text names the maker.
fn host_and_adapter(description: &str) -> Option<(&str, &str)> {
    const MAKERS: [&str; 8] =
        ["Mellanox", "ConnectX", "Connect-IB", "NVIDIA", "BlueField", "QLogic", "Intel", "Voltaire"];
    let mut words = description.split_ascii_whitespace();
    let (host, adapter, rest) = (words.next()?, words.next().unwrap_or_default(), words.next());
    let is_host = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    let is_adapter = adapter.is_empty() || adapter.bytes().any(|byte| byte.is_ascii_digit());
    let is_makers = || description.split(' ').any(|word| MAKERS.iter().any(|maker| word.starts_with(maker)));
    (is_host && is_adapter && rest.is_none_or(|rest| rest.starts_with('(')) && !is_makers()).then_some((host, adapter))
}
