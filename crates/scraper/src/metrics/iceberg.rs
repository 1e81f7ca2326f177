//! Measures an Iceberg table from its metadata.

use athena_agent_model::{Metrics, TableName};
use serde::{Deserialize, Serialize};

use super::{Measurement, Memo, Note};
use crate::{Error, Scraper};

/// Numbers that took manifests or queries. They hold until the next commit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct LastCount {
    metadata_location: String,
    metrics: Metrics,
}

impl Scraper {
    pub(super) async fn measure_iceberg(
        &self,
        name: &TableName,
        location: Option<&str>,
        table: Option<&athena_agent_formats::iceberg::Table>,
        note: Option<Note>,
    ) -> Result<Measurement, Error> {
        let may_scan = self.settings().iceberg_metrics_scan;
        let is_enough = |metrics: &Metrics| metrics.row_count.is_some() || !may_scan;
        let noted = |metrics: Metrics| {
            let note = location.map(|location| {
                Note::Iceberg(LastCount {
                    metadata_location: location.to_owned(),
                    metrics,
                })
            });
            Measurement {
                metrics,
                memo: note.map(Memo),
                ..Measurement::default()
            }
        };
        if let Some(Note::Iceberg(LastCount {
            metadata_location,
            metrics,
        })) = note
            && location == Some(&metadata_location)
            && is_enough(&metrics)
        {
            return Ok(noted(metrics));
        }
        let mut known = table.map(|table| table.summary_metrics());
        if let Some(table) = table.filter(|table| table.needs_manifests()).cloned() {
            match self
                .0
                .s3
                .read_metadata(name, move |s3| table.metrics(s3))
                .await
            {
                Ok(metrics) if is_enough(&metrics) => return Ok(noted(metrics)),
                Ok(metrics) => known = Some(metrics),
                Err(error) if may_scan && error.is_permission_error() => known = None,
                Err(error) => return Measurement::from(known.unwrap_or_default()).despite(error),
            }
        }
        if is_enough(&known.unwrap_or_default()) {
            return Ok(known.unwrap_or_default().into());
        }
        match self.scan_iceberg(name, known).await {
            Ok(metrics) => Ok(noted(metrics)),
            Err(error) => Measurement::from(known.unwrap_or_default()).despite(error),
        }
    }
}
