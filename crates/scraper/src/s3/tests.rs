//! Listing and reading through the real SDK, against the sandbox.

use std::time::Duration;

use athena_agent_formats::footer::FileFormat;
use athena_agent_sandbox::{Aws, AwsFault, Lake, StorageClass, orc_file, parquet_file};
use bytes::Bytes;
use chrono::Utc;
use futures::TryStreamExt;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::{ByteRange, Depth, File, S3, S3Url};
use crate::{ErrorKind, Scraper, Settings, Shared};

const FILE: &str = "s3://lake/customer=private/a";

async fn connect(settings: Settings) -> S3 {
    Scraper::new(settings, Shared::default()).await.0.s3.clone()
}

async fn start_with(body: Bytes) -> (Aws, S3) {
    let aws = Aws::start(Lake::empty()).await.unwrap();
    aws.lake().put_object(FILE, body, Utc::now());
    let s3 = connect(Settings::for_simulator(aws.url())).await;
    (aws, s3)
}

fn url(text: &str) -> S3Url {
    S3Url::parse(text).unwrap()
}

async fn listed(s3: &S3) -> File {
    let mut pages = s3.list(&url("s3://lake/"), Depth::Recursive, None);
    pages.try_next().await.unwrap().unwrap().files.remove(0)
}

async fn count(s3: &S3, file: &File, format: FileFormat) -> Result<u64, crate::Error> {
    s3.read_row_count(&url(FILE), file.size, file.etag.as_deref(), format)
        .await
}

/// Pads a Parquet file's footer, which readers allow because a signature may follow the metadata.
fn with_long_footer(file: &[u8]) -> Bytes {
    let (content, trailer) = file.split_at(file.len() - 8);
    let length = u32::from_le_bytes(trailer[..4].try_into().unwrap()) + 100_000;
    [content, &[0; 100_000], &length.to_le_bytes(), b"PAR1"]
        .concat()
        .into()
}

#[tokio::test]
async fn a_range_gives_its_bytes_and_the_size_and_etag_of_the_object() {
    let (_aws, s3) = start_with("0123456789".into()).await;
    let etag = listed(&s3).await.etag;
    for (range, expected) in [
        (ByteRange::Span(2..5), "234"),
        (ByteRange::Span(8..99), "89"),
        (ByteRange::Suffix(3), "789"),
        (ByteRange::Suffix(99), "0123456789"),
    ] {
        let part = s3
            .get_range(&url(FILE), range, etag.as_deref())
            .await
            .unwrap();
        assert_eq!(
            (part.bytes, part.object_size, &part.etag),
            (expected.into(), 10, &etag)
        );
    }
    let stale = s3.get_range(&url(FILE), 0..1, Some("\"other\"")).await;
    assert_eq!(stale.unwrap_err().kind(), ErrorKind::Conflict);
}

#[tokio::test]
async fn a_range_that_breaks_off_is_read_again() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let s3 = connect(Settings::for_simulator(format!(
        "http://{}",
        listener.local_addr().unwrap()
    )))
    .await;
    tokio::spawn(async move {
        for body in ["ab", "abcd"] {
            let mut socket = BufReader::new(listener.accept().await.unwrap().0);
            let mut request = String::new();
            while !request.ends_with("\r\n\r\n") {
                socket.read_line(&mut request).await.unwrap();
            }
            let head = "HTTP/1.1 206 OK\r\ncontent-range: bytes 0-3/9\r\ncontent-length: 4";
            socket
                .write_all(format!("{head}\r\n\r\n{body}").as_bytes())
                .await
                .unwrap();
        }
    });
    assert_eq!(
        s3.get_range(&url(FILE), 0..4, None).await.unwrap().bytes,
        "abcd"
    );
}

#[tokio::test]
async fn a_listing_shows_a_finished_restore_only_when_asked() {
    let (aws, s3) = start_with("x".into()).await;
    for (class, is_archived, is_restored) in [
        (StorageClass::GlacierInstantRetrieval, false, false),
        (StorageClass::DeepArchive, true, false),
        (StorageClass::GlacierRestoring, true, false),
        (StorageClass::GlacierRestored, true, true),
    ] {
        aws.lake().set_storage_class(FILE, class);
        let file = listed(&s3.with_restore_status()).await;
        assert_eq!(
            (file.is_archived, file.is_restored),
            (is_archived, is_restored)
        );
        assert!(!listed(&s3).await.is_restored);
    }
}

#[tokio::test]
async fn a_count_takes_one_read_or_two_for_a_long_footer_and_none_for_an_empty_file() {
    for (body, format, rows, reads) in [
        (
            parquet_file(5_000_000_000),
            FileFormat::Parquet,
            5_000_000_000,
            1,
        ),
        (parquet_file(0), FileFormat::Parquet, 0, 1),
        (orc_file(42), FileFormat::Orc, 42, 1),
        (orc_file(0), FileFormat::Orc, 0, 1),
        (
            with_long_footer(&parquet_file(7)),
            FileFormat::Parquet,
            7,
            2,
        ),
        (Bytes::new(), FileFormat::Orc, 0, 0),
    ] {
        let (aws, s3) = start_with(body).await;
        let file = listed(&s3).await;
        aws.on_call(|call| {
            let is_guarded =
                call.request["Range"].is_string() && call.request["IfMatch"].is_string();
            (!is_guarded).then_some(AwsFault::Denied)
        });
        assert_eq!(count(&s3, &file, format).await.unwrap(), rows);
        assert_eq!(aws.count("GetObject"), reads);
    }
}

#[tokio::test]
async fn a_file_that_gives_no_count_is_reported_without_its_key() {
    let (aws, s3) = start_with(parquet_file(7)).await;
    let file = listed(&s3).await;
    let fails = async |file: &File, format, kind| {
        let error = count(&s3, file, format).await.unwrap_err();
        assert_eq!((error.kind(), error.object()), (kind, "s3://lake"));
        assert!(!error.to_string().contains("private"), "{error}");
    };
    fails(&file, FileFormat::Orc, ErrorKind::Malformed).await;
    aws.lake()
        .set_storage_class(FILE, StorageClass::IntelligentTieringArchive);
    fails(&file, FileFormat::Parquet, ErrorKind::Invalid).await;
    aws.lake().put_object(FILE, parquet_file(8), Utc::now());
    fails(&file, FileFormat::Parquet, ErrorKind::Conflict).await;

    let without_etag = File { etag: None, ..file };
    aws.lake().put_object(FILE, parquet_file(8000), Utc::now());
    fails(&without_etag, FileFormat::Parquet, ErrorKind::Conflict).await;
    aws.lake().delete_object(FILE);
    fails(&without_etag, FileFormat::Parquet, ErrorKind::Conflict).await;
}

#[tokio::test]
async fn a_requester_pays_bucket_is_named_and_paid_for_only_by_the_setting() {
    let (aws, s3) = start_with(parquet_file(7)).await;
    aws.lake().set_requester_pays("lake");
    let (calls, seen) = std::sync::mpsc::channel();
    aws.on_call(move |call| calls.send(call.clone()).ok().and(None));
    let listing = s3.list(&url(FILE), Depth::OneLevel, None).try_next().await;
    let read = s3.get_range(&url(FILE), 0..1, None).await;
    for error in [
        listing.err().unwrap(),
        read.unwrap_err(),
        s3.get(&url(FILE), None).await.unwrap_err(),
    ] {
        assert!(error.is_requester_pays() && error.is_permission_error());
        assert!(
            error.to_string().contains("set `metrics.requester_pays`"),
            "{error}"
        );
    }
    let calls: Vec<_> = seen.try_iter().collect();
    assert!(
        calls
            .iter()
            .all(|call| call.request["RequestPayer"].is_null())
    );
    assert_eq!(
        calls
            .iter()
            .filter(|call| call.access_key.is_empty())
            .count(),
        1
    );

    let mut paying = Settings::for_simulator(aws.url());
    paying.requester_pays = true;
    let s3 = connect(paying).await;
    assert_eq!(
        count(&s3, &listed(&s3).await, FileFormat::Parquet)
            .await
            .unwrap(),
        7
    );
}

#[tokio::test]
async fn a_missing_grant_mentions_requester_pays_only_where_s3_leaves_it_open() {
    let unexplained = AwsFault::Error {
        status: 403,
        code: "AccessDenied",
    };
    for (signed, anonymous, listings, is_open) in [
        (AwsFault::Denied, None, 0, false),
        (unexplained, None, 1, false),
        (unexplained, Some(AwsFault::Denied), 1, true),
    ] {
        let (aws, s3) = start_with("x".into()).await;
        aws.on_call(move |call| {
            if call.access_key.is_empty() {
                anonymous
            } else {
                Some(signed)
            }
        });
        let error = s3.get(&url(FILE), None).await.unwrap_err();
        assert!(!error.is_requester_pays() && error.to_string().contains("grant `s3:GetObject`"));
        assert_eq!(
            error.to_string().contains("requester_pays"),
            is_open,
            "{error}"
        );
        assert_eq!(aws.count("ListObjectsV2"), listings);
    }
}

#[tokio::test]
async fn a_document_is_created_once_with_its_content_type() {
    let aws = Aws::start(Lake::empty()).await.unwrap();
    aws.on_call(|call| {
        (call.request["ContentType"] != "application/gzip").then_some(AwsFault::Denied)
    });
    let scraper = Scraper::new(Settings::for_simulator(aws.url()), Shared::default()).await;
    let document = scraper.document(url(FILE));
    for (content, expected) in [("one", true), ("two", false)] {
        assert_eq!(
            document
                .put(content.into(), "application/gzip", None)
                .await
                .unwrap()
                .is_some(),
            expected
        );
    }
    assert_eq!(aws.lake().object(FILE).unwrap(), "one");
}

#[tokio::test]
async fn scrapers_share_their_sockets() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    // Only the first socket is ever answered.
    tokio::spawn(async move {
        let mut socket = BufReader::new(listener.accept().await.unwrap().0);
        let mut line = String::new();
        while socket.read_line(&mut line).await.unwrap() > 0 {
            if std::mem::take(&mut line) == "\r\n" {
                socket.write_all(b"HTTP/1.1 204 OK\r\n\r\n").await.unwrap();
            }
        }
    });
    let shared = Shared::default();
    let first = Scraper::new(Settings::for_simulator(endpoint.clone()), shared.clone()).await;
    let second = Scraper::new(Settings::for_simulator(endpoint), shared).await;
    first.0.s3.delete(&url(FILE)).await.unwrap();
    let reused =
        tokio::time::timeout(Duration::from_secs(20), second.0.s3.delete(&url(FILE))).await;
    reused.unwrap().unwrap();
}
