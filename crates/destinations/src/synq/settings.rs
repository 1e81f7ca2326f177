//! Where the backend is, and how to sign in to it.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use athena_agent_model::is_confidential;
use secrecy::SecretString;
use url::{Position, Url};

use crate::http::{ClientError, address, is_tls};

/// The secret half of the OAuth2 credentials.
#[derive(Debug, Clone)]
pub enum ClientSecret {
    /// The secret itself.
    Value(SecretString),
    /// A file that is read at each sign-in, so that a rotated secret is picked up.
    File(PathBuf),
}

/// The `synq` section of the configuration.
#[derive(Debug, Clone)]
pub struct Settings {
    /// The public half of the OAuth2 credentials.
    pub client_id: String,
    /// The secret half.
    pub client_secret: ClientSecret,
    /// Serves the task stream, and is the default for the two below.
    pub endpoint: Endpoint,
    /// Takes the records.
    pub ingest_endpoint: Option<Endpoint>,
    /// Issues tokens.
    pub oauth_url: Option<Url>,
    /// PEM certificates that are trusted beside the system's roots.
    pub ca_pem: Option<Vec<u8>>,
    /// Whether credentials may travel without TLS beyond loopback.
    pub allow_plain_http: bool,
}

/// Settings that cannot work, or would not be safe.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    /// An endpoint could not be read.
    #[error("an endpoint is written `host:port`, or `http://host:port` without TLS")]
    Endpoint,
    /// The token URL is not a web address.
    #[error("`synq.oauth_url` must start with `https://`")]
    OauthUrl,
    /// Credentials would cross a network in the clear.
    #[error(
        "`synq.{0}` would send credentials without TLS: use `https://`, or set `agent.allow_plain_http`"
    )]
    PlainHttp(&'static str),
    /// The private CA could not be read.
    #[error("`synq.ca_file` must hold one or more PEM certificates")]
    Ca,
    /// There is nothing to verify the backend against.
    #[error(
        "this system has no root certificates: install `ca-certificates`, or set `synq.ca_file`"
    )]
    NoRoots,
    /// The proxy is of a kind that is not supported.
    #[error("`HTTPS_PROXY` must be an `http://` address")]
    Proxy,
}

impl From<ClientError> for SettingsError {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::Ca => Self::Ca,
            ClientError::NoRoots => Self::NoRoots,
            ClientError::Proxy => Self::Proxy,
        }
    }
}

impl Settings {
    /// `oauth_url`, or else `https://HOST/oauth2/token`. A plain endpoint keeps its scheme and port.
    pub fn token_url(&self) -> Url {
        self.oauth_url.clone().unwrap_or_else(|| {
            let mut url = self.endpoint.0.clone();
            url.set_path("/oauth2/token");
            if is_tls(&url) {
                // Only a URL without a host refuses this.
                _ = url.set_port(None);
            }
            url
        })
    }

    pub(crate) fn ingest(&self) -> &Endpoint {
        self.ingest_endpoint.as_ref().unwrap_or(&self.endpoint)
    }

    pub(crate) fn check(&self) -> Result<(), SettingsError> {
        let token_url = self.token_url();
        if !is_web(&token_url) {
            return Err(SettingsError::OauthUrl);
        }
        for (setting, url) in [
            ("endpoint", self.endpoint.url()),
            ("ingest_endpoint", self.ingest().url()),
            ("oauth_url", &token_url),
        ] {
            let host = url.host_str().unwrap_or_default();
            if !(is_confidential(url.scheme(), host) || self.allow_plain_http) {
                return Err(SettingsError::PlainHttp(setting));
            }
        }
        Ok(())
    }
}

/// A gRPC server. `host`, `host:port` and `https://…` use TLS; `http://…` does not.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint(Url);

impl Endpoint {
    pub(crate) fn url(&self) -> &Url {
        &self.0
    }
}

/// SYNQ's EU region.
impl Default for Endpoint {
    fn default() -> Self {
        Self(Url::parse("https://developer.synq.io").expect("a valid URL"))
    }
}

impl FromStr for Endpoint {
    type Err = SettingsError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let scheme = if text.contains("://") { "" } else { "https://" };
        let is_bare =
            |url: &Url| !url.authority().contains('@') && &url[Position::BeforePath..] == "/";
        Url::parse(&format!("{scheme}{}", text.trim()))
            .ok()
            .filter(|url| is_web(url) && is_bare(url))
            .map(Self)
            .ok_or(SettingsError::Endpoint)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if is_tls(&self.0) { "" } else { "http://" };
        write!(f, "{scheme}{}", address(&self.0))
    }
}

fn is_web(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}
