//! A queue of work with a thread of its own.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
        mpsc::{self, Sender},
    },
    thread,
};

pub(crate) type Work = Arc<dyn Fn() + Send + Sync>;

pub(crate) struct Stream {
    pub gpu: usize,
    queue: Sender<Work>,
    pending: Arc<AtomicUsize>,
    /// While this is set, work is recorded instead of run.
    pub captured: Mutex<Option<Vec<Work>>>,
}

impl Stream {
    pub fn new(gpu: usize) -> Self {
        let (queue, inbox) = mpsc::channel::<Work>();
        let pending = Arc::new(AtomicUsize::new(0));
        let count = pending.clone();
        thread::spawn(move || {
            for work in inbox {
                work();
                count.fetch_sub(1, Ordering::SeqCst);
            }
        });
        Self { gpu, queue, pending, captured: Mutex::default() }
    }

    pub fn push(&self, work: impl Fn() + Send + Sync + 'static) {
        if let Some(captured) = &mut *self.captured.lock().unwrap() {
            return captured.push(Arc::new(work));
        }
        self.pending.fetch_add(1, Ordering::SeqCst);
        self.queue.send(Arc::new(work)).unwrap();
    }

    pub fn is_idle(&self) -> bool {
        self.pending.load(Ordering::SeqCst) == 0
    }

    pub fn wait(&self) {
        let (done, reached) = mpsc::channel();
        self.push(move || done.send(()).unwrap());
        reached.recv().unwrap();
    }
}
