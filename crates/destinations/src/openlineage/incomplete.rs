//! Remembers the writes whose events lack something, to send them again once it is known.
//!
//! A write from a short-lived table gets its sources from the statement that made that table. That
//! statement can be stored later: history is read newest first, and a query can wait for CloudTrail.
//! And only the next listing tells a new table's location, or columns that could not be looked up.

use std::collections::BTreeMap;

use athena_agent_model::{Query, TableName, Time};
use athena_agent_store::{Error, Transaction, WriteEffect};
use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

/// The list is in the checkpoint, which must stay small.
const MAX_WRITES: usize = 200;
/// The statement may never come, such as one from before the look-back.
const MAX_WAIT: TimeDelta = TimeDelta::days(1);
/// How many writes into a short-lived table are searched for the one that made it.
const MAX_WRITES_SEARCHED: usize = 100;

/// The ids of such writes, each with the time that it was first met.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct IncompleteWrites {
    incomplete_writes: BTreeMap<String, Time>,
}

impl IncompleteWrites {
    /// What the checkpoint keeps: nothing, while there is no such write.
    pub fn as_state(&self) -> Option<&Self> {
        (!self.incomplete_writes.is_empty()).then_some(self)
    }

    /// Adds those of `queries` that are incomplete. Call it before their events are built.
    pub fn add(
        &mut self,
        store: &Transaction<'_>,
        queries: &[Query],
        now: Time,
    ) -> Result<(), Error> {
        let writes = &mut self.incomplete_writes;
        for query in queries {
            if is_incomplete(store, &query.id)? {
                writes.entry(query.id.clone()).or_insert(now);
            }
            // The one that has waited longest is the least likely to be completed.
            if writes.len() > MAX_WRITES {
                let oldest = writes.iter().min_by_key(|(_, since)| **since);
                let oldest = oldest.map(|(id, _)| id.clone()).unwrap_or_default();
                writes.remove(&oldest);
            }
        }
        Ok(())
    }

    /// Removes and gives the writes that are now complete, oldest first.
    pub fn take_completed(
        &mut self,
        store: &Transaction<'_>,
        now: Time,
    ) -> Result<Vec<Query>, Error> {
        let mut completed = Vec::new();
        for (id, since) in std::mem::take(&mut self.incomplete_writes) {
            // A new store may not have read it yet.
            match store.query(&id)? {
                Some(query) if !is_incomplete(store, &id)? => completed.push(query),
                _ if now - since > MAX_WAIT => {}
                _ => {
                    self.incomplete_writes.insert(id, since);
                }
            }
        }
        completed.sort_by_key(|query| query.finished_at);
        Ok(completed)
    }
}

fn is_incomplete(store: &Transaction<'_>, query_id: &str) -> Result<bool, Error> {
    let Some(write) = store.write_of(query_id)? else {
        return Ok(false);
    };
    let Some(origins) = &write.origins else {
        return Ok(true);
    };
    if !write.is_lasting {
        return Ok(false);
    }
    let lacks_all_sources = origins.upstreams.is_empty() && !write.trace.upstreams.is_empty();
    if lacks_all_sources
        || write.trace.untraced.is_some()
        || store.is_view(&origins.downstream)?.is_none()
    {
        return Ok(true);
    }
    for read in &write.trace.upstreams {
        let mut sources = origins.upstreams.iter();
        let is_source = sources.any(|source| source.table == read.table);
        if !is_source && !is_creation_known(store, &read.table, write.at)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether the store has traced the statement that made the table which had this name at `at`.
fn is_creation_known(store: &Transaction<'_>, table: &TableName, at: Time) -> Result<bool, Error> {
    let mut is_known = false;
    let mut searched = 0;
    store.each_write_into(table, Time::MIN_UTC..at, |write| {
        let effect = &write.trace.effect;
        is_known =
            matches!(effect, WriteEffect::Create | WriteEffect::Rename) && write.origins.is_some();
        searched += 1;
        matches!(effect, WriteEffect::Fill | WriteEffect::Alter) && searched < MAX_WRITES_SEARCHED
    })?;
    Ok(is_known)
}
