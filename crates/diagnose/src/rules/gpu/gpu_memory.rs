//! A GPU's memory has errors that ECC could not correct.

use busbw_model::{JobEvent, Machine, Observation};

use crate::{
    context::Context,
    finding::{Action, Finding, Fix, Probe, Subject, Topic},
    outcome::Outcome,
    rule::Rule,
    rules::job::at_time,
};

pub static RULE: Rule = Rule {
    id: "gpu-memory",
    summary: "a GPU's memory has errors that ECC could not correct",
    explanation: "An uncorrectable ECC error ends the process that used the memory, and its peers then time out. The program \
        is not at fault. The GPU retires the bad row at its next reset, and may fail again until then. Corrected \
        errors do no harm.",
    remedy: "Take the node out of service and reset the GPU, then restart the job from a checkpoint. Replace a GPU whose \
        row remapping fails, or whose errors return.",
    symptom: false,
    topic: Topic::Machine,
    action: Action::Drain,
    watched: false,
    check: |context| context.each_host(|machine| check(context, machine)),
};

fn check(context: &Context<'_>, machine: &Machine) -> Outcome {
    if !machine.has_job_output() {
        return Outcome::NOT_APPLICABLE;
    }
    Outcome::of(in_job(context, machine))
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
    fn a_bad_address_is_no_bad_memory() {
        assert!(is_calm(&RULE, "RuntimeError: CUDA error: an illegal memory access was encountered"));
    }
}
