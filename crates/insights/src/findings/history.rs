//! What the rules need of query history, from one pass over it.

use athena_agent_model::{QueryStatus, Time};
use athena_agent_store::{Error, QueryFilter, StatementId, Transaction};
use chrono::TimeDelta;
use foldhash::HashMap;

use crate::text;
use crate::{Coverage, Period};

pub(super) const MONTH: TimeDelta = TimeDelta::days(30);
/// Less than a week may hold only working days, or only a weekend, so it gives no monthly cost.
const WEEK: TimeDelta = TimeDelta::days(7);

pub(super) struct History {
    /// The last 30 days of complete history, or as many as there are.
    pub recent: Period,
    /// The successful runs in that period that scanned data. Each rule sorts them as it needs.
    pub runs: Vec<Run>,
    /// The statement of every stored query.
    pub statements: HashMap<StatementId, Usage>,
}

#[derive(Clone, Copy)]
pub(super) struct Run {
    pub statement: StatementId,
    pub at: Time,
    pub scanned_bytes: u64,
    /// Zero where it has no price.
    pub usd: f64,
    pub exact_hash: Option<i64>,
}

/// When a statement ran, or when the statements that name a table did.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Usage {
    /// When it last ran, however that ended.
    pub last_run: Time,
    /// When it first ran to its end.
    pub first_success: Option<Time>,
    /// When it last did so.
    pub last_success: Option<Time>,
    /// When it last did so and scanned data.
    pub last_scan: Option<Time>,
}

impl Usage {
    /// One run that is not known to have succeeded.
    pub fn tried(at: Time) -> Self {
        Self {
            last_run: at,
            ..Self::default()
        }
    }

    /// The same, with the runs before `start` counted as only tried.
    pub fn succeeding_from(self, start: Time) -> Self {
        if self.last_success < Some(start) {
            return Self::tried(self.last_run);
        }
        Self {
            first_success: self.first_success.max(Some(start)),
            ..self
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.last_run = self.last_run.max(other.last_run);
        self.first_success = self
            .first_success
            .into_iter()
            .chain(other.first_success)
            .min();
        self.last_success = self.last_success.max(other.last_success);
        self.last_scan = self.last_scan.max(other.last_scan);
    }
}

impl History {
    pub fn load(store: &Transaction<'_>, coverage: &Coverage) -> Result<Self, Error> {
        let complete = coverage.queries.clone().unwrap_or_default();
        let mut history = Self {
            recent: complete.start.max(complete.end - MONTH)..complete.end,
            runs: Vec::new(),
            statements: HashMap::default(),
        };
        let all = QueryFilter {
            since: Time::MIN_UTC,
            until: Time::MAX_UTC,
        };
        store.each_query_cost(&all, false, |run| {
            let success = (run.status == QueryStatus::Success).then_some(run.finished_at);
            let scan = success.filter(|_| run.scanned_bytes > 0);
            history
                .statements
                .entry(run.statement)
                .or_default()
                .add(&Usage {
                    last_run: run.finished_at,
                    first_success: success,
                    last_success: success,
                    last_scan: scan,
                });
            if scan.is_some_and(|at| history.recent.contains(&at)) {
                history.runs.push(Run {
                    statement: run.statement,
                    at: run.finished_at,
                    scanned_bytes: run.scanned_bytes,
                    usd: run.cost_usd.unwrap_or_default(),
                    exact_hash: run.exact_hash,
                });
            }
        })?;
        Ok(history)
    }

    /// Whether something that last happened at `at` seems to go on.
    pub fn is_ongoing(&self, at: Time) -> bool {
        self.recent.end - at <= WEEK
    }

    /// What spending `usd` in the recent period comes to in 30 days.
    pub fn monthly(&self, usd: f64) -> Option<f64> {
        let length = self.recent.end - self.recent.start;
        (usd > 0.0 && length >= WEEK)
            .then(|| usd * MONTH.as_seconds_f64() / length.as_seconds_f64())
    }

    /// Such as `30 days`.
    pub fn recent_span(&self) -> String {
        text::span(self.recent.end - self.recent.start)
    }
}
