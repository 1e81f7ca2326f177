//! How much of the past the store can answer for.

use athena_agent_model::Time;
use athena_agent_store::{
    CatalogStatus, CollectionTimes, Cycle, Error, HistoryStatus, Transaction,
};
use chrono::TimeDelta;

use crate::Period;

/// A scan reads a few minutes into the last one, so one that is only catching up has come no further.
const CATCH_UP: TimeDelta = TimeDelta::minutes(10);

/// What the store knows, and as of when.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Coverage {
    /// The period of which it holds every query of the workgroups that can be read.
    pub queries: Option<Period>,
    /// What history could not be read from, such as `workgroup finance`.
    pub unreadable: Vec<String>,
    /// The workgroups of IAM Identity Center. No grant lets a role read them, so they are no fault to mend.
    pub identity_center_workgroups: Vec<String>,
    /// The period in which it has watched the catalog for changes.
    pub changes: Option<Period>,
    /// When the tables were last measured.
    pub measured_at: Option<Time>,
}

impl Coverage {
    /// Everything whose queries the store lacks, such as `workgroup finance`.
    pub fn missing_history(&self) -> Vec<String> {
        let identity_center = self.identity_center_workgroups.iter();
        let labels = identity_center.map(|name| format!("workgroup {name} (IAM Identity Center)"));
        self.unreadable.iter().cloned().chain(labels).collect()
    }

    /// The part of `period` of which the store holds every query.
    pub fn complete_part(&self, period: &Period) -> Option<Period> {
        let queries = self.queries.as_ref()?;
        let part = period.start.max(queries.start)..period.end.min(queries.end);
        (!part.is_empty()).then_some(part)
    }

    /// The last part of `period` that can be compared with the period before it, as both are complete.
    pub fn comparable_part(&self, period: &Period) -> Option<Period> {
        let queries = self.queries.as_ref()?;
        let part = self.complete_part(period)?;
        let half = (part.end - queries.start) / 2;
        Some(part.start.max(part.end - half)..part.end)
    }
}

/// Tells what the store knows, and as of when.
pub fn coverage(store: &Transaction<'_>) -> Result<Coverage, Error> {
    let collected = store.singleton::<CollectionTimes>()?.began;
    let catalog = store.singleton::<CatalogStatus>()?;
    let history = store.singleton::<HistoryStatus>()?;
    let queries = match collected.get(&Cycle::QueryLogs) {
        Some(last_pass) => complete_period(store, &history, *last_pass)?,
        None => None,
    };
    let watched = catalog.first_listed_at.zip(catalog.listed_at);
    Ok(Coverage {
        queries,
        changes: watched.map(|(first, last)| {
            let start = first.max(history.changes_deleted_before.unwrap_or(first));
            start..last.max(start)
        }),
        unreadable: history.unreadable.into_iter().collect(),
        identity_center_workgroups: history.identity_center_workgroups.into_iter().collect(),
        measured_at: collected.get(&Cycle::Metrics).copied(),
    })
}

fn complete_period(
    store: &Transaction<'_>,
    history: &HistoryStatus,
    last_pass: Time,
) -> Result<Option<Period>, Error> {
    let mut start = None;
    let mut end = last_pass;
    for (workgroup, window) in store.history_windows()? {
        if !history.new_workgroups.contains(&workgroup) {
            start = start.max(Some(window.floor));
        }
        // A scan that has not ended leaves a gap between where it is and where it will end.
        for cursor in &window.cursors {
            let reached = cursor.reached.unwrap_or(last_pass);
            if reached > last_pass - CATCH_UP && cursor.until > window.floor {
                end = end.min(cursor.until);
            } else {
                start = start.max(Some(reached));
            }
        }
    }
    let start = start.map(|start| start.max(history.queries_lost_before.unwrap_or(start)));
    Ok(start
        .map(|start| start..end)
        .filter(|period| !period.is_empty()))
}
