//! Stops calling a bucket, or one folder of it, that keeps failing.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Error, ErrorKind};

/// The breaker opens after this many failures in a row, if they span [`FAILING_FOR`].
const FAILURES: u32 = 5;
const FAILING_FOR: Duration = Duration::from_secs(5);
/// A pause is ten times as long as the failed attempt took, within these bounds. So a bucket that
/// hangs takes only a tenth of the time, and one that fails quickly is soon probed.
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);
const PAUSE_FACTOR: u32 = 10;
/// Failures are forgotten when nothing has been sent for this long after the last one, or after its pause.
const MEMORY: Duration = Duration::from_secs(30);

/// The circuit breaker of one bucket.
///
/// It covers only the deepest folder that holds all the failures, so that one throttled table does
/// not close its bucket. After a pause calls go through again: a failure starts the next pause, and
/// any other answer closes the breaker.
#[derive(Default)]
pub(super) struct CircuitBreaker(Mutex<Option<Outage>>);

struct Outage {
    /// Empty, or ending in `/`.
    folder: String,
    since: Instant,
    failures: u32,
    last_error: Error,
    /// No call is sent before this.
    resume_at: Instant,
}

impl CircuitBreaker {
    /// Fails if calls for this key or prefix are paused.
    pub fn check(&self, key: &str) -> Result<(), Error> {
        match &*self.0.lock() {
            Some(outage)
                if key.starts_with(&outage.folder) && Instant::now() < outage.resume_at =>
            {
                let note = "it keeps failing, so calls to it are paused for a while";
                Err(outage.last_error.clone().with_note(note))
            }
            _ => Ok(()),
        }
    }

    /// Takes in the outcome of an attempt.
    pub fn record(&self, key: &str, sent: Instant, error: Option<&Error>) {
        let mut state = self.0.lock();
        state.take_if(|outage| sent > outage.resume_at + MEMORY);
        let is_outage =
            |error: &&Error| matches!(error.kind(), ErrorKind::Throttled | ErrorKind::Unavailable);
        let Some(error) = error.filter(is_outage) else {
            state.take_if(|outage| key.starts_with(&outage.folder));
            return;
        };

        let now = Instant::now();
        let outage = state.get_or_insert_with(|| Outage {
            folder: common_folder(key, key).to_owned(),
            since: sent,
            failures: 0,
            last_error: error.clone(),
            resume_at: now,
        });
        if !key.starts_with(&outage.folder) {
            // One failure elsewhere says little about the wider folder, so the count starts again.
            outage.folder = common_folder(&outage.folder, key).to_owned();
            outage.failures = 0;
        }
        outage.failures = outage.failures.saturating_add(1);
        outage.last_error = error.clone();
        outage.resume_at = now;
        if outage.failures >= FAILURES && now - outage.since >= FAILING_FOR {
            outage.resume_at += ((now - sent) * PAUSE_FACTOR).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        }
    }
}

/// The deepest folder that holds both keys.
fn common_folder<'a>(one: &'a str, other: &str) -> &'a str {
    let mut folders = one.rmatch_indices('/').map(|(slash, _)| &one[..=slash]);
    folders
        .find(|folder| other.starts_with(folder))
        .unwrap_or("")
}
