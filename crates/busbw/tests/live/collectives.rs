//! `busbw bench` on healthy GPUs in one process.

use busbw_model::Collective;
use serde_json::json;

use crate::rig::{Rig, each, items};

#[test]
fn the_default_sweep_fits_memory_and_says_what_nccl_chose() {
    let results = Rig::new(2, "memory=1").run("bench --format json").results();
    let sweep = &results["sweeps"][0];
    assert_eq!(each(&sweep["points"], "size"), json!((3..=18).map(|power| 1 << power).collect::<Vec<_>>()));
    assert_eq!((&sweep["transports"], &sweep["finished"]), (&json!(["P2P/CUMEM"]), &json!(true)));
    let last = items(&sweep["points"]).last().unwrap();
    assert_eq!([&sweep["points"][0]["protocol"], &last["protocol"], &last["algorithm"]], ["LL", "Simple", "Ring"]);
    assert!(
        last["predicted_gbs"].is_number() && last["out_of_place"]["spread"].is_number() && sweep["curve"].is_object()
    );
    assert!(results["environment"]["library"].as_str().unwrap().ends_with("/lib/libnccl.so.2"));
}

/// Each operation takes 20 ms, and half a second more if the stream had run empty.
#[test]
fn the_cost_of_starting_a_batch_is_not_in_the_figure() {
    let results = Rig::new(1, "slow=0,start-ms=500").run("bench -b 4K -e 4K --format json").results();
    let time = results["sweeps"][0]["points"][0]["out_of_place"]["time_us"].as_f64().unwrap();
    assert!((20e3..400e3).contains(&time), "{time}");
}

#[test]
fn a_run_on_one_gpu_gets_a_note_and_no_advice_about_mpi() {
    let rig = Rig::new(1, "");
    let runs = ["a", "b"].map(|name| rig.run(&format!("bench -e 8 --format json --output {name}.json")));
    for ran in runs.iter().chain([&rig.run_on_files("a.json b.json --format json")]) {
        let report = ran.json();
        let lone = items(&report["findings"]).iter().find(|finding| finding["rule"] == "single-rank").unwrap();
        assert_eq!([&report["verdict"], &lone["severity"]], ["healthy", "note"], "{report:#}");
    }
}

#[test]
fn every_collective_is_right_with_cuda_and_with_hip() {
    for rig in [Rig::new(3, ""), Rig::bare(busbw_testlib::AMD, "gpus=3")] {
        let results = rig.run("bench all -b 1000 -e 1000 -n 2 -r 1 --format json").results();
        assert_eq!(each(&results["sweeps"], "collective"), json!(Collective::ALL));
        assert!(items(&results["sweeps"]).iter().all(|sweep| sweep["points"][0]["wrong"] == 0));
    }
}

#[test]
fn every_type_and_operation_is_right() {
    let ran = Rig::new(3, "").run("bench reduce-scatter -g 3 -b 3K -e 3K -n 1 -d all -o all --format nccl-tests");
    ran.expect(0, &[]);
    assert_eq!(ran.rows().len(), 12 * 6);
    assert!(ran.rows().iter().all(|row| [row[8], row[12]] == ["0", "0"]));
}

#[test]
fn an_older_library_is_asked_only_for_what_it_has() {
    let ran = Rig::new(2, "version=2708").run("bench -g 2 -b 8 -e 8 -n 1 -d all -o all --format nccl-tests");
    assert_eq!(ran.rows().len(), 9 * 4);
    assert!(ran.stdout.contains("nccl-library=2708"));
}

#[test]
fn scaling_runs_on_ever_more_gpus() {
    let results = Rig::new(6, "").run("bench --scaling -b 1K -e 1K --format json").results();
    assert_eq!(each(&results["sweeps"], "ranks"), json!([2, 4, 6]));
    assert_eq!(results["verdict"], "healthy", "{results:#}");
}

#[test]
fn gpus_are_chosen_by_number_or_address() {
    let rig = Rig::new(4, "busy=1");
    let results = rig.run("bench --gpus 3,0000:01:00.0 -e 8 --format json").results();
    assert_eq!(each(&results["environment"]["ranks"], "bus_id"), json!(["0000:04:00.0", "0000:01:00.0"]));
    rig.run("bench --gpus 4").expect(2, &["not among this machine's 4"]);
    rig.run("bench -e 8").expect(2, &["0000:02:00.0 is busy"]);
    rig.run("bench -e 8 --force --format json").results();
}

#[test]
fn throttling_is_reported() {
    let ran = Rig::new(2, "hot=1").run("bench -e 8 --format json");
    assert_eq!(ran.results()["throttled"], json!({"0000:02:00.0": ["hardware slowdown", "heat"]}));
    assert!(ran.stderr.contains("GPU1 was throttled"));
}

#[test]
fn a_soak_lines_traffic_up_with_heat_errors_and_xids() {
    let ran = Rig::new(2, "hot=0,replays=1,xid=1").run("bench --duration 2 -e 16K --format json");
    let results = ran.results();
    let (ticks, last) = (items(&results["soak"]), items(&results["soak"]).last().unwrap());
    assert!(last["seconds"].as_f64() >= Some(2.0) && last["busbw_gbs"].as_f64() > Some(0.0));
    assert_eq!((each(&last["gpus"], "celsius"), &last["gpus"][0]["errors"]), (json!([92, 40]), &json!(0)));
    assert!(last["gpus"][1]["errors"].as_u64() > Some(0));
    assert_eq!(ticks.iter().flat_map(|tick| items(&tick["gpus"][1]["xids"])).collect::<Vec<_>>(), [74]);
    assert!(items(&each(&results["findings"], "rule")).contains(&json!("gpu-xid")));
}

#[test]
fn a_slow_reading_still_reaches_the_soaks_last_tick() {
    let results = Rig::new(2, "sensor-ms=400").run("bench --duration 0.1 -e 4K --format json").results();
    assert_eq!(each(&items(&results["soak"]).last().unwrap()["gpus"], "celsius"), json!([40, 40]));
}

#[test]
fn terminal_reports_fit_80_columns() {
    let rig = Rig::new(8, "memory=1,hot=1");
    for arguments in ["bench all-gather broadcast --gpus 0,1,2 -e 16K", "bench links", "bench --duration 0.1 -e 4K"] {
        let text = rig.run(arguments).stdout;
        assert!(text.contains("checks passed"), "{text}");
        // A command to copy stays in one piece.
        assert!(text.lines().all(|line| line.chars().count() <= 80 || line.contains("= confirm:")), "{text}");
    }
}

#[test]
fn the_driver_is_sought_first_and_what_is_missing_is_named() {
    Rig::bare(&[], "")
        .run("bench --nccl-lib nowhere.so")
        .expect(2, &["libcuda.so.1", "libamdhip64.so", "LD_LIBRARY_PATH"]);
    Rig::bare(&["libamdhip64.so"], "")
        .run("bench")
        .expect(2, &["librccl.so.1 was not found in the active Python environment"]);
    Rig::new(2, "").run("bench --nccl-lib nowhere.so").expect(2, &["nowhere.so cannot be loaded"]);
    Rig::new(0, "").run("bench").expect(2, &["CUDA_ERROR_NO_DEVICE"]);
}

#[test]
fn bad_flags_are_refused_with_their_values() {
    let rig = Rig::new(2, "");
    for (flags, words) in [
        ("-b banana", "\"banana\" is not a size"),
        ("-e -1G", "\"-1G\" is not a size"),
        ("-b 2M -e 1M", "2 MiB, is above the largest (-e), 1 MiB"),
        ("-b 1T", "two buffers of 1 TiB do not fit"),
        ("-i 0 -e 1K", "never reaches"),
        ("-n 0", "from 1 up"),
        ("-d single", "\"single\" is not a type"),
        ("broadcast -r 2", "root 2 is not among the 2 ranks"),
        ("hypercube", "\"hypercube\" is not a collective"),
        ("links --duration 1m", "for collectives"),
        ("--output nowhere/run.json", "cannot write nowhere/run.json"),
        ("--rendezvous localhost:1", "set RANK and WORLD_SIZE"),
    ] {
        rig.run(&format!("bench {flags}")).expect(2, &[words]);
    }
}
