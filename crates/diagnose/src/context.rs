//! What a rule may look at.

use std::{
    cell::{OnceCell, RefCell},
    collections::{HashMap, HashSet},
    rc::Rc,
};

use busbw_model::{
    Cluster, HostId, HostName, Machine, Measurement, Source,
    history::History,
    job::Rank,
    machine::{Gpu, GpuVendor},
};
use busbw_predict::{Scenario, prediction::Predictor};
use itertools::Itertools;

use crate::{
    cabling::{plan::PlanComparison, uplinks::Uplinks},
    course::{Course, Span},
    fleet::Comparison,
    layers::Layers,
    outcome::Outcome,
    pace::Pace,
    rules::timeline::Timeline,
};

pub struct Context<'a> {
    pub cluster: &'a Cluster,
    /// What every host should be: the machine that was ordered, or one known to be good.
    pub expected: Option<&'a Machine>,
    pub history: Option<&'a History>,
    pub fleet: Option<&'a Comparison<'a>>,
    /// The benchmarks to judge: all, unless the context was narrowed.
    pub runs: Vec<&'a Measurement>,
    /// The hosts to check, likewise.
    hosts: Vec<HostId>,
    pub span: Span,
    pub course: Course<'a>,
    /// Where the time of the job's steps goes, if any input times them.
    pub pace: Option<Pace>,
    /// The make of all the cluster's GPUs, if they have one.
    vendor: Option<GpuVendor>,
    /// By the address of the measurement that each is for.
    predictors: RefCell<HashMap<*const Measurement, Option<Rc<Predictor>>>>,
    plan: OnceCell<Option<PlanComparison>>,
    uplinks: OnceCell<Uplinks>,
    timeline: OnceCell<Timeline>,
    /// The first row of the runs that had wrong data.
    pub first_wrong: Option<&'a Source>,
    ranks_by_host: HashMap<Option<HostName>, Vec<&'a Rank>>,
}

impl<'a> Context<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self::of(cluster, cluster.each_host().map(|(id, _)| id).collect(), cluster.measurements.iter().collect())
    }

    /// For a fleet, where a few runs stand for the rest, so that one bad run accuses no host by itself.
    pub fn narrowed(cluster: &'a Cluster, hosts: Vec<HostId>, runs: Vec<&'a Measurement>) -> Self {
        let mut context = Self::of(cluster, hosts, runs);
        // A benchmark that only falls silent is a run without a result, and its peers tell whose fault that is.
        let of_benchmarks: HashSet<_> = cluster.measurements.iter().map(|run| &run.source.file).collect();
        context.course.stall.take_if(|stall| !stall.timed_out && of_benchmarks.contains(&stall.source.file));
        context
    }

    fn of(cluster: &'a Cluster, hosts: Vec<HostId>, runs: Vec<&'a Measurement>) -> Self {
        let ranks = runs.iter().flat_map(|&run| &run.ranks);
        let course = Course::of(cluster);
        Self {
            cluster,
            expected: None,
            history: None,
            fleet: None,
            span: Span::of(cluster),
            pace: Pace::of(cluster, course.has_failed()),
            course,
            vendor: vendor_of(cluster.hosts.iter()),
            predictors: RefCell::default(),
            plan: OnceCell::new(),
            uplinks: OnceCell::new(),
            timeline: OnceCell::new(),
            first_wrong: runs.iter().find_map(|&run| run.first_wrong_row()),
            ranks_by_host: ranks.into_group_map_by(|rank| rank.host.clone()),
            hosts,
            runs,
        }
    }

    pub fn expecting(self, expected: Option<&'a Machine>) -> Self {
        Self { expected, ..self }
    }

    pub fn with_history(self, history: &'a History) -> Self {
        Self { history: Some(history), ..self }
    }

    pub fn with_fleet(self, fleet: &'a Comparison<'a>) -> Self {
        Self { fleet: Some(fleet), ..self }
    }

    /// Runs a check on every host, and ties its findings to that host so that they can be priced.
    ///
    /// The doctor names the host in the message where there are several, and folds
    /// findings that are the same on many.
    pub fn each_host(&self, check: impl Fn(&'a Machine) -> Outcome) -> Outcome {
        self.hosts.iter().map(|&id| check(&self.cluster[id]).on(id)).fold(Outcome::NOT_APPLICABLE, Outcome::and)
    }

    /// How the cables differ from their plan, if there are both.
    pub(crate) fn plan(&self) -> Option<&PlanComparison> {
        self.plan.get_or_init(|| PlanComparison::of(&self.cluster.fabric)).as_ref()
    }

    pub(crate) fn timeline(&self) -> &Timeline {
        self.timeline.get_or_init(|| Timeline::of(self))
    }

    pub(crate) fn uplinks(&self) -> &Uplinks {
        self.uplinks.get_or_init(|| Uplinks::of(&self.cluster.fabric))
    }

    /// Whose tools a host has, or without one the cluster.
    pub fn vendor(&self, host: Option<HostId>) -> Option<GpuVendor> {
        host.and_then(|host| vendor_of([&self.cluster[host]])).or(self.vendor)
    }

    /// The container or the WSL that the job runs in on a host.
    pub fn layers(&self, host: &'a Machine) -> Layers<'a> {
        Layers::of(self.cluster, Some(host))
    }

    pub fn layers_on(&self, host: Option<HostId>) -> Layers<'a> {
        Layers::of(self.cluster, host.map(|host| &self.cluster[host]))
    }

    /// The ranks that benchmarks ran on a host. One index serves all hosts, which keeps a fleet linear.
    pub fn ranks_on(&self, host: &Machine) -> &[&'a Rank] {
        self.ranks_by_host.get(&host.name).map_or(&[], Vec::as_slice)
    }

    /// The prediction for the GPUs, nodes and settings of a measured run.
    ///
    /// `None` if the evidence does not tell what it ran on.
    pub fn predictor_for(&self, run: &'a Measurement) -> Option<Rc<Predictor>> {
        let predict = || Predictor::new(&Scenario::of_run(self.cluster, run)?).ok().map(Rc::new);
        self.predictors.borrow_mut().entry(run).or_insert_with(predict).clone()
    }
}

fn vendor_of<'a>(hosts: impl IntoIterator<Item = &'a Machine>) -> Option<GpuVendor> {
    hosts.into_iter().flat_map(|host| host.gpus.iter()).filter_map(Gpu::known_vendor).all_equal_value().ok()
}
