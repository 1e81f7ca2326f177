//! The graph of what feeds what: all of it, or the part around one table or column.

use std::collections::{BTreeMap, BTreeSet};

use athena_agent_model::{ColumnFlow, LineageSource, TableName, Time};
use athena_agent_store::{Error, LineageRecord, Transaction};

const SOURCES: [LineageSource; 2] = [LineageSource::Views, LineageSource::History];

/// The edges that have not expired, from views and from history together.
///
/// Where a constructor is given `since`, an edge from history counts only if a write has shown it since then.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LineageGraph {
    /// Column flows by downstream table, then by upstream table.
    flows: BTreeMap<TableName, BTreeMap<TableName, BTreeSet<ColumnFlow>>>,
}

/// One table that feeds another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Edge<'a> {
    /// The table read.
    pub upstream: &'a TableName,
    /// The table or view that is fed.
    pub downstream: &'a TableName,
    /// Empty where it only filters, or where its columns could not be traced.
    pub columns: &'a BTreeSet<ColumnFlow>,
}

#[derive(Clone, Copy)]
enum Direction {
    Upstream,
    Downstream,
}

impl LineageGraph {
    /// Every edge.
    pub fn whole(store: &Transaction<'_>, since: Option<Time>) -> Result<Self, Error> {
        let mut graph = Self::default();
        for source in SOURCES {
            for record in store.all_lineage(source) {
                graph.add_record(written_since(store, record?, since)?);
            }
        }
        Ok(graph)
    }

    /// What feeds `table` and what it feeds, at any distance.
    pub fn around(
        store: &Transaction<'_>,
        table: &TableName,
        since: Option<Time>,
    ) -> Result<Self, Error> {
        let mut graph = Self::default();
        for direction in [Direction::Upstream, Direction::Downstream] {
            let mut reached = BTreeSet::from([table.clone()]);
            let mut pending = vec![table.clone()];
            while let Some(table) = pending.pop() {
                for edge in Self::next_to(store, &table, direction, since)?.edges() {
                    graph.add(edge, edge.columns.iter().cloned());
                    let next = direction.far_table(edge);
                    pending.extend(reached.insert(next.clone()).then(|| next.clone()));
                }
            }
        }
        Ok(graph)
    }

    /// What feeds one column and what it feeds, at any distance.
    pub fn around_column(
        store: &Transaction<'_>,
        table: &TableName,
        column: &str,
        since: Option<Time>,
    ) -> Result<Self, Error> {
        let mut graph = Self::default();
        let start = BTreeMap::from([(table.clone(), BTreeSet::from([column.to_lowercase()]))]);
        for direction in [Direction::Upstream, Direction::Downstream] {
            let mut reached = start.clone();
            let mut pending = start.clone();
            while let Some((table, columns)) = pending.pop_first() {
                for edge in Self::next_to(store, &table, direction, since)?.edges() {
                    let next = direction.far_table(edge);
                    for flow in edge.columns {
                        let (near, far) = direction.near_and_far_column(flow);
                        if !columns.contains(near) {
                            continue;
                        }
                        graph.add(edge, [flow.clone()]);
                        if reached.entry(next.clone()).or_default().insert(far.clone()) {
                            pending.entry(next.clone()).or_default().insert(far.clone());
                        }
                    }
                }
            }
        }
        Ok(graph)
    }

    /// Every edge, by downstream table and then by upstream table.
    pub fn edges(&self) -> impl Iterator<Item = Edge<'_>> {
        self.flows.keys().flat_map(|table| self.edges_into(table))
    }

    /// The edges into one table, by upstream table.
    pub fn edges_into<'a>(
        &'a self,
        table: &TableName,
    ) -> impl DoubleEndedIterator<Item = Edge<'a>> + use<'a> {
        let found = self.flows.get_key_value(table).into_iter();
        found.flat_map(|(downstream, upstreams)| {
            upstreams.iter().map(move |(upstream, columns)| Edge {
                upstream,
                downstream,
                columns,
            })
        })
    }

    /// The tables at either end of an edge.
    pub fn tables(&self) -> BTreeSet<&TableName> {
        self.edges()
            .flat_map(|edge| [edge.upstream, edge.downstream])
            .collect()
    }

    /// Whether it has no edge.
    pub fn is_empty(&self) -> bool {
        self.flows.is_empty()
    }

    /// The edges that lead one step from `table`.
    fn next_to(
        store: &Transaction<'_>,
        table: &TableName,
        direction: Direction,
        since: Option<Time>,
    ) -> Result<Self, Error> {
        let mut graph = Self::default();
        match direction {
            Direction::Upstream => {
                for source in SOURCES {
                    if let Some(record) = store.lineage_of(source, table)? {
                        graph.add_record(written_since(store, record, since)?);
                    }
                }
            }
            Direction::Downstream => {
                for mut record in store.lineage_from(table)? {
                    record.lineage.upstreams.retain(|edge| edge.table == *table);
                    graph.add_record(written_since(store, record, since)?);
                }
            }
        }
        Ok(graph)
    }

    fn add_record(&mut self, record: LineageRecord) {
        let downstream = record.lineage.downstream;
        // A write into what is now a view went into the table that the view replaced.
        if record.source == LineageSource::History && record.views.contains(&downstream) {
            return;
        }
        for upstream in record.lineage.upstreams {
            let upstreams = self.flows.entry(downstream.clone()).or_default();
            let flows = upstreams.entry(upstream.table).or_default();
            flows.extend(upstream.columns);
        }
    }

    fn add(&mut self, edge: Edge<'_>, flows: impl IntoIterator<Item = ColumnFlow>) {
        let upstreams = self.flows.entry(edge.downstream.clone()).or_default();
        upstreams
            .entry(edge.upstream.clone())
            .or_default()
            .extend(flows);
    }
}

/// Keeps those edges of a record from history that a write has shown from `since` on.
fn written_since(
    store: &Transaction<'_>,
    mut record: LineageRecord,
    since: Option<Time>,
) -> Result<LineageRecord, Error> {
    let Some(since) = since.filter(|_| record.source == LineageSource::History) else {
        return Ok(record);
    };
    let mut shown = BTreeMap::<_, BTreeSet<_>>::new();
    for (origins, _) in store.origins_of(&record.lineage.downstream, since)? {
        for upstream in origins.upstreams {
            shown
                .entry(upstream.table)
                .or_default()
                .extend(upstream.columns);
        }
    }
    record.lineage.upstreams.retain_mut(|upstream| {
        let flows = shown.get(&upstream.table);
        upstream
            .columns
            .retain(|flow| flows.is_some_and(|flows| flows.contains(flow)));
        flows.is_some()
    });
    Ok(record)
}

impl Direction {
    fn far_table(self, edge: Edge<'_>) -> &TableName {
        match self {
            Self::Upstream => edge.upstream,
            Self::Downstream => edge.downstream,
        }
    }

    fn near_and_far_column(self, flow: &ColumnFlow) -> (&String, &String) {
        match self {
            Self::Upstream => (&flow.downstream, &flow.upstream),
            Self::Downstream => (&flow.upstream, &flow.downstream),
        }
    }
}
