//! The status as Prometheus series. A table's name is a label only if `metrics.export` names it.

use std::collections::BTreeMap;
use std::fmt;

use athena_agent_model::{Metrics, QueryStatus};
use athena_agent_store::QueryTotal;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::status::{CycleStatus, DeliveryStatus, OrganizationStatus, Status};

const STATUSES: [QueryStatus; 3] = [
    QueryStatus::Success,
    QueryStatus::Failed,
    QueryStatus::Canceled,
];

type Sample = (Vec<(&'static str, String)>, f64);
/// A name, a kind, a description and the samples.
type Row = (&'static str, MetricType, &'static str, Vec<Sample>);

#[derive(Debug)]
struct Series(Row);

pub(super) fn encode(status: &Status) -> String {
    let mut registry = Registry::with_prefix("athena_agent");
    let all = [
        of_process,
        of_organizations,
        of_connections,
        of_cycles,
        of_deliveries,
        of_queries,
        of_tables,
    ];
    for row in all.iter().flat_map(|rows| rows(status)) {
        registry.register_collector(Box::new(Series(row)));
    }
    let mut text = String::new();
    // Writing to a string cannot fail.
    _ = prometheus_client::encoding::text::encode(&mut text, &registry);
    text
}

fn sample<const N: usize>(labels: [(&'static str, &str); N], value: f64) -> Sample {
    (
        labels.map(|(name, text)| (name, text.to_owned())).into(),
        value,
    )
}

fn of_process(status: &Status) -> Vec<Row> {
    let by_operation = |counts: &BTreeMap<&str, u64>| {
        counts
            .iter()
            .map(|(operation, count)| sample([("operation", operation)], *count as f64))
            .collect()
    };
    let alone = |value: f64| vec![sample([], value)];
    #[rustfmt::skip]
    let rows = vec![
        ("build_info", Gauge, "The agent's version.",
            vec![sample([("version", status.version)], 1.0)]),
        ("ready", Gauge, "Whether /readyz passes.",
            alone(f64::from(status.not_ready.is_empty()))),
        ("aws_calls", Counter, "Requests to AWS, retries included.",
            by_operation(&status.aws_calls)),
        ("aws_throttles", Counter, "Requests that AWS throttled.",
            by_operation(&status.aws_throttles)),
        ("estimated_aws_spend_usd", Counter, "What the agent's own requests and queries cost.",
            alone(status.estimated_aws_spend_usd)),
        ("sent_bytes", Counter, "Bytes that destinations accepted, before compression.",
            alone(status.bytes_sent as f64)),
    ];
    rows
}

fn of_organizations(status: &Status) -> Vec<Row> {
    let each = |value: fn(&OrganizationStatus) -> f64| {
        let organizations = status.organizations.iter();
        organizations
            .map(|it| sample([("organization", &it.organization)], value(it)))
            .collect()
    };
    #[rustfmt::skip]
    let rows = vec![
        ("organization_accounts", Gauge, "The accounts that are read.",
            each(|organization| organization.accounts as f64)),
        ("organization_discovery_failing", Gauge, "Whether the last listing of its accounts failed.",
            each(|organization| f64::from(organization.error.is_some()))),
    ];
    rows
}

fn of_connections(status: &Status) -> Vec<Row> {
    let mut ready = Vec::new();
    let mut absent = Vec::new();
    for connection in &status.connections {
        let id = ("connection", connection.connection.as_str());
        ready.push(sample([id], f64::from(connection.not_ready.is_empty())));
        for numbers in &connection.absent_numbers {
            let labels = [id, ("number", numbers.number), ("reason", numbers.reason)];
            absent.push(sample(labels, numbers.tables as f64));
        }
    }
    vec![
        (
            "connection_ready",
            Gauge,
            "Whether it can read AWS and, if it has destinations, reach one.",
            ready,
        ),
        (
            "tables_without_number",
            Gauge,
            "Tables that lack a number, by the reason.",
            absent,
        ),
    ]
}

fn of_cycles(status: &Status) -> Vec<Row> {
    let each = |value: fn(&CycleStatus) -> Option<f64>| {
        let of_cycle = |cycle: &CycleStatus| {
            let labels = [
                ("connection", cycle.connection.as_str()),
                ("cycle", cycle.cycle),
            ];
            Some(sample(labels, value(cycle)?))
        };
        status.cycles.iter().filter_map(of_cycle).collect()
    };
    #[rustfmt::skip]
    let rows = vec![
        ("cycle_interval_seconds", Gauge, "The longest gap between scheduled runs.",
            each(|cycle| cycle.interval_seconds)),
        ("cycle_last_success_timestamp_seconds", Gauge, "When the last run that ended well began.",
            each(|cycle| Some(cycle.last_success?.timestamp() as f64))),
        ("checkpoint_lag_seconds", Gauge, "How far the slowest destination may be behind AWS.",
            each(|cycle| cycle.checkpoint_lag_seconds)),
        ("cycle_duration_seconds", Gauge, "How long the last run took.",
            each(|cycle| Some(cycle.last_run.as_ref()?.seconds))),
        ("cycle_records", Gauge, "Records that destinations accepted in the last run.",
            each(|cycle| Some(cycle.last_run.as_ref()?.records as f64))),
        ("cycle_rejected_records", Gauge, "Records that they refused in the last run.",
            each(|cycle| Some(cycle.last_run.as_ref()?.rejected as f64))),
        ("cycle_unreadable_objects", Gauge, "Things in scope that the last run could not read.",
            each(|cycle| Some(cycle.last_run.as_ref()?.unreadable as f64))),
        ("cycle_untraced_statements", Gauge, "Views or writes that the last run could not trace to the column.",
            each(|cycle| Some(cycle.last_run.as_ref()?.untraced as f64))),
        ("cycle_successes", Counter, "Runs that ended well.",
            each(|cycle| Some(cycle.successes as f64))),
        ("cycle_failures", Counter, "Runs that failed.",
            each(|cycle| Some(cycle.failures as f64))),
    ];
    rows
}

fn of_deliveries(status: &Status) -> Vec<Row> {
    let each = |value: fn(&DeliveryStatus) -> Option<f64>| {
        let of_delivery = |delivery: &DeliveryStatus| {
            let labels = [
                ("connection", delivery.connection.as_str()),
                ("cycle", delivery.cycle),
                ("destination", &delivery.destination),
            ];
            Some(sample(labels, value(delivery)?))
        };
        status.deliveries.iter().filter_map(of_delivery).collect()
    };
    #[rustfmt::skip]
    let rows = vec![
        ("delivery_failing", Gauge, "Whether the last delivery failed.",
            each(|delivery| Some(f64::from(delivery.error.is_some())))),
        ("delivery_last_success_timestamp_seconds", Gauge, "When a delivery last ended well.",
            each(|delivery| Some(delivery.last_success?.timestamp() as f64))),
        ("delivery_waiting_records", Gauge, "Refused records that will be tried again.",
            each(|delivery| Some(delivery.waiting as f64))),
        ("delivery_records", Counter, "Records that the destination accepted.",
            each(|delivery| Some(delivery.records as f64))),
        ("delivery_given_up_records", Counter, "Records that it refused for 7 days.",
            each(|delivery| Some(delivery.given_up as f64))),
        ("delivery_failures", Counter, "Deliveries that failed.",
            each(|delivery| Some(delivery.failures as f64))),
    ];
    rows
}

/// Every status of every workgroup starts at zero, since `increase` misses a series' first value.
fn of_queries(status: &Status) -> Vec<Row> {
    let each = |value: fn(QueryTotal) -> f64| {
        let mut samples = Vec::new();
        for connection in &status.connections {
            for ((workgroup, totals), ending) in
                itertools::iproduct!(connection.queries.iter(), STATUSES)
            {
                let labels = [
                    ("connection", connection.connection.as_str()),
                    ("workgroup", workgroup),
                    ("status", &ending.label().to_lowercase()),
                ];
                samples.push(sample(
                    labels,
                    value(totals.get(&ending).copied().unwrap_or_default()),
                ));
            }
        }
        samples
    };
    #[rustfmt::skip]
    let rows = vec![
        ("athena_queries", Counter, "The account's finished Athena queries.",
            each(|total| total.queries as f64)),
        ("athena_scanned_bytes", Counter, "The bytes that they scanned.",
            each(|total| total.scanned_bytes as f64)),
        ("athena_cost_usd", Counter, "What they cost, where Athena bills by the byte.",
            each(|total| total.cost_usd)),
    ];
    rows
}

fn of_tables(status: &Status) -> Vec<Row> {
    let each = |value: fn(&Metrics) -> Option<f64>| {
        let mut samples = Vec::new();
        for connection in &status.connections {
            for (name, metrics) in &connection.tables.exported {
                let labels = [
                    ("connection", connection.connection.as_str()),
                    ("catalog", name.catalog()),
                    ("database", name.database()),
                    ("table", name.table()),
                ];
                samples.extend(value(metrics).map(|value| sample(labels, value)));
            }
        }
        samples
    };
    #[rustfmt::skip]
    let rows = vec![
        ("table_rows", Gauge, "A table's rows.",
            each(|metrics| Some(metrics.row_count? as f64))),
        ("table_size_bytes", Gauge, "The size of its data.",
            each(|metrics| Some(metrics.size_bytes? as f64))),
        ("table_last_change_timestamp_seconds", Gauge, "When its data last changed.",
            each(|metrics| Some(metrics.updated_at?.timestamp() as f64))),
    ];
    rows
}

impl Collector for Series {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (name, kind, help, samples) = &self.0;
        let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
        let sample = |value: f64| -> Box<dyn EncodeMetric> {
            if matches!(kind, Counter) {
                Box::new(ConstCounter::new(value))
            } else {
                Box::new(ConstGauge::new(value))
            }
        };
        if let [(labels, value)] = samples.as_slice()
            && labels.is_empty()
        {
            return sample(*value).encode(family);
        }
        samples
            .iter()
            .try_for_each(|(labels, value)| sample(*value).encode(family.encode_family(labels)?))
    }
}
