//! Keeps hidden tables from reading as dropped when the store that knew them is gone.
//!
//! The checkpoint names each database that had tables, and a sample of those. That is enough to tell
//! that something is out of sight, but not to describe it, so the object list must wait.

use std::collections::BTreeMap;
use std::sync::Arc;

use athena_agent_model::DatabaseName;
use athena_agent_store::checkpoint::KnownDatabase;
use athena_agent_store::{CatalogStatus, Transaction, UnknownPart};
use chrono::TimeDelta;
use futures::{StreamExt, TryStreamExt, stream};

use super::drops::{
    DATABASE_GRACE, DatabaseOutcome, MAX_CONFIRMATIONS, TABLE_GRACE, Verdict, confirm,
};
use super::pages::Listing;
use crate::Error;

/// Over all databases, since the checkpoint must stay small.
const MAX_SAMPLED_TABLES: usize = 1000;

/// The databases whose tables are neither in sight nor in the store. It also brings the checkpoint's
/// list of databases up to date, which must happen before any object list is sent.
pub(super) async fn unknown_databases(
    listing: &Arc<Listing>,
    outcomes: &BTreeMap<DatabaseName, DatabaseOutcome>,
    remembered: Vec<KnownDatabase>,
) -> Result<Vec<UnknownPart>, Error> {
    let collection = &listing.collection;
    let mut remembered: BTreeMap<_, _> = remembered
        .into_iter()
        .map(|known| (known.name.clone(), known))
        .collect();
    let names: Vec<_> = outcomes.keys().cloned().collect();
    let sample_size = (MAX_SAMPLED_TABLES / names.len().max(1)).clamp(1, MAX_CONFIRMATIONS);
    let samples: Vec<_> = collection
        .store
        .read(move |store| {
            names
                .iter()
                .map(|name| sample_of(store, name, sample_size))
                .collect()
        })
        .await?;
    let mut unknown = Vec::new();
    let mut databases = Vec::new();
    // Of the databases that are found to be empty now, whether Glue confirms that of all.
    let mut are_drops_confirmed = None;
    for ((name, outcome), sample) in outcomes.iter().zip(samples) {
        // Views are stored last, so a first listing that was cut short has stored only a part.
        let was_stored = listing.previous_listing.is_some()
            && listing
                .databases
                .get(name)
                .is_some_and(|state| state.listed_at.is_some());
        let is_unreadable = matches!(outcome, DatabaseOutcome::Unreadable(_));
        let mut out_of_sight = None;
        // Where the store had the database, it has kept or dropped each table by itself.
        if let Some(mut known) = remembered.remove(name)
            && (!was_stored || known.missing_since.is_some())
        {
            let is_empty = sample.is_empty();
            let missing_for =
                collection.began - *known.missing_since.get_or_insert(collection.began);
            match grace_period(listing, &known, outcome, is_empty).await? {
                Some(grace) if missing_for <= grace => out_of_sight = Some(known),
                Some(_) => are_drops_confirmed = Some(false),
                None if is_empty => _ = are_drops_confirmed.get_or_insert(true),
                None => {}
            }
        }
        if out_of_sight.is_some() || is_unreadable && !was_stored {
            unknown.push(UnknownPart {
                name: format!("database {name}"),
                is_transient: outcome.is_transient_failure(),
                had_tables: out_of_sight.is_some(),
            });
        }
        if out_of_sight.is_some() && !is_unreadable {
            collection.counters.add_problem(&format!(
                "database {name}: Glue no longer lists tables that it had, and does not confirm that they were dropped: \
                 grant DESCRIBE on them, or exclude them in `athena.scope`"
            ));
        }
        let in_sight = (!sample.is_empty()).then(|| KnownDatabase {
            name: name.clone(),
            tables: sample,
            missing_since: None,
        });
        databases.extend(out_of_sight.or(in_sight));
    }
    if let Some(are_confirmed) = are_drops_confirmed {
        // With a scope, a typo in it may be why nothing else is left.
        let is_explained = are_confirmed && collection.policy().scope.is_everything();
        let note = move |status: &mut CatalogStatus| status.was_last_drop_confirmed = is_explained;
        collection
            .write(move |_, store| store.update_note(note))
            .await?;
    }
    let checkpoints = &collection.connection.checkpoints;
    if checkpoints
        .read(|checkpoint| checkpoint.databases != databases)
        .await?
    {
        checkpoints
            .update(|checkpoint| checkpoint.databases.clone_from(&databases))
            .await?;
    }
    Ok(unknown)
}

/// How long the object list waits for a database's tables. `None` if none is out of sight.
async fn grace_period(
    listing: &Arc<Listing>,
    known: &KnownDatabase,
    outcome: &DatabaseOutcome,
    is_empty: bool,
) -> Result<Option<TimeDelta>, Error> {
    Ok(match outcome {
        DatabaseOutcome::Gone => None,
        DatabaseOutcome::Unreadable(error) if error.is_transient() => Some(TimeDelta::MAX),
        DatabaseOutcome::Unreadable(_) => Some(DATABASE_GRACE),
        DatabaseOutcome::Listed { .. } if known.tables.is_empty() => {
            // With a rule on tables, the scope may be why none is left.
            let scope = &listing.collection.policy().scope;
            let mut rules = scope.include.iter().chain(&scope.exclude);
            (is_empty && rules.all(|rule| rule.table.matches_all())).then_some(DATABASE_GRACE)
        }
        DatabaseOutcome::Listed { .. } => match count_hidden(listing, known).await? {
            0 => None,
            hidden if is_empty || 2 * hidden > known.tables.len() => Some(DATABASE_GRACE),
            _ => Some(TABLE_GRACE),
        },
    })
}

/// How many of the tables that the checkpoint names are out of sight without having been dropped.
async fn count_hidden(listing: &Arc<Listing>, known: &KnownDatabase) -> Result<usize, Error> {
    let collection = &listing.collection;
    let names: Vec<_> = known
        .tables
        .iter()
        .map(|table| known.name.table(table))
        .collect();
    let not_listed = move |store: &Transaction<'_>| {
        let mut missing = Vec::new();
        for name in names {
            missing.extend(store.is_view(&name)?.is_none().then_some(name));
        }
        Ok(missing)
    };
    let verdicts: Vec<_> = stream::iter(collection.store.read(not_listed).await?)
        .map(|name| async move { confirm(listing, &name).await })
        .buffer_unordered(collection.settings().concurrency)
        .try_collect()
        .await?;
    // If one is there after all, the listing has missed it, and so may have missed others.
    Ok(verdicts
        .iter()
        .filter(|verdict| matches!(verdict, Verdict::Hidden | Verdict::Present))
        .count())
}

/// Up to `size` of a database's stored tables, spread evenly over their names.
fn sample_of(
    store: &Transaction<'_>,
    database: &DatabaseName,
    size: usize,
) -> Result<Vec<String>, athena_agent_store::Error> {
    let all = store.tables_except(database, &[])?;
    let step = all.len().div_ceil(size).max(1);
    Ok(all
        .iter()
        .step_by(step)
        .map(|name| name.table().to_owned())
        .collect())
}
