//! The kinds of record that a feed gives, and how each is read from the store.

use athena_agent_model::{Change, LineageSource, Query, TableName, Time};
use athena_agent_store::checkpoint::{Position, Topic};
use athena_agent_store::{
    CatalogSizes, CatalogStatus, Error, LineageRecord, MeasurementRecord, Page, Revision,
    TableRecord, Transaction, UnknownPart, digest,
};

use crate::privacy::passes_all;

/// Asks a destination to send the whole catalog, which it reads from the store in pages.
#[derive(Debug, Clone, PartialEq)]
pub struct CatalogSnapshot {
    /// When the last listing began.
    pub listed_at: Time,
    /// How large it is.
    pub sizes: CatalogSizes,
    /// What could not be read, and whose tables it therefore lacks.
    pub unknown: Vec<UnknownPart>,
    /// Whether Glue confirmed the drop of the last table that left it. Only that explains an empty one.
    pub was_last_drop_confirmed: bool,
}

/// A record that a [`Feed`](super::Feed) can give.
pub trait Record: Sized + Send + Sync + 'static {
    /// Names it in the checkpoint's list of refused records.
    fn id(&self) -> String;

    /// Names it in a warning.
    fn label(&self) -> String;

    /// The next records after `after`, up to `through`.
    fn page(
        store: &Transaction<'_>,
        topic: Topic,
        after: Revision,
        through: Revision,
    ) -> Result<Page<Self>, Error>;

    /// The latest record with this id.
    fn find(store: &Transaction<'_>, topic: Topic, id: &str) -> Result<Option<Self>, Error>;

    /// Adds the record to what `position` covers. False if the destination must not get it.
    fn admit(&self, _store: &Transaction<'_>, _position: &mut Position) -> Result<bool, Error> {
        Ok(true)
    }
}

/// The source of a lineage topic's edges.
pub fn lineage_source(topic: Topic) -> LineageSource {
    match topic {
        Topic::ViewLineage => LineageSource::Views,
        _ => LineageSource::History,
    }
}

/// A name's parts may hold dots, so they are joined by a tab.
pub(super) fn table_id(name: &TableName) -> String {
    [name.catalog(), name.database(), name.table()].join("\t")
}

/// The table that a refused record's id stands for, if it stands for one.
pub(crate) fn table_of_id(id: &str) -> Option<TableName> {
    let mut parts = id.splitn(3, '\t');
    Some(TableName::new(parts.next()?, parts.next()?, parts.next()?))
}

impl CatalogSnapshot {
    fn read(store: &Transaction<'_>, status: CatalogStatus) -> Result<Self, Error> {
        Ok(Self {
            listed_at: status.listed_at.unwrap_or_default(),
            sizes: store.catalog_sizes()?,
            unknown: status.unknown,
            was_last_drop_confirmed: status.was_last_drop_confirmed,
        })
    }
}

impl Record for CatalogSnapshot {
    fn id(&self) -> String {
        "catalog".to_owned()
    }

    fn label(&self) -> String {
        "the catalog".to_owned()
    }

    fn page(
        store: &Transaction<'_>,
        _: Topic,
        after: Revision,
        through: Revision,
    ) -> Result<Page<Self>, Error> {
        let status: CatalogStatus = store.singleton()?;
        if status.snapshot <= after || status.snapshot > through {
            return Ok(Page::new());
        }
        Ok(vec![(status.snapshot, Self::read(store, status)?)])
    }

    /// A catalog is never sent twice in a row: the next catalog cycle brings a newer one.
    fn find(_: &Transaction<'_>, _: Topic, _: &str) -> Result<Option<Self>, Error> {
        Ok(None)
    }
}

impl Record for TableRecord {
    fn id(&self) -> String {
        table_id(&self.table.name)
    }

    fn label(&self) -> String {
        self.table.name.to_string()
    }

    fn page(
        store: &Transaction<'_>,
        _: Topic,
        after: Revision,
        through: Revision,
    ) -> Result<Page<Self>, Error> {
        store.tables_by_revision(after, through)
    }

    fn find(store: &Transaction<'_>, _: Topic, id: &str) -> Result<Option<Self>, Error> {
        table_of_id(id).map_or(Ok(None), |name| store.table(&name))
    }
}

impl Record for MeasurementRecord {
    fn id(&self) -> String {
        table_id(&self.table)
    }

    fn label(&self) -> String {
        format!("the numbers of {}", self.table)
    }

    fn page(
        store: &Transaction<'_>,
        _: Topic,
        after: Revision,
        through: Revision,
    ) -> Result<Page<Self>, Error> {
        store.measurements_by_revision(after, through)
    }

    fn find(store: &Transaction<'_>, _: Topic, id: &str) -> Result<Option<Self>, Error> {
        table_of_id(id).map_or(Ok(None), |name| store.measurement(&name))
    }
}

impl Record for LineageRecord {
    fn id(&self) -> String {
        table_id(&self.lineage.downstream)
    }

    fn label(&self) -> String {
        format!("the lineage of {}", self.lineage.downstream)
    }

    fn page(
        store: &Transaction<'_>,
        topic: Topic,
        after: Revision,
        through: Revision,
    ) -> Result<Page<Self>, Error> {
        store.lineage_by_revision(lineage_source(topic), after, through)
    }

    fn find(store: &Transaction<'_>, topic: Topic, id: &str) -> Result<Option<Self>, Error> {
        table_of_id(id).map_or(Ok(None), |name| {
            store.lineage_of(lineage_source(topic), &name)
        })
    }
}

impl Record for Change {
    fn id(&self) -> String {
        format!(
            "{:016x}",
            digest(&(
                self.at.timestamp_millis(),
                &self.table,
                self.kind,
                &self.column
            ))
        )
    }

    fn label(&self) -> String {
        format!("a change to {}", self.table)
    }

    fn page(
        store: &Transaction<'_>,
        _: Topic,
        after: Revision,
        through: Revision,
    ) -> Result<Page<Self>, Error> {
        store.changes_by_revision(after, through)
    }

    fn find(store: &Transaction<'_>, _: Topic, id: &str) -> Result<Option<Self>, Error> {
        let mut found = None;
        store.each_change(Time::MIN_UTC, |change| {
            found = Some(change).filter(|change| change.id() == id);
            found.is_none()
        })?;
        Ok(found)
    }
}

impl Record for Query {
    fn id(&self) -> String {
        self.id.clone()
    }

    fn label(&self) -> String {
        format!("query {}", self.id)
    }

    fn page(
        store: &Transaction<'_>,
        _: Topic,
        after: Revision,
        through: Revision,
    ) -> Result<Page<Self>, Error> {
        store.queries_by_revision(after, through)
    }

    fn find(store: &Transaction<'_>, _: Topic, id: &str) -> Result<Option<Self>, Error> {
        store.query(id)
    }

    fn admit(&self, store: &Transaction<'_>, position: &mut Position) -> Result<bool, Error> {
        if Some(self.started_at) < position.since {
            return Ok(false);
        }
        let coverage = position
            .workgroups
            .entry(self.workgroup.clone())
            .or_default();
        let mut is_known = coverage.contains(&self.id, self.started_at);
        coverage.add(&self.id, self.started_at);
        for earlier in &position.earlier {
            let coverage = earlier.workgroups.get(&self.workgroup);
            if !is_known && coverage.is_some_and(|known| known.contains(&self.id, self.started_at))
            {
                is_known = passes_all(store, &earlier.scopes, self)?;
            }
        }
        Ok(!is_known)
    }
}
