//! gRPC connections: TLS, proxies and keepalive.

use std::sync::OnceLock;
use std::time::Duration;

use hyper_util::client::legacy::connect::{HttpConnector, proxy::Tunnel};
use hyper_util::client::proxy::matcher::Intercept;
use tonic::transport::{self, Channel, ClientTlsConfig};
use url::Url;

use super::settings::SettingsError;
use crate::http::{CONNECT_TIMEOUT, Network, USER_AGENT, address, is_tls};

const PING_TIMEOUT: Duration = Duration::from_secs(10);
/// Keeps NAT gateways from forgetting a quiet connection, and notices when one has.
const TCP_KEEPALIVE: Duration = Duration::from_secs(30);

/// One gRPC server. Its channel is made at first use, as that needs a runtime.
pub(crate) struct Peer {
    pub address: String,
    endpoint: transport::Endpoint,
    proxy: Option<Intercept>,
    channel: OnceLock<Channel>,
}

impl Peer {
    /// The server is pinged when a call has heard nothing from it for `ping_after`.
    pub fn new(network: &Network, url: &Url, ping_after: Duration) -> Result<Self, SettingsError> {
        let mut endpoint = transport::Endpoint::from_shared(url.to_string())
            .and_then(|endpoint| endpoint.user_agent(USER_AGENT))
            .map_err(|_| SettingsError::Endpoint)?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(ping_after)
            .keep_alive_timeout(PING_TIMEOUT);
        if is_tls(url) {
            let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
            let tls = ClientTlsConfig::new()
                .domain_name(host)
                .ca_certificates(network.ca_pem.map(transport::Certificate::from_pem));
            endpoint = match endpoint.clone().tls_config(tls.clone().with_native_roots()) {
                // A private CA is enough on a system that has no roots.
                Err(_) if network.ca_pem.is_some() => endpoint.tls_config(tls),
                outcome => outcome,
            }
            .map_err(|_| network.roots_error())?;
        }
        Ok(Self {
            address: address(url),
            endpoint,
            proxy: network.proxy(url)?,
            channel: OnceLock::new(),
        })
    }

    pub fn channel(&self) -> Channel {
        self.channel.get_or_init(|| self.open()).clone()
    }

    /// Opens a connection and closes it again, with no call.
    pub async fn connect(&self) -> Result<(), transport::Error> {
        let channel = match self.tunnel() {
            Some(tunnel) => self.endpoint.connect_with_connector(tunnel).await,
            None => self.endpoint.connect_with_connector(tcp()).await,
        };
        channel.map(drop)
    }

    fn open(&self) -> Channel {
        match self.tunnel() {
            Some(tunnel) => self.endpoint.connect_with_connector_lazy(tunnel),
            None => self.endpoint.connect_with_connector_lazy(tcp()),
        }
    }

    fn tunnel(&self) -> Option<Tunnel<HttpConnector>> {
        let proxy = self.proxy.as_ref()?;
        let tunnel = Tunnel::new(proxy.uri().clone(), tcp());
        Some(match proxy.basic_auth() {
            Some(credentials) => tunnel.with_auth(credentials.clone()),
            None => tunnel,
        })
    }
}

fn tcp() -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(TCP_KEEPALIVE));
    tcp.set_keepalive_interval(Some(PING_TIMEOUT));
    tcp
}
