//! Asks Athena for an Iceberg table's numbers, where its metadata is closed to us or cannot settle them.

use std::collections::HashMap;

use athena_agent_model::{Metrics, TableName, Time};
use athena_agent_sql::quote_identifier;

use crate::{Error, Scraper, Value};

/// A snapshot that changes data counts some of these in its summary.
const CHANGES: [&str; 4] = [
    "added-data-files",
    "deleted-data-files",
    "added-delete-files",
    "removed-delete-files",
];

struct Snapshot {
    parent: Option<i64>,
    committed_at: Option<Time>,
    operation: Option<String>,
    counts_files: bool,
    total_records: Option<u64>,
    total_delete_files: Option<u64>,
}

impl Snapshot {
    /// `None` where the summaries do not tell.
    fn changed_data(&self, parent: Option<&Self>) -> Option<bool> {
        match self.operation.as_deref()? {
            "replace" => Some(false),
            _ if self.counts_files => Some(true),
            // Either it is empty, or its writer keeps only totals.
            _ => Some(self.total_records? != parent?.total_records?),
        }
    }
}

impl Scraper {
    /// Completes what the metadata files gave, if they could be read at all.
    pub(super) async fn scan_iceberg(
        &self,
        name: &TableName,
        known: Option<Metrics>,
    ) -> Result<Metrics, Error> {
        let mut metrics = match known {
            Some(metrics) => metrics,
            None => self.read_metadata_tables(name).await?,
        };
        if metrics.row_count.is_none() {
            let sql = format!("SELECT count(*) FROM {}", relation(name, ""));
            metrics.row_count = self.numbers(name, &sql).await?.first().copied().flatten();
        }
        Ok(metrics)
    }

    async fn read_metadata_tables(&self, name: &TableName) -> Result<Metrics, Error> {
        let (snapshots, current) = self.snapshots(name).await?;
        let files = format!(
            "SELECT coalesce(sum(file_size_in_bytes), 0), coalesce(sum(record_count), 0) FROM {} WHERE content = 0",
            relation(name, "$files")
        );
        let partitions = format!(
            "SELECT coalesce(sum(total_size), 0), coalesce(sum(record_count), 0) FROM {}",
            relation(name, "$partitions")
        );
        // `$files` shows column bounds, so Lake Formation may refuse it alone.
        let totals = match self.numbers(name, &files).await {
            Err(error) if !error.kind().is_transient() => self.numbers(name, &partitions).await?,
            totals => totals?,
        };
        let total = |index: usize| totals.get(index).copied().flatten();
        let current = current.and_then(|id| snapshots.get(&id));
        // The files' counts include deleted rows, and a commit may have come between the queries.
        let is_exact = |rows: &u64| match current {
            Some(now) => now.total_delete_files == Some(0) && now.total_records == Some(*rows),
            None => *rows == 0,
        };
        let parent = |snapshot: &Snapshot| snapshots.get(&snapshot.parent?);
        let last_change = std::iter::successors(current, |snapshot| parent(snapshot))
            .take(snapshots.len())
            .map_while(|snapshot| Some((snapshot, snapshot.changed_data(parent(snapshot))?)))
            .find(|(_, has_changed)| *has_changed);
        Ok(Metrics {
            row_count: total(1).filter(is_exact),
            size_bytes: total(0),
            updated_at: last_change.and_then(|(snapshot, _)| snapshot.committed_at),
            file_count: None,
        })
    }

    /// Every snapshot by its id, and the current one's id, which after a rollback is not the newest.
    async fn snapshots(
        &self,
        name: &TableName,
    ) -> Result<(HashMap<i64, Snapshot>, Option<i64>), Error> {
        // Whole summaries would be a kilobyte for each of maybe 100,000 snapshots.
        let number = |key: &str| format!("try_cast(element_at(s.summary, '{key}') AS bigint)");
        let sql = format!(
            "SELECT s.snapshot_id, s.parent_id, s.committed_at, s.operation, {}, {}, {}, r.name \
             FROM {} s LEFT JOIN {} r ON r.snapshot_id = s.snapshot_id AND r.name = 'main'",
            CHANGES.map(|key| number(key) + " > 0").join(" OR "),
            number("total-records"),
            number("total-delete-files"),
            relation(name, "$snapshots"),
            relation(name, "$refs"),
        );
        let (mut snapshots, mut current) = (HashMap::new(), None);
        for row in self.ask_about(name, &sql).await? {
            let [
                Value::Integer(id),
                parent,
                committed_at,
                operation,
                counts_files,
                total_records,
                total_delete_files,
                branch,
            ] = row.as_slice()
            else {
                continue;
            };
            let snapshot = Snapshot {
                parent: parent.integer(),
                committed_at: committed_at.time(),
                operation: operation.text().map(str::to_owned),
                counts_files: *counts_files == Value::Boolean(true),
                total_records: count(total_records),
                total_delete_files: count(total_delete_files),
            };
            snapshots.insert(*id, snapshot);
            current = current.or(branch.text().map(|_| *id));
        }
        Ok((snapshots, current))
    }

    /// The first row's cells, as counts.
    async fn numbers(&self, name: &TableName, sql: &str) -> Result<Vec<Option<u64>>, Error> {
        let row = self
            .ask_about(name, sql)
            .await?
            .into_iter()
            .next()
            .unwrap_or_default();
        Ok(row.iter().map(count).collect())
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
