//! Archives tables, numbers, lineage, changes and queries as gzipped JSON Lines, in
//! `KIND/day=YYYY-MM-DD/*.jsonl.gz` on S3 or in a folder.
//!
//! ```
//! use athena_agent_destinations::files::{Files, Folder};
//!
//! let archive = Files::new("archive", Folder::new("/srv/archive".as_ref()));
//! ```

mod batch;
mod ddl;
mod file_log;
mod index;
mod layout;
mod object_store;
mod row;
mod writer;

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use athena_agent_engine::Error;
use athena_agent_engine::delivery::{Destination, DestinationInfo, Feed, lineage_source};
use athena_agent_model::{Change, Lineage, Query};
use athena_agent_store::checkpoint::Topic;
use athena_agent_store::{
    CatalogStatus, LineageRecord, MeasurementRecord, Settings, TableRecord, Transaction,
};
use serde_json::json;
use tokio::sync::Semaphore;

pub use self::ddl::ddl;
pub use self::object_store::{Folder, Object, ObjectStore};
pub use self::row::VERSION;
use self::row::{Archived, Row};
use self::writer::{Writer, WriterState};
use crate::json_lines::JsonLines;

const GATHER_TIME: Duration = Duration::from_secs(3600);
/// Before compression. A batch ends with the page that passes this size.
const MAX_BATCH_BYTES: u64 = 64 << 20;
/// For all connections together. Each holds a batch on disk, and one compressed file in memory.
const MAX_WRITERS: usize = 2;
const TOPICS: &[Topic] = &[
    Topic::Tables,
    Topic::ViewLineage,
    Topic::Changes,
    Topic::Metrics,
    Topic::Queries,
    Topic::WriteLineage,
];

/// One archive.
pub struct Files {
    info: DestinationInfo,
    output: Output,
    max_batch_bytes: u64,
    writers: Semaphore,
    bytes_sent: AtomicU64,
}

enum Output {
    Objects(Box<dyn ObjectStore>),
    DryRun(JsonLines),
}

impl Files {
    /// Writes to `objects`. `name` is the destination's name in the config.
    pub fn new(name: &str, objects: impl ObjectStore + 'static) -> Self {
        Self::with_output(name, objects.address(), Output::Objects(Box::new(objects)))
    }

    /// Prints each row to `out` as `{"destination": NAME, "kind": KIND, "day": DAY, "row": ROW}`.
    /// It neither reads nor writes the archive at `address`.
    pub fn dry_run(name: &str, address: &str, out: impl Write + Send + 'static) -> Self {
        Self::with_output(
            name,
            address.to_owned(),
            Output::DryRun(JsonLines::new(out)),
        )
    }

    /// Ends a batch at another size than 64 MiB.
    #[must_use]
    pub fn with_max_batch_bytes(self, max_batch_bytes: u64) -> Self {
        Self {
            max_batch_bytes,
            ..self
        }
    }

    fn with_output(name: &str, address: String, output: Output) -> Self {
        Self {
            info: DestinationInfo {
                name: name.to_owned(),
                kind: "files",
                address,
                topics: TOPICS,
                needs_resolved_writes: false,
                gather_time: GATHER_TIME,
            },
            output,
            max_batch_bytes: MAX_BATCH_BYTES,
            writers: Semaphore::new(MAX_WRITERS),
            bytes_sent: AtomicU64::new(0),
        }
    }

    async fn archive<R: Archived>(&self, feed: &mut Feed<R>) -> Result<(), Error> {
        let objects = match &self.output {
            Output::Objects(objects) => &**objects,
            Output::DryRun(lines) => return self.print(lines, feed).await,
        };
        let _slot = self.writers.acquire().await;
        // With nothing new, the archive is not even read.
        let Some(page) = feed.next().await? else {
            return feed.commit().await;
        };
        let mut writer = Writer::open(objects, feed).await?;
        self.write_to_end(&mut writer, page).await
    }

    async fn write_to_end<R: Archived>(
        &self,
        writer: &mut Writer<'_, R>,
        first_page: Vec<R>,
    ) -> Result<(), Error> {
        let mut next_page = Some(first_page);
        while let Some(page) = next_page {
            if writer.add(page).await? >= self.max_batch_bytes {
                self.count_bytes(writer.flush().await?);
            }
            next_page = writer.feed().next().await?;
        }
        self.count_bytes(writer.flush().await?);
        Ok(())
    }

    async fn print<R: Archived>(&self, lines: &JsonLines, feed: &mut Feed<R>) -> Result<(), Error> {
        while let Some(page) = feed.next().await? {
            for record in &page {
                let row = Row::new(record, feed.origin(), feed.now());
                lines.print(&json!({"destination": self.info.name, "kind": R::KIND, "day": row.day, "row": row.json}))?;
            }
            feed.count_accepted(page.len());
        }
        feed.commit().await
    }

    fn count_bytes(&self, bytes: u64) {
        self.bytes_sent.fetch_add(bytes, Ordering::Relaxed);
    }
}

/// Empty records for the tables that have edges in the archive, and of which the store knows none.
/// That happens when edges go while there is no store. `None` while part of the catalog is unread.
async fn missed_withdrawals(
    writer: &mut Writer<'_, LineageRecord>,
) -> Result<Option<Vec<LineageRecord>>, Error> {
    let tables = writer.tables_with_edges().await?;
    let feed = writer.feed();
    let source = lineage_source(feed.topic());
    let now = feed.now();
    let read = move |store: &Transaction<'_>| {
        let unknown = store.singleton::<CatalogStatus>()?.unknown;
        if unknown.iter().any(|part| part.had_tables) {
            return Ok(None);
        }
        let scope = store
            .singleton::<Settings>()?
            .policy
            .unwrap_or_default()
            .scope;
        let mut withdrawals = Vec::new();
        // A table that has left the scope must not be named again.
        for downstream in tables.into_iter().filter(|table| scope.contains(table)) {
            if store.lineage_of(source, &downstream)?.is_none() {
                withdrawals.push(LineageRecord {
                    source,
                    lineage: Lineage {
                        downstream,
                        upstreams: Vec::new(),
                    },
                    views: BTreeSet::new(),
                    changed_at: now,
                });
            }
        }
        Ok(Some(withdrawals))
    };
    Ok(feed.store().read(read).await?)
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|_| Error::Internal)?
}

#[async_trait]
impl Destination for Files {
    fn info(&self) -> &DestinationInfo {
        &self.info
    }

    async fn check(&self) -> Result<String, Error> {
        let Output::Objects(objects) = &self.output else {
            return Ok("a dry run, which writes nothing".to_owned());
        };
        objects.check().await?;
        Ok(format!("{} can be written", self.info.address))
    }

    fn bytes_sent(&self) -> u64 {
        self.bytes_sent.load(Ordering::Relaxed)
    }

    async fn tables(&self, feed: &mut Feed<TableRecord>) -> Result<(), Error> {
        self.archive(feed).await
    }

    async fn metrics(&self, feed: &mut Feed<MeasurementRecord>) -> Result<(), Error> {
        self.archive(feed).await
    }

    async fn queries(&self, feed: &mut Feed<Query>) -> Result<(), Error> {
        self.archive(feed).await
    }

    async fn changes(&self, feed: &mut Feed<Change>) -> Result<(), Error> {
        // Unlike that of queries, its position tells nothing about another store. So any logged file may
        // hold the changes that follow.
        let mut state: WriterState = feed.state();
        if feed.is_from_start() && state.log.take().is_some() {
            feed.set_state(&state);
        }
        self.archive(feed).await
    }

    async fn lineage(&self, feed: &mut Feed<LineageRecord>) -> Result<(), Error> {
        let owes_withdrawals =
            feed.has_missed_withdrawals() || feed.state::<WriterState>().owes_withdrawals;
        let objects = match &self.output {
            Output::Objects(objects) if owes_withdrawals => &**objects,
            _ => return self.archive(feed).await,
        };
        let _slot = self.writers.acquire().await;
        let mut writer = Writer::open(objects, feed).await?;
        let withdrawals = missed_withdrawals(&mut writer).await?;
        writer.set_owes_withdrawals(withdrawals.is_none());
        self.write_to_end(&mut writer, withdrawals.unwrap_or_default())
            .await
    }
}
