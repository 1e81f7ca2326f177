//! Keeps hidden tables from reading as dropped when the store that knew them is gone.
//!
//! The checkpoint names each database that had tables, and one table of it. That is enough to tell
//! that something is out of sight, though not what, so the object list must wait.

use std::collections::BTreeMap;
use std::sync::Arc;

use athena_agent_model::DatabaseName;
use athena_agent_store::checkpoint::KnownDatabase;
use athena_agent_store::{CatalogStatus, UnknownPart};
use chrono::TimeDelta;

use super::drops::{DATABASE_GRACE, DatabaseOutcome, TABLE_GRACE, Verdict, confirm};
use super::pages::Listing;
use crate::Error;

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
    let first_tables: Vec<_> = collection
        .store
        .read(move |store| {
            names
                .iter()
                .map(|name| store.first_table_of(name))
                .collect()
        })
        .await?;
    let mut unknown = Vec::new();
    let mut databases = Vec::new();
    // Of the databases that are found to be empty now, whether Glue confirms that of all.
    let mut are_drops_confirmed = None;
    for ((name, outcome), first_table) in outcomes.iter().zip(first_tables) {
        let was_stored = listing
            .databases
            .get(name)
            .is_some_and(|state| state.listed_at.is_some());
        let is_unreadable = matches!(outcome, DatabaseOutcome::Unreadable(_));
        let mut out_of_sight = None;
        // Where the store had the database, it has kept or dropped each table by itself.
        if let Some(mut known) = remembered.remove(name)
            && (!was_stored || known.missing_since.is_some())
        {
            let is_empty = first_table.is_none();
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
        let in_sight = first_table.map(|table| KnownDatabase {
            name: name.clone(),
            table: Some(table.table().to_owned()),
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
        DatabaseOutcome::Listed { .. } => {
            let grace = if is_empty {
                DATABASE_GRACE
            } else {
                TABLE_GRACE
            };
            is_hidden(listing, known, is_empty).await?.then_some(grace)
        }
    })
}

/// Whether the table that the checkpoint names is out of sight without having been dropped.
async fn is_hidden(
    listing: &Arc<Listing>,
    known: &KnownDatabase,
    is_empty: bool,
) -> Result<bool, Error> {
    let scope = &listing.collection.policy().scope;
    let Some(table) = known.table.as_ref().map(|table| known.name.table(table)) else {
        // With a rule on tables, the scope may be why none is left.
        let mut rules = scope.include.iter().chain(&scope.exclude);
        return Ok(is_empty && rules.all(|rule| rule.table.matches_all()));
    };
    let name = table.clone();
    if listing
        .collection
        .store
        .read(move |store| store.is_view(&name))
        .await?
        .is_some()
    {
        return Ok(false);
    }
    Ok(confirm(listing, &table).await? == Verdict::Hidden)
}
