//! Takes a catalog's requests without decoding their records, for a backend that keeps only counts.
//!
//! A real backend has processors of its own. This one shares the agent's, and decoding every column
//! would take a third of the time that a benchmark measures.

use std::sync::Arc;

use axum::{extract::Request, response::IntoResponse, response::Response};
use bytes::Bytes;
use tonic::{Status, codec::CompressionEncoding, server::Grpc};
use tonic_prost::ProstCodec;

use super::{Shared, grpc::MAX_DECODED_BYTES};

const METHODS: [&str; 3] = [
    "IngestSchemas",
    "IngestSqlDefinitions",
    "IngestObjectInformation",
];

/// What those methods' requests have in common.
#[derive(prost::Message)]
struct Records {
    #[prost(bytes = "bytes", repeated, tag = "4")]
    records: Vec<Bytes>,
}

/// The method that a request calls, if it is one of those.
pub(super) fn method_of(request: &Request) -> Option<&'static str> {
    let (_, called) = request.uri().path().rsplit_once('/')?;
    METHODS.into_iter().find(|method| *method == called)
}

pub(super) async fn serve(shared: Arc<Shared>, method: &'static str, request: Request) -> Response {
    let count = tower::service_fn(move |request: tonic::Request<Records>| {
        let shared = shared.clone();
        async move {
            shared.admit(method, request.metadata(), Vec::new).await?;
            let mut received = shared.received.lock();
            *received.requests.entry(method).or_default() += 1;
            *received.records.entry(method).or_default() += request.get_ref().records.len();
            Ok::<_, Status>(tonic::Response::new(()))
        }
    });
    let mut grpc = Grpc::new(ProstCodec::default())
        .accept_compressed(CompressionEncoding::Gzip)
        .max_decoding_message_size(MAX_DECODED_BYTES);
    grpc.unary(count, request).await.into_response()
}
