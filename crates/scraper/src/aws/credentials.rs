//! Caches credentials until AWS's clock, or AWS itself, says that they have run out.
//!
//! The SDK's own cache goes by this machine's clock, so a fast one makes all new keys look expired.
//! It also ignores Athena's refusals, and after a failed renewal signs with dead keys for a minute.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use aws_config::SdkConfig;
use aws_config::identity::IdentityCache;
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider, future};
use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::byte_stream::ByteStream;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::clock::Clock;

const RENEW_EARLY_BY: Duration = Duration::from_secs(30);
/// Keys that state no expiry may still be rotated at their source.
const LIFETIME_WITHOUT_EXPIRY: Duration = Duration::from_mins(15);

/// What AWS's replies have shown about when credentials expire: its time, and how often it has
/// refused them as expired.
#[derive(Debug, Clone, Default)]
pub(super) struct ExpiryTracker {
    pub clock: Arc<Clock>,
    refusals: Arc<AtomicU64>,
}

#[derive(Debug)]
struct CachingProvider {
    source: SharedCredentialsProvider,
    expiry_tracker: ExpiryTracker,
    /// Locked while loading, so that concurrent calls share one new set.
    cached: Mutex<Option<CachedCredentials>>,
}

#[derive(Debug)]
struct CachedCredentials {
    credentials: Credentials,
    loaded: Instant,
    refusals_before: u64,
}

impl ExpiryTracker {
    pub fn with_clock(clock: Arc<Clock>) -> Self {
        Self {
            clock,
            refusals: Arc::default(),
        }
    }

    /// The same config, with its credentials cached here and not by the SDK.
    pub fn cache_credentials(&self, config: &SdkConfig) -> SdkConfig {
        let provider = config.credentials_provider().map(|source| CachingProvider {
            source,
            expiry_tracker: self.clone(),
            cached: Mutex::default(),
        });
        let mut config = (config.to_builder()).identity_cache(IdentityCache::no_cache());
        config.set_credentials_provider(provider.map(SharedCredentialsProvider::new));
        config.build()
    }

    /// Takes in the reply to a signed request.
    pub async fn observe(&self, reply: &mut HttpResponse) -> Result<(), ConnectorError> {
        if let Some(date) = reply.headers().get("date") {
            self.clock.observe(date);
        }
        if matches!(reply.status().as_u16(), 400 | 403) {
            let body = ByteStream::new(reply.take_body()).collect().await;
            let body = body
                .map_err(|error| ConnectorError::io(error.into()))?
                .into_bytes();
            let is_expired = String::from_utf8_lossy(&body).contains("ExpiredToken");
            self.refusals
                .fetch_add(is_expired.into(), Ordering::Relaxed);
            *reply.body_mut() = body.into();
        }
        Ok(())
    }
}

impl ProvideCredentials for CachingProvider {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async {
            let mut cached = self.cached.lock().await;
            let refusals = self.expiry_tracker.refusals.load(Ordering::Relaxed);
            let soon = SystemTime::from(self.expiry_tracker.clock.now()) + RENEW_EARLY_BY;
            let is_current = |cached: &&CachedCredentials| match cached.credentials.expiry() {
                _ if cached.refusals_before != refusals => false,
                Some(expiry) => expiry > soon,
                None => cached.loaded.elapsed() < LIFETIME_WITHOUT_EXPIRY,
            };
            if let Some(cached) = cached.as_ref().filter(is_current) {
                return Ok(cached.credentials.clone());
            }
            let credentials = self.source.provide_credentials().await?;
            *cached = Some(CachedCredentials {
                credentials: credentials.clone(),
                loaded: Instant::now(),
                refusals_before: refusals,
            });
            Ok(credentials)
        })
    }
}
