//! Shows how far a collection has come. It draws only on a terminal, and clears itself when dropped.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use athena_agent_model::Time;
use athena_agent_store::{Error, HistoryWindow, Revision, Store, Transaction};
use chrono::{TimeDelta, Utc};
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

const REDRAW_EVERY: Duration = Duration::from_millis(100);
const POLL_EVERY: Duration = Duration::from_millis(250);
const BAR: &str = "{spinner} reading history {bar:20} {percent:>3}%  {wide_msg}";
const BAR_STEPS: u64 = 1000;

pub(super) fn spinner(message: impl Into<Cow<'static, str>>) -> ProgressBar {
    let spinner = ProgressBar::new_spinner()
        .with_message(message)
        .with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(REDRAW_EVERY);
    spinner
}

/// Awaits `collection`, and meanwhile shows what arrives in the store.
pub(super) async fn with_progress<T>(store: &Arc<Store>, collection: impl Future<Output = T>) -> T {
    let bar = spinner("reading AWS");
    tokio::pin!(collection);
    if !bar.is_hidden() {
        tokio::select! {
            done = &mut collection => return done,
            // If the store fails, the collection tells.
            _ = follow(store, &bar) => {}
        }
    }
    collection.await
}

async fn follow(store: &Arc<Store>, bar: &ProgressBar) -> Result<(), Error> {
    let mut counted_through = store.read(|store| store.revision()).await?;
    let mut queries = 0;
    loop {
        tokio::time::sleep(POLL_EVERY).await;
        let arrived = store
            .read(move |store| Arrived::since(store, counted_through))
            .await?;
        counted_through = arrived.revision;
        queries += u64::from(arrived.new_queries);
        let counts = format!(
            "{} tables, {} new queries",
            HumanCount(arrived.tables.into()),
            HumanCount(queries)
        );
        match arrived.share_of_history {
            Some(share) => {
                bar.set_style(
                    ProgressStyle::with_template(BAR).unwrap_or(ProgressStyle::default_bar()),
                );
                bar.set_length(BAR_STEPS);
                bar.set_position((share * BAR_STEPS as f64) as u64);
                bar.set_message(counts);
            }
            None => {
                bar.set_style(ProgressStyle::default_spinner());
                bar.set_message(format!("reading AWS: {counts}"));
            }
        }
    }
}

struct Arrived {
    revision: Revision,
    tables: u32,
    new_queries: u32,
    /// How much of its period the slowest workgroup has read. `None` while none has a backlog.
    share_of_history: Option<f64>,
}

impl Arrived {
    fn since(store: &Transaction<'_>, after: Revision) -> Result<Self, Error> {
        let revision = store.revision()?;
        let windows = store.history_windows()?;
        let shares = windows
            .values()
            .filter_map(|window| share_read(window, Utc::now()));
        Ok(Self {
            revision,
            tables: store.table_count()?,
            new_queries: store.query_count(after, revision, u32::MAX)?,
            share_of_history: shares.reduce(f64::min),
        })
    }
}

/// Athena does not say how many queries there are, so this goes by their times.
fn share_read(window: &HistoryWindow, now: Time) -> Option<f64> {
    let whole = now - window.cursors.iter().map(|cursor| cursor.until).min()?;
    let left = window
        .cursors
        .iter()
        .map(|cursor| cursor.reached.unwrap_or(now) - cursor.until);
    Some((1.0 - left.sum::<TimeDelta>().as_seconds_f64() / whole.as_seconds_f64()).clamp(0.0, 1.0))
}
