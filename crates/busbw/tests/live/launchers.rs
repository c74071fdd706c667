//! Real launchers, on loopback. `.ci/launchers` installs them, starts Slurm and runs these.

use std::env;

use serde_json::json;

use crate::rig::{BUSBW, Ran, Rig, alarms, each, items};

const OPEN_MPI: &str = "mpirun.openmpi --allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo -np 3";
const MPICH: &str = "mpirun.mpich -iface lo -np 3";

fn launch(rig: &Rig, launcher: &str, flags: &str) -> Ran {
    let mut command = rig.program("timeout");
    command.envs(env::vars().filter(|(name, _)| ["PATH", "SLURM_CONF"].contains(&&**name)));
    command.args(["-k", "5", "120"]).args(launcher.split(' ')).args([BUSBW, "bench"]).args(flags.split(' '));
    command.arg("--sysroot").arg(rig.path("")).output().unwrap().into()
}

/// A healthy job runs with no flag for the launcher, and a faulty one is reported in full before
/// the launcher ends it.
fn check(launcher: &str, name: &str) {
    let results = launch(&Rig::new(3, ""), launcher, "-b 1K -e 2K --format json").results();
    assert_eq!(results["environment"]["launcher"], name);
    assert_eq!(each(&results["environment"]["ranks"], "device"), json!([0, 1, 2]));

    let table = "-b 1K -e 8K -f 2 -n 2 -w 0 -T 2 --format nccl-tests";
    launch(&Rig::new(3, ""), launcher, table).expect(0, &[]);
    let rig = Rig::new(3, "p2p-hang=1");
    let stalled = launch(&rig, launcher, table);
    stalled.expect(4, &["ranks 0-2 on", "GPU1 with GPU2, P2P off: works"]);
    assert_eq!((stalled.rows().len(), rig.processes().len()), (2, 0));
}

#[test]
#[ignore = "needs Open MPI"]
fn open_mpi() {
    check(OPEN_MPI, "Open MPI");
}

#[test]
#[ignore = "needs MPICH"]
fn mpich() {
    check(MPICH, "PMI");
}

#[test]
#[ignore = "needs a running Slurm"]
fn srun() {
    check("srun -n3 --mpi=none", "srun");
}

#[test]
#[ignore = "needs a running Slurm"]
fn srun_with_pmi2() {
    check("srun -n3 --mpi=pmi2", "PMI");
}

#[test]
#[ignore = "needs a running Slurm"]
fn srun_with_pmix() {
    check("srun -n3 --mpi=pmix", "srun");
}

#[test]
#[ignore = "needs Open MPI and a running Slurm"]
fn mpirun_inside_an_allocation() {
    let results = launch(&Rig::new(3, ""), &format!("salloc -Q -n4 {OPEN_MPI}"), "-e 8 --format json").results();
    assert_eq!(results["sweeps"][0]["ranks"], 3);
}

/// Rank 1 has a host name of its own, and a GPU that is hot, slow to read, and reports an Xid.
#[test]
#[ignore = "needs MPICH, and root for a host name"]
fn a_soak_watches_the_other_hosts_too() {
    let rig = Rig::new(1, "");
    let far = "exec unshare --uts sh -c 'hostname far && exec env BUSBW_TEST=gpus=1,hot=0,xid=0,sensor-ms=400 \"$@\"' sh \"$@\"";
    rig.write("rank", format!("[ \"$PMI_RANK\" = 0 ] && exec \"$@\"\n{far}\n"));
    let ran = launch(&rig, "mpirun.mpich -iface lo -np 2 sh rank", "--duration 4 -e 16K --format json");
    let results = ran.json();
    assert!(items(&results["soak"]).iter().all(|tick| each(&tick["gpus"], "host") == json!([null, "far"])), "{ran:?}");
    assert_eq!(each(&results["soak"][0]["gpus"], "celsius"), json!([40, 92]));
    assert!(["gpu-xid", "gpu-throttled"].iter().all(|rule| alarms(&results).contains(rule)), "{ran:?}");
    ran.expect(1, &["0000:01:00.0 on far was throttled"]);
    assert_eq!(rig.processes(), [""; 0]);
}
