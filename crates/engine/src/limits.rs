//! What all the connections of a process share, so that memory does not grow with their number.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use athena_agent_sql::Analyzer;
use athena_agent_store::{Cycle, OpenFiles};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

/// A page of long queries takes a few megabytes while it is parsed and stored.
const MAX_HISTORY_PAGES: usize = 24;
const MAX_OPENING_STORES: usize = 4;
const MAX_LISTING_CONNECTIONS: usize = 16;
/// History is paced for each account, so its readers mostly wait.
const MAX_HISTORY_CONNECTIONS: usize = 32;
const MAX_MEASURING_CONNECTIONS: usize = 8;
const MAX_DELIVERIES: usize = 4;

/// Bounds the work of all connections together. Clones share the bounds.
#[derive(Clone)]
pub struct Limits {
    /// Bounds the SQLite files that are open.
    pub open_files: OpenFiles,
    /// Each store that is being opened takes a thread.
    pub(crate) opening: Gate,
    pub(crate) listing: Gate,
    pub(crate) reading_history: Gate,
    pub(crate) history_pages: Gate,
    pub(crate) measuring: Gate,
    deliveries: Arc<Mutex<HashMap<(String, Cycle), Gate>>>,
    analyzer: Arc<Mutex<Weak<Mutex<Analyzer>>>>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            open_files: OpenFiles::default(),
            opening: Gate::new(MAX_OPENING_STORES, Duration::from_secs(1)),
            listing: Gate::new(MAX_LISTING_CONNECTIONS, Duration::from_secs(15)),
            reading_history: Gate::new(MAX_HISTORY_CONNECTIONS, Duration::from_secs(5)),
            history_pages: Gate::new(MAX_HISTORY_PAGES, Duration::from_secs(5)),
            measuring: Gate::new(MAX_MEASURING_CONNECTIONS, Duration::from_secs(30)),
            deliveries: Arc::default(),
            analyzer: Arc::default(),
        }
    }
}

impl Limits {
    /// Each destination and cycle has a gate of its own, so that a slow one holds up no other.
    pub(crate) fn deliveries(&self, destination: &str, cycle: Cycle) -> Gate {
        let new = || Gate::new(MAX_DELIVERIES, Duration::from_mins(3));
        self.deliveries
            .lock()
            .entry((destination.to_owned(), cycle))
            .or_insert_with(new)
            .clone()
    }

    /// The one analyzer, whose cache lasts for as long as some cycle uses it.
    pub(crate) fn analyzer(&self) -> Arc<Mutex<Analyzer>> {
        let mut current = self.analyzer.lock();
        let analyzer = current.upgrade().unwrap_or_default();
        *current = Arc::downgrade(&analyzer);
        analyzer
    }
}

/// Lets a bounded number of jobs run at once.
///
/// A job keeps its place only for a limited time. One that takes longer is waiting for the network
/// rather than using memory, and must not keep healthy connections waiting.
#[derive(Clone)]
pub(crate) struct Gate {
    places: Arc<Semaphore>,
    lease: Duration,
}

impl Gate {
    fn new(places: usize, lease: Duration) -> Self {
        Self {
            places: Arc::new(Semaphore::new(places)),
            lease,
        }
    }

    pub async fn run<T>(&self, job: impl Future<Output = T>) -> T {
        let place = self.places.acquire().await;
        let mut job = pin!(job);
        if let Ok(done) = tokio::time::timeout(self.lease, &mut job).await {
            return done;
        }
        drop(place);
        job.await
    }
}
