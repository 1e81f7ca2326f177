//! Turns [`Access`] into SDK configuration: credentials that renew, and the HTTP client.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use athena_agent_model::is_confidential;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::retry::RetryConfig;
use aws_config::stalled_stream_protection::StalledStreamProtectionConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_smithy_runtime_api::client::http::{
    HttpClient, HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector,
    http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::HttpRequest;
use aws_smithy_runtime_api::client::result::ConnectorError;
use secrecy::ExposeSecret;
use tokio::sync::Mutex;

use super::clock::Clock;
use super::credentials::ExpiryTracker;
use super::network::{Network, Pool};
use crate::Access;

pub(crate) struct Session {
    /// The agent's own identity.
    pub own: SdkConfig,
    /// The identity that reads the lake: the assumed role, if there is one.
    pub working: SdkConfig,
    pub clock: Arc<Clock>,
    /// Keeps it in [`Identities`].
    _identity: Arc<OwnIdentity>,
}

#[derive(Debug, thiserror::Error)]
#[error("the endpoint is plain HTTP beyond loopback: use https, or set `agent.allow_plain_http`")]
pub(super) struct PlainHttpRefused;

/// The agent's own identities. Connections that sign in alike share one, so that 200 of them ask the
/// host for credentials once, and not 200 times.
#[derive(Default)]
pub(crate) struct Identities(Mutex<HashMap<IdentityKey, Weak<OwnIdentity>>>);

/// All that shapes an [`OwnIdentity`] without fixed keys.
#[derive(PartialEq, Eq, Hash)]
struct IdentityKey {
    region: String,
    profile: Option<String>,
    ca_pem: Option<Vec<u8>>,
    allow_plain_http: bool,
    endpoint_url: Option<String>,
    request_timeout: Duration,
}

struct OwnIdentity {
    config: SdkConfig,
    clock: Arc<Clock>,
}

impl Identities {
    pub async fn clear(&self) {
        self.0.lock().await.clear();
    }

    async fn get(&self, access: &Access, network: &Network) -> Arc<OwnIdentity> {
        if access.keys.is_some() {
            return Arc::new(OwnIdentity::load(access, network).await);
        }
        let key = IdentityKey {
            region: access.region.clone(),
            profile: access.profile.clone(),
            ca_pem: access.ca_pem.clone(),
            allow_plain_http: access.allow_plain_http,
            endpoint_url: access.endpoint_url.clone(),
            request_timeout: access.request_timeout,
        };
        let mut identities = self.0.lock().await;
        if let Some(identity) = identities.get(&key).and_then(Weak::upgrade) {
            return identity;
        }
        let identity = Arc::new(OwnIdentity::load(access, network).await);
        identities.insert(key, Arc::downgrade(&identity));
        identity
    }
}

impl Session {
    pub async fn load(access: &Access, network: &Network) -> Self {
        let identity = network.identities.get(access, network).await;
        let working = match &access.role_arn {
            Some(role) => {
                // When AWS refuses one role's keys as expired, those of other roles are still good.
                let expiry_tracker = ExpiryTracker::with_clock(identity.clock.clone());
                let pool = network.pool(&access.ca_pem);
                let http = http_client(access, pool, expiry_tracker.clone());
                let assumed = assume(role, access, &identity.config).await;
                expiry_tracker.cache_credentials(&assumed.into_builder().http_client(http).build())
            }
            None => identity.config.clone(),
        };
        Self {
            own: identity.config.clone(),
            working,
            clock: identity.clock.clone(),
            _identity: identity,
        }
    }
}

impl OwnIdentity {
    async fn load(access: &Access, network: &Network) -> Self {
        let expiry_tracker = ExpiryTracker::default();
        let timeouts = TimeoutConfig::builder().operation_attempt_timeout(access.request_timeout);
        let region = Region::new(access.region.clone());
        let http = http_client(access, network.pool(&access.ca_pem), expiry_tracker.clone());
        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .region(region.clone())
            .http_client(http.clone())
            .timeout_config(timeouts.build())
            // Its check loops for as long as the clock has jumped. Our timeouts already end a stalled call.
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            // `Caller` retries, so that it sees every throttle.
            .retry_config(RetryConfig::disabled());
        if let Some(url) = &access.endpoint_url {
            loader = loader.endpoint_url(url);
        }
        if let Some(profile) = &access.profile {
            // The default chain would prefer keys in the environment to the profile that was named.
            let context = ProviderConfig::without_region()
                .with_region(Some(region))
                .with_http_client(http);
            let provider = ProfileFileCredentialsProvider::builder().configure(&context);
            loader = (loader.profile_name(profile))
                .credentials_provider(provider.profile_name(profile).build());
        }
        if let Some(keys) = &access.keys {
            let token = keys
                .session_token
                .as_ref()
                .map(|token| token.expose_secret().to_owned());
            let secret = keys.secret_access_key.expose_secret();
            let keys = Credentials::new(&keys.access_key_id, secret, token, None, "config");
            loader = loader.credentials_provider(keys);
        }
        Self {
            config: expiry_tracker.cache_credentials(&loader.load().await),
            clock: expiry_tracker.clock,
        }
    }
}

async fn assume(role: &str, access: &Access, own: &SdkConfig) -> SdkConfig {
    let name = access
        .role_session_name
        .as_deref()
        .unwrap_or("athena-agent");
    let mut role = AssumeRoleProvider::builder(role)
        .session_name(name)
        .configure(own);
    if let Some(id) = &access.external_id {
        role = role.external_id(id);
    }
    let provider = SharedCredentialsProvider::new(role.build().await);
    own.to_builder().credentials_provider(provider).build()
}

fn http_client(
    access: &Access,
    pool: Arc<Pool>,
    expiry_tracker: ExpiryTracker,
) -> SharedHttpClient {
    let allow_plain_http = access.allow_plain_http;
    http_client_fn(move |settings, components| {
        SharedHttpConnector::new(CheckedConnector {
            inner: pool.client.http_connector(settings, components),
            pool: pool.clone(),
            expiry_tracker: expiry_tracker.clone(),
            allow_plain_http,
        })
    })
}

/// Refuses to send credentials in the clear, and shows replies to the [`ExpiryTracker`]. The credential
/// providers use it too, so that no request escapes it.
#[derive(Debug, Clone)]
struct CheckedConnector {
    inner: SharedHttpConnector,
    pool: Arc<Pool>,
    expiry_tracker: ExpiryTracker,
    allow_plain_http: bool,
}

impl HttpConnector for CheckedConnector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let authorization = request.headers().get("authorization");
        let is_signed = authorization.is_some_and(|value| value.starts_with("AWS4"));
        // The host's own credential endpoints are plain HTTP by design. They take no signature and no POST.
        let carries_credentials = is_signed || request.method() == "POST";
        if carries_credentials && !self.allow_plain_http && is_exposed(request.uri()) {
            return HttpConnectorFuture::ready(Err(ConnectorError::user(PlainHttpRefused.into())));
        }
        let connector = self.clone();
        HttpConnectorFuture::new(async move {
            let mut reply = connector.pool.send(&connector.inner, request).await?;
            if is_signed {
                connector.expiry_tracker.observe(&mut reply).await?;
            }
            Ok(reply)
        })
    }
}

fn is_exposed(uri: &str) -> bool {
    !uri.parse::<http::Uri>().is_ok_and(|uri| {
        is_confidential(
            uri.scheme_str().unwrap_or_default(),
            uri.host().unwrap_or_default(),
        )
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_tls_and_loopback_may_carry_credentials() {
        for safe in [
            "https://glue.example/",
            "http://127.0.0.1:1/",
            "http://[::1]:1/",
            "http://localhost/",
        ] {
            assert!(!super::is_exposed(safe), "{safe}");
        }
        for exposed in [
            "http://glue.example/",
            "http://127.0.0.1.example/",
            "http://localhost@a.example/",
        ] {
            assert!(super::is_exposed(exposed), "{exposed}");
        }
    }
}
