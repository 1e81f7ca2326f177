//! The three cycles. Each reads AWS, sends records, and only then moves the checkpoint.

mod catalog;
mod lineage;
mod listing;
mod metrics;
mod query_logs;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow};
use athena_agent_destinations::synq::{Origin, Receipt};
use athena_agent_model::Time;
use athena_agent_state::{Cache, Cycle};
use tokio::time::Instant;
use tracing::Instrument;

pub use listing::LastListing;
pub use metrics::table_stats;

use crate::connection::Connection;
use crate::problems::Problems;

/// Why a cycle runs now.
#[derive(Debug, Clone, Copy)]
pub struct Request {
    pub at: Instant,
    /// Send metrics that the backend should already hold, too.
    pub resend_all: bool,
}

impl Request {
    pub fn now() -> Self {
        Self {
            at: Instant::now(),
            resend_all: false,
        }
    }
}

/// How one run of a cycle went.
#[derive(Debug, Clone, Default)]
pub struct Report {
    pub began: Time,
    pub duration: Duration,
    /// Records that the backend accepted.
    pub records: u64,
    /// Records that it refused, or that were too large to send.
    pub rejected: u64,
    /// Things in scope that could not be read.
    pub unreadable: u64,
    /// Views or writes whose lineage is not known to the column.
    pub untraced: u64,
    pub error: Option<String>,
}

/// What the steps of one run share.
struct Run {
    connection: Arc<Connection>,
    origin: Origin,
    cache: Arc<Cache>,
    tally: Arc<Tally>,
}

#[derive(Default)]
struct Tally {
    problems: Problems,
    records: AtomicU64,
    rejected: AtomicU64,
    untraced: AtomicU64,
}

impl Run {
    async fn begin(connection: &Arc<Connection>, tally: Arc<Tally>) -> Result<Arc<Self>> {
        let origin = connection.origin().await?;
        Ok(Arc::new(Self {
            cache: connection.cache_of(&origin)?,
            connection: connection.clone(),
            origin,
            tally,
        }))
    }

    async fn carry_out(self: &Arc<Self>, cycle: Cycle, request: Request) -> Result<()> {
        match cycle {
            Cycle::Catalog => Box::pin(catalog::run(self, request)).await?,
            Cycle::Metrics => Box::pin(metrics::run(self, request)).await?,
            Cycle::QueryLogs => Box::pin(query_logs::run(self)).await?,
        }
        Ok(self.cache.release_memory()?)
    }

    fn count_untraced(&self, flags: impl IntoIterator<Item = bool>) {
        self.tally
            .untraced
            .fetch_add(flags.into_iter().map(u64::from).sum(), Ordering::Relaxed);
    }

    fn count(&self, receipt: Receipt) {
        self.tally
            .records
            .fetch_add(receipt.accepted as u64, Ordering::Relaxed);
        self.tally
            .rejected
            .fetch_add(receipt.rejected.len() as u64, Ordering::Relaxed);
        for rejected in receipt.rejected {
            tracing::warn!("{}: {}", rejected.name, rejected.reason);
        }
    }
}

/// Runs one cycle within its deadline, and logs its summary.
pub async fn run(connection: &Arc<Connection>, cycle: Cycle, request: Request) -> Report {
    let span = tracing::error_span!("cycle", connection = connection.id, cycle = cycle.name());
    let (started, tally) = (Instant::now(), Arc::<Tally>::default());
    // By AWS's clock, which the first call may be the first to show.
    let began = || connection.scraper.now() - started.elapsed();
    let work = async {
        let run = Run::begin(connection, tally.clone()).await?;
        match run.carry_out(cycle, request).await {
            Err(error) if !run.cache.is_sound() => {
                tracing::warn!("starting again: {error:#}");
                Run::begin(connection, tally.clone())
                    .await?
                    .carry_out(cycle, request)
                    .await?;
            }
            outcome => outcome?,
        }
        let began = began();
        connection
            .checkpoints
            .update(|checkpoint| checkpoint.finish(cycle, began))
            .await
    };
    let deadline = connection.config.schedule.deadline;
    let late =
        |_| anyhow!("not done in {deadline}: look for throttling, or raise `schedule.deadline`");
    let outcome = tokio::time::timeout(deadline.0, Box::pin(work).instrument(span.clone())).await;
    let report = Report {
        began: began(),
        duration: started.elapsed(),
        records: tally.records.load(Ordering::Relaxed),
        rejected: tally.rejected.load(Ordering::Relaxed),
        unreadable: tally.problems.count(),
        untraced: tally.untraced.load(Ordering::Relaxed),
        error: outcome
            .map_err(late)
            .flatten()
            .err()
            .map(|error| format!("{error:#}")),
    };
    span.in_scope(|| report.log());
    report
}

impl Report {
    fn log(&self) {
        let Self {
            records,
            rejected,
            unreadable,
            untraced,
            ..
        } = self;
        let seconds = self.duration.as_millis() as f64 / 1000.0;
        match &self.error {
            None => tracing::info!(
                records,
                rejected,
                unreadable,
                untraced,
                seconds,
                "cycle finished"
            ),
            Some(error) => tracing::error!(
                records,
                rejected,
                unreadable,
                seconds,
                "cycle failed: {error}"
            ),
        }
    }
}
