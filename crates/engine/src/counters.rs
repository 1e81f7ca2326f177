//! Counts what one run did and could not do, and warns of the latter without flooding the log.

use std::collections::HashSet;
use std::ops::AddAssign;

use parking_lot::Mutex;

use crate::SourceError;

/// Further warnings of one run are logged at the debug level.
const MAX_WARNINGS: usize = 100;

/// The numbers in a cycle's summary.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    /// Records that a destination accepted.
    pub records: u64,
    /// Records that one refused, or that were too large to send.
    pub rejected: u64,
    /// Those among them that will not be tried again.
    pub given_up: u64,
    /// Things in scope that could not be read.
    pub unreadable: u64,
    /// Views or writes whose lineage is not known to the column.
    pub untraced: u64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.records += other.records;
        self.rejected += other.rejected;
        self.given_up += other.given_up;
        self.unreadable += other.unreadable;
        self.untraced += other.untraced;
    }
}

/// Gathers [`Counts`] from concurrent work.
#[derive(Debug, Default)]
pub struct Counters(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    counts: Counts,
    warned_of: HashSet<String>,
}

impl Counters {
    /// The counts so far.
    pub fn counts(&self) -> Counts {
        self.0.lock().counts
    }

    /// Gives the counts so far, and starts again.
    pub fn take(&self) -> Counts {
        std::mem::take(&mut *self.0.lock()).counts
    }

    /// Adds the counts of work that has already logged its warnings.
    pub fn add(&self, counts: Counts) {
        self.0.lock().counts += counts;
    }

    /// Something in scope could not be read or was withheld. This is always worth its warning.
    pub fn add_problem(&self, message: &str) {
        self.0.lock().counts.unreadable += 1;
        tracing::warn!("{message}");
    }

    /// One table could not be read. A bucket that is denied to many tables gets one warning.
    pub fn add_table_problem(&self, error: &SourceError) {
        self.0.lock().counts.unreadable += 1;
        self.warn_once(&error.object, &error.message);
    }

    pub(crate) fn add_records(&self, records: usize) {
        self.0.lock().counts.records += records as u64;
    }

    pub(crate) fn add_refused(&self, message: &str) {
        self.0.lock().counts.rejected += 1;
        self.warn_once(message, message);
    }

    pub(crate) fn add_given_up(&self, message: &str) {
        let mut state = self.0.lock();
        state.counts.rejected += 1;
        state.counts.given_up += 1;
        tracing::error!("{message}");
    }

    pub(crate) fn add_untraced(&self, statements: usize) {
        self.0.lock().counts.untraced += statements as u64;
    }

    /// Warns of `subject` unless this run has done so already, or has warned of too much else.
    pub(crate) fn warn_once(&self, subject: &str, message: &str) {
        let warned_of = &mut self.0.lock().warned_of;
        if warned_of.len() < MAX_WARNINGS && warned_of.insert(subject.to_owned()) {
            tracing::warn!("{message}");
        } else {
            tracing::debug!("{message}");
        }
    }
}
