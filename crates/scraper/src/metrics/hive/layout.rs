//! Which of the files in S3 belong to a Hive table.
//!
//! A *path* here is `bucket/key`, so that the folders of several buckets sort in one order.

use athena_agent_model::Time;

use super::projection::Projection;
use crate::S3Url;
use crate::catalog::HiveTable;
use crate::s3::File;

pub(in crate::metrics) enum Layout {
    /// Every file under its location.
    Unpartitioned,
    /// The files under the locations of its partitions in Glue.
    Registered,
    /// The files under the folders that its partition projection generates.
    Projected(Box<Projection>),
}

impl Layout {
    /// The error says what is wrong with the table's projection.
    pub fn of(table: &HiveTable, now: Time) -> Result<Self, String> {
        Ok(match &table.projection {
            _ if table.keys.is_empty() => Self::Unpartitioned,
            None => Self::Registered,
            Some(properties) => Self::Projected(Projection::read(table, properties, now)?.into()),
        })
    }

    /// The folder that holds its files. Only registered partitions can lie elsewhere.
    pub fn root<'a>(&'a self, table: &'a HiveTable) -> Option<&'a S3Url> {
        match self {
            Self::Projected(projection) => Some(&projection.root),
            _ => table.location.as_ref(),
        }
    }
}

/// Directory buckets (S3 Express One Zone) list in no order, and cannot start after a key.
pub(in crate::metrics) fn is_listed_in_order(bucket: &str) -> bool {
    !bucket.ends_with("--x-s3")
}

pub(super) fn path_of(url: &S3Url) -> String {
    format!("{}/{}", url.bucket, url.key)
}

pub(super) fn url_of(path: &str) -> S3Url {
    let (bucket, key) = path.split_once('/').unwrap_or((path, ""));
    S3Url {
        bucket: bucket.to_owned(),
        key: key.to_owned(),
    }
}

/// A path that sorts after all that `folder` holds, and before what follows it.
pub(super) fn end_of(folder: &str) -> String {
    format!("{folder}{}", char::MAX)
}

/// The folders that hold `path`, from its bucket down.
pub(super) fn folders_above(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(slash, _)| &path[..=slash])
}

/// Whether Athena skips what is at this path within a table's or partition's folder.
pub(super) fn is_hidden(within: &str) -> bool {
    within.split('/').any(|name| name.starts_with(['_', '.']))
}

/// Whether it only stands for a folder, as the console and Hadoop make them.
pub(super) fn is_folder_marker(file: &File) -> bool {
    file.key.ends_with('/') || file.key.ends_with("_$folder$")
}

/// Whether Athena passes over it because it is in Glacier.
pub(super) fn is_out_of_reach(file: &File, table: &HiveTable) -> bool {
    file.is_archived && !(file.is_restored && table.reads_restored_files)
}

/// Escapes a partition's value as Hive does in a folder's name.
pub(super) fn escape(value: &str) -> String {
    let mut escaped = String::with_capacity(value.len());
    for c in value.chars() {
        if c.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(c) {
            escaped.push_str(&format!("%{:02X}", u32::from(c)));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// The folder that a partition has by default, such as `dt=2026-03-01/`.
pub(super) fn usual_folder(table: &HiveTable, values: &[String]) -> String {
    let levels = table.keys.iter().zip(values);
    (levels.map(|((key, _), value)| format!("{}={}/", escape(key), escape(value)))).collect()
}

/// The start of `within` that is named like a partition of the table, if it has one.
pub(super) fn partition_like_folder<'a>(table: &HiveTable, within: &'a str) -> Option<&'a str> {
    let mut names = within.split_inclusive('/');
    let mut length = 0;
    for (key, _) in &table.keys {
        let name = names.next().filter(|name| name.ends_with('/'))?;
        (name.split_once('=')).filter(|(stated, _)| stated.eq_ignore_ascii_case(key))?;
        length += name.len();
    }
    within.get(..length)
}
