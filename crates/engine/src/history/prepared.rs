//! Finds the statement that an `EXECUTE` ran.
//!
//! Athena gives only a prepared statement's current text, which counts if it is older than the query.
//! Drivers prepare, execute and deallocate in one go, so a `PREPARE` shortly before it in the history
//! counts too. Where neither settles it, the query is stored without tables.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use athena_agent_model::{Execution, PreparedStatement, QueryStatus, Time};
use athena_agent_sql::{Analysis, Analyzer, NoSchemas, first_word};
use chrono::TimeDelta;
use parking_lot::Mutex;

use super::process::FinishedQuery;
use crate::SourceError;
use crate::collection::Collection;

/// A `PREPARE` this shortly before its `EXECUTE` is taken without asking Athena.
const IMMEDIATELY: TimeDelta = TimeDelta::minutes(1);
/// An older `PREPARE` is not trusted, as a change through Athena's API leaves no trace in the history.
pub(super) const MAX_PREPARE_AGE: TimeDelta = TimeDelta::hours(1);
/// Athena may cut a statement's time to whole seconds.
const TIME_RESOLUTION: TimeDelta = TimeDelta::seconds(1);
/// Each cache is emptied when it holds this much.
pub(super) const MAX_CACHED_BYTES: usize = 8 << 20;
const ENTRY_BYTES: usize = 400;

/// What is known of each `EXECUTE` that is not stored yet, by query id. It lives as long as the
/// connection, because a query that is still running is stored by a later pass.
#[derive(Default)]
pub(crate) struct SeenPrepares(Mutex<HashMap<String, SeenPrepare>>);

struct SeenPrepare {
    sql: Arc<str>,
    /// Whether it needs no comparison with the statement that Athena has now.
    is_certain: bool,
    /// Whether a later `PREPARE` explains why Athena now has another text.
    is_prepared_again: bool,
}

/// A `PREPARE` in the history that has not failed.
pub(super) struct Prepare {
    /// In lower case.
    pub name: String,
    pub sql: Arc<str>,
    pub submitted_at: Time,
    finished_at: Option<Time>,
    has_succeeded: bool,
}

impl Prepare {
    pub fn of(query: &Execution) -> Option<Self> {
        let analysis = analysis_of(query).filter(|_| query.status != Some(QueryStatus::Failed))?;
        let prepared = analysis.prepares.as_ref()?;
        Some(Self {
            name: prepared.name.clone(),
            sql: prepared.sql.as_str().into(),
            submitted_at: query.submitted_at,
            finished_at: query.finished_at,
            has_succeeded: query.status == Some(QueryStatus::Success),
        })
    }
}

impl SeenPrepares {
    pub(super) fn has(&self, execute: &Execution) -> bool {
        self.0.lock().contains_key(&execute.id)
    }

    /// Pairs an `EXECUTE` with one of the `prepares` of its name, which must come from history with no gap.
    pub(super) fn pair(&self, execute: &Execution, prepares: &[&Prepare]) {
        if let Some(prepare) = last_prepare(prepares, execute.submitted_at) {
            self.insert(execute, prepare);
        }
    }

    /// Notes the statement that an `EXECUTE` is known to have run.
    pub(super) fn confirm(&self, execute: &Execution, sql: Arc<str>) {
        let prepare = SeenPrepare {
            sql,
            is_certain: true,
            is_prepared_again: false,
        };
        self.insert(execute, prepare);
    }

    fn insert(&self, execute: &Execution, prepare: SeenPrepare) {
        let mut seen = self.0.lock();
        let bytes = seen.values().map(|it| ENTRY_BYTES + it.sql.len());
        if bytes.sum::<usize>() > MAX_CACHED_BYTES {
            seen.clear();
        }
        seen.insert(execute.id.clone(), prepare);
    }
}

/// Of the `PREPARE`s of one name, the one that held at `at`. `None` if two of them raced.
fn last_prepare(prepares: &[&Prepare], at: Time) -> Option<SeenPrepare> {
    let earlier = || prepares.iter().filter(|prepare| prepare.submitted_at <= at);
    let last = earlier().max_by_key(|prepare| prepare.submitted_at)?;
    let age = at - last.finished_at?;
    let is_uncontested = earlier().all(|other| {
        other.sql == last.sql || other.finished_at.is_some_and(|end| end < last.submitted_at)
    });
    let holds = last.has_succeeded
        && (TimeDelta::zero()..=MAX_PREPARE_AGE).contains(&age)
        && is_uncontested;
    holds.then(|| SeenPrepare {
        sql: last.sql.clone(),
        is_certain: age <= IMMEDIATELY,
        is_prepared_again: earlier().count() < prepares.len(),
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
            let Some(name) = executed_name(execution) else {
                continue;
            };
            let seen = seen_prepares.lock().remove(&execution.id);
            if let Some(seen) = seen.as_ref().filter(|seen| seen.is_certain) {
                query.prepared_sql = Some(seen.sql.clone());
                continue;
            }
            let answer = self.ask(collection, execution, &name).await?;
            let current = answer.as_ref().and_then(|answer| answer.statement.as_ref());
            query.prepared_sql = match current {
                Some(current) => sql_if_unchanged(current, execution)
                    .or_else(|| seen.filter(|it| it.is_prepared_again).map(|it| it.sql)),
                None => seen.map(|it| it.sql),
            };
        }
        Ok(())
    }

    /// The statement that Athena has under `name`, if `execute` must have run it.
    pub async fn unchanged_statement(
        &self,
        collection: &Collection,
        execute: &Execution,
        name: &str,
    ) -> Result<Option<Arc<str>>, SourceError> {
        let answer = self.ask(collection, execute, name).await?;
        Ok(answer.and_then(|answer| sql_if_unchanged(answer.statement.as_ref()?, execute)))
    }

    /// What Athena had under `name` at some time after the query began. `None` if it will not say.
    async fn ask(
        &self,
        collection: &Collection,
        query: &Execution,
        name: &str,
    ) -> Result<Option<Arc<Answer>>, SourceError> {
        if self.denied_workgroups.lock().contains(&query.workgroup) {
            return Ok(None);
        }
        let key = (query.workgroup.clone(), name.to_owned());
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

/// The statement's text, if it has not changed since before `execute` began.
fn sql_if_unchanged(statement: &PreparedStatement, execute: &Execution) -> Option<Arc<str>> {
    let is_unchanged = statement.modified_at <= execute.submitted_at - TIME_RESOLUTION;
    is_unchanged.then(|| statement.sql.as_str().into())
}

/// The name of the statement that an `EXECUTE` runs, as it was written, which is how Athena is asked for it.
pub(super) fn executed_name(query: &Execution) -> Option<String> {
    analysis_of(query)?.executes.clone()
}

/// Analyses only a `PREPARE` or an `EXECUTE`, so any other query costs no more than its first word.
fn analysis_of(query: &Execution) -> Option<Arc<Analysis>> {
    let word = first_word(&query.sql).filter(|_| !query.is_duckdb)?;
    (word.eq_ignore_ascii_case("execute") || word.eq_ignore_ascii_case("prepare"))
        .then(|| Analyzer::new().analyze(&query.sql, &query.default_database(), &NoSchemas))
}
