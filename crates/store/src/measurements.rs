//! The current and past numbers of each table.

use std::collections::BTreeMap;

use athena_agent_model::{Absences, Metrics, Reason, StorageHealth, TableName, Time};
use rusqlite::Row;
use serde::{Deserialize, Serialize};

use crate::encoding::{Blob, Bytes, Key, Millis, compress, key_after};
use crate::transaction::stored_bytes;
use crate::{CollectionTimes, Cycle, Error, Page, Revision, TableId, Transaction};

const RECORD: &str = "SELECT t.name, m.measurement, m.changed_at, m.revision FROM measurements m JOIN tables t ON t.id = m.table_id";
/// Tables that are measured together can share listings, so these pages are larger than the others.
const MAX_UNMEASURED_TABLES: usize = 5000;
const MAX_UNMEASURED_BYTES: usize = 2 << 20;

/// What was last learned of one table's data.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Measurement {
    /// Its numbers.
    pub metrics: Metrics,
    /// The reason for each number that is absent.
    pub absences: Absences,
    /// How far an unfinished count has come, or which file spoiled it. A file's key can hold
    /// partition values, so this is only for the terminal, and is never sent.
    pub detail: Option<String>,
    /// The state of its files.
    pub health: StorageHealth,
}

/// A [`Measurement`] as the store holds it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MeasurementRecord {
    /// The table.
    pub table: TableName,
    /// What was learned.
    pub measurement: Measurement,
    /// When these numbers were first seen.
    pub changed_at: Time,
}

/// A table that may have data, with what it takes to measure it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UnmeasuredTable {
    /// Its name.
    pub name: TableName,
    /// What the scraper kept from the listing.
    pub metadata: Vec<u8>,
    /// What the scraper kept from the last measurement.
    pub cache: Option<Vec<u8>>,
    /// Whether the last listing lacked it.
    pub is_missing: bool,
}

impl Measurement {
    /// No numbers at all, for this reason.
    pub fn absent(reason: Reason) -> Self {
        Self {
            absences: Absences::default().or(&Metrics::default(), reason),
            ..Self::default()
        }
    }
}

impl MeasurementRecord {
    fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            table: row.get::<_, Key<_>>(0)?.0,
            measurement: row.get::<_, Blob<_>>(1)?.0,
            changed_at: row.get::<_, Millis>(2)?.0,
        })
    }
}

impl Transaction<'_> {
    /// One table's numbers.
    pub fn measurement(&self, name: &TableName) -> Result<Option<MeasurementRecord>, Error> {
        self.row(
            &format!("{RECORD} WHERE t.name = ?1"),
            [Key(name)],
            MeasurementRecord::read,
        )
    }

    /// A page of the numbers of the tables whose names follow `after`.
    pub fn measurements_by_name(
        &self,
        after: Option<&TableName>,
    ) -> Result<Vec<MeasurementRecord>, Error> {
        let sql = format!("{RECORD} WHERE t.name > ?1 ORDER BY t.name");
        self.page(&sql, [Key(&key_after(after))], MeasurementRecord::read)
    }

    /// A page of the numbers that last changed after `after`, and no later than `through`.
    pub fn measurements_by_revision(
        &self,
        after: Revision,
        through: Revision,
    ) -> Result<Page<MeasurementRecord>, Error> {
        let sql =
            format!("{RECORD} WHERE m.revision > ?1 AND m.revision <= ?2 ORDER BY m.revision");
        self.page(&sql, [after, through], |row| {
            Ok((row.get(3)?, MeasurementRecord::read(row)?))
        })
    }

    /// Each set of numbers that a table has had, with the time that it was first seen, oldest first.
    pub fn past_metrics(&self, name: &TableName) -> Result<Vec<(Time, Metrics)>, Error> {
        let sql = "SELECT at, metrics FROM past_metrics WHERE table_id = (SELECT id FROM tables WHERE name = ?1) ORDER BY at";
        self.rows(sql, [Key(name)], |row| {
            Ok((row.get::<_, Millis>(0)?.0, row.get::<_, Blob<_>>(1)?.0))
        })
    }

    /// The numbers that a table had at `time`, and when they were first seen.
    pub fn metrics_at(
        &self,
        name: &TableName,
        time: Time,
    ) -> Result<Option<(Time, Metrics)>, Error> {
        let sql = "SELECT at, metrics FROM past_metrics WHERE table_id = (SELECT id FROM tables WHERE name = ?1) AND at <= ?2 ORDER BY at DESC LIMIT 1";
        self.row(sql, (Key(name), Millis(time)), |row| {
            Ok((row.get::<_, Millis>(0)?.0, row.get::<_, Blob<_>>(1)?.0))
        })
    }

    /// The last row count that a table is known to have had.
    pub fn last_row_count(&self, name: &TableName) -> Result<Option<u64>, Error> {
        let last = self.last_metrics_with(name, |metrics| metrics.row_count)?;
        Ok(last.and_then(|metrics| metrics.row_count))
    }

    /// A table's numbers for estimates, such as its share of a cost. Where a large table waits for its
    /// next listing, they have the size and file count of the last one.
    pub fn metrics_for_estimates(&self, record: &MeasurementRecord) -> Result<Metrics, Error> {
        let mut metrics = record.measurement.metrics;
        if record.measurement.absences.size_bytes == Some(Reason::ListingPending)
            && let Some(listed) = self.last_metrics_with(&record.table, |past| past.size_bytes)?
        {
            metrics.size_bytes = listed.size_bytes;
            metrics.file_count = listed.file_count;
        }
        Ok(metrics)
    }

    /// The latest of a table's sets of numbers that has `number`.
    fn last_metrics_with(
        &self,
        name: &TableName,
        number: fn(&Metrics) -> Option<u64>,
    ) -> Result<Option<Metrics>, Error> {
        let sql = "SELECT metrics FROM past_metrics WHERE table_id = (SELECT id FROM tables WHERE name = ?1) ORDER BY at DESC";
        let mut found = None;
        self.each_row(sql, [Key(name)], |row| {
            let Blob(metrics) = row.get(0)?;
            found = number(&metrics).map(|_| metrics);
            Ok(found.is_none())
        })?;
        Ok(found)
    }

    /// How many tables lack each number, by the number's name and the reason.
    pub fn absence_counts(&self) -> Result<BTreeMap<(&'static str, Reason), u64>, Error> {
        let mut counts = BTreeMap::new();
        self.each_row("SELECT measurement FROM measurements", [], |row| {
            let Blob::<Measurement>(measurement) = row.get(0)?;
            for (number, reason) in measurement.absences.by_number() {
                if let Some(reason) = reason {
                    *counts.entry((number, reason)).or_default() += 1;
                }
            }
            Ok(true)
        })?;
        Ok(counts)
    }

    /// A page of the tables with metadata whose names follow `after`.
    pub fn tables_to_measure(
        &self,
        after: Option<&TableName>,
    ) -> Result<Vec<UnmeasuredTable>, Error> {
        let sql = "SELECT t.name, t.metadata, m.cache, t.missing_since IS NOT NULL
                   FROM tables t LEFT JOIN measurements m ON m.table_id = t.id
                   WHERE t.name > ?1 AND t.metadata IS NOT NULL ORDER BY t.name";
        let mut page = Vec::new();
        let mut bytes = 0;
        self.each_row(sql, [Key(&key_after(after))], |row| {
            bytes += stored_bytes(row);
            page.push(UnmeasuredTable {
                name: row.get::<_, Key<_>>(0)?.0,
                metadata: row.get::<_, Bytes>(1)?.0,
                cache: row.get::<_, Option<Bytes>>(2)?.map(|cache| cache.0),
                is_missing: row.get(3)?,
            });
            Ok(page.len() < MAX_UNMEASURED_TABLES && bytes < MAX_UNMEASURED_BYTES)
        })?;
        Ok(page)
    }

    /// Stores a table's numbers. They get a new revision only if they differ from the last.
    pub fn put_measurement(
        &mut self,
        name: &TableName,
        measurement: &Measurement,
        at: Time,
    ) -> Result<(), Error> {
        let Some(id) = self.table_id(name)? else {
            return Ok(());
        };
        let sql = "SELECT measurement FROM measurements WHERE table_id = ?1";
        match self
            .value::<Blob<Measurement>>(sql, [id])?
            .map(|last| last.0)
        {
            Some(last) if last == *measurement => {}
            Some(last) if last.metrics == measurement.metrics => {
                self.execute(
                    "UPDATE measurements SET measurement = ?2 WHERE table_id = ?1",
                    (id, Blob(measurement)),
                )?;
            }
            _ => {
                let at = self.after_past_metrics(id, at)?;
                let revision = self.next_revision()?;
                let sql = "INSERT INTO measurements VALUES (?1, ?2, ?3, ?4, NULL)
                           ON CONFLICT DO UPDATE SET (revision, changed_at, measurement) = (?2, ?3, ?4)";
                self.execute(sql, (id, revision, Millis(at), Blob(measurement)))?;
                let previous_cycle = self
                    .singleton::<CollectionTimes>()?
                    .began
                    .remove(&Cycle::Metrics);
                self.execute(
                    "REPLACE INTO past_metrics VALUES (?1, ?2, ?3, ?4)",
                    (
                        id,
                        Millis(at),
                        Blob(&measurement.metrics),
                        previous_cycle.map(Millis),
                    ),
                )?;
            }
        }
        Ok(())
    }

    /// A table's past numbers are ordered by time, so a clock that steps back must not reorder them.
    fn after_past_metrics(&self, id: TableId, at: Time) -> Result<Time, Error> {
        let sql =
            "SELECT at + 1 FROM past_metrics WHERE table_id = ?1 AND at > ?2 ORDER BY at DESC";
        let later = self.value::<Millis>(sql, (id, Millis(at)))?;
        Ok(later.map_or(at, |later| later.0))
    }

    /// Keeps the scraper's cache for a table that has a measurement.
    pub fn set_measurement_cache(
        &mut self,
        name: &TableName,
        cache: Option<&[u8]>,
    ) -> Result<(), Error> {
        let sql = "UPDATE measurements SET cache = ?2 WHERE table_id = (SELECT id FROM tables WHERE name = ?1) AND cache IS NOT ?2";
        self.execute(sql, (Key(name), cache.map(compress)))
            .map(drop)
    }

    /// Forgets the current numbers of a table that no longer has data of its own.
    pub fn remove_measurement(&mut self, id: TableId) -> Result<(), Error> {
        self.execute("DELETE FROM measurements WHERE table_id = ?1", [id])
            .map(drop)
    }

    fn table_id(&self, name: &TableName) -> Result<Option<TableId>, Error> {
        self.value("SELECT id FROM tables WHERE name = ?1", [Key(name)])
    }
}
