//! `show lineage`: a tree, a diagram, or a row for each edge.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use athena_agent_engine::Cycle;
use athena_agent_insights::{Coverage, LineageGraph, coverage, tables_called};
use athena_agent_model::{ColumnFlow, TableName, Time};
use athena_agent_store::{Error, Transaction};
use itertools::Itertools;

use super::period::{describe, moment};
use super::viewers::NoMatch;
use super::{Viewer, Viewers};
use crate::cli::{ShowFormat, Since};
use crate::config::Invalid;
use crate::output::{Cell, Sheet, hanging, printable};

const HEADERS: [&str; 4] = [
    "upstream",
    "upstream_column",
    "downstream",
    "downstream_column",
];

impl Viewers<'_> {
    pub(super) async fn lineage(&self, wanted: Option<&str>, since: Since) -> Result<()> {
        let read =
            async |viewer: &Viewer<'_>| viewer.lineage(wanted.map(str::to_owned), since).await;
        if matches!(self.format, ShowFormat::Json | ShowFormat::Csv) {
            let mut sheet = self.sheet(HEADERS)?;
            self.each(read, async |viewer, graph| {
                viewer.push_edges(&graph, &mut sheet)
            })
            .await?;
            sheet.finish()?;
            return self.print_notes(None);
        }
        let mut parts = Vec::new();
        self.each(read, async |viewer, graph| {
            let title = viewer.is_in_group.then_some(viewer.id);
            if title.is_none() || !graph.is_empty() {
                parts.push(match self.format {
                    ShowFormat::Mermaid => mermaid(&graph, title, parts.len()),
                    ShowFormat::Dot => dot(&graph, title),
                    _ => heading(title) + &tree(&graph, wanted.is_some()),
                });
            }
            Ok(())
        })
        .await?;
        crate::commands::print(match self.format {
            ShowFormat::Mermaid => format!("flowchart LR\n{}", parts.concat()),
            ShowFormat::Dot => format!(
                "digraph lineage {{\n  rankdir=LR;\n  node [shape=box];\n{}}}\n",
                parts.concat()
            ),
            _ => parts.join("\n"),
        })?;
        self.print_notes(None)
    }
}

impl Viewer<'_> {
    async fn lineage(&self, wanted: Option<String>, since: Since) -> Result<LineageGraph> {
        let cycles = [Cycle::Catalog, Cycle::QueryLogs];
        let open = self.store_opener().open(&cycles, since.since).await?;
        let since = since.since.map(|_| open.since);
        let answer = open.store.read(move |store| {
            let graph = match wanted {
                Some(wanted) => graph_around(store, &wanted, since)?,
                None => Ok(LineageGraph::whole(store, since)?),
            };
            Ok((graph, coverage(store)?))
        });
        let (graph, known) = answer.await?;
        let graph = graph?;
        let note = self.covers(&known, since) + open.refresh_hint();
        self.note(&note, &known);
        Ok(graph)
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

    fn push_edges(&self, graph: &LineageGraph, sheet: &mut Sheet) -> Result<()> {
        for edge in graph.edges() {
            for flow in edge.columns.iter().map(Some).pad_using(1, |_| None) {
                sheet.push(self.row([
                    Cell::text(edge.upstream),
                    Cell::maybe(flow, |flow| Cell::text(&flow.upstream)),
                    Cell::text(edge.downstream),
                    Cell::maybe(flow, |flow| Cell::text(&flow.downstream)),
                ]))?;
            }
        }
        Ok(())
    }
}

/// `wanted` names a table, or else a table and its column.
fn graph_around(
    store: &Transaction<'_>,
    wanted: &str,
    since: Option<Time>,
) -> Result<Result<LineageGraph>, Error> {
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
        ))
        .into()));
    }
    Ok(graphs.into_values().next().ok_or_else(|| {
        NoMatch(format!(
            "no lineage is known for `{wanted}`: write DATABASE.TABLE or DATABASE.TABLE.COLUMN, or widen `--since`. For one that was dropped, `show changes` says what it fed"
        )).into()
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

fn heading(title: Option<&str>) -> String {
    title.map_or_else(String::new, |title| format!("{}:\n", printable(title)))
}

/// The lines of one connection's graph. With a `title` it is a subgraph, whose `number` keeps its ids apart.
fn mermaid(graph: &LineageGraph, title: Option<&str>, number: usize) -> String {
    let prefix = title.map_or_else(|| "t".to_owned(), |_| format!("c{number}t"));
    let ids: BTreeMap<_, _> = graph.tables().into_iter().zip(0..).collect();
    let id = |table: &TableName| format!("{prefix}{}", ids[table]);
    let escape = |c: char| {
        if c.is_alphanumeric() || "._-/ ".contains(c) {
            c.to_string()
        } else {
            format!("#{};", u32::from(c))
        }
    };
    let label = |text: &str| format!("[\"{}\"]", text.chars().map(escape).join(""));
    let nodes = ids.keys();
    let nodes = nodes.map(|table| format!("  {}{}\n", id(table), label(&table.to_string())));
    let links = graph
        .edges()
        .map(|edge| format!("  {} --> {}\n", id(edge.upstream), id(edge.downstream)));
    let lines = nodes.chain(links).join("");
    match title {
        Some(title) => format!("subgraph c{number}{}\n{lines}end\n", label(title)),
        None => lines,
    }
}

/// The lines of one connection's graph. With a `title` it is a cluster, and its ids begin with that.
fn dot(graph: &LineageGraph, title: Option<&str>) -> String {
    let quoted = |text: &str| {
        let escaped = printable(text).replace('\\', r"\\").replace('"', "\\\"");
        format!("\"{escaped}\"")
    };
    let id = |table: &TableName| match title {
        Some(title) => quoted(&format!("{title}/{table}")),
        None => quoted(&table.to_string()),
    };
    let links = graph
        .edges()
        .map(|edge| format!("  {} -> {};\n", id(edge.upstream), id(edge.downstream)))
        .join("");
    let Some(title) = title else {
        return links;
    };
    let nodes = graph.tables().into_iter();
    let nodes =
        nodes.map(|table| format!("  {} [label={}];\n", id(table), quoted(&table.to_string())));
    format!(
        "subgraph {} {{\n  label={};\n{}{links}}}\n",
        quoted(&format!("cluster_{title}")),
        quoted(title),
        nodes.format("")
    )
}
