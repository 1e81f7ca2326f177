//! Makes the backend's lineage equal the store's.
//!
//! `MERGE` replaces the edges into each table that it names, which covers every change but one: a table
//! that has lost all its edges cannot be named. Its database is then replaced as a whole.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use athena_agent_engine::Error;
use athena_agent_engine::delivery::{Feed, lineage_source};
use athena_agent_model::{DatabaseName, LineageSource, TableName};
use athena_agent_store::LineageRecord;
use athena_agent_store::checkpoint::Topic;
use parking_lot::Mutex;
use prost_types::Timestamp;
use serde::{Deserialize, Serialize};

use super::batch::{BatchSender, Envelope};
use super::records::record_outcome;
use super::request::Method;
use super::transport::Transport;
use super::wire::lineage::{self as wire, Replace};

/// With more databases than this to replace, the whole connection is replaced.
const MAX_REPLACED_DATABASES: usize = 20;

/// What the checkpoint keeps for each source.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LineageState {
    /// Set while the position does not tell what the backend holds: during a replacement, and during
    /// the very first request. A delivery that finds it set replaces the whole connection.
    is_unfinished: bool,
}

const UNFINISHED: LineageState = LineageState {
    is_unfinished: true,
};

/// Where the backend may hold edges that the store no longer has.
#[derive(Default)]
struct StaleScope {
    is_connection: bool,
    databases: BTreeSet<DatabaseName>,
}

impl StaleScope {
    fn add(&mut self, database: &DatabaseName) {
        if !self.is_connection {
            self.databases.insert(database.clone());
            self.is_connection = self.databases.len() > MAX_REPLACED_DATABASES;
        }
    }

    fn contains(&self, table: &TableName) -> bool {
        self.is_connection || self.databases.contains(table.parent())
    }

    fn is_empty(&self) -> bool {
        !self.is_connection && self.databases.is_empty()
    }

    fn into_replacements(self) -> Vec<Replace> {
        if self.is_connection {
            return vec![Replace::Connection];
        }
        self.databases.into_iter().map(Replace::Database).collect()
    }
}

pub(super) struct LineageSender {
    transport: Arc<Transport>,
    /// By connection. A replacement sends both sources, and must not overwrite newer edges of the other.
    locks: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
}

impl LineageSender {
    pub fn new(transport: Arc<Transport>) -> Self {
        Self {
            transport,
            locks: Mutex::default(),
        }
    }

    pub async fn deliver(&self, feed: &mut Feed<LineageRecord>) -> Result<(), Error> {
        let connection_id = feed.origin().connection_id.clone();
        let lock = self.locks.lock().entry(connection_id).or_default().clone();
        let _turn = lock.lock().await;
        let _permit = self.transport.reserve_memory().await;

        let mut stale = StaleScope::default();
        if feed.state::<LineageState>().is_unfinished
            || feed.has_missed_withdrawals() && !feed.is_new()
        {
            feed.rewind();
            stale.is_connection = true;
        }
        self.merge_changes(feed, &mut stale).await?;
        if !stale.is_empty() {
            feed.save_state(&UNFINISHED).await?;
            for scope in stale.into_replacements() {
                self.replace(feed, &scope).await?;
            }
            feed.set_state(&());
        }
        feed.commit().await
    }

    /// Reads the feed to its end. Withdrawals widen `stale`, and changes outside it are sent.
    async fn merge_changes(
        &self,
        feed: &mut Feed<LineageRecord>,
        stale: &mut StaleScope,
    ) -> Result<(), Error> {
        let mut sender = None;
        while let Some(mut page) = feed.next().await? {
            for withdrawal in page
                .iter()
                .filter(|record| record.lineage.upstreams.is_empty())
            {
                stale.add(withdrawal.lineage.downstream.parent());
            }
            page.retain(|record| !stale.contains(&record.lineage.downstream));
            if page.is_empty() {
                continue;
            }
            let sender = match &mut sender {
                Some(sender) => sender,
                None => {
                    let state_at = self.transport.state_at(feed.now()).await?;
                    sender.insert(self.merging_sender(feed, state_at, lineage_source(feed.topic())))
                }
            };
            if feed.is_first() {
                feed.save_state(&UNFINISHED).await?;
            }
            let outcome = sender.send(page).await?;
            record_outcome(feed, sender, outcome).await?;
            // The position must not pass a withdrawal before its replacement is done.
            if stale.is_empty() {
                feed.set_state(&());
                feed.commit().await?;
            }
        }
        Ok(())
    }

    /// Expires this source's edges in `scope`, and sends all that the store has there.
    async fn replace(&self, feed: &mut Feed<LineageRecord>, scope: &Replace) -> Result<(), Error> {
        let source = lineage_source(feed.topic());
        let state_at = self.transport.state_at(feed.now()).await?;
        let mut sender = self.merging_sender(feed, state_at, source);
        let mut pages = Pages::new(source, scope);
        // The replacing request goes first and alone, since it would expire any that overtook it.
        let replacing = envelope(feed, state_at, source, Some(scope.clone()));
        let first = pages.next(feed).await?.unwrap_or_default();
        let outcome = sender.send_after(&replacing, first).await?;
        record_outcome(feed, &sender, outcome).await?;
        while let Some(page) = pages.next(feed).await? {
            let outcome = sender.send(page).await?;
            if !outcome.refused.is_empty() {
                feed.ensure_room()?;
            }
            record_outcome(feed, &sender, outcome).await?;
        }

        // The contract leaves open whether a replacement spares the other source, so that is sent too.
        let (other_source, other_topic) = match source {
            LineageSource::Views => (LineageSource::History, Topic::WriteLineage),
            LineageSource::History => (LineageSource::Views, Topic::ViewLineage),
        };
        // Its first delivery takes the backend to hold none of its edges, and so would withdraw none.
        if !feed.has_delivered(other_topic).await? {
            return Ok(());
        }
        let mut sender = self.merging_sender(feed, state_at, other_source);
        let mut pages = Pages::new(other_source, scope);
        while let Some(page) = pages.next(feed).await? {
            let outcome = sender.send(page).await?;
            feed.count_accepted(outcome.accepted);
            feed.set_aside_in(other_topic, &outcome.refused).await?;
        }
        Ok(())
    }

    fn merging_sender(
        &self,
        feed: &Feed<LineageRecord>,
        state_at: Timestamp,
        source: LineageSource,
    ) -> BatchSender<LineageRecord> {
        let merging = envelope(feed, state_at, source, None);
        BatchSender::new(
            &self.transport,
            feed.origin(),
            Method::Lineage,
            merging,
            wire::edges,
        )
    }
}

fn envelope(
    feed: &Feed<LineageRecord>,
    state_at: Timestamp,
    source: LineageSource,
    replace: Option<Replace>,
) -> Envelope {
    let origin = feed.origin().clone();
    Arc::new(move || wire::envelope(&origin, state_at, source, replace.as_ref()))
}

/// Reads the store's edges of one source within a scope.
struct Pages<'a> {
    source: LineageSource,
    database: Option<&'a DatabaseName>,
    after: Option<TableName>,
}

impl<'a> Pages<'a> {
    fn new(source: LineageSource, scope: &'a Replace) -> Self {
        let database = match scope {
            Replace::Database(name) => Some(name),
            Replace::Connection => None,
        };
        Self {
            source,
            database,
            // The empty name sorts before every table of its database.
            after: database.map(|name| name.table("")),
        }
    }

    async fn next(
        &mut self,
        feed: &Feed<LineageRecord>,
    ) -> Result<Option<Vec<LineageRecord>>, Error> {
        let source = self.source;
        let after = self.after.clone();
        let mut page = feed
            .store()
            .read(move |store| store.lineage_by_name(source, after.as_ref()))
            .await?;
        if let Some(database) = self.database {
            page.retain(|record| record.lineage.downstream.parent() == database);
        }
        let Some(last) = page.last() else {
            return Ok(None);
        };
        self.after = Some(last.lineage.downstream.clone());
        Ok(Some(page))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_state_that_release_0_2_saves_stays_readable() {
        let stored = serde_json::json!({"isUnfinished": true});
        let read: LineageState = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(serde_json::to_value(read).unwrap(), stored);
    }
}
