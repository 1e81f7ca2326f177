//! Prints one line for each thing that was tried.

use std::io::{Write, stdout};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use athena_agent_model::Time;
use chrono::{TimeDelta, Utc};

use crate::output::printable;

pub const PROBE_TIMEOUT: Duration = Duration::from_secs(30);
/// AWS refuses signatures from 5 minutes on.
const MAX_SKEW: TimeDelta = TimeDelta::minutes(1);

#[derive(Default)]
pub struct Verdicts {
    pub has_failed: bool,
    /// The lines so far, if they are held back so as not to mix with another connection's.
    held: Option<String>,
}

impl Verdicts {
    pub fn held_back() -> Self {
        Self {
            has_failed: false,
            held: Some(String::new()),
        }
    }

    /// Prints the lines that `other` held back.
    pub fn append(&mut self, other: Self) -> Result<()> {
        self.has_failed |= other.has_failed;
        Ok(stdout().write_all(other.held.unwrap_or_default().as_bytes())?)
    }

    /// Tells whether it passed.
    pub async fn probe(
        &mut self,
        name: &str,
        probe: impl Future<Output = Result<String>>,
    ) -> Result<bool> {
        let silent = |_| {
            anyhow!(
                "no answer in {} s: check the network, the proxy and for throttling",
                PROBE_TIMEOUT.as_secs()
            )
        };
        let outcome = tokio::time::timeout(PROBE_TIMEOUT, Box::pin(probe))
            .await
            .map_err(silent)
            .flatten();
        self.has_failed |= outcome.is_err();
        match &outcome {
            Ok(found) => self.print("ok", name, found)?,
            Err(error) => self.print("FAIL", name, &format!("{error:#}"))?,
        }
        Ok(outcome.is_ok())
    }

    pub fn print(&mut self, verdict: &str, name: &str, text: &str) -> Result<()> {
        let line = format!("{verdict:<5}{name:<22} {}\n", printable(text));
        match &mut self.held {
            Some(held) => held.push_str(&line),
            None => stdout().write_all(line.as_bytes())?,
        }
        Ok(())
    }
}

pub fn skew(theirs: Time, whose: &str) -> Result<String> {
    let skew = (Utc::now() - theirs).abs();
    ensure!(
        skew <= MAX_SKEW,
        "{} s away from that of {whose}: turn on time synchronisation (NTP)",
        skew.num_seconds()
    );
    Ok(format!("agrees with that of {whose}"))
}
