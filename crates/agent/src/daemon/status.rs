//! What the daemon knows about itself, for the admin endpoints and the watchdog.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use athena_agent_destinations::synq::Uplink;
use athena_agent_model::Time;
use athena_agent_scraper::{Meter, Operation, Prices};
use athena_agent_state::Cycle;
use chrono::Utc;
use itertools::Itertools;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;

use super::Worker;
use crate::config::Loaded;
use crate::cycles::Report;

/// A cycle ends at its deadline. One that runs this much longer is stuck, and only a restart helps.
const STUCK_AFTER: Duration = Duration::from_mins(5);

pub(super) struct Board {
    meter: Arc<Meter>,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    name: String,
    tags: Vec<String>,
    prices: Prices,
    uplink: Option<Uplink>,
    /// By the uplinks of earlier configs.
    bytes_sent_before: u64,
    is_stopping: bool,
    cycles: BTreeMap<(String, Cycle), CycleStatus>,
}

/// The body of `/status`.
#[derive(Serialize)]
pub(super) struct Status {
    name: String,
    tags: Vec<String>,
    pub version: &'static str,
    pub not_ready: Vec<String>,
    pub not_healthy: Vec<String>,
    pub cycles: Vec<CycleStatus>,
    pub aws_calls: BTreeMap<&'static str, u64>,
    pub aws_throttles: BTreeMap<&'static str, u64>,
    pub estimated_aws_spend_usd: f64,
    pub bytes_sent: u64,
}

#[derive(Clone, Default, Serialize)]
pub(super) struct CycleStatus {
    pub connection: String,
    pub cycle: &'static str,
    schedule: String,
    /// `None` where the schedule is off.
    pub interval_seconds: Option<f64>,
    is_running: bool,
    /// When the last run that ended well began: all that was in AWS by then has been sent.
    pub last_success: Option<Time>,
    pub checkpoint_lag_seconds: Option<f64>,
    pub last_run: Option<LastRun>,
    pub successes: u64,
    pub failures: u64,
    #[serde(skip)]
    stuck_at: Option<Instant>,
}

#[derive(Clone, Serialize)]
pub(super) struct LastRun {
    pub seconds: f64,
    pub records: u64,
    pub rejected: u64,
    pub unreadable: u64,
    pub untraced: u64,
    pub error: Option<String>,
}

impl Board {
    pub fn new(meter: Arc<Meter>) -> Self {
        Self {
            meter,
            inner: Mutex::default(),
        }
    }

    /// Takes on a config. What is known of the cycles that it keeps carries over.
    pub fn show(&self, loaded: &Loaded, uplink: &Uplink, workers: &[Arc<Worker>]) {
        let mut inner = self.inner.lock();
        let mut earlier = std::mem::take(&mut inner.cycles);
        for worker in workers {
            let schedule = worker.schedule();
            let status = CycleStatus {
                connection: worker.connection.id.clone(),
                cycle: worker.cycle.name(),
                schedule: schedule.to_string(),
                interval_seconds: schedule
                    .period(Utc::now())
                    .map(|period| period.as_secs_f64()),
                stuck_at: None,
                ..earlier.remove(&key(worker)).unwrap_or_default()
            };
            inner.cycles.insert(key(worker), status);
        }
        inner.bytes_sent_before += inner
            .uplink
            .replace(uplink.clone())
            .map_or(0, |old| old.bytes_sent());
        (inner.name, inner.tags) = (
            loaded.config.agent.name.clone(),
            loaded.config.agent.tags.clone(),
        );
        inner.prices = loaded.prices();
    }

    /// Notes the last success that the checkpoint knows of.
    pub fn recall(&self, worker: &Worker, last_success: Option<Time>) {
        self.change(worker, |status| {
            status.last_success = status.last_success.max(last_success)
        });
    }

    pub fn begin(&self, worker: &Worker) {
        let stuck_at = Instant::now() + worker.connection.config.schedule.deadline.0 + STUCK_AFTER;
        self.change(worker, |status| status.stuck_at = Some(stuck_at));
    }

    pub fn finish(&self, worker: &Worker, report: &Report) {
        let Report {
            records,
            rejected,
            unreadable,
            untraced,
            ..
        } = *report;
        self.change(worker, |status| {
            status.stuck_at = None;
            status.last_run = Some(LastRun {
                seconds: report.duration.as_secs_f64(),
                records,
                rejected,
                unreadable,
                untraced,
                error: report.error.clone(),
            });
            if report.error.is_some() {
                status.failures += 1;
            } else {
                status.successes += 1;
                status.last_success = Some(report.began);
            }
        });
    }

    pub fn begin_shutdown(&self) {
        self.inner.lock().is_stopping = true;
    }

    pub fn status(&self) -> Status {
        let inner = self.inner.lock();
        let current = |status: &CycleStatus| CycleStatus {
            is_running: status.stuck_at.is_some(),
            checkpoint_lag_seconds: status
                .last_success
                .map(|at| (Utc::now() - at).as_seconds_f64().max(0.0)),
            ..status.clone()
        };
        let cycles: Vec<_> = inner.cycles.values().map(current).collect();
        let stuck = cycles
            .iter()
            .filter(|status| status.stuck_at.is_some_and(|at| at < Instant::now()));
        let by_name = |counts: BTreeMap<Operation, u64>| {
            counts
                .into_iter()
                .map(|(operation, count)| (operation.name(), count))
                .collect()
        };
        Status {
            name: inner.name.clone(),
            tags: inner.tags.clone(),
            version: env!("CARGO_PKG_VERSION"),
            not_ready: inner
                .is_stopping
                .then(|| "shutting down".to_owned())
                .into_iter()
                .chain(not_ready(&cycles))
                .collect(),
            not_healthy: stuck
                .map(|status| {
                    format!(
                        "{} {}: stuck past its deadline",
                        status.connection, status.cycle
                    )
                })
                .collect(),
            aws_calls: by_name(self.meter.calls()),
            aws_throttles: by_name(self.meter.throttles()),
            estimated_aws_spend_usd: self.meter.estimated_spend_usd(&inner.prices),
            bytes_sent: inner.bytes_sent_before
                + inner.uplink.as_ref().map_or(0, Uplink::bytes_sent),
            cycles,
        }
    }

    fn change(&self, worker: &Worker, change: impl FnOnce(&mut CycleStatus)) {
        if let Some(status) = self.inner.lock().cycles.get_mut(&key(worker)) {
            change(status);
        }
    }
}

fn key(worker: &Worker) -> (String, Cycle) {
    (worker.connection.id.clone(), worker.cycle)
}

/// Scheduled cycles whose last run failed, and connections that have never had one end well.
fn not_ready(cycles: &[CycleStatus]) -> Vec<String> {
    let mut reasons = Vec::new();
    for (connection, cycles) in &cycles
        .iter()
        .filter(|status| status.interval_seconds.is_some())
        .chunk_by(|status| &status.connection)
    {
        let cycles: Vec<_> = cycles.collect();
        let failure = |status: &&CycleStatus| {
            Some(format!(
                "{connection} {}: {}",
                status.cycle,
                status.last_run.as_ref()?.error.as_ref()?
            ))
        };
        reasons.extend(cycles.iter().filter_map(failure));
        if cycles
            .iter()
            .all(|status| status.last_success.is_none() && status.last_run.is_none())
        {
            reasons.push(format!("{connection}: no cycle has finished yet"));
        }
    }
    reasons
}
