//! What Glue alone says of a Hive table, for those who set `read_s3: false`.

use athena_agent_model::{Metrics, Reason, Time};
use serde::{Deserialize, Serialize};

use super::layout::Layout;
use super::{HiveCache, MeasuredTable};
use crate::catalog::Statistics;
use crate::metrics::Measurement;
use crate::metrics::budget::{Budget, Stop};
use crate::{Error, ErrorKind, aws};

/// A reading of partitions that takes several cycles.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct GlueProgress {
    /// The figures of the last finished reading.
    last: Option<Metrics>,
    token: Option<String>,
    /// The sum of the partitions before `token`. `None` before the first.
    sum: Option<Metrics>,
}

impl MeasuredTable<'_> {
    pub(super) async fn glue_figures(
        &self,
        cache: &mut HiveCache,
        budget: &mut Budget,
    ) -> Result<Measurement, Error> {
        let figures = match self.layout {
            Layout::Unpartitioned => Some(claimed(&self.table.statistics, None)),
            Layout::Projected(_) => Some(Metrics::default()),
            Layout::Registered => {
                let progress = cache.glue_progress.get_or_insert_default();
                self.sum_partitions(progress, budget).await?;
                progress.last
            }
        };
        let Some(mut figures) = figures else {
            return Ok(Measurement::absent(Reason::ListingPending));
        };
        if self.table.is_indirect {
            figures.row_count = None;
            figures.size_bytes = None;
        }
        Ok(figures.into())
    }

    async fn sum_partitions(
        &self,
        progress: &mut GlueProgress,
        budget: &mut Budget,
    ) -> Result<(), Error> {
        loop {
            let is_first_call = budget.spent() == 0;
            let call = self.partition_page(None, progress.token.clone());
            let page = match budget.spend(call).await {
                Ok(page) => page,
                Err(Stop::OverBudget) if is_first_call => return Err(self.out_of_time()),
                Err(Stop::OverBudget) => return Ok(()),
                // The token of an earlier cycle has expired.
                Err(Stop::Failed(error))
                    if error.kind() == ErrorKind::Invalid
                        && is_first_call
                        && progress.token.is_some() =>
                {
                    progress.token = None;
                    progress.sum = None;
                    continue;
                }
                Err(Stop::Failed(error)) => return Err(error),
            };
            let each = page.partitions.iter().map(|partition| {
                let created = partition.creation_time.and_then(aws::time);
                claimed(&Statistics::of_partition(partition), created)
            });
            progress.sum = progress.sum.into_iter().chain(each).reduce(add);
            progress.token = page.next_token;
            if progress.token.is_none() {
                progress.last = Some(progress.sum.take().unwrap_or_default());
                return Ok(());
            }
        }
    }
}

/// With no files to check it against, a zero may only mean that nobody has counted.
fn claimed(statistics: &Statistics, created: Option<Time>) -> Metrics {
    Metrics {
        row_count: statistics.rows.filter(|rows| *rows > 0),
        size_bytes: statistics.bytes.filter(|bytes| *bytes > 0),
        updated_at: created,
        file_count: None,
    }
}

fn add(a: Metrics, b: Metrics) -> Metrics {
    let sum = |a: Option<u64>, b: Option<u64>| a?.checked_add(b?);
    Metrics {
        row_count: sum(a.row_count, b.row_count),
        size_bytes: sum(a.size_bytes, b.size_bytes),
        updated_at: a.updated_at.max(b.updated_at),
        file_count: None,
    }
}
