//! The account's buckets and objects.

use bytes::Bytes;
use chrono::{DateTime, Utc};

use super::{Lake, hash};

/// Where S3 keeps an object, and so whether it can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StorageClass {
    /// `STANDARD`.
    Standard,
    /// `GLACIER_IR`, which is read like any other object.
    GlacierInstantRetrieval,
    /// `GLACIER`, which cannot be read.
    Glacier,
    /// `GLACIER`, with a restore that has not finished.
    GlacierRestoring,
    /// `GLACIER`, with a restored copy that can be read.
    GlacierRestored,
    /// `DEEP_ARCHIVE`, which cannot be read.
    DeepArchive,
    /// An archive tier of `INTELLIGENT_TIERING`. It cannot be read, and a listing does not show that.
    IntelligentTieringArchive,
}

impl StorageClass {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Standard => "STANDARD",
            Self::GlacierInstantRetrieval => "GLACIER_IR",
            Self::Glacier | Self::GlacierRestoring | Self::GlacierRestored => "GLACIER",
            Self::DeepArchive => "DEEP_ARCHIVE",
            Self::IntelligentTieringArchive => "INTELLIGENT_TIERING",
        }
    }

    pub(crate) fn is_readable(self) -> bool {
        matches!(
            self,
            Self::Standard | Self::GlacierInstantRetrieval | Self::GlacierRestored
        )
    }
}

#[derive(Clone, Default)]
pub(crate) struct Bucket {
    /// Without one, it answers in every region.
    pub region: Option<String>,
    pub is_requester_pays: bool,
}

#[derive(Clone)]
pub(crate) struct Object {
    /// A data file has none.
    pub body: Option<Bytes>,
    pub size: u64,
    pub modified: DateTime<Utc>,
    pub etag: u64,
    pub class: StorageClass,
}

impl Lake {
    /// Writes a readable object at `s3://bucket/key`.
    pub fn put_object(&mut self, url: &str, body: Bytes, modified: DateTime<Utc>) {
        let object = Object {
            size: body.len() as u64,
            etag: hash(&body),
            body: Some(body),
            modified,
            class: StorageClass::Standard,
        };
        self.objects.insert(object_path(url).into(), object);
    }

    /// Writes an object that is listed but denied to readers, since the agent must never open data.
    pub fn put_data_file(&mut self, url: &str, size: u64, modified: DateTime<Utc>) {
        let object = Object {
            body: None,
            size,
            modified,
            class: StorageClass::Standard,
            etag: hash(&(size, modified)),
        };
        self.objects.insert(object_path(url).into(), object);
    }

    /// The body of a readable object.
    pub fn object(&self, url: &str) -> Option<Bytes> {
        self.objects.get(object_path(url))?.body.clone()
    }

    /// The URL of every object that starts with `prefix`, in order.
    pub fn object_urls(&self, prefix: &str) -> Vec<String> {
        let prefix = object_path(prefix);
        let paths = self
            .objects
            .range(prefix.to_owned()..)
            .map(|(path, _)| path);
        let paths = paths.take_while(|path| path.starts_with(prefix));
        paths.map(|path| format!("s3://{path}")).collect()
    }

    /// Removes an object, if it exists.
    pub fn delete_object(&mut self, url: &str) {
        self.objects.remove(object_path(url));
    }

    /// Redirects requests signed for any other region. Other buckets answer in every region.
    pub fn set_bucket_region(&mut self, bucket: &str, region: &str) {
        self.buckets.entry(bucket.into()).or_default().region = Some(region.into());
    }

    /// Denies every request to the bucket that does not agree to pay for itself.
    pub fn set_requester_pays(&mut self, bucket: &str) {
        self.buckets
            .entry(bucket.into())
            .or_default()
            .is_requester_pays = true;
    }

    /// Moves an object, if it exists, to a storage class. Its ETag and its time stay.
    pub fn set_storage_class(&mut self, url: &str, class: StorageClass) {
        if let Some(object) = self.objects.get_mut(object_path(url)) {
            object.class = class;
        }
    }
}

fn object_path(url: &str) -> &str {
    url.strip_prefix("s3://").unwrap_or(url)
}
