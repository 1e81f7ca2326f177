//! Brings the store's tables up to date with Glue. The catalog and the metrics cycles both start here.
//!
//! Tables are stored as their pages arrive. Views and dbt's copies wait until the end, since whether
//! they are in scope depends on the links and tables that the rest of the listing finds.

mod changes;
mod deferred;
mod drops;
mod lost_store;
mod pages;
mod tables;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use athena_agent_model::{DatabaseName, Scope};
use athena_agent_store::{CatalogStatus, DatabaseState, UnknownPart};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

pub(crate) use changes::{ChangeRecorder, Difference};
use drops::DatabaseOutcome;
use pages::Listing;

use crate::Error;
use crate::collection::Collection;
use crate::privacy::{ResolvedScope, apply_policy};
use crate::source::Discovery;

/// Lists every database that the source has `found`, and drops what Glue confirms to be gone.
pub(crate) async fn list_all(collection: &Collection, found: Discovery) -> Result<(), Error> {
    let discovery = narrow(collection, found, &Scope::default()).await?;
    let listing = begin(collection, Scope::default()).await?;
    let remembered = collection
        .connection
        .checkpoints
        .read(|checkpoint| checkpoint.databases.clone())
        .await?;
    let stored = collection
        .store
        .read(|store| store.databases_with_tables())
        .await?;
    let known = listing
        .databases
        .keys()
        .chain(&stored)
        .chain(remembered.iter().map(|known| &known.name));
    let lost: BTreeSet<_> = known
        .filter(|name| !discovery.databases.contains_key(name))
        .cloned()
        .collect();
    let lost = in_scope(collection, lost).await?;

    let mut outcomes = BTreeMap::new();
    let mut names: Vec<_> = discovery
        .databases
        .keys()
        .map(|name| (name.clone(), false))
        .collect();
    for name in lost {
        // Asking by name is no use where the whole catalog has just failed.
        let is_listed = discovery
            .catalogs
            .iter()
            .any(|catalog| catalog == name.catalog());
        match discovery
            .failures
            .iter()
            .find(|(pattern, _)| !is_listed && pattern.matches(name.catalog()))
        {
            Some((_, error)) => {
                drop(outcomes.insert(name, DatabaseOutcome::Unreadable(error.clone())))
            }
            None => names.push((name, true)),
        }
    }
    let read = |(name, is_lost): (DatabaseName, bool)| {
        let listing = listing.clone();
        spawn(async move {
            Ok((
                name.clone(),
                drops::list_database(&listing, &name, is_lost).await?,
            ))
        })
    };
    let results: Vec<_> = stream::iter(names)
        .map(read)
        // The source bounds the calls in flight. With twice as many databases, none waits for a page to be stored.
        .buffer_unordered(2 * collection.settings().concurrency)
        .try_collect()
        .await?;
    outcomes.extend(results);
    if !outcomes.is_empty() && outcomes.values().all(DatabaseOutcome::is_transient_failure) {
        return Err(Error::GlueOutage);
    }
    let listed: Vec<_> = outcomes
        .iter()
        .filter(|(_, outcome)| matches!(outcome, DatabaseOutcome::Listed { .. }))
        .map(|(name, _)| name.clone())
        .collect();

    deferred::store(&listing).await?;
    drops::finish_databases(collection, listed.clone()).await?;
    drops::expire(collection, &outcomes).await?;
    let mut unknown = lost_store::unknown_databases(&listing, &outcomes, remembered).await?;
    unknown.extend(unknown_catalogs(&listing, &discovery));
    deferred::trace_views(&listing).await?;
    deferred::look_up_absent_inputs(&listing).await?;
    retrace_recent_writes(&listing, &listed).await?;
    finish(collection, unknown).await
}

/// A write is traced only by columns that are known to have held when it ran. This listing has shown
/// which held since the last one.
async fn retrace_recent_writes(listing: &Listing, listed: &[DatabaseName]) -> Result<(), Error> {
    let last_listed = listed
        .iter()
        .filter_map(|name| Some(listing.databases.get(name)?.listed_at));
    let since = last_listed
        .chain([listing.previous_listing])
        .min()
        .flatten();
    let collection = &listing.collection;
    collection
        .write(move |_, store| store.mark_untraced_writes_stale(since.unwrap_or_default()))
        .await
}

/// Reads the tables that lie `within` a filter, and drops none.
pub(crate) async fn list_some(collection: &Collection, within: Scope) -> Result<(), Error> {
    let discovery = discover(collection, &within).await?;
    let listing = begin(collection, within).await?;
    let read = |name: DatabaseName| {
        let listing = listing.clone();
        spawn(async move {
            if let Err(error) = listing.read_database(&name).await? {
                listing.collection.counters.add_problem(&error.message);
            }
            Ok(())
        })
    };
    stream::iter(discovery.databases.into_keys())
        .map(read)
        .buffer_unordered(collection.settings().concurrency)
        .try_collect::<()>()
        .await?;
    deferred::store(&listing).await
}

/// The databases in scope that lie `within` a filter. It fails if no catalog can be read at all.
pub(crate) async fn discover(collection: &Collection, within: &Scope) -> Result<Discovery, Error> {
    narrow(collection, collection.source().databases().await?, within).await
}

async fn narrow(
    collection: &Collection,
    mut discovery: Discovery,
    within: &Scope,
) -> Result<Discovery, Error> {
    discovery.any_catalog()?;
    for (_, error) in &discovery.failures {
        collection.counters.add_problem(&error.message);
    }
    let links = discovery.databases.clone();
    collection
        .write(move |collection, store| {
            links
                .iter()
                .try_for_each(|(name, target)| store.set_database_link(name, target.as_ref()))?;
            apply_policy(
                store,
                collection.policy(),
                &collection.analyzer,
                collection.began,
            )
        })
        .await?;
    let visible = in_scope(collection, discovery.databases.keys().cloned().collect()).await?;
    discovery
        .databases
        .retain(|name, _| visible.contains(name) && within.reaches_database(name));
    Ok(discovery)
}

async fn begin(collection: &Collection, within: Scope) -> Result<Arc<Listing>, Error> {
    let (databases, status) = collection
        .store
        .read(|store| Ok((store.databases()?, store.singleton::<CatalogStatus>()?)))
        .await?;
    let out_of_sight = collection
        .connection
        .checkpoints
        .read(|checkpoint| {
            let known = checkpoint.databases.iter();
            known
                .filter(|known| known.missing_since.is_some())
                .map(|known| known.name.clone())
                .collect::<BTreeSet<_>>()
        })
        .await?;
    let listing = Listing {
        collection: collection.clone(),
        within,
        databases,
        is_first: status.first_listed_at.is_none(),
        previous_listing: status.listed_at,
        out_of_sight,
        deferred: Mutex::new(collection.store.spool()),
        absent_view_inputs: Mutex::default(),
    };
    Ok(Arc::new(listing))
}

async fn in_scope(
    collection: &Collection,
    mut names: BTreeSet<DatabaseName>,
) -> Result<BTreeSet<DatabaseName>, Error> {
    collection
        .write(|collection, store| {
            let scope = ResolvedScope::load(store, collection.policy())?;
            names.retain(|name| scope.policy.reads_database(name) && scope.reaches_database(name));
            Ok(names)
        })
        .await
}

/// Parsing Glue's pages is most of a listing's work, so each database gets a task.
async fn spawn<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    AbortOnDropHandle::new(tokio::spawn(work.in_current_span()))
        .await
        .unwrap_or(Err(Error::Internal))
}

/// The catalogs that failed, and of which the store has nothing. A pattern that may not be searched
/// for names no catalog, so nothing is known to be missing.
fn unknown_catalogs(listing: &Listing, discovery: &Discovery) -> Vec<UnknownPart> {
    let is_stored = |(name, state): (&DatabaseName, &DatabaseState)| {
        state.listed_at.is_some()
            && !discovery
                .catalogs
                .iter()
                .any(|listed| listed == name.catalog())
    };
    let stored: Vec<_> = listing
        .databases
        .iter()
        .filter(|entry| is_stored(*entry))
        .map(|(name, _)| name.catalog())
        .dedup()
        .collect();
    let failures = discovery.failures.iter().filter(|(pattern, error)| {
        (error.is_transient() || pattern.exact().is_some() && !error.is_not_found())
            && !stored.iter().any(|catalog| pattern.matches(catalog))
    });
    failures
        .map(|(pattern, error)| UnknownPart {
            name: format!("catalog {}", pattern.as_str()),
            is_transient: error.is_transient(),
            had_tables: false,
        })
        .collect()
}

async fn finish(collection: &Collection, unknown: Vec<UnknownPart>) -> Result<(), Error> {
    let is_unexplained = collection.write(move |collection, store| {
        let revision = store.revision()?;
        let is_empty = store.table_count()? == 0;
        store.update_singleton(|status: &mut CatalogStatus| {
            status.first_listed_at.get_or_insert(collection.began);
            status.listed_at = Some(collection.began);
            status.listed_through = revision;
            status.unknown = unknown;
            is_empty && !status.was_last_drop_confirmed
        })
    });
    if is_unexplained.await? {
        collection.counters.add_problem(
            "no table is in sight, so no object list is sent: check the region, `athena.scope` and Lake Formation's DESCRIBE grants",
        );
    }
    Ok(())
}

/// Has the whole catalog, as it was last listed, sent to each destination that takes it.
pub(crate) async fn publish(collection: &Collection) -> Result<(), Error> {
    collection
        .write(|_, store| {
            let revision = store.next_revision()?;
            store.update_singleton(|status: &mut CatalogStatus| status.snapshot = revision)
        })
        .await
}
