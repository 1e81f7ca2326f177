//! Row count, size and freshness of one table. Each is right or absent.

mod budget;
mod delta;
mod hive;
mod hudi;
mod iceberg;
mod iceberg_scan;
mod newest;
mod partitions;
mod projection;
mod tally;

use athena_agent_model::{Absences, Metrics, StorageHealth, TableName, Time};
use futures::stream::{self, BoxStream, StreamExt};
use serde::{Deserialize, Serialize};

use crate::catalog::Storage;
use crate::{Error, ErrorKind, Facts, Scraper};

/// What could be learned of one table's numbers.
#[derive(Debug, Default)]
pub struct Measurement {
    /// The numbers.
    pub metrics: Metrics,
    /// The reason for each number that is absent.
    pub absences: Absences,
    /// How far an unfinished count or listing has come, or which file spoiled it.
    pub detail: Option<String>,
    /// The state of its files.
    pub health: StorageHealth,
    /// What to hand to the next [`Scraper::measure`] of this table.
    pub memo: Option<Memo>,
    /// Why some of the numbers are missing or second best.
    pub problem: Option<Error>,
}

/// Opaque notes that make the next measurement cheaper. Keep them in any serde format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Memo(Note);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum Note {
    Iceberg(Box<iceberg::LastCount>),
    Delta(delta::FooterCount),
    Hudi(athena_agent_formats::hudi::LastWrite),
    Large(hive::Survey),
}

impl Scraper {
    /// Measures many tables, and gives each result as soon as it is known.
    pub fn measure_all(
        &self,
        tables: Vec<(TableName, Facts, Option<Memo>)>,
    ) -> BoxStream<'_, (TableName, Result<Measurement, Error>)> {
        let measure = move |(name, facts, memo): (TableName, Facts, Option<Memo>)| async move {
            let measured = Box::pin(self.measure(&name, &facts, memo)).await;
            (name, measured)
        };
        stream::iter(tables)
            .map(measure)
            .buffer_unordered(self.settings().concurrency)
            .boxed()
    }

    /// Measures one table. An error is a passing fault, after which the last numbers still stand.
    pub async fn measure(
        &self,
        name: &TableName,
        facts: &Facts,
        memo: Option<Memo>,
    ) -> Result<Measurement, Error> {
        if let Some(kind) = facts.unread.filter(|kind| kind.is_transient()) {
            return Err(Error::new(
                kind,
                name,
                "its metadata could not be read this time",
            ));
        }
        let note = memo.map(|memo| memo.0);
        let measured = match &facts.storage {
            Storage::Hive(table) if table.is_indirect => {
                let measured = self.measure_hive(name, table, note).await;
                measured.map(|all| Measurement {
                    metrics: fresh_at(all.metrics.updated_at).metrics,
                    ..all
                })
            }
            Storage::Hive(table) => self.measure_hive(name, table, note).await,
            Storage::Iceberg { location, table } => {
                self.measure_iceberg(name, location.as_deref(), table, note)
                    .await
            }
            Storage::Delta { table, .. } => self.measure_delta(name, table, note).await,
            Storage::Hudi(folder) => self.measure_hudi(name, folder, note).await,
            _ => Ok(Measurement::default()),
        };
        measured.or_else(|error| Measurement::default().despite(error))
    }
}

impl Measurement {
    /// Keeps what is known beside a lasting problem. A passing one says nothing, so nothing is kept.
    fn despite(self, error: Error) -> Result<Self, Error> {
        if ErrorKind::is_transient(error.kind()) {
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

fn fresh_at(updated_at: Option<Time>) -> Measurement {
    Metrics {
        updated_at,
        ..Metrics::default()
    }
    .into()
}
