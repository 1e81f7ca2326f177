//! The long-running process: it starts what a config describes, and replaces it on SIGHUP.

mod admin;
mod connection_state;
mod connections;
mod cron;
mod lake;
mod members;
mod probes;
mod prometheus;
mod registry;
mod scan_budget;
mod scheduler;
mod status;
mod systemd;
mod tasks;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use athena_agent_destinations::synq::{Backlog, Ending};
use athena_agent_engine::Cycle;
use athena_agent_store::StateLock;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::config::{Invalid, Loaded, Purpose, Sources};
use crate::connection::Connection;
use crate::destinations::Destinations;
use crate::logging::Logging;
use crate::organizations::Directory;
use crate::process::Process;
use crate::signals::Stop;
use connections::Connections;
use cron::CronTicks;
use members::{AccountWatcher, Discoveries};
use registry::StatusRegistry;
pub use tasks::hello;

/// For telling the backend which of its tasks were cut short.
const TASK_STREAM_TIMEOUT: Duration = Duration::from_secs(3);

/// What outlasts a reload.
pub struct Daemon<'a> {
    pub sources: Sources,
    /// With `Local`, nothing is sent.
    pub purpose: Purpose,
    pub logging: Logging,
    pub process: &'a Process,
    /// The cycles that run at all.
    pub cycles: Vec<Cycle>,
}

/// A config that has passed every check, and has not started yet.
struct Plan {
    loaded: Loaded,
    destinations: Destinations,
    directories: Vec<Directory>,
    /// The accounts that are known already, which start without waiting for AWS.
    discoveries: Discoveries,
    connections: Vec<Connection>,
}

/// All that one config runs.
struct Generation {
    loaded: Loaded,
    registry: Arc<StatusRegistry>,
    connections: Arc<Connections>,
    accounts: AccountWatcher,
    discoveries: Discoveries,
    destinations: Destinations,
    destination_probes: JoinSet<()>,
    task_stream: Option<(AbortOnDropHandle<Backlog>, oneshot::Sender<Ending>)>,
}

/// Whose tasks are served: the backend's endpoint, and the client's id.
type Tenant = (String, Option<String>);

fn tenant(loaded: &Loaded) -> Tenant {
    let synq = &loaded.config.synq;
    (synq.endpoint.clone(), synq.client_id.clone())
}

impl Daemon<'_> {
    pub async fn run(self, loaded: Loaded, stop: &mut Stop) -> Result<()> {
        let mut hang_up = signal(SignalKind::hangup())?;
        let nothing_known = Discoveries::new();
        let plan = tokio::select! {
            plan = self.plan(loaded, &nothing_known) => plan?,
            () = stop.requested() => return Ok(()),
        };
        let first = plan.loaded.clone();
        let state_dir = first.state_dir()?;
        let _lock = tokio::select! {
            lock = tokio::task::spawn_blocking(move || StateLock::for_agent(&state_dir)) => lock??,
            () = stop.requested() => return Ok(()),
        };
        let registry = Arc::new(StatusRegistry::new(self.process.shared.meter.clone()));
        let cron = Arc::<CronTicks>::default();
        let mut running = self
            .start(plan, &registry, &cron, Backlog::default())
            .await?;
        let _admin = admin::serve(first.config.agent.admin_addr, registry.clone()).await?;
        let _watchdog = systemd::watchdog(registry.clone());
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
                Some(discovery) = running.accounts.next() => {
                    running.follow(discovery, self.process).await;
                    continue;
                }
            }
            match self.reload(&first, &running.discoveries).await {
                Ok(plan) => {
                    let backlog = if tenant(&running.loaded) == tenant(&plan.loaded) {
                        running.stop(Ending::Reload, self.process).await
                    } else {
                        running.stop(Ending::Shutdown, self.process).await;
                        Backlog::default()
                    };
                    running = self.start(plan, &registry, &cron, backlog).await?;
                    tracing::info!("config reloaded");
                }
                Err(error) => {
                    tracing::error!("the config was not reloaded, and the old one stays: {error}")
                }
            }
            systemd::ready();
        }
        systemd::stopping();
        registry.begin_shutdown();
        running.stop(Ending::Shutdown, self.process).await;
        tracing::info!("stopped");
        Ok(())
    }

    async fn plan(&self, loaded: Loaded, known: &Discoveries) -> Result<Plan, Invalid> {
        let destinations = match self.purpose {
            Purpose::Backend => Destinations::configured(&loaded, self.process).await?,
            Purpose::Local => Destinations::default(),
        };
        let directories = Directory::all(&loaded, self.process).await?;
        let discoveries = members::recall(&directories, known).await;
        let recalled: Vec<_> = discoveries.values().cloned().collect();
        let connections = Connection::all(&loaded, self.process, &destinations, &recalled).await?;
        Ok(Plan {
            loaded,
            destinations,
            directories,
            discoveries,
            connections,
        })
    }

    async fn reload(&self, first: &Loaded, known: &Discoveries) -> Result<Plan, Invalid> {
        let loaded = self.sources.load(self.purpose)?;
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
        loaded.log_warnings();
        self.process.shared.forget_credentials().await;
        self.plan(loaded, known).await
    }

    async fn start(
        &self,
        plan: Plan,
        registry: &Arc<StatusRegistry>,
        cron: &Arc<CronTicks>,
        backlog: Backlog,
    ) -> Result<Generation> {
        self.logging.set_level(plan.loaded.config.agent.log_level);
        let warnings = self.logging.warnings();
        let ids: Vec<_> = plan.connections.iter().map(Connection::id).collect();
        registry.configure(&plan.loaded, &plan.destinations, &ids, &plan.discoveries);
        let connections = Arc::new(Connections::new(
            self.cycles.clone(),
            registry.clone(),
            cron.clone(),
        ));
        for connection in plan.connections {
            connections.start(connection).await?;
        }
        cron.remove_unused().await;
        let probe = |destination| probes::probe_destination(destination, registry.clone());
        let destination_probes = plan.destinations.all.iter().cloned().map(probe).collect();
        let task_stream = plan.destinations.synq.clone().map(|synq| {
            let (stop_sender, stop) = oneshot::channel();
            let tasks = tasks::Tasks::new(plan.loaded.clone(), connections.clone());
            let stream = tokio::spawn(tasks.serve(synq, warnings, backlog, stop));
            (AbortOnDropHandle::new(stream), stop_sender)
        });
        Ok(Generation {
            loaded: plan.loaded,
            registry: registry.clone(),
            connections,
            accounts: AccountWatcher::start(plan.directories, &plan.discoveries),
            discoveries: plan.discoveries,
            destinations: plan.destinations,
            destination_probes,
            task_stream,
        })
    }
}

impl Generation {
    /// Cycles are simply dropped: a position covers only what was accepted, so the rest is sent later.
    async fn stop(mut self, ending: Ending, process: &Process) -> Backlog {
        drop(self.accounts);
        self.destination_probes.shutdown().await;
        let stop_tasks = async {
            let (stream, stop) = self.task_stream?;
            _ = stop.send(ending);
            let backlog = timeout(TASK_STREAM_TIMEOUT, stream).await;
            // A stopped query's bytes must reach the checkpoint before that is closed.
            process.finish_cleanup().await;
            backlog.ok()?.ok()
        };
        let stop_cycles = async {
            self.connections.stop_all().await;
            self.destinations.finish().await;
        };
        let (backlog, ()) = tokio::join!(stop_tasks, stop_cycles);
        self.connections.close_all().await;
        backlog.unwrap_or_default()
    }
}
