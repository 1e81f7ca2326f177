//! The calls, time and memory that one table may take in one measurement.

use std::time::Duration;

use futures::TryStreamExt;
use futures::stream::BoxStream;
use tokio::time::{Instant, timeout_at};

use crate::s3::Page;
use crate::{Error, MemoryBudget, Reservation, Scraper};

/// A table that ends within this many calls holds too little memory to count.
const CALLS_WITHOUT_RESERVATION: u32 = 2;
/// Covers a page of files or partitions, and the partitions and writes that wait in memory.
const RESERVED_BYTES: u64 = 2 << 20;
/// Keeps a deadline within what an [`Instant`] can hold.
const LONGEST_TIMEOUT: Duration = Duration::from_hours(24 * 365);

pub(super) struct Budget {
    allowed: u32,
    spent: u32,
    started: Instant,
    timeout: Duration,
    deadline: Instant,
    memory: MemoryBudget,
    reservation: Option<Reservation>,
}

/// Why reading ended early.
pub(super) enum Stop {
    /// The calls or the time ran out.
    OverBudget,
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Budget {
    /// Allows `calls_per_table` and `table_timeout`, from now.
    pub fn new(scraper: &Scraper) -> Self {
        let started = Instant::now();
        let timeout = scraper.settings().table_timeout.min(LONGEST_TIMEOUT);
        Self {
            allowed: scraper.settings().calls_per_table,
            spent: 0,
            started,
            timeout,
            deadline: started + timeout,
            memory: scraper.shared().memory.clone(),
            reservation: None,
        }
    }

    pub fn spent(&self) -> u32 {
        self.spent
    }

    /// Sets the calls that may be spent in all, those so far included.
    pub fn allow_calls(&mut self, calls: u32) {
        self.allowed = calls;
    }

    /// Ends the calls once this percentage of `table_timeout` has passed.
    pub fn allow_time(&mut self, percent: u32) {
        self.deadline = self.time_at(percent);
    }

    /// The instant at which this percentage of `table_timeout` has passed.
    pub fn time_at(&self, percent: u32) -> Instant {
        self.started + self.timeout / 100 * percent
    }

    /// Gives the memory back until the next call. Do so before waiting for another reservation.
    pub fn release_memory(&mut self) {
        self.reservation = None;
    }

    /// Makes one call, unless that would pass the budget.
    pub async fn spend<T>(
        &mut self,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Stop> {
        if self.spent >= self.allowed || Instant::now() >= self.deadline {
            return Err(Stop::OverBudget);
        }
        if self.spent >= CALLS_WITHOUT_RESERVATION && self.reservation.is_none() {
            let reserved = timeout_at(self.deadline, self.memory.reserve(RESERVED_BYTES)).await;
            self.reservation = Some(reserved.map_err(|_| Stop::OverBudget)?);
        }
        self.spent += 1;
        let reply = timeout_at(self.deadline, call).await;
        Ok(reply.map_err(|_| Stop::OverBudget)??)
    }

    /// Spends a call on the next page of a listing. Stop at the one that [`Page::is_last`].
    pub async fn next_page(
        &mut self,
        pages: &mut BoxStream<'static, Result<Page, Error>>,
    ) -> Result<Page, Stop> {
        let end = || Page {
            is_last: true,
            ..Page::default()
        };
        Ok(self.spend(pages.try_next()).await?.unwrap_or_else(end))
    }
}

/// Running out of budget leaves a value unknown. It is not an error.
pub(super) fn if_affordable<T>(reading: Result<T, Stop>) -> Result<Option<T>, Error> {
    match reading {
        Ok(value) => Ok(Some(value)),
        Err(Stop::OverBudget) => Ok(None),
        Err(Stop::Failed(error)) => Err(error),
    }
}
