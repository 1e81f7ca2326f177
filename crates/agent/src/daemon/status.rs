//! The body of `/status`, from which the other admin endpoints are made too.

use std::collections::BTreeMap;
use std::sync::Arc;

use athena_agent_model::{Metrics, Reason, TableName, Time};
use athena_agent_store::QueryTotals;
use serde::Serialize;

#[derive(Serialize)]
pub(super) struct Status {
    pub name: String,
    pub tags: Vec<String>,
    pub version: &'static str,
    /// Empty as long as one connection works.
    pub not_ready: Vec<String>,
    pub not_healthy: Vec<String>,
    pub organizations: Vec<OrganizationStatus>,
    pub connections: Vec<ConnectionStatus>,
    pub cycles: Vec<CycleStatus>,
    pub deliveries: Vec<DeliveryStatus>,
    pub aws_calls: BTreeMap<&'static str, u64>,
    pub aws_throttles: BTreeMap<&'static str, u64>,
    pub estimated_aws_spend_usd: f64,
    pub bytes_sent: u64,
}

#[derive(Clone, Default, Serialize)]
pub(super) struct OrganizationStatus {
    pub organization: String,
    /// How many accounts are read.
    pub accounts: usize,
    /// When this process last listed them.
    pub last_success: Option<Time>,
    /// Why the last listing failed, if it did.
    pub error: Option<String>,
}

#[derive(Serialize)]
pub(super) struct ConnectionStatus {
    pub connection: String,
    /// Empty if it works.
    pub not_ready: Vec<String>,
    pub absent_numbers: Vec<AbsentNumbers>,
    #[serde(skip)]
    pub tables: Arc<TableFigures>,
    #[serde(skip)]
    pub queries: Arc<QueryTotals>,
}

/// What follows from the last metrics cycle.
#[derive(Default)]
pub(super) struct TableFigures {
    /// How many tables lack each number, by the number's name and the reason.
    pub absences: BTreeMap<(&'static str, Reason), u64>,
    /// The numbers of the tables in `metrics.export`.
    pub exported: Vec<(TableName, Metrics)>,
    /// When the last metrics collection that ended well began.
    pub measured_at: Option<Time>,
}

/// The tables that lack one number for one reason.
#[derive(Serialize)]
pub(super) struct AbsentNumbers {
    pub number: &'static str,
    pub reason: &'static str,
    pub tables: u64,
    pub fix: &'static str,
}

#[derive(Clone, Default, Serialize)]
pub(super) struct CycleStatus {
    pub connection: String,
    pub cycle: &'static str,
    pub schedule: String,
    /// `None` where the schedule is off.
    pub interval_seconds: Option<f64>,
    pub is_running: bool,
    /// When the last run that ended well began: all that was in AWS by then has been sent.
    pub last_success: Option<Time>,
    pub checkpoint_lag_seconds: Option<f64>,
    pub last_run: Option<LastRun>,
    /// Why the last collection failed, if it did. `last_run` adds the destinations' errors to it.
    #[serde(skip)]
    pub collection_error: Option<String>,
    pub successes: u64,
    pub failures: u64,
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

/// How one cycle's records reach one destination.
#[derive(Clone, Default, Serialize)]
pub(super) struct DeliveryStatus {
    pub connection: String,
    pub cycle: &'static str,
    pub destination: String,
    /// When a delivery last ended well.
    pub last_success: Option<Time>,
    /// Why the last one failed, if it did.
    pub error: Option<String>,
    /// The records that it has accepted.
    pub records: u64,
    /// The records that it refused, and that wait to be tried again.
    pub waiting: usize,
    /// The records that it refused for 7 days.
    pub given_up: u64,
    pub failures: u64,
}
