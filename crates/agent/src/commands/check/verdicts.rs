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
}

impl Verdicts {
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

    pub fn print(&self, verdict: &str, name: &str, text: &str) -> Result<()> {
        Ok(writeln!(
            stdout(),
            "{verdict:<5}{name:<22} {}",
            printable(text)
        )?)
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
