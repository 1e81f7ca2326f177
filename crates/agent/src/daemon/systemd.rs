//! Tells systemd how the daemon is doing. Elsewhere these do nothing.

use std::sync::Arc;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio_util::task::AbortOnDropHandle;

use super::StatusRegistry;

pub(super) fn ready() {
    notify(&[NotifyState::Ready]);
}

pub(super) fn reloading() {
    let now = NotifyState::monotonic_usec_now();
    notify(
        &[NotifyState::Reloading]
            .into_iter()
            .chain(now)
            .collect::<Vec<_>>(),
    );
}

pub(super) fn stopping() {
    notify(&[NotifyState::Stopping]);
}

/// Feeds the watchdog for as long as `/healthz` would pass.
pub(super) fn watchdog(registry: Arc<StatusRegistry>) -> Option<AbortOnDropHandle<()>> {
    let mut microseconds = 0;
    sd_notify::watchdog_enabled(false, &mut microseconds).then_some(())?;
    Some(AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            if registry.status().not_healthy.is_empty() {
                notify(&[NotifyState::Watchdog]);
            }
            tokio::time::sleep(Duration::from_micros(microseconds / 3)).await;
        }
    })))
}

fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(false, states) {
        tracing::debug!(%error, "systemd was not notified");
    }
}
