//! An ingestion request, compressed and framed for gRPC.
//!
//! tonic would copy a message twice and compress it slowly, on an async thread, at each try. Here a
//! message is compressed as it is written, so a large one is never in memory at its full size.

use std::io::{self, BufWriter, Write};

use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use prost::bytes::Bytes;

use super::error::{Error, Kind};

/// gRPC's usual limit, which counts the uncompressed message.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;
/// A gRPC frame starts with a compression flag and a 32-bit length.
const FRAME_HEADER_BYTES: usize = 5;
/// An object list below this is too small to have been refused for its size.
const MIN_SPLIT_LIST_BYTES: usize = 256 << 10;

/// The methods of the ingestion service.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Method {
    Objects,
    Definitions,
    Schemas,
    Metrics,
    Constraints,
    QueryLogs,
    TaskResults,
    Lineage,
}

impl Method {
    pub fn path(self) -> &'static str {
        match self {
            Self::Objects => "/synq.ingest.dwh.v1.DwhService/IngestObjectInformation",
            Self::Definitions => "/synq.ingest.dwh.v1.DwhService/IngestSqlDefinitions",
            Self::Schemas => "/synq.ingest.dwh.v1.DwhService/IngestSchemas",
            Self::Metrics => "/synq.ingest.dwh.v1.DwhService/IngestObjectMetrics",
            Self::Constraints => "/synq.ingest.dwh.v1.DwhService/IngestTableConstraints",
            Self::QueryLogs => "/synq.ingest.dwh.v1.DwhService/IngestQueryLogs",
            Self::TaskResults => "/synq.ingest.dwh.v1.DwhService/IngestTaskResults",
            Self::Lineage => "/synq.ingest.dwh.v1.DwhService/IngestLineage",
        }
    }

    pub fn name(self) -> &'static str {
        self.path().rsplit('/').next().unwrap_or_default()
    }
}

/// One encoded request. Clones share its bytes.
#[derive(Clone)]
pub(crate) struct Request {
    pub method: Method,
    pub records: usize,
    /// The size of the message before compression.
    pub size: usize,
    pub gzip_frame: Bytes,
}

impl Request {
    /// Joins an envelope and encoded records, off the async threads.
    pub async fn new(
        method: Method,
        envelope: Vec<u8>,
        records: Vec<Bytes>,
    ) -> Result<Self, Error> {
        run_blocking(move || {
            let mut builder = RequestBuilder::new(method, &envelope);
            records.iter().for_each(|record| builder.push(record));
            builder.finish()
        })
        .await
    }

    /// The uncompressed frame, for a backend that takes no gzip.
    pub async fn plain_frame(&self) -> Result<Bytes, Error> {
        let request = self.clone();
        run_blocking(move || {
            let mut frame = Vec::with_capacity(FRAME_HEADER_BYTES + request.size);
            frame.resize(FRAME_HEADER_BYTES, 0);
            let mut message = GzDecoder::new(&request.gzip_frame[FRAME_HEADER_BYTES..]);
            io::copy(&mut message, &mut frame).expect("the builder wrote valid gzip");
            with_header(frame, false)
        })
        .await
    }

    /// The protobuf message.
    pub async fn message(&self) -> Result<Bytes, Error> {
        Ok(self.plain_frame().await?.slice(FRAME_HEADER_BYTES..))
    }

    /// Whether to split it if it is refused as "exhausted", in case the cause is its size.
    ///
    /// A small object list waits instead, since a crash between its parts would leave half a list.
    pub fn is_worth_splitting(&self) -> bool {
        self.records > 1 && (self.method != Method::Objects || self.size > MIN_SPLIT_LIST_BYTES)
    }
}

/// Builds a request record by record.
///
/// Protobuf messages merge when their bytes are joined. So each record is encoded as a request that
/// holds nothing else, and a whole request is an envelope followed by its records.
pub(super) struct RequestBuilder {
    method: Method,
    records: usize,
    size: usize,
    gzip: BufWriter<GzEncoder<Vec<u8>>>,
}

impl RequestBuilder {
    pub fn new(method: Method, envelope: &[u8]) -> Self {
        let gzip = GzEncoder::new(vec![0; FRAME_HEADER_BYTES], Compression::fast());
        let mut builder = Self {
            method,
            records: 0,
            size: 0,
            gzip: BufWriter::with_capacity(64 << 10, gzip),
        };
        builder.write(envelope);
        builder
    }

    pub fn push(&mut self, record: &[u8]) {
        self.records += 1;
        self.write(record);
    }

    /// The size of the message so far, before compression.
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn finish(self) -> Request {
        let gzip = self.gzip.into_inner().map_err(io::Error::from);
        let frame = gzip
            .and_then(GzEncoder::finish)
            .expect("a Vec takes every write");
        Request {
            method: self.method,
            records: self.records,
            size: self.size,
            gzip_frame: with_header(frame, true),
        }
    }

    fn write(&mut self, bytes: &[u8]) {
        self.size += bytes.len();
        self.gzip.write_all(bytes).expect("a Vec takes every write");
    }
}

/// Fills in the header, for which `frame` has room at its start.
fn with_header(mut frame: Vec<u8>, is_compressed: bool) -> Bytes {
    let length = (frame.len() - FRAME_HEADER_BYTES) as u32;
    frame[0] = is_compressed.into();
    frame[1..FRAME_HEADER_BYTES].copy_from_slice(&length.to_be_bytes());
    frame.into()
}

/// Runs work that would stall an async thread.
pub(super) async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    let done = tokio::task::spawn_blocking(work).await;
    // A panic's message could quote a record, so it is not kept as the source.
    done.map_err(|_| {
        Error::new(
            Kind::Permanent,
            "an internal error while encoding a request",
        )
    })
}
