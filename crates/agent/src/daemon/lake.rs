//! Reads from a connection's store what `/status` and `/metrics` tell of the lake itself.

use std::sync::Arc;

use athena_agent_engine::{Cycle, Error, error_chain};
use athena_agent_model::{Metrics, Pattern, TableName};
use athena_agent_store::{CollectionTimes, MeasurementRecord, QueryTotals, Transaction};
use itertools::Itertools;

use super::registry::ConnectionObserver;
use super::status::TableFigures;
use crate::connection::Connection;

/// Each has up to three series, and Prometheus pays for every one.
const MAX_EXPORTED_TABLES: usize = 1000;

/// Reads the figures at the start, and again after each collection that could change them.
pub(super) async fn keep_current(connection: Connection, observer: Arc<ConnectionObserver>) {
    if let Ok(last_runs) = connection
        .engine
        .checkpoints
        .read(|checkpoint| checkpoint.last_runs.clone())
        .await
    {
        observer.recall(&last_runs);
    }
    let mut outcome = update_tables(&connection, &observer).await;
    outcome = outcome.and(update_queries(&connection, &observer).await);
    loop {
        // The cycles meet the same fault, and report it.
        if let Err(error) = outcome {
            tracing::debug!("{}", error_chain(&error));
        }
        outcome = tokio::select! {
            () = observer.read_tables.notified() => update_tables(&connection, &observer).await,
            () = observer.read_history.notified() => update_queries(&connection, &observer).await,
        };
    }
}

async fn update_tables(
    connection: &Connection,
    observer: &ConnectionObserver,
) -> Result<(), Error> {
    let patterns = connection.config.metrics.export.0.clone();
    let store = connection.engine.store().await?;
    let mut figures = store
        .read(move |store| {
            let collected: CollectionTimes = store.singleton()?;
            Ok(TableFigures {
                absences: store.absence_counts()?,
                exported: exported_tables(store, &patterns)?,
                measured_at: collected.began.get(&Cycle::Metrics).copied(),
            })
        })
        .await?;
    if figures.exported.len() > MAX_EXPORTED_TABLES {
        figures.exported.truncate(MAX_EXPORTED_TABLES);
        tracing::warn!(
            connection = connection.id(),
            "`metrics.export` matches more than {MAX_EXPORTED_TABLES} tables, so only the first by name are exported: narrow it"
        );
    }
    observer.set_tables(figures);
    Ok(())
}

async fn update_queries(
    connection: &Connection,
    observer: &ConnectionObserver,
) -> Result<(), Error> {
    let store = connection.engine.store().await?;
    let now = connection.scraper.now();
    let mut totals: QueryTotals = store
        .write(move |store| store.update_query_totals(now))
        .await?;
    totals.retain(|workgroup, _| connection.engine.settings.policy.reads_workgroup(workgroup));
    observer.set_queries(totals);
    Ok(())
}

/// It gives one table more than the limit if there are more.
fn exported_tables(
    store: &Transaction<'_>,
    patterns: &[Pattern],
) -> Result<Vec<(TableName, Metrics)>, athena_agent_store::Error> {
    let is_exported = |record: &MeasurementRecord| {
        let name = record.table.to_string();
        patterns.iter().any(|pattern| pattern.matches(&name))
    };
    if patterns.is_empty() {
        return Ok(Vec::new());
    }
    store
        .all_measurements()
        .filter_ok(is_exported)
        .map_ok(|record| (record.table, record.measurement.metrics))
        .take(MAX_EXPORTED_TABLES + 1)
        .collect()
}
