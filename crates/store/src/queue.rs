//! Runs blocking jobs in turn, on one thread for as long as more keep coming.
//!
//! Transactions exclude each other anyway. On one thread they need no waking between them, and find
//! the store's pages in that core's cache.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

type Job = Box<dyn FnOnce() + Send>;

/// It holds no thread while it is empty.
#[derive(Default)]
pub(crate) struct JobQueue {
    /// The jobs that wait. `None` while no thread is taking them.
    waiting: Arc<Mutex<Option<VecDeque<Job>>>>,
}

impl JobQueue {
    /// Gives `None` if `work` panics. Dropping this future cancels `work`, unless it has begun.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, outcome) = oneshot::channel();
        let span = tracing::Span::current();
        self.push(Box::new(move || {
            if !sender.is_closed() {
                _ = sender.send(span.in_scope(work));
            }
        }));
        outcome.await.ok()
    }

    fn push(&self, job: Job) {
        let mut waiting = self.waiting.lock();
        if waiting.is_none() {
            let waiting = self.waiting.clone();
            tokio::task::spawn_blocking(move || {
                while let Some(job) = next_job(&waiting) {
                    _ = catch_unwind(AssertUnwindSafe(job));
                }
            });
        }
        waiting.get_or_insert_default().push_back(job);
    }
}

fn next_job(waiting: &Mutex<Option<VecDeque<Job>>>) -> Option<Job> {
    let mut waiting = waiting.lock();
    let job = waiting.as_mut()?.pop_front();
    waiting.take_if(|_| job.is_none());
    job
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn a_panic_spoils_only_its_own_job() {
        let queue = JobQueue::default();
        let outcomes = tokio::join!(queue.run(|| -> u8 { panic!() }), queue.run(|| 1));
        assert_eq!(outcomes, (None, Some(1)));
        assert_eq!(queue.run(|| 2).await, Some(2));
    }

    #[tokio::test]
    async fn a_job_whose_caller_has_gone_does_not_begin() {
        let queue = JobQueue::default();
        let (release, held) = mpsc::channel::<()>();
        let (mark, marks) = mpsc::channel();
        let give_up = async {
            let second = queue.run(move || mark.send(()));
            timeout(Duration::ZERO, second).await.unwrap_err();
            drop(release);
        };
        tokio::join!(biased; queue.run(move || held.recv()), give_up);
        queue.run(|| ()).await;
        assert_eq!(marks.try_recv(), Err(mpsc::TryRecvError::Disconnected));
    }
}
