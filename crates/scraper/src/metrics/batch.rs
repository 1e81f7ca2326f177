//! Measures many tables at once, so that slow ones do not hold up the others.

use std::collections::BTreeMap;

use athena_agent_model::TableName;
use futures::stream::{self, BoxStream, StreamExt};

use super::{Measurement, MeasurementCache};
use crate::catalog::Storage;
use crate::s3::Page;
use crate::{Error, Scraper, TableMetadata};

/// How many buckets' small Hive tables are measured at once.
const BUCKETS_AT_ONCE: usize = 4;

type Results<'a> = BoxStream<'a, (TableName, Result<Measurement, Error>)>;

/// One table to measure.
pub(super) struct Job {
    pub name: TableName,
    pub metadata: TableMetadata,
    pub cache: Option<MeasurementCache>,
    /// The start of its listing, if that was shared with its neighbours.
    pub first_page: Option<Page>,
}

impl Scraper {
    /// Measures many tables, and gives each result as soon as it is known.
    ///
    /// This takes far fewer calls than [`Self::measure`] for each, since neighbouring Hive tables
    /// share their listings. An error is a transient fault, after which the last numbers still stand.
    pub fn measure_all(
        &self,
        tables: Vec<(TableName, TableMetadata, Option<MeasurementCache>)>,
    ) -> BoxStream<'_, (TableName, Result<Measurement, Error>)> {
        // Each kind of work has its own queue, and so has each bucket, which may be slow or down.
        let mut small_by_bucket = BTreeMap::<String, Vec<Job>>::new();
        let mut large = Vec::new();
        let mut other_formats = Vec::new();
        for (name, metadata, cache) in tables {
            let is_large = (cache.as_ref().and_then(MeasurementCache::hive))
                .is_some_and(|cache| cache.is_large());
            let queue = match &metadata.storage {
                Storage::Hive(_) if is_large => &mut large,
                Storage::Hive(table) => {
                    let bucket = table.location.as_ref().map(|url| url.bucket.clone());
                    (small_by_bucket.entry(bucket.unwrap_or_default())).or_default()
                }
                _ => &mut other_formats,
            };
            queue.push(Job {
                name,
                metadata,
                cache,
                first_page: None,
            });
        }
        let concurrency = self.settings().concurrency.max(1);
        // Twice as many as there are calls in flight, since some will turn out to be large.
        let measure_bucket =
            move |jobs| self.measure_jobs(self.list_neighbours(jobs), 2 * concurrency);
        let small = stream::iter(small_by_bucket.into_values())
            .map(measure_bucket)
            .flatten_unordered(BUCKETS_AT_ONCE);
        let queues = [
            small.boxed(),
            self.measure_jobs(stream::iter(large).boxed(), concurrency),
            self.measure_jobs(stream::iter(other_formats).boxed(), concurrency),
        ];
        stream::select_all(queues).boxed()
    }

    fn measure_jobs<'a>(&'a self, jobs: BoxStream<'a, Job>, at_once: usize) -> Results<'a> {
        let measure = move |job: Job| async move {
            let measuring = self.measure_from(&job.name, &job.metadata, job.cache, job.first_page);
            let measured = Box::pin(measuring).await;
            (job.name, measured)
        };
        jobs.map(measure).buffer_unordered(at_once).boxed()
    }
}
