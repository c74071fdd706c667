use serde_json::json;

use crate::{SAMPLE, busbw, busbw_reading};

#[test]
fn predict_takes_a_job_s_flags() {
    let predict =
        |flags: &str| busbw(&format!("predict --machine 8x-rtx4090 --size 128M --format json {flags}")).json();
    let (stock, patched) = (predict(""), predict("--p2p on --env NCCL_P2P_LEVEL=SYS --gpus 0,1,2,3"));
    assert_eq!(
        [&stock["nccl"]["gpu_paths"][0]["transport"], &patched["nccl"]["gpu_paths"][0]["transport"]],
        ["SHM", "P2P"]
    );
    assert_eq!((&stock["size"], &patched["ranks"]), (&json!(1 << 27), &json!(4)));
}

#[test]
fn impossible_requests_say_what_would_work() {
    busbw("predict --machine dgx-9").is_refused("--machine list");
    busbw("predict --machine dgx-1 --size 0").is_refused("try 1G");
    busbw("predict --machine dgx-1 --gpus 8").is_refused("the GPUs are 0, 1");
    busbw("plan gpus topo.txt").is_refused("number of GPUs first");
    busbw("plan gpus 9 --machine dgx-1").is_refused("ask for 8 or fewer");
    busbw("plan model 70B --machine 2x-rtx4090").is_refused("at 4-bit precision (--precision int4)");
    busbw("plan what-if --machine hgx-a100 --lose-nic mlx5_9").is_refused("the NICs are: NIC0");
    busbw_reading("plan model /dev/stdin --machine dgx-1", r#"{"model_type": "resnet"}"#).is_refused("\"resnet\"");
    let contradiction = "busbw_machine = 1\n[[gpu]]\nmodel = 'L40S'\nlink = 'Gen5 x16'";
    busbw_reading("predict --machine /dev/stdin", contradiction).is_refused("line 4");
    busbw_reading("doctor -", contradiction).is_refused("line 4");
}

#[test]
fn a_plan_of_gpus_is_a_shell_script() {
    let text = busbw(&format!("plan gpus 3 {SAMPLE}")).stdout;
    let code: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
    assert_eq!(code, ["export CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=4,6,7"]);
}

#[test]
fn a_model_s_plan_ends_in_flags() {
    let plan = busbw("plan model 70B --precision int4 --machine 2x-rtx3090-nvlink --format json").json();
    assert!(plan["launch"][0]["command"].as_str().unwrap().ends_with("--tensor-parallel-size 2"));
    let training = busbw("plan model 1B --training --batch 8 --machine hgx-a100 --nodes 2").stdout;
    assert!(training.contains("--nnodes 2") && training.contains("--nproc-per-node 8"), "{training}");
}

#[test]
fn the_default_choice_is_shown_in_its_groups() {
    let plan = "plan gpus 2 --groups 3 examples/six-rtx6000-ada";
    assert!(busbw(plan).stdout.contains("the default choice, 0,1 | 2,3 | 4,5\n"));
    let json = busbw(&format!("{plan} --format json")).json();
    assert_eq!(json["default_groups"], json!([[0, 1], [2, 3], [4, 5]]));
    assert_eq!(json["default_gpus"], json!([0, 1, 2, 3, 4, 5]));
}

#[test]
fn long_settings_and_commands_fit_the_page() {
    let machine = "busbw_machine = 1\n[[gpu]]\nmodel = 'L40S'\ncount = 16\nlink = 'Gen4 x16'";
    let gpus = busbw_reading("plan gpus 16 -", machine).stdout;
    let training = busbw("plan model 8B --training --batch 8 --machine hgx-a100 --nodes 2").stdout;
    assert!(gpus.contains("\nexport CUDA_VISIBLE_DEVICES=") && training.contains(" \\\n  --nproc-per-node 8 train.py"));
    assert!((gpus + &training).lines().all(|line| line.len() <= 80));
}

#[test]
fn an_upgrade_is_named_by_the_generation_that_the_cards_use() {
    let ranked = busbw("plan what-if examples/x99-two-radeons --precision int4");
    assert!(ranked.stdout.contains("one PCIe Gen4 switch") && ranked.stdout.contains("a PCIe Gen4 platform (+"));
    assert!(ranked.stderr.contains("do nothing without --model"));
    assert!(busbw("plan what-if examples/x99-two-radeons --pcie-gen 5").stdout.contains("these cards run at Gen4"));
    assert!(busbw("predict examples/x99-two-radeons").stdout.contains("What RCCL"));
}

#[test]
fn predict_takes_the_run_that_the_doctor_does() {
    let run = |gpus: u32| {
        let ranks = (0..gpus).map(|at| format!("# Rank {at} Pid 7 on n1 device {at} [0x{at}1] NVIDIA L40S\n"));
        let result = format!("100.0 10.49 {:.2} 0", 10.49 * 2.0 * f64::from(gpus - 1) / f64::from(gpus));
        let row = format!("1048576 262144 float sum -1 {result} {result}\n# Out of bounds values : 0 OK");
        format!("# nThread 1 nGpus {gpus} minBytes 8\n{}{row}\n", ranks.collect::<String>())
    };
    assert_eq!(busbw_reading("predict - --format json", &[1, 2, 4].map(run).concat()).json()["ranks"], 4);
}
