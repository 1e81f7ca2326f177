//! Keeps hidden tables from reading as dropped when the store that knew them is gone.
//!
//! The checkpoint names each database's tables. That is enough to tell that one is out of sight, but
//! not to describe it, so the object list must wait.

use std::collections::BTreeMap;
use std::sync::Arc;

use athena_agent_model::{ChangeKind, DatabaseName, TableName, Time};
use athena_agent_store::checkpoint::{KnownDatabase, TableNames};
use athena_agent_store::{CatalogStatus, Checkpoint, Transaction, UnknownPart, digest};
use chrono::TimeDelta;

use super::drops::{DATABASE_GRACE, DatabaseOutcome, TABLE_GRACE, Verdict, confirm_all};
use super::pages::Listing;
use super::{ChangeRecorder, Difference};
use crate::Error;
use crate::collection::Collection;
use crate::privacy::ResolvedScope;

/// The checkpoint is written often, so more names than this go in a file beside it.
const MAX_NAMES_IN_CHECKPOINT: usize = 1000;

/// What became of the tables that the checkpoint names, and that the store lacks.
#[derive(Default)]
struct Missing {
    /// How long the object list waits for them. `None` if none is out of sight.
    grace: Option<TimeDelta>,
    hidden: Vec<TableName>,
    dropped: Vec<TableName>,
}

/// The databases whose tables are neither in sight nor in the store. It also brings the checkpoint's
/// list of tables up to date, which must happen before any object list is sent.
pub(super) async fn unknown_databases(
    listing: &Arc<Listing>,
    outcomes: &BTreeMap<DatabaseName, DatabaseOutcome>,
    remembered: Vec<KnownDatabase>,
) -> Result<Vec<UnknownPart>, Error> {
    let collection = &listing.collection;
    // A first listing that was cut short has not compared its tables with the checkpoint's.
    let was_stored = |name: &DatabaseName| {
        let state = listing.databases.get(name);
        listing.previous_listing.is_some() && state.is_some_and(|state| state.listed_at.is_some())
    };
    // Where the store had the database, it has kept or dropped each table by itself.
    let mut in_doubt: BTreeMap<_, _> = remembered
        .into_iter()
        .filter(|known| !was_stored(&known.name) || known.missing_since.is_some())
        .map(|known| (known.name.clone(), known))
        .collect();
    let last_names = match in_doubt.is_empty() {
        true => TableNames::default(),
        false => collection.connection.checkpoints.table_names().await?,
    };

    let mut unknown = Vec::new();
    let mut out_of_sight = BTreeMap::new();
    let mut dropped = Vec::new();
    // Of the databases that are found to be empty now, whether Glue confirms that of all.
    let mut are_drops_confirmed = None;
    for (name, outcome) in outcomes {
        if let Some(mut known) = in_doubt.remove(name) {
            if known.tables.is_empty() {
                known.tables = last_names.get(name);
            }
            let database = name.clone();
            let is_empty = (collection.store)
                .read(move |store| Ok(store.tables_except(&database, &[])?.is_empty()))
                .await?;
            let missing = find_missing(listing, &known, outcome, is_empty).await?;
            dropped.extend(missing.dropped);
            let since = known.missing_since.unwrap_or(collection.began);
            match missing.grace {
                Some(grace) if collection.began - since <= grace => {
                    out_of_sight.insert(name.clone(), (since, missing.hidden));
                }
                Some(_) => are_drops_confirmed = Some(false),
                None if is_empty => _ = are_drops_confirmed.get_or_insert(true),
                None => {}
            }
        }
        let had_tables = out_of_sight.contains_key(name);
        let is_unreadable = matches!(outcome, DatabaseOutcome::Unreadable(_));
        if had_tables || is_unreadable && !was_stored(name) {
            unknown.push(UnknownPart {
                name: format!("database {name}"),
                is_transient: outcome.is_transient_failure(),
                had_tables,
            });
        }
        if had_tables && !is_unreadable {
            collection.counters.add_problem(&format!(
                "database {name}: Glue no longer lists tables that it had, and does not confirm that they were dropped: \
                 grant DESCRIBE on them, or exclude them in `athena.scope`"
            ));
        }
    }
    if let Some(are_confirmed) = are_drops_confirmed {
        // With a scope, a typo in it may be why nothing else is left.
        let is_explained = are_confirmed && collection.policy().scope.is_everything();
        let update =
            move |status: &mut CatalogStatus| status.was_last_drop_confirmed = is_explained;
        collection
            .write(move |_, store| store.update_singleton(update))
            .await?;
    }
    remember(collection, outcomes.keys().cloned().collect(), out_of_sight).await?;
    // In later listings, the store has recorded the drops of the tables that it had.
    if listing.previous_listing.is_none() && !dropped.is_empty() {
        record_drops(collection, dropped).await?;
    }
    Ok(unknown)
}

async fn find_missing(
    listing: &Arc<Listing>,
    known: &KnownDatabase,
    outcome: &DatabaseOutcome,
    is_empty: bool,
) -> Result<Missing, Error> {
    let collection = &listing.collection;
    let names = known.tables.iter().map(|table| known.name.table(table));
    let not_stored = not_stored(collection, names.collect()).await?;
    let mut missing = Missing::default();
    match outcome {
        DatabaseOutcome::Gone => missing.dropped = not_stored,
        DatabaseOutcome::Unreadable(error) => {
            missing.hidden = not_stored;
            missing.grace = Some(match error.is_transient() {
                true => TimeDelta::MAX,
                false => DATABASE_GRACE,
            });
        }
        // Release 0.1 kept only the databases' names.
        DatabaseOutcome::Listed { .. } if known.tables.is_empty() => {
            // With a rule on tables, the scope may be why none is left.
            let scope = &collection.policy().scope;
            let mut rules = scope.include.iter().chain(&scope.exclude);
            let is_unexplained = is_empty && rules.all(|rule| rule.table.matches_all());
            missing.grace = is_unexplained.then_some(DATABASE_GRACE);
        }
        DatabaseOutcome::Listed { .. } => {
            for (table, verdict) in confirm_all(listing, not_stored).await? {
                match verdict {
                    Verdict::Dropped => missing.dropped.push(table),
                    // One that is there after all may be a view, which only the next listing stores.
                    Verdict::Hidden | Verdict::Present => missing.hidden.push(table),
                    Verdict::OutOfScope => {}
                }
            }
            missing.grace = match missing.hidden.len() {
                0 => None,
                hidden if is_empty || 2 * hidden > known.tables.len() => Some(DATABASE_GRACE),
                _ => Some(TABLE_GRACE),
            };
        }
    }
    Ok(missing)
}

/// Those of `names` that are in scope, and not in the store.
async fn not_stored(
    collection: &Collection,
    names: Vec<TableName>,
) -> Result<Vec<TableName>, Error> {
    let policy = collection.policy().clone();
    let read = move |store: &Transaction<'_>| {
        let scope = ResolvedScope::load(store, &policy)?;
        let mut missing = Vec::new();
        for name in names {
            if store.is_view(&name)?.is_none() && scope.is_listed(store, &name)? {
                missing.push(name);
            }
        }
        Ok(missing)
    };
    Ok(collection.store.read(read).await?)
}

async fn record_drops(collection: &Collection, tables: Vec<TableName>) -> Result<(), Error> {
    collection
        .write(move |collection, store| {
            tables.iter().try_for_each(|table| {
                let dropped = Difference::new(ChangeKind::TableDropped, None, None);
                ChangeRecorder::new(table, collection.now()).record(store, dropped)
            })
        })
        .await
}

/// By database: since when some of its tables have been out of sight, and which.
type OutOfSight = BTreeMap<DatabaseName, (Time, Vec<TableName>)>;

/// Saves the names of the tables that are stored or out of sight, if they have changed.
async fn remember(
    collection: &Collection,
    all_databases: Vec<DatabaseName>,
    mut out_of_sight: OutOfSight,
) -> Result<(), Error> {
    let read = move |store: &Transaction<'_>| {
        let mut databases = Vec::new();
        let mut names = TableNames::default();
        let mut count = 0;
        for name in all_databases {
            let (missing_since, hidden) = out_of_sight.remove(&name).unzip();
            let stored = store.tables_except(&name, &[])?;
            let tables = stored.iter().chain(hidden.iter().flatten());
            let tables: Vec<_> = tables.map(TableName::table).collect();
            if !tables.is_empty() || missing_since.is_some() {
                count += tables.len();
                names.insert(name.clone(), &tables);
                databases.push(KnownDatabase {
                    name,
                    tables: Vec::new(),
                    missing_since,
                });
            }
        }
        if count > MAX_NAMES_IN_CHECKPOINT {
            return Ok((databases, Some(names)));
        }
        for database in &mut databases {
            database.tables = names.get(&database.name);
        }
        Ok((databases, None))
    };
    let (databases, names) = collection.store.read(read).await?;

    let checkpoints = &collection.connection.checkpoints;
    let saved_digest = checkpoints
        .read(|checkpoint| checkpoint.table_names_digest)
        .await?;
    let mut names_digest = names.as_ref().map(digest);
    // A file that is no longer needed is emptied, since its names may have left the scope.
    if names_digest != saved_digest
        && let Err(error) = checkpoints
            .save_table_names(&names.unwrap_or_default())
            .await
    {
        collection.counters.add_problem(&format!(
            "the tables' names cannot be saved beside the checkpoint: {error}"
        ));
        names_digest = saved_digest;
    }
    let is_current = |checkpoint: &Checkpoint| {
        checkpoint.databases == databases && checkpoint.table_names_digest == names_digest
    };
    if !checkpoints.read(is_current).await? {
        let update = |checkpoint: &mut Checkpoint| {
            checkpoint.databases.clone_from(&databases);
            checkpoint.table_names_digest = names_digest;
        };
        checkpoints.update(update).await?;
    }
    Ok(())
}
