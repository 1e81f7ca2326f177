//! The HTTP connections and the limits that all the scrapers of a process share.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore};
use aws_smithy_http_client::{Builder, Connector};
use aws_smithy_runtime_api::client::http::{HttpConnector, SharedHttpClient, SharedHttpConnector};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::keep_alive::{IDLE_TIMEOUT, KeepAlive};
use super::page_budget::PageBudget;
use super::session::Identities;
use crate::MemoryBudget;

/// The most calls in flight in the process, unless one connection's `concurrency` is higher.
pub(super) const CALLS_IN_FLIGHT: usize = 128;
/// The most bytes of replies that are being downloaded and parsed. This is apart from
/// [`Shared::memory`](crate::Shared::memory), whose holders make calls and so must not wait for it.
const REPLY_BYTES: u32 = 16 << 20;
/// S3 does not state the length of a listing. This is a full page of long keys.
const ASSUMED_REPLY_BYTES: u64 = 512 << 10;

tokio::task_local! {
    /// The length of the last reply that the SDK buffered in this task. Its parsed outputs do not tell.
    static REPLY_LENGTH: Cell<u64>;
}

pub(crate) struct Network {
    pub identities: Identities,
    pub(super) pages: Arc<PageBudget>,
    call_slots: Arc<Semaphore>,
    call_slot_count: AtomicUsize,
    reply_memory: MemoryBudget,
    /// By the certificates that they trust beside the system's.
    pools: Mutex<HashMap<Option<Vec<u8>>, Weak<Pool>>>,
}

/// HTTP connections, with the trust store that verifies them.
#[derive(Debug)]
pub(super) struct Pool {
    pub client: SharedHttpClient,
    keep_alive: KeepAlive,
    reply_memory: MemoryBudget,
}

impl Default for Network {
    fn default() -> Self {
        Self {
            identities: Identities::default(),
            pages: Arc::default(),
            call_slots: Arc::new(Semaphore::new(CALLS_IN_FLIGHT)),
            call_slot_count: AtomicUsize::new(CALLS_IN_FLIGHT),
            reply_memory: MemoryBudget::new(REPLY_BYTES),
            pools: Mutex::default(),
        }
    }
}

impl Network {
    /// The process's slots for calls, of which there are at least `concurrency` from now on.
    pub(super) fn call_slots(&self, concurrency: usize) -> Arc<Semaphore> {
        let before = self
            .call_slot_count
            .fetch_max(concurrency, Ordering::Relaxed);
        self.call_slots
            .add_permits(concurrency.saturating_sub(before));
        self.call_slots.clone()
    }

    /// The pool that trusts these certificates. It closes when its last user is dropped.
    pub(super) fn pool(&self, ca_pem: &Option<Vec<u8>>) -> Arc<Pool> {
        let mut pools = self.pools.lock();
        if let Some(pool) = pools.get(ca_pem).and_then(Weak::upgrade) {
            return pool;
        }
        let pool = Arc::new(Pool {
            client: http_client(ca_pem),
            keep_alive: KeepAlive::default(),
            reply_memory: self.reply_memory.clone(),
        });
        pools.retain(|_, pool| pool.strong_count() > 0);
        pools.insert(ca_pem.clone(), Arc::downgrade(&pool));
        pool
    }
}

impl Pool {
    /// Sends a request through one of [`Self::client`]'s connectors.
    pub async fn send(
        &self,
        connector: &SharedHttpConnector,
        mut request: HttpRequest,
    ) -> Result<HttpResponse, ConnectorError> {
        let host = request.uri().split('/').nth(2).unwrap_or_default();
        let lease = self.keep_alive.lease(host);
        if lease.is_none() {
            request.headers_mut().insert("connection", "close");
        }
        // The SDK buffers these whole. An object's body is streamed, and its reader accounts for it.
        let is_buffered = request.method() == "POST" || request.uri().contains("list-type=2");
        let mut reply = connector.call(request).await?;

        // The SDK drops the reply, and these extensions with it, once it has parsed the body.
        reply.add_extension(Arc::new(lease));
        if is_buffered {
            let length = reply.headers().get("content-length");
            let length = length.and_then(|length| length.parse().ok());
            let length = length.unwrap_or(ASSUMED_REPLY_BYTES);
            _ = REPLY_LENGTH.try_with(|last| last.set(length));
            let reservation = self.reply_memory.reserve(length);
            reply.add_extension(Arc::new(reservation.await));
        }
        Ok(reply)
    }
}

/// Gives the outcome of an SDK's call, and the length of its reply.
pub(super) async fn with_reply_length<T>(call: impl Future<Output = T>) -> (T, u64) {
    let measured = async { (call.await, REPLY_LENGTH.with(Cell::get)) };
    REPLY_LENGTH.scope(Cell::new(0), measured).await
}

fn http_client(ca_pem: &Option<Vec<u8>>) -> SharedHttpClient {
    let trusted = ca_pem
        .iter()
        .cloned()
        .fold(TrustStore::default(), TrustStore::with_pem_certificate);
    let tls = TlsContext::builder()
        .with_trust_store(trusted)
        .build()
        .unwrap_or_default();
    // This runs on first use, once for each set of timeouts.
    Builder::new().build_with_connector_fn(move |settings, components| {
        let mut connector = Connector::builder()
            .proxy_config(ProxyConfig::from_env())
            .pool_idle_timeout(IDLE_TIMEOUT);
        connector.set_connector_settings(settings.cloned());
        connector.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
        let connector = connector.tls_provider(Provider::Rustls(CryptoMode::AwsLc));
        connector.tls_context(tls.clone()).build()
    })
}
