//! The `files` destination: its rows of each kind.

use std::collections::BTreeMap;
use std::io::Read;

use athena_agent_sandbox::Lake;
use flate2::read::GzDecoder;
use itertools::Itertools;
use serde_json::Value;

use super::{Oracle, ReceivedQuery, Shape, epoch_seconds, is_during, items, source_in, text, time};
use crate::campaign::truth::{
    Affected, Change, Edges, Flows, Numbers, QueryFacts, Upstreams, downstream_of, is_within,
};
use crate::campaign::world::Due;

/// The rows of each kind, oldest first.
pub struct Archive(BTreeMap<&'static str, Vec<Value>>);

impl Archive {
    pub fn read(lake: &Lake, url: &str) -> Self {
        let read_kind = |kind: &'static str| {
            let files = lake.object_urls(&format!("{url}/{kind}/day="));
            let lines: String = files.iter().map(|file| unpacked(lake, file)).collect();
            let rows = lines
                .lines()
                .map(|row| serde_json::from_str::<Value>(row).unwrap());
            let rows = rows.sorted_by_key(|row: &Value| text(&row["archived_at"]));
            (kind, rows.collect_vec())
        };
        let kinds = ["tables", "metrics", "queries", "lineage", "changes"];
        Self(kinds.map(read_kind).into())
    }

    pub fn rows(&self, kind: &str) -> std::slice::Iter<'_, Value> {
        self.0[kind].iter()
    }

    /// What the last row of each table says.
    fn latest<T>(&self, kind: &str, read: fn(&Value) -> T) -> BTreeMap<String, T> {
        self.rows(kind).map(|row| (name(row), read(row))).collect()
    }

    fn edges(&self, source: &str) -> Edges {
        let rows = self.rows("lineage").filter(|row| row["source"] == source);
        let mut edges: BTreeMap<_, _> = rows.map(|row| (name(row), upstreams(row))).collect();
        edges.retain(|_, upstreams| !upstreams.is_empty());
        edges
    }
}

impl Oracle<'_> {
    pub fn archive_is_current(&mut self, archive: &Archive, due: &Due) {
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
        let write_edges = self.truth.write_edges();
        self.compare("write edges", &archive.edges("writes"), &write_edges);
        for (expected, affected) in &due.changes {
            let mut rows = archive.rows("changes");
            match rows.rfind(|row| change(row) == *expected) {
                None => self.fail(format!("lacks {expected:?}")),
                Some(row) if affects(row) != *affected => {
                    self.fail(format!("got {row}, which affects {affected:?}"));
                }
                Some(_) => {}
            }
        }
    }

    pub fn archive_was_never_wrong(&mut self, archive: &Archive) {
        self.destination = "the archive";
        for row in archive.rows("tables") {
            let table = name(row);
            let mut definitions = self.truth.definitions_of(&table);
            if !definitions.any(|(_, definition)| Shape::from(definition) == shape(row)) {
                self.fail(format!("got a definition that never was: {row}"));
            }
        }
        for row in archive.rows("metrics") {
            self.numbers_were_true(&name(row), numbers(row));
        }
        for row in archive.rows("queries") {
            self.query_was_true(&query(row));
        }
        let edges = [self.truth.all_view_edges(), self.truth.all_write_edges()];
        for row in archive.rows("lineage") {
            let truth = &edges[usize::from(row["source"] == "writes")];
            self.edges_were_true(&name(row), &upstreams(row), truth);
        }
        self.changes_were_true(archive, &edges);
        for kind in ["queries", "changes"] {
            let mut repeats = archive
                .rows(kind)
                .duplicates_by(|row| text(&row["fingerprint"]));
            if let Some(row) = repeats.next() {
                self.fail(format!("has a row twice: {row}"));
            }
        }
    }

    fn changes_were_true(&mut self, archive: &Archive, edges: &[Edges]) {
        let possible = self.truth.possible_changes();
        for row in archive.rows("changes") {
            let got = change(row);
            // A drop that is found from the checkpoint alone does not say what was dropped.
            let is_bare_drop = got.kind == "table_dropped" && got.before.is_none();
            let is_same = |truth: &Change| match is_bare_drop {
                true => truth.kind == got.kind && truth.table == got.table,
                false => *truth == got,
            };
            let matching = possible.iter().filter(|(truth, _)| is_same(truth));
            let periods = matching.map(|(_, period)| period).collect_vec();
            if periods.is_empty() {
                self.fail(format!("got a change that never happened: {row}"));
            } else if !periods
                .iter()
                .any(|period| is_during(time(&row["at"]), period))
            {
                self.fail(format!("got a change outside {periods:?}: {row}"));
            }
            let mut reached = downstream_of(edges, &got.table, got.column.as_deref());
            reached.retain(|_, _| got.can_affect_others());
            if !is_within(&affects(row), &reached) {
                self.fail(format!("got a change that affects only {reached:?}: {row}"));
            }
        }
    }
}

pub fn unpacked(lake: &Lake, url: &str) -> String {
    let mut content = String::new();
    let file = lake.object(url).unwrap();
    GzDecoder::new(&*file).read_to_string(&mut content).unwrap();
    content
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
    let state = |value: &Value| match row["kind"] == "view_changed" {
        true => value.as_str().map(source_in),
        false => optional_text(value),
    };
    Change {
        table: name(row),
        kind: text(&row["kind"]),
        column: optional_text(&row["column"]),
        before: state(&row["before"]),
        after: state(&row["after"]),
    }
}

fn affects(row: &Value) -> Affected {
    let with_columns = |table: &Value| {
        let columns = items(&table["columns"]).iter().map(text);
        (name(table), columns.collect())
    };
    items(&row["affects"]).iter().map(with_columns).collect()
}

fn query(row: &Value) -> ReceivedQuery {
    ReceivedQuery {
        id: text(&row["query_id"]),
        facts: QueryFacts {
            workgroup: text(&row["workgroup"]),
            status: text(&row["status"]),
            started_at: time(&row["started_at"]).unwrap_or_default(),
            finished_at: time(&row["finished_at"]).unwrap_or_default(),
            cost_usd: row["cost_usd"].as_f64(),
            scanned_bytes: row["scanned_bytes"].as_u64().unwrap_or_default(),
        },
        role: optional_text(&row["role"]),
        user: optional_text(&row["user"]),
        sent_at: time(&row["archived_at"]),
    }
}
