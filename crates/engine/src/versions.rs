//! Counts the versions that Glue keeps of the tables that may be near a quota.
//!
//! A listing gives only the id of a table's latest version. That is an upper bound, since a writer may
//! skip archiving and old versions may be deleted. Counting takes a call for every 100 versions, so it
//! is done only where the bounds reach a quota's threshold, once a day, and a part in each cycle.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use athena_agent_model::{TableName, Time};
use athena_agent_store::{UnfinishedCount, VersionCount, VersionCounts, VersionQuota, digest};
use chrono::TimeDelta;
use tokio::time::{Instant, timeout_at};

use crate::collection::Collection;
use crate::{Error, SourceError};

const RECOUNT_AFTER: TimeDelta = TimeDelta::days(1);
const MAX_CALLS_PER_CYCLE: usize = 1000;
const MAX_TIME_PER_CYCLE: Duration = Duration::from_secs(60);
/// A table with fewer versions is not counted for the sake of the account's quota.
const MIN_VERSIONS: u64 = 100;

/// A table, with the most versions that it can have.
struct Candidate {
    name: TableName,
    key: i64,
    latest_id: u32,
    upper_bound: u64,
}

struct Counter<'a> {
    collection: &'a Collection,
    counts: VersionCounts,
    calls_left: usize,
    deadline: Instant,
}

/// Brings the store's [`VersionCounts`] up to date, as far as one cycle may.
pub(crate) async fn count(collection: &Collection) -> Result<(), Error> {
    let (tables, mut counts) = collection
        .store
        .read(|store| {
            Ok((
                store.latest_version_ids()?,
                store.singleton::<VersionCounts>()?,
            ))
        })
        .await?;
    forget_outdated(&mut counts, &tables, collection.began);
    let mut counter = Counter {
        collection,
        counts,
        calls_left: MAX_CALLS_PER_CYCLE,
        deadline: Instant::now() + MAX_TIME_PER_CYCLE,
    };
    counter.count_candidates(tables).await;
    let counts = counter.counts;
    collection
        .write(|_, store| store.update_singleton(|stored| *stored = counts))
        .await
}

/// Forgets the counts of tables that are gone or were made anew, and refusals that are due a retry.
fn forget_outdated(counts: &mut VersionCounts, tables: &[(TableName, u32)], now: Time) {
    let latest_ids: HashMap<_, _> = tables
        .iter()
        .map(|(name, id)| (digest(name), *id))
        .collect();
    let still_holds = |table: &i64, count: &VersionCount| {
        latest_ids
            .get(table)
            .is_some_and(|id| *id >= count.latest_id)
    };
    counts
        .counted
        .retain(|table, count| still_holds(table, count));
    counts.refused.retain(|_, at| now - *at < RECOUNT_AFTER);
    counts.unfinished.take_if(|count| {
        !still_holds(&count.table, &count.so_far) || now - count.so_far.at >= RECOUNT_AFTER
    });
}

impl Counter<'_> {
    async fn count_candidates(&mut self, tables: Vec<(TableName, u32)>) {
        let mut candidates: Vec<_> = tables
            .into_iter()
            .map(|(name, latest_id)| self.candidate(name, latest_id))
            .collect();
        let mut in_account: u64 = candidates.iter().map(|table| table.upper_bound).sum();
        candidates.retain(|table| table.upper_bound >= MIN_VERSIONS && self.is_due(table.key));
        candidates.sort_by_key(|table| self.turn(table));

        self.counts.is_behind = false;
        let mut may_go_on = true;
        for table in candidates {
            if table.upper_bound < VersionQuota::TABLE.threshold()
                && in_account < VersionQuota::ACCOUNT.threshold()
            {
                continue;
            }
            if may_go_on {
                match self.count_table(&table).await {
                    Ok(Some(count)) => {
                        in_account = in_account - table.upper_bound + count.versions;
                        self.counts.counted.insert(table.key, count);
                    }
                    Ok(None) => may_go_on = false,
                    // The next table would probably fail in the same way, so it waits for the next cycle.
                    Err(error) => {
                        self.note_failure(&table, &error);
                        may_go_on = false;
                    }
                }
            }
            self.counts.is_behind |= !self.counts.counted.contains_key(&table.key);
        }
    }

    fn candidate(&self, name: TableName, latest_id: u32) -> Candidate {
        let key = digest(&name);
        let upper_bound = match self.counts.counted.get(&key) {
            Some(count) => count.versions + u64::from(latest_id - count.latest_id),
            // Ids start at 0.
            None => u64::from(latest_id) + 1,
        };
        Candidate {
            name,
            key,
            latest_id,
            upper_bound,
        }
    }

    fn is_due(&self, table: i64) -> bool {
        let last = self.counts.counted.get(&table);
        !self.counts.refused.contains_key(&table)
            && last.is_none_or(|count| self.collection.began - count.at >= RECOUNT_AFTER)
    }

    /// An unfinished count goes first, then the table that has waited longest, then the largest.
    fn turn(&self, table: &Candidate) -> impl Ord + use<> {
        let unfinished = self.counts.unfinished.as_ref().map(|count| count.table);
        let counted_at = self.counts.counted.get(&table.key).map(|count| count.at);
        (
            unfinished != Some(table.key),
            counted_at,
            Reverse(table.upper_bound),
        )
    }

    /// Gives `None` if the cycle's calls or time ran out first.
    async fn count_table(
        &mut self,
        table: &Candidate,
    ) -> Result<Option<VersionCount>, SourceError> {
        let resumed = self.counts.unfinished.take();
        let resumed = resumed.filter(|count| count.table == table.key);
        let fresh = VersionCount {
            versions: 0,
            latest_id: table.latest_id,
            at: self.collection.began,
        };
        let mut count = resumed.as_ref().map_or(fresh, |count| count.so_far);
        let mut token = resumed.map(|count| count.token);
        while self.calls_left > 0 {
            self.calls_left -= 1;
            let call = self
                .collection
                .source()
                .table_versions(&table.name, token.clone());
            let Ok(page) = timeout_at(self.deadline, call).await else {
                break;
            };
            let page = page?;
            count.versions += page.versions;
            token = page.next;
            // Past the default quota it is plain that the quota was raised, so the rest does not matter.
            if token.is_none() || count.versions > VersionQuota::TABLE.0 {
                return Ok(Some(count));
            }
        }
        self.counts.unfinished = token.map(|token| UnfinishedCount {
            table: table.key,
            so_far: count,
            token,
        });
        Ok(None)
    }

    /// Nothing that is sent depends on a count, so a failure is only a warning.
    fn note_failure(&mut self, table: &Candidate, error: &SourceError) {
        tracing::warn!("{error}; until then, its versions are not counted");
        if !error.is_transient() {
            self.counts.counted.remove(&table.key);
            self.counts.refused.insert(table.key, self.collection.began);
        }
    }
}
