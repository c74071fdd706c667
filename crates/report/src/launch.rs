//! The flags that start a planned layout in the common frameworks.

use busbw_predict::plan::{Layout, ModelPlan};
use itertools::Itertools;

#[derive(Debug)]
pub struct Launch {
    pub tool: &'static str,
    pub command: String,
}

/// For the advised layout.
pub fn commands(plan: &ModelPlan) -> Vec<Launch> {
    let layout = plan.layouts[0].layout;
    if plan.workload.training { training(plan, layout) } else { serving(plan, layout) }
}

fn serving(plan: &ModelPlan, layout: Layout) -> Vec<Launch> {
    let degrees = [("tensor", layout.tensor), ("pipeline", layout.pipeline), ("data", layout.data)];
    let flags = degrees
        .iter()
        .filter(|(_, degree)| *degree > 1)
        .map(|(kind, degree)| format!(" --{kind}-parallel-size {degree}"))
        .join("");
    // Replicas have a backend of their own: the executor's places only the GPUs of one.
    let (setting, across) = match (plan.nodes, layout.data) {
        (1, _) => ("", String::new()),
        (_, 1) => ("", " --distributed-executor-backend ray".to_owned()),
        (nodes, replicas) if replicas >= nodes => {
            ("", format!(" --data-parallel-backend ray --data-parallel-size-local {}", replicas / nodes))
        }
        _ => ("VLLM_RAY_DP_PACK_STRATEGY=span ", " --data-parallel-backend ray".to_owned()),
    };
    let context = plan.workload.context;
    let vllm =
        Launch { tool: "vLLM", command: format!("{setting}vllm serve MODEL --max-model-len {context}{flags}{across}") };
    let ray = [
        ("Ray, on the first node", "pip install ray && ray start --head --port 6379"),
        ("Ray, on each other node", "pip install ray && ray start --address FIRST_NODE:6379"),
    ];
    let ray =
        ray.into_iter().filter(|_| plan.nodes > 1).map(|(tool, command)| Launch { tool, command: command.into() });
    let split = match (layout.tensor, layout.pipeline) {
        _ if plan.nodes > 1 || layout.data > 1 => None,
        (1, 1) => Some("none"),
        (_, 1) => Some("tensor"),
        _ => Some("layer"),
    };
    let llama = |mode| Launch {
        tool: "llama.cpp",
        command: format!("llama-server -m MODEL.gguf -ngl 999 -c {context} --split-mode {mode}"),
    };
    let fallback = Launch { tool: "llama.cpp, where the experimental split above is refused", ..llama("layer") };
    ray.chain([vllm]).chain(split.map(llama)).chain((split == Some("tensor")).then_some(fallback)).collect()
}

fn training(plan: &ModelPlan, layout: Layout) -> Vec<Launch> {
    let across = match plan.nodes {
        1 => "--standalone".to_owned(),
        nodes => format!("--nnodes {nodes} --rdzv-backend c10d --rdzv-endpoint FIRST_NODE:29500"),
    };
    let torchrun = format!("torchrun {across} --nproc-per-node {} train.py", layout.gpus() / plan.nodes);
    let in_script = match plan.ddp_bucket {
        _ if layout.tensor * layout.pipeline > 1 => {
            let Layout { tensor, pipeline, data, .. } = layout;
            Some(format!(
                "init_device_mesh(\"cuda\", ({pipeline}, {data}, {tensor}), mesh_dim_names=(\"pp\", \"dp\", \"tp\"))"
            ))
        }
        _ if layout.sharded => Some("fully_shard(model)".to_owned()),
        bucket => bucket.map(|bucket| format!("DistributedDataParallel(model, bucket_cap_mb={})", bucket.0 >> 20)),
    };
    let script = in_script.map(|command| Launch { tool: "in train.py", command });
    std::iter::once(Launch { tool: "torchrun", command: torchrun }).chain(script).collect()
}
