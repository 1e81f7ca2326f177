//! Measures a Hive table from the S3 listing, within a budget of calls.

use athena_agent_model::{Metrics, TableName, Time};
use chrono::TimeDelta;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::budget::{Budget, Stop, if_affordable};
use super::partitions::{Partitions, filter_for};
use super::projection::Projection;
use super::tally::Tally;
use super::{Measurement, Memo, Note};
use crate::catalog::HiveTable;
use crate::s3::{Depth, File};
use crate::{Error, ErrorKind, S3Url, Scraper};

/// Past this, a table whose newest files can be searched for is listed whole once in a `survey_interval`.
const CALLS_OF_A_SMALL_TABLE: u32 = 50;
/// What a survey leaves of a table's budget, to search for the newest partitions.
const RESERVED_CALLS: u32 = 40;

/// The last try at listing a large table whole.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Survey {
    at: Time,
    root: Option<S3Url>,
    /// False once it is plain that its newest partitions cannot be found under `root`.
    is_searchable: bool,
    updated_at: Option<Time>,
}

/// Which of the files under a table's folders Athena reads.
enum Membership {
    Everything,
    Registered,
    Projected(Projection),
}

struct Subject<'a> {
    name: &'a TableName,
    table: &'a HiveTable,
    membership: Membership,
    root: Option<S3Url>,
}

impl Scraper {
    pub(super) async fn measure_hive(
        &self,
        name: &TableName,
        table: &HiveTable,
        note: Option<Note>,
    ) -> Result<Measurement, Error> {
        let (membership, root) = match &table.projection {
            _ if table.keys.is_empty() => (Membership::Everything, table.location.clone()),
            None => (Membership::Registered, table.location.clone()),
            Some(parameters) => {
                let cause =
                    "its partition projection cannot be read: check `storage.location.template`";
                let projection = Projection::read(table, parameters, self.now());
                let projection =
                    projection.ok_or_else(|| Error::new(ErrorKind::Malformed, name, cause))?;
                let root = projection.root.clone();
                (Membership::Projected(projection), Some(root))
            }
        };
        let subject = Subject {
            name,
            table,
            membership,
            root,
        };
        let (now, allowed) = (self.now(), self.settings().calls_per_table);
        let interval =
            TimeDelta::from_std(self.settings().survey_interval).unwrap_or(TimeDelta::MAX);
        let is_recent =
            |survey: &Survey| survey.root == subject.root && (now - survey.at).abs() < interval;
        if let Some(Note::Large(survey)) = note
            && is_recent(&survey)
        {
            return self
                .measure_newest(&subject, survey, &Budget::new(allowed))
                .await;
        }
        let reserve = RESERVED_CALLS.min(allowed / 2);
        let budget = Budget::new(allowed - reserve);
        let mut survey = Survey {
            at: now,
            root: subject.root.clone(),
            is_searchable: true,
            updated_at: None,
        };
        let Some(mut measured) = if_affordable(self.survey(&subject, &mut survey, &budget).await)?
        else {
            return self
                .measure_newest(&subject, survey, &Budget::new(reserve))
                .await;
        };
        // Without S3 there is no search, so Glue's partitions are read each time.
        let was_listed = measured.problem.is_none() && self.settings().read_s3;
        if was_listed && budget.spent() > CALLS_OF_A_SMALL_TABLE {
            // The search stands in for listings only where it finds what this one did, for less.
            let worth = Budget::new(budget.spent().min(allowed.saturating_sub(budget.spent())));
            let searched = self.measure_newest(&subject, survey, &worth).await;
            let newest = measured.metrics.updated_at;
            let agrees =
                |found: &Measurement| newest.is_some() && found.metrics.updated_at >= newest;
            measured.memo = searched.ok().filter(agrees).and_then(|found| found.memo);
        }
        Ok(measured)
    }

    /// Reads every partition and every file.
    async fn survey(
        &self,
        subject: &Subject<'_>,
        survey: &mut Survey,
        budget: &Budget,
    ) -> Result<Measurement, Stop> {
        let Subject {
            name,
            table,
            membership,
            root,
        } = subject;
        let claim = &table.statistics;
        let (listed, claimed) = match (membership, root) {
            (Membership::Registered, _) => {
                let mut partitions = self.partitions(name, table, None, budget).await?;
                let prefixes = partitions.prefixes(root.as_ref(), table.keys.len());
                survey.is_searchable = prefixes.iter().all(|prefix| Some(prefix) == root.as_ref());
                if prefixes.is_empty() && root.is_none() {
                    return Ok(partitions.claimed_metrics().into());
                }
                let listed = self.fill(&mut partitions, &prefixes, budget).await;
                (
                    listed.map(|()| partitions.metrics(claim)),
                    partitions.claimed_metrics(),
                )
            }
            (Membership::Projected(projection), _) => {
                let listed = self
                    .tally_projected(projection, &projection.root, budget)
                    .await;
                let size_if_exact = |tally: Tally| Metrics {
                    size_bytes: projection.is_exact.then_some(tally.bytes),
                    ..tally.metrics(None)
                };
                (listed.map(size_if_exact), Metrics::default())
            }
            (Membership::Everything, root) => {
                let (row_count, size_bytes) = (
                    claim.rows.filter(|n| *n > 0),
                    claim.bytes.filter(|n| *n > 0),
                );
                let claimed = Metrics {
                    row_count,
                    size_bytes,
                    updated_at: None,
                    file_count: None,
                };
                let Some(root) = root else {
                    return Ok(claimed.into());
                };
                (
                    self.tally(root, budget)
                        .await
                        .map(|tally| tally.metrics(tally.rows(claim))),
                    claimed,
                )
            }
        };
        match listed {
            _ if !self.settings().read_s3 => Ok(claimed.into()),
            Err(Stop::Failed(error)) if error.is_permission_error() => {
                Ok(Measurement::from(claimed).despite(error)?)
            }
            listed => listed.map(Measurement::from),
        }
    }

    /// Freshness alone, from the newest partitions.
    async fn measure_newest(
        &self,
        subject: &Subject<'_>,
        mut survey: Survey,
        budget: &Budget,
    ) -> Result<Measurement, Error> {
        let can_search =
            self.settings().read_s3 && survey.is_searchable && !subject.table.keys.is_empty();
        let found = match subject.root.as_ref().filter(|_| can_search) {
            Some(root) => {
                let inspect = |folder: S3Url| async move {
                    self.newest_in(subject, root, &folder, budget).await
                };
                if_affordable(
                    self.search_newest(root, subject.table.keys.len(), budget, inspect)
                        .await,
                )
                .map(Option::flatten)
            }
            None => Ok(None),
        };
        // The last search may have seen a later file, in a partition that is no longer among the newest.
        let updated_at = found
            .clone()
            .ok()
            .flatten()
            .and_then(|found| survey.updated_at.max(Some(found)));
        survey.updated_at = survey.updated_at.max(updated_at);
        // A costly search that found nothing is not repeated in each cycle.
        survey.is_searchable &= !matches!(found, Ok(None)) || budget.spent() <= RESERVED_CALLS + 1;
        let measured = Measurement {
            memo: Some(Memo(Note::Large(survey))),
            ..super::fresh_at(updated_at)
        };
        match found {
            Ok(_) => Ok(measured),
            Err(error) => measured.despite(error),
        }
    }

    /// The newest file under `folder` that belongs to the table.
    async fn newest_in(
        &self,
        subject: &Subject<'_>,
        root: &S3Url,
        folder: &S3Url,
        budget: &Budget,
    ) -> Result<Option<Time>, Stop> {
        if let Membership::Projected(projection) = &subject.membership {
            return Ok(self
                .tally_projected(projection, folder, budget)
                .await?
                .newest);
        }
        let path = folder.key.strip_prefix(&root.key).unwrap_or_default();
        let Some(filter) = filter_for(path, &subject.table.keys) else {
            return Ok(None);
        };
        let mut partitions = self
            .partitions(subject.name, subject.table, Some(&filter), budget)
            .await?;
        let prefixes = partitions.prefixes(Some(folder), subject.table.keys.len());
        self.fill(&mut partitions, &prefixes, budget).await?;
        Ok(partitions.metrics(&Default::default()).updated_at)
    }

    async fn fill(
        &self,
        partitions: &mut Partitions,
        prefixes: &[S3Url],
        budget: &Budget,
    ) -> Result<(), Stop> {
        for prefix in prefixes {
            self.walk(prefix, budget, |file| partitions.add(&prefix.bucket, file))
                .await?;
        }
        Ok(())
    }

    async fn tally(&self, folder: &S3Url, budget: &Budget) -> Result<Tally, Stop> {
        let mut tally = Tally::default();
        let add =
            |file: &File| tally.add(file, file.key.strip_prefix(&folder.key).unwrap_or_default());
        self.walk(folder, budget, add).await?;
        Ok(tally)
    }

    async fn tally_projected(
        &self,
        projection: &Projection,
        folder: &S3Url,
        budget: &Budget,
    ) -> Result<Tally, Stop> {
        let mut tally = Tally::default();
        let add = |file: &File| {
            projection
                .path_in_partition(&file.key)
                .into_iter()
                .for_each(|path| tally.add(file, path))
        };
        self.walk(folder, budget, add).await?;
        Ok(tally)
    }

    async fn walk(
        &self,
        prefix: &S3Url,
        budget: &Budget,
        mut visit: impl FnMut(&File),
    ) -> Result<(), Stop> {
        if !self.settings().read_s3 {
            return Ok(());
        }
        let mut pages = budget.pay_for(self.0.s3.list(prefix, Depth::Recursive, None));
        while let Some(page) = pages.try_next().await? {
            page.files.iter().for_each(&mut visit);
        }
        Ok(())
    }
}
