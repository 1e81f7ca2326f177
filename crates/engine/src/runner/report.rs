//! How a cycle, or one destination's part of it, went.

use std::time::Duration;

use athena_agent_model::Time;
use athena_agent_store::Cycle;

use crate::Counts;

/// How one run of a cycle went: its collection, and its delivery to every destination.
#[derive(Debug, Clone, Default)]
pub struct Report {
    /// When the collection began. If the run ended well, every destination has all that AWS had by then.
    pub began: Time,
    /// How long it took.
    pub duration: Duration,
    /// What it did.
    pub counts: Counts,
    /// Why it failed, if it did.
    pub error: Option<String>,
}

/// How one delivery to one destination went.
#[derive(Debug, Clone, Default)]
pub struct DeliveryReport {
    /// The destination's name.
    pub destination: String,
    /// What it did.
    pub counts: Counts,
    /// The refused records that wait to be tried again. `None` if it failed before that was known.
    pub waiting: Option<usize>,
    /// Why it failed, if it did.
    pub error: Option<String>,
}

/// Is told of the work of a [`Runner`](super::Runner).
pub trait Observer: Send + Sync {
    /// A collection began.
    fn collecting(&self, _cycle: Cycle) {}

    /// A collection ended, with this error if it failed. Its deliveries follow.
    fn collected(&self, _cycle: Cycle, _error: Option<&str>) {}

    /// A delivery ended.
    fn delivered(&self, _cycle: Cycle, _report: &DeliveryReport) {}

    /// A run ended.
    fn finished(&self, _cycle: Cycle, _report: &Report) {}
}

impl Observer for () {}

impl Report {
    pub(super) fn log(&self) {
        let Counts {
            records,
            rejected,
            unreadable,
            untraced,
            ..
        } = self.counts;
        let seconds = self.duration.as_millis() as f64 / 1000.0;
        match &self.error {
            None => tracing::info!(
                records,
                rejected,
                unreadable,
                untraced,
                seconds,
                "cycle finished"
            ),
            Some(error) => tracing::error!(
                records,
                rejected,
                unreadable,
                seconds,
                "cycle failed: {error}"
            ),
        }
    }
}
