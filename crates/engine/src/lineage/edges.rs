//! Adds up the edges into each table, and keeps only those whose ends the catalog has.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use athena_agent_model::{ColumnFlow, Lineage, LineageSource, TableName, Time, Upstream};
use athena_agent_store::{Error, LineageRecord, Lookup, TableShape, Transaction};

use crate::collection::Collection;
use crate::privacy::ResolvedScope;

/// Whether an edge may end at the table: it is in scope, is not short-lived, and is not known to be gone.
///
/// A table that the last listing had counts until a listing loses it. Otherwise every job that drops
/// and rebuilds a table would withdraw its edges for a few minutes.
pub(super) fn is_lasting(
    store: &Transaction<'_>,
    scope: &ResolvedScope<'_>,
    name: &TableName,
) -> Result<bool, Error> {
    Ok(!name.is_short_lived() && may_exist(store, scope, name)?)
}

fn may_exist(
    store: &Transaction<'_>,
    scope: &ResolvedScope<'_>,
    name: &TableName,
) -> Result<bool, Error> {
    if !scope.is_visible(store, name)? {
        return Ok(false);
    }
    if store.is_view(name)?.is_some() || !scope.policy.reads_catalog(name.catalog()) {
        return Ok(true);
    }
    Ok(match store.looked_up_table(name)? {
        Some(known) => known.answer != Lookup::Missing,
        None => store.database(name.parent())?.unreadable_since.is_some(),
    })
}

/// Works out the edges of up to `limit` stale tables from their writes since `cutoff`. Tells whether
/// there may be more.
pub(super) fn stale_tables(
    collection: &Collection,
    store: &mut Transaction<'_>,
    cutoff: Time,
    limit: u32,
) -> Result<bool, Error> {
    let scope = ResolvedScope::load(store, collection.policy())?;
    let stale = store.take_stale_lineage(limit)?;
    for downstream in &stale {
        // When each edge was last seen: between two tables, and between two of their columns.
        let mut last_seen: BTreeMap<TableName, (Time, BTreeMap<ColumnFlow, Time>)> =
            BTreeMap::new();
        for (origins, at) in store.origins_of(downstream, cutoff)? {
            for upstream in origins.upstreams {
                let (table_seen, flows) = last_seen.entry(upstream.table).or_default();
                *table_seen = at.max(*table_seen);
                for flow in upstream.columns {
                    let flow_seen = flows.entry(flow).or_default();
                    *flow_seen = at.max(*flow_seen);
                }
            }
        }
        last_seen.remove(downstream);
        let oldest_at = last_seen
            .values()
            .flat_map(|(at, flows)| flows.values().chain([at]))
            .min()
            .copied();
        let upstream =
            |(table, (_, flows)): (TableName, (Time, BTreeMap<ColumnFlow, Time>))| Upstream {
                table,
                columns: flows.into_keys().collect(),
            };
        let lineage = Lineage {
            downstream: downstream.clone(),
            upstreams: last_seen.into_iter().map(upstream).collect(),
        };
        put_edges(
            store,
            &scope,
            LineageSource::History,
            lineage,
            oldest_at,
            collection.now(),
        )?;
    }
    Ok(!stale.is_empty())
}

/// Stores the edges into one table, less those that end at a table or column that the catalog lacks.
pub(crate) fn put_edges(
    store: &mut Transaction<'_>,
    scope: &ResolvedScope<'_>,
    source: LineageSource,
    lineage: Lineage,
    oldest_at: Option<Time>,
    now: Time,
) -> Result<(), Error> {
    let Lineage {
        downstream,
        upstreams,
    } = lineage;
    if !scope.is_visible(store, &downstream)? {
        return Ok(());
    }
    let mut views = BTreeSet::new();
    let mut columns_of = |store: &Transaction<'_>, name: &TableName| {
        let shapes = known_shapes(store, name)?;
        if shapes.last().is_some_and(|latest| latest.is_view) {
            views.insert(name.clone());
        }
        Ok::<_, Error>(ColumnNames::of(&shapes))
    };
    let downstream_columns = columns_of(store, &downstream)?;
    let mut kept = Vec::new();
    for mut upstream in upstreams {
        if may_exist(store, scope, &upstream.table)? {
            let upstream_columns = columns_of(store, &upstream.table)?;
            upstream.columns.retain(|flow| {
                upstream_columns.may_have(&flow.upstream)
                    && downstream_columns.may_have(&flow.downstream)
            });
            kept.push(upstream);
        }
    }
    let oldest_at = oldest_at.filter(|_| !kept.is_empty());
    let record = LineageRecord {
        source,
        lineage: Lineage {
            downstream,
            upstreams: kept,
        },
        views,
        changed_at: now,
    };
    store.put_lineage(&record, oldest_at)
}

/// A table's shape in the last listing, and then in a lookup since.
///
/// A column that the listing had counts until a listing loses it, as only a listing records a change,
/// and it needs the column's edges to say what that affects.
fn known_shapes(store: &Transaction<'_>, name: &TableName) -> Result<Vec<TableShape>, Error> {
    let mut shapes = Vec::from_iter(store.listed_shape(name)?);
    if let Some(Lookup::Found(shape)) = store.looked_up_table(name)?.map(|known| known.answer) {
        shapes.push(shape);
    }
    Ok(shapes)
}

/// A table's column names. It is empty where they are not known.
struct ColumnNames(HashSet<String>);

impl ColumnNames {
    fn of(shapes: &[TableShape]) -> Self {
        let columns = shapes.iter().flat_map(|shape| shape.columns.iter());
        Self(columns.map(|column| column.name.clone()).collect())
    }

    fn may_have(&self, name: &str) -> bool {
        self.0.is_empty() || self.0.contains(name)
    }
}
