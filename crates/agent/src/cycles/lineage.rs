//! Makes the backend's lineage equal the cache's.
//!
//! `MERGE` replaces the edges into each table that it names, which covers every change but one: a
//! table that has lost all its edges cannot be named. Its database is then replaced as a whole.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use athena_agent_destinations::synq::Replace;
use athena_agent_model::{DatabaseName, Lineage, LineageSource, TableName};
use athena_agent_state::{EdgeRow, Sent};
use itertools::Itertools;

use super::Run;

const SOURCES: [LineageSource; 2] = [LineageSource::Views, LineageSource::History];
/// With more databases than this to replace, the whole connection is.
const MOST_DATABASES: usize = 20;

/// Sends what changed. Call it only once the cache holds all the edges from `source`.
pub(super) async fn send(run: &Run, source: LineageSource) -> Result<()> {
    let _one_at_a_time = run.connection.lineage.lock().await;
    // Its edges could overwrite newer ones, which the new cache would never send again.
    if !Arc::ptr_eq(&run.cache, &run.connection.cache()?) {
        tracing::info!("the cache was lost during the cycle, so the next one sends lineage");
        return Ok(());
    }
    let is_at_backend = run
        .connection
        .checkpoints
        .read()
        .await?
        .lineage_sources
        .contains(&source);
    let emptied = emptied_databases(run, source)?;
    let is_nameable = emptied.len() <= MOST_DATABASES
        && emptied
            .iter()
            .all(|name| run.connection.scope().reaches_database(name));
    // A new cache cannot tell what the backend holds.
    if !is_nameable || is_at_backend && !is_tracked(run, source)? {
        replace(run, source, None).await?;
    } else {
        for database in &emptied {
            replace(run, source, Some(database)).await?;
        }
    }
    run.cache.set_note(&note(source), &true)?;
    // The contract leaves open whether a replacement spares the other source, so that is mended too.
    for source in SOURCES {
        if is_tracked(run, source)? {
            merge(run, source).await?;
        }
    }
    Ok(())
}

fn note(source: LineageSource) -> String {
    format!("tracks {source:?}")
}

fn is_tracked(run: &Run, source: LineageSource) -> Result<bool> {
    Ok(run.cache.note::<bool>(&note(source))?.is_some())
}

/// Each table's edges as they should be now, with what the backend holds.
fn rows(
    run: &Run,
    source: LineageSource,
) -> impl Iterator<Item = Result<Vec<(Lineage, Option<Sent>)>>> + Send {
    let scope = run.connection.scope();
    let cutoff =
        run.connection.scraper.now() - run.connection.config.query_logs.lineage_expiry.delta();
    let current = move |(downstream, mut row): (TableName, EdgeRow)| {
        if source == LineageSource::History {
            // Writes that are older than a view went into the table that it replaced.
            let is_view = run.cache.is_view(&downstream)?;
            let replaced_at = if is_view {
                run.cache.listed_at(downstream.parent())?
            } else {
                None
            };
            row.edges
                .expire(replaced_at.map_or(cutoff, |at| at.max(cutoff)));
        }
        let upstreams = if scope.contains(&downstream) {
            row.edges.upstreams(scope)
        } else {
            Vec::new()
        };
        let lineage = Lineage {
            downstream,
            upstreams,
        };
        Ok((lineage, row.sent))
    };
    run.cache
        .lineage(source)
        .map(move |page| page?.into_iter().map(current).collect())
}

/// The databases in which the backend may hold edges into a table that has none any more.
fn emptied_databases(run: &Run, source: LineageSource) -> Result<BTreeSet<DatabaseName>> {
    let mut databases = BTreeSet::new();
    for page in rows(run, source) {
        let emptied = page?
            .into_iter()
            .filter(|(lineage, _)| lineage.upstreams.is_empty());
        let (held, never_sent): (Vec<_>, Vec<_>) = emptied.partition(|(_, sent)| sent.is_some());
        databases.extend(
            held.iter()
                .map(|(lineage, _)| lineage.downstream.parent().clone()),
        );
        run.cache.drop_lineage(
            source,
            never_sent.iter().map(|(lineage, _)| &lineage.downstream),
        )?;
    }
    Ok(databases)
}

/// Replaces a database's edges, or all, with the first page of them. [`merge`] sends the rest.
async fn replace(run: &Run, source: LineageSource, within: Option<&DatabaseName>) -> Result<()> {
    let is_within =
        |lineage: &Lineage| within.is_none_or(|database| lineage.downstream.parent() == database);
    let all = || {
        rows(run, source)
            .flatten_ok()
            .map_ok(|(lineage, _)| lineage)
            .filter_ok(is_within)
    };
    // Before the rest, so that an edge that expires meanwhile is not both sent and forgotten.
    let emptied: Vec<_> = all()
        .filter_ok(|lineage| lineage.upstreams.is_empty())
        .try_collect()?;
    let first: Vec<_> = all()
        .filter_ok(|lineage| !lineage.upstreams.is_empty())
        .take(1000)
        .try_collect()?;
    run.cache.doubt_lineage(within)?;
    deliver(
        run,
        source,
        within
            .cloned()
            .map_or(Replace::Connection, Replace::Database),
        first,
    )
    .await?;
    Ok(run
        .cache
        .drop_lineage(source, emptied.iter().map(|lineage| &lineage.downstream))?)
}

async fn merge(run: &Run, source: LineageSource) -> Result<()> {
    for page in rows(run, source) {
        let page = page?;
        let views = views_among(run, page.iter().map(|(lineage, _)| lineage))?;
        let is_changed = |(lineage, sent): &(Lineage, Option<Sent>)| {
            !lineage.upstreams.is_empty() && *sent != Some(as_sent(lineage, &views))
        };
        let changed: Vec<_> = page
            .into_iter()
            .filter(is_changed)
            .map(|(lineage, _)| lineage)
            .collect();
        if !changed.is_empty() {
            deliver(run, source, Replace::Merge, changed).await?;
        }
    }
    Ok(())
}

fn ends(lineage: &Lineage) -> impl Iterator<Item = &TableName> {
    let upstreams = lineage.upstreams.iter().map(|upstream| &upstream.table);
    upstreams.chain([&lineage.downstream])
}

fn views_among<'a>(
    run: &Run,
    all: impl IntoIterator<Item = &'a Lineage>,
) -> Result<BTreeSet<TableName>> {
    let mut views = BTreeSet::new();
    for name in all.into_iter().flat_map(ends).unique() {
        if run.cache.is_view(name)? {
            views.insert(name.clone());
        }
    }
    Ok(views)
}

/// What the backend is told of one table's edges. An end can turn out to be a view with no change to them.
fn as_sent(lineage: &Lineage, views: &BTreeSet<TableName>) -> Sent {
    let own = ends(lineage).filter(|name| views.contains(name));
    Sent::Exactly(lineage.upstreams.clone(), own.cloned().collect())
}

async fn deliver(
    run: &Run,
    source: LineageSource,
    replace: Replace,
    batch: Vec<Lineage>,
) -> Result<()> {
    let (connection, cache) = (&run.connection, &run.cache);
    connection
        .checkpoints
        .update(|checkpoint| checkpoint.lineage_sources.insert(source))
        .await?;
    cache.set_sent_lineage(
        source,
        batch
            .iter()
            .map(|lineage| (&lineage.downstream, Sent::InDoubt)),
    )?;
    let views = views_among(run, &batch)?;
    let is_view = |name: &TableName| views.contains(name);
    run.count(
        connection
            .uplink
            .lineage(
                &run.origin,
                connection.scraper.now(),
                source,
                replace,
                &batch,
                &is_view,
            )
            .await?,
    );
    let sent = batch
        .iter()
        .map(|lineage| (&lineage.downstream, as_sent(lineage, &views)));
    Ok(cache.set_sent_lineage(source, sent)?)
}
