//! Finds the statement that an `EXECUTE` ran.
//!
//! Athena gives only a prepared statement's current text, which counts if it is older than the query.
//! Drivers prepare, execute and deallocate in one go, so a `PREPARE` on the same page of history counts
//! too. Where neither settles it, the query is stored without tables.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use athena_agent_model::{Execution, PreparedStatement, QueryStatus, Time};
use athena_agent_sql::{Analyzer, NoSchemas};
use chrono::TimeDelta;
use parking_lot::Mutex;

use super::process::FinishedQuery;
use crate::SourceError;
use crate::collection::Collection;

/// A `PREPARE` this shortly before its `EXECUTE` is taken without asking Athena.
const IMMEDIATELY: TimeDelta = TimeDelta::minutes(1);
/// An older `PREPARE` is not trusted, as a change through Athena's API leaves no trace in the history.
const MAX_PREPARE_AGE: TimeDelta = TimeDelta::hours(1);
/// Athena may cut a statement's time to whole seconds.
const TIME_RESOLUTION: TimeDelta = TimeDelta::seconds(1);
/// Each cache is emptied when it holds this much.
const MAX_CACHED_BYTES: usize = 8 << 20;
const ENTRY_BYTES: usize = 400;

/// The `PREPARE` before each `EXECUTE` that is not stored yet, by query id. It lives as long as the
/// connection, because a query that is still running is stored by a later pass.
#[derive(Default)]
pub(crate) struct SeenPrepares(Mutex<HashMap<String, SeenPrepare>>);

struct SeenPrepare {
    sql: Arc<str>,
    is_immediate: bool,
    /// Whether a later `PREPARE` explains why Athena now has another text.
    is_prepared_again: bool,
}

impl SeenPrepares {
    /// Pairs each `EXECUTE` with its `PREPARE`. `page` must be queries of one workgroup with no gap.
    pub(super) fn record(&self, page: &[Execution]) {
        let mut prepares: HashMap<String, Vec<(&Execution, Arc<str>)>> = HashMap::new();
        let mut executes = Vec::new();
        for query in page {
            match usage(query) {
                Some(Usage::Prepares { name, sql }) => {
                    prepares.entry(name).or_default().push((query, sql));
                }
                Some(Usage::Executes { name }) => executes.push((query, name.to_lowercase())),
                None => {}
            }
        }
        if executes.is_empty() {
            return;
        }
        let mut seen = self.0.lock();
        let bytes = seen.values().map(|it| ENTRY_BYTES + it.sql.len());
        if bytes.sum::<usize>() > MAX_CACHED_BYTES {
            seen.clear();
        }
        for (query, name) in executes {
            let prepares = prepares.get(&name).map_or(&[][..], Vec::as_slice);
            let last = last_prepare(prepares, query.submitted_at);
            seen.extend(last.map(|prepare| (query.id.clone(), prepare)));
        }
    }
}

/// Of the `PREPARE`s of one name, the one that held at `at`. `None` if two of them raced.
fn last_prepare(prepares: &[(&Execution, Arc<str>)], at: Time) -> Option<SeenPrepare> {
    let (earlier, later): (Vec<_>, Vec<_>) = prepares
        .iter()
        .filter(|(query, _)| query.status != Some(QueryStatus::Failed))
        .partition(|(query, _)| query.submitted_at <= at);
    let (last, sql) = earlier.iter().max_by_key(|(query, _)| query.submitted_at)?;
    let age = at - last.finished_at?;
    let is_uncontested = earlier.iter().all(|(other, other_sql)| {
        other_sql == sql || other.finished_at.is_some_and(|end| end < last.submitted_at)
    });
    let holds = last.status == Some(QueryStatus::Success)
        && (TimeDelta::zero()..=MAX_PREPARE_AGE).contains(&age)
        && is_uncontested;
    holds.then(|| SeenPrepare {
        sql: sql.clone(),
        is_immediate: age <= IMMEDIATELY,
        is_prepared_again: !later.is_empty(),
    })
}

/// Asks Athena for prepared statements. It lives for one pass.
#[derive(Default)]
pub(super) struct StatementFinder {
    /// By workgroup and name.
    answers: Mutex<HashMap<(String, String), Arc<Answer>>>,
    /// These are left alone for the rest of the pass.
    denied_workgroups: Mutex<HashSet<String>>,
}

struct Answer {
    asked_at: Time,
    statement: Option<PreparedStatement>,
}

impl StatementFinder {
    /// Gives each `EXECUTE` among `queries` its statement, where that is certain. It fails only for
    /// a fault that will pass, so that the page is read again.
    pub async fn attach(
        &self,
        collection: &Collection,
        queries: &mut [FinishedQuery],
    ) -> Result<(), SourceError> {
        let seen_prepares = &collection.connection.seen_prepares.0;
        for query in queries {
            let execution = &query.execution;
            let Some(Usage::Executes { name }) = usage(execution) else {
                continue;
            };
            let seen = seen_prepares.lock().remove(&execution.id);
            if let Some(seen) = seen.as_ref().filter(|seen| seen.is_immediate) {
                query.prepared_sql = Some(seen.sql.clone());
                continue;
            }
            let answer = self.ask(collection, execution, name).await?;
            let current = answer.as_ref().and_then(|answer| answer.statement.as_ref());
            query.prepared_sql = match current {
                Some(current)
                    if current.modified_at <= execution.submitted_at - TIME_RESOLUTION =>
                {
                    Some(current.sql.as_str().into())
                }
                Some(_) => seen.filter(|it| it.is_prepared_again).map(|it| it.sql),
                None => seen.map(|it| it.sql),
            };
        }
        Ok(())
    }

    /// What Athena had under `name` at some time after the query began. `None` if it will not say.
    async fn ask(
        &self,
        collection: &Collection,
        query: &Execution,
        name: String,
    ) -> Result<Option<Arc<Answer>>, SourceError> {
        if self.denied_workgroups.lock().contains(&query.workgroup) {
            return Ok(None);
        }
        let key = (query.workgroup.clone(), name);
        let cached = self.answers.lock().get(&key).cloned();
        if let Some(answer) = cached.filter(|answer| answer.asked_at >= query.submitted_at) {
            return Ok(Some(answer));
        }
        let asked_at = collection.now();
        let statement = match collection.source().prepared_statement(&key.0, &key.1).await {
            Ok(statement) => statement,
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => {
                tracing::warn!("{error}; until then, `EXECUTE` goes without tables and lineage");
                self.denied_workgroups.lock().insert(key.0);
                return Ok(None);
            }
        };
        let answer = Arc::new(Answer {
            asked_at,
            statement,
        });
        let mut answers = self.answers.lock();
        let texts = answers.values().flat_map(|answer| &answer.statement);
        let bytes: usize = texts.map(|statement| statement.sql.len()).sum();
        if bytes + answers.len() * ENTRY_BYTES > MAX_CACHED_BYTES {
            answers.clear();
        }
        answers.insert(key, answer.clone());
        Ok(Some(answer))
    }
}

/// What a query does with a prepared statement.
enum Usage {
    /// The name is in lower case.
    Prepares { name: String, sql: Arc<str> },
    /// The name is as it was written, which is how Athena is asked for it.
    Executes { name: String },
}

fn usage(query: &Execution) -> Option<Usage> {
    // Few queries have either word, and the others need not be analysed twice.
    let is_keyword =
        |word: &str| word.eq_ignore_ascii_case("execute") || word.eq_ignore_ascii_case("prepare");
    let mut words = query.sql.split(|c: char| !c.is_ascii_alphabetic());
    if query.is_duckdb || !words.any(is_keyword) {
        return None;
    }
    let analysis = Analyzer::new().analyze(&query.sql, &query.default_database(), &NoSchemas);
    match &analysis.prepares {
        Some(prepared) => Some(Usage::Prepares {
            name: prepared.name.clone(),
            sql: prepared.sql.as_str().into(),
        }),
        None => analysis
            .executes
            .clone()
            .map(|name| Usage::Executes { name }),
    }
}
