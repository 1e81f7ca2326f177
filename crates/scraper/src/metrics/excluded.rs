//! Where the tables out of scope keep their files, so that no wider listing passes over them.

use std::collections::HashSet;

use aws_sdk_glue::types::Table;
use parking_lot::Mutex;

use super::digest;
use crate::S3Url;

/// About 4 MiB. Past this, every prefix is taken to hold an excluded table.
const MAX_DIGESTS: usize = 200_000;

/// Holds only digests of the locations, which bounds its size and keeps the names out of memory.
#[derive(Default)]
pub(crate) struct ExcludedLocations(Mutex<Digests>);

#[derive(Default)]
struct Digests {
    locations: HashSet<u64>,
    /// The folders above those locations.
    ancestors: HashSet<u64>,
}

impl Digests {
    fn is_full(&self) -> bool {
        self.locations.len() + self.ancestors.len() >= MAX_DIGESTS
    }
}

impl ExcludedLocations {
    /// Records each place that the table's entry names for its files.
    pub fn record(&self, table: &Table) {
        let descriptor = table.storage_descriptor();
        let spark_path = descriptor.and_then(|found| found.serde_info()?.parameters()?.get("path"));
        let parameter = |key: &str| table.parameters()?.get(key);
        let urls = [
            descriptor.and_then(|found| found.location.as_ref()),
            spark_path,
            parameter("metadata_location"),
            parameter("storage.location.template"),
        ];
        let mut digests = self.0.lock();
        for url in urls.into_iter().flatten() {
            let fixed_part = url.split_once("${").map_or(url.as_str(), |(start, _)| {
                start.trim_end_matches(|c| c != '/')
            });
            let Some(folder) = S3Url::parse(fixed_part).filter(|_| !digests.is_full()) else {
                continue;
            };
            let mut folders: Vec<_> = folders_down_to(&folder.into_folder()).collect();
            digests.locations.extend(folders.pop());
            digests.ancestors.extend(folders);
        }
    }

    /// Whether listing this folder could show a file of an excluded table.
    pub(super) fn overlap(&self, folder: &S3Url) -> bool {
        let digests = self.0.lock();
        let folders: Vec<_> = folders_down_to(folder).collect();
        digests.is_full()
            || (folders.last()).is_some_and(|own| digests.ancestors.contains(own))
            || folders.iter().any(|each| digests.locations.contains(each))
    }
}

/// The digests of the bucket, of each folder on the way, and of `folder` itself.
fn folders_down_to(folder: &S3Url) -> impl Iterator<Item = u64> {
    let ends = folder.key.match_indices('/').map(|(slash, _)| slash + 1);
    (std::iter::once(0).chain(ends)).map(|end| digest(&(&folder.bucket, &folder.key[..end])))
}
