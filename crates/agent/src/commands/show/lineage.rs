//! `show lineage`: a tree, a diagram, or a row for each edge.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use anyhow::Result;
use athena_agent_engine::Cycle;
use athena_agent_model::{ColumnFlow, Lineage, LineageSource, TableName};
use itertools::Itertools;

use super::Viewer;
use crate::cli::{ShowFormat, Since};
use crate::config::Invalid;
use crate::output::{Cell, Sheet, printable};

/// Column flows by downstream table, then by upstream table.
#[derive(Default)]
struct Graph(BTreeMap<TableName, BTreeMap<TableName, BTreeSet<ColumnFlow>>>);

impl Viewer<'_> {
    pub(super) async fn lineage(&self, table: Option<&str>, since: Since) -> Result<()> {
        let mut graph = self.graph(since).await?;
        let focus = table.map(|table| graph.find(table)).transpose()?;
        if let Some(focus) = &focus {
            graph.keep_around(focus);
        }
        let text = match self.format {
            ShowFormat::Table => graph.tree(focus.is_some()),
            ShowFormat::Mermaid => graph.mermaid(),
            ShowFormat::Dot => graph.dot(),
            ShowFormat::Json | ShowFormat::Csv => return self.edge_rows(&graph),
        };
        crate::commands::print(text).map(drop)
    }

    async fn graph(&self, since: Since) -> Result<Graph> {
        let cycles = [Cycle::Catalog, Cycle::QueryLogs];
        let open = self.store_opener().open(&cycles, since.since).await?;
        let graph = open.store.read(|store| {
            let mut graph = Graph::default();
            for source in [LineageSource::Views, LineageSource::History] {
                let mut page = store.lineage_by_name(source, None)?;
                while let Some(last) = page.last().map(|record| record.lineage.downstream.clone()) {
                    page.into_iter()
                        .for_each(|record| graph.add(record.lineage));
                    page = store.lineage_by_name(source, Some(&last))?;
                }
            }
            Ok(graph)
        });
        Ok(graph.await?)
    }

    fn edge_rows(&self, graph: &Graph) -> Result<()> {
        let mut sheet = Sheet::new(
            self.rows_format()?,
            [
                "upstream",
                "upstream_column",
                "downstream",
                "downstream_column",
            ],
        )?;
        for (upstream, downstream, flows) in graph.edges() {
            for flow in flows.iter().map(Some).pad_using(1, |_| None) {
                let (from, to) = flow.map(|flow| (&flow.upstream, &flow.downstream)).unzip();
                sheet.push(vec![
                    Cell::text(upstream),
                    Cell::maybe(from, Cell::text),
                    Cell::text(downstream),
                    Cell::maybe(to, Cell::text),
                ])?;
            }
        }
        Ok(sheet.finish()?)
    }
}

impl Graph {
    fn add(&mut self, lineage: Lineage) {
        for upstream in lineage.upstreams {
            let feeds = self.0.entry(lineage.downstream.clone()).or_default();
            feeds
                .entry(upstream.table)
                .or_default()
                .extend(upstream.columns);
        }
    }

    fn edges(&self) -> impl Iterator<Item = (&TableName, &TableName, &BTreeSet<ColumnFlow>)> {
        self.0.iter().flat_map(|(downstream, feeds)| {
            feeds
                .iter()
                .map(move |(upstream, flows)| (upstream, downstream, flows))
        })
    }

    fn tables(&self) -> BTreeSet<&TableName> {
        self.edges()
            .flat_map(|(upstream, downstream, _)| [upstream, downstream])
            .collect()
    }

    fn find(&self, wanted: &str) -> Result<TableName, Invalid> {
        let lower = wanted.to_lowercase();
        let is_it = |name: &&TableName| {
            name.to_string() == lower
                || name.table() == lower
                || format!("{}.{name}", name.catalog()) == lower
        };
        self.tables()
            .into_iter()
            .filter(is_it)
            .exactly_one()
            .cloned()
            .map_err(|mut others| match others.join(", ") {
                others if others.is_empty() => Invalid(format!(
                    "no lineage is known for `{wanted}`: write DATABASE.TABLE, or widen `--since`"
                )),
                others => Invalid(format!("`{wanted}` could be any of {others}: name one")),
            })
    }

    /// Keeps what feeds `focus` and what it feeds, at any distance.
    fn keep_around(&mut self, focus: &TableName) {
        let reach = |links: Vec<(&TableName, &TableName)>| {
            let links = links.into_iter().into_group_map();
            let (mut reached, mut frontier) = (BTreeSet::new(), vec![focus]);
            while let Some(table) = frontier.pop() {
                if reached.insert(table.clone()) {
                    frontier.extend(links.get(table).into_iter().flatten());
                }
            }
            reached
        };
        let above = reach(
            self.edges()
                .map(|(upstream, downstream, _)| (downstream, upstream))
                .collect(),
        );
        let below = reach(
            self.edges()
                .map(|(upstream, downstream, _)| (upstream, downstream))
                .collect(),
        );
        for (downstream, feeds) in &mut self.0 {
            feeds.retain(|upstream, _| above.contains(downstream) || below.contains(upstream));
        }
        self.0.retain(|_, feeds| !feeds.is_empty());
    }

    /// Each table that feeds no other, above what feeds it. A table is unfolded once.
    fn tree(&self, with_columns: bool) -> String {
        let feeders: BTreeSet<_> = self.edges().map(|(upstream, ..)| upstream).collect();
        // A cycle has no such table, so the others follow.
        let roots = self.0.keys().sorted_by_key(|table| feeders.contains(table));
        let (mut text, mut unfolded) = (String::new(), BTreeSet::new());
        for root in roots {
            if unfolded.contains(root) {
                continue;
            }
            let mut pending = vec![(root, String::new(), String::new(), None)];
            while let Some((table, branch, indent, flows)) = pending.pop() {
                let is_repeat = self.0.contains_key(table) && !unfolded.insert(table);
                let columns = flows
                    .filter(|_| with_columns)
                    .map(describe)
                    .unwrap_or_default();
                let line = format!(
                    "{branch}{table}{}{columns}",
                    if is_repeat { " (see above)" } else { "" }
                );
                _ = writeln!(text, "{}", printable(&line));
                for (from_last, (upstream, flows)) in self
                    .0
                    .get(table)
                    .filter(|_| !is_repeat)
                    .into_iter()
                    .flatten()
                    .rev()
                    .enumerate()
                {
                    let (fork, stem) = if from_last == 0 {
                        ("└── ", "    ")
                    } else {
                        ("├── ", "│   ")
                    };
                    pending.push((
                        upstream,
                        format!("{indent}{fork}"),
                        format!("{indent}{stem}"),
                        Some(flows),
                    ));
                }
            }
        }
        text
    }

    fn mermaid(&self) -> String {
        let ids: BTreeMap<_, _> = self.tables().into_iter().zip(0..).collect();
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
        let links = self.edges().map(|(upstream, downstream, _)| {
            format!("  t{} --> t{}\n", ids[upstream], ids[downstream])
        });
        format!("flowchart LR\n{}", nodes.chain(links).join(""))
    }

    fn dot(&self) -> String {
        let id = |table: &TableName| {
            printable(&table.to_string())
                .replace('\\', r"\\")
                .replace('"', "\\\"")
        };
        let links = self.edges().map(|(upstream, downstream, _)| {
            format!("  \"{}\" -> \"{}\";\n", id(upstream), id(downstream))
        });
        format!(
            "digraph lineage {{\n  rankdir=LR;\n  node [shape=box];\n{}}}\n",
            links.format("")
        )
    }
}

fn describe(flows: &BTreeSet<ColumnFlow>) -> String {
    let one = |ColumnFlow {
                   upstream,
                   downstream,
               }: &ColumnFlow| {
        if upstream == downstream {
            upstream.clone()
        } else {
            format!("{upstream} → {downstream}")
        }
    };
    if flows.is_empty() {
        String::new()
    } else {
        format!(": {}", flows.iter().map(one).join(", "))
    }
}
