//! A scraper that reads one table as the daemon does, keeping its metadata and cache between cycles.

use std::sync::Arc;

use athena_agent_model::{MemoryReaderState, Reason};
use athena_agent_sandbox::{Aws, Lake};
use athena_agent_scraper::{
    Description, Entry, Error, Measurement, MeasurementCache, Scraper, Settings, Shared,
    TableMetadata,
};
use chrono::{DateTime, Utc};
use futures::TryStreamExt;
use serde_json::Value;

pub struct Rig {
    pub aws: Aws,
    pub settings: Settings,
    pub shared: Shared,
    pub state: Arc<MemoryReaderState>,
    pub metadata: Option<TableMetadata>,
    pub cache: Option<MeasurementCache>,
    /// What the last description could not read.
    pub problems: Vec<Error>,
}

impl Rig {
    pub async fn new(lake: Lake) -> Self {
        let aws = Aws::start(lake).await.unwrap();
        let settings = Settings::for_simulator(aws.url());
        Self {
            aws,
            settings,
            shared: Shared::default(),
            state: Arc::default(),
            metadata: None,
            cache: None,
            problems: Vec::new(),
        }
    }

    /// A new scraper, as after a restart, and the first table that it lists.
    pub async fn start(&self) -> (Scraper, Entry) {
        let scraper = Scraper::with_state(
            self.settings.clone(),
            self.shared.clone(),
            self.state.clone(),
        )
        .await;
        let catalog = scraper.catalogs().await.unwrap().found.remove(0);
        let database = scraper.databases(&catalog).await.unwrap().remove(0);
        let page = scraper.tables(&database).try_next().await;
        (scraper, page.unwrap().unwrap().remove(0))
    }

    /// Describes and measures the table. The counts of calls start afresh.
    pub async fn cycle(&mut self) -> Measurement {
        let (scraper, entry) = self.start().await;
        self.aws.reset_calls();
        let Description {
            table,
            facts: metadata,
            problems,
            ..
        } = scraper.describe(entry, self.metadata.take()).await;
        let measured = scraper
            .measure(&table.name, &metadata, self.cache.take())
            .await;
        let measured = measured.unwrap();
        self.metadata = Some(metadata);
        self.cache = measured.cache.clone();
        self.problems = problems;
        measured
    }

    /// Changes a file of JSON lines in place.
    pub fn edit(&self, url: &str, mut change: impl FnMut(&mut Value)) {
        let body = self.aws.lake().object(url).unwrap();
        let lines = str::from_utf8(&body).unwrap().lines().map(|line| {
            let mut json = serde_json::from_str(line).unwrap();
            change(&mut json);
            format!("{json}\n")
        });
        let body: String = lines.collect();
        self.aws.lake().put_object(url, body.into(), at(0));
    }

    pub fn metadata_location(&self) -> String {
        let table = self.aws.lake().table("d", "t").unwrap();
        table["Parameters"]["metadata_location"]
            .as_str()
            .unwrap()
            .to_owned()
    }
}

pub fn at(seconds: i64) -> DateTime<Utc> {
    DateTime::from_timestamp(seconds, 0).unwrap()
}

pub fn commit_url(version: u64) -> String {
    format!("s3://lake/d/t/_delta_log/{version:020}.json")
}

/// The table `d.t`, with 5 rows in 50 bytes that were written at second 1.
pub fn iceberg() -> Lake {
    let mut lake = Lake::empty();
    lake.append_iceberg("d", "t", 5, 50, at(1));
    lake
}

/// As [`iceberg`].
pub fn delta() -> Lake {
    let mut lake = Lake::empty();
    lake.append_delta("d", "t", 5, 50, at(1));
    lake
}

pub fn reasons(measured: &Measurement) -> [Option<Reason>; 3] {
    measured.absences.by_number().map(|(_, reason)| reason)
}
