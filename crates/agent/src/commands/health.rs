//! `health`: asks the agent on this host for `/healthz`, in an image that has no shell and no curl.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Exit;
use crate::config::{Purpose, Sources};

pub async fn health(sources: &Sources) -> Result<Exit> {
    let loaded = sources.load(Purpose::Local)?;
    let mut address =
        loaded.config.agent.admin_addr.0.ok_or_else(|| {
            loaded.invalid("agent.admin_addr", "is off, so there is nothing to ask")
        })?;
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .timeout(Duration::from_secs(5))
        .build()?;
    let reply = client.get(format!("http://{address}/healthz")).send().await;
    let reply = reply.with_context(|| format!("no agent answers on {address}"))?;
    let (status, body) = (reply.status(), reply.text().await?);
    ensure!(status.is_success(), "{body}");
    super::print(body)
}
