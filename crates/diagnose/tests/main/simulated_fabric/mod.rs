//! Seeded fabrics of many designs, with planted faults, written as the real tools would print them.
//!
//! The tests, the example and the benchmark of this crate share it with the test that runs ibsim.

#![allow(dead_code, unused_imports, reason = "each of its users needs another part")]

mod faults;
mod text;

use busbw_diagnose::fleet::rounds::shuffled;
use itertools::Itertools;

pub use self::faults::Score;

pub struct Dice(usize, usize);

#[derive(Clone, Debug)]
pub struct Design {
    pub nodes: usize,
    pub rails: usize,
    /// All of them on one leaf is a fabric without rails.
    pub rails_per_leaf: usize,
    pub ports_down: usize,
    pub ports_up: usize,
    pub spines: usize,
    pub has_cores: bool,
    pub generation: Generation,
    /// Hosts have two lanes each, on split ports.
    pub is_split: bool,
    /// The last leaves have only as many uplinks as their hosts need.
    pub saves_uplinks: bool,
    pub has_aggregation_nodes: bool,
    /// Each host has a slower port on other leaves.
    pub has_storage_ports: bool,
    /// A login node and two storage servers on leaves, and a manager on a spine.
    pub has_other_hosts: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Generation {
    Edr,
    Hdr,
    Ndr,
}

#[derive(Default)]
pub struct Simulated {
    pub nodes: Vec<Node>,
    pub cables: Vec<Cable>,
    /// Each with its port, and its two readings.
    pub counts: Vec<(End, &'static str, [u64; 2])>,
    /// The faulty cables, by the name of their lower ends.
    pub faulty: Vec<String>,
}

pub struct Node {
    pub name: String,
    pub is_switch: bool,
    /// The highest port's number.
    pub ports: u16,
}

pub type End = (usize, u16);

#[derive(Clone)]
pub struct Cable {
    pub ends: [End; 2],
    pub lanes: u8,
    pub generation: Generation,
    pub role: Role,
    pub is_up: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Rail { host: usize, rail: usize },
    Uplink,
    Other,
}

impl Dice {
    pub fn new(seed: usize) -> Self {
        Self(seed, 0)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.1 += 1;
        (shuffled(self.0, self.1) % bound as u64) as usize
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == 0
    }
}

impl Design {
    /// Rail-optimised and without oversubscription, on switches of 64 ports.
    pub fn plain(nodes: usize) -> Self {
        Self {
            nodes,
            rails: 8,
            rails_per_leaf: 1,
            ports_down: 32,
            ports_up: 32,
            spines: if nodes > 128 { 32 } else { 4 },
            has_cores: nodes > 256,
            generation: Generation::Ndr,
            is_split: false,
            saves_uplinks: false,
            has_aggregation_nodes: false,
            has_storage_ports: false,
            has_other_hosts: false,
        }
    }

    pub fn random(nodes: usize, dice: &mut Dice) -> Self {
        let (rails, ports_down) = (dice.pick(&[8, 8, 8, 4, 4, 2, 1]), dice.pick(&[16, 32]));
        // One leaf alone would have no spines.
        let ports_down = if nodes * rails < 2 * ports_down { 8 } else { ports_down };
        let rails_per_leaf = dice.pick(&[1, 1, 1, 2, 8]).min(rails);
        let ports_up = ports_down / dice.pick(&[1, 1, 2]);
        let leaves = (nodes * rails_per_leaf).div_ceil(ports_down) * rails / rails_per_leaf;
        let spines = dice.pick(&[2, 4, 8, 16]).min(ports_up);
        let has_cores = leaves * ports_up / spines > 120 || leaves >= 16 && dice.one_in(3);
        Self {
            nodes,
            rails,
            rails_per_leaf,
            ports_down,
            ports_up,
            spines: if leaves > 64 { ports_up } else { spines.max(if has_cores { 4 } else { 2 }) },
            has_cores,
            generation: dice.pick(&[Generation::Hdr, Generation::Ndr]),
            is_split: dice.one_in(5),
            saves_uplinks: dice.one_in(2),
            has_aggregation_nodes: dice.one_in(2),
            has_storage_ports: rails >= 4 && !has_cores && dice.one_in(3),
            has_other_hosts: dice.one_in(2),
        }
    }

    pub fn build(&self) -> Simulated {
        let mut fabric = Simulated::default();
        let (per_group, lanes) = (self.ports_down / self.rails_per_leaf, if self.is_split { 2 } else { 4 });
        let mut leaves = Vec::new();
        for group in &(0..self.nodes).chunks(per_group) {
            let first = leaves.len();
            for _ in 0..self.rails / self.rails_per_leaf {
                leaves.push(fabric.add(format!("leaf{:04}", leaves.len() + 1), true));
            }
            for (host, rail) in group.cartesian_product(0..self.rails) {
                let adapter = fabric.add(format!("gpu{:05} mlx5_{rail}", host + 1), false);
                let role = Role::Rail { host, rail };
                fabric.join([adapter, leaves[first + rail / self.rails_per_leaf]], lanes, self.generation, role);
            }
        }
        let spines = self.join_leaves(&mut fabric, &leaves);
        self.add_extras(&mut fabric, &leaves, &spines);
        fabric
    }

    /// Returns the spines.
    fn join_leaves(&self, fabric: &mut Simulated, leaves: &[usize]) -> Vec<usize> {
        let per_pod = if !self.has_cores {
            leaves.len()
        } else if leaves.len() > 64 {
            self.ports_down
        } else {
            8
        };
        let mut spines = Vec::new();
        for pod in leaves.chunks(per_pod) {
            let first = spines.len();
            (0..self.spines).for_each(|_| spines.push(fabric.add(format!("spine{:04}", spines.len() + 1), true)));
            for &leaf in pod {
                let is_half_empty = self.saves_uplinks && usize::from(fabric.nodes[leaf].ports) * 2 <= self.ports_down;
                let uplinks = self.ports_up / if is_half_empty && leaves.len() > self.rails { 2 } else { 1 };
                fabric.nodes[leaf].ports = self.ports_down as u16;
                for link in 0..uplinks {
                    let spine = spines[first + link / (uplinks / self.spines).max(1)];
                    fabric.join([leaf, spine], 4, self.generation, Role::Uplink);
                }
            }
        }
        let per_spine = per_pod * self.ports_up / self.spines;
        for place in (0..self.spines).filter(|_| self.has_cores && leaves.len() > per_pod) {
            let count = if leaves.len() > 64 { per_spine } else { 4 };
            let cores =
                (0..count).map(|at| fabric.add(format!("core{:04}", place * count + at + 1), true)).collect_vec();
            for &spine in spines[place..].iter().step_by(self.spines) {
                fabric.nodes[spine].ports = per_spine as u16;
                (0..per_spine).for_each(|link| {
                    fabric.join([spine, cores[link * count / per_spine]], 4, self.generation, Role::Uplink)
                });
            }
        }
        spines
    }

    fn add_extras(&self, fabric: &mut Simulated, leaves: &[usize], spines: &[usize]) {
        let attach = |fabric: &mut Simulated, name: String, switch: usize, generation| {
            let adapter = fabric.add(name, false);
            fabric.join([adapter, switch], 4, generation, Role::Other);
        };
        for (at, hosts) in (0..self.nodes).filter(|_| self.has_storage_ports).chunks(36).into_iter().enumerate() {
            let leaf = fabric.add(format!("storage-leaf{}", at + 1), true);
            hosts.for_each(|host| {
                attach(fabric, format!("gpu{:05} mlx5_{}", host + 1, self.rails), leaf, Generation::Edr)
            });
            spines[..2].iter().for_each(|&spine| fabric.join([leaf, spine], 4, self.generation, Role::Other));
        }
        if self.has_other_hosts {
            attach(fabric, "login1 mlx5_0".into(), leaves[leaves.len() - 1], Generation::Edr);
            attach(fabric, "ufm1 HCA-1".into(), spines[0], self.generation);
            for (server, port) in (1..=2).cartesian_product(0..2) {
                attach(
                    fabric,
                    format!("oss{server} mlx5_{port}"),
                    leaves[(server + port) % leaves.len()],
                    self.generation,
                );
            }
        }
        for &switch in leaves.iter().chain(spines).filter(|_| self.has_aggregation_nodes) {
            attach(fabric, "Mellanox Technologies Aggregation Node".into(), switch, self.generation);
        }
    }
}

impl Simulated {
    fn add(&mut self, name: String, is_switch: bool) -> usize {
        self.nodes.push(Node { name, is_switch, ports: 0 });
        self.nodes.len() - 1
    }

    /// Each end takes its node's next port.
    fn join(&mut self, nodes: [usize; 2], lanes: u8, generation: Generation, role: Role) {
        let ends = nodes.map(|node| {
            self.nodes[node].ports += 1;
            (node, self.nodes[node].ports)
        });
        self.cables.push(Cable { ends, lanes, generation, role, is_up: true });
    }
}
