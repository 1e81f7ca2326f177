//! Measures each table, and stores the numbers that changed.
//!
//! A change shows as a different value, never as a later time, so no clock can hide one.

use std::collections::HashSet;
use std::sync::Arc;

use athena_agent_model::{ChangeKind, Reason, Scope, TableName};
use athena_agent_store::{Measurement, Transaction, UnmeasuredTable};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::catalog::{ChangeRecorder, Difference};
use crate::collection::Collection;
use crate::source::Measured;
use crate::{Error, SourceError};

/// The next page starts while the last tables of one are still being measured.
const PAGES_AT_ONCE: usize = 2;
const RESULTS_PER_WRITE: usize = 500;
/// The note on numbers that were kept through a failure. It also tells the next failure, which may be
/// in another process, that it is the second in a row.
const KEPT_THROUGH_FAILURE: &str = "AWS did not answer for it, so this is from the cycle before";

/// The tables that are being measured now. Two measurements of one table would spoil each other's state.
#[derive(Default)]
pub(crate) struct TableLocks {
    locked: Mutex<HashSet<TableName>>,
    released: Notify,
}

/// Releases each of its tables when its result has come, and the rest when it is dropped.
struct LockedTables {
    locks: Arc<TableLocks>,
    names: HashSet<TableName>,
}

impl TableLocks {
    async fn lock(self: &Arc<Self>, names: HashSet<TableName>) -> LockedTables {
        loop {
            let released = self.released.notified();
            {
                let mut locked = self.locked.lock();
                if names.is_disjoint(&locked) {
                    locked.extend(names.iter().cloned());
                    return LockedTables {
                        locks: self.clone(),
                        names,
                    };
                }
            }
            released.await;
        }
    }
}

impl LockedTables {
    fn release(&mut self, name: &TableName) {
        if self.names.remove(name) {
            self.locks.locked.lock().remove(name);
            self.locks.released.notify_waiters();
        }
    }
}

impl Drop for LockedTables {
    fn drop(&mut self) {
        let mut locked = self.locks.locked.lock();
        locked.retain(|name| !self.names.contains(name));
        locked.shrink_to_fit();
        self.locks.released.notify_waiters();
    }
}

/// Measures the stored tables that lie `within` a filter. `on_stored` is called as results come.
pub(crate) async fn measure(
    collection: &Collection,
    within: &Scope,
    locks: &Arc<TableLocks>,
    on_stored: &(dyn Fn() + Sync),
) -> Result<(), Error> {
    let pages = stream::try_unfold(None, |after: Option<TableName>| async move {
        let page = collection
            .store
            .read(move |store| store.tables_to_measure(after.as_ref()))
            .await?;
        Ok::<_, Error>(
            page.last()
                .map(|last| Some(last.name.clone()))
                .map(|last| (page, last)),
        )
    });
    let all = pages.try_for_each_concurrent(PAGES_AT_ONCE, |mut page| async move {
        page.retain(|table| within.contains(&table.name));
        measure_page(collection, page, locks, on_stored).await
    });
    collection.connection.limits.measuring.run(all).await
}

async fn measure_page(
    collection: &Collection,
    page: Vec<UnmeasuredTable>,
    locks: &Arc<TableLocks>,
    on_stored: &(dyn Fn() + Sync),
) -> Result<(), Error> {
    let mut locked = locks
        .lock(page.iter().map(|table| table.name.clone()).collect())
        .await;
    let page = collection
        .write(|collection, store| without_unreadable(collection, store, page))
        .await?;
    let mut results = collection
        .source()
        .measure(page)
        .ready_chunks(RESULTS_PER_WRITE);
    while let Some(chunk) = results.next().await {
        chunk.iter().for_each(|(name, _)| locked.release(name));
        let has_changed = collection.write(|collection, store| {
            let before = store.revision()?;
            chunk
                .into_iter()
                .try_for_each(|(name, result)| store_result(collection, store, &name, result))?;
            Ok(store.revision()? > before)
        });
        if has_changed.await? {
            on_stored();
        }
    }
    Ok(())
}

/// Leaves out the tables that Glue hides, and clears their numbers, which would otherwise look current.
fn without_unreadable(
    collection: &Collection,
    store: &mut Transaction<'_>,
    page: Vec<UnmeasuredTable>,
) -> Result<Vec<UnmeasuredTable>, athena_agent_store::Error> {
    let databases = store.databases()?;
    let mut readable = Vec::with_capacity(page.len());
    for table in page {
        let is_hidden = databases
            .get(table.name.parent())
            .is_some_and(|state| state.unreadable_since.is_some());
        if !is_hidden && !table.is_missing {
            readable.push(table);
        } else if store.measurement(&table.name)?.is_some() {
            store.put_measurement(
                &table.name,
                &Measurement::absent(Reason::Denied),
                collection.now(),
            )?;
        }
    }
    Ok(readable)
}

fn store_result(
    collection: &Collection,
    store: &mut Transaction<'_>,
    name: &TableName,
    result: Result<Measured, SourceError>,
) -> Result<(), athena_agent_store::Error> {
    let now = collection.now();
    let measured = match result {
        Ok(measured) => measured,
        Err(error) => {
            collection.counters.add_table_problem(&error);
            let last = store.measurement(name)?.map(|record| record.measurement);
            return store.put_measurement(name, &after_failure(last), now);
        }
    };
    if let Some(problem) = &measured.problem {
        collection.counters.add_table_problem(problem);
    }
    let metrics = &measured.measurement.metrics;
    if let Some(rows) = metrics.row_count
        && let Some(before) = store.last_row_count(name)?.filter(|before| *before > rows)
        && !name.is_short_lived()
    {
        let fall = Difference::new(
            ChangeKind::RowsFell,
            Some(before.to_string()),
            Some(rows.to_string()),
        );
        ChangeRecorder::new(name, now).record(store, fall)?;
    }
    store.put_measurement(name, &measured.measurement, now)?;
    store.set_measurement_cache(name, measured.cache.as_deref())
}

/// Keeps the `last` numbers through one failure, so that a passing fault leaves no gap in a series.
/// A second one clears them, as they would look current while the table moves on.
fn after_failure(last: Option<Measurement>) -> Measurement {
    let unavailable = Measurement::absent(Reason::Unavailable);
    match last {
        Some(last)
            if last != unavailable && last.detail.as_deref() != Some(KEPT_THROUGH_FAILURE) =>
        {
            Measurement {
                detail: Some(KEPT_THROUGH_FAILURE.to_owned()),
                ..last
            }
        }
        _ => unavailable,
    }
}
