//! One thread's line to the hub.

use std::{
    io::BufReader,
    os::unix::net::UnixStream,
    panic, process,
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
    time::{Duration, Instant},
};

use busbw_host::channel;
use busbw_stored::results::{Failure, FailureKind};

use crate::{
    failure,
    plan::Job,
    protocol::{Activity, Contribution, Event, Meeting, Note, Order, Phase, Report, Whereabouts},
};

/// A silence that the hub need not be warned of.
const BRIEF: Duration = Duration::from_millis(200);

/// The socket that a process's threads share.
#[derive(Clone)]
pub(super) struct Line(Arc<Mutex<UnixStream>>);

pub(super) struct Participant {
    /// Its number among all threads of the job.
    pub number: u32,
    pub participants: u32,
    line: Line,
    orders: mpsc::Receiver<Order>,
    whereabouts: Arc<Mutex<Whereabouts>>,
    announced: Arc<Mutex<Announced>>,
}

/// The phase that the hub was last told of, and when.
struct Announced {
    phase: Phase,
    at: Instant,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Line {
    /// Starts a thread that hands orders on, and answers for the others while they are stuck.
    pub fn open(orders: BufReader<UnixStream>, reports: UnixStream, job: &Job) -> (Self, Vec<Participant>) {
        let (line, threads) = (Self(Arc::new(Mutex::new(reports))), job.devices.threads);
        let (senders, participants): (Vec<_>, Vec<_>) = (0..threads)
            .map(|thread| {
                let (sender, orders) = mpsc::channel();
                let participant = Participant {
                    number: job.place.process * threads + thread,
                    participants: job.place.processes * threads,
                    line: line.clone(),
                    orders,
                    whereabouts: Arc::default(),
                    announced: Arc::new(Mutex::new(Announced { phase: Phase::default(), at: Instant::now() })),
                };
                (sender, participant)
            })
            .unzip();
        let whereabouts: Vec<_> = participants.iter().map(|participant| participant.whereabouts.clone()).collect();
        let (answers, last_words) = (line.clone(), line.clone());
        channel::forward(orders, move |order| match order {
            Some(Order::WhereAreYou) => {
                answers.report(&Report::Whereabouts(whereabouts.iter().map(|it| lock(it).clone()).collect()));
            }
            Some(order) => senders.iter().for_each(|sender| drop(sender.send(order.clone()))),
            None => process::exit(1),
        });
        panic::set_hook(Box::new(move |panic| {
            last_words.report(&Report::Failed(failure(FailureKind::Crash, format!("busbw {panic}"))));
        }));
        (line, participants)
    }

    fn announce(&self, announced: &mut Announced, phase: Phase) {
        self.report(&Report::Phase(phase.clone()));
        *announced = Announced { phase, at: Instant::now() };
    }

    pub fn report(&self, report: &Report) {
        // If the parent is gone, the reading thread ends the process.
        drop(channel::send(&*lock(&self.0), report));
    }
}

impl Participant {
    /// Whether this participant reports the results.
    pub fn is_first(&self) -> bool {
        self.number == 0
    }

    pub fn publish(&self, event: Event) {
        if self.is_first() {
            self.line.report(&Report::Event(event));
        }
    }

    pub fn starting(&self, name: &str) {
        self.enter(Phase { name: name.to_owned(), is_startup: true, ..Phase::default() });
    }

    pub fn enter(&self, phase: Phase) {
        self.line.announce(&mut lock(&self.announced), phase);
    }

    pub fn phase_name(&self) -> String {
        lock(&self.announced).phase.name.clone()
    }

    /// What long work on the host calls as it goes, so that the hub does not take it for a stall.
    pub fn progress_reporter(&self) -> impl Fn() + use<> {
        let (line, announced) = (self.line.clone(), self.announced.clone());
        move || {
            let mut announced = lock(&announced);
            if announced.at.elapsed() > BRIEF {
                let phase = announced.phase.clone();
                line.announce(&mut announced, phase);
            }
        }
    }

    /// Tells the hub of work that should take this long. Brief work passes in silence, since a
    /// message would wake the parent just as the clock starts.
    pub fn expect(&self, work: Duration) {
        const MARGIN: u32 = 4;
        let mut announced = lock(&self.announced);
        if work > BRIEF || announced.at.elapsed() > BRIEF {
            let phase = Phase { allowance: work.saturating_mul(MARGIN), ..announced.phase.clone() };
            self.line.announce(&mut announced, phase);
        }
    }

    /// Notes what the thread is doing, and for which ranks.
    pub fn now(&self, activity: Activity, ranks: impl IntoIterator<Item = u32>) {
        let mut whereabouts = lock(&self.whereabouts);
        whereabouts.activity = activity;
        whereabouts.ranks.clear();
        whereabouts.ranks.extend(ranks);
    }

    /// Waits until every participant has come, and returns what they brought.
    pub fn meet(&self, number: Option<f64>, notes: Vec<Note>) -> Meeting {
        let contribution = Contribution { participant: self.number, number, notes };
        if self.participants == 1 {
            return Meeting::of(vec![contribution]);
        }
        lock(&self.whereabouts).activity = Activity::WaitingForPeers;
        self.line.report(&Report::Arrived(contribution));
        let meeting =
            self.orders.iter().find_map(|order| if let Order::Met(meeting) = order { Some(meeting) } else { None });
        lock(&self.whereabouts).activity = Activity::Calling;
        meeting.unwrap_or_else(|| process::exit(1))
    }

    pub fn barrier(&self) {
        self.meet(None, Vec::new());
    }

    /// Whether the hub has answered [`Event::Loaded`].
    pub fn may_resume(&self) -> bool {
        self.orders.try_iter().any(|order| matches!(order, Order::Resume))
    }

    pub fn fail(&self, mut failure: Box<Failure>) {
        failure.ranks.clone_from(&lock(&self.whereabouts).ranks);
        self.line.report(&Report::Failed(failure));
    }
}
