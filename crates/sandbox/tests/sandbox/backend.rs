use athena_agent_proto::{
    agent::{
        AgentTask, ConnectRequest, Hello, connect_request::Message,
        dwh_agent_service_client::DwhAgentServiceClient,
    },
    ingest::{dwh_service_client::DwhServiceClient, lineage_scope::Scope, *},
};
use athena_agent_sandbox::{Backend, BackendFault};
use serde_json::Value;
use tonic::{
    Code, Request, Status,
    codec::CompressionEncoding,
    service::{Interceptor, interceptor::InterceptedService},
    transport::Channel,
};
use uuid::Uuid;

async fn sign_in(
    backend: &Backend,
) -> InterceptedService<Channel, impl Interceptor + Clone + use<>> {
    let form = [
        ("grant_type", "client_credentials"),
        ("client_id", Backend::CLIENT_ID),
        ("client_secret", Backend::CLIENT_SECRET),
    ];
    let reply = crate::http()
        .post(backend.oauth_url())
        .form(&form)
        .send()
        .await
        .unwrap();
    let reply: Value = reply.json().await.unwrap();
    let bearer = format!("Bearer {}", reply["access_token"].as_str().unwrap());
    let channel = Channel::from_shared(backend.url()).unwrap().connect_lazy();
    InterceptedService::new(channel, move |mut request: Request<()>| {
        request
            .metadata_mut()
            .insert("authorization", bearer.parse().unwrap());
        Ok::<_, Status>(request)
    })
}

/// Edges between tables named `database.table`, upstream first.
fn lineage(edges: &[[&str; 2]]) -> IngestLineageRequest {
    let node = |name: &str| {
        let (database, table) = name.split_once('.').unwrap();
        let fqn = Fqn {
            database_name: "c".into(),
            schema_name: database.into(),
            object_name: table.into(),
            ..Fqn::default()
        };
        Some(LineageNode {
            fqn: Some(fqn),
            domain: 0,
        })
    };
    let edge = |[from, to]: &[&str; 2]| LineageEdge {
        upstream: node(from),
        downstream: node(to),
        ..LineageEdge::default()
    };
    IngestLineageRequest {
        connection_id: "lake".into(),
        upload_id: Uuid::new_v4().to_string(),
        state_at: Some(std::time::SystemTime::now().into()),
        edges: edges.iter().map(edge).collect(),
        ..Default::default()
    }
}

#[tokio::test]
async fn lineage_merges_replaces_and_ignores_a_retry() {
    let backend = Backend::start().await.unwrap();
    let mut client = DwhServiceClient::new(sign_in(&backend).await);
    let first = lineage(&[["a.x", "a.y"], ["a.x", "b.y"], ["a.w", "b.y"]]);
    backend.on_call(|_| Some(BackendFault::DropReply));
    client.ingest_lineage(first.clone()).await.unwrap_err();
    assert_eq!(backend.received().lineage.len(), 1);
    backend.on_call(|_| None);

    let mut client = DwhServiceClient::new(sign_in(&backend).await);
    let mut replacement = lineage(&[["a.x", "a.z"]]);
    replacement.set_replace_mode(LineageReplaceMode::ReplaceScope);
    let scope = Some(Scope::Schemas(SchemasScope {
        schemas: vec!["c.a".into()],
    }));
    replacement.scope = Some(LineageScope { scope });
    for batch in [lineage(&[["a.v", "b.y"]]), replacement, first] {
        client.ingest_lineage(batch).await.unwrap();
    }
    let received = backend.received();
    let live = received.held["lake"].lineage[&LineageSource::Unspecified].iter();
    let live: Vec<_> = live
        .map(|(name, edges)| (name.as_str(), edges.len()))
        .collect();
    assert_eq!(live, [("c.a.z", 1), ("c.b.y", 1)]);
}

#[tokio::test]
async fn what_the_contract_forbids_is_refused() {
    let backend = Backend::start().await.unwrap();
    let client = DwhServiceClient::new(sign_in(&backend).await);
    let code = async |request| {
        client
            .clone()
            .ingest_lineage(request)
            .await
            .unwrap_err()
            .code()
    };
    assert_eq!(code(lineage(&[["a.x", "a."]])).await, Code::InvalidArgument);
    let huge = format!("a.{}", "x".repeat(4 << 20));
    assert_eq!(
        code(lineage(&[["a.x", &huge]])).await,
        Code::ResourceExhausted
    );
    backend.set_clock_offset(chrono::TimeDelta::minutes(-5));
    assert_eq!(code(lineage(&[])).await, Code::InvalidArgument);
    backend.revoke_tokens();
    assert_eq!(code(lineage(&[])).await, Code::Unauthenticated);
    backend.refuse_gzip();
    let mut gzip = client.clone().send_compressed(CompressionEncoding::Gzip);
    assert_eq!(
        gzip.ingest_lineage(lineage(&[])).await.unwrap_err().code(),
        Code::Unimplemented
    );
    let received = backend.received();
    assert_eq!((received.violations.len(), received.order.len()), (2, 0));
    assert_eq!(received.oversized, ["IngestLineage"]);
}

#[tokio::test]
async fn the_stream_is_silent_until_its_first_task() {
    let backend = Backend::start().await.unwrap();
    let mut client = DwhAgentServiceClient::new(sign_in(&backend).await);
    let message = Some(Message::Hello(Hello::default()));
    let opening = tokio::spawn(async move {
        client
            .connect(tokio_stream::once(ConnectRequest { message }))
            .await
    });
    while backend.received().stream.is_empty() {
        tokio::task::yield_now().await;
    }
    assert!(!opening.is_finished());
    backend.send_task(AgentTask::default());
    let mut tasks = opening.await.unwrap().unwrap().into_inner();
    assert_eq!(tasks.message().await.unwrap().unwrap().tasks.len(), 1);
    backend.drop_streams();
    assert_eq!(tasks.message().await.unwrap_err().code(), Code::Unavailable);
}
