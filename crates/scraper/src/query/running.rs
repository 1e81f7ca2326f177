//! A query that was started is stopped when nobody waits for it, and accounted for however it ends.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;

use super::Outcome;
use crate::{Execution, Scraper};

const STOP_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) type Observer = Arc<dyn Fn(&Outcome) + Send + Sync>;

/// A query at Athena. Dropping it stops the query.
pub(super) struct Running {
    pub id: String,
    /// `None` once the query needs no stopping.
    accounting: Option<Accounting>,
}

/// What a query holds until its cost is recorded.
struct Accounting {
    scraper: Scraper,
    observer: Option<Observer>,
    _slot: Option<OwnedSemaphorePermit>,
}

impl Running {
    pub fn new(
        scraper: Scraper,
        id: String,
        observer: Option<Observer>,
        slot: Option<OwnedSemaphorePermit>,
    ) -> Self {
        let accounting = Some(Accounting {
            scraper,
            observer,
            _slot: slot,
        });
        Self { id, accounting }
    }

    /// It has ended by itself.
    pub fn finish(mut self, query: &Execution) {
        if let Some(accounting) = self.accounting.take() {
            accounting.record(query);
        }
    }

    /// Leaves it running, and gives its id.
    pub fn detach(mut self) -> String {
        self.accounting = None;
        std::mem::take(&mut self.id)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let Some(accounting) = self.accounting.take() else {
            return;
        };
        let Ok(runtime) = tokio::runtime::Handle::try_current() else {
            return;
        };
        let cleanup = accounting.scraper.0.shared.cleanup.clone();
        let id = self.id.clone();
        let stop = async move {
            if tokio::time::timeout(STOP_TIMEOUT, accounting.stop(&id))
                .await
                .is_err()
            {
                tracing::warn!("query {id} may still be running: Athena did not answer");
            }
        };
        cleanup.spawn_on(stop, &runtime);
    }
}

impl Accounting {
    async fn stop(self, id: &str) {
        if let Err(error) = self.scraper.stop(id).await {
            tracing::warn!("a query may still be running: {error}");
        }
        // Athena bills a stopped query for what it has read.
        match self.scraper.execution(id).await {
            Ok(query) => self.record(&query),
            Err(error) => tracing::warn!("the cost of a stopped query is unknown: {error}"),
        }
    }

    fn record(self, query: &Execution) {
        let outcome = Outcome::of(query, &self.scraper.settings().prices);
        let meter = &self.scraper.0.shared.meter;
        meter.queried(outcome.cost_usd.unwrap_or_default());
        if let Some(observer) = self.observer {
            observer(&outcome);
        }
    }
}
