//! Stores a page of finished queries, once the tables that they name are known.

use std::collections::BTreeSet;
use std::sync::Arc;

use athena_agent_model::{Execution, Principal, TableName, Time};
use athena_agent_sql::{Source, Statement};
use athena_agent_store::{HistoryProgress, HistoryWindow, Settings, Transaction};
use itertools::Itertools;

use super::record::{Processed, QueryProcessor};
use crate::collection::Collection;
use crate::privacy::{ResolvedScope, dialect_of};
use crate::schemas::SchemaResolver;
use crate::{Error, lookups};

pub(super) type StoreResult<T> = Result<T, athena_agent_store::Error>;

/// A query that has ended, as Athena reports it.
pub(super) struct FinishedQuery {
    pub execution: Execution,
    pub principal: Principal,
    /// The statement that it ran, if it is an `EXECUTE` and that is known.
    pub prepared_sql: Option<Arc<str>>,
}

/// Stores a page's queries together with the window that covers them. Tells whether there is news to deliver.
///
/// Where the store knows too little of the tables that they name, Glue is asked first.
pub(super) async fn store_page(
    collection: &Collection,
    queries: Vec<FinishedQuery>,
    window: HistoryWindow,
    progress: HistoryProgress,
) -> Result<bool, Error> {
    let last_finish = queries
        .iter()
        .map(|query| finished_at(&query.execution))
        .max()
        .unwrap_or_default();
    let page = Arc::new((queries, window, progress));
    let attempt = |may_ask: bool| {
        let page = page.clone();
        collection.write(move |collection, store| {
            let (queries, window, progress) = &*page;
            let (processed, wanted) = process(collection, store, queries)?;
            if may_ask && !wanted.is_empty() {
                return Ok(Err(wanted));
            }
            let before = store.revision()?;
            for (finished, (query, trace)) in queries.iter().zip(&processed) {
                query
                    .iter()
                    .try_for_each(|query| store.add_query(query).map(drop))?;
                trace.iter().try_for_each(|trace| {
                    store
                        .add_write(
                            &finished.execution.id,
                            finished_at(&finished.execution),
                            trace,
                        )
                        .map(drop)
                })?;
            }
            if progress.complete.is_some()
                || !progress.opened.is_empty()
                || !progress.closed.is_empty()
            {
                store.add_history_progress(progress, collection.now())?;
            }
            store.set_history_window(&progress.workgroup, Some(window))?;
            Ok(Ok(store.revision()? > before))
        })
    };
    match attempt(true).await? {
        Ok(has_news) => Ok(has_news),
        Err(wanted) => {
            lookups::look_up(collection, wanted, last_finish).await?;
            Ok(attempt(false).await?.unwrap_or_default())
        }
    }
}

pub(super) fn finished_at(execution: &Execution) -> Time {
    execution.finished_at.unwrap_or(execution.submitted_at)
}

/// Also gives the tables that Glue should be asked about.
fn process(
    collection: &Collection,
    store: &mut Transaction<'_>,
    queries: &[FinishedQuery],
) -> StoreResult<(Vec<Processed>, BTreeSet<TableName>)> {
    let scope = ResolvedScope::load(store, collection.policy())?;
    let secret = store.singleton::<Settings>()?.secret;
    let schemas = SchemaResolver::new(store, &scope);
    let process_one = |query: &FinishedQuery| {
        let execution = &query.execution;
        let default = execution.default_database();
        let dialect = dialect_of(execution.is_duckdb);
        let source = Source::new(&execution.sql);
        let statement = &Statement::in_dialect(&source, dialect);
        let prepared_source = query.prepared_sql.as_deref().map(Source::new);
        let prepared =
            (prepared_source.as_ref()).map(|source| Statement::in_dialect(source, dialect));
        let analysis = collection.analyzer.lock().analyze_statement(
            prepared.as_ref().unwrap_or(statement),
            &default,
            &schemas.at(finished_at(execution)),
        );
        let processor = QueryProcessor {
            collection,
            scope: &scope,
            schemas: &schemas,
            secret: &secret,
            query,
            statement,
            prepared: prepared.as_ref(),
            default,
            analysis: &analysis,
        };
        processor.run()
    };
    let processed = queries.iter().map(process_one).try_collect()?;
    Ok((processed, schemas.finish()?))
}
