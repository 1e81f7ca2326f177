//! Measures an Iceberg table from its metadata.

use athena_agent_formats::Numbers;
use athena_agent_formats::iceberg::{History, Table};
use athena_agent_model::{Absences, Metrics, TableName};
use serde::{Deserialize, Serialize};

use super::{FormatCache, Measurement, MeasurementCache};
use crate::catalog::{LastRead, reason_for};
use crate::{Error, Scraper};

/// The last numbers, which hold until the next commit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct LastCount {
    metadata_location: Option<String>,
    numbers: Numbers,
    /// Lets a later scan keep the freshness after the snapshots have expired.
    history: Option<History>,
}

impl From<LastCount> for Measurement {
    fn from(count: LastCount) -> Self {
        Self {
            cache: Some(MeasurementCache(FormatCache::Iceberg(Box::new(
                count.clone(),
            )))),
            ..count.numbers.into()
        }
    }
}

impl From<Numbers> for Measurement {
    fn from(numbers: Numbers) -> Self {
        Self {
            metrics: numbers.metrics,
            absences: numbers.absences,
            health: numbers.health,
            ..Self::default()
        }
    }
}

impl Scraper {
    pub(super) async fn measure_iceberg(
        &self,
        name: &TableName,
        location: Option<&str>,
        table: &LastRead<Table>,
        cached: Option<FormatCache>,
    ) -> Result<Measurement, Error> {
        let may_scan = self.settings().iceberg_metrics_scan;
        let is_enough = |numbers: &Numbers| numbers.metrics.row_count.is_some() || !may_scan;
        let last = match cached {
            Some(FormatCache::Iceberg(last)) => Some(*last),
            _ => None,
        };
        if let Some(last) = &last
            && location.is_some()
            && location == last.metadata_location.as_deref()
            && is_enough(&last.numbers)
        {
            return Ok(last.clone().into());
        }

        // Until it has a location, the next measurement tries again.
        let mut count = LastCount {
            metadata_location: None,
            numbers: Numbers::default(),
            history: last.and_then(|last| last.history),
        };
        let mut problem = None;
        match table.current() {
            Err(reason) => count.numbers = Numbers::absent(reason),
            Ok(table) => {
                count.history = table.history().cloned();
                let table = table.clone();
                match self.read_metadata(name, move |s3| table.measure(s3)).await {
                    Ok(numbers) => {
                        count.numbers = numbers;
                        count.metadata_location = location.map(str::to_owned);
                    }
                    Err(error) => {
                        count.numbers = freshness_alone(count.history.as_ref(), &error);
                        problem =
                            Some(error).filter(|error| !may_scan || !error.is_permission_error());
                    }
                }
            }
        }
        if problem.is_none() && !is_enough(&count.numbers) {
            match self
                .scan_iceberg(name, &count.numbers, count.history.as_ref())
                .await
            {
                Ok((numbers, history)) => {
                    count = LastCount {
                        metadata_location: location.map(str::to_owned),
                        numbers,
                        history,
                    };
                }
                Err(error) => problem = Some(error),
            }
        }
        match problem {
            Some(error) => Measurement::from(count).despite(error),
            None => Ok(count.into()),
        }
    }
}

/// A summary's totals are not sent unchecked, but its time needs no manifest.
fn freshness_alone(history: Option<&History>, error: &Error) -> Numbers {
    let metrics = Metrics {
        updated_at: history.and_then(History::updated_at),
        ..Metrics::default()
    };
    Numbers {
        metrics,
        absences: Absences::default().or(&metrics, reason_for(error)),
        ..Numbers::default()
    }
}
