//! RCCL on a runtime that takes its scratch memory back after each launch.

use busbw_model::{JobEvent, Machine, machine::GpuArch};

use crate::{
    context::Context,
    finding::{Action, Finding, Fix, Topic},
    outcome::Outcome,
    rule::Rule,
};

const VARIABLE: &str = "HSA_NO_SCRATCH_RECLAIM";

pub static RULE: Rule = Rule {
    id: "scratch-reclaim",
    summary: "RCCL asks for HSA_NO_SCRATCH_RECLAIM=1",
    explanation: "ROCm's runtime may take a kernel's scratch memory back after each launch, which slows small collectives. \
        On MI300 and MI350 with an older HIP or firmware, RCCL says so, and some of its releases refuse to start. On \
        MI200 from ROCm 7.13 it says nothing, and messages below 16 MB take 5 to 10 times as long.",
    remedy: "Set HSA_NO_SCRATCH_RECLAIM=1 for every rank.",
    symptom: false,
    topic: Topic::Machine,
    action: Action::FixSettings,
    watched: false,
    check: |context| context.each_host(|host| check(context, host)),
};

fn check(context: &Context<'_>, host: &Machine) -> Outcome {
    let refusal = host.job_events.first(JobEvent::ScratchReclaimRefused);
    let finding = match refusal.or(host.job_events.first(JobEvent::ScratchReclaimOn)) {
        None => return Outcome::NOT_APPLICABLE,
        Some(line) if refusal.is_some() && context.course.has_failed() => {
            Finding::error(format!("RCCL will not start here without {VARIABLE}=1")).breaks().evidence([line])
        }
        Some(line) => Finding::warning(format!("without {VARIABLE}=1, RCCL is slow here")).evidence([line]),
    };
    Outcome::of([finding.fix(fix("")).confirm("env | grep HSA_NO_SCRATCH").explains(&["high-latency"])])
}

/// What to try against slow small messages on MI200, where RCCL gives no warning.
pub fn fix_for_latency(context: &Context<'_>) -> Option<Fix> {
    let is_affected = |host: &Machine| {
        host.gpus.first().is_some_and(|gpu| gpu.known_arch() == Some(GpuArch::Gfx(0x90a)))
            && !context.cluster.variables(host).is_on(VARIABLE)
    };
    context.cluster.hosts.iter().any(is_affected).then(|| fix("with ROCm 7.13 or later, "))
}

fn fix(condition: &str) -> Fix {
    Fix::new(format!("{condition}set {VARIABLE}=1 for every rank"))
        .risk("scratch memory then stays taken, which leaves the job a little less GPU memory")
        .undo("unset it")
}

#[cfg(test)]
mod tests {
    use super::RULE;
    use crate::rules::job_samples::*;

    #[test]
    fn the_demand_breaks_a_job_and_the_hint_slows_it() {
        let demand = "WARN HSA_NO_SCRATCH_RECLAIM=1 must be set to avoid performance degradation";
        assert!(alarm(&RULE, &log("n1", &[demand])).breaks);
        let hint = "WARN HSA_NO_SCRATCH_RECLAIM is not set with rocm older than 6.4, this has perf impact!";
        assert!(!alarm(&RULE, &log("n1", &[hint])).breaks);
    }
}
