//! Listing the objects under a prefix.

use athena_agent_model::Time;
use aws_sdk_s3::Client;
use aws_sdk_s3::types::{Object, ObjectStorageClass, OptionalObjectAttributes};
use futures::stream::{BoxStream, StreamExt};

use super::{S3, S3Url};
use crate::{Error, Operation, aws};

#[derive(Debug, Clone)]
pub(crate) struct File {
    pub key: String,
    pub size: u64,
    pub modified: Time,
    /// As S3 spells it, with its quotes.
    pub etag: Option<String>,
    /// Whether its storage class is Glacier or Deep Archive, restored or not.
    pub is_archived: bool,
    /// Whether a restored copy can be read. Always false without [`S3::with_restore_status`].
    pub is_restored: bool,
}

#[derive(Default)]
pub(crate) struct Page {
    pub files: Vec<File>,
    /// Whole prefixes, each ending in `/`.
    pub folders: Vec<String>,
    pub is_last: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Depth {
    OneLevel,
    Recursive,
}

impl S3 {
    /// The same S3, with listings that ask whether each archived file is restored.
    pub fn with_restore_status(&self) -> Self {
        Self {
            lists_restore_status: true,
            ..self.clone()
        }
    }

    /// Lists keys that start with `prefix` and sort after the whole key `after`.
    pub fn list(
        &self,
        prefix: &S3Url,
        depth: Depth,
        after: Option<String>,
    ) -> BoxStream<'static, Result<Page, Error>> {
        let s3 = self.clone();
        let prefix = prefix.clone();
        let object = prefix.bucket_url();
        let fetch = move |token: Option<String>| {
            let s3 = s3.clone();
            let prefix = prefix.clone();
            let after = after.clone();
            async move { s3.list_page(&prefix, depth, after, token).await }
        };
        aws::pages(object, fetch).boxed()
    }

    /// Gives a page, and the token of the next.
    async fn list_page(
        &self,
        prefix: &S3Url,
        depth: Depth,
        after: Option<String>,
        token: Option<String>,
    ) -> Result<(Page, Option<String>), Error> {
        let attributes = || vec![OptionalObjectAttributes::RestoreStatus];
        let send = |client: Client| {
            client
                .list_objects_v2()
                .bucket(&prefix.bucket)
                .prefix(&prefix.key)
                .set_delimiter((depth == Depth::OneLevel).then(|| "/".to_owned()))
                .set_start_after(after.clone())
                .set_continuation_token(token.clone())
                .set_optional_object_attributes(self.lists_restore_status.then(attributes))
                .set_request_payer(self.request_payer())
                .send()
        };
        let reply = self.read(Operation::ListObjectsV2, prefix, send).await?;
        let objects = reply.contents.into_iter().flatten();
        let folders = reply.common_prefixes.into_iter().flatten();
        let page = Page {
            files: objects.filter_map(file).collect(),
            folders: folders.filter_map(|folder| folder.prefix).collect(),
            is_last: reply.next_continuation_token.is_none(),
        };
        Ok((page, reply.next_continuation_token))
    }
}

fn file(object: Object) -> Option<File> {
    Some(File {
        is_archived: matches!(
            object.storage_class,
            Some(ObjectStorageClass::Glacier | ObjectStorageClass::DeepArchive)
        ),
        is_restored: object.restore_status.is_some_and(|status| {
            status.is_restore_in_progress != Some(true) && status.restore_expiry_date.is_some()
        }),
        size: object.size?.try_into().ok()?,
        modified: aws::time(object.last_modified?)?,
        etag: object.e_tag,
        key: object.key?,
    })
}
