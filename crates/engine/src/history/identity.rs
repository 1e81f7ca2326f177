//! Finds who started each query, in CloudTrail's records.
//!
//! CloudTrail cannot be searched by query id, only by time, and gives 50 records a second. So the
//! search starts at the newest query that lacks a record, and after each page skips to the next one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use athena_agent_model::{Execution, Identity, Principal, Time};
use athena_agent_sql::comment_user;
use chrono::TimeDelta;
use tokio::sync::Mutex;

use super::process::FinishedQuery;
use crate::collection::Collection;
use crate::source::QueryStart;
use crate::{SourceError, SourceErrorKind};

/// How long from its start a query waits for its record.
const MAX_WAIT: TimeDelta = TimeDelta::minutes(20);
/// How far a record's time may lie from its query's submission.
const CLOCK_SLACK: TimeDelta = TimeDelta::seconds(5);
/// How long the search for one page of queries may take.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(90);
/// Records of other workgroups' queries are kept for them, up to this many.
const MAX_CACHED: usize = 20_000;

/// Lives for one pass.
#[derive(Default)]
pub(super) struct IdentityFinder(Mutex<State>);

#[derive(Default)]
struct State {
    starts: HashMap<String, Arc<QueryStart>>,
    /// After a failure, CloudTrail is left alone for the rest of the pass.
    failure: Option<SourceErrorKind>,
}

impl IdentityFinder {
    /// Gives the queries that are ready, and those that wait for their record.
    pub async fn attach(
        &self,
        collection: &Collection,
        queries: Vec<Execution>,
    ) -> (Vec<FinishedQuery>, Vec<Execution>) {
        let level = collection.policy().identity;
        if level == Identity::Off || queries.is_empty() {
            let anonymous = |execution| FinishedQuery {
                execution,
                principal: Principal::default(),
                prepared_sql: None,
            };
            return (queries.into_iter().map(anonymous).collect(), Vec::new());
        }
        let mut state = self.0.lock().await;
        let now = collection.now();
        if state.starts.len() > MAX_CACHED {
            state.starts.clear();
        }
        if state.failure.is_none() {
            let search =
                tokio::time::timeout(SEARCH_TIMEOUT, state.search(collection, &queries)).await;
            if let Err(error) = search.unwrap_or_else(|_| Err(too_slow())) {
                collection.counters.add_problem(&format!(
                    "{error}; until then, queries go without who ran them"
                ));
                state.failure = Some(error.kind);
            }
        }
        let may_still_come = state
            .failure
            .is_none_or(|kind| kind == SourceErrorKind::Transient);
        let mut ready = Vec::new();
        let mut waiting = Vec::new();
        for execution in queries {
            let start = state.starts.remove(&execution.id);
            if start.is_none() && may_still_come && now - execution.submitted_at < MAX_WAIT {
                waiting.push(execution);
                continue;
            }
            let start = start.unwrap_or_default();
            let user = || start.user.clone().or_else(|| comment_user(&execution.sql));
            let principal = Principal {
                role: start.role.clone(),
                user: (level == Identity::User).then(user).flatten(),
            };
            ready.push(FinishedQuery {
                execution,
                principal,
                prepared_sql: None,
            });
        }
        (ready, waiting)
    }
}

impl State {
    async fn search(
        &mut self,
        collection: &Collection,
        queries: &[Execution],
    ) -> Result<(), SourceError> {
        // Every record from this time on has been read.
        let mut searched_from = Time::MAX_UTC;
        loop {
            let lacking = queries
                .iter()
                .filter(|query| !self.starts.contains_key(&query.id))
                .map(|query| query.submitted_at);
            let times: Vec<_> = lacking
                .filter(|at| *at - CLOCK_SLACK < searched_from)
                .collect();
            let Some((oldest, newest)) = times.iter().min().zip(times.iter().max()) else {
                return Ok(());
            };
            let period = *oldest - CLOCK_SLACK..*newest + CLOCK_SLACK;
            let mut token = None;
            loop {
                let page = collection
                    .source()
                    .query_starts(period.clone(), token)
                    .await?;
                self.starts.extend(
                    page.starts
                        .into_iter()
                        .map(|start| (start.query_id.clone(), start)),
                );
                token = page.next;
                if token.is_none() {
                    return Ok(());
                }
                // Further records may share the oldest one's second.
                if let Some(reached) = page
                    .oldest
                    .filter(|reached| *reached < *newest - CLOCK_SLACK)
                {
                    searched_from = reached + TimeDelta::milliseconds(1);
                    break;
                }
            }
        }
    }
}

fn too_slow() -> SourceError {
    SourceError {
        kind: SourceErrorKind::Transient,
        object: "CloudTrail".to_owned(),
        message: "CloudTrail is too slow: look for other tools that use its quota of lookups"
            .to_owned(),
    }
}
