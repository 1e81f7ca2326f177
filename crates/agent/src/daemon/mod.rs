//! The long-running process: it starts what a config describes, and replaces it on SIGHUP.

mod admin;
mod prometheus;
mod scheduler;
mod status;
mod systemd;
mod tasks;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use athena_agent_destinations::synq::{Backlog, Ending, Uplink};
use athena_agent_scraper::Shared;
use athena_agent_state::{Cycle, StateFolder};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::config::{Invalid, Loaded, Purpose, Sources};
use crate::connection::Connection;
use crate::logging::Logging;
use crate::signals::Stop;
use scheduler::Scheduler;
use status::Board;
use worker::Worker;

/// For telling the backend which of its tasks were cut short.
const FAREWELL: Duration = Duration::from_secs(3);

/// What outlasts a reload.
pub struct Daemon<'a> {
    pub sources: Sources,
    pub logging: Logging,
    pub shared: &'a Shared,
    /// The cycles that run at all.
    pub cycles: Vec<Cycle>,
}

/// A config that has passed every check, and has not started yet.
struct Plan {
    loaded: Loaded,
    uplink: Uplink,
    connections: Vec<Arc<Connection>>,
}

/// Whose tasks are served: the backend's endpoint, and the client's id.
type Tenant = (String, Option<String>);

fn tenant(loaded: &Loaded) -> Tenant {
    let synq = &loaded.config.synq;
    (synq.endpoint.clone(), synq.client_id.clone())
}

/// All that one config runs.
struct Generation {
    scheduler: Scheduler,
    workers: JoinSet<()>,
    task_stream: AbortOnDropHandle<Backlog>,
    stop_tasks: oneshot::Sender<Ending>,
    tenant: Tenant,
}

impl Daemon<'_> {
    pub async fn run(self, loaded: Loaded, stop: &mut Stop) -> Result<()> {
        let mut hang_up = signal(SignalKind::hangup())?;
        let plan = self.plan(loaded).await?;
        let first = plan.loaded.clone();
        let _lock = StateFolder::lock(&first.state_dir()?)?;
        let board = Arc::new(Board::new(self.shared.meter.clone()));
        let mut running = self.start(plan, &board, Backlog::default()).await?;
        let _admin = admin::serve(first.config.agent.admin_addr, board.clone()).await?;
        let _watchdog = systemd::watchdog(board.clone());
        systemd::ready();
        tracing::info!(
            version = env!("CARGO_PKG_VERSION"),
            config = first.origin,
            "started"
        );
        loop {
            tokio::select! {
                () = stop.requested() => break,
                _ = hang_up.recv() => systemd::reloading(),
            }
            match self.reload(&first).await {
                Ok(plan) => {
                    let backlog = if running.tenant == tenant(&plan.loaded) {
                        running.stop(Ending::Reload).await
                    } else {
                        running.stop(Ending::Shutdown).await;
                        Backlog::default()
                    };
                    running = self.start(plan, &board, backlog).await?;
                    tracing::info!("config reloaded");
                }
                Err(error) => {
                    tracing::error!("the config was not reloaded, and the old one stays: {error}")
                }
            }
            systemd::ready();
        }
        systemd::stopping();
        board.begin_shutdown();
        running.stop(Ending::Shutdown).await;
        tracing::info!("stopped");
        Ok(())
    }

    async fn plan(&self, loaded: Loaded) -> Result<Plan, Invalid> {
        let uplink = loaded.uplink()?;
        let connections = Connection::all(&loaded, &uplink, self.shared, false).await?;
        Ok(Plan {
            loaded,
            uplink,
            connections,
        })
    }

    async fn reload(&self, first: &Loaded) -> Result<Plan, Invalid> {
        let loaded = self.sources.load(Purpose::Backend)?;
        if loaded.state_dir()? != first.state_dir()? {
            return Err(loaded.invalid("state.dir", "changes only with a restart"));
        }
        let fixed = |loaded: &Loaded| {
            let agent = &loaded.config.agent;
            (agent.admin_addr, agent.log_json, agent.log_report_caller)
        };
        if fixed(&loaded) != fixed(first) {
            tracing::warn!(
                "`agent.admin_addr`, `log_json` and `log_report_caller` change only with a restart"
            );
        }
        loaded
            .warnings
            .iter()
            .for_each(|warning| tracing::warn!("{warning}"));
        self.plan(loaded).await
    }

    async fn start(&self, plan: Plan, board: &Arc<Board>, backlog: Backlog) -> Result<Generation> {
        self.logging.set_level(plan.loaded.config.agent.log_level);
        let warnings = self.logging.warnings();
        let pairs = plan
            .connections
            .iter()
            .flat_map(|connection| self.cycles.iter().map(move |cycle| (connection, *cycle)));
        let all: Vec<_> = pairs
            .map(|(connection, cycle)| Arc::new(Worker::new(connection.clone(), cycle)))
            .collect();
        board.show(&plan.loaded, &plan.uplink, &all);
        let mut workers = JoinSet::new();
        for worker in &all {
            workers.spawn(worker.clone().work(board.clone()));
        }
        let scheduler = Scheduler::start(&all, board).await?;
        let ((stop_tasks, stop), tenant) = (oneshot::channel(), tenant(&plan.loaded));
        let tasks = tasks::Tasks {
            loaded: plan.loaded,
            connections: plan.connections,
            workers: all,
        };
        let task_stream = AbortOnDropHandle::new(tokio::spawn(tasks.serve(
            plan.uplink,
            warnings,
            backlog,
            stop,
        )));
        Ok(Generation {
            scheduler,
            workers,
            task_stream,
            stop_tasks,
            tenant,
        })
    }
}

impl Generation {
    /// Cycles are simply dropped: a checkpoint covers only what was accepted, so the rest is read again.
    async fn stop(mut self, ending: Ending) -> Backlog {
        _ = self.stop_tasks.send(ending);
        self.scheduler.stop().await;
        let workers = timeout(FAREWELL, self.workers.shutdown());
        let (_, backlog) = tokio::join!(workers, timeout(FAREWELL, self.task_stream));
        backlog.ok().and_then(Result::ok).unwrap_or_default()
    }
}
