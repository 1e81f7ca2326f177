//! Carries out what SYNQ asks for.

mod sql;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use athena_agent_destinations::synq::{
    AvailableConnection, Backlog, Ending, Hello, LogLine, Synq, table_stats_output,
};
use athena_agent_engine::{Cycle, Report};
use athena_agent_model::{Command, Task, TaskOutput};
use futures::FutureExt;
use futures::future::join_all;
use tokio::sync::{mpsc, oneshot};
use tracing::Instrument;

use super::connections::Connections;
use crate::config::Loaded;
use crate::connection::Connection;
use sql::SqlRunner;

/// One connection whose credentials do not work must not keep the others from the backend.
const STS_TIMEOUT: Duration = Duration::from_secs(5);
/// More rows than this cannot fit in one reply.
const MAX_STATS_ROWS: usize = 25_000;
const SYNQ: &str = "synq";

pub(super) struct Tasks {
    loaded: Loaded,
    connections: Arc<Connections>,
}

impl Tasks {
    pub fn new(loaded: Loaded, connections: Arc<Connections>) -> Arc<Self> {
        Arc::new(Self {
            loaded,
            connections,
        })
    }

    pub async fn serve(
        self: Arc<Self>,
        synq: Synq,
        warnings: mpsc::Receiver<LogLine>,
        backlog: Backlog,
        stop: oneshot::Receiver<Ending>,
    ) -> Backlog {
        let tasks = self.clone();
        let greet = move || tasks.clone().hello().boxed();
        let handle = move |task| self.clone().handle(task).boxed();
        let stop = stop.map(|ending| ending.unwrap_or(Ending::Shutdown));
        synq.serve_tasks(greet, warnings, handle, backlog, stop)
            .await
    }

    async fn hello(self: Arc<Self>) -> Hello {
        let running = self.connections.all();
        let connections: Vec<_> = running
            .iter()
            .map(|running| running.connection.clone())
            .collect();
        hello(&self.loaded, &connections).await
    }

    async fn handle(self: Arc<Self>, task: Task) -> Result<TaskOutput, String> {
        let span = tracing::error_span!("task", connection = task.connection_id, id = task.id);
        let outcome = self.carry_out(task).instrument(span.clone()).await;
        outcome
            .map_err(|error| format!("{error:#}"))
            .inspect_err(|error| span.in_scope(|| tracing::info!("task failed: {error}")))
    }

    async fn carry_out(&self, task: Task) -> Result<TaskOutput> {
        let running = self.connections.get(&task.connection_id);
        let running = running.context("this agent has no such connection, or it is disabled")?;
        let runner = &running.runner;
        let sql = || SqlRunner::new(&running, &self.loaded.config.tasks);
        match task.command {
            Command::Catalog => {
                self.ensure_runs(Cycle::Catalog)?;
                let report = runner.run(&[Cycle::Catalog]).await.pop();
                outcome_of(report.context("the agent is stopping")?.1)
            }
            Command::Metrics => {
                self.ensure_runs(Cycle::Metrics)?;
                outcome_of(runner.resend_metrics(SYNQ).await)
            }
            Command::TableStats { scope, context } => {
                let stats = runner.table_stats(&scope, MAX_STATS_ROWS, SYNQ).await?;
                Ok(table_stats_output(&scope, &stats, context))
            }
            Command::Segments(query) => Ok(TaskOutput::Segments(sql()?.segments(query).await?)),
            Command::MetricQueries { queries, context } => {
                let results = sql()?.metrics(queries).await?;
                Ok(TaskOutput::Metrics { results, context })
            }
        }
    }

    fn ensure_runs(&self, cycle: Cycle) -> Result<()> {
        ensure!(
            self.connections.cycles.contains(&cycle),
            "the agent was started with `--only`, without this cycle"
        );
        Ok(())
    }
}

fn outcome_of(report: Report) -> Result<TaskOutput> {
    report
        .error
        .map_or(Ok(TaskOutput::Done), |error| Err(anyhow!(error)))
}

/// How the agent introduces itself and its connections, the disabled ones too.
pub async fn hello(loaded: &Loaded, running: &[Connection]) -> Hello {
    let describe = async |connection: &Connection| {
        let instance = tokio::time::timeout(STS_TIMEOUT, connection.scraper.instance()).await;
        AvailableConnection {
            id: connection.id().to_owned(),
            name: connection
                .config
                .name
                .as_deref()
                .unwrap_or(connection.id())
                .to_owned(),
            disabled: false,
            instance: instance.ok().and_then(Result::ok).unwrap_or_default(),
            catalogs: connection.engine.catalog_names(),
        }
    };
    let mut connections = join_all(running.iter().map(describe)).await;
    for (id, config) in loaded
        .config
        .connections
        .iter()
        .filter(|(_, config)| config.disabled)
    {
        connections.push(AvailableConnection {
            id: id.clone(),
            name: config.name.as_ref().unwrap_or(id).clone(),
            disabled: true,
            instance: String::new(),
            catalogs: Vec::new(),
        });
    }
    connections.sort_by(|a, b| a.id.cmp(&b.id));
    Hello {
        name: loaded.config.agent.name.clone(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        build_time: option_env!("BUILD_TIME").unwrap_or_default().to_owned(),
        connections,
    }
}
