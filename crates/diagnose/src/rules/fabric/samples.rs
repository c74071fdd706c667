//! Small synthetic fabrics, for the rules' tests.

use itertools::Itertools;

/// Each cable's ends, `n1 mlx5_0` or `leaf0 3`, and its speed.
pub struct Map(Vec<([String; 2], &'static str)>);

/// Hosts from `n1` with one port on each leaf from `leaf0`. Each leaf's ports 21 to 24 go to two spines.
pub fn rails(hosts: usize, leaves: usize) -> Map {
    let down = (1..=hosts)
        .cartesian_product(0..leaves)
        .map(|(host, leaf)| [format!("n{host} mlx5_{leaf}"), format!("leaf{leaf} {host}")]);
    let up = (0..leaves).cartesian_product(0..4).map(|(leaf, link)| {
        [format!("leaf{leaf} {}", 21 + link), format!("spine{} {}", link / 2, 2 * leaf + link % 2 + 1)]
    });
    Map(down.chain(up).map(|ends| (ends, "4xHDR")).collect())
}

/// A node's GUID, which follows from its name.
pub fn guid(node: &str) -> u64 {
    node.bytes().fold(7, |hash, byte| (hash * 131 + u64::from(byte)) % (1 << 48))
}

/// One run of `ibqueryerrors` with these counts, each at a port such as `leaf0 3` or `n1 mlx5_0`.
pub fn sweep(counts: &[(&str, &str, u64)]) -> String {
    let entry = |&(end, counter, count): &(&str, &str, u64)| {
        let (node, port, _) = parts(end);
        format!("   GUID {:#x} port {port}: [{counter} == {count}]\n", guid(node))
    };
    format!(
        "$ ibqueryerrors\n{}## Summary: 9 nodes checked, 1 bad nodes found\n## 40 ports checked\n",
        counts.iter().map(entry).join("")
    )
}

/// The node, the port's number, and the letter of the node's kind.
type End<'a> = (&'a str, &'a str, char);

fn parts(end: &str) -> End<'_> {
    end.split_once(' ')
        .filter(|(_, port)| port.parse::<u8>().is_ok())
        .map_or((end, "1", 'H'), |(node, port)| (node, port, 'S'))
}

impl Map {
    pub fn with(mut self, from: &str, switch: &str, port: u8) -> Self {
        self.0.push(([from.to_owned(), format!("{switch} {port}")], "4xHDR"));
        self
    }

    pub fn without(mut self, from: &str) -> Self {
        self.0.retain(|(ends, _)| ends[0] != from);
        self
    }

    pub fn rename(mut self, from: &str, to: &str) -> Self {
        self.0.iter_mut().filter(|(ends, _)| ends[0] == from).for_each(|(ends, _)| ends[0] = to.to_owned());
        self
    }

    pub fn swap(self, a: &str, b: &str) -> Self {
        self.rename(a, "").rename(b, a).rename("", b)
    }

    /// Sets the speed of each cable whose first end starts so.
    pub fn at(mut self, start: &str, speed: &'static str) -> Self {
        self.0.iter_mut().filter(|(ends, _)| ends[0].starts_with(start)).for_each(|cable| cable.1 = speed);
        self
    }

    /// As `ibnetdiscover` prints it.
    pub fn text(&self) -> String {
        let sides =
            self.0.iter().flat_map(|([a, b], speed)| [(parts(a), parts(b), speed), (parts(b), parts(a), speed)]);
        let sides = sides.sorted_by_key(|&((node, _, kind), ..)| (kind != 'S', node)).collect_vec();
        let block = |own: &[(End<'_>, End<'_>, &&str)]| {
            let (node, _, kind) = own[0].0;
            let link = |&((_, port, _), (far, far_port, far_kind), speed): &(_, End<'_>, _)| {
                format!("[{port}] \"{far_kind}-{:x}\"[{far_port}] # \"{far}\" lid 1 {speed}\n", guid(far))
            };
            let heading = if kind == 'S' { "Switch 40" } else { "Ca 1" };
            format!("{heading} \"{kind}-{:x}\" # \"{node}\" base port 0\n{}", guid(node), own.iter().map(link).join(""))
        };
        sides.chunk_by(|a, b| a.0.0 == b.0.0).map(block).join("")
    }

    pub fn plan(&self) -> String {
        let row = |(ends, _): &([String; 2], _)| ends.iter().map(|end| end.replace(' ', ",")).join(",") + "\n";
        "Source device,Source port,Destination device,Destination port\n".to_owned() + &self.0.iter().map(row).join("")
    }
}
