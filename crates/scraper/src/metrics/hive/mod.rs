//! Measures a Hive table from the listing of its files.
//!
//! A small table is listed in full in every cycle. A large one is listed over as many cycles as its
//! budget needs. Meanwhile it keeps the size and count of its last finished listing, until a change is
//! seen. Where a search of its newest partitions tells its freshness, it is listed only once in each
//! `survey_interval`, or when that search shows a change without a new file.

mod cache;
mod dates;
mod folders;
mod footers;
mod glue_figures;
mod history;
mod layout;
mod listing;
mod newest;
mod pages;
mod partitions;
mod projection;
mod state;
mod time_levels;
mod totals;

use athena_agent_model::{Reason, TableName, Time};
use chrono::TimeDelta;
use itertools::Itertools;

pub(super) use self::cache::HiveCache;
use self::layout::path_of;
pub(super) use self::layout::{Layout, is_listed_in_order};
use self::listing::Listing;
use self::newest::Sample;
use self::partitions::Registration;
use self::state::{Section, TableState};
use super::budget::{Budget, if_affordable};
use super::{FormatCache, Measurement, MeasurementCache, digest, out_of_time};
use crate::catalog::HiveTable;
use crate::s3::{Page, S3};
use crate::{Error, ErrorKind, Scraper};

/// A table whose listing takes more calls than this is large.
const CALLS_OF_A_SMALL_TABLE: u32 = 50;
/// What a table's first listing leaves of the budget, for a search in case it does not finish.
const CALLS_OF_A_FIRST_SEARCH: u32 = 40;

// When each part of the work ends, as a percentage of `table_timeout`. The rest is for storing progress.
const EARLY_SEARCH_TIME_PERCENT: u32 = 25;
const LISTING_TIME_PERCENT: u32 = 75;
const LATE_SEARCH_TIME_PERCENT: u32 = 90;

/// The table that is being measured.
struct MeasuredTable<'a> {
    scraper: &'a Scraper,
    s3: S3,
    name: &'a TableName,
    table: &'a HiveTable,
    layout: Layout,
    /// The path of [`Layout::root`].
    root: Option<String>,
    reads_footers: bool,
    /// A digest of all that decides which files count, and how. A change of it voids a listing.
    definition: u64,
}

impl Scraper {
    pub(super) async fn measure_hive(
        &self,
        name: &TableName,
        table: &HiveTable,
        mut cache: Box<HiveCache>,
        first_page: Option<Page>,
    ) -> Result<Measurement, Error> {
        let measured = match Layout::of(table, self.now()) {
            Ok(layout) => {
                let subject = MeasuredTable::new(self, name, table, layout);
                subject.measure(&mut cache, first_page).await
            }
            Err(cause) => Ok(Measurement {
                detail: Some(cause),
                ..Measurement::absent(Reason::UnclearProjection)
            }),
        };
        let mut measured = measured.or_else(|error| {
            cache.reset();
            // Glue says this of a table that was dropped a moment ago. Its location is not at fault.
            let is_dropped =
                error.kind() == ErrorKind::NotFound && !error.object().starts_with("s3://");
            match is_dropped {
                true => Measurement::absent(Reason::Unavailable).despite(error),
                false => Measurement::default().despite(error),
            }
        })?;
        measured.cache = Some(MeasurementCache(FormatCache::Hive(cache)));
        Ok(measured)
    }
}

impl<'a> MeasuredTable<'a> {
    fn new(
        scraper: &'a Scraper,
        name: &'a TableName,
        table: &'a HiveTable,
        layout: Layout,
    ) -> Self {
        let root = layout.root(table).map(path_of);
        let reads_footers = scraper.settings().reads_footers_of(name) && !table.is_indirect;
        let definition = digest(&(
            (&root, &table.keys, &table.projection, table.format),
            (table.reads_restored_files, table.is_indirect),
            (reads_footers, scraper.settings().read_s3),
        ));
        Self {
            s3: match table.reads_restored_files {
                true => scraper.0.s3.with_restore_status(),
                false => scraper.0.s3.clone(),
            },
            scraper,
            name,
            table,
            layout,
            root,
            reads_footers,
            definition,
        }
    }

    async fn measure(
        &self,
        cache: &mut HiveCache,
        first_page: Option<Page>,
    ) -> Result<Measurement, Error> {
        let mut state = TableState::new(self.scraper.0.state.clone(), self.name, cache.uses_state);
        if cache.definition != self.definition {
            cache.reset();
            cache.definition = self.definition;
            if cache.uses_state && !self.reads_footers {
                state.clear(Section::Footers);
            }
        }
        let mut budget = Budget::new(self.scraper);
        budget.allow_time(LISTING_TIME_PERCENT);
        if !self.scraper.settings().read_s3 {
            return self.glue_figures(cache, &mut budget).await;
        }
        if self.root.is_none() && !matches!(self.layout, Layout::Registered) {
            return Ok(Measurement::absent(Reason::UnsupportedFormat));
        }

        let allowed = self.scraper.settings().calls_per_table;
        let was_large = cache.is_large();
        let mut found = None;
        if was_large {
            found = self
                .search_before_listing(cache, &state, &mut budget)
                .await?;
            if self.can_skip_listing(cache, found) {
                return Ok(cache.measurement_between_listings());
            }
        }
        let can_search_later = !was_large && !self.table.keys.is_empty();
        let kept = CALLS_OF_A_FIRST_SEARCH.min(allowed / 2);
        budget.allow_calls(allowed - if can_search_later { kept } else { 0 });
        budget.allow_time(LISTING_TIME_PERCENT);
        let histories = cache.partition_histories.clone();
        let listing = Listing::open(self, &mut budget, state, histories, cache.is_listing).await?;
        let outcome = listing.run(first_page).await?;
        cache.record(self, &outcome);

        if cache.is_large() && can_search_later && self.is_searchable(cache) {
            budget.allow_calls(allowed.min(2 * outcome.progress.calls + kept));
            budget.allow_time(LATE_SEARCH_TIME_PERCENT);
            // The listing's progress is worth more than a report of this fault.
            found = self.search_newest(None, &mut budget).await.ok().flatten();
        }
        cache.newest = cache.newest.max(found.map(|sample| sample.newest));
        let mut measured = if cache.is_listing {
            let so_far = format!(
                "its listing has taken {} calls so far, and goes on in the next cycle",
                outcome.progress.calls
            );
            with_detail(cache.measurement_between_listings(), Some(so_far))
        } else {
            cache.sample_at_listing = found.map(|sample| sample.digest);
            cache.measurement_after_listing()
        };
        measured.problem = outcome.problem;
        Ok(measured)
    }

    /// Samples the newest partitions, if they can be found.
    async fn search_before_listing(
        &self,
        cache: &mut HiveCache,
        state: &TableState,
        budget: &mut Budget,
    ) -> Result<Option<Sample>, Error> {
        let mut found = None;
        if self.is_searchable(cache) {
            // A search is worth its calls only while they are fewer than a listing's.
            let calls_of_listing = cache.effort().map_or(u32::MAX, |effort| effort.calls);
            budget.allow_calls(calls_of_listing.min(self.scraper.settings().calls_per_table / 2));
            budget.allow_time(EARLY_SEARCH_TIME_PERCENT);
            let saved: Option<Option<String>> = state.single(Section::FirstFolder).await?;
            // Once the readers' state is lost, a dropped first partition would go unnoticed.
            cache.has_changed_since_listing |= cache.last.is_some() && saved.is_none();
            let first_folder = saved.flatten();
            found =
                if_affordable(self.search_newest(first_folder.as_deref(), budget).await)?.flatten();
            cache.search_failed_at = found.is_none().then(|| self.scraper.now());
        }
        // An earlier search may have seen a later file, in a partition that is no longer among the newest.
        cache.newest = match cache.last {
            None if found.is_none() => None,
            _ => cache.newest.max(found.map(|sample| sample.newest)),
        };
        cache.has_changed_since_listing |= cache.last.is_some()
            && found.is_some_and(|sample| {
                sample.has_lost_folder || Some(sample.digest) != cache.sample_at_listing
            });
        Ok(found)
    }

    fn is_searchable(&self, cache: &HiveCache) -> bool {
        let has_failed_lately = cache.search_failed_at.is_some_and(|at| self.is_recent(at));
        !self.table.keys.is_empty() && !cache.has_partitions_elsewhere && !has_failed_lately
    }

    /// A recent listing stands while the search keeps up with it, which shows that new files land in
    /// the newest partitions. A change without a new file is rare, so it is worth a listing.
    fn can_skip_listing(&self, cache: &HiveCache, found: Option<Sample>) -> bool {
        let Some(last) = cache.last.as_ref().filter(|_| !cache.is_listing) else {
            return false;
        };
        (last.effort).is_some_and(|effort| self.is_recent(effort.started_at))
            && found.is_some_and(|sample| Some(sample.newest) >= last.metrics.updated_at)
            && (cache.newest > last.metrics.updated_at || !cache.has_changed_since_listing)
            && !matches!(
                last.absences.row_count,
                Some(Reason::FootersPending | Reason::Denied)
            )
    }

    /// Whether it is less than a `survey_interval` ago.
    fn is_recent(&self, at: Time) -> bool {
        let interval = TimeDelta::from_std(self.scraper.settings().survey_interval);
        (self.scraper.now() - at).abs() < interval.unwrap_or(TimeDelta::MAX)
    }

    /// What holds for a folder that has no entry of its own in Glue.
    fn implied_registration(&self) -> Registration {
        Registration {
            format: self.table.format,
            ..Registration::default()
        }
    }

    fn out_of_time(&self) -> Error {
        out_of_time(self.name)
    }
}

fn with_detail(measured: Measurement, more: Option<String>) -> Measurement {
    let detail = measured.detail.iter().chain(&more).join("; ");
    Measurement {
        detail: (!detail.is_empty()).then_some(detail),
        ..measured
    }
}
