//! Stores, and removes, one table, with all that follows from that.

use athena_agent_model::{ChangeKind, Lineage, LineageSource, ObjectKind, Table, TableName, Time};
use athena_agent_store::{
    CatalogStatus, EncodedTable, Error, LineageRecord, ListedTable, ListingState, TableId,
    TableShape, Transaction, ViewSource,
};
use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::changes::{ChangeRecorder, Difference, differences};
use super::pages::Listing;
use crate::SourceError;
use crate::schemas::record_new_shape;
use crate::source::{Described, ViewSql};

/// Glue may list a new table a little late.
const LISTING_DELAY: TimeDelta = TimeDelta::minutes(5);

/// A table as it was read, without its problems, which have been reported.
#[derive(Serialize, Deserialize)]
pub(super) struct Arrival {
    pub table: Table,
    pub view: Option<ViewSql>,
    pub listing_state: ListingState,
    created_at: Option<Time>,
    is_in_lake_formation: bool,
    updated_at: Option<Time>,
    columns_since: Option<Time>,
    /// Whether a transient fault kept part of it from being read.
    is_partial: bool,
}

impl From<Described> for Arrival {
    fn from(described: Described) -> Self {
        Self {
            is_partial: described.problems.iter().any(SourceError::is_transient),
            table: described.table,
            view: described.view,
            listing_state: described.listing_state,
            created_at: described.created_at,
            is_in_lake_formation: described.is_in_lake_formation,
            updated_at: described.updated_at,
            columns_since: described.columns_since,
        }
    }
}

/// A table of which something must be written.
pub(super) struct PendingTable {
    arrival: Arrival,
    view: Option<ViewSource>,
    stored: Option<ListedTable>,
    /// `None` where only its listing state changed.
    encoded: Option<EncodedTable>,
}

impl PendingTable {
    /// `None` where the store already has all of it.
    pub fn new(
        mut arrival: Arrival,
        view: Option<ViewSource>,
        stored: Option<ListedTable>,
    ) -> Option<Self> {
        let encoded = match &stored {
            // The last known definition is better than a part of the new one.
            Some(stored) if arrival.is_partial => {
                arrival.listing_state.is_degraded = stored.listing_state.is_degraded;
                None
            }
            _ => EncodedTable::new(
                &arrival.table,
                view.as_ref(),
                stored.as_ref().map(|stored| stored.digest),
            ),
        };
        let is_current = encoded.is_none()
            && stored.as_ref().is_some_and(|stored| {
                stored.listing_state == arrival.listing_state && !stored.is_missing
            });
        (!is_current).then_some(Self {
            arrival,
            view,
            stored,
            encoded,
        })
    }

    pub fn store(&self, listing: &Listing, store: &mut Transaction<'_>) -> Result<TableId, Error> {
        let id = match (&self.encoded, &self.stored) {
            (Some(encoded), _) => self.store_definition(listing, store, encoded)?,
            (None, stored) => stored.as_ref().map_or(0, |stored| stored.id),
        };
        if self.stored.is_some() {
            store.set_listed(id, &self.arrival.listing_state)?;
        }
        if self.stored.is_some()
            && (self.arrival.listing_state.metadata.is_none()
                || self.arrival.table.object.kind == ObjectKind::View)
        {
            store.remove_measurement(id)?;
        }
        Ok(id)
    }

    fn store_definition(
        &self,
        listing: &Listing,
        store: &mut Transaction<'_>,
        encoded: &EncodedTable,
    ) -> Result<TableId, Error> {
        let Arrival {
            table, updated_at, ..
        } = &self.arrival;
        let now = listing.collection.now();
        let database = listing.databases.get(table.name.parent());
        let last_listed = database.and_then(|state| state.listed_at);
        // Glue's time is the better one, unless the last listing shows that the change came later.
        // If a listing that was cut short stored the table, nothing says when it was last seen.
        let is_in_doubt = self.stored.is_some() && last_listed.is_none();
        let changed_at = updated_at
            .filter(|at| *at <= now && Some(*at) >= last_listed && !is_in_doubt)
            .unwrap_or(now);
        let recorder = ChangeRecorder::new(&table.name, changed_at);
        let old = match &self.stored {
            Some(stored) => store.table(&table.name)?.map(|old| (stored, old)),
            None => None,
        };
        match old {
            Some((stored, old)) => {
                if !stored.listing_state.is_degraded && !self.arrival.listing_state.is_degraded {
                    for difference in differences(&old, table, self.view.as_ref()) {
                        recorder.record(store, difference)?;
                    }
                }
                if old.view.is_some() && self.view.is_none() {
                    withdraw_view_edges(store, &table.name, now)?;
                }
                // Edges keep a dropped column until a listing has recorded what the drop affects.
                if old.table.columns != table.columns {
                    store.mark_writes_stale(&table.name)?;
                }
            }
            None if listing.is_first => {}
            None => {
                let was_unreadable = database.is_some() && last_listed.is_none();
                let was_hidden = store.take_unconfirmed_drop(&table.name)?
                    || listing.out_of_sight.contains(table.name.parent());
                let created_at = self.arrival.created_at.map_or(changed_at, |at| at.min(now));
                let previous_listing = last_listed.or(listing.previous_listing);
                let needs_grant =
                    self.arrival.is_in_lake_formation || self.arrival.listing_state.is_foreign;
                let was_granted = needs_grant
                    && previous_listing.is_some_and(|at| created_at < at - LISTING_DELAY);
                if !was_unreadable && !was_hidden && !was_granted {
                    let kind = Some(kind_label(table).to_owned());
                    ChangeRecorder::new(&table.name, created_at)
                        .record(store, Difference::new(ChangeKind::TableCreated, None, kind))?;
                }
            }
        }

        let mut columns_since = self
            .arrival
            .columns_since
            .map_or(now, |since| since.min(now));
        if self.stored.is_some() || store.has_writes()? {
            let shape = TableShape {
                is_view: table.object.kind != ObjectKind::Table,
                columns: table.columns.as_slice().into(),
                columns_since,
            };
            columns_since = record_new_shape(store, &table.name, Some(&shape))?
                .unwrap_or(now)
                .min(now);
            store.remove_lookup(&table.name)?;
        }
        store.put_table(
            table,
            encoded,
            changed_at,
            columns_since,
            &self.arrival.listing_state,
        )
    }
}

/// Why a table leaves the store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Removal {
    /// Glue says that it is not found.
    Confirmed,
    /// It has been out of sight for too long, or is out of scope.
    Unconfirmed,
}

pub(super) fn remove_table(
    store: &mut Transaction<'_>,
    name: &TableName,
    removal: Removal,
    now: Time,
) -> Result<(), Error> {
    let Some(old) = store.table(name)? else {
        return Ok(());
    };
    if removal == Removal::Confirmed {
        let dropped = Difference::new(
            ChangeKind::TableDropped,
            Some(kind_label(&old.table).to_owned()),
            None,
        );
        ChangeRecorder::new(name, now).record(store, dropped)?;
    } else {
        store.add_unconfirmed_drop(name, now)?;
    }
    record_new_shape(store, name, None)?;
    store.remove_lookup(name)?;
    store.remove_table(name)?;
    store.mark_writes_stale(name)?;
    withdraw_view_edges(store, name, now)?;
    store.update_singleton(|status: &mut CatalogStatus| {
        status.was_last_drop_confirmed = removal == Removal::Confirmed
    })
}

fn withdraw_view_edges(
    store: &mut Transaction<'_>,
    name: &TableName,
    now: Time,
) -> Result<(), Error> {
    let record = LineageRecord {
        source: LineageSource::Views,
        lineage: Lineage {
            downstream: name.clone(),
            upstreams: Vec::new(),
        },
        views: Default::default(),
        changed_at: now,
    };
    store.put_lineage(&record, None)
}

fn kind_label(table: &Table) -> &'static str {
    if table.object.kind == ObjectKind::Table {
        "table"
    } else {
        "view"
    }
}
