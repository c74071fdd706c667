//! A synthetic machine: a folder with `/sys`, `/proc` and the test library in it.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
};

use busbw_testlib::profiles::{Links, Profile};
use serde_json::Value;
use tempfile::TempDir;

pub const BUSBW: &str = env!("CARGO_BIN_EXE_busbw");
pub const HOST: &str = "orion7";

pub struct Rig {
    folder: TempDir,
    settings: String,
}

/// What a run left behind. Line breaks in `stderr` are spaces, since messages wrap.
#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Rig {
    /// `gpus` NVIDIA GPUs, each in a Gen4 x16 slot of its own. `settings` are the test library's.
    pub fn new(gpus: usize, settings: &str) -> Self {
        let rig = Self::bare(busbw_testlib::NVIDIA, &format!("gpus={gpus},{settings}"));
        for gpu in 0..gpus {
            rig.add_function(&Self::port(gpu), "0x1022", "0x1483", "0x060400");
            rig.add_function(&Self::gpu(gpu), "0x10de", "0x26b9", "0x030200");
        }
        rig
    }

    /// One of the test library's whole machines.
    pub fn of(profile: Profile, settings: &str) -> Self {
        let libraries = if profile.is_amd() { busbw_testlib::AMD } else { busbw_testlib::NVIDIA };
        let rig = Self::bare(libraries, &format!("profile={},{settings}", profile.name));
        let [vendor, device] = [profile.id.0, profile.id.1].map(|id| format!("{id:#06x}"));
        rig.write("sys/devices/system/node/node0/cpulist", "0-15");
        for gpu in 0..profile.gpus {
            rig.add_function(&Self::port(gpu), "0x1022", "0x1483", "0x060400");
            rig.add_function(&Self::gpu(gpu), &vendor, &device, if profile.is_amd() { "0x038000" } else { "0x030200" });
            rig.write(&format!("{}/numa_node", Self::gpu(gpu)), "0");
            for (end, file) in itertools::iproduct!([Self::port(gpu), Self::gpu(gpu)], ["max", "current"]) {
                rig.write(&format!("{end}/{file}_link_speed"), format!("{}.0 GT/s PCIe", 1 << profile.pcie_generation));
            }
        }
        if let Links::Xgmi(links) = profile.links {
            rig.add_compute_nodes(profile, links);
        }
        rig
    }

    /// amdkfd's topology: node 0 is the CPU, and every pair of the hive is listed.
    fn add_compute_nodes(&self, profile: Profile, links: fn(usize, usize) -> u32) {
        const NODES: &str = "sys/class/kfd/kfd/topology/nodes";
        self.write(&format!("{NODES}/0/properties"), "cpu_cores_count 16\nsimd_count 0\n");
        let nodes = || (1..).zip(profile.runtime_order());
        for (node, gpu) in nodes() {
            let (device, location) = (profile.id.1, (gpu + 1) << 8);
            let properties = format!("simd_count 440\ndevice_id {device}\nlocation_id {location}\nhive_id 7\n");
            self.write(&format!("{NODES}/{node}/properties"), properties);
            for (to, peer) in nodes().filter(|&(to, _)| to != node) {
                let count = links(gpu, peer);
                let (weight, one, all) = if count == 0 { (30, 0, 0) } else { (15, 50_000, 50_000 * count) };
                let link =
                    format!("type 11\nnode_to {to}\nweight {weight}\nmin_bandwidth {one}\nmax_bandwidth {all}\n");
                self.write(&format!("{NODES}/{node}/io_links/{to}/properties"), link);
            }
        }
    }

    /// A machine with no device, on which the test library is installed under `names`.
    pub fn bare(names: &[&str], settings: &str) -> Self {
        let rig = Self { folder: TempDir::new().unwrap(), settings: settings.to_owned() };
        for folder in ["lib", "sys/bus/pci/devices"] {
            fs::create_dir_all(rig.path(folder)).unwrap();
        }
        busbw_testlib::install(&rig.path("lib"), names).unwrap();
        rig.write("proc/sys/kernel/hostname", HOST);
        rig.write("proc/cpuinfo", "vendor_id\t: AuthenticAMD\ncpu family\t: 25\nflags\t\t: fpu sse\n");
        rig.write("var/log/dmesg", "");
        rig
    }

    /// The directory of a GPU's root port.
    pub fn port(gpu: usize) -> String {
        format!("sys/devices/pci0000:00/0000:00:{:02x}.0", gpu + 1)
    }

    pub fn gpu(gpu: usize) -> String {
        format!("{}/0000:{:02x}:00.0", Self::port(gpu), gpu + 1)
    }

    pub fn add_function(&self, directory: &str, vendor: &str, device: &str, class: &str) {
        let link = [("max_link_speed", "16.0 GT/s PCIe"), ("current_link_speed", "16.0 GT/s PCIe")];
        let width = [("max_link_width", "16"), ("current_link_width", "16")];
        for (name, text) in
            [("vendor", vendor), ("device", device), ("class", class)].into_iter().chain(link).chain(width)
        {
            self.write(&format!("{directory}/{name}"), text);
        }
        self.list("sys/bus/pci/devices", directory);
    }

    /// A ConnectX-6 whose port is up at 200 Gb/s.
    pub fn add_adapter(&self, directory: &str, name: &str) {
        self.add_function(directory, "0x15b3", "0x101b", "0x020700");
        let adapter = format!("{directory}/infiniband/{name}");
        for (file, text) in [
            ("node_guid", "0c42:a103:00b2:c3d4"),
            ("ports/1/state", "4: ACTIVE"),
            ("ports/1/phys_state", "5: LinkUp"),
            ("ports/1/link_layer", "InfiniBand"),
            ("ports/1/rate", "200 Gb/sec (4X HDR)"),
            ("ports/1/counters/symbol_error", "0"),
        ] {
            self.write(&format!("{adapter}/{file}"), text);
        }
        self.list("sys/class/infiniband", &adapter);
    }

    /// Links a device's directory into a listing three levels deep or less, as the kernel does.
    pub fn list(&self, listing: &str, directory: &str) {
        fs::create_dir_all(self.path(listing)).unwrap();
        let up = "../".repeat(listing.matches('/').count());
        let name = directory.rsplit('/').next().unwrap();
        symlink(format!("{up}{}", directory.trim_start_matches("sys/")), self.path(listing).join(name)).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read_json(&self, name: &str) -> Value {
        serde_json::from_slice(&fs::read(self.path(name)).unwrap()).unwrap()
    }

    /// A command that sees nothing of the real environment.
    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .env_clear()
            .current_dir(self.path(""))
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command.env("HOME", self.path("")).env("LD_LIBRARY_PATH", self.path("lib")).env("BUSBW_TEST", &self.settings);
        command
    }

    /// busbw on this machine.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.program(BUSBW);
        command.args(arguments.split_whitespace()).arg("--sysroot").arg(self.path(""));
        command
    }

    pub fn run(&self, arguments: &str) -> Ran {
        self.command(arguments).output().unwrap().into()
    }

    /// busbw on files, which needs no machine.
    pub fn run_on_files(&self, arguments: &str) -> Ran {
        self.program(BUSBW).args(arguments.split_whitespace()).output().unwrap().into()
    }

    /// The ids of the processes that run in this rig's folder.
    pub fn processes(&self) -> Vec<String> {
        let home = self.path("").canonicalize().unwrap();
        let all = fs::read_dir("/proc").unwrap().flatten();
        let own = all.filter(|entry| fs::read_link(entry.path().join("cwd")).is_ok_and(|folder| folder == home));
        own.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let stderr = String::from_utf8_lossy(&output.stderr).split_whitespace().collect::<Vec<_>>().join(" ");
        Self {
            status: output.status.code().unwrap_or(-1),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr,
        }
    }
}

impl Ran {
    pub fn of(child: Child) -> Self {
        child.wait_with_output().unwrap().into()
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// The JSON of a benchmark that ran to its end. Its status is the doctor's, who finds the test library slow.
    pub fn results(&self) -> Value {
        let json = self.json();
        assert!(json["failure"].is_null(), "{self:?}");
        json
    }

    #[track_caller]
    pub fn expect(&self, status: i32, words: &[&str]) {
        assert_eq!(self.status, status, "{self:?}");
        for word in words {
            assert!(self.stderr.contains(word), "{word:?} is not in {:?}", self.stderr);
        }
    }

    /// The fields of each row of an nccl-tests table.
    pub fn rows(&self) -> Vec<Vec<&str>> {
        let rows =
            self.stdout.lines().filter(|line| line.trim_start().starts_with(|first: char| first.is_ascii_digit()));
        rows.map(|row| row.split_whitespace().collect()).collect()
    }
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap_or_else(|| panic!("{list} is no list"))
}

/// One field of each item of a list.
pub fn each(list: &Value, field: &str) -> Value {
    items(list).iter().map(|item| item[field].clone()).collect()
}

/// The rules of a report's errors and warnings.
pub fn alarms(report: &Value) -> Vec<&str> {
    let alarms = items(&report["findings"]).iter().filter(|finding| finding["severity"] != "note");
    alarms.map(|finding| finding["rule"].as_str().unwrap()).collect()
}
