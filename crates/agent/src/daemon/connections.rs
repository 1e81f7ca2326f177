//! The connections that are running, each with its runner and its timers.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use athena_agent_engine::{Cycle, Mode, Runner};
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::cron::CronTicks;
use super::lake;
use super::probes::probe_aws;
use super::registry::StatusRegistry;
use super::scan_budget::ScanBudget;
use super::scheduler::Scheduler;
use crate::config::Schedule;
use crate::connection::Connection;

pub(super) struct Connections {
    /// The cycles that run at all.
    pub cycles: Vec<Cycle>,
    registry: Arc<StatusRegistry>,
    cron: Arc<CronTicks>,
    running: Mutex<BTreeMap<String, Arc<RunningConnection>>>,
}

pub(super) struct RunningConnection {
    pub connection: Connection,
    pub runner: Arc<Runner>,
    pub scan_budget: Arc<ScanBudget>,
    background: Mutex<JoinSet<()>>,
}

impl Connections {
    pub fn new(cycles: Vec<Cycle>, registry: Arc<StatusRegistry>, cron: Arc<CronTicks>) -> Self {
        Self {
            cycles,
            registry,
            cron,
            running: Mutex::default(),
        }
    }

    pub fn get(&self, id: &str) -> Option<Arc<RunningConnection>> {
        self.running.lock().get(id).cloned()
    }

    pub fn all(&self) -> Vec<Arc<RunningConnection>> {
        self.running.lock().values().cloned().collect()
    }

    pub async fn start(&self, connection: Connection) -> Result<()> {
        let schedules = &connection.config.schedule;
        let mut scheduled = self.cycles.clone();
        scheduled.retain(|cycle| *schedules.of(*cycle) != Schedule::Off);
        let observer = Arc::new(self.registry.add(&connection, &self.cycles));
        let runner = Runner::start(
            connection.engine.clone(),
            Mode::Daemon,
            &scheduled,
            observer.clone(),
        );
        let runner = Arc::new(runner);
        let scheduler = Scheduler::new(runner.clone(), schedules, &scheduled, &self.cron).await?;
        let mut background = JoinSet::new();
        background.spawn(scheduler.run());
        background.spawn(probe_aws(
            connection.engine.clone(),
            scheduled,
            observer.clone(),
        ));
        background.spawn(lake::keep_current(connection.clone(), observer));
        let running = RunningConnection {
            scan_budget: Arc::new(ScanBudget::new(&connection)),
            connection,
            runner,
            background: Mutex::new(background),
        };
        self.running
            .lock()
            .insert(running.connection.id().to_owned(), Arc::new(running));
        Ok(())
    }

    /// Stops one connection and closes its state, which stays where it is.
    pub async fn remove(&self, id: &str) {
        let Some(running) = self.running.lock().remove(id) else {
            return;
        };
        running.stop().await;
        running.connection.engine.close().await;
        self.registry.remove(id);
    }

    pub async fn stop_all(&self) {
        join_all(self.all().iter().map(|running| running.stop())).await;
    }

    /// After this, others may take over their state.
    pub async fn close_all(&self) {
        let all = std::mem::take(&mut *self.running.lock());
        join_all(
            all.values()
                .map(|running| running.connection.engine.close()),
        )
        .await;
    }
}

impl RunningConnection {
    async fn stop(&self) {
        let mut background = std::mem::take(&mut *self.background.lock());
        background.shutdown().await;
        self.runner.stop().await;
    }
}
