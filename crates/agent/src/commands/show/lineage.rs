//! `show lineage`: a tree, a diagram, or a row for each edge.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use athena_agent_engine::Cycle;
use athena_agent_insights::{Coverage, LineageGraph, coverage, tables_called};
use athena_agent_model::{ColumnFlow, TableName, Time};
use athena_agent_store::{Error, Transaction};
use itertools::Itertools;

use super::Viewer;
use super::period::{describe, moment};
use crate::cli::{ShowFormat, Since};
use crate::config::Invalid;
use crate::output::{Cell, Sheet, hanging, printable};

impl Viewer<'_> {
    pub(super) async fn lineage(&self, wanted: Option<String>, since: Since) -> Result<()> {
        let cycles = [Cycle::Catalog, Cycle::QueryLogs];
        let open = self.store_opener().open(&cycles, since.since).await?;
        let since = since.since.map(|_| open.since);
        let has_focus = wanted.is_some();
        let answer = open.store.read(move |store| {
            let graph = match wanted {
                Some(wanted) => graph_around(store, &wanted, since)?,
                None => Ok(LineageGraph::whole(store, since)?),
            };
            Ok((graph, coverage(store)?))
        });
        let (graph, known) = answer.await?;
        let graph = graph?;
        match self.format {
            ShowFormat::Table => _ = crate::commands::print(tree(&graph, has_focus))?,
            ShowFormat::Mermaid => _ = crate::commands::print(mermaid(&graph))?,
            ShowFormat::Dot => _ = crate::commands::print(dot(&graph))?,
            ShowFormat::Json | ShowFormat::Csv => self.edge_rows(&graph)?,
        }
        let note = self.covers(&known, since) + open.refresh_hint();
        self.note(&note, &known)
    }

    fn covers(&self, known: &Coverage, since: Option<Time>) -> String {
        let views = match &known.changes {
            Some(watched) => format!("views as of {}", moment(watched.end)),
            None => "no views yet".to_owned(),
        };
        let expiry = self.config.query_logs.lineage_expiry.delta();
        let unexpired = known.queries.as_ref().map(|read| read.end - expiry);
        let start = unexpired.max(since).unwrap_or(Time::MIN_UTC);
        let writes = match known.complete_part(&(start..Time::MAX_UTC)) {
            Some(period) => format!("writes from {}", describe(&period)),
            None => "no complete period of writes".to_owned(),
        };
        format!("Covers {views}, and {writes}.")
    }

    fn edge_rows(&self, graph: &LineageGraph) -> Result<()> {
        let headers = [
            "upstream",
            "upstream_column",
            "downstream",
            "downstream_column",
        ];
        let mut sheet = Sheet::new(self.rows_format()?, headers)?;
        for edge in graph.edges() {
            for flow in edge.columns.iter().map(Some).pad_using(1, |_| None) {
                sheet.push(vec![
                    Cell::text(edge.upstream),
                    Cell::maybe(flow, |flow| Cell::text(&flow.upstream)),
                    Cell::text(edge.downstream),
                    Cell::maybe(flow, |flow| Cell::text(&flow.downstream)),
                ])?;
            }
        }
        Ok(sheet.finish()?)
    }
}

/// `wanted` names a table, or else a table and its column.
fn graph_around(
    store: &Transaction<'_>,
    wanted: &str,
    since: Option<Time>,
) -> Result<Result<LineageGraph, Invalid>, Error> {
    let mut tables = tables_called(store, wanted)?;
    let mut column = None;
    if let Some((table, name)) = wanted.rsplit_once('.').filter(|_| tables.is_empty()) {
        tables = tables_called(store, table)?;
        column = Some(name);
    }
    let mut graphs = BTreeMap::new();
    for table in tables {
        let graph = match column {
            Some(column) => LineageGraph::around_column(store, &table, column, since)?,
            None => LineageGraph::around(store, &table, since)?,
        };
        graphs.extend((!graph.is_empty()).then_some((table, graph)));
    }
    if graphs.len() > 1 {
        let names = graphs.keys().join(", ");
        return Ok(Err(Invalid(format!(
            "`{wanted}` could be any of {names}: name one"
        ))));
    }
    Ok(graphs.into_values().next().ok_or_else(|| {
        Invalid(format!(
            "no lineage is known for `{wanted}`: write DATABASE.TABLE or DATABASE.TABLE.COLUMN, or widen `--since`. For one that was dropped, `show changes` says what it fed"
        ))
    }))
}

/// A line of the tree that is still to be written.
struct Branch<'a> {
    table: &'a TableName,
    columns: Option<&'a BTreeSet<ColumnFlow>>,
    /// What goes before its name.
    fork: String,
    /// What goes before the lines below it.
    stem: String,
}

/// Each table that feeds no other, above what feeds it. A table is unfolded once.
fn tree(graph: &LineageGraph, with_columns: bool) -> String {
    let feeders: BTreeSet<_> = graph.edges().map(|edge| edge.upstream).collect();
    let fed = graph.edges().map(|edge| edge.downstream).dedup();
    let mut text = String::new();
    let mut unfolded = BTreeSet::new();
    // A cycle has no table that feeds no other, so the others follow.
    for root in fed.sorted_by_key(|table| feeders.contains(table)) {
        if unfolded.contains(root) {
            continue;
        }
        let mut pending = vec![Branch {
            table: root,
            columns: None,
            fork: String::new(),
            stem: String::new(),
        }];
        while let Some(branch) = pending.pop() {
            let edges: Vec<_> = graph.edges_into(branch.table).collect();
            let is_repeat = !edges.is_empty() && !unfolded.insert(branch.table);
            let line = format!(
                "{}{}{}",
                branch.table,
                if is_repeat { " (see above)" } else { "" },
                branch
                    .columns
                    .filter(|_| with_columns)
                    .map(flows)
                    .unwrap_or_default(),
            );
            let rest = if is_repeat || edges.is_empty() {
                "    "
            } else {
                "│   "
            };
            text += &hanging(&line, &branch.fork, &format!("{}{rest}", branch.stem));
            text.push('\n');
            for (from_last, edge) in edges.iter().rev().enumerate().filter(|_| !is_repeat) {
                let (fork, stem) = if from_last == 0 {
                    ("└── ", "    ")
                } else {
                    ("├── ", "│   ")
                };
                pending.push(Branch {
                    table: edge.upstream,
                    columns: Some(edge.columns),
                    fork: format!("{}{fork}", branch.stem),
                    stem: format!("{}{stem}", branch.stem),
                });
            }
        }
    }
    text
}

fn flows(flows: &BTreeSet<ColumnFlow>) -> String {
    let one = |flow: &ColumnFlow| match flow.upstream == flow.downstream {
        true => flow.upstream.clone(),
        false => format!("{} → {}", flow.upstream, flow.downstream),
    };
    if flows.is_empty() {
        String::new()
    } else {
        format!(": {}", flows.iter().map(one).join(", "))
    }
}

fn mermaid(graph: &LineageGraph) -> String {
    let ids: BTreeMap<_, _> = graph.tables().into_iter().zip(0..).collect();
    let escape = |c: char| {
        if c.is_alphanumeric() || "._-/ ".contains(c) {
            c.to_string()
        } else {
            format!("#{};", u32::from(c))
        }
    };
    let nodes = ids.iter().map(|(table, id)| {
        format!(
            "  t{id}[\"{}\"]\n",
            table.to_string().chars().map(escape).join("")
        )
    });
    let links = graph
        .edges()
        .map(|edge| format!("  t{} --> t{}\n", ids[edge.upstream], ids[edge.downstream]));
    format!("flowchart LR\n{}", nodes.chain(links).join(""))
}

fn dot(graph: &LineageGraph) -> String {
    let id = |table: &TableName| {
        printable(&table.to_string())
            .replace('\\', r"\\")
            .replace('"', "\\\"")
    };
    let links = graph.edges().map(|edge| {
        format!(
            "  \"{}\" -> \"{}\";\n",
            id(edge.upstream),
            id(edge.downstream)
        )
    });
    format!(
        "digraph lineage {{\n  rankdir=LR;\n  node [shape=box];\n{}}}\n",
        links.format("")
    )
}
