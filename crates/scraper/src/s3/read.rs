//! Reading an object, as a stream or by range.

use std::ops::Range;
use std::time::Duration;

use athena_agent_model::Time;
use aws_sdk_s3::Client;
use aws_sdk_s3::operation::get_object::builders::GetObjectFluentBuilder;
use aws_sdk_s3::operation::get_object::{GetObjectError, GetObjectOutput};
use aws_sdk_s3::primitives::ByteStream;
use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_runtime_api::client::result::{ConnectorError, SdkError};
use bytes::Bytes;

use super::{S3, S3Url};
use crate::{Error, ErrorKind, Operation, aws};

type Failure = SdkError<GetObjectError, HttpResponse>;

/// Which bytes of an object to read. A range that reaches past the object is cut to fit.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum ByteRange {
    /// These offsets. It must hold at least one byte of the object.
    Span(Range<u64>),
    /// The last so many bytes.
    Suffix(u64),
}

/// What [`S3::get_range`] read.
#[derive(Debug)]
pub(crate) struct ObjectPart {
    pub bytes: Bytes,
    /// The size of the whole object.
    pub object_size: u64,
    pub etag: Option<String>,
    pub modified: Option<Time>,
}

impl From<Range<u64>> for ByteRange {
    fn from(span: Range<u64>) -> Self {
        Self::Span(span)
    }
}

impl ByteRange {
    fn header(&self) -> String {
        match self {
            Self::Span(span) => format!("bytes={}-{}", span.start, span.end.saturating_sub(1)),
            Self::Suffix(length) => format!("bytes=-{length}"),
        }
    }

    /// The offsets that it covers in an object of this size.
    fn within(&self, size: u64) -> Range<u64> {
        match self {
            Self::Span(span) => span.start..span.end.min(size),
            Self::Suffix(length) => size.saturating_sub(*length)..size,
        }
    }
}

impl S3 {
    /// Opens an object, and gives its ETag. If that is not `if_match`, the error is a [`ErrorKind::Conflict`].
    pub async fn get(
        &self,
        url: &S3Url,
        if_match: Option<&str>,
    ) -> Result<(ByteStream, Option<String>), Error> {
        let send = |client: Client| {
            let request = self.get_object(&client, url);
            request.set_if_match(if_match.map(str::to_owned)).send()
        };
        let reply = self.read(Operation::GetObject, url, send).await?;
        Ok((reply.body, reply.e_tag))
    }

    pub async fn next_chunk(
        &self,
        body: &mut ByteStream,
        url: &S3Url,
    ) -> Result<Option<Bytes>, Error> {
        let chunk = tokio::time::timeout(self.timeout, body.try_next()).await;
        chunk.ok().and_then(Result::ok).ok_or_else(|| {
            let bucket = url.bucket_url();
            Error::new(ErrorKind::Unavailable, bucket, "a download broke off")
        })
    }

    /// Reads a part of an object into memory, which the caller should have reserved.
    ///
    /// If the object's ETag is not `if_match`, the error is a [`ErrorKind::Conflict`]. A download that
    /// breaks off is tried again.
    pub async fn get_range(
        &self,
        url: &S3Url,
        range: impl Into<ByteRange>,
        if_match: Option<&str>,
    ) -> Result<ObjectPart, Error> {
        let range = range.into();
        let send = |client: Client| {
            let request = self.get_object(&client, url).range(range.header());
            let request = request.set_if_match(if_match.map(str::to_owned));
            fetch_part(request, range.clone(), self.timeout)
        };
        let part = self.read(Operation::GetObject, url, send).await?;
        part.ok_or_else(|| {
            let bucket = url.bucket_url();
            let cause = "the endpoint sent other bytes than the range that was asked for";
            Error::new(ErrorKind::Malformed, bucket, cause)
        })
    }

    fn get_object(&self, client: &Client, url: &S3Url) -> GetObjectFluentBuilder {
        client
            .get_object()
            .bucket(&url.bucket)
            .key(&url.key)
            .set_request_payer(self.request_payer())
    }
}

/// Gives `None` if the reply holds other bytes than `range`.
async fn fetch_part(
    request: GetObjectFluentBuilder,
    range: ByteRange,
    timeout: Duration,
) -> Result<Option<ObjectPart>, Failure> {
    let reply = request.send().await?;
    let part = announced_part(&reply).filter(|(offsets, size)| *offsets == range.within(*size));
    let Some((offsets, object_size)) = part else {
        return Ok(None);
    };
    Ok(Some(ObjectPart {
        bytes: download(reply.body, offsets.end - offsets.start, timeout).await?,
        object_size,
        etag: reply.e_tag,
        modified: reply.last_modified.and_then(aws::time),
    }))
}

/// Reads a body of a known length. It fails as a call does, so that the call is tried again.
async fn download(mut body: ByteStream, length: u64, timeout: Duration) -> Result<Bytes, Failure> {
    let broken = |cause| SdkError::dispatch_failure(ConnectorError::io(cause));
    let length = usize::try_from(length).map_err(SdkError::construction_failure)?;
    let mut bytes = Vec::with_capacity(length);
    while bytes.len() <= length {
        let chunk = tokio::time::timeout(timeout, body.try_next()).await;
        match chunk.map_err(SdkError::timeout_error)? {
            Ok(Some(chunk)) => bytes.extend_from_slice(&chunk),
            Ok(None) if bytes.len() == length => return Ok(bytes.into()),
            Ok(None) => break,
            Err(error) => return Err(broken(error.into())),
        }
    }
    Err(broken("the download is not of its stated length".into()))
}

/// The offsets that a reply says it holds, and the size of the whole object.
fn announced_part(reply: &GetObjectOutput) -> Option<(Range<u64>, u64)> {
    let Some(header) = &reply.content_range else {
        let size = reply.content_length?.try_into().ok()?;
        return Some((0..size, size));
    };
    let (span, size) = header.strip_prefix("bytes ")?.split_once('/')?;
    let (first, last) = span.split_once('-')?;
    let first = first.parse().ok()?;
    let end = last.parse::<u64>().ok()?.checked_add(1)?;
    (first < end).then_some((first..end, size.parse().ok()?))
}
