//! Reads one database's tables, a page at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use athena_agent_model::{DatabaseName, Scope, TableName, Time};
use athena_agent_store::{DatabaseState, ListedTable, Spool, Store, TableId};
use futures::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;

use super::tables::{Arrival, PendingTable};
use crate::collection::Collection;
use crate::source::{Described, Entry, TablePage};
use crate::{Error, SourceError};

/// One pass over Glue.
pub(super) struct Listing {
    pub collection: Collection,
    /// Tables outside this filter are passed over.
    pub within: Scope,
    /// The databases as the last listing left them.
    pub databases: BTreeMap<DatabaseName, DatabaseState>,
    /// Whether the tables that it finds are only new to the store, and not to the catalog.
    pub is_first: bool,
    /// When the last listing into this store that reached its end began.
    pub previous_listing: Option<Time>,
    /// The databases whose tables were out of sight when the store was lost, so that none counts as new.
    pub out_of_sight: BTreeSet<DatabaseName>,
    /// Views and dbt's copies, which are stored last.
    pub deferred: Mutex<Spool<Arrival>>,
    /// The tables that views read, and that it did not find.
    pub absent_view_inputs: Mutex<BTreeSet<TableName>>,
}

impl Listing {
    /// Stores each table of a database. Gives the rows that it met, or the error that cut it short.
    pub async fn read_database(
        self: &Arc<Self>,
        name: &DatabaseName,
    ) -> Result<Result<Vec<TableId>, SourceError>, Error> {
        let mut pages = self.collection.source().tables(name);
        let mut seen = Vec::new();
        while let Some(page) = pages.next().await {
            match page {
                Ok(page) => seen.extend(self.store_page(page).await?),
                Err(error) => return Ok(Err(error)),
            }
        }
        Ok(Ok(seen))
    }

    /// Describes and stores a page's tables. Gives their rows.
    pub async fn store_page(self: &Arc<Self>, page: TablePage) -> Result<Vec<TableId>, Error> {
        let collection = &self.collection;
        let TablePage { mut entries, links } = page;
        entries.retain(|entry| self.within.contains(entry.name()));
        let names: Vec<_> = entries.iter().map(|entry| entry.name().clone()).collect();
        let stored: Vec<Option<ListedTable>> = collection
            .store
            .read(move |store| names.iter().map(|name| store.listed_table(name)).collect())
            .await?;
        let has_scope = !collection.policy().scope.is_everything();
        let mut seen = Vec::new();
        let mut describing = Vec::new();
        for (entry, stored) in entries.into_iter().zip(stored) {
            // Whether one of dbt's copies is in scope is decided anew in each listing.
            let is_settled = !(has_scope && entry.name().is_dbt_copy());
            if let Some(stored) = &stored
                && is_settled
                && is_unchanged(&*entry, stored)
            {
                seen.push(stored.id);
                continue;
            }
            let metadata = stored
                .as_ref()
                .and_then(|stored| stored.listing_state.metadata.clone());
            describing.push(
                entry
                    .describe(metadata)
                    .map(|described| (described, stored)),
            );
        }
        if describing.is_empty() && links.is_empty() {
            return Ok(seen);
        }
        let described: Vec<_> = stream::iter(describing)
            .buffer_unordered(collection.settings().concurrency)
            .collect()
            .await;
        for problem in described
            .iter()
            .flat_map(|(described, _)| &described.problems)
        {
            collection.counters.add_table_problem(problem);
        }
        let listing = self.clone();
        let write = move |store: &Store| listing.write_page(store, described, &links);
        seen.extend(collection.store.run(write).await?);
        Ok(seen)
    }

    fn write_page(
        &self,
        store: &Store,
        described: Vec<(Described, Option<ListedTable>)>,
        links: &[(TableName, TableName)],
    ) -> Result<Vec<TableId>, athena_agent_store::Error> {
        let mut seen: Vec<_> = described
            .iter()
            .filter_map(|(_, stored)| Some(stored.as_ref()?.id))
            .collect();
        let has_scope = !self.collection.policy().scope.is_everything();
        let mut pending = Vec::new();
        let mut new = Vec::new();
        for (described, stored) in described {
            let arrival = Arrival::from(described);
            new.extend((has_scope && stored.is_none()).then(|| arrival.table.name.clone()));
            if arrival.view.is_some() || has_scope && arrival.table.name.is_dbt_copy() {
                self.deferred.lock().push(&arrival)?;
            } else {
                pending.extend(PendingTable::new(arrival, None, stored));
            }
        }
        if pending.is_empty() && new.is_empty() && links.is_empty() {
            return Ok(seen);
        }
        store.blocking_write(|store| {
            // A table that takes a dropped link's name must not stay hidden as that link.
            new.iter()
                .try_for_each(|name| store.set_table_link(name, None))?;
            for table in &pending {
                seen.push(table.store(self, store)?);
            }
            links
                .iter()
                .try_for_each(|(name, target)| store.set_table_link(name, Some(target)))
        })?;
        Ok(seen)
    }
}

fn is_unchanged(entry: &dyn Entry, stored: &ListedTable) -> bool {
    let last = stored.listing_state.fingerprint;
    !stored.is_missing && last.is_some() && last == entry.fingerprint()
}
