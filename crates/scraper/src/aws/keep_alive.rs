//! Bounds the sockets that a pool keeps open, over all its hosts.
//!
//! The pool can bound them only for each host, and every bucket is a host. A host has as many sockets
//! as it lately had requests at once, so those peaks are added up. A request that would take the sum
//! past the limit closes its socket after the reply.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
/// The pool looks for idle sockets once in each timeout, so one may stay for two.
const PERIOD: Duration = IDLE_TIMEOUT.saturating_mul(2);
const MAX_SOCKETS: usize = 192;

#[derive(Debug, Default, Clone)]
pub(super) struct KeepAlive(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    hosts: HashMap<String, Host>,
    period_began: Option<Instant>,
}

#[derive(Debug, Default)]
struct Host {
    in_use: usize,
    peak: usize,
    previous_peak: usize,
}

/// A request's right to leave its socket open. Drop it when the request is over.
pub(super) struct Lease {
    keep_alive: KeepAlive,
    host: String,
}

impl KeepAlive {
    pub fn lease(&self, name: &str) -> Option<Lease> {
        let mut state = self.0.lock();
        state.forget_closed_sockets();
        let has_idle_socket = |host: &Host| host.in_use < host.sockets();
        if !state.hosts.get(name).is_some_and(has_idle_socket)
            && state.hosts.values().map(Host::sockets).sum::<usize>() >= MAX_SOCKETS
        {
            return None;
        }
        let host = state.hosts.entry(name.to_owned()).or_default();
        host.in_use += 1;
        host.peak = host.peak.max(host.in_use);
        Some(Lease {
            keep_alive: self.clone(),
            host: name.to_owned(),
        })
    }
}

impl State {
    fn forget_closed_sockets(&mut self) {
        let age = self.period_began.get_or_insert_with(Instant::now).elapsed();
        if age < PERIOD {
            return;
        }
        self.period_began = Some(Instant::now());
        self.hosts.retain(|_, host| {
            host.previous_peak = if age < 2 * PERIOD { host.peak } else { 0 };
            host.peak = host.in_use;
            host.sockets() > 0
        });
    }
}

impl Host {
    fn sockets(&self) -> usize {
        self.peak.max(self.previous_peak)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(host) = self.keep_alive.0.lock().hosts.get_mut(&self.host) {
            host.in_use -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_new_host_keeps_no_socket_until_older_ones_have_closed() {
        let keep_alive = KeepAlive::default();
        let buckets = (0..1000).filter_map(|bucket| keep_alive.lease(&format!("b{bucket}")));
        assert_eq!(buckets.count(), MAX_SOCKETS);
        let reused = keep_alive.lease("b0");
        assert!(reused.is_some());
        assert!(keep_alive.lease("b0").is_none());
        for _ in 0..2 {
            assert!(keep_alive.lease("new").is_none());
            tokio::time::advance(PERIOD).await;
        }
        assert!(keep_alive.lease("new").is_some());
    }
}
