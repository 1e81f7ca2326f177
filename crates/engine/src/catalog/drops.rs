//! Decides what becomes of the databases and tables that a listing has lost.
//!
//! SYNQ takes a missing table as dropped, and Lake Formation hides tables without an error. So Glue is
//! asked for each by name, and only "not found" confirms a drop. Otherwise the last known stays a while.

use std::collections::BTreeMap;
use std::sync::Arc;

use athena_agent_model::{DatabaseName, TableName, Time};
use athena_agent_store::{DatabaseState, Lookup, TableId, Transaction};
use chrono::TimeDelta;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::{Either, Itertools};

use super::pages::Listing;
use super::tables::{Removal, remove_table};
use crate::collection::Collection;
use crate::{Error, SourceError};

/// How long single tables are kept while they are out of sight.
pub(super) const TABLE_GRACE: TimeDelta = TimeDelta::days(1);
/// How long a whole database is kept, or tables that make up over half of all.
pub(super) const DATABASE_GRACE: TimeDelta = TimeDelta::days(7);
/// Of the tables that a database has lost, Glue is first asked for this many.
const SAMPLE_SIZE: usize = 100;
const REMOVALS_PER_WRITE: usize = 500;

/// How listing one database ended.
#[derive(Debug)]
pub(super) enum DatabaseOutcome {
    /// It was listed to its end.
    Listed {
        /// The number of tables that the listing lacked, and that Glue would not confirm as dropped.
        hidden: usize,
        /// Whether it showed no table at all.
        is_empty: bool,
    },
    /// Glue says that it is not found.
    Gone,
    /// It could not be listed.
    Unreadable(SourceError),
}

impl DatabaseOutcome {
    pub fn is_transient_failure(&self) -> bool {
        matches!(self, Self::Unreadable(error) if error.is_transient())
    }
}

/// What Glue said of a table that a listing lacked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Dropped,
    /// It is there after all, and has been stored.
    Present,
    /// It has become a link to a table that is out of scope.
    OutOfScope,
    Hidden,
}

/// `is_lost` says that the database was known, and that the list of databases lacks it.
pub(super) async fn list_database(
    listing: &Arc<Listing>,
    name: &DatabaseName,
    is_lost: bool,
) -> Result<DatabaseOutcome, Error> {
    let collection = &listing.collection;
    let found = if is_lost {
        collection.source().find_database(name).await
    } else {
        Ok(())
    };
    let listed = match found {
        Ok(()) => listing.read_database(name).await?,
        Err(error) => Err(error),
    };
    match listed {
        Ok(seen) => settle_tables(listing, name, seen).await,
        Err(error) if error.is_not_found() => {
            if !is_lost {
                tracing::warn!("{error}");
            }
            remove_database(collection, name, Removal::Confirmed).await?;
            Ok(DatabaseOutcome::Gone)
        }
        Err(error) => {
            collection.counters.add_problem(&error.message);
            Ok(DatabaseOutcome::Unreadable(error))
        }
    }
}

async fn settle_tables(
    listing: &Arc<Listing>,
    name: &DatabaseName,
    mut seen: Vec<TableId>,
) -> Result<DatabaseOutcome, Error> {
    let collection = &listing.collection;
    let database = name.clone();
    let mut is_empty = seen.is_empty();
    seen.sort_unstable();
    let lost = collection
        .store
        .read(move |store| store.tables_except(&database, &seen))
        .await?;
    let verdicts = confirm_all(listing, lost).await?;
    is_empty &= !verdicts
        .iter()
        .any(|(_, verdict)| *verdict == Verdict::Present);

    let mut hidden = 0;
    for judged in verdicts.chunks(REMOVALS_PER_WRITE).map(<[_]>::to_vec) {
        hidden += judged
            .iter()
            .filter(|(_, verdict)| *verdict == Verdict::Hidden)
            .count();
        collection
            .write(move |collection, store| {
                let now = collection.now();
                judged
                    .iter()
                    .try_for_each(|(table, verdict)| match verdict {
                        Verdict::Dropped => remove_table(store, table, Removal::Confirmed, now),
                        Verdict::OutOfScope => {
                            remove_table(store, table, Removal::Unconfirmed, now)
                        }
                        Verdict::Hidden => store.mark_missing(table, now),
                        Verdict::Present => Ok(()),
                    })
            })
            .await?;
    }
    Ok(DatabaseOutcome::Listed { hidden, is_empty })
}

/// Asks Glue for each table. If a sample shows hidden ones, the rest are kept as hidden without a
/// call, so that a lost grant does not cost a call for every table in every cycle.
pub(super) async fn confirm_all(
    listing: &Arc<Listing>,
    tables: Vec<TableName>,
) -> Result<Vec<(TableName, Verdict)>, Error> {
    let step = tables.len().div_ceil(SAMPLE_SIZE);
    let (sample, rest): (Vec<_>, Vec<_>) =
        (tables.into_iter().enumerate()).partition_map(|(index, table)| match index % step {
            0 => Either::Left(table),
            _ => Either::Right(table),
        });
    let mut verdicts = confirm_each(listing, sample).await?;
    if verdicts
        .iter()
        .any(|(_, verdict)| *verdict == Verdict::Hidden)
    {
        verdicts.extend(rest.into_iter().map(|table| (table, Verdict::Hidden)));
    } else {
        verdicts.extend(confirm_each(listing, rest).await?);
    }
    Ok(verdicts)
}

async fn confirm_each(
    listing: &Arc<Listing>,
    tables: Vec<TableName>,
) -> Result<Vec<(TableName, Verdict)>, Error> {
    let ask = |table: TableName| async move {
        let verdict = confirm(listing, &table).await?;
        Ok::<_, Error>((table, verdict))
    };
    stream::iter(tables)
        .map(ask)
        .buffered(listing.collection.settings().concurrency)
        .try_collect()
        .await
}

async fn confirm(listing: &Arc<Listing>, table: &TableName) -> Result<Verdict, Error> {
    match listing.collection.source().find_table(table).await {
        Ok(page) => {
            let verdict = if page.entries.is_empty() {
                Verdict::OutOfScope
            } else {
                Verdict::Present
            };
            listing.store_page(page).await.map(|_| verdict)
        }
        Err(error) if error.is_not_found() => Ok(Verdict::Dropped),
        Err(_) => Ok(Verdict::Hidden),
    }
}

/// Makes the listing the latest that is known of each database that it read. Call it once the views
/// are stored too, as a name that the store lacks counts as missing from then on.
pub(super) async fn finish_databases(
    collection: &Collection,
    listed: Vec<DatabaseName>,
) -> Result<(), Error> {
    collection
        .write(move |collection, store| {
            (listed.iter()).try_for_each(|name| finish_database(store, name, collection.began))
        })
        .await
}

/// Replaces the lookups from before the listing.
fn finish_database(
    store: &mut Transaction<'_>,
    name: &DatabaseName,
    began: Time,
) -> Result<(), athena_agent_store::Error> {
    for (table, answer) in store.take_lookups(name, began)? {
        let listed = store.listed_shape(&table)?;
        let is_same = match (&listed, answer.shape()) {
            (Some(listed), Some(looked_up)) => listed.is_like(looked_up),
            (None, None) => answer != Lookup::Refused,
            _ => false,
        };
        if !is_same {
            store.mark_writes_stale(&table)?;
        }
    }
    // While it could not be read, each table of it that a write named was taken to exist.
    if store.database(name)?.unreadable_since.is_some() {
        store.mark_all_writes_stale()?;
    }
    let state = DatabaseState {
        listed_at: Some(began),
        unreadable_since: None,
    };
    store.put_database(name, state)
}

async fn remove_database(
    collection: &Collection,
    name: &DatabaseName,
    removal: Removal,
) -> Result<(), Error> {
    let database = name.clone();
    let tables = collection
        .store
        .read(move |store| store.tables_except(&database, &[]))
        .await?;
    remove_tables(collection, &tables, removal).await?;
    let database = name.clone();
    collection
        .write(move |collection, store| {
            finish_database(store, &database, collection.began)?;
            store.remove_database(&database)
        })
        .await
}

async fn remove_tables(
    collection: &Collection,
    tables: &[TableName],
    removal: Removal,
) -> Result<(), Error> {
    for chunk in tables.chunks(REMOVALS_PER_WRITE).map(<[_]>::to_vec) {
        collection
            .write(move |collection, store| {
                chunk
                    .iter()
                    .try_for_each(|table| remove_table(store, table, removal, collection.now()))
            })
            .await?;
    }
    Ok(())
}

/// Warns of what is out of sight, and drops what has been so for too long.
pub(super) async fn expire(
    collection: &Collection,
    outcomes: &BTreeMap<DatabaseName, DatabaseOutcome>,
) -> Result<(), Error> {
    let hidden_in = |outcome: &DatabaseOutcome| match outcome {
        DatabaseOutcome::Listed { hidden, .. } => *hidden,
        _ => 0,
    };
    let all_hidden: usize = outcomes.values().map(hidden_in).sum();
    let is_most = all_hidden > 0
        && all_hidden * 2 > collection.store.read(|store| store.table_count()).await? as usize;
    for (name, outcome) in outcomes {
        match outcome {
            DatabaseOutcome::Listed { hidden: 0, .. } | DatabaseOutcome::Gone => {}
            DatabaseOutcome::Listed { hidden, is_empty } => {
                expire_tables(collection, name, *hidden, *is_empty || is_most).await?
            }
            DatabaseOutcome::Unreadable(error) => expire_database(collection, name, error).await?,
        }
    }
    Ok(())
}

async fn expire_tables(
    collection: &Collection,
    name: &DatabaseName,
    hidden: usize,
    is_wholesale: bool,
) -> Result<(), Error> {
    let grace = if is_wholesale {
        DATABASE_GRACE
    } else {
        TABLE_GRACE
    };
    let database = name.clone();
    let cutoff = collection.now() - grace;
    let expired = collection
        .store
        .read(move |store| store.missing_tables(&database, cutoff))
        .await?;
    remove_tables(collection, &expired, Removal::Unconfirmed).await?;
    let period = if is_wholesale { "7 days" } else { "a day" };
    if !expired.is_empty() {
        tracing::warn!(
            "database {name}: {} tables have been out of sight for {period}, and now count as dropped",
            expired.len()
        );
    }
    let kept = hidden.saturating_sub(expired.len());
    let message = format!(
        "database {name}: Glue no longer lists {kept} tables, and does not confirm that they were dropped. \
         They are kept for {period}: grant DESCRIBE on them, or exclude them in `athena.scope`"
    );
    match kept {
        0 => {}
        _ if is_wholesale => collection.counters.add_problem(&message),
        _ => tracing::warn!("{message}"),
    }
    Ok(())
}

/// An outage says nothing about a database, so only a lasting fault starts its 7 days.
async fn expire_database(
    collection: &Collection,
    name: &DatabaseName,
    error: &SourceError,
) -> Result<(), Error> {
    let database = name.clone();
    let is_lasting = !error.is_transient();
    let expired = collection.write(move |collection, store| {
        let mut state = store.database(&database)?;
        if is_lasting {
            state.unreadable_since.get_or_insert(collection.began);
        }
        store.put_database(&database, state)?;
        let is_expired =
            is_lasting && state.unreadable_since < Some(collection.began - DATABASE_GRACE);
        if is_expired {
            store.tables_except(&database, &[])
        } else {
            Ok(Vec::new())
        }
    });
    let expired = expired.await?;
    if !expired.is_empty() {
        tracing::warn!(
            "database {name} has been unreadable for 7 days, so its {} tables now count as dropped",
            expired.len()
        );
    }
    remove_tables(collection, &expired, Removal::Unconfirmed).await
}
