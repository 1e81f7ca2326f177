//! Asks Glue about single tables that some SQL names, and keeps the answers.

use std::collections::BTreeSet;
use std::sync::Arc;

use athena_agent_model::{DatabaseName, TableName, Time};
use athena_agent_sql::redact_failed;
use athena_agent_store::{KnownTable, Lookup};
use futures::{StreamExt, TryStreamExt, stream};

use crate::collection::Collection;
use crate::privacy::ResolvedScope;
use crate::schemas::{SchemaResolver, record_new_shape};
use crate::{Connection, Error, SourceError, SourceErrorKind};

/// What Glue said of one table.
struct Answer {
    name: TableName,
    link_target: Option<TableName>,
    outcome: Result<Lookup, SourceError>,
}

/// Asks for each table. `as_of` is a time that is known to have passed at AWS.
///
/// A fault of Glue's costs only columns in some edges until the table is asked for again. It is an
/// error only where the table could be a link to an excluded one.
pub(crate) async fn look_up(
    collection: &Collection,
    names: BTreeSet<TableName>,
    as_of: Time,
) -> Result<(), Error> {
    let as_of = as_of.max(collection.now());
    let answers = stream::iter(names)
        .map(|name| ask(collection, name))
        .buffer_unordered(collection.settings().concurrency);
    let answers: Vec<_> = answers.try_collect().await?;
    let blocker = collection.write(move |collection, store| {
        let mut blocker = None;
        for Answer {
            name,
            link_target,
            outcome,
        } in answers
        {
            if let Some(target) = &link_target {
                store.set_table_link(&name, Some(target))?;
            }
            let mut answer = match outcome {
                Ok(answer) => answer,
                Err(error)
                    if error.is_transient()
                        && !collection.policy().scope.exclude.is_empty()
                        && store.is_view(&name)?.is_none() =>
                {
                    blocker = Some(error);
                    continue;
                }
                Err(error) => {
                    if error.kind != SourceErrorKind::Invalid {
                        let message = format!("{error}; until then its lineage may lack columns");
                        collection.counters.warn_once(&error.object, &message);
                    }
                    Lookup::Refused
                }
            };
            if answer != Lookup::Refused {
                let since = record_new_shape(store, &name, answer.shape())?;
                if let (Lookup::Found(shape), Some(since)) = (&mut answer, since) {
                    shape.columns_since = since.min(as_of);
                }
            }
            // Pages of history ask side by side, and one must not undo what another has shown.
            let as_of = match store.looked_up_table(&name)? {
                Some(last) if last.answer == answer => as_of.max(last.as_of),
                _ => as_of,
            };
            store.put_lookup(&name, &KnownTable { answer, as_of })?;
        }
        Ok(blocker)
    });
    blocker.await?.map_or(Ok(()), |error| Err(error.into()))
}

async fn ask(collection: &Collection, name: TableName) -> Result<Answer, Error> {
    let mut link_target = None;
    let outcome = match collection.source().find_table(&name).await {
        Ok(mut page) => {
            link_target = page.links.pop().map(|(_, target)| target);
            let key = name.clone();
            let listed = collection
                .store
                .read(move |store| store.listed_table(&key))
                .await?;
            match page.entries.pop() {
                Some(entry) => entry
                    .shape(listed.and_then(|listed| listed.listing_state.metadata))
                    .await
                    .map(Lookup::Found),
                None => Ok(Lookup::Missing),
            }
        }
        Err(error) if error.is_not_found() => Ok(Lookup::Missing),
        Err(error) => Err(error),
    };
    Ok(Answer {
        name,
        link_target,
        outcome,
    })
}

/// The first of these tables that is out of scope once links and copies are resolved, if one is.
///
/// Call it before running SQL that names them. It asks Glue each time, as a link can be made at any moment.
pub async fn first_out_of_scope(
    connection: &Arc<Connection>,
    tables: BTreeSet<TableName>,
) -> Result<Option<TableName>, Error> {
    let policy = &connection.settings.policy;
    if policy.scope.is_everything() {
        return Ok(None);
    }
    let collection = Collection::begin(connection, &Arc::default()).await?;
    let originals: BTreeSet<_> = tables.iter().map(TableName::without_dbt_suffixes).collect();
    let mut asked = originals;
    asked.retain(|name| {
        policy.scope.contains(name) && (!policy.scope.exclude.is_empty() || !tables.contains(name))
    });
    look_up(&collection, asked, collection.began).await?;
    collection
        .write(move |collection, store| {
            let visible =
                ResolvedScope::load(store, collection.policy())?.visible_among(store, &tables)?;
            Ok(tables.into_iter().find(|name| !visible.contains(name)))
        })
        .await
}

/// Redacts a statement that has not run yet, keeping the names that the catalog knows.
pub async fn redact_unrun(
    connection: &Arc<Connection>,
    sql: &str,
    default: &DatabaseName,
) -> Result<String, Error> {
    let collection = Collection::begin(connection, &Arc::default()).await?;
    let redact = || {
        let sql = sql.to_owned();
        let default = default.clone();
        collection.write(move |collection, store| {
            let scope = ResolvedScope::load(store, collection.policy())?;
            let schemas = SchemaResolver::new(store, &scope);
            let redacted = redact_failed(&sql, &default, &schemas.latest());
            Ok((redacted.text, schemas.finish()?))
        })
    };
    let (text, wanted) = redact().await?;
    if wanted.is_empty() {
        return Ok(text);
    }
    look_up(&collection, wanted, collection.began).await?;
    Ok(redact().await?.0)
}
