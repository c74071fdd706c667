//! A GPU's memory has errors that ECC could not correct, or its driver asks for a reset.

use busbw_model::{
    JobEvent, Machine, Observation,
    machine::{Gpu, MemorySign},
};
use itertools::Itertools;

use crate::{
    context::Context,
    finding::{Action, Finding, Fix, Probe, Subject, Topic},
    outcome::Outcome,
    rule::Rule,
    rules::{gpu_names, job::at_time},
};

pub static RULE: Rule = Rule {
    id: "gpu-memory",
    summary: "a GPU's memory has uncorrected errors or a repair that is due or failed, or its driver asks for a reset",
    explanation: "An uncorrectable ECC error ends the process that used the memory, and its peers then time out. The program \
        is not at fault. The GPU retires the bad row at its next reset, and may fail again until then. Corrected \
        errors do no harm, nor do errors from before the last reset. NVML, nvidia-smi and amdgpu's RAS counts show this \
        without a job.",
    remedy: "Take the node out of service and reset the GPU, then restart the job from a checkpoint. Replace a GPU whose \
        row remapping fails, or whose errors return.",
    symptom: false,
    topic: Topic::Machine,
    action: Action::Drain,
    watched: true,
    check: |context| context.each_host(|machine| check(context, machine)),
};

fn check(context: &Context<'_>, machine: &Machine) -> Outcome {
    if !machine.has_job_output() && machine.gpus.iter().all(|gpu| gpu.memory_health.is_empty()) {
        return Outcome::NOT_APPLICABLE;
    }
    let gravest = |gpu: &Gpu| gpu.memory_health.keys().copied().find(|&sign| gpu.memory_count(sign) > Some(0));
    let by_sign = machine.gpus.iter().filter_map(|gpu| Some((gravest(gpu)?, gpu))).into_group_map();
    let by_driver =
        by_sign.into_iter().sorted_by_key(|(sign, _)| *sign).map(|(sign, gpus)| in_driver(machine, sign, &gpus));
    Outcome::of(in_job(context, machine).into_iter().chain(by_driver))
}

fn in_driver(machine: &Machine, sign: MemorySign, gpus: &[&Gpu]) -> Finding {
    let who = gpu_names::gpus(machine, gpus.iter().copied());
    // amdgpu resets a GPU by itself, and counts on until it is loaded again.
    let reset = if gpus[0].is_amd() { "reboot the node" } else { "reset the GPU with `sudo nvidia-smi -r`, or reboot" };
    let reset = Fix::new(format!("take the node out of service and {reset}; replace the GPU if this returns"))
        .risk("it ends every job on that GPU");
    let replace = Fix::new("take the node out of service, and have the vendor replace the GPU");
    let (finding, fix) = match sign {
        MemorySign::RepairFailed => {
            (Finding::error(format!("bad memory on {who} could not be taken out of use")).breaks(), replace)
        }
        MemorySign::WornOut => {
            (Finding::error(format!("the memory errors on {who} have passed the maker's limit")), replace)
        }
        MemorySign::RebootRequired => {
            let fix = Fix::new("take the node out of service and reboot it").risk("it ends every job on the node");
            (Finding::error(format!("the driver asks for a reboot because of {who}")).breaks(), fix)
        }
        MemorySign::ResetRequired => (Finding::error(format!("the driver asks for a reset of {who}")).breaks(), reset),
        MemorySign::Uncorrected => {
            (Finding::error(format!("{who} had uncorrectable ECC errors since the last reset")).breaks(), reset)
        }
        MemorySign::RepairPending => {
            (Finding::error(format!("bad memory on {who} stays in use until the next reset")), reset)
        }
    };
    let shown = gpus.iter().flat_map(|gpu| gpu.memory_health.values()).filter(|count| count.value() > Some(0));
    finding
        .subjects(gpu_names::subjects(machine, gpus.iter().copied()))
        .evidence(shown.filter_map(|count| count.source()))
        .fix(fix)
        .confirm(Probe::by_vendor("nvidia-smi -q -d ECC,ROW_REMAPPER", "rocm-smi --showrasinfo all"))
}

fn in_job(context: &Context<'_>, machine: &Machine) -> Option<Finding> {
    let Observation { origin, first, .. } = Observation::earliest(machine.job_events.of_kind(JobEvent::EccError))?;
    let who = origin.rank.map_or("a process".to_owned(), |rank| format!("rank {rank}"));
    let gpu = origin.rank.and_then(|rank| context.cluster.job.places.get(&rank)?.gpu);
    let gpu = gpu.map_or("its GPU".to_owned(), |index| format!("GPU {index}"));
    let finding = Finding::error(format!("{who} hit an uncorrectable ECC error on {gpu}{}", at_time(first)))
        .breaks()
        .subjects(origin.rank.map(Subject::Rank))
        .subjects(&origin.host)
        .evidence([first])
        .because("The GPU is at fault, not the program. Other ranks' timeouts follow from it.")
        .fix(
            Fix::new("take the node out of service, reset the GPU with `sudo nvidia-smi -r` or a reboot, and restart the job")
                .risk("the reset ends every job on that GPU")
                .undo("return the node to service once the check shows no pending or failed remap"),
        )
        .fix(Fix::new("replace the GPU if its row remapping has failed, or if the error returns"))
        .confirm(Probe::by_vendor("nvidia-smi -q -d ECC,ROW_REMAPPER", "rocm-smi --showrasinfo all"));
    Some(finding)
}

#[cfg(test)]
mod tests {
    use super::RULE;
    use crate::rules::job_samples::*;

    #[test]
    fn the_rank_that_hit_the_error_is_accused() {
        let finding = alarm(&RULE, "[rank13]: RuntimeError: CUDA error: uncorrectable ECC error encountered");
        assert!(finding.breaks && finding.accused_ranks() == [13]);
    }

    #[test]
    fn the_driver_tells_of_bad_memory_in_each_of_its_forms() {
        let listing = |lines: &str| format!("==NVSMI LOG==\nAttached GPUs : 1\nGPU 00000000:07:00.0\n{lines}");
        let xml = |inner: &str| format!("<nvidia_smi_log><gpu id=\"00000000:07:00.0\">{inner}</gpu></nvidia_smi_log>");
        let table =
            "| NVIDIA-SMI 550.54.15 Driver Version: 550.54.15 |\n|   0  NVIDIA A30   On | 00000000:07:00.0 Off |   2 |";
        for (text, words) in [
            (listing("Volatile\nSRAM Uncorrectable : 0\nDRAM Uncorrectable : 2"), "uncorrectable ECC"),
            (listing("Volatile\nSingle Bit\nTotal : 0\nDouble Bit\nTotal : 1"), "uncorrectable ECC"),
            (listing("Remapped Rows\nPending : Yes\nRemapping Failure Occurred : No"), "until the next reset"),
            (listing("Remapped Rows\nPending : Yes\nRemapping Failure Occurred : Yes"), "could not be taken"),
            (listing("Aggregate\nSRAM Threshold Exceeded : Yes"), "maker's limit"),
            (listing("GPU Recovery Action : Drain and Reset"), "asks for a reset"),
            (listing("Fan Speed : GPU requires reset\nPerformance State : GPU requires reset"), "asks for a reset"),
            (
                xml("<ecc_errors><volatile><double_bit><total>3</total></double_bit></volatile></ecc_errors>"),
                "uncorrectable ECC",
            ),
            (
                xml("<remapped_rows><remapped_row_failure>Yes</remapped_row_failure></remapped_rows>"),
                "could not be taken",
            ),
            ("index, name, ecc.errors.uncorrected.volatile.total\n0, NVIDIA A30, 4".to_owned(), "uncorrectable ECC"),
            (table.to_owned(), "uncorrectable ECC"),
        ] {
            assert!(alarm(&RULE, &text).message.contains(words), "{text}");
        }
        let mended = "ECC Mode\nPending : Enabled\nVolatile\nDRAM Correctable : 9\nDRAM Uncorrectable : 0\nAggregate\n\
            DRAM Uncorrectable : 5\nDouble Bit\nTotal : 5\nRemapped Rows\nUncorrectable Error : 5\nPending : No";
        assert!(is_calm(&RULE, &listing(mended)));
    }

    #[test]
    fn a_bad_address_is_no_bad_memory() {
        assert!(is_calm(&RULE, "RuntimeError: CUDA error: an illegal memory access was encountered"));
    }
}
