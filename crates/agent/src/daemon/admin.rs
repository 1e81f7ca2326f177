//! `/healthz`, `/readyz`, `/status` and `/metrics`.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::routing::get;
use axum::{Json, Router};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::{StatusRegistry, prometheus};
use crate::config::AdminAddress;
use crate::output::printable;

/// A further client replaces the oldest, so idle ones can neither use up descriptors nor keep a probe out.
const MAX_CLIENTS: usize = 64;
/// A connection serves one request, within this time.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Registry = State<Arc<StatusRegistry>>;

pub(super) async fn serve(
    address: AdminAddress,
    registry: Arc<StatusRegistry>,
) -> Result<Option<AbortOnDropHandle<()>>> {
    let Some(address) = address.0 else {
        return Ok(None);
    };
    let listener = TcpListener::bind(address).await.with_context(|| {
        format!("cannot listen on {address}: set another `agent.admin_addr`, or `off`")
    })?;
    tracing::info!(address = %listener.local_addr()?, "admin endpoints are up");
    let healthz = async |State(registry): Registry| verdict(&registry.status().not_healthy);
    let readyz = async |State(registry): Registry| verdict(&registry.status().not_ready);
    let status = async |State(registry): Registry| Json(registry.status());
    let metrics = async |State(registry): Registry| {
        (
            [(header::CONTENT_TYPE, OPEN_METRICS)],
            prometheus::encode(&registry.status()),
        )
    };
    let routes = Router::new()
        .route("/healthz", get(healthz))
        .route("/readyz", get(readyz))
        .route("/status", get(status))
        .route("/metrics", get(metrics))
        .with_state(registry);
    Ok(Some(AbortOnDropHandle::new(tokio::spawn(accept(
        listener, routes,
    )))))
}

async fn accept(listener: TcpListener, routes: Router) {
    let mut clients: VecDeque<AbortOnDropHandle<_>> = VecDeque::new();
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        clients.retain(|client| !client.is_finished());
        if clients.len() == MAX_CLIENTS {
            clients.pop_front();
        }
        let service = TowerToHyperService::new(routes.clone());
        let exchange = http1::Builder::new()
            .keep_alive(false)
            .serve_connection(TokioIo::new(socket), service);
        clients.push_back(AbortOnDropHandle::new(tokio::spawn(tokio::time::timeout(
            CLIENT_TIMEOUT,
            exchange,
        ))));
    }
}

fn verdict(reasons: &[String]) -> (StatusCode, String) {
    match reasons {
        [] => (StatusCode::OK, "ok\n".to_owned()),
        _ => (
            StatusCode::SERVICE_UNAVAILABLE,
            reasons
                .iter()
                .map(|reason| printable(reason).into_owned() + "\n")
                .collect(),
        ),
    }
}
