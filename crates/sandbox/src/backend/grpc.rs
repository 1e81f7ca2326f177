//! The two gRPC services.

use std::{sync::Arc, time::Instant};

use athena_agent_proto::{
    agent::{
        ConnectRequest, ConnectResponse,
        dwh_agent_service_server::{DwhAgentService, DwhAgentServiceServer},
    },
    ingest::{
        dwh_service_server::{DwhService, DwhServiceServer},
        *,
    },
};
use futures::{StreamExt, stream::BoxStream};
use tokio_util::sync::CancellationToken;
use tonic::{
    Request, Response, Status, Streaming, codec::CompressionEncoding, metadata::MetadataMap,
    service::Routes,
};

use super::{
    BackendCall, BackendFault, Shared,
    contract::{self, Ingest},
};
use crate::server::cut_connection;

/// gRPC's usual limit.
const DEFAULT_MAX_REQUEST_BYTES: usize = 4 << 20;
pub(super) const MAX_DECODED_BYTES: usize = 64 << 20;

pub(super) fn router(shared: &Arc<Shared>) -> axum::Router {
    // Oversized requests are decoded, so that they can be counted.
    let ingest = DwhServiceServer::new(Service(shared.clone()))
        .accept_compressed(CompressionEncoding::Gzip)
        .max_decoding_message_size(MAX_DECODED_BYTES);
    let tasks = DwhAgentServiceServer::new(Service(shared.clone()))
        .accept_compressed(CompressionEncoding::Gzip);
    Routes::new(ingest).add_service(tasks).into_axum_router()
}

struct Service(Arc<Shared>);

impl Shared {
    /// Runs the hook and checks the token. Returns whether the reply is to be dropped.
    pub(super) async fn admit(
        &self,
        method: &'static str,
        metadata: &MetadataMap,
        encode: impl FnOnce() -> Vec<u8>,
    ) -> Result<bool, Status> {
        let fault = self.hook.lock().as_mut().and_then(|hook| {
            let encoded = encode();
            hook(&BackendCall { method, encoded })
        });
        match fault {
            Some(BackendFault::Refuse(code)) => return Err(Status::new(code, "injected fault")),
            Some(BackendFault::Stall) => std::future::pending().await,
            Some(BackendFault::DropReply) | None => {}
        }
        let expiry = metadata
            .get("authorization")
            .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "))
            .and_then(|token| self.settings.lock().tokens.get(token).copied());
        match expiry {
            Some(expiry) if Instant::now() < expiry => Ok(fault.is_some()),
            _ => Err(Status::unauthenticated("unknown or expired token")),
        }
    }

    async fn ingest<I: Ingest>(&self, request: Request<I>) -> Result<(), Status> {
        let (metadata, extensions, request) = request.into_parts();
        let encode = || request.encode_to_vec();
        let drop_reply = self.admit(I::METHOD, &metadata, encode).await?;
        let outcome = self.accept(request);
        if drop_reply {
            cut_connection(&extensions);
        }
        outcome
    }

    fn accept<I: Ingest>(&self, request: I) -> Result<(), Status> {
        let limit = self.settings.lock().max_request_bytes;
        if request.encoded_len() > limit.unwrap_or(DEFAULT_MAX_REQUEST_BYTES) {
            // The real limit is not published, so to try a large request breaks no rule.
            self.received.lock().oversized.push(I::METHOD);
            return Err(Status::resource_exhausted(
                "received message larger than max",
            ));
        }
        let now = self.settings.lock().now();
        if let Err(rule) = request.check(now) {
            return Err(Status::invalid_argument(self.violation(I::METHOD, rule)));
        }
        let mut settings = self.settings.lock();
        if let Some(id) = request.batch_id()
            && !settings.seen_batches.insert((I::METHOD, id.into()))
        {
            return Ok(());
        }
        let only_counts = settings.only_counts;
        drop(settings);
        let mut received = self.received.lock();
        *received.requests.entry(I::METHOD).or_default() += 1;
        *received.records.entry(I::METHOD).or_default() += request.records();
        if !only_counts {
            received.order.push(I::METHOD);
            request.store(&mut received);
        }
        Ok(())
    }

    fn violation(&self, method: &str, rule: &str) -> String {
        let violation = format!("{method}: {rule}");
        self.received.lock().violations.push(violation.clone());
        violation
    }

    async fn listen(self: Arc<Self>, mut messages: Streaming<ConnectRequest>) {
        let mut first = true;
        while let Ok(Some(message)) = messages.message().await {
            match contract::stream_message(&message, std::mem::take(&mut first)) {
                Ok(()) => self.received.lock().stream.push(message),
                Err(rule) => drop(self.violation("Connect", rule)),
            }
        }
    }

    async fn next_task(&self, dropped: &CancellationToken) -> Result<ConnectResponse, Status> {
        tokio::select! {
            biased;
            () = dropped.cancelled() => Err(Status::unavailable("the backend is restarting")),
            task = async { self.tasks.lock().await.recv().await } => task
                .map(|task| ConnectResponse { tasks: vec![task] })
                .ok_or_else(|| Status::unavailable("the backend has stopped")),
        }
    }
}

#[tonic::async_trait]
impl DwhAgentService for Service {
    type ConnectStream = BoxStream<'static, Result<ConnectResponse, Status>>;

    async fn connect(
        &self,
        request: Request<Streaming<ConnectRequest>>,
    ) -> Result<Response<Self::ConnectStream>, Status> {
        let shared = self.0.clone();
        let (metadata, extensions, messages) = request.into_parts();
        if shared.admit("Connect", &metadata, Vec::new).await? {
            cut_connection(&extensions);
            return Err(Status::unavailable("injected fault"));
        }
        if shared.settings.lock().lacks_task_service {
            return Err(Status::unimplemented("unknown service DwhAgentService"));
        }
        let dropped = shared.settings.lock().open_streams.clone();
        let listening = shared.clone().listen(messages);
        tokio::spawn(dropped.clone().run_until_cancelled_owned(listening));
        // Returning sends the headers, which the real server holds back until its first task.
        let first = shared.next_task(&dropped).await?;
        let rest = futures::stream::unfold((shared, dropped), |(shared, dropped)| async {
            Some((shared.next_task(&dropped).await, (shared, dropped)))
        });
        let tasks = futures::stream::iter([Ok(first)]).chain(rest);
        Ok(Response::new(tasks.boxed()))
    }
}

macro_rules! ingest_service {
    ($($method:ident($request:ty) -> $response:ident;)*) => {
        #[tonic::async_trait]
        impl DwhService for Service {
            $(async fn $method(&self, request: Request<$request>) -> Result<Response<$response>, Status> {
                self.0.ingest(request).await.map(|()| Response::new($response {}))
            })*
        }
    };
}

ingest_service! {
    ingest_object_information(IngestObjectInformationRequest) -> IngestObjectInformationResponse;
    ingest_sql_definitions(IngestSqlDefinitionsRequest) -> IngestSqlDefinitionsResponse;
    ingest_schemas(IngestSchemasRequest) -> IngestSchemasResponse;
    ingest_object_metrics(IngestObjectMetricsRequest) -> IngestObjectMetricsResponse;
    ingest_table_constraints(IngestTableConstraintsRequest) -> IngestTableConstraintsResponse;
    ingest_query_logs(IngestQueryLogsRequest) -> IngestQueryLogsResponse;
    ingest_task_results(IngestTaskResultsRequest) -> IngestTaskResultsResponse;
    ingest_lineage(IngestLineageRequest) -> IngestLineageResponse;
}
