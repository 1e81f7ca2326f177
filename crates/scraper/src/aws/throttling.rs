//! Tells the throttling of one object from that of a whole account.
//!
//! An account's throttling passes, and is waited out for as long as it lasts. One object may be
//! throttled for ever, and must not keep a cycle from ending.

use tokio::time::Instant;

/// With the backoff, this many attempts take 6 to 13 s.
const ATTEMPTS_OF_A_THROTTLED_OBJECT: u32 = 8;
/// Where at most one call in five is throttled, chance explains eight throttles in a row for fewer
/// than one call in 100,000.
const SUCCESSES_FOR_EACH_THROTTLED_CALL: u64 = 4;

/// How a connection's calls of one operation have fared. AWS sets a quota for each operation.
#[derive(Default, Clone, Copy)]
pub(super) struct Outcomes {
    /// Calls that succeeded and were never throttled.
    succeeded: u64,
    /// When the latest of those was sent.
    last_success_sent: Option<Instant>,
    /// Calls that were throttled at least once.
    throttled: u64,
}

/// A call that has been throttled.
#[derive(Clone, Copy)]
pub(super) struct ThrottledCall {
    throttles: u32,
    since: Instant,
    outcomes_before: Outcomes,
}

impl Outcomes {
    pub fn record_success(&mut self, sent: Instant) {
        self.succeeded += 1;
        self.last_success_sent = self.last_success_sent.max(Some(sent));
    }

    /// `so_far` is what this gave for the call's previous throttle.
    pub fn record_throttle(&mut self, so_far: Option<ThrottledCall>) -> ThrottledCall {
        let mut call = so_far.unwrap_or_else(|| {
            self.throttled += 1;
            ThrottledCall {
                throttles: 0,
                since: Instant::now(),
                outcomes_before: *self,
            }
        });
        call.throttles = call.throttles.saturating_add(1);
        call
    }
}

impl ThrottledCall {
    /// Whether nearly all other calls have succeeded since this one was first throttled.
    pub fn is_alone(&self, now: &Outcomes) -> bool {
        let succeeded = now.succeeded - self.outcomes_before.succeeded;
        let throttled = now.throttled - self.outcomes_before.throttled;
        now.last_success_sent >= Some(self.since)
            && succeeded >= throttled * SUCCESSES_FOR_EACH_THROTTLED_CALL
    }

    pub fn should_give_up(&self, now: &Outcomes) -> bool {
        self.throttles >= ATTEMPTS_OF_A_THROTTLED_OBJECT && self.is_alone(now)
    }
}
