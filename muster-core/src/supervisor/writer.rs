//! The one thread of a supervisor that uses the registry. Whatever it waits for, the terminal and the socket go on.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use crate::error::{Error, ErrorContext, ErrorKind, Result};
use crate::sys::time::wait_at_most;

/// A job that has run for this long is taken to wait for a lock, and no caller is kept waiting for it.
pub(super) const STALL_TIME: Duration = Duration::from_secs(1);

type Job<S> = Box<dyn FnOnce(&mut S) + Send>;

/// Runs jobs on a state `S`, in the order given.
pub(super) struct Writer<S> {
    jobs: mpsc::Sender<Job<S>>,
    progress: Arc<Progress>,
}

#[derive(Default)]
struct Progress {
    /// The jobs that are not done.
    backlog: AtomicUsize,
    running_since: Mutex<Option<Instant>>,
}

impl Progress {
    fn running_since(&self) -> std::sync::MutexGuard<'_, Option<Instant>> {
        self.running_since.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<S: Send + 'static> Writer<S> {
    pub fn start(mut state: S) -> Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job<S>>();
        let progress = Arc::<Progress>::default();
        let shared = Arc::clone(&progress);
        let work = move || {
            for job in queue {
                *shared.running_since() = Some(Instant::now());
                if catch_unwind(AssertUnwindSafe(|| job(&mut state))).is_err() {
                    tracing::error!("a write to the registry panicked");
                }
                *shared.running_since() = None;
                shared.backlog.fetch_sub(1, Ordering::SeqCst);
            }
        };
        std::thread::Builder::new().name("registry".into()).spawn(work).context("start a thread")?;
        Ok(Self { jobs, progress })
    }

    pub fn backlog(&self) -> usize {
        self.progress.backlog.load(Ordering::SeqCst)
    }

    pub fn submit(&self, job: impl FnOnce(&mut S) + Send + 'static) {
        self.progress.backlog.fetch_add(1, Ordering::SeqCst);
        self.jobs.send(Box::new(job)).expect("the thread lasts as long as its queue");
    }

    /// Submits the job at once. It is done even if its result is not waited for.
    pub fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut S) -> Result<T> + Send + 'static,
    ) -> impl Future<Output = Result<T>> {
        let (done, result) = oneshot::channel();
        self.submit(move |state| {
            if let Err(Err(error)) = done.send(job(state)) {
                tracing::warn!(%error, "a write that nobody waits for has failed");
            }
        });
        async {
            result.await.unwrap_or_else(|_| Err(Error::new(ErrorKind::Registry, "a write to the registry panicked")))
        }
    }

    /// Returns once the jobs so far are done, or the thread is stalled.
    pub async fn flushed(&self) {
        let running_for = self.progress.running_since().map_or(Duration::ZERO, |since| since.elapsed());
        if self.backlog() > 0 && running_for < STALL_TIME {
            wait_at_most(STALL_TIME - running_for, self.run(|_| Ok(()))).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn jobs_keep_their_order_through_a_stall_and_a_panic() {
        let writer = Writer::start(Vec::new()).unwrap();
        let (release, held) = mpsc::channel::<()>();
        writer.submit(move |done| done.push(held.recv().map_or("never", |()| "first")));
        let panicked = writer.run::<()>(|_| panic!("on purpose"));
        writer.submit(|done| done.push("second"));
        writer.flushed().await;
        assert!(writer.backlog() >= 3);
        release.send(()).unwrap();
        assert_eq!(panicked.await.unwrap_err().kind(), ErrorKind::Registry);
        assert_eq!(writer.run(|done| Ok(done.clone())).await.unwrap(), ["first", "second"]);
    }
}
