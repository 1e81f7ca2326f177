//! The list of tables, as the JSON that the page's script reads.
//!
//! The page must stay under 10 MB for 10,000 tables, so a table has a fixed number of samples and
//! neighbours, and refers to other tables by their places in the list.

use std::collections::BTreeMap;
use std::sync::Arc;

use athena_agent_insights::{Finding, LineageGraph, Period};
use athena_agent_model::{Metrics, Object, ObjectKind, Reason, TableName};
use athena_agent_store::{Error, MeasurementRecord, Transaction};
use foldhash::HashMap;
use itertools::Itertools;
use serde::Serialize;

use crate::findings::is_urgent;
use crate::graph::{Drawing, Graphs, Layout, Links, TableIndex};
use crate::text;

const SAMPLES: i32 = 30;
const MAX_LISTED_NEIGHBOURS: usize = 12;
const MAX_FORMAT_CHARS: usize = 20;

#[derive(Default, Serialize)]
pub struct TableList {
    /// The catalog's tables and views, and then those that only lineage knows of.
    tables: Vec<Entry>,
    /// How many of them are in the catalog.
    pub listed: u64,
    layouts: Vec<Layout>,
    /// What each reason for an absent number means.
    advice: BTreeMap<&'static str, &'static str>,
    /// The period that the samples span, in seconds since 1970. It ends when the report was made.
    period: [i64; 2],
    #[serde(skip)]
    places: HashMap<TableName, TableIndex>,
    #[serde(skip)]
    pub size_bytes: f64,
}

#[derive(Default, Serialize)]
struct Entry {
    name: String,
    /// `view`, or a table's format.
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rows: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    files: Option<u64>,
    /// When its data last changed, in seconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    changed: Option<i64>,
    /// Why any of those are absent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    absent: Vec<Reason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    volume: Option<Volume>,
    #[serde(skip_serializing_if = "Option::is_none")]
    usd: Option<f64>,
    /// The kinds of its findings.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    findings: Vec<&'static str>,
    /// The kind of its first urgent finding.
    #[serde(skip_serializing_if = "Option::is_none")]
    urgent: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    up: Option<Neighbours>,
    #[serde(skip_serializing_if = "Option::is_none")]
    down: Option<Neighbours>,
    #[serde(skip_serializing_if = "Option::is_none")]
    graph: Option<Drawing>,
}

/// How many there are, and the first of them.
#[derive(Serialize)]
struct Neighbours(usize, Vec<TableIndex>);

/// How a table's rows went over the period, or its size if it has no count.
#[derive(Serialize)]
struct Volume {
    low: u64,
    high: u64,
    /// One character for each sample: a digit in base 36 from `low` to `high`, or a space for none.
    levels: String,
}

impl TableList {
    pub fn read(store: &Transaction<'_>, period: &Period) -> Result<Self, Error> {
        let mut list = Self {
            advice: Reason::ALL
                .iter()
                .map(|reason| (reason.label(), reason.advice()))
                .collect(),
            period: [period.start.timestamp(), period.end.timestamp()],
            ..Self::default()
        };
        for listed in store.all_objects() {
            let (name, object) = listed?;
            let place = list.place_of(&name);
            list.tables[place].kind = Some(kind(&object));
        }
        list.listed = list.tables.len() as u64;

        for record in store.all_measurements() {
            let record = record?;
            let size_bytes = store.metrics_for_estimates(&record)?.size_bytes;
            list.size_bytes += size_bytes.unwrap_or_default() as f64;
            list.add_numbers(&record, Volume::read(store, &record, period)?);
        }
        Ok(list)
    }

    /// The neighbours of each table. Those that the list lacks are added to it.
    pub fn read_links(&mut self, store: &Transaction<'_>) -> Result<Vec<Links>, Error> {
        let graph = LineageGraph::whole(store, None)?;
        let edges = graph
            .edges()
            .filter(|edge| edge.upstream != edge.downstream);
        let edges =
            edges.map(|edge| [edge.upstream, edge.downstream].map(|name| self.place_of(name)));
        let edges: Vec<_> = edges.collect();
        let mut links = vec![Links::default(); self.tables.len()];
        for [upstream, downstream] in edges {
            links[upstream].downstream.push(downstream);
            links[downstream].upstream.push(upstream);
        }
        Ok(links)
    }

    pub fn add_lineage(&mut self, links: &[Links], graphs: Graphs) {
        for ((table, links), drawing) in self.tables.iter_mut().zip(links).zip(graphs.drawings) {
            table.up = Neighbours::of(&links.upstream);
            table.down = Neighbours::of(&links.downstream);
            table.graph = drawing;
        }
        self.layouts = graphs.layouts;
    }

    pub fn add_spend(&mut self, usd_by_table: &HashMap<Arc<str>, f64>) {
        for table in &mut self.tables {
            // More digits would only make the page larger.
            table.usd = usd_by_table
                .get(&*table.name)
                .map(|usd| (usd * 1e6).ceil() / 1e6);
        }
    }

    pub fn add_findings(&mut self, findings: &[Finding]) {
        for finding in findings
            .iter()
            .unique_by(|finding| (&finding.table, finding.kind))
        {
            if let Some(place) = self.places.get(&finding.table) {
                let table = &mut self.tables[*place];
                table.findings.push(finding.kind.label());
                if is_urgent(finding.kind) {
                    table.urgent.get_or_insert(finding.kind.label());
                }
            }
        }
    }

    fn add_numbers(&mut self, record: &MeasurementRecord, volume: Option<Volume>) {
        let metrics = record.measurement.metrics;
        let reasons = record.measurement.absences.by_number().into_iter();
        let place = self.place_of(&record.table);
        let table = &mut self.tables[place];
        table.rows = metrics.row_count;
        table.bytes = metrics.size_bytes;
        table.files = metrics.file_count;
        table.changed = metrics.updated_at.map(|at| at.timestamp());
        table.absent = reasons.filter_map(|(_, reason)| reason).unique().collect();
        table.volume = volume;
    }

    fn place_of(&mut self, name: &TableName) -> TableIndex {
        if let Some(place) = self.places.get(name) {
            return *place;
        }
        self.places.insert(name.clone(), self.tables.len());
        self.tables.push(Entry {
            name: name.to_string(),
            ..Entry::default()
        });
        self.tables.len() - 1
    }
}

fn kind(object: &Object) -> String {
    let format = object.tags.iter().find(|tag| tag.name == "format");
    match (object.kind, format) {
        (ObjectKind::View, _) => "view".to_owned(),
        (ObjectKind::MaterializedView, _) => "materialized view".to_owned(),
        (ObjectKind::Table, Some(format)) => text::clipped(&format.value, MAX_FORMAT_CHARS),
        (ObjectKind::Table, None) => "table".to_owned(),
    }
}

impl Neighbours {
    fn of(all: &[TableIndex]) -> Option<Self> {
        let first = all.iter().copied().take(MAX_LISTED_NEIGHBOURS);
        (!all.is_empty()).then(|| Self(all.len(), first.collect()))
    }
}

impl Volume {
    /// `None` unless the number is known for at least two samples.
    fn read(
        store: &Transaction<'_>,
        record: &MeasurementRecord,
        period: &Period,
    ) -> Result<Option<Self>, Error> {
        let current = record.measurement.metrics;
        let number = |metrics: Metrics| match current.row_count {
            Some(_) => metrics.row_count,
            None => metrics.size_bytes,
        };
        // Going back in time, the store is asked only once the numbers in hand are too new.
        let mut held = Some((record.changed_at, current));
        let mut samples = Vec::new();
        for step in 0..SAMPLES {
            let time = period.end - (period.end - period.start) / (SAMPLES - 1) * step;
            if step > 0 && held.is_some_and(|(since, _)| since > time) {
                held = store.metrics_at(&record.table, time)?;
            }
            samples.push(held.and_then(|(_, metrics)| number(metrics)));
        }
        let itertools::MinMaxResult::MinMax(&low, &high) = samples.iter().flatten().minmax() else {
            return Ok(None);
        };
        let level = |sample: &Option<u64>| {
            let share = ((*sample)? - low) as f64 / (high - low).max(1) as f64;
            char::from_digit((share * 35.0).round() as u32, 36)
        };
        let levels = samples
            .iter()
            .rev()
            .map(|sample| level(sample).unwrap_or(' '));
        Ok(Some(Self {
            low,
            high,
            levels: levels.collect(),
        }))
    }
}
