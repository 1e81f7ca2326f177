//! Runs the blocking readers of Iceberg, Delta and Hudi metadata against S3.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use athena_agent_formats::{self as formats, Allowance, RangeReader, Storage, StoredFile};
use athena_agent_model::TableName;
use aws_sdk_s3::primitives::ByteStream;
use bytes::{Buf, Bytes};
use futures::TryStreamExt;
use itertools::Itertools;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::s3::{Depth, File, S3};
use crate::{Error, ErrorKind, S3Url, Scraper};

/// The memory that a read starts with, which is enough for most tables. Each reader thread has
/// reserved at least this, so the process's budget also bounds the threads: 32 in 96 MiB.
const FIRST_ALLOWANCE: usize = 3 << 20;
/// The least that a read starts again with. It holds the buffers for a large checkpoint's columns.
const SECOND_ALLOWANCE: usize = 24 << 20;
/// How the name of every bucket of S3 Tables ends.
const TABLE_BUCKET_SUFFIX: &str = "--table-s3";

impl Scraper {
    /// Runs `read` on a thread of its own, which stops soon after this future is dropped.
    ///
    /// A read that outgrows its memory gives it back, waits for more and starts again. Waiting for
    /// more while holding some could deadlock.
    pub(crate) async fn read_metadata<T: Send + 'static>(
        &self,
        table: &TableName,
        read: impl Fn(&dyn Storage) -> Result<T, formats::Error> + Send + Sync + 'static,
    ) -> Result<T, Error> {
        let read = Arc::new(read);
        let mut bytes = FIRST_ALLOWANCE;
        loop {
            match self.read_within(table, bytes, read.clone()).await? {
                Ok(value) => return Ok(value),
                Err(formats::Error::NeedsMemory { needed, .. }) if bytes < Allowance::MAX_BYTES => {
                    bytes = needed
                        .saturating_mul(3)
                        .clamp(SECOND_ALLOWANCE, Allowance::MAX_BYTES);
                }
                Err(error) => return Err(table_error(table, error)),
            }
        }
    }

    async fn read_within<T: Send + 'static>(
        &self,
        table: &TableName,
        bytes: usize,
        read: Arc<impl Fn(&dyn Storage) -> Result<T, formats::Error> + Send + Sync + 'static>,
    ) -> Result<Result<T, formats::Error>, Error> {
        let reservation = self.shared().memory.reserve(bytes as u64).await;
        let storage = BlockingS3 {
            s3: self.0.s3.clone(),
            runtime: Handle::current(),
            cancellation: CancellationToken::new(),
            allowance: Allowance::new(bytes),
        };
        let _cancel_on_drop = CancelOnDrop(storage.cancellation.clone(), storage.allowance.clone());
        let span = tracing::Span::current();
        let thread = tokio::task::spawn_blocking(move || {
            let _reservation = reservation;
            span.in_scope(|| read(&storage))
        });
        match tokio::time::timeout(self.settings().table_timeout, thread).await {
            Ok(Ok(outcome)) => Ok(outcome),
            Ok(Err(_)) => Err(Error::new(
                ErrorKind::Malformed,
                table,
                "its metadata could not be parsed",
            )),
            Err(_) => Err(Error::new(
                ErrorKind::Unavailable,
                table,
                "reading its metadata took too long",
            )),
        }
    }
}

fn table_error(table: &TableName, error: formats::Error) -> Error {
    let formats::Error::Storage(error) = error else {
        return Error::new(ErrorKind::Malformed, table, error);
    };
    let error = match error.downcast::<Error>() {
        Ok(error) => error,
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return Error::new(ErrorKind::NotFound, table, error);
        }
        Err(error) => return Error::new(ErrorKind::Malformed, table, error),
    };
    match error.kind() {
        ErrorKind::Denied if error.object().ends_with(TABLE_BUCKET_SUFFIX) => {
            let cause =
                "denied: grant `s3tables:GetTableData`, or set `athena.use_iceberg_metrics_scan`";
            Error::new(ErrorKind::Denied, table, cause)
        }
        // It names the bucket, so that all the tables there share one warning.
        ErrorKind::Denied => error,
        ErrorKind::Conflict => Error::new(
            ErrorKind::Unavailable,
            table,
            "its metadata was replaced during the read",
        ),
        kind => Error::new(
            kind,
            table,
            format_args!("its metadata is unreadable: {error}"),
        ),
    }
}

/// Stops a reader thread, whether it is waiting for S3 or decoding.
struct CancelOnDrop(CancellationToken, Allowance);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
        self.1.cancel();
    }
}

#[derive(Clone)]
struct BlockingS3 {
    s3: S3,
    runtime: Handle,
    cancellation: CancellationToken,
    allowance: Allowance,
}

impl BlockingS3 {
    fn wait<T>(&self, call: impl Future<Output = Result<T, Error>>) -> io::Result<T> {
        let outcome = self
            .runtime
            .block_on(self.cancellation.run_until_cancelled(call));
        outcome.ok_or(io::ErrorKind::TimedOut)?.map_err(|error| {
            let kind = match error.kind() {
                ErrorKind::NotFound => io::ErrorKind::NotFound,
                ErrorKind::Denied => io::ErrorKind::PermissionDenied,
                kind if kind.is_transient() => io::ErrorKind::TimedOut,
                _ => io::ErrorKind::Other,
            };
            io::Error::new(kind, error)
        })
    }
}

fn parse_url(url: &str) -> io::Result<S3Url> {
    S3Url::parse(url).ok_or_else(|| io::Error::other("its metadata is not in S3"))
}

impl Storage for BlockingS3 {
    fn open(&self, url: &str, etag: Option<&str>) -> io::Result<Box<dyn Read + '_>> {
        let url = parse_url(url)?;
        let (body, _) = self.wait(self.s3.get(&url, etag))?;
        Ok(Box::new(Download {
            storage: self,
            url,
            body,
            chunk: Bytes::new(),
        }))
    }

    fn open_ranges(&self, url: &str, etag: Option<&str>) -> io::Result<RangeReader> {
        let storage = self.clone();
        let url = parse_url(url)?;
        let etag = etag.map(str::to_owned);
        Ok(Box::new(move |range: Range<u64>| {
            let part = storage.wait(storage.s3.get_range(&url, range, etag.as_deref()))?;
            Ok(part.bytes)
        }))
    }

    /// Reads one byte, since the reply to a `HEAD` does not say why it failed.
    fn stat(&self, url: &str) -> io::Result<StoredFile> {
        let part = self.wait(self.s3.get_range(&parse_url(url)?, 0..1, None))?;
        Ok(StoredFile {
            name: url.rsplit('/').next().unwrap_or_default().to_owned(),
            size: part.object_size,
            modified: part
                .modified
                .ok_or_else(|| io::Error::other("S3 gave no time for a file"))?,
            etag: part.etag,
        })
    }

    fn list<'a>(
        &'a self,
        folder: &str,
        after: &str,
    ) -> Box<dyn Iterator<Item = io::Result<StoredFile>> + 'a> {
        let folder = match parse_url(folder) {
            Ok(folder) => folder,
            Err(error) => return Box::new([Err(error)].into_iter()),
        };
        let after = (!after.is_empty()).then(|| folder.join(after).key);
        let mut pages = self.s3.list(&folder, Depth::OneLevel, after);
        let pages = std::iter::from_fn(move || self.wait(pages.try_next()).transpose());
        let stored = move |file: File| {
            Some(StoredFile {
                name: file.key.strip_prefix(&folder.key)?.to_owned(),
                size: file.size,
                modified: file.modified,
                etag: file.etag,
            })
        };
        Box::new(
            pages
                .map_ok(|page| page.files)
                .flatten_ok()
                .filter_map_ok(stored),
        )
    }

    fn allowance(&self) -> &Allowance {
        &self.allowance
    }
}

struct Download<'a> {
    storage: &'a BlockingS3,
    url: S3Url,
    body: ByteStream,
    chunk: Bytes,
}

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            let next = self.storage.s3.next_chunk(&mut self.body, &self.url);
            match self.storage.wait(next)? {
                Some(chunk) => self.chunk = chunk,
                None => return Ok(0),
            }
        }
        (&mut self.chunk).reader().read(buffer)
    }
}
