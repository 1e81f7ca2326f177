//! Keeps hidden tables from reading as dropped when the store that knew them is gone.
//!
//! The checkpoint names each database that had tables, and one table of it. That is enough to tell
//! that something is out of sight, though not what, so the object list must wait.

use std::collections::BTreeMap;
use std::sync::Arc;

use athena_agent_model::DatabaseName;
use athena_agent_store::checkpoint::KnownDatabase;
use athena_agent_store::{CatalogStatus, UnknownPart};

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
    let now = collection.began;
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
    let mut remembered: BTreeMap<_, _> = remembered
        .into_iter()
        .map(|known| (known.name.clone(), known))
        .collect();
    let mut unknown = Vec::new();
    let mut databases = Vec::new();
    let mut has_seen_a_drop = false;
    for ((name, outcome), first_table) in outcomes.iter().zip(first_tables) {
        let was_stored = listing
            .databases
            .get(name)
            .is_some_and(|state| state.listed_at.is_some());
        // Where the store had the database, it has kept or dropped each table by itself.
        let mut known = remembered
            .remove(name)
            .filter(|known| !was_stored || known.missing_since.is_some());
        let grace = match (outcome, &known) {
            (DatabaseOutcome::Unreadable(error), Some(_)) if error.is_transient() => {
                Some(chrono::TimeDelta::MAX)
            }
            (DatabaseOutcome::Unreadable(_), Some(_)) => Some(DATABASE_GRACE),
            (DatabaseOutcome::Listed { .. }, Some(known))
                if is_hidden(listing, known, first_table.is_none()).await? =>
            {
                Some(if first_table.is_none() {
                    DATABASE_GRACE
                } else {
                    TABLE_GRACE
                })
            }
            _ => None,
        };
        has_seen_a_drop |= known.is_some() && grace.is_none() && first_table.is_none();
        known.take_if(|known| {
            grace.is_none_or(|grace| now - *known.missing_since.get_or_insert(now) > grace)
        });

        let is_unlisted = matches!(outcome, DatabaseOutcome::Unreadable(_)) && !was_stored;
        if known.is_some() || is_unlisted {
            unknown.push(UnknownPart {
                name: format!("database {name}"),
                is_transient: outcome.is_transient_failure(),
                had_tables: known.is_some(),
            });
        }
        if known.is_some() && !matches!(outcome, DatabaseOutcome::Unreadable(_)) {
            collection.counters.add_problem(&format!(
                "database {name}: Glue no longer lists tables that it had, and does not confirm that they were dropped: \
                 grant DESCRIBE on them, or exclude them in `athena.scope`"
            ));
        }
        databases.extend(known.or_else(|| {
            Some(KnownDatabase {
                name: name.clone(),
                table: Some(first_table?.table().to_owned()),
                missing_since: None,
            })
        }));
    }
    if has_seen_a_drop && collection.policy().scope.is_everything() {
        collection
            .write(|_, store| {
                store
                    .update_note(|status: &mut CatalogStatus| status.was_last_drop_confirmed = true)
            })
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
