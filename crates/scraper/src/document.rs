//! A small S3 object that is written only if nobody else has written it.

use aws_sdk_s3::Client;
use bytes::Bytes;

use crate::s3::S3;
use crate::{Error, ErrorKind, Operation, S3Url};

const MAX_BYTES: usize = 64 << 20;

/// One object in S3, read whole and written conditionally.
pub struct Document {
    s3: S3,
    url: S3Url,
}

/// The ETag of a [`Document`] as it was read or written.
pub type Version = String;

impl Document {
    pub(crate) fn new(s3: S3, url: S3Url) -> Self {
        Self { s3, url }
    }

    /// Where it is.
    pub fn url(&self) -> &S3Url {
        &self.url
    }

    /// Its content, or `None` if it does not exist.
    pub async fn read(&self) -> Result<Option<(Vec<u8>, Version)>, Error> {
        let (mut body, version) = match self.s3.get(&self.url, None).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let mut content = Vec::new();
        while let Some(chunk) = self.s3.next_chunk(&mut body, &self.url).await? {
            content.extend_from_slice(&chunk);
            if content.len() > MAX_BYTES {
                return Err(Error::new(
                    ErrorKind::Malformed,
                    &self.url,
                    "larger than 64 MiB",
                ));
            }
        }
        Ok(Some((content, version.unwrap_or_default())))
    }

    /// Writes it if it is still at `expected`, where `None` means absent. Gives `None` if it is not.
    pub async fn replace(
        &self,
        content: &[u8],
        expected: Option<&str>,
    ) -> Result<Option<Version>, Error> {
        let content = Bytes::copy_from_slice(content);
        match self.put(content, "application/json", expected).await {
            Err(error) if error.kind() == ErrorKind::NotFound && expected.is_some() => Ok(None),
            written => written,
        }
    }

    /// As [`Self::replace`], for content of any type. An object that has gone is an error.
    pub async fn put(
        &self,
        content: Bytes,
        content_type: &str,
        expected: Option<&str>,
    ) -> Result<Option<Version>, Error> {
        let send = |client: Client| {
            client
                .put_object()
                .bucket(&self.url.bucket)
                .key(&self.url.key)
                .body(content.clone().into())
                .content_type(content_type)
                .set_if_match(expected.map(str::to_owned))
                .set_if_none_match(expected.is_none().then(|| "*".to_owned()))
                .send()
        };
        match self.s3.call(Operation::PutObject, &self.url, send).await {
            Ok(reply) => Ok(Some(reply.e_tag.unwrap_or_default())),
            Err(error) if error.kind() == ErrorKind::Conflict => Ok(None),
            Err(error) => Err(error),
        }
    }
}
