//! The metrics cycle: measures every table, and sends the numbers that the backend does not hold yet.
//!
//! A change shows as a different value, never as a later time, so no clock can hide one.

use std::sync::Arc;

use anyhow::{Result, ensure};
use athena_agent_destinations::synq::Upload;
use athena_agent_model::{Metrics, Scope, TableName};
use athena_agent_scraper::{Facts, Memo};
use athena_agent_state::Cycle;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::{Request, Run};
use crate::connection::Connection;
use crate::walk::Walk;

const BATCH: usize = 500;
/// More rows than this do not fit in one reply.
const MOST_STATS_ROWS: usize = 25_000;

pub(super) async fn run(run: &Arc<Run>, request: Request) -> Result<()> {
    let connection = &run.connection;
    let listed = connection
        .listing
        .lock()
        .await
        .refresh(run, Cycle::Metrics, request)
        .await?;
    let resend_all = request.resend_all
        || connection
            .checkpoints
            .read()
            .await?
            .last_fetch_time
            .is_none();
    let upload = connection.uplink.upload(&run.origin, listed.began);
    // What was last known of a table that cannot be listed would pass for current.
    let is_current = |(name, _): &(TableName, Facts)| !listed.closed.contains(name.parent());
    let tables = run
        .cache
        .facts::<Facts>()
        .flatten_ok()
        .filter_ok(is_current);
    let measure_if_changed = |table: Result<(TableName, Facts), athena_agent_state::Error>| async {
        let (name, facts) = table?;
        let Some(metrics) = measure(run, &name, &facts).await? else {
            return anyhow::Ok(None);
        };
        let is_held = !resend_all && run.cache.sent_metrics(&name)? == Some(metrics);
        Ok((!is_held).then_some((name, metrics)))
    };
    let measured = stream::iter(tables)
        .map(measure_if_changed)
        .buffer_unordered(connection.scraper.settings().concurrency);
    let (changed, mut batches) = tokio::sync::mpsc::channel(BATCH);
    // Measuring goes on beside sending, or a slow backend would leave AWS's replies unread until they time out.
    let measure_all = async move {
        let mut measured = std::pin::pin!(measured);
        while let Some(table) = measured.try_next().await? {
            if let Some(table) = table {
                changed.send(table).await?;
            }
        }
        anyhow::Ok(())
    };
    let send_all = async {
        let mut batch = Vec::new();
        loop {
            let is_last = batches.recv_many(&mut batch, BATCH).await == 0;
            if is_last || batch.len() >= BATCH {
                send(run, &upload, &std::mem::take(&mut batch)).await?;
            }
            if is_last {
                return Ok(());
            }
        }
    };
    tokio::try_join!(measure_all, send_all).map(drop)
}

/// Measures and sends the tables `within` the backend's filter, changed or not.
pub async fn table_stats(
    connection: &Arc<Connection>,
    within: &Scope,
) -> Result<Vec<(TableName, Metrics)>> {
    let run = &Run::begin(connection, Arc::default()).await?;
    let upload = connection
        .uplink
        .upload(&run.origin, connection.scraper.now());
    let walk = Walk {
        scraper: &connection.scraper,
        within,
        problems: &run.tally.problems,
    };
    let databases = walk.databases().await?;
    let previous = |name: &TableName| run.cache.facts_of(name).ok().flatten();
    let measure_one = |described: athena_agent_scraper::Description| async move {
        let metrics = measure(run, &described.table.name, &described.facts).await?;
        anyhow::Ok(metrics.map(|metrics| (described.table.name, metrics)))
    };
    let measured = walk
        .tables(&databases, &previous)
        .map(measure_one)
        .buffer_unordered(connection.scraper.settings().concurrency);
    let (mut measured, mut stats) = (measured.boxed(), Vec::new());
    while let Some(table) = measured.try_next().await? {
        stats.extend(table);
        ensure!(
            stats.len() <= MOST_STATS_ROWS,
            "more than {MOST_STATS_ROWS} tables match, too many for one reply: narrow the filter"
        );
    }
    ensure!(
        !stats.is_empty() || run.tally.problems.count() == 0,
        "no matching table could be read: see the agent's warnings"
    );
    stats.sort_by(|a, b| a.0.cmp(&b.0));
    send(run, &upload, &stats).await?;
    Ok(stats)
}

/// `None` where there is nothing to measure, or nothing could be learned this time.
async fn measure(run: &Run, name: &TableName, facts: &Facts) -> Result<Option<Metrics>> {
    if !facts.has_storage() || !run.connection.scope().contains(name) {
        return Ok(None);
    }
    let memo: Option<Memo> = run.cache.memo(name)?;
    match Box::pin(run.connection.scraper.measure(name, facts, memo.clone())).await {
        Ok(measured) => {
            measured
                .problem
                .iter()
                .for_each(|error| run.tally.problems.of_table(error));
            if measured.memo != memo {
                run.cache.set_memo(name, measured.memo.as_ref())?;
            }
            Ok(Some(measured.metrics))
        }
        Err(error) => {
            run.tally.problems.of_table(&error);
            Ok(None)
        }
    }
}

async fn send(run: &Run, upload: &Upload, batch: &[(TableName, Metrics)]) -> Result<()> {
    // If the reply is lost, the backend may hold either the old numbers or these.
    run.cache
        .set_sent_metrics(batch.iter().map(|(name, _)| (name, None)))?;
    run.count(upload.metrics(batch).await?);
    Ok(run
        .cache
        .set_sent_metrics(batch.iter().map(|(name, metrics)| (name, Some(metrics))))?)
}
