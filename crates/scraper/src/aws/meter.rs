//! Counts of what the agent asked of AWS.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::Operation;
use crate::Prices;

/// Counts calls, throttles and the cost of the agent's own queries.
#[derive(Default)]
pub struct Meter(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    calls: BTreeMap<Operation, u64>,
    throttles: BTreeMap<Operation, u64>,
    query_usd: f64,
}

impl Meter {
    /// Requests sent, retries included.
    pub fn calls(&self) -> BTreeMap<Operation, u64> {
        self.0.lock().calls.clone()
    }

    /// Requests that AWS throttled.
    pub fn throttles(&self) -> BTreeMap<Operation, u64> {
        self.0.lock().throttles.clone()
    }

    /// What the requests and queries so far cost, before any free tier.
    pub fn estimated_spend_usd(&self, prices: &Prices) -> f64 {
        let counts = self.0.lock();
        let cost = |(operation, calls): (&Operation, &u64)| operation.price(prices) * *calls as f64;
        counts.query_usd + counts.calls.iter().map(cost).sum::<f64>()
    }

    pub(crate) fn called(&self, operation: Operation) {
        *self.0.lock().calls.entry(operation).or_default() += 1;
    }

    pub(crate) fn throttled(&self, operation: Operation) {
        *self.0.lock().throttles.entry(operation).or_default() += 1;
    }

    pub(crate) fn queried(&self, usd: f64) {
        self.0.lock().query_usd += usd;
    }
}
