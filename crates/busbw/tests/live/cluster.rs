//! `busbw cluster run`: through a stand-in for ssh on loopback, and through real launchers on the
//! hosts that `.ci/cluster` makes in network namespaces.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    process::Command,
};

use serde_json::{Value, json};

use crate::rig::{BUSBW, Ran, Rig, each, items};

/// Runs the command here, as the host would: `dead` does not answer, `bare` lacks busbw, `frail` logs an
/// Xid when it is hot, and `liar` corrupts data until it is repaired.
const SSH: &str = r#"#!/bin/sh
echo "$5 $6" >>launched
case "$5 $6" in
    dead*) echo "ssh: connect to host dead port 22: No route to host" >&2; exit 255 ;;
    bare*"$ORIGINAL"*) exit 127 ;;
    frail*--duration*) export BUSBW_TEST="$BUSBW_TEST,xid=1" ;;
    liar*) [ -e repaired ] || export BUSBW_TEST="$BUSBW_TEST,wrong=1" ;;
esac
exec sh -c "$6"
"#;

fn over_stand_in(rig: &Rig, flags: &str) -> Ran {
    rig.write("ssh", SSH);
    fs::set_permissions(rig.path("ssh"), fs::Permissions::from_mode(0o755)).unwrap();
    let mut command =
        rig.command(&format!("cluster run --launcher ./ssh --interface lo --size 256K --format json {flags}"));
    command.env("PATH", "/usr/bin:/bin").env("ORIGINAL", BUSBW).env("TMPDIR", rig.path(""));
    command.env("NCCL_IB_HCA", "^a b;c").output().unwrap().into()
}

fn symptom<'a>(report: &'a Value, host: &str) -> Option<&'a str> {
    let is_about = |suspect: &&Value| suspect["hosts"] == json!([host]) && suspect["confidence"] != "possible";
    items(&report["suspects"]).iter().find(is_about)?["symptom"].as_str()
}

#[test]
fn in_an_nvlink_rack_the_rails_are_tested_over_the_network() {
    let rig = Rig::of(busbw_testlib::profiles::GB200_TRAY, "memory=8");
    let report = over_stand_in(&rig, "--hosts a,b").json();
    let launched = fs::read_to_string(rig.path("launched")).unwrap();
    let together = launched.lines().filter(|line| line.contains(" bench ") && line.contains("WORLD_SIZE=2"));
    let (rails, whole): (Vec<_>, Vec<_>) = together.partition(|line| line.contains(" -g 1 "));
    let is_over_network = |line: &&str| line.contains("NCCL_MNNVL_ENABLE=0");
    assert!(!rails.is_empty() && rails.iter().all(is_over_network) && !whole.iter().any(is_over_network), "{launched}");
    assert!(!items(&each(&report["findings"], "rule")).iter().any(|rule| rule.as_str().unwrap().starts_with("env-")));
}

#[test]
fn bad_nodes_are_results_and_a_second_run_resumes() {
    let rig = Rig::new(2, "memory=8");
    let launched = || fs::read_to_string(rig.path("launched")).unwrap();
    let ran = over_stand_in(&rig, "--hosts good,dead,bare,liar");
    ran.expect(1, &["going on without dead", "No route to host"]);
    let report = ran.json();
    assert_eq!([symptom(&report, "dead"), symptom(&report, "liar")], [Some("lost"), Some("wrong-data")], "{ran:?}");
    assert_eq!((each(&report["pairs"], "a"), each(&report["pairs"], "b")), (json!(["bare"]), json!(["good"])));
    assert_eq!(rig.run_on_files("cluster report busbw-cluster --format json").json()["exclude"], report["exclude"]);
    assert_eq!(rig.read_json("busbw-cluster/nodes/bare.json")["process"]["variables"]["NCCL_IB_HCA"], "^a b;c");
    let is_copy = |entry: fs::DirEntry| entry.file_name().to_string_lossy().starts_with("busbw.");
    assert!(launched().contains("mktemp") && !fs::read_dir(rig.path("")).unwrap().flatten().any(is_copy));

    rig.write("launched", "");
    over_stand_in(&rig, "--hosts good,dead,bare,liar").expect(1, &["resuming"]);
    let benched: Vec<_> =
        launched().lines().filter(|line| line.contains(" bench ")).map(|it| it[..4].to_owned()).collect();
    assert_eq!(benched, ["liar"]);
    over_stand_in(&rig, "--hosts good,bare").expect(2, &["other hosts or settings"]);
}

#[test]
fn a_repaired_node_is_retested_into_the_same_folder() {
    let rig = Rig::new(2, "memory=8");
    let limit = "[[latency]]\ncollective = 'broadcast'\nnodes = 1\nsize = '32K'\nmax_time_us = 1e9";
    rig.write("contract.toml", format!("busbw_criteria = 1\n[burn_in]\ntime = '2s'\n{limit}"));
    let status = |report: &Value, item: &str| {
        items(&report["checklist"]).iter().rfind(|row| row["item"] == item).unwrap()["status"].clone()
    };
    let first = over_stand_in(&rig, "--hosts good,liar --criteria contract.toml").json();
    assert_eq!(
        (&first["acceptance"], status(&first, "data"), status(&first, "burn-in")),
        (&json!("rejected"), json!("fail"), json!("unchecked"))
    );

    rig.write("repaired", "");
    over_stand_in(&rig, "--retest other").expect(2, &["other is not among the nodes"]);
    let second = over_stand_in(&rig, "--retest liar").json();
    assert_eq!(["data", "burn-in", "latency"].map(|item| status(&second, item)), ["pass"; 3], "{second:#}");
    let earlier = &second["nodes"][1]["earlier_tests"][0];
    assert!(
        earlier["findings"][0].as_str().unwrap().contains("wrong") && second["problems"] == json!([]),
        "{second:#}"
    );
    let kept = rig
        .run_on_files(&format!("cluster report busbw-cluster/{} --format json", earlier["kept_in"].as_str().unwrap()));
    assert_eq!(status(&kept.json(), "data"), "fail");
}

#[test]
fn an_xid_in_the_burn_in_rejects_its_node_alone() {
    let rig = Rig::new(2, "memory=8");
    let report = over_stand_in(&rig, "--hosts good,frail --burn-in 2s").json();
    let in_burn_in =
        items(&report["findings"]).iter().filter(|it| it["rule"] == "burn-in-fault").map(|it| it["hosts"].clone());
    assert_eq!(
        (in_burn_in.collect::<Vec<_>>(), &report["acceptance"]),
        (vec![json!(["frail"])], &json!("rejected")),
        "{report:#}"
    );
}

#[test]
fn nothing_is_launched_for_a_bad_name_or_a_dry_run() {
    let rig = Rig::new(2, "");
    over_stand_in(&rig, "--hosts=n1,-oProxyCommand=x").expect(2, &["is not a host name"]);
    let dry = over_stand_in(&rig, "--hosts n[1-2] --dry-run");
    assert!(dry.status == 0 && dry.stdout.contains("# Pairs, round 1\n./ssh "), "{dry:?}");
    assert!(!rig.path("launched").exists() && !rig.path("busbw-cluster").exists());
    over_stand_in(&rig, "--hosts dead").expect(2, &["no node can take part", "./ssh starts nothing on it"]);
}

#[test]
fn secrets_reach_the_nodes_but_neither_the_folder_nor_a_dry_run() {
    let rig = Rig::new(2, "memory=8");
    let flags = "--hosts good --env FI_APIKEY=hush --env NCCL_PLUGIN_URL=https://sam:hush@example.org";
    let dry = over_stand_in(&rig, &format!("{flags} --dry-run")).stdout;
    assert!(dry.contains("FI_APIKEY=***") && !dry.contains("hush"), "{dry}");
    over_stand_in(&rig, flags);
    assert!(fs::read_to_string(rig.path("launched")).unwrap().contains("FI_APIKEY=hush"));
    let files = walkdir::WalkDir::new(rig.path("busbw-cluster")).into_iter().flatten();
    let stored: String = files.filter_map(|file| fs::read_to_string(file.path()).ok()).collect();
    assert!(stored.contains("https://***@example.org") && !stored.contains("hush"), "{stored}");
}

#[test]
fn records_of_version_1_open() {
    let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/live/samples/synthetic-cluster-1");
    let report: Ran =
        Command::new(BUSBW).args(["cluster", "report", samples, "--format", "json"]).output().unwrap().into();
    let report = report.json();
    assert_eq!((&report["problems"], symptom(&report, "n3")), (&json!([]), Some("lost")));
    assert_eq!(report["pairs"][0]["busbw_gbs"], 45.5);
}

/// Two of the manual's pods, on loopback and with small messages. Kubernetes gives each its index and nothing else.
#[test]
fn the_manuals_kubernetes_job_runs_pairs_that_the_report_reads() {
    let manual = include_str!("../../../../docs/cluster.md");
    let script = manual.split_once("- |\n").unwrap().1.split_once("```").unwrap().0;
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    let rig = Rig::new(1, "memory=8");
    let script = script
        .replace("busbw-$((i - i % 2)).busbw", "localhost")
        .replace("29400", &port)
        .replace("busbw bench -g 8 -b 256M -e 1G", &format!("{BUSBW} bench --sysroot . -g 1 -b 256K -e 512K"));
    let start = |index: &str| {
        let mut pod = rig.program("/bin/sh");
        pod.envs([("PATH", "/usr/bin:/bin"), ("JOB_COMPLETION_INDEX", index), ("NCCL_HOSTID", index)]);
        pod.args(["-c", &script]).spawn().unwrap()
    };
    let [first, second] = ["2", "3"].map(start).map(Ran::of);
    assert_eq!((first.status, second.status, first.rows().len()), (0, 0, 2), "{first:?} {second:?}");
    rig.write("pods.log", first.stdout + &second.stdout);
    assert_eq!(rig.run_on_files("cluster report pods.log --format json").json()["runs"], 1);
}

/// A program on the controller of `.ci/cluster`.
fn on_controller(rig: &Rig, before: &str) -> Command {
    let controller = env::var("BUSBW_CONTROLLER").unwrap();
    let enter = format!("--target {controller} --net --uts --mount --pid --ipc --wd=. timeout -k 5 900 {before}");
    let mut command = rig.program("nsenter");
    command.env("PATH", "/usr/bin:/bin:/usr/sbin").env("HOME", "/root").args(enter.split_whitespace());
    command
}

fn run_in_namespaces(rig: &Rig, before: &str, flags: &str) -> Command {
    let mut command = on_controller(rig, before);
    command.args([BUSBW, "cluster", "run"]).args(shlex::split(flags).unwrap()).arg("--sysroot").arg(rig.path(""));
    command.args("--interface eth0 --size 256K --timeout 20 --env BUSBW_TEST=gpus=1,memory=8 --format json".split(' '));
    command
}

/// The victim dies as the second round of pairs begins.
fn in_namespaces(before: &str, flags: &str) {
    let (rig, victim) = (Rig::new(1, ""), env::var("BUSBW_VICTIM").unwrap());
    rig.write("hosts", "n1 slots=1\nn2\nn3\nn4\nn5\n");
    let mut child = run_in_namespaces(&rig, before, flags).spawn().unwrap();
    let mut progress = String::new();
    for line in BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap) {
        if line.contains("pairs, round 2") {
            assert!(Command::new("kill").args(["-KILL", &victim]).status().unwrap().success());
        }
        progress += &(line + "\n");
    }
    let ran = Ran { stderr: progress, ..Ran::of(child) };
    let report = ran.json();
    let text = rig.run_on_files("cluster report busbw-cluster").stdout;
    let found = [symptom(&report, "n2"), symptom(&report, "n5")];
    assert_eq!((ran.status, found), (1, [Some("slow-with-others"), Some("lost")]), "{}{text}", ran.stderr);
    assert_eq!(report["exclude"], json!(["n2", "n5"]), "{}{text}", ran.stderr);
}

#[test]
#[ignore = "needs the hosts of .ci/cluster"]
fn in_namespaces_under_slurm() {
    in_namespaces("salloc --nodes 5 --exclusive --no-kill", "");
}

#[test]
#[ignore = "needs the hosts of .ci/cluster"]
fn in_namespaces_under_open_mpi() {
    in_namespaces("", "--hostfile hosts --launcher 'mpirun.openmpi --allow-run-as-root'");
}

#[test]
#[ignore = "needs the hosts of .ci/cluster"]
fn in_namespaces_under_ssh() {
    in_namespaces("", "--hosts n[1-5]");
}

/// Sound links carry 40 Mb/s, and that of n2 15 until it is repaired.
#[test]
#[ignore = "needs the hosts of .ci/cluster"]
fn in_namespaces_under_a_contract() {
    let rig = Rig::new(1, "");
    let limit = "[[bandwidth]]\ncollective = 'all-reduce'\nnodes = 2\nmin_busbw_gbs = 0.003";
    let waivers = ["rdma", "ports", "predicted", "scaling"].map(|item| format!("{item} = 'virtual links'\n")).concat();
    rig.write(
        "contract.toml",
        format!("busbw_criteria = 1\n[nodes]\nnames = 'n[1-5]'\n[burn_in]\ntime = '4s'\n{limit}\n[waive]\n{waivers}"),
    );
    // The links are slower than any network that busbw would predict.
    let run = |flags| {
        Ran::from(run_in_namespaces(&rig, "", &format!("{flags} --ignore slow-fleet,slow-at-scale")).output().unwrap())
    };
    let text = || rig.run_on_files("cluster report busbw-cluster --verbose").stdout;
    let first = run("--hosts n[1-5] --criteria contract.toml");
    assert_eq!(
        (first.status, &first.json()["acceptance"], &first.json()["exclude"]),
        (1, &json!("rejected"), &json!(["n2"])),
        "{}",
        text()
    );

    let repair = env::var("BUSBW_REPAIR").unwrap();
    assert!(Command::new("sh").args(["-c", &repair]).status().unwrap().success());
    let second = run("--retest n2");
    assert_eq!((second.status, &second.json()["acceptance"]), (0, &json!("accepted")), "{}{}", second.stderr, text());
    assert_eq!(items(&second.json()["nodes"][1]["earlier_tests"]).len(), 1);
}

/// Slurm runs the shipped scripts on every node, with the settings in the file that `BUSBW_GATE_SETTINGS` names.
#[test]
#[ignore = "needs the hosts of .ci/cluster"]
fn in_namespaces_under_the_gate() {
    let rig = Rig::new(1, "");
    let root = rig.path("").display().to_string();
    rig.write("node.toml", "busbw_machine = 1\n[[gpu]]\nmodel = 'L40S'");
    let settings = format!(
        "BUSBW={BUSBW} BUSBW_EXPECT={root}/node.toml BUSBW_FLAGS='--sysroot {root}'
         export LD_LIBRARY_PATH={root}/lib BUSBW_TEST=gpus=1$(cat {root}/fault-$(hostname) 2>/dev/null)"
    );
    fs::write(env::var("BUSBW_GATE_SETTINGS").unwrap(), settings).unwrap();
    let slurm = |words: &str| Ran::from(on_controller(&rig, words).output().unwrap());
    let drained = || slurm("sinfo --noheader --Node --states drain --format %N=%E").stdout;
    assert_eq!((slurm("srun --nodes 5 true").status, &*drained()), (0, ""));

    // The prolog keeps a job off n4.
    rig.write("fault-n4", ",ecc=0");
    assert_ne!(slurm("srun --nodelist n4 touch started").status, 0);
    let by_prolog = "n4=busbw: gpu-memory: the driver asks for a reset of GPU 0\n";
    assert_eq!((&*drained(), rig.path("started").exists()), (by_prolog, false));

    // The health check drains n1 under a job, which runs to its end.
    let script = "echo ,lost=0 >fault-n1; until [ -e seen ]; do sleep 0.2; done";
    let job = on_controller(&rig, "srun --nodelist n1 sh -c").arg(script).spawn().unwrap();
    let both = (0..240).map(|_| drained()).find(|list| {
        list.contains("n1=") || {
            std::thread::sleep(std::time::Duration::from_millis(500));
            false
        }
    });
    rig.write("seen", "");
    let both = both.unwrap();
    assert!(
        both.starts_with("n1=busbw: gpu-off-bus: ") && both.ends_with(by_prolog) && both.lines().count() == 2,
        "{both}"
    );
    assert_eq!(Ran::of(job).status, 0);
}

#[test]
fn a_step_does_not_inherit_the_shape_of_its_allocation() {
    let rig = Rig::new(2, "");
    rig.write("srun", "#!/bin/sh\nenv >seen\nexit 1\n");
    fs::set_permissions(rig.path("srun"), fs::Permissions::from_mode(0o755)).unwrap();
    let mut command = rig.command("cluster run --launcher ./srun --hosts n1");
    let shape = ["GPUS", "GPUS_PER_TASK", "TRES_PER_TASK", "TRES_BIND", "CPUS_PER_TASK", "NTASKS_PER_NODE"];
    command
        .envs(shape.map(|name| (format!("SLURM_{name}"), "4")))
        .envs([("SLURM_JOB_ID", "7"), ("PATH", "/usr/bin:/bin")]);
    command.output().unwrap();
    let seen = fs::read_to_string(rig.path("seen")).unwrap();
    assert_eq!(seen.lines().filter(|line| line.starts_with("SLURM_")).collect::<Vec<_>>(), ["SLURM_JOB_ID=7"]);
}
