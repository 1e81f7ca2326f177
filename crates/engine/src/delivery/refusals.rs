//! Sets refused records aside: how many may wait, and when each is tried again.

use std::fmt::Display;
use std::sync::Arc;

use athena_agent_store::checkpoint::{Position, Refusal, Topic};
use athena_agent_store::{Checkpoint, Store, Transaction};
use chrono::TimeDelta;

use super::{Delivery, Feed, Record};
use crate::Error;

/// The list of refused records is in the checkpoint, which must stay small. So while it holds this
/// many, new records wait in the store.
pub(super) const MAX_REFUSED: usize = 5000;
const GIVE_UP_AFTER: TimeDelta = TimeDelta::days(7);
/// While the list is full, a record that has waited this long is better sent in part than kept.
const WAIT_WHILE_FULL: TimeDelta = TimeDelta::days(1);
const MAX_RETRY_DELAY: TimeDelta = TimeDelta::hours(6);

/// How many of a position's refused records the store lacks.
pub(super) async fn count_absent<R: Record>(
    store: &Arc<Store>,
    topic: Topic,
    position: &Position,
) -> Result<usize, Error> {
    let ids: Vec<_> = position.refused.keys().cloned().collect();
    let count = move |store: &Transaction<'_>| {
        ids.iter()
            .map(|id| Ok(usize::from(R::find(store, topic, id)?.is_none())))
            .sum()
    };
    Ok(store.read(count).await?)
}

impl Delivery {
    /// A refused record is tried at most once in a run. The wait doubles with each try, up to 6 hours.
    /// After the agent starts, it is tried at once.
    pub(super) fn is_retry_due(&self, refusal: &Refusal) -> bool {
        let now = (self.clock)();
        let delay = (refusal.last - refusal.since).min(MAX_RETRY_DELAY);
        let has_waited = refusal.last < self.collected_at && now - refusal.last >= delay;
        let has_clock_gone_back = refusal.last > now;
        self.is_first_since_start || has_waited || has_clock_gone_back
    }
}

impl<R: Record> Feed<R> {
    pub(super) fn is_paused(&self) -> bool {
        self.is_full_with(self.position.refused.len())
    }

    fn is_full_with(&self, waiting: usize) -> bool {
        waiting >= MAX_REFUSED + self.refused_and_absent
    }

    /// Fails if no more records should be set aside. Call it where they do not come from [`Self::next`].
    pub fn ensure_room(&self) -> Result<(), Error> {
        match self.is_paused() {
            true => Err(Error::TooManyRefusals(MAX_REFUSED)),
            false => Ok(()),
        }
    }

    /// Reports a record that the other side refused, and that will be sent again without a retry of its own.
    pub fn count_refused(&self, label: &str, cause: &dyn Display) {
        self.delivery
            .counters
            .add_refused(&format!("{label}: {cause}"));
    }

    /// Keeps a record that the other side refused, to try it again in later cycles for 7 days.
    /// `cause` must not quote the record.
    pub fn set_aside(&mut self, record: &R, cause: &dyn Display) {
        let id = record.id();
        let now = self.now();
        let since = self.retried.get(&id).map_or(now, |refusal| refusal.since);
        if now - since > GIVE_UP_AFTER {
            self.delivery.counters.add_given_up(&format!(
                "{} is given up after 7 days: {cause}",
                record.label()
            ));
            return;
        }
        self.count_set_aside(record, cause);
        self.position
            .refused
            .insert(id, Refusal { since, last: now });
    }

    fn count_set_aside(&self, record: &R, cause: &dyn Display) {
        self.count_refused(
            &record.label(),
            &format_args!("{cause}; it will be tried again"),
        );
    }

    /// Whether a refused record can wait no longer: it is about to be given up, or holds newer ones back.
    pub fn is_overdue(&self, record: &R) -> bool {
        let waiting = self.position.refused.len() + self.retried.len();
        let wait = if self.is_full_with(waiting) {
            WAIT_WHILE_FULL
        } else {
            GIVE_UP_AFTER
        };
        let refusal = self.retried.get(&record.id());
        refusal.is_some_and(|refusal| self.now() - refusal.since > wait)
    }

    /// As [`Self::set_aside`], for records of another topic, whose own feed then tries them again.
    /// It is saved at once.
    pub async fn set_aside_in(
        &self,
        topic: Topic,
        refused: &[(R, impl Display + Sync)],
    ) -> Result<(), Error> {
        if refused.is_empty() {
            return Ok(());
        }
        let waiting = self.delivery.position(topic).await?.refused;
        let is_new = |(record, _): &(R, _)| !waiting.contains_key(&record.id());
        if waiting.len() >= MAX_REFUSED && refused.iter().any(is_new) {
            return Err(Error::TooManyRefusals(MAX_REFUSED));
        }
        let now = self.now();
        let key = self.delivery.destination.info().key();
        let add = |checkpoint: &mut Checkpoint| {
            let positions = checkpoint.destinations.entry(key.clone()).or_default();
            let waiting = &mut positions.entry(topic).or_default().refused;
            for (record, _) in refused {
                let refusal = Refusal {
                    since: now,
                    last: now,
                };
                waiting.entry(record.id()).or_insert(refusal);
            }
        };
        self.delivery.checkpoints.update(add).await?;
        for (record, cause) in refused {
            self.count_set_aside(record, cause);
        }
        Ok(())
    }
}
