//! The settings of one OpenLineage destination.

use std::time::Duration;

use athena_agent_model::is_confidential;
use athena_agent_store::digest;
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use crate::http::ClientError;

/// The path of the standard HTTP transport.
pub const DEFAULT_ENDPOINT: &str = "api/v1/lineage";
/// The namespace of jobs, unless another is set.
pub const DEFAULT_NAMESPACE: &str = "athena";

/// Where events go, and how they name things. It has no `Debug`, as a URL can hold a secret.
#[derive(Clone)]
pub struct Settings {
    /// The consumer's base URL.
    pub url: Url,
    /// The path below `url` that takes events.
    pub endpoint: String,
    /// Sent as a bearer token.
    pub api_key: Option<SecretString>,
    /// The namespace of jobs.
    pub namespace: String,
    /// Which of a table's names is the main one.
    pub dataset_names: DatasetNames,
    /// Whether each new or changed table gets a `DatasetEvent`.
    pub dataset_events: bool,
    /// PEM certificates that are trusted beside the system's roots.
    pub ca_pem: Option<Vec<u8>>,
    /// How long one event is tried before the delivery fails.
    pub retry_time: Duration,
}

/// Which of a table's names is the main one. The other is sent as a symlink.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DatasetNames {
    /// `CATALOG.DATABASE.TABLE` in `awsathena://athena.REGION.amazonaws.com`.
    Athena,
    /// `table/DATABASE/TABLE` in `arn:aws:glue:REGION:ACCOUNT`.
    Glue,
}

/// Why settings cannot be used. It quotes none of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum SettingsError {
    /// The URL is not one of HTTP.
    #[error("`url` must start with `https://` or `http://`")]
    Scheme,
    /// The endpoint is more than a path.
    #[error(
        "`endpoint` must be a path, such as `api/v1/lineage`: put the host and any query in `url`"
    )]
    Endpoint,
    /// A secret would cross the network in the clear.
    #[error(
        "an `api_key`, or a login or query in the URL, goes over plain HTTP only to loopback: use `https://`"
    )]
    PlainHttp,
    /// The key cannot go in a header.
    #[error("`api_key` must be one line of ASCII text")]
    ApiKey,
    /// Both would go in the `Authorization` header.
    #[error("`url` holds a login, and `api_key` is set too: keep one of them")]
    TwoCredentials,
    /// No HTTP client can be built.
    #[error(transparent)]
    Client(#[from] ClientError),
}

impl Settings {
    /// The defaults for a consumer at `url`.
    pub fn new(url: Url) -> Self {
        Self {
            url,
            endpoint: DEFAULT_ENDPOINT.to_owned(),
            api_key: None,
            namespace: DEFAULT_NAMESPACE.to_owned(),
            dataset_names: DatasetNames::Athena,
            dataset_events: false,
            ca_pem: None,
            retry_time: Duration::from_secs(20),
        }
    }

    /// Checks all that can be checked without building a client.
    pub fn validate(&self) -> Result<(), SettingsError> {
        let url = self.events_url();
        let has_login = !url.username().is_empty() || url.password().is_some();
        let has_secret = has_login || self.api_key.is_some() || url.query().is_some();
        let is_header_text = |key: &SecretString| {
            let mut characters = key.expose_secret().trim().chars();
            characters.all(|c| c.is_ascii_graphic() || c == ' ')
        };
        if !matches!(url.scheme(), "http" | "https") {
            Err(SettingsError::Scheme)
        } else if self.endpoint.contains("://") || self.endpoint.contains('?') {
            Err(SettingsError::Endpoint)
        } else if has_secret && !is_confidential(url.scheme(), url.host_str().unwrap_or_default()) {
            Err(SettingsError::PlainHttp)
        } else if has_login && self.api_key.is_some() {
            Err(SettingsError::TwoCredentials)
        } else if !self.api_key.iter().all(is_header_text) {
            Err(SettingsError::ApiKey)
        } else {
            Ok(())
        }
    }

    /// Tells consumers apart, without any secret. A path can hold a token, so an unusual one is hashed.
    /// The login and the query are left out, so that a new secret does not start afresh.
    pub fn address(&self) -> String {
        let url = self.events_url();
        let origin = url.origin().ascii_serialization();
        match url.path().trim_matches('/') {
            DEFAULT_ENDPOINT => origin,
            path => format!("{origin}/#{:08x}", digest(path) as u32),
        }
    }

    /// Where events are posted.
    pub(super) fn events_url(&self) -> Url {
        let mut url = self.url.clone();
        let base = self.url.path().trim_end_matches('/');
        let path = self.endpoint.trim_start_matches('/');
        // People often paste the whole address into `url`.
        if !path.is_empty() && !base.ends_with(&format!("/{path}")) {
            url.set_path(&format!("{base}/{path}"));
        }
        url
    }
}
