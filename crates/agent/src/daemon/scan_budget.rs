//! Holds the backend's SQL to `tasks.daily_scan_limit`, across queries that run at once and across restarts.

use std::sync::Arc;

use anyhow::Result;
use athena_agent_engine::{Checkpoints, error_chain};
use athena_agent_scraper::Scraper;
use bytesize::ByteSize;
use chrono::NaiveDate;
use parking_lot::Mutex;

use crate::connection::Connection;

/// What one connection's SQL has scanned today, in UTC.
pub(super) struct ScanBudget {
    scraper: Scraper,
    checkpoints: Arc<Checkpoints>,
    usage: Mutex<Usage>,
}

#[derive(Default)]
struct Usage {
    day: NaiveDate,
    /// The bytes of the queries that have ended.
    ended: u64,
    /// The bytes that running queries have scanned so far.
    running: u64,
}

/// One query's part of the budget.
pub(super) struct ScanAccount {
    budget: Arc<ScanBudget>,
    limit: Option<u64>,
    scanned: Mutex<u64>,
}

impl ScanBudget {
    pub fn new(connection: &Connection) -> Self {
        Self {
            scraper: connection.scraper.clone(),
            checkpoints: connection.engine.checkpoints.clone(),
            usage: Mutex::default(),
        }
    }

    /// It fails if the checkpoint cannot be read, since what is left is then unknown.
    pub(super) async fn open_account(self: &Arc<Self>, limit: Option<u64>) -> Result<ScanAccount> {
        let today = self.today();
        let saved = self
            .checkpoints
            .read(|checkpoint| checkpoint.scanned_on(today))
            .await?;
        self.change(|usage| usage.ended = usage.ended.max(saved));
        Ok(ScanAccount {
            budget: self.clone(),
            limit,
            scanned: Mutex::new(0),
        })
    }

    fn today(&self) -> NaiveDate {
        self.scraper.now().date_naive()
    }

    fn change<T>(&self, change: impl FnOnce(&mut Usage) -> T) -> T {
        let mut usage = self.usage.lock();
        let today = self.today();
        if usage.day != today {
            usage.day = today;
            usage.ended = 0;
        }
        change(&mut usage)
    }
}

impl ScanAccount {
    /// Records what the query has scanned so far, and tells whether it may go on.
    pub fn check(&self, scanned: u64) -> Result<(), String> {
        let total = self.set_running(scanned);
        match self.limit {
            Some(limit) if total >= limit => Err(format!(
                "today's SQL has used up the {} of `tasks.daily_scan_limit`: raise it, or wait for midnight UTC",
                ByteSize(limit)
            )),
            _ => Ok(()),
        }
    }

    /// Records what a run scanned in all, and saves that in the checkpoint.
    pub fn settle(&self, scanned: u64) {
        let budget = &self.budget;
        let day = budget.change(|usage| {
            usage.ended = usage.ended.saturating_add(scanned);
            usage.day
        });
        self.set_running(0);
        let checkpoints = budget.checkpoints.clone();
        budget.scraper.shared().cleanup.spawn(async move {
            if let Err(error) = checkpoints
                .update(|checkpoint| checkpoint.add_scanned(day, scanned))
                .await
            {
                tracing::warn!(
                    "a query's bytes will not count after a restart: {}",
                    error_chain(&error)
                );
            }
        });
    }

    /// Gives today's total.
    fn set_running(&self, scanned: u64) -> u64 {
        let before = std::mem::replace(&mut *self.scanned.lock(), scanned);
        self.budget.change(|usage| {
            usage.running = usage.running.saturating_sub(before).saturating_add(scanned);
            usage.ended.saturating_add(usage.running)
        })
    }
}

impl Drop for ScanAccount {
    /// A query whose end was never seen counts with what it had scanned when it was last seen.
    fn drop(&mut self) {
        let scanned = *self.scanned.get_mut();
        if scanned > 0 && tokio::runtime::Handle::try_current().is_ok() {
            self.settle(scanned);
        }
    }
}
