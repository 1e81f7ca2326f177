//! Lets many callers ask one worker for a run, and share its outcome.

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

/// The next run, which every request since the last one began has joined.
pub(super) struct Trigger<T> {
    next: Mutex<Option<Request<T>>>,
    requested: Notify,
}

/// A run that has been asked for.
pub(super) struct Request<T> {
    /// Whether to send numbers that the destination should already have, too.
    pub resend_to: Option<&'static str>,
    outcome: watch::Sender<Option<T>>,
}

/// Gets the outcome of a run.
pub(super) struct Ticket<T>(watch::Receiver<Option<T>>);

impl<T> Default for Trigger<T> {
    fn default() -> Self {
        Self {
            next: Mutex::new(None),
            requested: Notify::new(),
        }
    }
}

impl<T> Trigger<T> {
    /// Asks for a run that begins no earlier than now.
    pub fn request(&self, resend_to: Option<&'static str>) -> Ticket<T> {
        let mut next = self.next.lock();
        let request = next.get_or_insert_with(|| Request {
            resend_to: None,
            outcome: watch::Sender::new(None),
        });
        request.resend_to = request.resend_to.or(resend_to);
        self.requested.notify_waiters();
        Ticket(request.outcome.subscribe())
    }

    pub fn is_requested(&self) -> bool {
        self.next.lock().is_some()
    }

    /// Waits until a run has been asked for.
    pub async fn requested(&self) {
        loop {
            let notified = self.requested.notified();
            if self.is_requested() {
                return;
            }
            notified.await;
        }
    }

    /// Begins the run that was asked for. Later requests are for the next one.
    pub fn take(&self) -> Option<Request<T>> {
        self.next.lock().take()
    }
}

impl<T> Request<T> {
    pub fn finish(self, outcome: T) {
        self.outcome.send_replace(Some(outcome));
    }
}

impl<T: Clone> Ticket<T> {
    /// `None` if the worker was stopped first.
    pub async fn outcome(mut self) -> Option<T> {
        self.0.wait_for(Option::is_some).await.ok()?.clone()
    }
}
