//! Lineage as a graph over time.
//!
//! Each write is stored with the names that its statement uses. [`resolve`] joins it through short-lived tables
//! to the lasting ones that its rows came from, and [`edges`] adds up the writes into each lasting table.
//! Either step is done again, for what it affects, when a later statement or listing tells more.

mod edges;
mod impact;
mod resolve;

use athena_agent_store::{HistoryStatus, Settings};

pub(crate) use edges::put_edges;
pub use impact::downstream_of;

use crate::Error;
use crate::collection::Collection;

/// So many make one transaction. More would keep deliveries waiting, and fewer rewrite the same pages more often.
const WRITES_PER_BATCH: u32 = 2000;
const TABLES_PER_BATCH: u32 = 200;

/// Brings the edges of writes up to date with all that is stored.
pub(crate) async fn refresh(collection: &Collection) -> Result<(), Error> {
    let expiry = collection.settings().lineage_expiry;
    let cutoff = collection.now() - expiry;
    let through = collection.store.read(|store| store.revision()).await?;
    while collection
        .write(|collection, store| resolve::stale_writes(collection, store, WRITES_PER_BATCH))
        .await?
    {}
    collection
        .write(move |_, store| {
            let last_expiry = store.update_singleton(|settings: &mut Settings| {
                std::mem::replace(&mut settings.lineage_expiry, expiry.num_seconds())
            })?;
            if last_expiry < expiry.num_seconds() {
                store.mark_all_lineage_stale()?;
            }
            store.mark_old_lineage_stale(cutoff)?;
            store.update_singleton(|status: &mut HistoryStatus| status.traced_through = through)
        })
        .await?;
    while collection
        .write(move |collection, store| {
            edges::stale_tables(collection, store, cutoff, TABLES_PER_BATCH)
        })
        .await?
    {}
    Ok(())
}
