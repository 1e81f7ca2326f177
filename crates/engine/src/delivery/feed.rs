//! Gives a destination the records after its position, and moves that position when it is told to.

use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;
use std::sync::Arc;

use athena_agent_model::{HISTORY_KEPT, Time};
use athena_agent_store::checkpoint::{Position, Refusal, Topic};
use athena_agent_store::{HistoryStatus, Revision, Store, Transaction};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::refusals::{MAX_REFUSED, count_absent};
use super::span::{Span, read_span};
use super::{Delivery, Origin, Record};
use crate::Error;

const RETRIES_PER_PAGE: usize = 200;

/// The records of one topic that one destination has not had yet.
///
/// ```
/// # use athena_agent_engine::{Error, delivery::Feed};
/// # use athena_agent_model::Query;
/// # async fn send(_: &[Query]) -> Result<(), Error> { Ok(()) }
/// # async fn example(feed: &mut Feed<Query>) -> Result<(), Error> {
/// while let Some(page) = feed.next().await? {
///     send(&page).await?;
///     feed.count_accepted(page.len());
///     feed.commit().await?;
/// }
/// # Ok(())
/// # }
/// ```
pub struct Feed<R> {
    pub(super) delivery: Delivery,
    topic: Topic,
    /// As it is in the checkpoint.
    saved: Position,
    /// As it will be after the next commit.
    pub(super) position: Position,
    through: Revision,
    /// The refused records whose next try is due.
    retries: Vec<String>,
    /// The refused records that have been given again since the last commit.
    pub(super) retried: BTreeMap<String, Refusal>,
    /// How many refused records the store lacks. It is counted only if they could cause a pause.
    pub(super) refused_and_absent: usize,
    is_from_start: bool,
    has_missed_withdrawals: bool,
    has_uncommitted_records: bool,
    has_uncommitted_progress: bool,
    records: PhantomData<R>,
}

impl<R: Record> Feed<R> {
    pub(super) async fn open(
        delivery: &Delivery,
        topic: Topic,
        saved: Position,
        through: Revision,
    ) -> Result<Self, Error> {
        let epoch = saved.epoch.clone();
        let revision = saved.revision;
        let (is_known, status) = delivery
            .store
            .read(move |store| {
                Ok((
                    store.has_revision(&epoch, revision)?,
                    store.singleton::<HistoryStatus>()?,
                ))
            })
            .await?;
        let refused_and_absent = match saved.refused.len() {
            ..MAX_REFUSED => 0,
            _ => count_absent::<R>(&delivery.store, topic, &saved).await?,
        };
        let is_due = |(_, refusal): &(&String, &Refusal)| delivery.is_retry_due(refusal);
        let mut feed = Self {
            delivery: delivery.clone(),
            topic,
            retries: saved
                .refused
                .iter()
                .filter(is_due)
                .map(|(id, _)| id.clone())
                .collect(),
            retried: BTreeMap::new(),
            position: saved.clone(),
            saved,
            through,
            refused_and_absent,
            is_from_start: false,
            has_missed_withdrawals: !is_known || revision < status.withdrawals_forgotten_through,
            has_uncommitted_records: false,
            has_uncommitted_progress: false,
            records: PhantomData,
        };
        feed.position.epoch = delivery.store.epoch().to_owned();
        if !is_known {
            feed.rewind();
        }
        Ok(feed)
    }

    /// Gives these records too, even if the destination has them.
    pub(super) fn repeat(&mut self, ids: impl Iterator<Item = String>) {
        self.retries.extend(ids);
        self.retries.sort_unstable();
        self.retries.dedup();
    }

    /// Which topic this is.
    pub fn topic(&self) -> Topic {
        self.topic
    }

    /// Whose records these are.
    pub fn origin(&self) -> &Origin {
        &self.delivery.origin
    }

    /// The store, for what a record refers to. All that it holds has passed the privacy policy.
    pub fn store(&self) -> &Arc<Store> {
        &self.delivery.store
    }

    /// When the latest collection of this cycle began. It is the same for each delivery of one run.
    pub fn collected_at(&self) -> Time {
        self.delivery.collected_at
    }

    /// Whether the collection is still going on, so that another delivery will follow.
    pub fn is_interim(&self) -> bool {
        self.delivery.is_interim
    }

    /// The present, by AWS's clock.
    pub fn now(&self) -> Time {
        (self.delivery.clock)()
    }

    /// Whether the destination has never taken a record of this topic from this connection.
    pub fn is_first(&self) -> bool {
        self.saved.delivered_at.is_none()
    }

    /// As [`Self::is_first`], and no delivery has ended either. A checkpoint that tells of one may be
    /// from a backup, and then does not know what was taken since.
    pub fn is_new(&self) -> bool {
        self.is_first() && self.saved.epoch.is_empty()
    }

    /// Whether the destination has ever taken a record of another topic from this connection.
    pub async fn has_delivered(&self, topic: Topic) -> Result<bool, Error> {
        Ok(self.delivery.position(topic).await?.delivered_at.is_some())
    }

    /// Whether it starts at the store's first record, because the destination or the store is new.
    /// Queries that the destination already has are left out even then.
    pub fn is_from_start(&self) -> bool {
        self.is_from_start
    }

    /// Whether the destination may hold edges whose withdrawal this feed will not give.
    pub fn has_missed_withdrawals(&self) -> bool {
        self.has_missed_withdrawals
    }

    /// Goes back to the store's first record.
    pub fn rewind(&mut self) {
        self.position.revision = 0;
        self.is_from_start = true;
        // The position no longer says which of any older queries the destination has.
        let oldest = self.now() - HISTORY_KEPT;
        self.position.since = self.position.since.map(|since| since.max(oldest));
    }

    /// The next page: new records first, then refused ones whose next try is due. While too many
    /// refused ones wait, it gives only those.
    pub async fn next(&mut self) -> Result<Option<Vec<R>>, Error> {
        loop {
            let page = if self.position.revision < self.through && !self.is_paused() {
                self.next_new().await?
            } else if !self.retries.is_empty() {
                self.next_retries().await?
            } else {
                return Ok(None);
            };
            if !page.is_empty() {
                return Ok(Some(self.give(page)));
            }
        }
    }

    /// Counts records that the other side took.
    pub fn count_accepted(&self, records: usize) {
        self.delivery.counters.add_records(records);
    }

    /// Reports that something was withheld, which makes `run --once` exit with 3.
    pub fn report_problem(&self, message: &str) {
        self.delivery.counters.add_problem(message);
    }

    /// What the destination last saved for this topic, or the default.
    pub fn state<S: DeserializeOwned + Default>(&self) -> S {
        S::deserialize(&self.position.state).unwrap_or_default()
    }

    /// Keeps something in the checkpoint with the next commit. Keep it small.
    pub fn set_state(&mut self, state: &impl Serialize) {
        self.position.state = serde_json::to_value(state).unwrap_or_default();
    }

    /// Keeps something in the checkpoint now, without moving the position.
    pub async fn save_state(&mut self, state: &impl Serialize) -> Result<(), Error> {
        self.set_state(state);
        let state = self.position.state.clone();
        self.save(Position {
            state,
            ..self.saved.clone()
        })
        .await
    }

    /// Moves the position past every record given so far. Each must have been accepted or set aside.
    pub async fn commit(&mut self) -> Result<(), Error> {
        let now = self.now();
        let has_news = self.has_uncommitted_records
            || self.has_uncommitted_progress
            || self.is_from_start
            || self.has_missed_withdrawals
                && matches!(self.topic, Topic::ViewLineage | Topic::WriteLineage)
            || self.position.state != self.saved.state;
        if !has_news {
            return Ok(());
        }
        if self.has_uncommitted_records {
            self.position.delivered_at = Some(now);
        }
        self.position.forget_queries_before(now - HISTORY_KEPT);
        self.save(self.position.clone()).await?;
        self.retried.clear();
        self.has_uncommitted_records = false;
        self.has_uncommitted_progress = false;
        Ok(())
    }

    /// Saves progress that came without a record, and gives the number of records that wait for a retry.
    /// It fails if so many do that new ones are held back.
    pub(super) async fn close(mut self) -> Result<usize, Error> {
        if self.has_uncommitted_progress && !self.has_uncommitted_records {
            self.commit().await?;
        }
        self.ensure_room()?;
        Ok(self.saved.refused.len())
    }

    async fn save(&mut self, position: Position) -> Result<(), Error> {
        if position == self.saved {
            return Ok(());
        }
        let key = self.delivery.destination.info().key();
        let replace = |checkpoint: &mut athena_agent_store::Checkpoint| {
            let stored = checkpoint
                .destinations
                .entry(key.clone())
                .or_default()
                .entry(self.topic)
                .or_default();
            // It is already the new one where a write landed and its reply was lost.
            let is_ours = stored.is_same_but_for_new_refusals(&self.saved)
                || stored.is_same_but_for_new_refusals(&position);
            if is_ours {
                // Another topic's feed may have set records aside in this position meanwhile.
                let waiting = std::mem::replace(stored, position.clone()).refused;
                let is_new = |(id, _): &(String, _)| {
                    !self.saved.refused.contains_key(id) && !position.refused.contains_key(id)
                };
                stored.refused.extend(waiting.into_iter().filter(is_new));
            }
            is_ours
        };
        if !self.delivery.checkpoints.update(replace).await? {
            return Err(Error::Overtaken);
        }
        self.saved = position;
        Ok(())
    }

    fn give(&mut self, page: Vec<R>) -> Vec<R> {
        if !self.position.refused.is_empty() || !self.retries.is_empty() {
            let ids: BTreeSet<_> = page.iter().map(Record::id).collect();
            let refused = &mut self.position.refused;
            self.retried
                .extend(ids.iter().filter_map(|id| refused.remove_entry(id)));
            self.retries.retain(|id| !ids.contains(id));
        }
        self.has_uncommitted_records = true;
        page
    }

    async fn next_new(&mut self) -> Result<Vec<R>, Error> {
        let topic = self.topic;
        let position = self.position.clone();
        let through = self.through;
        let now = self.now();
        let read = move |store: &Transaction<'_>| read_span(store, topic, position, through, now);
        let span: Span<R> = self.delivery.store.read(read).await?;
        self.position = span.position;
        self.has_uncommitted_progress |= span.has_progress;
        Ok(span.records)
    }

    async fn next_retries(&mut self) -> Result<Vec<R>, Error> {
        let ids = self
            .retries
            .split_off(self.retries.len().saturating_sub(RETRIES_PER_PAGE));
        let topic = self.topic;
        let find = move |store: &Transaction<'_>| {
            ids.into_iter()
                .map(|id| Ok((R::find(store, topic, &id)?, id)))
                .collect()
        };
        let found: Vec<(Option<R>, String)> = self.delivery.store.read(find).await?;
        let now = self.now();
        let mut page = Vec::new();
        for (record, id) in found {
            // A new store may not have read that far back in history yet.
            let may_come =
                |refusal: &Refusal| topic == Topic::Queries && now - refusal.since <= HISTORY_KEPT;
            match record {
                Some(record) => page.push(record),
                None if self.position.refused.get(&id).is_some_and(may_come) => {}
                None => {
                    self.has_uncommitted_progress |= self.position.refused.remove(&id).is_some()
                }
            }
        }
        Ok(page)
    }
}
