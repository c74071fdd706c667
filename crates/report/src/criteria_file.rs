//! Drafts a criteria file, which docs/acceptance.md describes, from a machine and its prediction.

use busbw_model::{Bytes, Collective, Machine};
use busbw_predict::{Scenario, prediction::Predictor};
use itertools::Itertools;
use toml::Value;

const LARGE: Bytes = Bytes::gib(1);
const SMALL: Bytes = Bytes::kib(16);

/// `on` gives the job on so many nodes. `names` is their host list.
pub fn draft(machine: &Machine, count: u32, names: Option<&str>, on: impl Fn(u32) -> Option<Scenario>) -> String {
    let ports = machine.nics.iter().filter(|nic| nic.is_rdma() && nic.is_usable()).collect_vec();
    let slowest_port = ports.iter().filter_map(|nic| nic.rate.value()).map(|rate| rate.0).reduce(f64::min);
    let gpu = machine.gpus.iter().filter_map(|gpu| gpu.model()).all_equal_value().ok();
    let at_least = |version: Option<&String>| version.map(|version| format!(">= {version}").into());
    let firmware = machine.gpus.iter().filter_map(|gpu| gpu.vbios.get()).all_equal_value().ok();
    let adapters = ports.iter().filter_map(|nic| nic.firmware.get()).all_equal_value().ok();
    let mut blocks = vec![
        "# A draft. Agree on each limit before the test; a line that starts with # does not count.\nbusbw_criteria = 1\n".to_owned(),
        table("delivery", ["site", "customer", "operator"].map(|key| (key, None, "\"\""))),
        table("nodes", [
            ("names", names.map(Value::from), "\"gpu[01-16]\""),
            ("count", Some(count.into()), ""),
            ("max_spread_percent", (count > 1).then(|| 10.into()), "10"),
        ]),
        table("hardware", [
            ("gpu", gpu.map(Value::from), "\"H100\""),
            ("gpus", Some((machine.gpus.len() as u32).into()), ""),
            ("ports", (!ports.is_empty()).then(|| (ports.len() as u32).into()), "8"),
            ("port_gbps", slowest_port.map(Value::from), "400"),
        ]),
        table("versions", [
            ("driver", at_least(machine.software.driver.get()), "\">= 570.86\""),
            ("nccl", None, "\">= 2.27\""),
            ("gpu_firmware", firmware.map(|it| it.as_str().into()), "\"96.00.99\""),
            ("adapter_firmware", at_least(adapters), "\">= 28.39\""),
        ]),
    ];
    for nodes in [1, 2, count].into_iter().filter(|&nodes| nodes <= count).unique() {
        match on(nodes).and_then(|scenario| Predictor::new(&scenario).ok()) {
            Some(predictor) if nodes == 1 || slowest_port.is_some() => blocks.extend(limits(&predictor, nodes)),
            Some(_) => blocks
                .push(format!("# No limit on {nodes} nodes, since the description has no RDMA port with its rate.\n")),
            None => {}
        }
    }
    let has_links = machine.gpus.iter().any(|gpu| !gpu.ports.is_empty());
    blocks.extend([
        table(
            "errors",
            [
                ("max_port", (!ports.is_empty()).then(|| 0.into()), "0"),
                ("max_pcie", None, "0"),
                ("max_gpu_link", has_links.then(|| 0.into()), "0"),
            ],
        ),
        table("burn_in", [("time", Some("4h".into()), ""), ("max_celsius", None, "85")]),
        table("waive", [("scaling", None, "\"the reason\"")]),
    ]);
    blocks.join("\n")
}

/// Each key with its value, or else as a comment with an example.
fn table<const KEYS: usize>(name: &str, keys: [(&str, Option<Value>, &str); KEYS]) -> String {
    let lines = keys.map(|(key, value, example)| {
        value.map_or(format!("# {key} = {example}\n"), |value| format!("{key} = {value}\n"))
    });
    format!("[{name}]\n{}", lines.concat())
}

/// Each limit is the prediction's floor, which no sound machine of this kind is known to miss.
fn limits(predictor: &Predictor, nodes: u32) -> Vec<String> {
    let collectives: &[_] = if nodes == 1 {
        &[Collective::AllReduce, Collective::AllGather, Collective::ReduceScatter]
    } else {
        &[Collective::AllReduce]
    };
    let keys = |collective: Collective, size: Bytes| {
        format!("collective = \"{collective}\"\nnodes = {nodes}\nsize = \"{size}\"\n")
    };
    let bandwidth = collectives.iter().map(|&collective| {
        let it = predictor.at(collective, LARGE);
        let (keys, least) = (keys(collective, LARGE), (it.floor.0 * 10.0).floor().max(1.0) / 10.0);
        format!(
            "# Predicted: {}, usually {} to {}.\n[[bandwidth]]\n{keys}min_busbw_gbs = {least:.1}\n",
            it.busbw,
            it.low.figure(),
            it.high.figure()
        )
    });
    let small = predictor.at(Collective::AllReduce, SMALL);
    let latency = format!(
        "# Predicted: {:.0} us.\n[[latency]]\n{}max_time_us = {:.0}\n",
        small.time.0,
        keys(Collective::AllReduce, SMALL),
        small.longest_time.0.ceil()
    );
    bandwidth.chain((nodes <= 2).then_some(latency)).collect()
}
