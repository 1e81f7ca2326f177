//! Works out which lasting tables the rows of one write came from, and which one they went into.

use std::collections::{BTreeMap, BTreeSet};

use athena_agent_model::{ColumnFlow, Lineage, TableName, Time, Upstream};
use athena_agent_sql::{Precision, TableChange};
use athena_agent_store::{Error, HistoryStatus, Resolution, Transaction, Write, WriteEffect};

use super::edges::is_lasting;
use crate::collection::Collection;
use crate::privacy::ResolvedScope;
use crate::schemas::{MAX_WRITES_SEARCHED, SchemaResolver};

type Origins = BTreeMap<TableName, BTreeSet<ColumnFlow>>;

/// Resolves up to `limit` stale writes, earliest first, as each builds on earlier ones. Tells whether
/// there may be more.
pub(super) fn stale_writes(
    collection: &Collection,
    store: &mut Transaction<'_>,
    limit: u32,
) -> Result<bool, Error> {
    let scope = ResolvedScope::load(store, collection.policy())?;
    let history = store.singleton::<HistoryStatus>()?;
    for _ in 0..limit {
        let Some(stale) = store.first_stale_write()? else {
            return Ok(false);
        };
        let mut write = stale.clone();
        trace_again(collection, store, &scope, &mut write)?;
        if stale.origins.is_none() && write.trace.untraced.is_some() {
            collection.counters.add_untraced(1);
        }
        let (origins, lacks_origins) = origins_of(store, &scope, &write, &history)?;
        let target = &write.trace.target;
        let destination = target.dbt_swap_target().unwrap_or_else(|| target.clone());
        // A table that is rebuilt from its own rows is still fed by what fed it before.
        let starts_afresh = matches!(
            write.trace.effect,
            WriteEffect::Create | WriteEffect::Rename
        ) && !write.trace.upstreams.is_empty()
            && !origins.contains_key(&destination);
        let is_view = match store.looked_up_table(&destination)? {
            Some(known) => known.answer.shape().is_some_and(|shape| shape.is_view),
            None => store.is_view(&destination)? == Some(true),
        };
        write.is_lasting = !is_view && is_lasting(store, &scope, &destination)?;
        if write.is_lasting || stale.is_lasting {
            store.mark_lineage_stale(&destination)?;
        }
        write.origins = Some(Lineage {
            downstream: destination,
            upstreams: origins
                .into_iter()
                .map(|(table, columns)| Upstream { table, columns })
                .collect(),
        });
        let resolution = Resolution {
            starts_afresh,
            lacks_origins,
        };
        store.resolve_write(&write, resolution)?;
        if write != stale && (!write.is_lasting || write.trace.target.is_short_lived()) {
            let until = store
                .next_fresh_start(&write.trace.target, write.at)?
                .unwrap_or(Time::MAX_UTC);
            store.mark_readers_stale(
                &write.trace.target,
                write.at + chrono::TimeDelta::milliseconds(1)..until,
            )?;
        }
    }
    Ok(true)
}

/// More may be known by now of the columns that its tables had. Flows are only ever added.
fn trace_again(
    collection: &Collection,
    store: &mut Transaction<'_>,
    scope: &ResolvedScope<'_>,
    write: &mut Write,
) -> Result<(), Error> {
    let trace = &mut write.trace;
    let Some((sql, default)) = trace.untraced.as_ref().filter(|(sql, _)| !sql.is_empty()) else {
        return Ok(());
    };
    let schemas = SchemaResolver::new(store, scope);
    let analysis = collection
        .analyzer
        .lock()
        .analyze(sql, default, &schemas.at(write.at));
    schemas.finish()?;
    for traced in analysis
        .lineage
        .iter()
        .flat_map(|lineage| &lineage.upstreams)
    {
        if let Some(known) = trace
            .upstreams
            .iter_mut()
            .find(|known| known.table == traced.table)
        {
            known.columns.extend(traced.columns.iter().cloned());
        }
    }
    if let Some(TableChange::Created {
        columns: Some(columns),
        ..
    }) = &analysis.change
        && trace.effect == WriteEffect::Create
    {
        trace.created_columns = Some(columns.clone());
    }
    trace
        .untraced
        .take_if(|_| analysis.precision == Precision::Columns);
    Ok(())
}

/// Also tells whether some origins are left out until the history before the write is complete.
fn origins_of(
    store: &Transaction<'_>,
    scope: &ResolvedScope<'_>,
    write: &Write,
    history: &HistoryStatus,
) -> Result<(Origins, bool), Error> {
    let is_rename = write.trace.effect == WriteEffect::Rename;
    let mut origins = Origins::new();
    let mut is_in_doubt = false;
    for upstream in &write.trace.upstreams {
        // After a rename, the old name may stand for another table.
        if !is_rename && is_lasting(store, scope, &upstream.table)? {
            origins
                .entry(upstream.table.clone())
                .or_default()
                .extend(upstream.columns.iter().cloned());
            continue;
        }
        if may_have_been_remade(store, &upstream.table, write.at, history)? {
            is_in_doubt = true;
            continue;
        }
        for (table, flows) in contents_of(store, &upstream.table, write.at)? {
            let joined = if is_rename {
                flows
            } else {
                join(&flows, &upstream.columns)
            };
            origins.entry(table).or_default().extend(joined);
        }
    }
    Ok((origins, is_in_doubt))
}

/// Whether a short-lived table that is read at `at` may hold other rows than the store knows of.
///
/// Once its known rows have been read, another read is either the same job's next step, or belongs to a
/// later run that made the table anew. Only the history of the workgroup that makes it tells which.
fn may_have_been_remade(
    store: &Transaction<'_>,
    table: &TableName,
    at: Time,
    history: &HistoryStatus,
) -> Result<bool, Error> {
    let mut filled_at = None;
    store.each_write_into(table, Time::MIN_UTC..at, |last| {
        filled_at = Some(last.at);
        false
    })?;
    let Some(filled_at) = filled_at else {
        return Ok(false);
    };
    let is_behind = |workgroup: &String| history.complete_until_in(workgroup) <= at;
    let makers = store.workgroups_ending_at(filled_at)?;
    Ok(makers.iter().any(is_behind) && store.has_reader(table, filled_at..at)?)
}

/// Where the rows came from that a table held at `at`.
fn contents_of(store: &Transaction<'_>, table: &TableName, at: Time) -> Result<Origins, Error> {
    let mut contents = Origins::new();
    let mut searched = 0;
    store.each_write_into(table, Time::MIN_UTC..at, |write| {
        for upstream in write
            .origins
            .into_iter()
            .flat_map(|origins| origins.upstreams)
        {
            contents
                .entry(upstream.table)
                .or_default()
                .extend(upstream.columns);
        }
        searched += 1;
        matches!(write.trace.effect, WriteEffect::Fill | WriteEffect::Alter)
            && searched < MAX_WRITES_SEARCHED
    })?;
    Ok(contents)
}

/// The flows that go into a table by `first`, and on from it by `second`.
fn join(first: &BTreeSet<ColumnFlow>, second: &BTreeSet<ColumnFlow>) -> BTreeSet<ColumnFlow> {
    let mut joined = BTreeSet::new();
    for into in first {
        let start = ColumnFlow {
            upstream: into.downstream.clone(),
            downstream: String::new(),
        };
        let onward = second
            .range(start..)
            .take_while(|flow| flow.upstream == into.downstream);
        joined.extend(onward.map(|flow| ColumnFlow {
            upstream: into.upstream.clone(),
            downstream: flow.downstream.clone(),
        }));
    }
    joined
}
