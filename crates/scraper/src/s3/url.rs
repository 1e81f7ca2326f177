//! Addresses in S3.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A bucket, and a key or prefix in it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct S3Url {
    /// The bucket.
    pub bucket: String,
    /// The key, without a leading slash.
    pub key: String,
}

impl S3Url {
    /// Reads `s3://bucket/key`, and Hadoop's `s3a` and `s3n` forms.
    pub fn parse(url: &str) -> Option<Self> {
        let (scheme, rest) = url.trim_start().split_once("://")?;
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        let is_s3 = ["s3", "s3a", "s3n"]
            .iter()
            .any(|known| scheme.eq_ignore_ascii_case(known));
        let is_bucket = !bucket.is_empty() && !bucket.contains([':', '@']);
        (is_s3 && is_bucket).then(|| Self {
            bucket: bucket.to_owned(),
            key: key.to_owned(),
        })
    }

    /// The same place as a prefix that matches no sibling: `a/b` becomes `a/b/`.
    pub fn into_folder(mut self) -> Self {
        if !self.key.is_empty() && !self.key.ends_with('/') {
            self.key.push('/');
        }
        self
    }

    /// The key with `suffix` appended.
    pub fn join(&self, suffix: &str) -> Self {
        Self {
            bucket: self.bucket.clone(),
            key: format!("{}{suffix}", self.key),
        }
    }

    /// What errors name in place of the whole URL, since keys hold partition values, which are data.
    pub(crate) fn bucket_url(&self) -> String {
        format!("s3://{}", self.bucket)
    }
}

impl fmt::Display for S3Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "s3://{}/{}", self.bucket, self.key)
    }
}
