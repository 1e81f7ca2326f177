//! How many refused records may wait, and when each is tried again.

use std::sync::Arc;

use athena_agent_store::checkpoint::{Position, Refusal, Topic};
use athena_agent_store::{Store, Transaction};
use chrono::TimeDelta;

use super::{Delivery, Record};
use crate::Error;

/// The list of refused records is in the checkpoint, which must stay small. So while it holds this
/// many, new records wait in the store.
pub(super) const MAX_REFUSED: usize = 5000;
pub(super) const GIVE_UP_AFTER: TimeDelta = TimeDelta::days(7);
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
