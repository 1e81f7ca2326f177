//! The `files` destination: its rows of each kind.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use athena_agent_sandbox::Lake;
use flate2::read::GzDecoder;
use itertools::Itertools;
use serde_json::Value;

use super::{Oracle, ReceivedQuery, Shape, epoch_seconds, items, source_in, text};
use crate::campaign::scenario::ARCHIVE;
use crate::campaign::truth::{Change, Flows, Numbers, QueryFacts, Upstreams};

/// The rows of each kind, oldest first.
pub struct Archive(BTreeMap<&'static str, Vec<Value>>);

impl Archive {
    pub fn read(lake: &Lake) -> Self {
        let read_kind = |kind: &'static str| {
            let mut lines = String::new();
            for url in lake.object_urls(&format!("{ARCHIVE}/{kind}/day=")) {
                let file = lake.object(&url).unwrap();
                GzDecoder::new(&*file).read_to_string(&mut lines).unwrap();
            }
            let rows = lines
                .lines()
                .map(|row| serde_json::from_str::<Value>(row).unwrap());
            let rows = rows.sorted_by_key(|row: &Value| text(&row["archived_at"]));
            (kind, rows.collect_vec())
        };
        let kinds = ["tables", "metrics", "queries", "lineage", "changes"];
        Self(kinds.map(read_kind).into())
    }

    pub fn all_rows(&self) -> impl Iterator<Item = &Value> {
        self.0.values().flatten()
    }

    pub fn rows(&self, kind: &str) -> std::slice::Iter<'_, Value> {
        self.0[kind].iter()
    }

    /// What the last row of each table says.
    fn latest<T>(&self, kind: &str, read: fn(&Value) -> T) -> BTreeMap<String, T> {
        self.rows(kind).map(|row| (name(row), read(row))).collect()
    }

    fn edges(&self, source: &str) -> BTreeMap<String, Upstreams> {
        let rows = self.rows("lineage").filter(|row| row["source"] == source);
        let mut edges: BTreeMap<_, _> = rows.map(|row| (name(row), upstreams(row))).collect();
        edges.retain(|_, upstreams| !upstreams.is_empty());
        edges
    }
}

impl Oracle<'_> {
    pub fn archive_is_current(&mut self, archive: &Archive, due_changes: &BTreeSet<Change>) {
        self.destination = "the archive";
        let true_shapes = self.true_shapes();
        // A dropped table keeps its rows.
        let mut shapes = archive.latest("tables", shape);
        shapes.retain(|name, _| true_shapes.contains_key(name));
        self.compare("definition", &shapes, &true_shapes);
        self.numbers_are_current(archive.latest("metrics", numbers), true);
        let ids = archive.rows("queries").map(|row| text(&row["query_id"]));
        self.has_every_query(&ids.collect());
        let view_edges = self.truth.view_edges();
        self.compare("view edges", &archive.edges("view"), &view_edges);
        self.compare("write edges", &archive.edges("writes"), &self.truth.writes);
        let changes: BTreeSet<_> = archive.rows("changes").map(change).collect();
        for missing in due_changes.difference(&changes) {
            self.fail(format!("lacks the change {missing:?}"));
        }
    }

    pub fn archive_was_never_wrong(&mut self, archive: &Archive) {
        self.destination = "the archive";
        for row in archive.rows("tables") {
            let history = self.truth.tables.get(&name(row)).into_iter();
            let mut definitions = history.flat_map(|history| &history.definitions).flatten();
            if !definitions.any(|definition| Shape::from(definition) == shape(row)) {
                self.fail(format!("got a definition that never was: {row}"));
            }
        }
        for row in archive.rows("metrics") {
            self.numbers_were_true(&name(row), numbers(row));
        }
        for row in archive.rows("queries") {
            self.query_was_true(&query(row));
        }
        let possible_changes = self.truth.possible_changes();
        for row in archive.rows("changes") {
            if !possible_changes.contains(&change(row)) {
                self.fail(format!("got a change that never happened: {row}"));
            }
        }
        for kind in ["queries", "changes"] {
            let mut repeats = archive
                .rows(kind)
                .duplicates_by(|row| text(&row["fingerprint"]));
            if let Some(row) = repeats.next() {
                self.fail(format!("has a row twice: {row}"));
            }
        }
    }
}

fn name(row: &Value) -> String {
    format!("{}.{}", text(&row["database"]), text(&row["table"]))
}

fn optional_text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

fn shape(row: &Value) -> Shape {
    let column = |column: &Value| (text(&column["name"]), text(&column["type"]));
    Shape {
        columns: items(&row["columns"]).iter().map(column).collect(),
        partition_key: optional_text(&row["partitioned_by"]),
        view_of: (row["kind"] == "view").then(|| source_in(&text(&row["sql"]))),
    }
}

fn numbers(row: &Value) -> Numbers {
    Numbers {
        rows: row["row_count"].as_u64(),
        bytes: row["size_bytes"].as_u64(),
        files: row["file_count"].as_u64(),
        updated_at: epoch_seconds(&row["updated_at"]),
    }
}

fn upstreams(row: &Value) -> Upstreams {
    let flow = |flow: &Value| (text(&flow["upstream"]), text(&flow["downstream"]));
    let with_flows = |upstream: &Value| {
        let flows = items(&upstream["columns"]).iter().map(flow);
        (name(upstream), flows.collect::<Flows>())
    };
    items(&row["upstreams"]).iter().map(with_flows).collect()
}

fn change(row: &Value) -> Change {
    (text(&row["kind"]), name(row), optional_text(&row["column"]))
}

fn query(row: &Value) -> ReceivedQuery {
    ReceivedQuery {
        id: text(&row["query_id"]),
        facts: QueryFacts {
            workgroup: text(&row["workgroup"]),
            status: text(&row["status"]),
            started_at: epoch_seconds(&row["started_at"]).unwrap_or_default(),
            scanned_bytes: row["scanned_bytes"].as_u64().unwrap_or_default(),
        },
        role: optional_text(&row["role"]),
        user: optional_text(&row["user"]),
    }
}
