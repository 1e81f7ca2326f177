//! Finds a large table's latest file in a few calls, by walking its time folders from the latest back.
//!
//! - It lists the newest partitions, and those of null values. Partitions that are dated in the
//!   future do not hide today's.
//! - A level of folders is a time only if all its names are. Any other level, such as a tenant, a
//!   region or a fixed `/CloudTrail/`, is searched under each of its names.
//! - There is no search for a table with no level of time, or with partitions outside its location.

use std::collections::HashSet;
use std::num::Wrapping;

use athena_agent_model::Time;

use super::MeasuredTable;
use super::folders::Role;
use super::layout::{Layout, folders_above, is_folder_marker, is_hidden, is_out_of_reach, url_of};
use super::partitions::{filter_for, folder_of};
use super::time_levels::{TimeParts, is_null_marker, is_time_key, parts_of, split_name, time_of};
use crate::metrics::budget::{Budget, Stop};
use crate::metrics::digest;
use crate::s3::{Depth, File};

/// Late data lands in the last few partitions, not only in the very last.
const PARTITIONS_TO_INSPECT: usize = 3;
/// Bounds the memory of one level's names. Hourly folders reach it after 11 years.
const MAX_NAMES: usize = 100_000;

/// What a search saw of a table.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    /// The time of the latest file in the newest partitions.
    pub newest: Time,
    /// A digest of the folders and data files that the search met, and of Glue's partitions if it read them all.
    pub digest: u64,
    /// Whether the folder that the search was asked about no longer holds data that Athena reads.
    pub has_lost_folder: bool,
}

/// What a folder holds directly.
#[derive(Default)]
struct Level {
    /// The names of its subfolders, each with its slash.
    names: Vec<String>,
    has_files: bool,
}

/// Glue's partitions, as far as the search has asked for them.
#[derive(Default)]
struct KnownPartitions {
    /// The digests of their folders' paths.
    folders: HashSet<u64>,
    /// Where the unfiltered reading goes on. `None` before its first page.
    next_token: Option<String>,
    is_complete: bool,
}

struct Search<'a> {
    subject: &'a MeasuredTable<'a>,
    root: &'a str,
    budget: &'a mut Budget,
    partitions: KnownPartitions,
    /// Set once a partition turns up that no walk under the root would find.
    has_partitions_elsewhere: bool,
    newest: Option<Time>,
    /// A sum of digests, so that the order of what it meets does not matter.
    seen: Wrapping<u64>,
}

impl MeasuredTable<'_> {
    /// Samples the newest partitions. A level that is not a time, such as a region, is searched under
    /// each of its names. `None` if some data lies under no time at all.
    pub(super) async fn search_newest(
        &self,
        known_folder: Option<&str>,
        budget: &mut Budget,
    ) -> Result<Option<Sample>, Stop> {
        let Some(root) = &self.root else {
            return Ok(None);
        };
        let mut search = Search {
            subject: self,
            root,
            budget,
            partitions: KnownPartitions::default(),
            has_partitions_elsewhere: false,
            newest: None,
            seen: Wrapping(0),
        };
        let mut branches = vec![root.clone()];
        while let Some(branch) = branches.pop() {
            let Some(level) = search.level(&branch).await? else {
                return Ok(None);
            };
            let key = search.first_time_key(&branch);
            if let Some(times) = search.times(&branch, &level.names, &[], key) {
                search.inspect_null_folders(&branch, &level.names).await?;
                search.walk_back(times, key + 1).await?;
            } else if level.names.is_empty() && level.has_files {
                return Ok(None);
            } else {
                branches.extend(level.names.iter().map(|name| format!("{branch}{name}")));
            }
            let calls_left = self.scraper.settings().calls_per_table - search.budget.spent();
            if branches.len() > calls_left as usize {
                return Err(Stop::OverBudget);
            }
        }
        let has_lost_folder = match known_folder.filter(|folder| folder.starts_with(root)) {
            Some(folder) => !search.holds_data(folder).await?,
            None => false,
        };
        Ok(search
            .newest
            .filter(|_| !search.has_partitions_elsewhere)
            .map(|newest| Sample {
                newest,
                digest: search.digest(),
                has_lost_folder,
            }))
    }
}

impl Search<'_> {
    fn digest(&self) -> u64 {
        let partitions = self.partitions.folders.iter().copied().map(Wrapping);
        match self.partitions.is_complete {
            true => (self.seen + partitions.sum::<Wrapping<u64>>()).0,
            false => self.seen.0,
        }
    }

    /// Inspects the latest folders of one timeline. `next_key` is the position of their children's key.
    async fn walk_back(
        &mut self,
        times: Vec<(TimeParts, String)>,
        next_key: usize,
    ) -> Result<(), Stop> {
        let now = parts_of(self.subject.scraper.now());
        let with_key = |times: Vec<_>, key| times.into_iter().map(move |time| (time, key));
        let mut oldest_first: Vec<_> = with_key(times, next_key).collect();
        let mut inspected = 0;
        while inspected < PARTITIONS_TO_INSPECT
            && let Some(((time, folder), key)) = oldest_first.pop()
        {
            let level = self.level(&folder).await?;
            if let Some(level) = level.filter(|level| !level.has_files)
                && let Some(finer) = self.times(&folder, &level.names, &time, key)
            {
                self.inspect_null_folders(&folder, &level.names).await?;
                oldest_first.extend(with_key(finer, key + 1));
            } else if self.inspect(&folder).await? {
                // A writer with a wrong clock leaves partitions in the future, which must not hide today's.
                inspected += usize::from(time <= now);
            }
        }
        Ok(())
    }

    /// Each subfolder's time and path, oldest first. `None` unless all but the null markers are times.
    fn times(
        &self,
        folder: &str,
        names: &[String],
        outer: &[u32],
        key: usize,
    ) -> Option<Vec<(TimeParts, String)>> {
        let key = match &self.subject.layout {
            Layout::Projected(projection) => projection.levels.get(key).map(|level| &*level.key),
            _ => self
                .subject
                .table
                .keys
                .get(key)
                .map(|(key, _)| key.as_str()),
        };
        let dated = names.iter().filter(|name| !is_null_marker(name));
        let times = dated.map(|name| Some((time_of(name, outer, key)?, format!("{folder}{name}"))));
        let mut times: Vec<_> = times.collect::<Option<_>>()?;
        times.sort_unstable();
        (!times.is_empty()).then_some(times)
    }

    /// The position of the key that the names in `folder` have, if they start a timeline.
    fn first_time_key(&self, folder: &str) -> usize {
        let depth = self.depth(folder);
        let keys = &self.subject.table.keys;
        match self.subject.layout {
            Layout::Projected(_) => depth,
            // Fixed folders in the partitions' locations can only push a key's level down.
            _ => (keys.iter().position(|(key, _)| is_time_key(key)))
                .map_or(depth, |at| at.min(depth)),
        }
    }

    fn depth(&self, folder: &str) -> usize {
        folder[self.root.len()..].matches('/').count()
    }

    /// `None` where the folder is known to be a whole partition, or has too many names.
    async fn level(&mut self, folder: &str) -> Result<Option<Level>, Stop> {
        let mut projected_names = None;
        if let Layout::Projected(projection) = &self.subject.layout {
            let Some(level) = projection.levels.get(self.depth(folder)) else {
                return Ok(None);
            };
            projected_names = Some(&level.names);
        } else if self.names_last_key(folder) {
            return Ok(None);
        }
        let url = url_of(folder);
        let mut pages = self.subject.s3.list(&url, Depth::OneLevel, None);
        let mut level = Level::default();
        while level.names.len() <= MAX_NAMES {
            let page = self.budget.next_page(&mut pages).await?;
            let names = page
                .folders
                .iter()
                .filter_map(|key| key.strip_prefix(&url.key));
            let names = names.filter(|name| match projected_names {
                Some(pattern) => pattern.is_match(name.trim_end_matches('/')),
                None => !is_hidden(name) || name.contains('=') || is_null_marker(name),
            });
            level.names.extend(names.map(str::to_owned));
            // Above a projected partition, files are no part of the table.
            level.has_files |= projected_names.is_none()
                && page.files.iter().any(|file| {
                    let name = file.key.strip_prefix(&url.key).unwrap_or_default();
                    !is_folder_marker(file) && !is_hidden(name)
                });
            if page.is_last || level.has_files && level.names.is_empty() {
                self.seen += digest(&(folder, &level.names));
                return Ok(Some(level));
            }
        }
        Ok(None)
    }

    fn names_last_key(&self, folder: &str) -> bool {
        let name = folder[self.root.len()..].split_terminator('/').next_back();
        let stated = name.and_then(|name| split_name(name).0);
        (stated.zip(self.subject.table.keys.last()))
            .is_some_and(|(stated, (key, _))| stated.eq_ignore_ascii_case(key))
    }

    async fn inspect_null_folders(&mut self, folder: &str, names: &[String]) -> Result<(), Stop> {
        for name in names.iter().filter(|name| is_null_marker(name)) {
            self.inspect(&format!("{folder}{name}")).await?;
        }
        Ok(())
    }

    /// Lists all of a folder for its latest file. Gives whether it holds data that Athena reads.
    async fn inspect(&mut self, folder: &str) -> Result<bool, Stop> {
        self.read_partitions_under(folder).await?;
        let url = url_of(folder);
        let mut pages = self.subject.s3.list(&url, Depth::Recursive, None);
        let mut newest = None;
        loop {
            let page = self.budget.next_page(&mut pages).await?;
            for file in &page.files {
                if self.is_data(&url.bucket, file) {
                    newest = newest.max(Some(file.modified));
                    self.seen += digest(&(&file.key, file.size));
                }
            }
            if page.is_last {
                self.newest = self.newest.max(newest);
                return Ok(newest.is_some());
            }
        }
    }

    /// Whether a partition's folder holds data that Athena reads. It stops at the first such file.
    async fn holds_data(&mut self, folder: &str) -> Result<bool, Stop> {
        self.read_partitions_under(folder).await?;
        let url = url_of(folder);
        let mut pages = self.subject.s3.list(&url, Depth::Recursive, None);
        loop {
            let page = self.budget.next_page(&mut pages).await?;
            let has_data = (page.files.iter()).any(|file| self.is_data(&url.bucket, file));
            if has_data || page.is_last {
                return Ok(has_data);
            }
        }
    }

    fn is_data(&self, bucket: &str, file: &File) -> bool {
        file.size > 0
            && !is_folder_marker(file)
            && !is_out_of_reach(file, self.subject.table)
            && self.is_in_a_partition(&format!("{bucket}/{}", file.key))
    }

    fn is_in_a_partition(&self, path: &str) -> bool {
        if let Layout::Projected(projection) = &self.subject.layout {
            let within = path.strip_prefix(self.root).unwrap_or_default();
            return (projection.folder_of(within)).is_some_and(|(folder, role)| {
                role == Role::Implied && !is_hidden(&within[folder.len()..])
            });
        }
        folders_above(path).any(|folder| {
            self.partitions.folders.contains(&digest(&folder)) && !is_hidden(&path[folder.len()..])
        })
    }

    /// Learns which partitions lie under `folder`: by a filter where that works, else by reading all.
    async fn read_partitions_under(&mut self, folder: &str) -> Result<(), Stop> {
        if !matches!(self.subject.layout, Layout::Registered) {
            return Ok(());
        }
        // Most tables' partitions fit in one page, which then serves for every folder.
        if !self.partitions.is_complete && self.partitions.next_token.is_none() {
            self.read_unfiltered_page().await?;
        }
        let within = &folder[self.root.len()..];
        if !self.partitions.is_complete
            && let Some(filter) = filter_for(within, &self.subject.table.keys)
        {
            match self.read_filtered(&filter).await {
                // A folder that states its keys and matches nothing is not registered. Bare names
                // may just be spelled otherwise than the values.
                Ok(count)
                    if count > 0 || within.split_terminator('/').all(|name| name.contains('=')) =>
                {
                    return Ok(());
                }
                Ok(_) => {}
                // Glue refuses a filter on an integer key under which some value is not a number.
                Err(Stop::Failed(error)) if !error.kind().is_transient() => {}
                Err(stop) => return Err(stop),
            }
        }
        while !self.partitions.is_complete {
            self.read_unfiltered_page().await?;
        }
        Ok(())
    }

    async fn read_unfiltered_page(&mut self) -> Result<(), Stop> {
        let token = self.partitions.next_token.clone();
        let (_, next_token) = self.read_page(None, token).await?;
        self.partitions.is_complete = next_token.is_none();
        self.partitions.next_token = next_token;
        Ok(())
    }

    /// Gives how many partitions match.
    async fn read_filtered(&mut self, filter: &str) -> Result<usize, Stop> {
        let mut matches = 0;
        let mut token = None;
        loop {
            let (count, next_token) = self.read_page(Some(filter), token).await?;
            matches += count;
            token = next_token;
            if token.is_none() {
                return Ok(matches);
            }
        }
    }

    async fn read_page(
        &mut self,
        filter: Option<&str>,
        token: Option<String>,
    ) -> Result<(usize, Option<String>), Stop> {
        let page = (self
            .budget
            .spend(self.subject.partition_page(filter, token)))
        .await?;
        for partition in &page.partitions {
            match folder_of(partition).filter(|folder| folder.starts_with(self.root)) {
                Some(folder) => drop(self.partitions.folders.insert(digest(&folder.as_str()))),
                None => self.has_partitions_elsewhere = true,
            }
        }
        Ok((page.partitions.len(), page.next_token))
    }
}
