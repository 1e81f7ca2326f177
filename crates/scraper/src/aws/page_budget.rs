//! Bounds the pages of tables that the whole process holds.
//!
//! AWS sends pages faster than their tables are described, so without this every database of every
//! connection would hold one. A page's size is known only once it has come. So a call starts when
//! there is room for a page like the recent ones, and the account is corrected afterwards.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::Error;

const TOTAL_BYTES: u64 = 48 << 20;
const FIRST_ESTIMATE: u64 = 3 << 20;
/// The SDK's structs take about this many times the space of their JSON.
const GROWTH_WHEN_PARSED: u64 = 4;
/// A page that is held for longer no longer counts, so that a stuck reader cannot stop the others.
const LONGEST_HOLD: Duration = Duration::from_mins(1);

#[derive(Default)]
pub(super) struct PageBudget {
    /// Held by the first in line, so that calls start in order.
    queue: tokio::sync::Mutex<()>,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    /// When each page was admitted, and its size.
    pages: HashMap<u64, (Instant, u64)>,
    next_id: u64,
    estimate: Option<u64>,
}

/// A page's share of the budget, which goes back when this is dropped. The default has no share.
#[derive(Default)]
pub(crate) struct PageReservation(Option<(Arc<PageBudget>, u64)>);

impl PageBudget {
    pub async fn reserve(self: &Arc<Self>) -> PageReservation {
        let _first_in_line = self.queue.lock().await;
        loop {
            let admitted = self.state.lock().admit();
            match admitted {
                Ok(id) => return PageReservation(Some((self.clone(), id))),
                Err(next_expiry) => {
                    _ = tokio::time::timeout_at(next_expiry, self.changed.notified()).await
                }
            }
        }
    }
}

impl State {
    /// Gives the new page's id, or else the time at which the oldest page stops counting.
    fn admit(&mut self) -> Result<u64, Instant> {
        self.pages
            .retain(|_, (admitted, _)| admitted.elapsed() < LONGEST_HOLD);
        let estimate = self.estimate.unwrap_or(FIRST_ESTIMATE);
        let used: u64 = self.pages.values().map(|(_, bytes)| bytes).sum();
        let oldest = self.pages.values().map(|(admitted, _)| *admitted).min();
        if let Some(oldest) = oldest.filter(|_| used + estimate > TOTAL_BYTES) {
            return Err(oldest + LONGEST_HOLD);
        }
        self.next_id += 1;
        self.pages.insert(self.next_id, (Instant::now(), estimate));
        Ok(self.next_id)
    }
}

impl PageReservation {
    /// Replaces the estimate, now that the page has come as this many bytes of JSON.
    pub(super) fn correct(&self, reply_length: u64) {
        let Some((budget, id)) = &self.0 else {
            return;
        };
        let bytes = reply_length
            .saturating_mul(GROWTH_WHEN_PARSED)
            .min(TOTAL_BYTES);
        let mut state = budget.state.lock();
        // It falls slowly, since a database's last page is short and says little about the next one's.
        state.estimate = Some(bytes.max(state.estimate.unwrap_or(FIRST_ESTIMATE) / 8 * 7));
        if let Some((_, size)) = state.pages.get_mut(id) {
            *size = bytes;
        }
        budget.changed.notify_one();
    }
}

impl Drop for PageReservation {
    fn drop(&mut self) {
        if let Some((budget, id)) = &self.0 {
            budget.state.lock().pages.remove(id);
            budget.changed.notify_one();
        }
    }
}

/// Keeps each page's reservation until the reader asks for the next page, or drops the stream.
pub(crate) fn reserved_while_read<T>(
    pages: impl Stream<Item = Result<(T, PageReservation), Error>>,
) -> impl Stream<Item = Result<T, Error>> {
    async_stream::try_stream! {
        let mut pages = pin!(pages);
        while let Some((page, _reservation)) = pages.try_next().await? {
            yield page;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, StreamExt};

    use super::*;

    /// Takes pages of this length for as long as there is room.
    fn fill(budget: &Arc<PageBudget>, reply_length: u64) -> Vec<PageReservation> {
        std::iter::from_fn(|| budget.reserve().now_or_never())
            .inspect(|page| page.correct(reply_length))
            .collect()
    }

    #[tokio::test(start_paused = true)]
    async fn the_wider_the_tables_the_fewer_pages_are_held() {
        let budget = Arc::default();
        assert_eq!(fill(&budget, 256 << 10).len(), 48);
        assert_eq!(fill(&budget, 4 << 20).len(), 3);
        assert_eq!(fill(&budget, u64::MAX).len(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_page_counts_until_the_next_is_asked_for_or_for_a_minute() {
        let budget = Arc::default();
        let page = ((), fill(&budget, u64::MAX).remove(0));
        let mut pages = pin!(reserved_while_read(futures::stream::iter([Ok(page)])));
        pages.next().await.unwrap().unwrap();
        assert!(budget.reserve().now_or_never().is_none());
        assert!(pages.next().await.is_none());

        let began = Instant::now();
        let _stuck = budget.reserve().await;
        budget.reserve().await;
        assert_eq!(began.elapsed(), LONGEST_HOLD);
    }
}
