//! Runs the backend's SQL, if the config allows it, and records each statement in the log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use athena_agent_destinations::synq::MAX_MESSAGE_BYTES;
use athena_agent_engine::{first_out_of_scope, redact_unrun};
use athena_agent_model::{MetricRow, QueryRows, QueryStatus, Segment, SqlQuery};
use athena_agent_scraper::{Outcome, Statement};
use athena_agent_sql::{NoSchemas, redact_failed};
use futures::{StreamExt, TryStreamExt, stream};

use crate::config;
use crate::connection::Connection;
use crate::daemon::connections::RunningConnection;
use crate::daemon::scan_budget::ScanBudget;

/// Glue only makes the audit line easier to read, so a monitor waits no longer for it.
const NAMES_TIMEOUT: Duration = Duration::from_secs(5);
/// The target of the lines that record the backend's SQL.
const AUDIT: &str = "athena_agent::audit";

pub(super) struct SqlRunner<'a> {
    connection: &'a Connection,
    budget: &'a Arc<ScanBudget>,
    daily_limit: Option<u64>,
}

impl<'a> SqlRunner<'a> {
    pub fn new(running: &'a RunningConnection, config: &config::Tasks) -> Result<Self> {
        ensure!(
            config.allow_sql,
            "this agent runs no SQL for the backend: `tasks.allow_sql` is false"
        );
        Ok(Self {
            connection: &running.connection,
            budget: &running.scan_budget,
            daily_limit: config.daily_scan_limit.0,
        })
    }

    pub async fn segments(&self, query: SqlQuery) -> Result<Vec<Segment>> {
        let statement = self.audited(self.admit(&query).await?).await?;
        let (segments, _) = self
            .connection
            .scraper
            .segments(&statement, query.limit)
            .await?;
        Ok(segments)
    }

    pub async fn metrics(&self, queries: Vec<SqlQuery>) -> Result<Vec<QueryRows>> {
        // All are judged first, so that a refused one costs nothing for the others.
        let mut runs = Vec::new();
        for (position, query) in queries.into_iter().enumerate() {
            let statement = self.admit(&query).await?;
            runs.push(async move {
                let statement = self.audited(statement).await?;
                let (rows, _) = self
                    .connection
                    .scraper
                    .custom_metrics(&statement, query.limit)
                    .await?;
                anyhow::Ok((position, QueryRows { id: query.id, rows }))
            });
        }
        let mut runs = stream::iter(runs).buffer_unordered(self.connection.config.parallelism);
        let mut results = BTreeMap::new();
        let mut bytes = 0;
        while let Some((position, result)) = runs.try_next().await? {
            bytes += result.rows.iter().map(min_bytes).sum::<usize>();
            ensure!(
                bytes <= MAX_MESSAGE_BYTES,
                "the result is too large for one message: aggregate further, or set a limit"
            );
            results.insert(position, result);
        }
        Ok(results.into_values().collect())
    }

    async fn admit(&self, query: &SqlQuery) -> Result<Statement> {
        let statement = self.connection.scraper.prepare(&query.sql, &[])?;
        // The error goes to the backend, so it does not say where the table leads.
        if first_out_of_scope(&self.connection.engine, statement.tables().clone())
            .await?
            .is_some()
        {
            bail!("the statement names a table that is out of scope");
        }
        Ok(statement)
    }

    /// Logs a statement before it runs, and makes it log and count what it scans, however it ends.
    async fn audited(&self, statement: Statement) -> Result<Statement> {
        let account = Arc::new(self.budget.open_account(self.daily_limit).await?);
        account.check(0).map_err(anyhow::Error::msg)?;
        let sql = self.redacted(&statement).await;
        tracing::info!(target: AUDIT, sql, "running SQL for the backend");
        let task = tracing::Span::current();
        let checked = account.clone();
        let statement = statement.with_scan_check(move |scanned| checked.check(scanned));
        Ok(statement.observed(move |outcome: &Outcome| {
            account.settle(outcome.scanned_bytes);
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
        }))
    }

    /// It has not run yet, so a word is shown only if it is known to be a name.
    async fn redacted(&self, statement: &Statement) -> String {
        let with_names = redact_unrun(
            &self.connection.engine,
            statement.sql(),
            statement.database(),
        );
        match tokio::time::timeout(NAMES_TIMEOUT, with_names).await {
            Ok(Ok(redacted)) => redacted,
            _ => redact_failed(statement.sql(), statement.database(), &NoSchemas).text,
        }
    }
}

/// A row takes no less than this in a reply.
fn min_bytes(row: &MetricRow) -> usize {
    let names = row.values.iter().map(|(name, _)| name).chain(&row.segment);
    names.map(|name| name.len() + 2).sum()
}
