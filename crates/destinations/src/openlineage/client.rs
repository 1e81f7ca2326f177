//! Posts events over OpenLineage's HTTP transport, and decides which failures are tried again.

use std::time::Duration;

use athena_agent_engine::error_chain;
use backon::{BackoffBuilder, ExponentialBuilder};
use chrono::{DateTime, Utc};
use http::header::{CONTENT_TYPE, DATE, RETRY_AFTER};
use http::{HeaderMap, Method, StatusCode};
use hyper_util::client::proxy::matcher::Matcher;
use parking_lot::Mutex;
use reqwest::{RequestBuilder, Response};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};
use url::Url;

use super::{Settings, SettingsError};
use crate::http::{Network, address};

/// For all connections together.
pub(super) const MAX_REQUESTS: usize = 8;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(200);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);
/// A mistaken header must not silence the destination for days.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(15 * 60);
/// A consumer that has accepted an event this recently is taken to be up.
const RECENT: Duration = Duration::from_hours(1);
const MAX_REPLY_BYTES: usize = 1 << 20;

/// Why an event was not accepted. It quotes no reply, since a reply can echo the request.
#[derive(Debug, thiserror::Error)]
pub(super) enum SendError {
    #[error("cannot reach {address}: {cause}: check `url` and the network")]
    Unreachable { address: String, cause: String },
    #[error("{address} answered {status}: {}", advice(*.status))]
    Status { address: String, status: StatusCode },
    #[error(
        "{address} asked for a pause, which lasts another {seconds}s: wait, or raise its rate limit"
    )]
    Paused { address: String, seconds: u64 },
}

impl SendError {
    /// Whether the fault lies with one event, so that others may still be accepted.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Status { status, .. } if matches!(status.as_u16(), 400 | 413 | 422))
    }

    /// Some consumers answer 500 to an event that they cannot take. Only their taking others tells
    /// that from an outage.
    pub fn may_be_refusal(&self) -> bool {
        matches!(self, Self::Status { status, .. } if status.as_u16() == 500)
    }

    fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable { .. } => true,
            Self::Status { status, .. } => matches!(status.as_u16(), 408 | 429 | 500 | 502..=504),
            Self::Paused { .. } => false,
        }
    }
}

fn advice(status: StatusCode) -> &'static str {
    match status.as_u16() {
        300..=399 => "redirects are not followed, so set `url` to the final address",
        400 | 422 => "see the consumer's log for the reason",
        401 | 403 => "set `api_key` to a key that may post lineage",
        404 | 405 => "correct `url` or `endpoint`",
        413 => "raise the consumer's limit on the size of a request",
        429 => "wait, or raise the consumer's rate limit",
        500 => "see the consumer's log, and turn `dataset_events` off if it takes only run events",
        _ => "check that the consumer is healthy",
    }
}

pub(super) struct Client {
    http: reqwest::Client,
    url: Url,
    api_key: Option<SecretString>,
    retry_time: Duration,
    slots: Semaphore,
    /// The end of the last `Retry-After`. It holds back every request, of this delivery and of later ones.
    paused_until: Mutex<Instant>,
    last_accepted: Mutex<Option<Instant>>,
}

impl Client {
    pub fn new(settings: &Settings) -> Result<Self, SettingsError> {
        settings.validate()?;
        let url = settings.events_url();
        let network = Network {
            ca_pem: settings.ca_pem.as_deref(),
            proxies: &Matcher::from_env(),
        };
        Ok(Self {
            http: network.http_client(&url, |builder| builder.timeout(REQUEST_TIMEOUT))?,
            url,
            api_key: settings.api_key.clone(),
            retry_time: settings.retry_time,
            slots: Semaphore::new(MAX_REQUESTS),
            paused_until: Mutex::new(Instant::now()),
            last_accepted: Mutex::new(None),
        })
    }

    /// Posts one event. No try begins later than the retry time after the first.
    pub async fn post(&self, event: &str) -> Result<(), SendError> {
        let _slot = self.slots.acquire().await;
        let deadline = Instant::now() + self.retry_time;
        let mut delays = ExponentialBuilder::new()
            .with_min_delay(FIRST_RETRY_DELAY)
            .with_max_delay(MAX_RETRY_DELAY)
            .with_jitter()
            .without_max_times()
            .build();
        loop {
            self.wait_for_pause(deadline).await?;
            let error = match self.post_once(event).await {
                Err(error) if error.is_transient() => error,
                outcome => return outcome,
            };
            let retry_at = Instant::now() + delays.next().unwrap_or(MAX_RETRY_DELAY);
            if retry_at > deadline {
                return Err(error);
            }
            tracing::debug!("{error}; trying again");
            sleep_until(retry_at).await;
        }
    }

    /// Whether the consumer is known to be up.
    pub fn has_accepted_recently(&self) -> bool {
        let last = *self.last_accepted.lock();
        last.is_some_and(|at| at.elapsed() < RECENT)
    }

    /// Asks for the endpoint with `GET`, which no consumer takes for an event. Consumers answer that in
    /// many ways, so only a refused key, a redirect and an outage count as failures.
    pub async fn probe(&self) -> Result<(), SendError> {
        let status = self.send(self.request(Method::GET)).await?;
        match status.as_u16() {
            300..=399 | 401 | 403 | 502..=504 => Err(self.status_error(status)),
            _ => Ok(()),
        }
    }

    async fn wait_for_pause(&self, deadline: Instant) -> Result<(), SendError> {
        loop {
            let until = *self.paused_until.lock();
            let left = until.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Ok(());
            }
            if until > deadline {
                return Err(SendError::Paused {
                    address: address(&self.url),
                    seconds: left.as_secs() + 1,
                });
            }
            sleep_until(until).await;
        }
    }

    async fn post_once(&self, event: &str) -> Result<(), SendError> {
        let request = self
            .request(Method::POST)
            .header(CONTENT_TYPE, "application/json")
            .body(event.to_owned());
        match self.send(request).await? {
            status if status.is_success() => {
                *self.last_accepted.lock() = Some(Instant::now());
                Ok(())
            }
            status => Err(self.status_error(status)),
        }
    }

    fn request(&self, method: Method) -> RequestBuilder {
        let request = self.http.request(method, self.url.clone());
        match &self.api_key {
            Some(key) => request.bearer_auth(key.expose_secret().trim()),
            None => request,
        }
    }

    async fn send(&self, request: RequestBuilder) -> Result<StatusCode, SendError> {
        let reply = request
            .send()
            .await
            .map_err(|error| SendError::Unreachable {
                address: address(&self.url),
                cause: error_chain(&error.without_url()),
            })?;
        let status = reply.status();
        if let Some(pause) = retry_after(reply.headers()).filter(|_| !status.is_success()) {
            let mut until = self.paused_until.lock();
            *until = (*until).max(Instant::now() + pause);
        }
        discard(reply).await;
        Ok(status)
    }

    fn status_error(&self, status: StatusCode) -> SendError {
        SendError::Status {
            address: address(&self.url),
            status,
        }
    }
}

/// Reads a reply to its end, so that its connection can be used again.
async fn discard(mut reply: Response) {
    let mut bytes = 0;
    while bytes < MAX_REPLY_BYTES
        && let Ok(Some(chunk)) = reply.chunk().await
    {
        bytes += chunk.len();
    }
}

/// The header gives seconds, or a date by the server's own clock.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let date = |name| Some(DateTime::parse_from_rfc2822(text(name)?).ok()?.to_utc());
    let pause = match text(RETRY_AFTER)?.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => (date(RETRY_AFTER)? - date(DATE).unwrap_or_else(Utc::now))
            .to_std()
            .ok()?,
    };
    Some(pause.min(MAX_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_read_in_both_forms_and_capped() {
        let seconds = |value: &str| {
            let headers = HeaderMap::from_iter([
                (RETRY_AFTER, value.parse().unwrap()),
                (DATE, "Tue, 01 Dec 2026 08:00:00 GMT".parse().unwrap()),
            ]);
            retry_after(&headers).map(|pause| pause.as_secs())
        };
        assert_eq!(seconds("7"), Some(7));
        assert_eq!(seconds("Tue, 01 Dec 2026 08:01:30 GMT"), Some(90));
        assert_eq!(seconds("18446744073709551615"), Some(900));
        assert_eq!(seconds("Tue, 01 Dec 2026 07:00:00 GMT"), None);
        assert_eq!(seconds("soon"), None);
    }
}
