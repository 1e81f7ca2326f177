//! A simulated account, and the caches and reader state that last from one cycle to the next.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use athena_agent_model::{
    DEFAULT_CATALOG, MemoryReaderState, ReaderState, StateChange, StateEntry, TableName, Time,
};
use athena_agent_sandbox::{Aws, Lake, hive_table};
use athena_agent_scraper::{
    Error, Measurement, MeasurementCache, Scraper, Settings, Shared, TableMetadata,
};
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

/// Rows, bytes, and the seconds that were given to [`at`].
pub type Numbers = (Option<u64>, Option<u64>, Option<i64>);

pub fn at(seconds: i64) -> Time {
    Time::from_timestamp(1_770_000_000 + seconds, 0).unwrap()
}

pub fn numbers(measured: &Measurement) -> Numbers {
    let metrics = measured.metrics;
    let seconds = (metrics.updated_at).map(|time| (time - at(0)).num_seconds());
    (metrics.row_count, metrics.size_bytes, seconds)
}

/// A Parquet table at `s3://lake/NAME`, which was last saved at 100.
pub fn table(name: &str, keys: &[&str], parameters: Value) -> Value {
    let mut table = hive_table(name, &format!("s3://lake/{name}"), &[("a", "int")]);
    let key = |key| json!({"Name": key, "Type": "string"});
    table["PartitionKeys"] = keys.iter().map(key).collect();
    table["Parameters"] = parameters;
    table["UpdateTime"] = json!(at(100).timestamp());
    table
}

pub fn put_table(lake: &mut Lake, name: &str, keys: &[&str], parameters: Value) {
    lake.put_table("d", table(name, keys, parameters));
}

/// Registers a partition of the table `t`.
pub fn put_partition(lake: &mut Lake, values: &[&str], location: &str, parameters: Value) {
    let storage = json!({"Location": location});
    let partition =
        json!({"Values": values, "Parameters": parameters, "StorageDescriptor": storage});
    lake.add_partition("d", "t", partition);
}

#[derive(Default)]
pub struct CountingState {
    entries: MemoryReaderState,
    pub reads: AtomicUsize,
    pub writes: AtomicUsize,
}

impl CountingState {
    /// How many entries the table `t` has.
    pub fn entries(&self) -> usize {
        let name = TableName::new(DEFAULT_CATALOG, "d", "t");
        let all = self.entries.scan(&name, &[0][..]..&[0xFF][..], usize::MAX);
        all.unwrap().len()
    }
}

impl ReaderState for CountingState {
    fn scan(
        &self,
        table: &TableName,
        keys: Range<&[u8]>,
        limit: usize,
    ) -> io::Result<Vec<StateEntry>> {
        self.reads.fetch_add(1, Ordering::Relaxed);
        self.entries.scan(table, keys, limit)
    }

    fn get(&self, table: &TableName, keys: &[&[u8]]) -> io::Result<Vec<Option<Vec<u8>>>> {
        self.reads.fetch_add(1, Ordering::Relaxed);
        self.entries.get(table, keys)
    }

    fn write(&self, table: &TableName, changes: Vec<StateChange>) -> io::Result<()> {
        self.writes.fetch_add(1, Ordering::Relaxed);
        self.entries.write(table, changes)
    }
}

pub struct Rig {
    pub aws: Aws,
    pub settings: Settings,
    pub state: Arc<CountingState>,
    /// As a store holds them.
    pub caches: BTreeMap<TableName, Vec<u8>>,
}

impl Rig {
    pub async fn new(lake: Lake) -> Self {
        let aws = Aws::start(lake).await.unwrap();
        let settings = Settings::for_simulator(aws.url());
        Self {
            aws,
            settings,
            state: Arc::default(),
            caches: BTreeMap::new(),
        }
    }

    pub fn read_footers(&mut self) {
        self.settings.read_footers = vec!["*".parse().unwrap()];
    }

    /// Starts afresh, as after a restart, and lists the catalog. The counts of calls start after that.
    pub async fn start(
        &self,
    ) -> (
        Scraper,
        Vec<(TableName, TableMetadata, Option<MeasurementCache>)>,
    ) {
        let settings = self.settings.clone();
        let scraper = Scraper::with_state(settings, Shared::default(), self.state.clone()).await;
        let catalog = scraper.catalogs().await.unwrap().found.remove(0);
        let mut tables = Vec::new();
        for database in scraper.databases(&catalog).await.unwrap() {
            for entry in scraper.tables(&database).try_concat().await.unwrap() {
                let described = scraper.describe(entry, None).await;
                let cache = self.caches.get(&described.table.name);
                let cache = cache.map(|bytes| postcard::from_bytes(bytes).unwrap());
                tables.push((described.table.name, described.facts, cache));
            }
        }
        self.aws.reset_calls();
        (scraper, tables)
    }

    /// One cycle. The results are by the tables' own names.
    pub async fn try_cycle(&mut self) -> BTreeMap<String, Result<Measurement, Error>> {
        let (scraper, tables) = self.start().await;
        let mut results = BTreeMap::new();
        for (name, result) in scraper.measure_all(tables).collect::<Vec<_>>().await {
            if let Ok(measured) = &result {
                let metrics = measured.metrics;
                let is_absent = [
                    metrics.row_count.is_none(),
                    metrics.size_bytes.is_none(),
                    metrics.updated_at.is_none(),
                ];
                let has_reason = measured.absences.by_number().map(|(_, why)| why.is_some());
                assert_eq!(is_absent, has_reason, "{name}: {measured:?}");
                if let Some(cache) = &measured.cache {
                    let bytes = postcard::to_stdvec(cache).unwrap();
                    self.caches.insert(name.clone(), bytes);
                }
            }
            results.insert(name.table().to_owned(), result);
        }
        results
    }

    pub async fn cycle(&mut self) -> BTreeMap<String, Measurement> {
        let results = self.try_cycle().await.into_iter();
        results
            .map(|(name, result)| (name, result.unwrap()))
            .collect()
    }

    /// One cycle, in which the table `t` must keep within its calls.
    pub async fn measure(&mut self) -> Measurement {
        let measured = self.cycle().await.remove("t").unwrap();
        let calls = self.lists() + self.aws.count("GetPartitions");
        assert!(
            calls <= self.settings.calls_per_table.into(),
            "{calls} calls"
        );
        measured
    }

    pub async fn numbers(&mut self) -> Numbers {
        numbers(&self.measure().await)
    }

    pub fn lists(&self) -> u64 {
        self.aws.count("ListObjectsV2")
    }
}
