//! Lists small Hive tables that lie under one parent prefix with shared calls.
//!
//! Each call starts at the first table that is not yet listed, so it gives that table as much as its
//! own call would, and skips whatever lies before it. The rest of the page serves the next tables.
//! A table that fills a page is listed by itself from its second cycle on. Where an excluded table
//! lies is known only if its database is listed.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use chrono::TimeDelta;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use itertools::Itertools;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::batch::Job;
use super::hive::{Layout, is_listed_in_order};
use super::{FormatCache, MeasurementCache};
use crate::catalog::Storage;
use crate::s3::{Depth, File, Page};
use crate::{Error, ErrorKind, S3Url, Scraper};

/// A group's calls follow each other, so the tables of a large parent are split among several.
const TABLES_PER_GROUP: usize = 256;
/// After this, a group's tables list their own prefixes, and a slow one delays only itself.
const SHARED_CALL_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a parent that was denied, or held an excluded table, is left alone.
const CLOSED_PARENT_RETRY: TimeDelta = TimeDelta::days(7);

struct Member {
    /// The key prefix of its files.
    prefix: String,
    job: Job,
    files: Vec<File>,
}

struct Group {
    parent: S3Url,
    /// Those not yet listed, in the order of their prefixes.
    members: VecDeque<Member>,
}

impl Scraper {
    /// Gives each job back, with its first page if that could be shared.
    pub(super) fn list_neighbours(&self, jobs: Vec<Job>) -> BoxStream<'_, Job> {
        let mut by_parent = BTreeMap::<S3Url, BTreeMap<String, Job>>::new();
        let mut alone = Vec::new();
        for job in jobs {
            match self.parent_and_prefix(&job) {
                // Of two tables at one location, one takes the shared page.
                Some((parent, prefix)) => {
                    alone.extend(by_parent.entry(parent).or_default().insert(prefix, job));
                }
                None => alone.push(job),
            }
        }
        let mut groups = Vec::new();
        for (parent, jobs) in by_parent {
            if self.0.excluded_locations.overlap(&parent) {
                alone.extend(jobs.into_values().map(|job| self.close_parent(job)));
            } else if jobs.values().any(|job| self.has_closed_parent(job)) {
                alone.extend(jobs.into_values());
            } else {
                groups.extend(Group::split(&parent, jobs));
            }
        }
        let shared = stream::iter(groups)
            .map(|group| self.list_group(group))
            .flatten_unordered(self.settings().concurrency.max(1));
        stream::select(shared, stream::iter(alone)).boxed()
    }

    /// `None` for a table that has to list its own prefix.
    fn parent_and_prefix(&self, job: &Job) -> Option<(S3Url, String)> {
        let Storage::Hive(table) = &job.metadata.storage else {
            return None;
        };
        let cache = job.cache.as_ref().and_then(MeasurementCache::hive);
        let gains_nothing = cache.is_some_and(|cache| cache.needs_own_listing);
        if !self.settings().read_s3 || table.reads_restored_files || gains_nothing {
            return None;
        }
        let root = Layout::of(table, self.now()).ok()?.root(table)?.clone();
        let parent = root.key.strip_suffix('/')?.trim_end_matches(|c| c != '/');
        let parent = S3Url {
            key: parent.to_owned(),
            bucket: root.bucket,
        };
        is_listed_in_order(&parent.bucket).then_some((parent, root.key))
    }

    fn has_closed_parent(&self, job: &Job) -> bool {
        let cache = job.cache.as_ref().and_then(MeasurementCache::hive);
        (cache.and_then(|cache| cache.parent_unlistable_at))
            .is_some_and(|at| (self.now() - at).abs() < CLOSED_PARENT_RETRY)
    }

    /// Records in the cache, which outlives the process, that the table's parent may not be listed.
    fn close_parent(&self, mut job: Job) -> Job {
        if !self.has_closed_parent(&job) {
            let mut cache = job
                .cache
                .and_then(MeasurementCache::into_hive)
                .unwrap_or_default();
            cache.parent_unlistable_at = Some(self.now());
            job.cache = Some(MeasurementCache(FormatCache::Hive(cache)));
        }
        job
    }

    fn list_group(&self, mut group: Group) -> BoxStream<'_, Job> {
        let jobs = async_stream::stream! {
            let mut is_denied = false;
            while let Some(after) = group.next_start() {
                match self.shared_page(&group.parent, after).await {
                    Ok(page) if page.is_last || !page.files.is_empty() => {
                        for job in group.distribute(page) {
                            yield job;
                        }
                    }
                    // Each table's own listing will meet the fault again, or get past it.
                    failed => {
                        is_denied = failed.is_err_and(|error| error.is_permission_error());
                        break;
                    }
                }
            }
            for member in group.members {
                let job = member.into_job(false);
                yield if is_denied { self.close_parent(job) } else { job };
            }
        };
        jobs.boxed()
    }

    /// Runs as a task, because the stream of jobs is not polled while the tables before are
    /// measured. A call that was parked there would keep its slot from those very tables.
    async fn shared_page(&self, parent: &S3Url, after: String) -> Result<Page, Error> {
        let mut pages = self.0.s3.list(parent, Depth::Recursive, Some(after));
        let timeout = SHARED_CALL_TIMEOUT.min(self.settings().table_timeout);
        let call = async move { tokio::time::timeout(timeout, pages.try_next()).await };
        let task = AbortOnDropHandle::new(tokio::spawn(call.in_current_span()));
        let Ok(Ok(reply)) = task.await else {
            let cause = "a listing took too long";
            return Err(Error::new(ErrorKind::Unavailable, &parent.bucket, cause));
        };
        Ok(reply?.unwrap_or_default())
    }
}

impl Group {
    fn split(parent: &S3Url, jobs: BTreeMap<String, Job>) -> Vec<Self> {
        let members = jobs.into_iter().map(|(prefix, job)| Member {
            prefix,
            job,
            files: Vec::new(),
        });
        let chunks = members.chunks(TABLES_PER_GROUP);
        let groups = chunks.into_iter().map(|members| Self {
            parent: parent.clone(),
            members: members.collect(),
        });
        groups.collect()
    }

    /// The key after which the next shared call starts. `None` once there is nobody to share it with.
    fn next_start(&self) -> Option<String> {
        let first = self.members.front().filter(|_| self.members.len() > 1)?;
        let last_seen = first.files.last().map(|file| &file.key);
        Some(last_seen.unwrap_or(&first.prefix).clone())
    }

    /// Hands each file to its table, and drops the rest. Gives the tables that need no more shared calls.
    fn distribute(&mut self, page: Page) -> Vec<Job> {
        let mut files = page.files.into_iter().peekable();
        let mut done = Vec::new();
        while let Some(mut member) = self.members.pop_front() {
            while files.next_if(|file| file.key < member.prefix).is_some() {}
            let own = files.peeking_take_while(|file| file.key.starts_with(&member.prefix));
            member.files.extend(own);
            let is_complete = page.is_last || files.peek().is_some();
            // A table that fills a whole page goes on by itself.
            if !is_complete && !done.is_empty() {
                self.members.push_front(member);
                break;
            }
            done.push(member.into_job(is_complete));
        }
        done
    }
}

impl Member {
    fn into_job(self, is_complete: bool) -> Job {
        let first_page = (is_complete || !self.files.is_empty()).then(|| Page {
            files: self.files,
            is_last: is_complete,
            ..Page::default()
        });
        Job {
            first_page,
            ..self.job
        }
    }
}
