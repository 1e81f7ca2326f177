//! Reads each workgroup's finished queries into the store, newest first.
//!
//! A pass first reads the newest page of every workgroup, then whatever else is new, and then the
//! backlog. It stops when the next pass is asked for, so a backlog delays new queries by one cycle at most.

mod identity;
mod prepare_search;
mod prepared;
mod process;
mod record;
mod scan;
mod window;
mod workgroups;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use athena_agent_model::Time;
use athena_agent_store::HistoryStatus;
use chrono::TimeDelta;
use futures::StreamExt;
use futures::stream::FuturesUnordered;

use identity::IdentityFinder;
pub(crate) use prepared::SeenPrepares;
use prepared::StatementFinder;
use scan::Scan;
pub use workgroups::{WantedWorkgroups, wanted_workgroups};

use crate::collection::Collection;
use crate::{Error, SourceError, SourceErrorKind, lineage, lookups};

/// The quota is the limit on speed. This only keeps one slow workgroup from holding up the others.
const WORKGROUPS_AT_ONCE: usize = 8;
/// A pass reads this many pages for each unfinished scan of a workgroup, even if the next pass is due.
/// Each pass adds a scan, so with a fixed number the oldest might never get its turn.
const MIN_BACKLOG_PAGES: usize = 4;
const PAGE_TIMEOUT: Duration = Duration::from_mins(5);
/// Without a listing, this is how a table that only lookups know of is found to be gone.
const LOOKUP_LIFETIME: TimeDelta = TimeDelta::hours(2);
const MAX_RENEWED_LOOKUPS: u32 = 100;

/// What the scans of one pass share.
struct Pass<'a> {
    collection: &'a Collection,
    identities: IdentityFinder,
    statements: StatementFinder,
    on_stored: &'a (dyn Fn() + Sync),
}

/// Runs one pass. `on_stored` is called after each page, and `is_next_due` says when to leave the backlog.
pub(crate) async fn collect(
    collection: &Collection,
    on_stored: &(dyn Fn() + Sync),
    is_next_due: &(dyn Fn() -> bool + Sync),
) -> Result<(), Error> {
    let windows = workgroups::windows(collection).await?;
    let most_cursors = windows.values().map(|window| window.cursors.len()).max();
    let min_pages = MIN_BACKLOG_PAGES * most_cursors.unwrap_or(1);
    let pass = Pass {
        collection,
        identities: IdentityFinder::default(),
        statements: StatementFinder::default(),
        on_stored,
    };
    // By urgency, then by the pages read so far, so that workgroups take turns.
    let mut waiting: BTreeMap<_, _> = windows
        .into_iter()
        .map(|(name, window)| Scan::new(&pass, name, window))
        .map(|scan| (scan.turn(), scan))
        .collect();
    let mut running = FuturesUnordered::new();
    let mut backlog_pages = 0;
    let mut failure = None;
    let mut unreadable = BTreeSet::new();
    let mut finished = BTreeMap::new();
    loop {
        while running.len() < WORKGROUPS_AT_ONCE
            && let Some(next) = waiting.first_entry()
            && (!next.get().has_begun() || backlog_pages < min_pages || !is_next_due())
        {
            backlog_pages += usize::from(next.get().has_begun());
            running.push(read_page(next.remove()));
        }
        match running.next().await {
            None => break,
            Some(Ok(scan)) if scan.is_done() => {
                finished.insert(scan.workgroup().to_owned(), scan.complete_until());
            }
            Some(Ok(scan)) => drop(waiting.insert(scan.turn(), scan)),
            Some(Err(Error::Source(error))) if !error.is_transient() => {
                collection.counters.add_problem(&error.message);
                unreadable.insert(error.object);
            }
            Some(Err(Error::Source(error))) => failure = Some(error),
            Some(Err(error)) => return Err(error),
        }
    }
    let is_complete = waiting.is_empty() && failure.is_none();
    if !waiting.is_empty() {
        tracing::info!(
            workgroups = waiting.len(),
            "older history is still being read"
        );
    }

    record_completeness(collection, finished).await?;
    renew_lookups(collection).await?;
    lineage::refresh(collection).await?;
    collection
        .write(move |_, store| {
            store.update_singleton(|status: &mut HistoryStatus| {
                status.has_been_complete |= is_complete;
                status.unreadable = unreadable;
            })
        })
        .await?;
    failure.map_or(Ok(()), |error| Err(error.into()))
}

async fn read_page(mut scan: Scan<'_>) -> Result<Scan<'_>, Error> {
    let object = format!("workgroup {}", scan.workgroup());
    match tokio::time::timeout(PAGE_TIMEOUT, scan.step()).await {
        Ok(outcome) => outcome.map(|()| scan),
        Err(_) => Err(Error::Source(SourceError {
            kind: SourceErrorKind::Transient,
            message: format!(
                "{object}: Athena gave no page of history in 5 minutes: look for throttling"
            ),
            object,
        })),
    }
}

/// Records how far each workgroup's history is complete, given that for the scans that `finished`.
/// The writes that waited for it are resolved again.
async fn record_completeness(
    collection: &Collection,
    finished: BTreeMap<String, Time>,
) -> Result<(), Error> {
    let began = collection.began;
    collection
        .write(move |_, store| {
            let status = store.singleton::<HistoryStatus>()?;
            let mut behind = BTreeMap::new();
            let mut news_from = began;
            for workgroup in store.history_windows()?.into_keys() {
                let before = status.complete_until_in(&workgroup);
                let until = finished
                    .get(&workgroup)
                    .map_or(before, |at| before.max(*at));
                if until > before {
                    news_from = news_from.min(before);
                }
                behind.extend((until < began).then_some((workgroup, until)));
            }
            store.mark_untraced_writes_stale(news_from)?;
            store.update_singleton(|status: &mut HistoryStatus| {
                status.complete_until = Some(began);
                status.behind = behind;
            })
        })
        .await
}

async fn renew_lookups(collection: &Collection) -> Result<(), Error> {
    let began = collection.began;
    let old = collection
        .store
        .read(move |store| store.old_lookups(began - LOOKUP_LIFETIME, began, MAX_RENEWED_LOOKUPS))
        .await?;
    match lookups::look_up(collection, old.into_iter().collect(), began).await {
        // No query waits for these, so the next pass can ask again.
        Err(Error::Source(_)) => Ok(()),
        outcome => outcome,
    }
}
