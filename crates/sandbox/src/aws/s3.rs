//! S3, path-style. Every bucket exists.

use std::{
    collections::BTreeMap,
    iter,
    ops::{Bound, Range},
};

use axum::response::{IntoResponse, Response};
use chrono::{SecondsFormat, Utc};
use http::{StatusCode, request::Parts};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::{
    error::{Error, Result, XML, element},
    paging::Page,
    route::Request,
};
use crate::{Lake, StorageClass, lake::Object, server::http_date};

const MAX_KEYS: usize = 1000;
const HEADER_PARAMETERS: [(&str, &str); 6] = [
    ("content-type", "ContentType"),
    ("if-match", "IfMatch"),
    ("if-none-match", "IfNoneMatch"),
    ("range", "Range"),
    (
        "x-amz-optional-object-attributes",
        "OptionalObjectAttributes",
    ),
    ("x-amz-request-payer", "RequestPayer"),
];

/// The operation and its parameters.
pub(super) fn parse(head: &Parts) -> (&'static str, Value) {
    let path = percent_decode_str(head.uri.path()).decode_utf8_lossy();
    let path = path.strip_prefix('/').unwrap_or(&path);
    let (bucket, key) = path.split_once('/').unwrap_or((path, ""));
    let mut request = json!({"Bucket": bucket, "Key": key, "Prefix": ""});
    for (header, parameter) in HEADER_PARAMETERS {
        if let Some(value) = head.headers.get(header) {
            request[parameter] = json!(value.to_str().ok());
        }
    }
    let mut is_listing = false;
    let mut is_plain = true;
    for (name, value) in url::form_urlencoded::parse(head.uri.query().unwrap_or("").as_bytes()) {
        match &*name {
            "prefix" => request["Prefix"] = json!(value),
            "delimiter" => request["Delimiter"] = json!(value),
            "start-after" => request["StartAfter"] = json!(value),
            "continuation-token" => request["ContinuationToken"] = json!(value),
            "max-keys" => request["MaxKeys"] = json!(value.parse::<usize>().ok()),
            "list-type" => is_listing = true,
            "x-id" => {}
            // Such as `?acl` or `?uploads`, which name other operations.
            _ => is_plain = false,
        }
    }
    let operation = match (head.method.as_str(), is_plain && !key.is_empty()) {
        ("GET", false) if is_listing => "ListObjectsV2",
        ("GET", true) => "GetObject",
        ("HEAD", true) => "HeadObject",
        ("PUT", true) => "PutObject",
        ("DELETE", true) => "DeleteObject",
        _ => "Unknown",
    };
    (operation, request)
}

pub(super) fn serve(lake: &mut Lake, request: &Request) -> Result<Response> {
    let bucket = request.text("Bucket");
    let settings = lake.buckets.get(bucket).cloned().unwrap_or_default();
    if let Some(region) = &settings.region
        && *region != request.region
    {
        let error = Error::new(301, "PermanentRedirect", "The bucket is in another region");
        return Ok(([("x-amz-bucket-region", region)], error.response("s3")).into_response());
    }
    let is_anonymous = request.call.access_key.is_empty();
    if is_anonymous && settings.is_requester_pays {
        let message = "Anonymous users cannot invoke requests against Requester Pays buckets. Please authenticate.";
        return Err(Error::new(403, "AccessDenied", message));
    }
    if is_anonymous || settings.is_requester_pays && request.text("RequestPayer") != "requester" {
        return Err(Error::new(403, "AccessDenied", "Access Denied"));
    }
    let path = format!("{bucket}/{}", request.text("Key"));
    let missing = || Error::new(404, "NoSuchKey", "The specified key does not exist.");
    match request.call.operation.as_str() {
        "ListObjectsV2" => Ok(([XML], list(&lake.objects, request)?).into_response()),
        "GetObject" | "HeadObject" => get(lake.objects.get(&path).ok_or_else(missing)?, request),
        "PutObject" => {
            let current = lake.objects.get(&path);
            let clashes = match request.header("if-match") {
                Some(wanted) => !has_etag(current.ok_or_else(missing)?, wanted),
                None => request.header("if-none-match").is_some() && current.is_some(),
            };
            if clashes {
                return Err(precondition_failed());
            }
            let body = match request.header("x-amz-decoded-content-length") {
                Some(_) => unchunk(&request.body)
                    .ok_or_else(|| Error::new(400, "IncompleteBody", "Invalid aws-chunked body"))?
                    .into(),
                None => request.body.clone(),
            };
            lake.put_object(&path, body, Utc::now());
            Ok([("etag", etag(&lake.objects[&path]))].into_response())
        }
        "DeleteObject" => {
            lake.delete_object(&path);
            Ok(StatusCode::NO_CONTENT.into_response())
        }
        _ => Err(Error::denied(&request.call)),
    }
}

fn etag(object: &Object) -> String {
    format!("\"{:032x}\"", object.etag)
}

fn has_etag(object: &Object, wanted: &str) -> bool {
    etag(object).trim_matches('"') == wanted.trim_matches('"')
}

fn precondition_failed() -> Error {
    Error::new(412, "PreconditionFailed", "A precondition did not hold")
}

/// Strips the `aws-chunked` framing in which SDKs send a body with a trailing checksum.
fn unchunk(mut framed: &[u8]) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let (line, rest) = framed.split_at(framed.iter().position(|byte| *byte == b'\n')? + 1);
        let size = str::from_utf8(line).ok()?.split([';', '\r']).next()?;
        let (chunk, rest) = rest.split_at_checked(usize::from_str_radix(size, 16).ok()?)?;
        if chunk.is_empty() {
            return Some(body);
        }
        body.extend(chunk);
        framed = rest.strip_prefix(b"\r\n")?;
    }
}

fn get(object: &Object, request: &Request) -> Result<Response> {
    let body = object
        .body
        .clone()
        .ok_or_else(|| Error::denied(&request.call))?;
    if !object.class.is_readable() && request.call.operation == "GetObject" {
        let message = "The operation is not valid for the object's storage class";
        return Err(Error::new(403, "InvalidObjectState", message));
    }
    if request
        .header("if-match")
        .is_some_and(|wanted| !has_etag(object, wanted))
    {
        return Err(precondition_failed());
    }
    let headers = [
        ("etag", etag(object)),
        ("last-modified", http_date(object.modified)),
    ];
    let Some(range) = request.header("range") else {
        return Ok((headers, body).into_response());
    };
    let range = byte_range(range, body.len()).ok_or_else(|| {
        Error::new(
            416,
            "InvalidRange",
            "The requested range is not satisfiable",
        )
    })?;
    let span = format!("bytes {}-{}/{}", range.start, range.end - 1, body.len());
    let part = body.slice(range);
    Ok((
        StatusCode::PARTIAL_CONTENT,
        headers,
        [("content-range", span)],
        part,
    )
        .into_response())
}

fn byte_range(header: &str, size: usize) -> Option<Range<usize>> {
    let range = match header.strip_prefix("bytes=")?.split_once('-')? {
        ("", suffix) => size.saturating_sub(suffix.parse().ok()?)..size,
        (first, "") => first.parse().ok()?..size,
        (first, last) => {
            first.parse().ok()?..size.min(last.parse::<usize>().ok()?.saturating_add(1))
        }
    };
    (!range.is_empty()).then_some(range)
}

/// S3 lists it only when asked to.
fn restore_status(object: &Object, request: &Request) -> &'static str {
    match object.class {
        _ if request.text("OptionalObjectAttributes") != "RestoreStatus" => "",
        StorageClass::GlacierRestoring => {
            "<RestoreStatus><IsRestoreInProgress>true</IsRestoreInProgress></RestoreStatus>"
        }
        StorageClass::GlacierRestored => {
            "<RestoreStatus><IsRestoreInProgress>false</IsRestoreInProgress>\
             <RestoreExpiryDate>2100-01-01T00:00:00.000Z</RestoreExpiryDate></RestoreStatus>"
        }
        _ => "",
    }
}

fn list(objects: &BTreeMap<String, Object>, request: &Request) -> Result<String> {
    let bucket = request.text("Bucket");
    let prefix = request.text("Prefix");
    let delimiter = request.text("Delimiter");
    let size = request["MaxKeys"]
        .as_u64()
        .map_or(MAX_KEYS, |size| MAX_KEYS.min(size as usize));
    let mut page = Page::resume(request, "ContinuationToken", size)?;
    if request["ContinuationToken"].is_null() {
        page.after = request.text("StartAfter").into();
    }
    let within = format!("{bucket}/{prefix}");
    let from = |path: String| objects.range((Bound::Included(path), Bound::Unbounded));
    let mut paths = from(format!("{bucket}/{}", prefix.max(&page.after)));
    let entries = iter::from_fn(|| {
        let (path, object) = paths.next()?;
        let below = path.strip_prefix(&within)?;
        let key = &path[bucket.len() + 1..];
        let Some(cut) = below.find(delimiter).filter(|_| !delimiter.is_empty()) else {
            return Some((key, Some(object)));
        };
        let folder = &key[..prefix.len() + cut + delimiter.len()];
        paths = from(format!("{bucket}/{folder}{}", char::MAX));
        Some((folder, None))
    });
    let entries = entries.filter(|(key, _)| **key > *page.after);
    let (entries, token) = page.take(entries.map(|entry| (entry.0, entry)));

    let mut xml = format!(
        "<ListBucketResult>{}{}<MaxKeys>{size}</MaxKeys><KeyCount>{}</KeyCount><IsTruncated>{}</IsTruncated>",
        element("Name", bucket),
        element("Prefix", prefix),
        entries.len(),
        token.is_some(),
    );
    xml.extend(token.map(|token| element("NextContinuationToken", &token)));
    xml.extend(entries.into_iter().map(|(key, object)| match object {
        Some(object) => format!(
            "<Contents>{}<LastModified>{}</LastModified><ETag>{}</ETag><Size>{}</Size>\
             <StorageClass>{}</StorageClass>{}</Contents>",
            element("Key", key),
            object.modified.to_rfc3339_opts(SecondsFormat::Secs, true),
            etag(object),
            object.size,
            object.class.name(),
            restore_status(object, request),
        ),
        None => format!(
            "<CommonPrefixes>{}</CommonPrefixes>",
            element("Prefix", key)
        ),
    }));
    Ok(xml + "</ListBucketResult>")
}
