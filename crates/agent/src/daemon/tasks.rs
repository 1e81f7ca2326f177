//! Carries out what the backend asks for.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use athena_agent_destinations::synq::{
    AvailableConnection, Backlog, Ending, Hello, LogLine, MAX_MESSAGE_BYTES, Uplink,
};
use athena_agent_model::{
    Column, Command, DatabaseName, MetricRow, MetricValue, Metrics, QueryRows, QueryStatus,
    SqlQuery, TableName, Task, TaskOutput,
};
use athena_agent_scraper::{Outcome, Statement};
use athena_agent_sql::{Schemas, redact_failed};
use athena_agent_state::Cycle;
use futures::future::join_all;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::sync::{mpsc, oneshot};
use tracing::Instrument;

use super::Worker;
use crate::config::Loaded;
use crate::connection::Connection;
use crate::cycles::{self, Request};
use crate::history::Lookup;

/// One connection whose credentials do not work must not keep the others from the backend.
const PATIENCE_FOR_STS: Duration = Duration::from_secs(5);
/// Glue only makes the audit line easier to read, so a monitor waits no longer for it.
const PATIENCE_FOR_GLUE: Duration = Duration::from_secs(5);
/// The target of the lines that record the backend's SQL.
const AUDIT: &str = "athena_agent::audit";

pub(super) struct Tasks {
    pub loaded: Loaded,
    pub connections: Vec<Arc<Connection>>,
    pub workers: Vec<Arc<Worker>>,
}

impl Tasks {
    pub async fn serve(
        self,
        uplink: Uplink,
        warnings: mpsc::Receiver<LogLine>,
        backlog: Backlog,
        stop: oneshot::Receiver<Ending>,
    ) -> Backlog {
        let tasks = Arc::new(self);
        let greeter = tasks.clone();
        // Made anew for each stream, as STS may not have answered in time for the first.
        let hello = move || greeter.clone().hello().boxed();
        let handle = move |task: Task| {
            let (tasks, span) = (
                tasks.clone(),
                tracing::error_span!("task", connection = task.connection_id, id = task.id),
            );
            let done = async move {
                tasks
                    .carry_out(task)
                    .await
                    .map_err(|error| format!("{error:#}"))
            };
            done.inspect(|done| {
                done.as_ref()
                    .err()
                    .into_iter()
                    .for_each(|error| tracing::info!("task failed: {error}"))
            })
            .instrument(span)
            .boxed()
        };
        let stop = stop.map(|ending| ending.unwrap_or(Ending::Shutdown));
        uplink
            .serve_tasks(hello, warnings, handle, backlog, stop)
            .await
    }

    async fn hello(self: Arc<Self>) -> Hello {
        let connections = &self.connections;
        let available = self
            .loaded
            .config
            .connections
            .iter()
            .map(|(id, config)| async move {
                let running = connections.iter().find(|connection| connection.id == *id);
                let instance = async { running?.scraper.instance().await.ok() };
                AvailableConnection {
                    id: id.clone(),
                    name: config.name.clone().unwrap_or_else(|| id.clone()),
                    disabled: config.disabled,
                    instance: tokio::time::timeout(PATIENCE_FOR_STS, instance)
                        .await
                        .ok()
                        .flatten()
                        .unwrap_or_default(),
                    catalogs: running
                        .map(|connection| connection.catalog_names())
                        .unwrap_or_default(),
                }
            });
        Hello {
            name: self.loaded.config.agent.name.clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            build_time: option_env!("BUILD_TIME").unwrap_or_default().to_owned(),
            connections: join_all(available).await,
        }
    }

    async fn carry_out(&self, task: Task) -> Result<TaskOutput> {
        let connection = self
            .connections
            .iter()
            .find(|connection| connection.id == task.connection_id);
        let connection =
            connection.context("this agent has no such connection, or it is disabled")?;
        match task.command {
            Command::Catalog => self.cycle(connection, Cycle::Catalog).await,
            Command::Metrics => self.cycle(connection, Cycle::Metrics).await,
            Command::TableStats { scope, context } => {
                let rows = cycles::table_stats(connection, &scope)
                    .await?
                    .iter()
                    .map(stats_row)
                    .collect();
                Ok(TaskOutput::Metrics {
                    results: vec![QueryRows { id: None, rows }],
                    context,
                })
            }
            Command::Segments(query) => {
                let statement = audited(connection, self.admit(connection, &query)?).await;
                let (segments, _) = connection.scraper.segments(&statement, query.limit).await?;
                Ok(TaskOutput::Segments(segments))
            }
            Command::MetricQueries { queries, context } => Ok(TaskOutput::Metrics {
                results: self.monitor(connection, queries).await?,
                context,
            }),
        }
    }

    async fn monitor(
        &self,
        connection: &Connection,
        queries: Vec<SqlQuery>,
    ) -> Result<Vec<QueryRows>> {
        // All are judged first, so that a refused one costs nothing for the others.
        let admit = |query| Ok((self.admit(connection, &query)?, query));
        let admitted: Vec<_> = queries.into_iter().map(admit).collect::<Result<_>>()?;
        let run = |(place, (statement, query)): (usize, (Statement, SqlQuery))| async move {
            let statement = audited(connection, statement).await;
            let (rows, _) = connection
                .scraper
                .custom_metrics(&statement, query.limit)
                .await?;
            anyhow::Ok((place, QueryRows { id: query.id, rows }))
        };
        let runs: Vec<_> = admitted.into_iter().enumerate().map(run).collect();
        let mut runs = stream::iter(runs).buffer_unordered(connection.config.parallelism);
        let (mut results, mut bytes) = (BTreeMap::new(), 0);
        while let Some((place, result)) = runs.try_next().await? {
            bytes += result.rows.iter().map(least_bytes).sum::<usize>();
            ensure!(
                bytes <= MAX_MESSAGE_BYTES,
                "the result is too large for one message: aggregate further, or set a limit"
            );
            results.insert(place, result);
        }
        Ok(results.into_values().collect())
    }

    async fn cycle(&self, connection: &Connection, cycle: Cycle) -> Result<TaskOutput> {
        let worker = self
            .workers
            .iter()
            .find(|worker| worker.connection.id == connection.id && worker.cycle == cycle);
        let worker = worker.context("the agent was started with `--only`, without this cycle")?;
        let mut report = worker.ask(Request {
            resend_all: true,
            ..Request::now()
        });
        let error = report
            .wait_for(Option::is_some)
            .await
            .context("the agent is stopping")?
            .as_ref()
            .and_then(|report| report.error.clone());
        error.map_or(Ok(TaskOutput::Done), |error| Err(anyhow!(error)))
    }

    fn admit(&self, connection: &Connection, query: &SqlQuery) -> Result<Statement> {
        ensure!(
            self.loaded.config.tasks.allow_sql,
            "this agent runs no SQL for the backend: `tasks.allow_sql` is false"
        );
        Ok(connection.scraper.prepare(&query.sql, &[])?)
    }
}

/// Logs a statement before it runs, and makes it log its cost however it ends.
async fn audited(connection: &Connection, statement: Statement) -> Statement {
    let (sql, task) = (
        redacted(connection, &statement).await,
        tracing::Span::current(),
    );
    tracing::info!(target: AUDIT, sql, "running SQL for the backend");
    statement.observed(move |outcome: &Outcome| {
        let status = match outcome.status {
            Some(QueryStatus::Success) => "succeeded",
            Some(QueryStatus::Failed) => "failed",
            Some(QueryStatus::Canceled) | None => "stopped",
        };
        let _task = task.enter();
        tracing::info!(
            target: AUDIT,
            sql,
            query = outcome.id,
            status,
            scanned_bytes = outcome.scanned_bytes,
            cost_usd = outcome.cost_usd,
            "ran SQL for the backend"
        );
    })
}

/// It has not run yet, so a double-quoted word is shown only if it is known to be a name.
async fn redacted(connection: &Connection, statement: &Statement) -> String {
    let (text, default) = (statement.sql().to_owned(), statement.database().clone());
    let lookup = Lookup::new(&connection.scraper, connection.cache().ok());
    let with_names = lookup.analyze(move |_, schemas| redact_failed(&text, &default, schemas));
    match tokio::time::timeout(PATIENCE_FOR_GLUE, with_names).await {
        Ok(Ok(redacted)) => redacted.text,
        _ => redact_failed(statement.sql(), statement.database(), &NoNames).text,
    }
}

struct NoNames;

impl Schemas for NoNames {
    fn columns(&self, _: &TableName) -> Option<Arc<[Column]>> {
        None
    }

    fn has_database(&self, _: &DatabaseName) -> bool {
        false
    }
}

/// A row takes no less than this in a reply.
fn least_bytes(row: &MetricRow) -> usize {
    let names = row.values.iter().map(|(name, _)| name).chain(&row.segment);
    names.map(|name| name.len() + 2).sum()
}

fn stats_row((name, metrics): &(TableName, Metrics)) -> MetricRow {
    let count = |count: Option<u64>| {
        count
            .and_then(|count| count.try_into().ok())
            .map_or(MetricValue::Null, MetricValue::Integer)
    };
    let values = [
        ("row_count", count(metrics.row_count)),
        ("size_bytes", count(metrics.size_bytes)),
        (
            "updated_at",
            metrics
                .updated_at
                .map_or(MetricValue::Null, MetricValue::Time),
        ),
    ];
    MetricRow {
        segment: Some(name.to_string()),
        values: values.map(|(name, value)| (name.to_owned(), value)).into(),
    }
}
