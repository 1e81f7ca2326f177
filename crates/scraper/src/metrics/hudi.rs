//! Measures a Hudi table, of which only the freshness can be known.

use athena_agent_formats::{Numbers, hudi};
use athena_agent_model::{Reason, TableName};

use super::{FormatCache, Measurement, MeasurementCache};
use crate::catalog::reason_for;
use crate::{Error, S3Url, Scraper};

impl Scraper {
    pub(super) async fn measure_hudi(
        &self,
        name: &TableName,
        folder: &S3Url,
        cached: Option<FormatCache>,
    ) -> Result<Measurement, Error> {
        let previous = match cached {
            Some(FormatCache::Hudi(previous)) => Some(previous),
            _ => None,
        };
        let mut measurement = Measurement::from(Numbers::absent(Reason::UnsupportedFormat));
        // It is kept through a failure, since a later read may still continue from it.
        measurement.cache = previous
            .clone()
            .map(|previous| MeasurementCache(FormatCache::Hudi(previous)));
        if !self.settings().read_s3 {
            measurement.absences.updated_at = Some(Reason::S3Off);
            return Ok(measurement);
        }
        let location = folder.to_string();
        let read = self.read_metadata(name, move |s3| {
            hudi::last_write(s3, &location, previous.as_ref())
        });
        match read.await {
            Ok(Ok(write)) => {
                measurement.metrics.updated_at = Some(write.at);
                measurement.absences.updated_at = None;
                measurement.cache = Some(MeasurementCache(FormatCache::Hudi(write)));
            }
            Ok(Err(reason)) => measurement.absences.updated_at = Some(reason),
            Err(error) => {
                measurement.absences.updated_at = Some(reason_for(&error));
                return measurement.despite(error);
            }
        }
        Ok(measurement)
    }
}
