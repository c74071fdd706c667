//! A contract's limits, as docs/acceptance.md describes their file.

use std::{collections::BTreeMap, fmt::Display};

use busbw_model::{
    Bandwidth, Bytes, HostName, LineRate, Micros, Source,
    criteria::{Criteria, Delivery, Item, LinkKind, Part, RunShape, Software, Term, WantedVersion},
    hostlist, parse_duration,
};
use itertools::Itertools;
use serde::Deserialize;
use toml::{Spanned, Value};

use crate::{
    reader::{Evidence, Found},
    settings_file::{SettingsError, SettingsReader, Text},
};

const MARKER: &str = "busbw_criteria";
const VERSION: u32 = 1;
const MOST_LINES: usize = 5000;

/// The items that need no criteria. One that does is waived by leaving it out.
const WAIVABLE: [(&str, Item); 10] = [
    ("data", Item::Data),
    ("alike", Item::Alike),
    ("doctor", Item::Doctor),
    ("alone", Item::Alone),
    ("pairs", Item::Pairs),
    ("rdma", Item::Rdma),
    ("ports", Item::Ports),
    ("fabric", Item::Fabric),
    ("predicted", Item::Predicted),
    ("scaling", Item::Scaling),
];

type Key<T> = Option<Spanned<T>>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    #[serde(rename = "busbw_criteria")]
    _version: u32,
    delivery: DeliveryTable,
    nodes: Nodes,
    hardware: Hardware,
    versions: Versions,
    bandwidth: Vec<RunLimit>,
    latency: Vec<RunLimit>,
    errors: Errors,
    burn_in: BurnIn,
    waive: BTreeMap<String, Spanned<String>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct DeliveryTable {
    site: Option<String>,
    customer: Option<String>,
    operator: Option<String>,
    /// A text, or TOML's own date.
    date: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Nodes {
    names: Key<String>,
    count: Key<u32>,
    max_spread_percent: Key<f64>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Hardware {
    gpu: Key<String>,
    gpus: Key<u32>,
    cpu: Key<String>,
    ports: Key<u32>,
    port_gbps: Key<f64>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Versions {
    driver: Key<String>,
    nccl: Key<String>,
    kernel: Key<String>,
    bios: Key<String>,
    gpu_firmware: Key<String>,
    adapter_firmware: Key<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RunLimit {
    collective: Spanned<String>,
    nodes: Spanned<u32>,
    gpus_per_node: Key<u32>,
    /// `"1G"`, or a number of bytes.
    size: Key<Value>,
    min_busbw_gbs: Key<f64>,
    max_time_us: Key<f64>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Errors {
    max_port: Key<u64>,
    max_pcie: Key<u64>,
    max_gpu_link: Key<u64>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct BurnIn {
    time: Key<String>,
    max_celsius: Key<u32>,
}

struct Terms<'a> {
    text: Text<'a>,
    list: Vec<(Term, Source)>,
}

pub(crate) fn reader() -> SettingsReader {
    SettingsReader::new(MARKER, |name, content| {
        let criteria = Some(Box::new(parse(name, content)?));
        Ok(Found { format: "criteria", evidence: Evidence { criteria, ..Evidence::default() } })
    })
}

pub fn parse(name: &str, content: &str) -> Result<Criteria, SettingsError> {
    let text = Text { name, content };
    if let Some((end, _)) = content.match_indices('\n').nth(MOST_LINES) {
        return Err(text.error(end..end, format!("a criteria file has at most {MOST_LINES} lines")));
    }
    let file: File = text.parse(MARKER, VERSION, &format!("a criteria file starts with `{MARKER} = {VERSION}`"))?;
    let mut terms = Terms { text, list: Vec::new() };
    terms.add_nodes(&file)?;
    terms.add_versions(&file.versions)?;
    terms.add_runs(&file)?;
    terms.add_endurance(&file)?;
    terms.list.sort_by_key(|(_, source)| source.line);
    let waiver = |(name, reason): (&String, &Spanned<String>)| {
        let known = || format!("{name} cannot be waived; these can: {}", WAIVABLE.iter().map(|it| it.0).join(", "));
        let item = WAIVABLE.iter().find(|(own, _)| own == name).ok_or_else(known).map(|it| it.1);
        item.and_then(|item| Ok((item, filled(reason.get_ref())?))).map_err(|why| text.error(reason.span(), why))
    };
    let DeliveryTable { site, customer, operator, date } = file.delivery;
    Ok(Criteria {
        delivery: Delivery { site, customer, operator, date: date.as_ref().map(as_text) },
        terms: terms.list,
        waivers: file.waive.iter().map(waiver).try_collect()?,
    })
}

impl Terms<'_> {
    fn check<T, Checked>(
        &self,
        key: &Spanned<T>,
        check: impl FnOnce(&T) -> Result<Checked, String>,
    ) -> Result<Checked, SettingsError> {
        check(key.get_ref()).map_err(|why| self.text.error(key.span(), why))
    }

    fn add<T>(&mut self, key: &Key<T>, term: impl FnOnce(&T) -> Result<Term, String>) -> Result<(), SettingsError> {
        if let Some(key) = key {
            self.list.push((self.check(key, term)?, self.text.source(key.span())));
        }
        Ok(())
    }

    fn add_nodes(&mut self, File { nodes, hardware, .. }: &File) -> Result<(), SettingsError> {
        self.add(&nodes.names, |list| {
            let names = hostlist::expand(&filled(list)?).map_err(in_words)?;
            Ok(Term::NodeNames(names.iter().unique().map(|name| HostName::new(name)).collect()))
        })?;
        self.add(&nodes.count, |count| positive(count).map(Term::NodeCount))?;
        self.add(&nodes.max_spread_percent, |percent| match positive(percent)? {
            ..100.0 => Ok(Term::Spread(percent / 100.0)),
            _ => Err("give a percentage below 100".into()),
        })?;
        self.add(&hardware.gpu, |model| Ok(Term::Part(Part::Gpu, filled(model)?)))?;
        self.add(&hardware.cpu, |model| Ok(Term::Part(Part::Cpu, filled(model)?)))?;
        self.add(&hardware.gpus, |count| positive(count).map(Term::GpuCount))?;
        let with_ports = |rate: &f64| hardware.ports.as_ref().ok_or("give `ports` too".to_owned()).and(positive(rate));
        let rate = hardware.port_gbps.as_ref().map(|rate| self.check(rate, with_ports)).transpose()?;
        self.add(&hardware.ports, |count| Ok(Term::Ports(positive(count)?, rate.map(LineRate))))
    }

    fn add_versions(&mut self, versions: &Versions) -> Result<(), SettingsError> {
        let keys = [
            (Software::Driver, &versions.driver),
            (Software::Nccl, &versions.nccl),
            (Software::Kernel, &versions.kernel),
            (Software::Bios, &versions.bios),
            (Software::GpuFirmware, &versions.gpu_firmware),
            (Software::AdapterFirmware, &versions.adapter_firmware),
        ];
        keys.into_iter().try_for_each(|(software, key)| {
            self.add(key, |text| {
                let least = text.trim().strip_prefix(">=");
                let version = least.unwrap_or(text).trim().to_owned();
                if !version.starts_with(char::is_alphanumeric) || version.contains(['*', '<', '>', '=']) {
                    return Err("give a version such as \"570.86\", or \">= 570.86\"".into());
                }
                let wanted = if least.is_some() { WantedVersion::AtLeast } else { WantedVersion::StartingWith };
                Ok(Term::Version(software, wanted(version)))
            })
        })
    }

    fn add_runs(&mut self, file: &File) -> Result<(), SettingsError> {
        for limit in &file.bandwidth {
            let shape =
                self.shape(limit, limit.min_busbw_gbs.is_some() && limit.max_time_us.is_none(), "min_busbw_gbs")?;
            self.add(&limit.min_busbw_gbs, |least| Ok(Term::Bandwidth(shape, Bandwidth(positive(least)?))))?;
        }
        for limit in &file.latency {
            let is_whole = limit.max_time_us.is_some() && limit.size.is_some() && limit.min_busbw_gbs.is_none();
            let shape = self.shape(limit, is_whole, "size and max_time_us")?;
            self.add(&limit.max_time_us, |most| Ok(Term::Latency(shape, Micros(positive(most)?))))?;
        }
        Ok(())
    }

    fn shape(&self, limit: &RunLimit, is_whole: bool, needed: &str) -> Result<RunShape, SettingsError> {
        if !is_whole {
            return Err(self
                .text
                .error(limit.collective.span(), format!("this table takes {needed}, and no other limit")));
        }
        let size = |size: &Value| match as_text(size).parse().map_err(in_words)? {
            size if (Bytes(1)..=Bytes::gib(1024)).contains(&size) => Ok(size),
            _ => Err("give a size from 1 byte to 1 TiB".to_owned()),
        };
        Ok(RunShape {
            collective: self.check(&limit.collective, |name| name.parse().map_err(in_words))?,
            nodes: self.check(&limit.nodes, positive)?,
            gpus_per_node: limit.gpus_per_node.as_ref().map(|gpus| self.check(gpus, positive)).transpose()?,
            size: limit.size.as_ref().map(|given| self.check(given, size)).transpose()?,
        })
    }

    fn add_endurance(&mut self, File { errors, burn_in, .. }: &File) -> Result<(), SettingsError> {
        self.add(&errors.max_port, |&most| Ok(Term::Errors(LinkKind::Port, most)))?;
        self.add(&errors.max_pcie, |&most| Ok(Term::Errors(LinkKind::Pcie, most)))?;
        self.add(&errors.max_gpu_link, |&most| Ok(Term::Errors(LinkKind::GpuLink, most)))?;
        self.add(&burn_in.time, |text| {
            parse_duration(text).and_then(|time| positive(&time.as_secs_f64()).and(Ok(Term::BurnIn(time))))
        })?;
        self.add(&burn_in.max_celsius, |most| Ok(Term::Celsius(positive(most)?.try_into().map_err(in_words)?)))
    }
}

fn positive<T: Copy + Into<f64>>(number: &T) -> Result<T, String> {
    let value: f64 = (*number).into();
    if value > 0.0 && value.is_finite() { Ok(*number) } else { Err("give a number above 0".into()) }
}

fn filled(text: &str) -> Result<String, String> {
    Some(text.trim().to_owned()).filter(|text| text.contains(char::is_alphanumeric)).ok_or("it is empty".into())
}

fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Datetime(date) => date.to_string(),
        other => other.to_string(),
    }
}

fn in_words(error: impl Display) -> String {
    error.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: &str = "[[bandwidth]]\ncollective = \"all-reduce\"\nnodes = 2\n";

    #[test]
    fn each_term_keeps_its_line() {
        let text = format!(
            "busbw_criteria = 1\n{LIMIT}min_busbw_gbs = 20\n[delivery]\ndate = 2027-01-05\n[versions]\nnccl = \">=2.27\""
        );
        let criteria = parse("contract.toml", &text.replace('\n', "\r\n")).unwrap();
        let lines = criteria.terms.iter().map(|(term, source)| (term.item(), source.line)).collect_vec();
        assert_eq!(lines, [(Item::Bandwidth, Some(5)), (Item::Versions, Some(9))]);
        assert_eq!(criteria.delivery.date.unwrap(), "2027-01-05");
    }

    #[test]
    fn a_bad_file_is_refused_with_its_line() {
        for (body, line, words) in [
            (&*format!("{LIMIT}min_busbw = 20"), 5, "unknown field `min_busbw`"),
            (&format!("{LIMIT}min_busbw_gbs = -1"), 5, "above 0"),
            (&format!("{LIMIT}min_busbw_gbs = nan"), 5, "above 0"),
            (&format!("{LIMIT}min_busbw_gbs = \"20\""), 5, "invalid type"),
            (LIMIT, 3, "takes min_busbw_gbs"),
            (&format!("{}min_busbw_gbs = 1", LIMIT.replace("reduce", "sum")), 3, "a collective"),
            ("[nodes]\nnames = \"n[1-\"", 3, "host list"),
            ("[hardware]\nport_gbps = 400", 3, "`ports` too"),
            ("[versions]\ndriver = \"< 600\"", 3, "give a version"),
            ("[burn_in]\ntime = \"long\"", 3, "give a time"),
            ("[waive]\nruns = \"no time\"", 3, "cannot be waived"),
            ("[waive]\nrdma = \"\"", 3, "empty"),
            ("[bandwith]", 2, "unknown field"),
        ] {
            let error = parse("c.toml", &format!("busbw_criteria = 1\n{body}")).unwrap_err();
            assert!(error.line == line && error.message.contains(words), "{body}: {error}");
        }
        assert!(parse("c.toml", LIMIT).unwrap_err().message.contains("starts with"));
        assert!(parse("c.toml", "busbw_criteria = 2\nnew = 1").unwrap_err().message.contains("upgrade"));
    }
}
