//! Tells the throttling of one object from that of a whole account.
//!
//! An account's throttling passes, and is waited out for as long as it lasts. One object may be
//! throttled for ever, and must not keep a cycle from ending.

use std::time::Duration;

use tokio::time::Instant;

/// With the backoff, this many attempts take 6 to 13 s.
const ATTEMPTS_OF_A_THROTTLED_OBJECT: u64 = 8;
/// Where at most one call in five is throttled, chance explains eight throttles in a row for fewer
/// than one call in 100,000.
const SUCCESSES_FOR_EACH_SIGN: u64 = 4;
/// The wait where too few other calls were made to tell. An account's throttling seldom lasts this long.
const WAIT_WITHOUT_EVIDENCE: Duration = Duration::from_mins(1);

/// How a connection's calls of one operation have fared. AWS sets a quota for each operation.
#[derive(Default, Clone, Copy)]
pub(super) struct Outcomes {
    /// Calls that succeeded and were never throttled.
    successes: u64,
    /// When the latest of those was sent, and when the latest ended.
    last_success_sent: Option<Instant>,
    last_success_ended: Option<Instant>,
    /// Signs of an account's throttling: a call is first throttled, or succeeds after a throttle.
    signs: u64,
    /// Attempts that were throttled.
    throttles: u64,
}

/// A call that has been throttled.
#[derive(Clone, Copy)]
pub(super) struct ThrottledCall {
    throttles: u64,
    began: Instant,
    first_throttled: Instant,
    outcomes_before: Outcomes,
}

impl Outcomes {
    pub fn record_success(&mut self, sent: Instant, was_throttled: bool) {
        if was_throttled {
            self.signs += 1;
        } else {
            self.successes += 1;
            self.last_success_sent = self.last_success_sent.max(Some(sent));
            self.last_success_ended = Some(Instant::now());
        }
    }

    /// For a call that `began` then. `so_far` is what this gave for its previous throttle.
    pub fn record_throttle(
        &mut self,
        began: Instant,
        so_far: Option<ThrottledCall>,
    ) -> ThrottledCall {
        let mut call = so_far.unwrap_or_else(|| {
            self.signs += 1;
            ThrottledCall {
                throttles: 0,
                began,
                first_throttled: Instant::now(),
                outcomes_before: *self,
            }
        });
        self.throttles += 1;
        call.throttles += 1;
        call
    }
}

impl ThrottledCall {
    /// Whether other calls have gone on since this one was first throttled, and nearly all succeeded.
    pub fn is_alone(&self, now: &Outcomes) -> bool {
        let successes = now.successes - self.outcomes_before.successes;
        let signs = now.signs - self.outcomes_before.signs;
        now.last_success_sent >= Some(self.first_throttled)
            && successes >= (signs + 1) * SUCCESSES_FOR_EACH_SIGN
    }

    pub fn should_give_up(&self, now: &Outcomes) -> bool {
        if self.is_alone(now) {
            return self.throttles >= ATTEMPTS_OF_A_THROTTLED_OBJECT;
        }
        // As when a few databases are listed at once, and all but this one answer.
        let no_other_is_throttled =
            now.throttles - self.outcomes_before.throttles == self.throttles;
        no_other_is_throttled
            && now.last_success_ended > Some(self.began)
            && self.first_throttled.elapsed() >= WAIT_WITHOUT_EVIDENCE
    }
}
