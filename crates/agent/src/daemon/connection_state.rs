//! What the daemon knows of one connection, and what `/status` concludes from it.

use std::collections::BTreeMap;
use std::sync::Arc;

use athena_agent_engine::Cycle;
use athena_agent_model::{Reason, Time};
use athena_agent_store::QueryTotals;
use chrono::Utc;
use tokio::time::Instant;

use super::probes::Probe;
use super::status::{AbsentNumbers, ConnectionStatus, CycleStatus, DeliveryStatus, TableFigures};

#[derive(Default)]
pub(super) struct ConnectionState {
    /// A collection that ends well passes it too.
    pub aws_probe: Probe,
    pub cycles: BTreeMap<Cycle, CycleStatus>,
    /// When each running collection will count as stuck.
    pub stuck_at: BTreeMap<Cycle, Instant>,
    pub deliveries: BTreeMap<(String, Cycle), DeliveryStatus>,
    pub tables: Arc<TableFigures>,
    pub queries: Arc<QueryTotals>,
}

impl ConnectionState {
    pub fn status(&self, id: &str, destinations: &[(&str, Probe)]) -> ConnectionStatus {
        let absent = |((number, reason), tables): (&(&'static str, Reason), &u64)| AbsentNumbers {
            number,
            reason: reason.label(),
            tables: *tables,
            fix: reason.advice(),
        };
        ConnectionStatus {
            connection: id.to_owned(),
            not_ready: self.not_ready(id, destinations),
            absent_numbers: self.tables.absences.iter().map(absent).collect(),
            tables: match self.has_outdated_numbers() {
                true => Arc::default(),
                false => self.tables.clone(),
            },
            queries: self.queries.clone(),
        }
    }

    /// Whether two runs of the metrics cycle are missing, as it fails or is stalled. Its last numbers
    /// would then look current while the tables move on.
    fn has_outdated_numbers(&self) -> bool {
        let status = self.cycles.get(&Cycle::Metrics);
        let Some((status, measured_at)) = status.zip(self.tables.measured_at) else {
            return false;
        };
        let age = (Utc::now() - measured_at).as_seconds_f64();
        let duration = status.last_run.as_ref().map_or(0.0, |run| run.seconds);
        (status.interval_seconds).is_some_and(|interval| age > 2.0 * (interval + duration))
    }

    pub fn cycles(&self) -> impl Iterator<Item = CycleStatus> {
        let lag = |since: Time| (Utc::now() - since).as_seconds_f64().max(0.0);
        self.cycles.iter().map(move |(cycle, status)| CycleStatus {
            is_running: self.stuck_at.contains_key(cycle),
            checkpoint_lag_seconds: status.last_success.map(lag),
            ..status.clone()
        })
    }

    pub fn stuck_cycles(&self, id: &str) -> impl Iterator<Item = String> {
        self.stuck_at
            .iter()
            .filter(|(_, at)| **at < Instant::now())
            .map(move |(cycle, _)| format!("{id} {}: stuck past its deadline", cycle.name()))
    }

    /// Why the connection does not work: it cannot read AWS, or it has destinations and none works.
    fn not_ready(&self, id: &str, destinations: &[(&str, Probe)]) -> Vec<String> {
        let failed_collection = |(cycle, status): (&Cycle, &CycleStatus)| {
            let error = status.collection_error.as_ref()?;
            Some(format!("{id} {}: {error}", cycle.name()))
        };
        let failures: Vec<_> = self.scheduled().filter_map(failed_collection).collect();
        if !failures.is_empty() {
            return failures;
        }
        if let Some(problem) = self.aws_probe.problem() {
            return vec![format!("{id} AWS: {problem}")];
        }
        let mut problems = Vec::new();
        for (name, probe) in destinations {
            match self.delivery_error(name).or(probe.problem()) {
                Some(problem) => problems.push(format!("{id} {name}: {problem}")),
                None => return Vec::new(),
            }
        }
        problems
    }

    /// Why a scheduled cycle's last delivery to this destination failed, if one did.
    fn delivery_error(&self, destination: &str) -> Option<&str> {
        self.scheduled().find_map(|(cycle, _)| {
            let status = self.deliveries.get(&(destination.to_owned(), *cycle))?;
            status.error.as_deref()
        })
    }

    fn scheduled(&self) -> impl Iterator<Item = (&Cycle, &CycleStatus)> {
        let cycles = self.cycles.iter();
        cycles.filter(|(_, status)| status.interval_seconds.is_some())
    }
}
