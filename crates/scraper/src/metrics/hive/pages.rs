//! Fetches one page of a listing, and adds each of its files to the folders that hold it.

use std::collections::HashMap;

use athena_agent_model::Reason;

use super::MeasuredTable;
use super::folders::{Folder, Role};
use super::footers::CountableFile;
use super::layout::{
    Layout, end_of, folders_above, is_folder_marker, is_hidden, is_listed_in_order,
    is_out_of_reach, partition_like_folder, url_of,
};
use super::listing::Listing;
use super::totals::FileTotals;
use crate::metrics::budget::{Budget, Stop};
use crate::s3::{Depth, File, Page};
use crate::{Error, ErrorKind};

/// A listing in no order is sorted in memory, so its size is bounded.
const MAX_UNORDERED_FILES: usize = 30_000;

/// A file, and the folders that it counts for.
struct PlacedFile<'a> {
    path: &'a str,
    file: &'a File,
    folders: Vec<&'a str>,
}

impl MeasuredTable<'_> {
    /// The files under `prefix` that follow the path `after`. Only the last page can be empty.
    pub(super) async fn list_after(
        &self,
        prefix: &str,
        after: &str,
        budget: &mut Budget,
    ) -> Result<Page, Stop> {
        let prefix = url_of(prefix);
        let after = url_of(after).key;
        let is_ordered = is_listed_in_order(&prefix.bucket);
        let start = (is_ordered && after != prefix.key).then(|| after.clone());
        let mut pages = self.s3.list(&prefix, Depth::Recursive, start);
        let mut page = Page::default();
        while !page.is_last && (page.files.is_empty() || !is_ordered) {
            if page.files.len() >= MAX_UNORDERED_FILES {
                let cause = format!(
                    "it has over {MAX_UNORDERED_FILES} files in a directory bucket, which cannot be listed in parts"
                );
                return Err(Error::new(ErrorKind::Malformed, self.name, cause).into());
            }
            let next = budget.next_page(&mut pages).await?;
            (page.files).extend(next.files.into_iter().filter(|file| file.key > after));
            page.is_last = next.is_last;
        }
        page.files.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(page)
    }
}

impl Listing<'_> {
    /// Adds a page of the listing of `prefix`, and moves the position past it.
    pub(super) async fn add_page(&mut self, prefix: &str, page: Page) -> Result<(), Error> {
        let bucket = url_of(prefix).bucket;
        let path_of = |file: &File| format!("{bucket}/{}", file.key);
        let paths: Vec<_> = page.files.iter().map(path_of).collect();
        let paths: Vec<_> = paths.iter().map(String::as_str).collect();
        let last_path = paths.last().copied().unwrap_or_default().to_owned();
        let through = match page.is_last {
            true => last_path.max(end_of(prefix)),
            false => last_path,
        };
        let folders = &mut self.progress.folders;
        (folders.load_through(&through, &paths, &mut self.source)).await?;

        let files = paths.iter().zip(&page.files);
        let placed: Vec<_> = files
            .filter(|(_, file)| !is_folder_marker(file))
            .map(|(path, file)| PlacedFile {
                path,
                file,
                folders: self.folders_for(path),
            })
            .collect();
        let mut counts = HashMap::new();
        if self.subject.reads_footers {
            let countable: Vec<_> = placed
                .iter()
                .filter_map(|file| self.countable(file))
                .collect();
            // While catching up, the position has skipped folders whose counts must stay.
            let position = self.progress.folders.position.as_str();
            let after = match self.progress.is_catching_up {
                true => position.max(prefix),
                false => position,
            };
            self.budget.release_memory();
            let uncounted = &mut self.progress.uncounted_file;
            let state = &mut self.source.state;
            counts = (self.footers)
                .count(
                    self.subject,
                    state,
                    &countable,
                    (after, &through),
                    uncounted,
                )
                .await?;
        }
        for PlacedFile {
            path,
            file,
            folders,
        } in placed
        {
            for folder in folders {
                let Some(folder) = self.progress.folders.open.get_mut(folder) else {
                    continue;
                };
                if is_out_of_reach(file, self.subject.table) {
                    folder.totals.archived_files += 1;
                    continue;
                }
                let rows = match folder.registration.format {
                    _ if file.size == 0 => Ok(0),
                    None => Err(Reason::UncountedFormat),
                    Some(_) => counts.get(path).copied().unwrap_or(Err(Reason::FootersOff)),
                };
                let totals = FileTotals::of(file, rows);
                folder.totals.add(&totals);
                folder.oldest = folder.oldest.into_iter().chain(totals.newest).min();
                if folder.is_read() {
                    self.progress.last_file = Some((path.to_owned(), totals.digest));
                }
            }
        }
        (self.progress.folders.advance(through, &mut self.source)).await
    }

    /// The open folders that a file counts for. A folder that Glue does not list is opened here.
    fn folders_for<'p>(&mut self, path: &'p str) -> Vec<&'p str> {
        let open = &self.progress.folders.open;
        let is_read = |folder: &&str| open.get(*folder).is_some_and(Folder::is_read);
        let mut folders: Vec<_> = folders_above(path).filter(is_read).collect();
        if folders.is_empty()
            && let Some((folder, role)) = self.implied_folder(path)
        {
            let open = &mut self.progress.folders.open;
            if !open.contains_key(folder) {
                let registration = self.subject.implied_registration();
                open.insert(folder.to_owned(), Folder::new(role, registration));
            }
            folders.push(folder);
        }
        folders.retain(|folder| !is_hidden(&path[folder.len()..]));
        folders
    }

    /// The partition folder that a path lies in, going by its name alone.
    fn implied_folder<'p>(&self, path: &'p str) -> Option<(&'p str, Role)> {
        let root = self.root_to_list()?;
        let within = path.strip_prefix(root)?;
        let (folder, role) = match &self.subject.layout {
            Layout::Projected(projection) => projection.folder_of(within)?,
            _ => {
                let folder = partition_like_folder(self.subject.table, within)?;
                (folder, Role::Unregistered)
            }
        };
        Some((&path[..root.len() + folder.len()], role))
    }

    fn countable<'p>(&self, placed: &PlacedFile<'p>) -> Option<CountableFile<'p>> {
        let folder = self.progress.folders.open.get(*placed.folders.first()?)?;
        let has_rows = placed.file.size > 0 && !is_out_of_reach(placed.file, self.subject.table);
        Some(CountableFile {
            path: placed.path,
            file: placed.file,
            format: (folder.registration.format).filter(|_| folder.is_read() && has_rows)?,
        })
    }
}
