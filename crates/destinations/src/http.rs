//! The rules that every destination's connections follow: TLS roots, private CAs, proxies and redirects.

use std::time::Duration;

use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use reqwest::{Certificate, Client, ClientBuilder};
use url::Url;

pub(crate) const USER_AGENT: &str = concat!("athena-agent/", env!("CARGO_PKG_VERSION"));
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Why no client can be built. The destination adds the name of its own setting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum ClientError {
    /// The private CA could not be read.
    #[error("the CA file must hold one or more PEM certificates")]
    Ca,
    /// There is nothing to verify a server against.
    #[error("this system has no root certificates: install `ca-certificates`")]
    NoRoots,
    /// The proxy is of a kind that is not supported.
    #[error("`HTTPS_PROXY` must be an `http://` address")]
    Proxy,
}

/// How servers are reached and verified.
pub(crate) struct Network<'a> {
    /// PEM certificates that are trusted beside the system's roots.
    pub ca_pem: Option<&'a [u8]>,
    /// `Matcher::from_env()` reads `HTTPS_PROXY` and `NO_PROXY`.
    pub proxies: &'a Matcher,
}

impl Network<'_> {
    /// A client for the server at `url`. `configure` adds the caller's own options, such as a timeout.
    pub fn http_client(
        &self,
        url: &Url,
        configure: impl FnOnce(ClientBuilder) -> ClientBuilder,
    ) -> Result<Client, ClientError> {
        let mut builder = Client::builder()
            .user_agent(USER_AGENT)
            .connect_timeout(CONNECT_TIMEOUT)
            // A redirect would take credentials to a host that nobody configured.
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy();
        if let Some(intercept) = self.proxy(url)? {
            let mut proxy =
                reqwest::Proxy::all(intercept.uri().to_string()).map_err(|_| ClientError::Proxy)?;
            if let Some(credentials) = intercept.basic_auth() {
                proxy = proxy.custom_http_auth(credentials.clone());
            }
            builder = builder.proxy(proxy);
        }
        let private_roots = self.private_roots()?;
        builder = if is_tls(url) {
            builder.tls_certs_merge(private_roots)
        } else {
            // Loading the system's roots takes time, and plain HTTP does not need them.
            builder.tls_certs_only(private_roots)
        };
        configure(builder).build().map_err(|_| self.roots_error())
    }

    /// The proxy for `url`. Plain HTTP goes direct, since a proxy could read the credentials.
    pub fn proxy(&self, url: &Url) -> Result<Option<Intercept>, ClientError> {
        let target = url.as_str().parse().ok().filter(|_| is_tls(url));
        match target.and_then(|target| self.proxies.intercept(&target)) {
            Some(proxy) if proxy.uri().scheme_str() != Some("http") => Err(ClientError::Proxy),
            proxy => Ok(proxy),
        }
    }

    /// What is at fault when TLS cannot be set up.
    pub fn roots_error(&self) -> ClientError {
        match self.ca_pem {
            Some(_) => ClientError::Ca,
            None => ClientError::NoRoots,
        }
    }

    fn private_roots(&self) -> Result<Vec<Certificate>, ClientError> {
        match self.ca_pem.map(Certificate::from_pem_bundle) {
            None => Ok(Vec::new()),
            Some(Ok(roots)) if !roots.is_empty() => Ok(roots),
            Some(_) => Err(ClientError::Ca),
        }
    }
}

/// `host:port`, without the parts of a URL that could hold a secret.
pub(crate) fn address(url: &Url) -> String {
    let host = url.host_str().unwrap_or_default();
    format!("{host}:{}", url.port_or_known_default().unwrap_or_default())
}

pub(crate) fn is_tls(url: &Url) -> bool {
    url.scheme() == "https"
}
