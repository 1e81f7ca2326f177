//! The edges that views and writes have made.

use std::collections::{BTreeMap, BTreeSet};

use super::{Affected, Definition, Truth};

/// Pairs of a source's column and the column that it feeds.
pub type Flows = BTreeSet<(String, String)>;
/// What feeds one table, by source.
pub type Upstreams = BTreeMap<String, Flows>;
/// What feeds each table.
pub type Edges = BTreeMap<String, Upstreams>;

#[derive(Clone, Debug)]
pub struct Write {
    pub target: String,
    pub upstreams: Upstreams,
}

impl Definition {
    /// What feeds it, if it is a view.
    pub fn upstreams(&self) -> Option<Upstreams> {
        let columns = self.columns.iter();
        let flows = columns.map(|(column, _)| (column.clone(), column.clone()));
        Some([(self.view_of.clone()?, flows.collect())].into())
    }
}

impl Truth {
    /// What feeds each view that exists now.
    pub fn view_edges(&self) -> Edges {
        let definitions = self.definitions();
        definitions
            .filter_map(|(name, view)| Some((name.clone(), view.upstreams()?)))
            .collect()
    }

    /// What has fed each view at any time.
    pub fn all_view_edges(&self) -> Edges {
        let mut edges = Edges::new();
        for (name, history) in &self.tables {
            let definitions = history.all_definitions();
            for upstreams in definitions.filter_map(|(_, view)| view.upstreams()) {
                add(&mut edges, name, &upstreams);
            }
        }
        edges
    }

    /// The edges of successful writes, from the tables and columns that still exist.
    pub fn write_edges(&self) -> Edges {
        let mut edges = Edges::new();
        let successes = self.queries.values().filter(|query| query.has_succeeded());
        for write in successes.filter_map(|query| query.write.as_ref()) {
            let mut upstreams = write.upstreams.clone();
            upstreams.retain(|source, flows| {
                let Some(definition) = self.tables[source].definition() else {
                    return false;
                };
                flows.retain(|(from, _)| definition.columns.iter().any(|(name, _)| name == from));
                true
            });
            add(&mut edges, &write.target, &upstreams);
        }
        edges
    }

    /// The edges of all successful writes, both through their staging tables and past them.
    pub fn all_write_edges(&self) -> Edges {
        let mut edges = Edges::new();
        for query in self.queries.values().filter(|query| query.has_succeeded()) {
            for write in query.write.iter().chain(&query.staging_write) {
                add(&mut edges, &write.target, &write.upstreams);
            }
        }
        edges
    }
}

fn add(edges: &mut Edges, target: &str, upstreams: &Upstreams) {
    for (source, flows) in upstreams {
        let known = edges.entry(target.to_owned()).or_default();
        let known_flows = known.entry(source.clone()).or_default();
        known_flows.extend(flows.iter().cloned());
    }
}

/// Whether `whole` has each table of `part`, with each of its flows or columns.
pub fn is_within<T: Ord>(
    part: &BTreeMap<String, BTreeSet<T>>,
    whole: &BTreeMap<String, BTreeSet<T>>,
) -> bool {
    let mut tables = part.iter();
    tables.all(|(name, items)| whole.get(name).is_some_and(|all| items.is_subset(all)))
}

/// The tables that `table` feeds, at any distance. With a `column`, the columns that it feeds.
pub fn downstream_of(graphs: &[Edges], table: &str, column: Option<&str>) -> Affected {
    let mut affected = Affected::new();
    let mut pending = vec![(table, column)];
    while let Some((source, column)) = pending.pop() {
        for (target, upstreams) in graphs.iter().flatten() {
            let Some(flows) = upstreams.get(source) else {
                continue;
            };
            if column.is_none() && affected.insert(target.clone(), [].into()).is_none() {
                pending.push((target, None));
            }
            for (_, fed) in flows.iter().filter(|(from, _)| Some(&**from) == column) {
                let columns = affected.entry(target.clone()).or_default();
                if columns.insert(fed.clone()) {
                    pending.push((target, Some(fed)));
                }
            }
        }
    }
    affected
}
