//! Gathers what the daemon knows about itself. Its lock is never held across a wait, so the admin
//! endpoints answer whatever else is going on.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use athena_agent_engine::{Cycle, DeliveryReport, Observer, Report};
use athena_agent_model::Time;
use athena_agent_scraper::{Meter, Operation, Prices};
use athena_agent_store::QueryTotals;
use chrono::Utc;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::connection_state::ConnectionState;
use super::members::Discoveries;
use super::probes::{Probe, needs_probe};
use super::status::{
    CycleStatus, DeliveryStatus, LastRun, OrganizationStatus, Status, TableFigures,
};
use crate::config::Loaded;
use crate::connection::Connection;
use crate::destinations::Destinations;

/// A collection ends at its deadline. One that runs this much longer is stuck, and only a restart helps.
const STUCK_AFTER: Duration = Duration::from_mins(5);

pub(super) struct StatusRegistry {
    meter: Arc<Meter>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    name: String,
    tags: Vec<String>,
    prices: Prices,
    destinations: Destinations,
    /// By the destination's name.
    destination_probes: BTreeMap<String, Probe>,
    /// What the destinations of earlier configs accepted.
    bytes_sent_before: u64,
    is_stopping: bool,
    organizations: BTreeMap<String, OrganizationStatus>,
    connections: BTreeMap<String, ConnectionState>,
}

/// Records what one connection's runner does.
pub(super) struct ConnectionObserver {
    registry: Arc<StatusRegistry>,
    id: String,
    deadline: Duration,
    /// Notified when a collection of tables or their numbers ends.
    pub read_tables: Notify,
    /// Notified when a collection of history ends.
    pub read_history: Notify,
}

impl StatusRegistry {
    pub fn new(meter: Arc<Meter>) -> Self {
        Self {
            meter,
            state: Mutex::default(),
        }
    }

    /// Takes on a config, and forgets the connections other than `ids`.
    pub fn configure(
        &self,
        loaded: &Loaded,
        destinations: &Destinations,
        ids: &[&str],
        discoveries: &Discoveries,
    ) {
        let mut state = self.state.lock();
        state.bytes_sent_before = state.bytes_sent();
        state.destinations = destinations.clone();
        state.destination_probes.clear();
        state.name.clone_from(&loaded.config.agent.name);
        state.tags.clone_from(&loaded.config.agent.tags);
        state.prices = loaded.prices();
        state.connections.retain(|id, _| ids.contains(&id.as_str()));
        state
            .organizations
            .retain(|name, _| discoveries.contains_key(name));
        for (name, discovery) in discoveries {
            let status = state.organizations.entry(name.clone()).or_default();
            status.organization.clone_from(name);
            status.accounts = discovery.accounts(loaded).len();
        }
    }

    /// Records how a listing of an organization's accounts ended.
    pub fn discovered(&self, organization: &str, accounts: usize, error: Option<String>) {
        if let Some(status) = self.state.lock().organizations.get_mut(organization) {
            status.accounts = accounts;
            if error.is_none() {
                status.last_success = Some(Utc::now());
            }
            status.error = error;
        }
    }

    pub fn set_destination_probe(&self, name: &str, probe: Probe) {
        let probes = &mut self.state.lock().destination_probes;
        probes.insert(name.to_owned(), probe);
    }

    pub fn remove(&self, id: &str) {
        self.state.lock().connections.remove(id);
    }

    /// Begins to follow a connection. Its counts from before a reload carry over.
    pub fn add(self: &Arc<Self>, connection: &Connection, cycles: &[Cycle]) -> ConnectionObserver {
        let id = connection.id();
        let connections = &mut self.state.lock().connections;
        let mut earlier = connections.remove(id).unwrap_or_default();
        let state = connections.entry(id.to_owned()).or_default();
        for &cycle in cycles {
            let schedule = connection.config.schedule.of(cycle);
            let status = CycleStatus {
                connection: id.to_owned(),
                cycle: cycle.name(),
                schedule: schedule.to_string(),
                interval_seconds: schedule
                    .period(Utc::now())
                    .map(|period| period.as_secs_f64()),
                ..earlier.cycles.remove(&cycle).unwrap_or_default()
            };
            state.cycles.insert(cycle, status);
            for destination in &connection.engine.destinations {
                let key = (destination.info().name.clone(), cycle);
                let status = DeliveryStatus {
                    connection: id.to_owned(),
                    cycle: cycle.name(),
                    destination: key.0.clone(),
                    ..earlier.deliveries.remove(&key).unwrap_or_default()
                };
                state.deliveries.insert(key, status);
            }
        }
        ConnectionObserver {
            registry: self.clone(),
            id: id.to_owned(),
            deadline: connection.config.schedule.deadline.0,
            read_tables: Notify::new(),
            read_history: Notify::new(),
        }
    }

    pub fn begin_shutdown(&self) {
        self.state.lock().is_stopping = true;
    }

    pub fn status(&self) -> Status {
        let state = self.state.lock();
        let by_name = |counts: BTreeMap<Operation, u64>| {
            counts
                .into_iter()
                .map(|(operation, count)| (operation.name(), count))
                .collect()
        };
        let all = || state.connections.values();
        let probes = state.destination_probes();
        let connections: Vec<_> = state
            .connections
            .iter()
            .map(|(id, state)| state.status(id, &probes))
            .collect();
        let mut not_ready = Vec::from_iter(state.is_stopping.then(|| "shutting down".to_owned()));
        if connections
            .iter()
            .all(|status| !status.not_ready.is_empty())
        {
            not_ready.extend(
                connections
                    .iter()
                    .flat_map(|status| status.not_ready.clone()),
            );
        }
        if connections.is_empty() {
            not_ready.extend(state.organizations.values().map(|status| {
                let reason = status.error.as_deref();
                let reason = reason.unwrap_or("no account has been found");
                format!("{}: {reason}", status.organization)
            }));
        }
        Status {
            name: state.name.clone(),
            tags: state.tags.clone(),
            version: env!("CARGO_PKG_VERSION"),
            not_ready,
            not_healthy: state
                .connections
                .iter()
                .flat_map(|(id, state)| state.stuck_cycles(id))
                .collect(),
            organizations: state.organizations.values().cloned().collect(),
            connections,
            cycles: all().flat_map(ConnectionState::cycles).collect(),
            deliveries: all()
                .flat_map(|state| state.deliveries.values().cloned())
                .collect(),
            aws_calls: by_name(self.meter.calls()),
            aws_throttles: by_name(self.meter.throttles()),
            estimated_aws_spend_usd: self.meter.estimated_spend_usd(&state.prices),
            bytes_sent: state.bytes_sent(),
        }
    }
}

impl State {
    /// Each destination's name and probe.
    fn destination_probes(&self) -> Vec<(&str, Probe)> {
        let mut probes = Vec::new();
        for destination in &self.destinations.all {
            let name = destination.info().name.as_str();
            let probe = match needs_probe(&**destination) {
                true => self.destination_probes.get(name).cloned(),
                false => Some(Probe::Passed),
            };
            probes.push((name, probe.unwrap_or_default()));
        }
        probes
    }

    fn bytes_sent(&self) -> u64 {
        let sent = self
            .destinations
            .all
            .iter()
            .map(|destination| destination.bytes_sent());
        self.bytes_sent_before + sent.sum::<u64>()
    }
}

impl ConnectionObserver {
    /// Records the last successes that the checkpoint knows of.
    pub fn recall(&self, last_runs: &BTreeMap<Cycle, Time>) {
        self.change(|state| {
            for (cycle, status) in &mut state.cycles {
                status.last_success = status.last_success.max(last_runs.get(cycle).copied());
            }
        });
    }

    /// Once it has passed, the collections tell of later faults.
    pub fn set_aws_probe(&self, probe: Probe) {
        self.change(|state| {
            if state.aws_probe != Probe::Passed {
                state.aws_probe = probe;
            }
        });
    }

    pub fn set_tables(&self, figures: TableFigures) {
        self.change(|state| state.tables = Arc::new(figures));
    }

    pub fn set_queries(&self, totals: QueryTotals) {
        self.change(|state| state.queries = Arc::new(totals));
    }

    fn change(&self, change: impl FnOnce(&mut ConnectionState)) {
        if let Some(state) = self.registry.state.lock().connections.get_mut(&self.id) {
            change(state);
        }
    }
}

impl Observer for ConnectionObserver {
    fn collecting(&self, cycle: Cycle) {
        let stuck_at = Instant::now() + self.deadline + STUCK_AFTER;
        self.change(|state| state.stuck_at.extend([(cycle, stuck_at)]));
    }

    fn collected(&self, cycle: Cycle, error: Option<&str>) {
        self.change(|state| {
            state.stuck_at.remove(&cycle);
            if let Some(status) = state.cycles.get_mut(&cycle) {
                status.collection_error = error.map(str::to_owned);
            }
            if error.is_none() {
                state.aws_probe = Probe::Passed;
            }
        });
        match cycle {
            Cycle::Catalog | Cycle::Metrics => self.read_tables.notify_one(),
            Cycle::QueryLogs => self.read_history.notify_one(),
        }
    }

    fn delivered(&self, cycle: Cycle, report: &DeliveryReport) {
        self.change(|state| {
            let Some(status) = state
                .deliveries
                .get_mut(&(report.destination.clone(), cycle))
            else {
                return;
            };
            status.records += report.counts.records;
            status.given_up += report.counts.given_up;
            status.error.clone_from(&report.error);
            status.waiting = report.waiting.unwrap_or(status.waiting);
            if report.error.is_some() {
                status.failures += 1;
            } else {
                status.last_success = Some(Utc::now());
            }
        });
    }

    fn finished(&self, cycle: Cycle, report: &Report) {
        self.change(|state| {
            let Some(status) = state.cycles.get_mut(&cycle) else {
                return;
            };
            status.last_run = Some(LastRun {
                seconds: report.duration.as_secs_f64(),
                records: report.counts.records,
                rejected: report.counts.rejected,
                unreadable: report.counts.unreadable,
                untraced: report.counts.untraced,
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
}
