//! `lldpctl` and `lldpcli show neighbors`, as text, key and value, or JSON: the switch port behind each interface.

use busbw_model::{
    Fact, Source,
    machine::{Neighbour, Nic},
};
use serde_json::Value;

use super::{interface, on_host};
use crate::reader::{Claim, Found, Json, Line, Reader, claim};

#[derive(Default)]
pub struct Neighbours(Vec<Entry>);

#[derive(Default)]
struct Entry {
    interface: String,
    name: String,
    /// The kind of the port's id, the id, and the port's description.
    port: [String; 3],
    source: Source,
}

impl Reader for Neighbours {
    fn read(&mut self, line: &Line<'_>) -> Claim {
        let text = line.text.trim();
        claim(match text.strip_prefix("lldp.") {
            Some(pair) => self.pair(pair, line),
            None => self.plain(text, line),
        })
    }

    fn finish(self: Box<Self>) -> Vec<Found> {
        on_host("lldpctl", self.0.into_iter().map(Entry::into_port))
    }
}

impl Neighbours {
    /// `eth0.chassis.name=leaf01`. An interface's name may hold a dot.
    fn pair(&mut self, pair: &str, line: &Line<'_>) -> Option<()> {
        let (path, value) = pair.split_once('=')?;
        let Some(at) = [".via", ".chassis.", ".port."].iter().find_map(|part| path.find(part)) else { return Some(()) };
        let (name, key) = (&path[..at], &path[at + 1..]);
        if key == "via" || self.0.last().is_none_or(|last| last.interface != name) {
            self.0.push(Entry { interface: name.to_owned(), source: line.source(), ..Entry::default() });
        }
        let entry = self.0.last_mut()?;
        match key.split_once('.').unwrap_or_default() {
            ("chassis", "name") => (entry.name, entry.source) = (value.to_owned(), line.source()),
            ("port", "descr") => entry.port[2] = value.to_owned(),
            ("port", kind @ ("ifname" | "ifalias" | "local" | "mac")) => {
                entry.port[..2].clone_from_slice(&[kind.to_owned(), value.to_owned()]);
            }
            _ => {}
        }
        Some(())
    }

    /// `Interface: eth0, via: LLDP, RID: 1`, then `SysName: leaf01` and `PortID: ifname swp3`.
    fn plain(&mut self, text: &str, line: &Line<'_>) -> Option<()> {
        if let Some(rest) = text.strip_prefix("Interface:") {
            let name = rest.split_once(", via: ")?.0.trim().to_owned();
            self.0.push(Entry { interface: name, source: line.source(), ..Entry::default() });
            return Some(());
        }
        let entry = self.0.last_mut()?;
        let (key, value) = text.split_once(':').map(|(key, value)| (key, value.trim()))?;
        let (kind, id) = value.split_once(' ').unwrap_or_default();
        match key {
            "SysName" => (entry.name, entry.source) = (value.to_owned(), line.source()),
            "PortID" => entry.port[..2].clone_from_slice(&[kind.to_owned(), id.to_owned()]),
            "PortDescr" => entry.port[2] = value.to_owned(),
            // A switch's description names its Linux, which is not this host's.
            "SysDescr" | "ChassisID" | "MgmtIP" | "MgmtIface" | "Capability" => {}
            _ => return None,
        }
        Some(())
    }
}

/// `-f json` has names as keys and leaves out lists of one; `-f json0` has every value in a list.
pub fn read_json(json: &Json<'_>) -> Option<Found> {
    fn each(value: &Value) -> &[Value] {
        value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
    }
    fn first(value: &Value) -> &Value {
        each(value).first().unwrap_or(&Value::Null)
    }
    fn text(value: &Value) -> String {
        first(value).as_str().or(first(value)["value"].as_str()).unwrap_or_default().to_owned()
    }
    /// Each member with its name, or the thing itself if it has the given key.
    fn named<'a>(value: &'a Value, key: &str) -> Vec<(String, &'a Value)> {
        match value.as_object() {
            Some(members) if !members.contains_key(key) => {
                members.iter().map(|(name, it)| (name.clone(), it)).collect()
            }
            _ => vec![(text(&value["name"]), value)],
        }
    }
    let interfaces = each(first(json.value.get("lldp")?).get("interface")?).iter().flat_map(|it| named(it, "via"));
    let entry = |(interface, fields): (String, &Value)| {
        let (name, _) = named(first(&fields["chassis"]), "id").pop()?;
        let port = first(&fields["port"]);
        let port = [text(&first(&port["id"])["type"]), text(&port["id"]), text(&port["descr"])];
        let source = json.source(&format!("\"{interface}\""), &format!("{interface}: {name}, port {}", port[1]));
        Some(Entry { interface, name, port, source })
    };
    on_host("lldpctl", interfaces.take(crate::limits::NICS_PER_HOST + 1).filter_map(entry).map(Entry::into_port)).pop()
}

impl Entry {
    /// A neighbour without a name is an adapter's own firmware, or a machine.
    fn into_port(self) -> Nic {
        let [kind, id, description] = self.port;
        // Juniper's id is an index, and its description the port's name.
        let is_opaque = kind == "mac" || id.bytes().all(|byte| byte.is_ascii_digit());
        let port = if is_opaque && !description.is_empty() && !description.contains(' ') { description } else { id };
        let neighbour = Neighbour { switch: self.name, port };
        let neighbour = Fact::maybe(Some(neighbour).filter(|it| !it.switch.is_empty()), &self.source);
        Nic { neighbour, ..interface(&self.interface, &self.source) }
    }
}
