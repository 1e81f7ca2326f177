//! Row count, size and freshness of one table. Each is right, or absent with a reason.

mod batch;
mod budget;
mod delta;
mod excluded;
mod hive;
mod hudi;
mod iceberg;
mod iceberg_scan;
mod neighbours;

use std::hash::{DefaultHasher, Hash, Hasher};

use athena_agent_model::{Absences, Metrics, Reason, StorageHealth, TableName};
use serde::{Deserialize, Serialize};

pub(crate) use self::excluded::ExcludedLocations;
use self::hive::HiveCache;
use crate::catalog::{Storage, reason_for};
use crate::s3::Page;
use crate::{Error, ErrorKind, Scraper, TableMetadata};

/// What could be learned of one table's numbers.
#[derive(Debug, Default)]
pub struct Measurement {
    /// The numbers.
    pub metrics: Metrics,
    /// The reason for each number that is absent.
    pub absences: Absences,
    /// How far an unfinished count or listing has come, or which file spoiled it. A file's name can
    /// hold partition values, so show this to the user, but do not log or send it.
    pub detail: Option<String>,
    /// The state of its files.
    pub health: StorageHealth,
    /// What to hand to the next [`Scraper::measure`] of this table.
    pub cache: Option<MeasurementCache>,
    /// Why some of the numbers are missing or second best.
    pub problem: Option<Error>,
}

/// Opaque state that the next measurement goes on from. Keep it in any serde format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MeasurementCache(FormatCache);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum FormatCache {
    Iceberg(Box<iceberg::LastCount>),
    Delta(delta::FooterCount),
    Hudi(athena_agent_formats::hudi::LastWrite),
    Hive(Box<HiveCache>),
}

impl MeasurementCache {
    fn hive(&self) -> Option<&HiveCache> {
        match &self.0 {
            FormatCache::Hive(cache) => Some(cache),
            _ => None,
        }
    }

    fn into_hive(self) -> Option<Box<HiveCache>> {
        match self.0 {
            FormatCache::Hive(cache) => Some(cache),
            _ => None,
        }
    }
}

impl Scraper {
    /// Measures one table, within `table_timeout`. An error is a transient fault, after which the
    /// same `cache` is still good.
    pub async fn measure(
        &self,
        name: &TableName,
        metadata: &TableMetadata,
        cache: Option<MeasurementCache>,
    ) -> Result<Measurement, Error> {
        self.measure_from(name, metadata, cache, None).await
    }

    /// `first_page` is the start of a Hive table's listing, if that has been fetched already.
    async fn measure_from(
        &self,
        name: &TableName,
        metadata: &TableMetadata,
        cache: Option<MeasurementCache>,
        first_page: Option<Page>,
    ) -> Result<Measurement, Error> {
        if let Some(kind) = metadata.unread.filter(|kind| kind.is_transient()) {
            let cause = "its metadata could not be read this time";
            return Err(Error::new(kind, name, cause));
        }
        let measuring = Box::pin(self.measure_storage(name, metadata, cache, first_page));
        let measured = tokio::time::timeout(self.settings().table_timeout, measuring).await;
        let measured = measured.map_err(|_| out_of_time(name))?;
        let mut measured = measured.or_else(|error| Measurement::default().despite(error))?;
        let reason = match (&measured.problem, metadata.unread) {
            (Some(problem), _) => reason_for(problem),
            (None, Some(ErrorKind::Denied)) => Reason::Denied,
            _ if metadata.has_storage() && !self.settings().read_s3 => Reason::S3Off,
            _ => Reason::UnsupportedFormat,
        };
        measured.absences = measured.absences.or(&measured.metrics, reason);
        Ok(measured)
    }

    async fn measure_storage(
        &self,
        name: &TableName,
        metadata: &TableMetadata,
        cache: Option<MeasurementCache>,
        first_page: Option<Page>,
    ) -> Result<Measurement, Error> {
        let cached = cache.map(|cache| cache.0);
        match &metadata.storage {
            Storage::Hive(table) => {
                let cache = cached
                    .map(MeasurementCache)
                    .and_then(MeasurementCache::into_hive)
                    .unwrap_or_default();
                self.measure_hive(name, table, cache, first_page).await
            }
            Storage::Iceberg { location, table } => {
                self.measure_iceberg(name, location.as_deref(), table, cached)
                    .await
            }
            Storage::Delta { table, .. } => self.measure_delta(name, table, cached).await,
            Storage::Hudi(folder) => self.measure_hudi(name, folder, cached).await,
            Storage::None => Ok(Measurement::default()),
        }
    }
}

impl Measurement {
    /// No numbers, all for one reason.
    fn absent(reason: Reason) -> Self {
        Self {
            absences: Absences::default().or(&Metrics::default(), reason),
            ..Self::default()
        }
    }

    /// Keeps what is known beside a lasting problem. A transient one is passed on as the error.
    fn despite(self, error: Error) -> Result<Self, Error> {
        if error.kind().is_transient() {
            return Err(error);
        }
        Ok(Self {
            problem: Some(error),
            ..self
        })
    }
}

impl From<Metrics> for Measurement {
    fn from(metrics: Metrics) -> Self {
        Self {
            metrics,
            ..Self::default()
        }
    }
}

fn out_of_time(table: &TableName) -> Error {
    let cause = "AWS did not answer for it within `metrics.table_timeout`";
    Error::new(ErrorKind::Unavailable, table, cause)
}

/// A digest that is the same in every run. If a new Rust version changes it, stored digests stop
/// matching, and what they stood for is read again.
pub(crate) fn digest(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
