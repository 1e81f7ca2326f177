//! One host's config, checkpoint and disk, from which the engine is started again and again.

use std::sync::Arc;
use std::time::Duration;

use athena_agent_engine::delivery::Destination;
use athena_agent_engine::{
    Checkpoints, Connection, Counts, Cycle, Limits, MemoryCheckpoint, Mode, Observer, Report,
    Runner, Settings,
};
use athena_agent_model::{Policy, Prices, Query};
use athena_agent_store::{Checkpoint, ConnectionFolder, Error, Revision, Transaction};
use parking_lot::Mutex;
use tempfile::TempDir;

use super::source::FakeSource;
use super::{DAY, FakeDestination, MINUTE, World, rule};

pub struct Agent {
    pub settings: Settings,
    pub destinations: Vec<Arc<FakeDestination>>,
    /// It outlives the disk, as one in S3 does.
    pub checkpoint: MemoryCheckpoint,
    pub reports: Arc<Reports>,
    world: World,
    disk: TempDir,
}

/// Every report that a runner has made.
#[derive(Default)]
pub struct Reports(pub Mutex<Vec<Report>>);

impl Observer for Reports {
    fn finished(&self, _: Cycle, report: &Report) {
        self.0.lock().push(report.clone());
    }
}

/// The sum of some cycles' reports.
#[derive(Debug, Default)]
pub struct Outcome {
    pub counts: Counts,
    pub errors: Vec<String>,
}

impl Agent {
    /// An empty account, and an agent with one destination.
    pub fn with_world() -> (Self, World, Arc<FakeDestination>) {
        let world = World::new();
        let destination = FakeDestination::new("first");
        let agent = Self {
            settings: Settings {
                id: "lake".to_owned(),
                policy: Policy::default(),
                own_workgroup: "primary".to_owned(),
                lookback: DAY,
                lineage_expiry: DAY * 30,
                retention: DAY * 90,
                deadline: Duration::from_hours(1),
                concurrency: 4,
                prices: Prices::default(),
            },
            destinations: vec![destination.clone()],
            checkpoint: MemoryCheckpoint::default(),
            reports: Arc::default(),
            world: world.clone(),
            disk: TempDir::new().unwrap(),
        };
        (agent, world, destination)
    }

    pub fn add_destination(&mut self, address: &str) -> Arc<FakeDestination> {
        let destination = FakeDestination::new(address);
        self.destinations.push(destination.clone());
        destination
    }

    pub fn exclude(&mut self, pattern: &str) {
        self.settings.policy.scope.exclude.push(rule(pattern));
    }

    pub fn folder(&self) -> ConnectionFolder {
        ConnectionFolder::new(self.disk.path(), &self.settings.id)
    }

    pub fn lose_store(&self) {
        if self.folder().path().exists() {
            std::fs::remove_dir_all(self.folder().path()).unwrap();
        }
    }

    pub fn connection(&self) -> Arc<Connection> {
        let source = FakeSource {
            world: self.world.clone(),
            scope: self.settings.policy.scope.clone(),
        };
        let destinations = self.destinations.iter().cloned();
        Arc::new(Connection::new(
            self.settings.clone(),
            Arc::new(source),
            Checkpoints::new(self.checkpoint.clone()),
            self.folder(),
            (destinations.map(|destination| destination as Arc<dyn Destination>)).collect(),
            Limits::default(),
        ))
    }

    /// Starts a process, a minute after whatever came before.
    pub fn start(&self, mode: Mode) -> Runner {
        self.world.pass(MINUTE);
        Runner::start(self.connection(), mode, &Cycle::ALL, self.reports.clone())
    }

    /// As `run --once`, for some cycles.
    pub async fn try_run(&self, cycles: &[Cycle]) -> Outcome {
        let runner = self.start(Mode::Once);
        let mut outcome = Outcome::default();
        for (_, report) in runner.run(cycles).await {
            outcome.counts += report.counts;
            outcome.errors.extend(report.error);
        }
        runner.stop().await;
        outcome
    }

    /// As [`Self::try_run`], and none may fail.
    pub async fn run_cycles(&self, cycles: &[Cycle]) -> Counts {
        let outcome = self.try_run(cycles).await;
        assert_eq!(outcome.errors, [""; 0]);
        outcome.counts
    }

    pub async fn run(&self) -> Counts {
        self.run_cycles(&Cycle::ALL).await
    }

    pub async fn run_catalog(&self) -> Counts {
        self.run_cycles(&[Cycle::Catalog]).await
    }

    /// Runs a catalog cycle that reaches its deadline after the databases that the world has so far.
    pub async fn run_cut_listing(&mut self) {
        (0..200).for_each(|number| self.world.create(&format!("z{number}.t"), &["id"]));
        self.world.state().latency = Duration::from_secs(1);
        let deadline = std::mem::replace(&mut self.settings.deadline, Duration::from_secs(10));
        assert_eq!(self.try_run(&[Cycle::Catalog]).await.errors.len(), 1);
        self.settings.deadline = deadline;
        self.world.state().latency = Duration::ZERO;
    }

    pub async fn run_history(&self) -> Counts {
        self.run_cycles(&[Cycle::QueryLogs]).await
    }

    /// Looks into the store, as `show` does.
    pub async fn read<T>(&self, look: impl FnOnce(&Transaction<'_>) -> Result<T, Error>) -> T {
        let store = self.connection().store().await.unwrap();
        store.blocking_read(look).unwrap()
    }

    pub async fn stored_queries(&self) -> Vec<Query> {
        let page = self.read(|store| store.queries_by_revision(0, Revision::MAX));
        page.await.into_iter().map(|(_, query)| query).collect()
    }

    pub async fn saved_checkpoint(&self) -> Checkpoint {
        let checkpoints = Checkpoints::new(self.checkpoint.clone());
        checkpoints.read(Checkpoint::clone).await.unwrap()
    }
}
