//! A full listing of a Hive table, which stops when its budget ends and goes on in a later cycle.
//!
//! It reads the partitions from Glue, and then lists their folders in order. If that took several
//! cycles, partitions may have come, gone or moved meanwhile. So it then reads them again, takes the
//! stored totals of those that it has listed, and lists only the others.
//!
//! It stops at the start of a partition where it can. A folder that spans cycles is started again if
//! its last seen file is gone, as after compaction. The sum of an unfinished listing is never given.

use athena_agent_model::Time;
use serde::{Deserialize, Serialize};

use super::folders::{Folder, FolderSource, Folders, Histories, Role};
use super::footers::{FooterReader, UncountedFile};
use super::layout::{Layout, end_of, folders_above, url_of};
use super::partitions::{PartitionSummary, Registry};
use super::state::{Section, TableState};
use super::totals::{FileTotals, version_of};
use super::{CALLS_OF_A_SMALL_TABLE, MeasuredTable};
use crate::metrics::budget::{Budget, Stop};
use crate::s3::{Depth, Page};
use crate::{Error, ErrorKind};

/// Footers end earlier than the listing, so that the size and freshness do not wait for them.
const FOOTERS_TIME_PERCENT: u32 = 50;
const KEYS_PER_PAGE: usize = 1000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum Step {
    /// Reading partitions, from this page token on.
    Partitions(Option<String>),
    Files,
}

/// How far a listing has come.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Progress {
    /// [`MeasuredTable::definition`] when it began.
    definition: u64,
    pub started_at: Time,
    /// Its calls in all cycles so far.
    pub calls: u32,
    pub is_resumed: bool,
    /// Whether it is going over the partitions for the second time.
    pub is_catching_up: bool,
    /// Whether the partitions may have changed since they were read, so that catching up is due.
    may_be_behind: bool,
    step: Step,
    pub partitions: PartitionSummary,
    pub folders: Folders,
    /// The path and version of the last data file that was added.
    pub last_file: Option<(String, u64)>,
    pub uncounted_file: Option<UncountedFile>,
}

impl Progress {
    /// Whether it took several cycles, or many calls.
    pub fn is_large(&self) -> bool {
        self.is_resumed || self.calls > CALLS_OF_A_SMALL_TABLE
    }

    fn new(subject: &MeasuredTable) -> Self {
        let mut folders = Folders::default();
        if let (Layout::Unpartitioned, Some(root)) = (&subject.layout, &subject.root) {
            let folder = Folder::new(Role::Implied, subject.implied_registration());
            folders.open.insert(root.clone(), folder);
        }
        Self {
            definition: subject.definition,
            started_at: subject.scraper.now(),
            calls: 0,
            is_resumed: false,
            is_catching_up: false,
            may_be_behind: false,
            step: match subject.layout {
                Layout::Registered => Step::Partitions(None),
                _ => Step::Files,
            },
            partitions: PartitionSummary::default(),
            folders,
            last_file: None,
            uncounted_file: None,
        }
    }
}

/// What one cycle's work on a listing came to.
pub(super) struct Outcome {
    pub progress: Progress,
    pub is_finished: bool,
    /// Whether the table's own folder was listed, and leaves room in a page for its neighbours.
    pub fits_in_a_page: bool,
    pub uses_state: bool,
    /// Why footers could not be read.
    pub problem: Option<Error>,
}

pub(super) struct Listing<'a> {
    pub subject: &'a MeasuredTable<'a>,
    pub budget: &'a mut Budget,
    pub progress: Progress,
    pub source: FolderSource,
    pub footers: FooterReader,
    /// The start of the listing of the table's folder, if its neighbours shared it.
    first_page: Option<Page>,
    /// Whether partitions outside the table's folder may be listed through a folder above them.
    may_list_ancestors: bool,
    /// The keys that were listed in this cycle, whether they count or not.
    keys: usize,
    has_advanced: bool,
}

impl<'a> Listing<'a> {
    /// Starts a listing, or with `resume` takes up the stored one if that is still there.
    pub async fn open(
        subject: &'a MeasuredTable<'a>,
        budget: &'a mut Budget,
        state: TableState,
        histories_in_cache: Histories,
        resume: bool,
    ) -> Result<Self, Error> {
        let mut stored: Option<Progress> = None;
        if resume {
            stored = state.single(Section::Progress).await?;
        }
        let stored = stored.filter(|stored| stored.definition == subject.definition);
        let registry = (stored.as_ref()).map(|stored| Registry::stored(&stored.folders.position));
        let progress = stored.unwrap_or_else(|| Progress::new(subject));
        Ok(Self {
            footers: FooterReader::new(subject, budget.time_at(FOOTERS_TIME_PERCENT)),
            source: FolderSource {
                registry: registry.unwrap_or_default(),
                state,
                histories_in_cache,
                started_at: progress.started_at,
            },
            subject,
            budget,
            progress,
            first_page: None,
            may_list_ancestors: true,
            keys: 0,
            has_advanced: false,
        })
    }

    /// Lists until the end or until the budget is spent. After an error the stored progress is
    /// that of the cycle before.
    pub async fn run(mut self, first_page: Option<Page>) -> Result<Outcome, Error> {
        self.first_page = first_page;
        let spent_before = self.budget.spent();
        let closed_before = self.progress.folders.last_closed.clone();
        let is_finished = match self.list_to_the_end().await {
            Ok(()) => true,
            Err(Stop::OverBudget) if self.has_advanced => false,
            Err(Stop::OverBudget) => return Err(self.subject.out_of_time()),
            Err(Stop::Failed(error)) => return Err(error),
        };
        self.progress.calls += self.budget.spent() - spent_before;
        if is_finished {
            self.clean_up().await?;
        } else {
            self.suspend(&closed_before).await?;
        }
        let is_whole = is_finished && self.root_to_list().is_some();
        Ok(Outcome {
            progress: self.progress,
            is_finished,
            fits_in_a_page: is_whole && self.keys < KEYS_PER_PAGE,
            uses_state: self.source.state.is_used(),
            problem: self.footers.problem,
        })
    }

    async fn list_to_the_end(&mut self) -> Result<(), Stop> {
        self.check_partly_listed_folder().await?;
        loop {
            self.read_partitions().await?;
            if self.progress.partitions.has_unlocated {
                return Ok(());
            }
            match self.list_files().await {
                // Such a table has no rows whatever its folder holds. The listing only looks
                // for data that waits to be registered, and a part of that is enough to report.
                Err(Stop::OverBudget) if self.has_no_partitions() => {}
                listed => listed?,
            }
            let is_registered = matches!(self.subject.layout, Layout::Registered);
            if !(is_registered && self.progress.may_be_behind) {
                return Ok(());
            }
            self.start_catching_up().await?;
        }
    }

    /// A folder that spans cycles may have been compacted in between, and its new files hold the
    /// rows that were already counted. Its last seen file is then gone.
    async fn check_partly_listed_folder(&mut self) -> Result<(), Stop> {
        let folder = self.progress.folders.partly_listed();
        let last_file = self.progress.last_file.as_ref();
        let Some((path, version)) =
            last_file.filter(|(path, _)| folder.is_some_and(|folder| path.starts_with(folder)))
        else {
            return Ok(());
        };
        let mut pages = self.subject.s3.list(&url_of(path), Depth::Recursive, None);
        let mut page = self.budget.next_page(&mut pages).await?;
        while page.files.is_empty() && !page.is_last {
            page = self.budget.next_page(&mut pages).await?;
        }
        if page.files.first().map(version_of) == Some(*version) {
            return Ok(());
        }
        self.progress.last_file = None;
        if self.progress.folders.rewind() {
            self.source.registry = Registry::stored(&self.progress.folders.position);
        } else {
            self.progress = Progress::new(self.subject);
            self.source.registry = Registry::default();
        }
        Ok(())
    }

    async fn read_partitions(&mut self) -> Result<(), Stop> {
        let mut is_token_old = self.progress.is_resumed;
        while let Step::Partitions(token) = self.progress.step.clone() {
            is_token_old &= token.is_some();
            let call = self.subject.partition_page(None, token);
            let page = match self.budget.spend(call).await {
                // Glue's page tokens do not last for ever.
                Err(Stop::Failed(error)) if is_token_old && error.kind() == ErrorKind::Invalid => {
                    self.restart_partitions();
                    continue;
                }
                page => page?,
            };
            is_token_old = false;
            let FolderSource {
                registry, state, ..
            } = &mut self.source;
            for partition in &page.partitions {
                registry.add(self.subject, partition, &mut self.progress.partitions);
            }
            registry.store_if_large(state).await?;
            // One page is read again in no time, so it alone is no progress worth storing.
            self.has_advanced |= page.next_token.is_some() || registry.is_stored();
            self.progress.step = match page.next_token {
                Some(token) => Step::Partitions(Some(token)),
                None => Step::Files,
            };
        }
        Ok(())
    }

    fn restart_partitions(&mut self) {
        self.progress.step = Step::Partitions(None);
        self.progress.partitions = PartitionSummary::default();
        self.source.registry = Registry::default();
    }

    async fn start_catching_up(&mut self) -> Result<(), Error> {
        self.source.state.write().await?;
        let listed = std::mem::take(&mut self.progress.folders).totals.health;
        let health = &mut self.progress.folders.totals.health;
        health.unregistered_folders = listed.unregistered_folders;
        health.unregistered_bytes = listed.unregistered_bytes;
        self.progress.is_catching_up = true;
        self.progress.may_be_behind = false;
        self.progress.last_file = None;
        self.has_advanced = true;
        self.restart_partitions();
        Ok(())
    }

    async fn list_files(&mut self) -> Result<(), Stop> {
        while let Some((prefix, start)) = self.next_prefix().await? {
            if self.has_no_partitions() && self.budget.spent() >= CALLS_OF_A_SMALL_TABLE {
                return Err(Stop::OverBudget);
            }
            let after = start.as_str().max(&self.progress.folders.position);
            let is_start_of_root = self.subject.root.as_deref() == Some(after) && prefix == after;
            let shared = self.first_page.take_if(|_| is_start_of_root);
            let page = match shared {
                Some(page) => self.budget.spend(async { Ok(page) }).await,
                None => self.subject.list_after(&prefix, after, self.budget).await,
            };
            let page = match page {
                Err(Stop::Failed(error)) if prefix != start && error.is_permission_error() => {
                    self.may_list_ancestors = false;
                    continue;
                }
                page => page?,
            };
            // An empty folder may be that of a partition that has moved yet again.
            self.progress.may_be_behind |= self.progress.is_catching_up && page.files.is_empty();
            self.keys += page.files.len();
            self.add_page(&prefix, page).await?;
            self.has_advanced = true;
        }
        if !self.progress.is_catching_up {
            // Deletes the stored counts of any files after the last folder.
            let end = Page {
                is_last: true,
                ..Page::default()
            };
            self.add_page("", end).await?;
        }
        Ok(())
    }

    /// The prefix to list next, and the folder within it that the listing is for.
    async fn next_prefix(&mut self) -> Result<Option<(String, String)>, Error> {
        loop {
            let root = self.root_to_list();
            let folders = &mut self.progress.folders;
            let first = folders.first(&mut self.source).await?;
            let root = root.filter(|root| folders.position < end_of(root));
            let Some(first) = first.filter(|first| root.is_none_or(|root| **first < *root)) else {
                return Ok(root.map(|root| (root.to_owned(), root.to_owned())));
            };
            let folder = &folders.open[&first];
            let is_unlisted = folders.position < first;
            let known_totals = if folder.is_read() {
                (folder.stored_totals()).filter(|_| self.progress.is_catching_up && is_unlisted)
            } else {
                Some(FileTotals::default())
            };
            match known_totals {
                Some(totals) => folders.skip_first(totals, &mut self.source).await?,
                None => return Ok(Some((self.prefix_for(&first), first))),
            }
        }
    }

    /// The table's own folder, if all of it is to be listed.
    pub fn root_to_list(&self) -> Option<&'a str> {
        let partitions = &self.progress.partitions;
        let is_all_elsewhere = partitions.count > 0 && partitions.under_root == 0;
        (self.subject.root.as_deref())
            .filter(|_| !is_all_elsewhere && !self.progress.is_catching_up)
    }

    /// For a partition outside the table's folder: a folder above it, if the next one can share the page.
    fn prefix_for(&self, folder: &str) -> String {
        let above: Vec<_> = folders_above(folder).collect();
        let levels = above
            .len()
            .saturating_sub(self.subject.table.keys.len() + 1);
        let mut later = self.progress.folders.open.iter().skip(1);
        let next = later.find(|(_, folder)| folder.is_read());
        let excluded = &self.subject.scraper.0.excluded_locations;
        let can_share = |ancestor: &&str| {
            self.may_list_ancestors
                && !self.progress.is_catching_up
                && next.is_some_and(|(next, _)| next.starts_with(*ancestor))
                && !excluded.overlap(&url_of(ancestor))
        };
        // Never the whole bucket.
        let ancestor = above.get(levels.max(1)).copied();
        ancestor.filter(can_share).unwrap_or(folder).to_owned()
    }

    fn has_no_partitions(&self) -> bool {
        matches!(self.subject.layout, Layout::Registered) && self.progress.partitions.count == 0
    }

    async fn suspend(&mut self, closed_before: &str) -> Result<(), Error> {
        let folders = &mut self.progress.folders;
        // A partition is best listed within one cycle. Only one that has had this whole cycle to
        // itself is taken up in its middle.
        if folders.last_closed != closed_before && folders.rewind() {
            self.progress.last_file = None;
        }
        folders.drop_unreached();
        self.progress.is_resumed = true;
        // Catching up that takes several cycles itself is not repeated, or it might never end.
        self.progress.may_be_behind |= !self.progress.is_catching_up;
        let state = &mut self.source.state;
        self.source.registry.store(state);
        state.put(Section::Progress, "", &self.progress);
        state.write().await
    }

    async fn clean_up(&mut self) -> Result<(), Error> {
        let state = &mut self.source.state;
        if self.progress.is_resumed || self.source.registry.is_stored() {
            state.clear(Section::Progress);
            state.clear(Section::Partitions);
        }
        let fits_in_cache = self.progress.folders.histories_for_cache().is_some();
        let is_searched = self.progress.is_large() && !self.subject.table.keys.is_empty();
        if is_searched {
            let first_folder = &self.progress.folders.totals.first_folder;
            if state.single(Section::FirstFolder).await?.as_ref() != Some(first_folder) {
                state.put(Section::FirstFolder, "", first_folder);
            }
        }
        if state.is_used() || self.subject.reads_footers || !fits_in_cache || is_searched {
            state.write().await?;
        }
        Ok(())
    }
}
