//! SYNQ: its catalog, numbers, queries and lineage.

use std::collections::{BTreeMap, BTreeSet};

use athena_agent_model::Time;
use athena_agent_proto::ingest::{
    LineageEdge, LineageObjectDomain, LineageSource, ObjectMetrics, QueryLog,
};
use athena_agent_sandbox::{Held, Received, Upload};

use super::{Oracle, ReceivedQuery, Shape, source_in};
use crate::campaign::faults::Offers;
use crate::campaign::truth::{Edges, Numbers, QueryFacts, Upstreams};
use crate::rig::short;

impl Oracle<'_> {
    pub fn synq_is_current(&mut self, received: &Received, sent_before_upgrade: &BTreeSet<String>) {
        self.destination = "SYNQ";
        let nothing = Held::default();
        let held = received.held.get("lake").unwrap_or(&nothing);
        let shapes = held.catalog().map(shapes).unwrap_or_default();
        self.compare("definition", &shapes, &self.true_shapes());
        let metrics = held.metrics.values();
        let held_numbers = metrics.map(|metrics| (short(&metrics.fqn), numbers(metrics)));
        self.numbers_are_current(held_numbers.collect(), false);
        let arrived = logs(received).map(|log| &log.query_id);
        self.has_every_query(&arrived.chain(sent_before_upgrade).cloned().collect());
        let view_edges = self.edges(held, LineageSource::ViewDefinition);
        self.compare("view edges", &view_edges, &self.truth.view_edges());
        let write_edges = self.edges(held, LineageSource::QueryHistory);
        self.compare("write edges", &write_edges, &self.truth.write_edges());
    }

    pub fn synq_was_never_wrong(
        &mut self,
        received: &Received,
        offers: &Offers,
        sent_before_upgrade: &BTreeSet<String>,
    ) {
        self.destination = "SYNQ";
        // SYNQ's own clock jumps, and the agent can only learn that from a refusal.
        for rule in &received.violations {
            if !rule.contains("state_at") {
                self.fail(format!("got a request that breaks a rule: {rule}"));
            }
        }
        for metrics in received.metrics.iter().flat_map(|request| &request.metrics) {
            self.numbers_were_true(&short(&metrics.fqn), numbers(metrics));
        }
        let view_edges = self.truth.all_view_edges();
        let write_edges = self.truth.all_write_edges();
        for request in &received.lineage {
            let truth = match request.source() {
                LineageSource::ViewDefinition => &view_edges,
                _ => &write_edges,
            };
            for edge in &request.edges {
                let (target, upstreams) = ends(edge);
                self.edges_were_true(&target, &upstreams, truth);
            }
        }
        for log in logs(received) {
            self.query_was_true(&query(log, offers));
            if sent_before_upgrade.contains(&log.query_id) {
                self.fail("got a query again that release 0.1 had sent");
            }
        }
        // A list in parts has no end marker, so one that was cut short looks like any other.
        if !self.scenario.is_large {
            let uploads = received.held.values().flat_map(|held| &held.uploads);
            let whole = uploads.filter(|upload| !offers.split_uploads.contains(&upload.id));
            self.no_table_was_dropped(whole);
        }
    }

    /// No list lacks a table that was never dropped, and was there at the start or in an earlier list.
    fn no_table_was_dropped<'u>(&mut self, uploads: impl Iterator<Item = &'u Upload>) {
        let tables = self.truth.tables.iter();
        let lasting = tables.filter(|(_, history)| history.was_never_dropped());
        let mut is_due: BTreeMap<_, _> = lasting
            .map(|(name, history)| (name, history.existed_at_the_start()))
            .collect();
        for objects in uploads.filter_map(|upload| upload.objects.as_ref()) {
            let listed: BTreeSet<_> = objects.values().map(|object| short(&object.fqn)).collect();
            for (name, is_due) in &mut is_due {
                if *is_due && !listed.contains(*name) {
                    return self.fail(format!("got an object list without {name}"));
                }
                *is_due |= listed.contains(*name);
            }
        }
    }

    /// It also checks that each upstream is rightly called a table or a view.
    fn edges(&mut self, held: &Held, source: LineageSource) -> Edges {
        let mut found = Edges::new();
        let by_table = held.lineage.get(&source).into_iter().flatten();
        for edge in by_table.flat_map(|(_, edges)| edges) {
            let upstream = edge.upstream.as_ref().unwrap();
            let name = short(&upstream.fqn);
            let history = self.truth.tables.get(&name);
            let definition = history.and_then(|history| history.definition());
            let is_view = definition.is_some_and(|definition| definition.view_of.is_some());
            if is_view != (upstream.domain() == LineageObjectDomain::View) {
                self.fail(format!("takes {name} for a {:?}", upstream.domain()));
            }
            let (target, upstreams) = ends(edge);
            found.entry(target).or_default().extend(upstreams);
        }
        found
    }
}

/// The table that an edge leads to, and what it says feeds that table.
fn ends(edge: &LineageEdge) -> (String, Upstreams) {
    let flows = edge.column_edges.iter();
    let flows = flows.map(|flow| (flow.upstream_column.clone(), flow.downstream_column.clone()));
    let source = short(&edge.upstream.as_ref().unwrap().fqn);
    let target = short(&edge.downstream.as_ref().unwrap().fqn);
    (target, [(source, flows.collect())].into())
}

fn shapes(upload: &Upload) -> BTreeMap<String, Shape> {
    let mut shapes = BTreeMap::new();
    for (key, object) in upload.objects.iter().flatten() {
        let schema = upload.schemas.get(key).into_iter();
        let columns = schema.flat_map(|schema| &schema.columns);
        let constraints = upload.constraints.get(key).into_iter();
        let mut constraints = constraints.flat_map(|table| &table.constraints);
        let sql = upload
            .definitions
            .get(key)
            .map_or("", |text| text.sql.as_str());
        let shape = Shape {
            columns: columns
                .map(|column| (column.name.clone(), column.native_type.clone()))
                .collect(),
            partition_key: constraints.next().map(|key| key.columns.join(",")),
            view_of: object.is_view.then(|| source_in(sql)),
        };
        shapes.insert(short(&object.fqn), shape);
    }
    shapes
}

fn numbers(metrics: &ObjectMetrics) -> Numbers {
    Numbers {
        rows: metrics.row_count.map(i64::cast_unsigned),
        bytes: metrics.size_bytes.map(i64::cast_unsigned),
        files: None,
        updated_at: metrics.updated_at.map(|time| time.seconds),
    }
}

fn logs(received: &Received) -> impl Iterator<Item = &QueryLog> {
    let requests = received.query_logs.iter();
    requests.flat_map(|request| &request.query_logs)
}

fn query(log: &QueryLog, offers: &Offers) -> ReceivedQuery {
    let context = log.dwh_context.clone().unwrap_or_default();
    let number = |key: &str| match log.metadata.as_ref()?.fields.get(key)?.kind {
        Some(prost_types::value::Kind::NumberValue(number)) => Some(number),
        _ => None,
    };
    let time = |time: Option<prost_types::Timestamp>| {
        let time = time.unwrap_or_default();
        Time::from_timestamp(time.seconds, time.nanos.cast_unsigned()).unwrap()
    };
    ReceivedQuery {
        id: log.query_id.clone(),
        facts: QueryFacts {
            workgroup: context.warehouse.unwrap_or_default(),
            status: log.status.clone(),
            started_at: time(log.started_at),
            finished_at: time(log.finished_at),
            scanned_bytes: number("data_scanned_bytes").unwrap_or_default() as u64,
            cost_usd: number("estimated_cost_usd"),
        },
        role: context.role,
        user: context.user,
        sent_at: offers.anonymous_since.get(&log.query_id).copied(),
    }
}
