//! One seed from start to end: faults, recovery, and the oracle's verdict.

use std::collections::BTreeSet;
use std::time::Duration;

use athena_agent_sandbox::{Consumer, Lake};
use fastrand::Rng;
use itertools::Itertools;
use serde_json::json;
use tempfile::TempDir;
use tokio::time::{Instant, sleep, timeout};

use super::agent::Agent;
use super::faults::{FaultCounts, Faults};
use super::oracle::{Archive, Oracle, leaks};
use super::plan::{Step, plan};
use super::scenario::{ARCHIVE, Destination, SMALL_REQUEST_BYTES, Scenario};
use super::upgrade;
use super::world::{Due, World};
use crate::rig::Rig;

/// A step ends early when the agent makes no call for this long.
const IDLE_TIMEOUT: Duration = Duration::from_millis(700);
/// Generous, as it only ends a seed that has already failed.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(150);
const POLL_INTERVAL: Duration = Duration::from_millis(300);
const ALL: [Destination; 3] = Destination::ALL;

pub struct Run {
    pub scenario: Scenario,
    steps: Vec<Step>,
    pub rig: Rig,
    pub consumer: Consumer,
    pub archive_url: String,
    pub world: World,
    pub faults: Faults,
    pub agent: Agent,
    /// The queries that release 0.1 has sent to the present SYNQ endpoint.
    pub sent_before_upgrade: BTreeSet<String>,
    due: Due,
    pub errors: Vec<String>,
}

pub struct Outcome {
    /// Each way in which the agent departed from the truth.
    pub errors: Vec<String>,
    pub fault_counts: FaultCounts,
    /// The agent's config, log and state.
    pub folder: TempDir,
}

impl Run {
    pub async fn new(seed: u64, scenario: Scenario) -> Self {
        let mut rig = Rig::new(Lake::empty()).await;
        scenario.configure(&mut rig);
        let world = World::new(&mut rig.aws.lake(), Rng::with_seed(seed), &scenario);
        let faults = Faults::new(Rng::with_seed(!seed), &rig.aws);
        faults.state().broken_table = scenario.broken_table;
        let sent_before_upgrade = match scenario.is_upgrade {
            true => upgrade::leave_state_of_release_0_1(&rig, &world.truth, &scenario),
            false => BTreeSet::new(),
        };
        let mut run = Self {
            agent: Agent::new(&rig, scenario.is_daemon),
            consumer: Consumer::start().await.unwrap(),
            archive_url: ARCHIVE.to_owned(),
            steps: plan(seed, scenario.steps),
            scenario,
            rig,
            world,
            faults,
            sent_before_upgrade,
            due: Due::default(),
            errors: Vec::new(),
        };
        run.connect_destinations();
        run
    }

    /// Points the config and the faults at the present destinations.
    pub fn connect_destinations(&mut self) {
        let Rig {
            backend, config, ..
        } = &mut self.rig;
        config["synq"]["endpoint"] = json!(backend.url());
        config["synq"]["oauth_url"] = json!(backend.oauth_url());
        config["destinations"]["lineage"]["openlineage"]["url"] = json!(self.consumer.url());
        config["destinations"]["archive"]["files"]["url"] = json!(self.archive_url);
        if self.scenario.is_large {
            backend.set_max_request_bytes(SMALL_REQUEST_BYTES);
        }
        self.faults.watch_backend(backend);
        self.faults.watch_consumer(&self.consumer);
    }

    pub async fn finish(mut self) -> Outcome {
        for (index, step) in std::mem::take(&mut self.steps).iter().enumerate() {
            if index == self.scenario.steps / 2 {
                self.faults.state().outage = self.scenario.outage;
            }
            self.step(step).await;
        }
        self.recover().await;
        if let Some(destination) = self.scenario.late_endpoint {
            let name = self.change_endpoint(destination).await;
            self.agent.note(name);
            self.catch_up(&ALL).await;
        }
        self.agent.note("the last changes");
        self.due = self.world.make_last_changes(&mut self.rig.aws.lake());
        self.catch_up(&ALL).await;

        self.check_past_deliveries();
        let log = self.agent.log();
        let requests = std::mem::take(&mut self.faults.state().requests);
        self.errors.extend(leaks::in_state(&self.rig));
        self.errors
            .extend(leaks::in_output(&self.rig, &log, &requests));
        self.errors.append(&mut self.agent.crashes);
        if log.contains("internal error") {
            self.errors.push("the agent panicked".into());
        }
        std::fs::write(self.rig.path("log"), log).unwrap();
        let fault_counts = self.faults.state().counts.clone();
        Outcome {
            errors: self.errors.into_iter().unique().collect(),
            fault_counts,
            folder: self.rig.folder,
        }
    }

    async fn step(&mut self, step: &Step) {
        for _ in 0..step.world_changes {
            self.world.change(&mut self.rig.aws.lake());
        }
        let has_list = !self.rig.backend.received().objects.is_empty();
        self.faults.state().has_sent_a_list |= has_list;
        self.faults.state().rules = step.rules;
        self.agent.only = step.only;
        let mut calls = self.faults.state().calls();
        let end = *calls.borrow_and_update() + step.calls;
        while *calls.borrow_and_update() < end {
            self.agent.keep_running(&self.rig).await;
            if timeout(IDLE_TIMEOUT, calls.changed()).await.is_err() {
                break;
            }
        }
        // The last call has only just arrived, so this comes in the middle of it.
        self.cause_incident(step).await;
    }

    /// Stops the faults, and waits until each destination has everything. The clocks stay wrong.
    async fn recover(&mut self) {
        self.agent.only = None;
        self.agent.limit_disk(None).await;
        self.agent.note("the faults have stopped");
        self.faults.state().clear_rules();
        self.world.settle(&mut self.rig.aws.lake());
        if let Some(down) = self.scenario.outage {
            let others = ALL.into_iter().filter(|other| *other != down).collect_vec();
            self.catch_up(&others).await;
            self.agent.note("the outage has ended");
            self.faults.state().outage = None;
        }
        if self.agent.is_daemon {
            self.catch_up(&ALL).await;
            self.agent.kill().await;
            self.agent.is_daemon = false;
        }
        self.catch_up(&ALL).await;
    }

    async fn catch_up(&mut self, destinations: &[Destination]) {
        // A seed that has failed would only wait out the timeout again.
        if !self.errors.is_empty() {
            return;
        }
        let errors = match self.agent.is_daemon {
            true => self.wait_for_daemon(destinations).await,
            false => self.run_until_done(destinations).await,
        };
        self.errors.extend(errors);
    }

    /// A daemon must get there without a restart. It writes to an archive only once an hour.
    async fn wait_for_daemon(&mut self, destinations: &[Destination]) -> Vec<String> {
        let mut destinations = destinations.to_vec();
        destinations.retain(|destination| *destination != Destination::Files);
        let deadline = Instant::now() + RECOVERY_TIMEOUT;
        let log_start = self.agent.log_length();
        loop {
            self.agent.keep_running(&self.rig).await;
            sleep(POLL_INTERVAL).await;
            let mut errors = self.differences(&destinations);
            let has_outage = self.faults.state().outage.is_some();
            for cycle in ["catalog", "metrics", "query-logs"] {
                if !has_outage && !self.agent.has_finished(cycle, log_start) {
                    errors.push(format!("the {cycle} cycle keeps failing"));
                }
            }
            if errors.is_empty() || Instant::now() > deadline {
                return errors;
            }
        }
    }

    /// Exit code 0 promises that everything has been delivered, so no run may follow that one.
    async fn run_until_done(&mut self, destinations: &[Destination]) -> Vec<String> {
        let deadline = Instant::now() + RECOVERY_TIMEOUT;
        loop {
            let code = self.agent.run_once(&self.rig).await;
            let mut errors = self.differences(destinations);
            if code == Some(1) && self.faults.state().outage.is_none() {
                errors.push("`run --once` keeps failing".into());
            }
            if errors.is_empty() || code == Some(0) || Instant::now() > deadline {
                return errors;
            }
        }
    }

    /// How what the destinations hold now differs from the truth.
    fn differences(&self, destinations: &[Destination]) -> Vec<String> {
        let mut oracle = self.oracle();
        for destination in destinations {
            match destination {
                Destination::Synq => {
                    oracle.synq_is_current(&self.rig.backend.received(), &self.sent_before_upgrade);
                }
                Destination::OpenLineage => {
                    oracle.consumer_is_current(&self.consumer.events(), &self.due);
                }
                Destination::Files => oracle.archive_is_current(&self.archive(), &self.due),
            }
        }
        oracle.into_errors()
    }

    /// Checks that nothing which the destinations have been sent so far was wrong.
    pub fn check_past_deliveries(&mut self) {
        let offers = self.faults.state().offers.clone();
        let mut oracle = self.oracle();
        oracle.synq_was_never_wrong(
            &self.rig.backend.received(),
            &offers,
            &self.sent_before_upgrade,
        );
        oracle.consumer_was_never_wrong(&self.consumer.events());
        oracle.archive_was_never_wrong(&self.archive());
        let errors = oracle.into_errors();
        self.errors.extend(errors);
    }

    fn archive(&self) -> Archive {
        Archive::read(&self.rig.aws.lake(), &self.archive_url)
    }

    fn oracle(&self) -> Oracle<'_> {
        Oracle::new(&self.world.truth, &self.scenario, &self.agent)
    }
}
