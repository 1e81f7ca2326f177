//! Tries AWS and each destination at a start or reload, for `/readyz`.
//!
//! No cycle may be due for hours, and a delivery with nothing to send calls nobody. Without these
//! probes, a wrong secret would go unnoticed until then.

use std::sync::Arc;
use std::time::Duration;

use athena_agent_engine::delivery::Destination;
use athena_agent_engine::{Connection, Cycle, Error, error_chain};
use backon::{ExponentialBuilder, Retryable};

use super::registry::{ConnectionObserver, StatusRegistry};

/// How a probe stands.
#[derive(Clone, Default, PartialEq)]
pub(super) enum Probe {
    #[default]
    Pending,
    Failed(String),
    Passed,
}

impl Probe {
    /// Why it has not passed, if it has not.
    pub fn problem(&self) -> Option<&str> {
        match self {
            Self::Pending => Some("no answer yet"),
            Self::Failed(error) => Some(error),
            Self::Passed => None,
        }
    }
}

/// Opens the connection's state and, if a scheduled cycle reads tables, lists its databases.
pub(super) async fn probe_aws(
    connection: Arc<Connection>,
    scheduled: Vec<Cycle>,
    observer: Arc<ConnectionObserver>,
) {
    let reads_tables = scheduled.iter().any(|cycle| *cycle != Cycle::QueryLogs);
    let attempt = || async {
        connection.store().await?;
        if reads_tables {
            connection.source.databases().await?.any_catalog()?;
        }
        Ok(())
    };
    repeat_until_passed(attempt, |probe| observer.set_aws_probe(probe)).await;
}

/// One that has accepted a record has proved more than a probe can.
pub(super) fn needs_probe(destination: &dyn Destination) -> bool {
    destination.bytes_sent() == 0
}

/// A destination serves every connection, so it is tried once for all of them.
pub(super) async fn probe_destination(
    destination: Arc<dyn Destination>,
    registry: Arc<StatusRegistry>,
) {
    let attempt = || async {
        match needs_probe(&*destination) {
            true => destination.probe().await,
            false => Ok(()),
        }
    };
    let name = &destination.info().name;
    let record = |probe| {
        if let Probe::Failed(error) = &probe {
            tracing::warn!(destination = name, "it cannot be used yet: {error}");
        }
        registry.set_destination_probe(name, probe);
    };
    repeat_until_passed(attempt, record).await;
}

async fn repeat_until_passed<F: Future<Output = Result<(), Error>>>(
    attempt: impl FnMut() -> F,
    record: impl Fn(Probe),
) {
    let delays = ExponentialBuilder::new()
        .with_min_delay(Duration::from_secs(2))
        .with_max_delay(Duration::from_mins(5))
        .with_jitter()
        .without_max_times();
    let on_failure = |error: &Error, _| record(Probe::Failed(error_chain(error)));
    if attempt.retry(delays).notify(on_failure).await.is_ok() {
        record(Probe::Passed);
    }
}
