//! Asks Athena for an Iceberg table's numbers, where its metadata is closed to us or cannot settle them.

use athena_agent_formats::Numbers;
use athena_agent_formats::iceberg::{History, Snapshot, Summary};
use athena_agent_model::{Metrics, Reason, StorageHealth, TableName};
use athena_agent_sql::quote_identifier;

use crate::{Error, Scraper, Value};

/// A snapshot that changes data counts some of these in its summary.
const FILE_COUNTS: [&str; 4] = [
    "added-data-files",
    "deleted-data-files",
    "added-delete-files",
    "removed-delete-files",
];
/// How many of the newest snapshots are searched for the last change.
const MAX_SNAPSHOTS: usize = 5000;

#[derive(Default)]
struct Snapshots {
    newest: Vec<Snapshot>,
    count: u64,
    current: Option<CurrentSnapshot>,
}

/// After a rollback this is not the newest.
struct CurrentSnapshot {
    id: i64,
    total_records: Option<u64>,
    total_delete_files: Option<u64>,
}

impl Scraper {
    /// Completes `known`, which is what the metadata files gave. Also gives the table's new history.
    pub(super) async fn scan_iceberg(
        &self,
        name: &TableName,
        known: &Numbers,
        history: Option<&History>,
    ) -> Result<(Numbers, Option<History>), Error> {
        let (mut numbers, history) = match known.metrics.size_bytes {
            Some(_) => (known.clone(), history.cloned()),
            None => self.query_metadata_tables(name, history).await?,
        };
        if numbers.metrics.row_count.is_none() {
            let sql = format!("SELECT count(*) FROM {}", relation(name, ""));
            numbers.metrics.row_count = self
                .query_counts(name, &sql)
                .await?
                .first()
                .copied()
                .flatten();
            numbers.absences = numbers.absences.or(&numbers.metrics, Reason::DeleteFiles);
        }
        Ok((numbers, history))
    }

    async fn query_metadata_tables(
        &self,
        name: &TableName,
        previous: Option<&History>,
    ) -> Result<(Numbers, Option<History>), Error> {
        let mut snapshots = self.query_snapshots(name).await?;
        let files = format!(
            "SELECT coalesce(sum(file_size_in_bytes), 0), coalesce(sum(record_count), 0), count(*) \
             FROM {} WHERE content = 0",
            relation(name, "$files")
        );
        let partitions = format!(
            "SELECT coalesce(sum(total_size), 0), coalesce(sum(record_count), 0), \
             coalesce(sum(file_count), 0) FROM {}",
            relation(name, "$partitions")
        );
        // `$files` shows column bounds, so Lake Formation may refuse it alone.
        let totals = match self.query_counts(name, &files).await {
            Err(error) if !error.kind().is_transient() => {
                self.query_counts(name, &partitions).await?
            }
            totals => totals?,
        };
        let total = |index: usize| totals.get(index).copied().flatten();
        let current = snapshots.current.as_ref();
        // The files' counts include deleted rows, and a commit may have come between the queries.
        let is_exact = |rows: &u64| match current {
            Some(now) => now.total_delete_files == Some(0) && now.total_records == Some(*rows),
            None => *rows == 0,
        };
        let history =
            current.and_then(|now| History::trace(&mut snapshots.newest, now.id, previous));
        let metrics = Metrics {
            row_count: total(1).filter(is_exact),
            size_bytes: total(0),
            updated_at: history.as_ref().and_then(History::updated_at),
            file_count: total(2),
        };
        let health = StorageHealth {
            delete_files: current.and_then(|now| now.total_delete_files).unwrap_or(0),
            snapshots: snapshots.count,
            ..StorageHealth::default()
        };
        Ok((Numbers::new(metrics, health, Reason::DeleteFiles), history))
    }

    async fn query_snapshots(&self, name: &TableName) -> Result<Snapshots, Error> {
        // A whole summary is about a kilobyte, so only these numbers are fetched.
        let number = |key: &str| format!("try_cast(element_at(s.summary, '{key}') AS bigint)");
        let sql = format!(
            "SELECT s.snapshot_id, s.parent_id, s.committed_at, s.operation, {}, {}, {}, r.name, \
             count(*) OVER () \
             FROM {} s LEFT JOIN {} r ON r.snapshot_id = s.snapshot_id AND r.name = 'main' \
             ORDER BY r.name NULLS LAST, s.committed_at DESC LIMIT {MAX_SNAPSHOTS}",
            FILE_COUNTS.map(|key| number(key) + " > 0").join(" OR "),
            number("total-records"),
            number("total-delete-files"),
            relation(name, "$snapshots"),
            relation(name, "$refs"),
        );
        let mut snapshots = Snapshots::default();
        for row in self.ask_about(name, &sql).await? {
            snapshots.add(&row);
        }
        Ok(snapshots)
    }

    /// The first row's cells, as counts.
    async fn query_counts(&self, name: &TableName, sql: &str) -> Result<Vec<Option<u64>>, Error> {
        let rows = self.ask_about(name, sql).await?;
        Ok(rows.iter().take(1).flatten().map(count).collect())
    }
}

impl Snapshots {
    fn add(&mut self, row: &[Value]) {
        let [
            Value::Integer(id),
            parent,
            committed_at,
            operation,
            counts_files,
            total_records,
            total_delete_files,
            branch,
            all_snapshots,
        ] = row
        else {
            return;
        };
        let counts_files = *counts_files == Value::Boolean(true);
        self.count = count(all_snapshots).unwrap_or(0);
        self.newest.extend(committed_at.time().map(|time| Snapshot {
            id: *id,
            parent_id: parent.integer(),
            sequence_number: 0,
            timestamp_ms: time.timestamp_millis(),
            summary: Summary::new(operation.text(), counts_files, count(total_records)),
        }));
        if branch.text().is_some() {
            self.current = Some(CurrentSnapshot {
                id: *id,
                total_records: count(total_records),
                total_delete_files: count(total_delete_files),
            });
        }
    }
}

fn count(cell: &Value) -> Option<u64> {
    cell.integer()?.try_into().ok()
}

fn relation(name: &TableName, suffix: &str) -> String {
    format!(
        "{}.{}",
        quote_identifier(name.database()),
        quote_identifier(&format!("{}{suffix}", name.table()))
    )
}
