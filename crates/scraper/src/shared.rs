//! What all the scrapers of a process have in common.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use crate::aws::Network;
use crate::{MemoryBudget, Meter, Quotas};

const GRACE_PERIOD: Duration = Duration::from_secs(5);

/// What all the scrapers of a process have in common: besides these fields, their HTTP connections,
/// the agent's own credentials and a limit of 128 calls in flight.
#[derive(Clone, Default)]
pub struct Shared {
    /// Counts their calls.
    pub meter: Arc<Meter>,
    /// Holds them to one rate where they read one account's history.
    pub quotas: Arc<Quotas>,
    /// Bounds the memory that they spend on files being read.
    pub memory: MemoryBudget,
    /// Holds the work that outlives a dropped future, such as stopping a query. Wait for it before exit.
    pub cleanup: TaskTracker,
    pub(crate) network: Arc<Network>,
}

impl Shared {
    /// Makes later scrapers load their credentials and profiles afresh, instead of sharing those of earlier ones.
    pub async fn forget_credentials(&self) {
        self.network.identities.clear().await;
    }

    /// Runs work that does harm if it is cut short: it goes on for 5 s after this future is dropped.
    /// Gives `None` if it panicked.
    pub async fn run_with_grace_period<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        let (mut done, outcome) = oneshot::channel();
        let task = async move {
            let abandoned = async {
                done.closed().await;
                tokio::time::sleep(GRACE_PERIOD).await;
            };
            tokio::select! {
                result = work => drop(done.send(result)),
                () = abandoned => {}
            }
        };
        self.cleanup.spawn(task.in_current_span());
        outcome.await.ok()
    }
}
