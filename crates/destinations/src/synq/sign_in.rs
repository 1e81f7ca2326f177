//! OAuth2 client credentials, and what the token response tells of the backend's clock.

use std::sync::Arc;
use std::time::Duration;

use athena_agent_model::Time;
use chrono::{DateTime, TimeDelta, Utc};
use http::{StatusCode, header};
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use tokio::time::Instant;
use tonic::metadata::AsciiMetadataValue;
use url::Url;

use super::error::{Error, Kind};
use super::settings::{ClientSecret, Settings, SettingsError};
use crate::http::{Network, address};

const SIGN_IN_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_RESPONSE_BYTES: usize = 256 << 10;
/// For a token that does not say how long it lasts.
const ASSUMED_LIFETIME_SECONDS: u64 = 600;
/// How far a `Date` header may lag: it is rounded down to the second, and takes time to arrive.
const DATE_LAG: TimeDelta = TimeDelta::seconds(2);

/// Keeps one token fresh.
pub(crate) struct SignIn {
    client: reqwest::Client,
    url: Url,
    client_id: String,
    client_secret: ClientSecret,
    current: Mutex<Option<Arc<Session>>>,
    /// Held while signing in, so that concurrent calls share one new token.
    turn: tokio::sync::Mutex<()>,
}

/// One token.
pub(crate) struct Session {
    authorization: AsciiMetadataValue,
    received: Instant,
    renew_after: Duration,
    date: Option<Time>,
}

#[derive(Deserialize)]
struct Grant {
    access_token: SecretString,
    /// A number, though some servers quote it.
    #[serde(default)]
    expires_in: serde_json::Value,
}

impl SignIn {
    pub fn new(settings: Settings, network: &Network) -> Result<Self, SettingsError> {
        let url = settings.token_url();
        Ok(Self {
            client: network.http_client(&url, |client| {
                client.timeout(SIGN_IN_TIMEOUT).pool_max_idle_per_host(0)
            })?,
            url,
            client_id: settings.client_id,
            client_secret: settings.client_secret,
            current: Mutex::default(),
            turn: tokio::sync::Mutex::default(),
        })
    }

    /// The current session, or a new one if that is close to its end.
    pub async fn session(&self) -> Result<Arc<Session>, Error> {
        let _turn = self.turn.lock().await;
        let current = self.current.lock().clone();
        if let Some(session) = current.filter(|session| session.is_fresh()) {
            return Ok(session);
        }
        let session = Arc::new(self.request().await?);
        *self.current.lock() = Some(session.clone());
        Ok(session)
    }

    /// Makes the next call sign in again.
    pub fn forget(&self) {
        *self.current.lock() = None;
    }

    /// Forgets a session that was refused, unless another call has replaced it already.
    pub fn discard(&self, refused: &Arc<Session>) {
        let mut current = self.current.lock();
        current.take_if(|session| Arc::ptr_eq(session, refused));
    }

    async fn request(&self) -> Result<Session, Error> {
        let secret = self.secret().await?;
        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", &self.client_id),
            ("client_secret", secret.expose_secret()),
        ];
        let unreachable =
            |error: reqwest::Error| Error::network(&address(&self.url), error.without_url());
        let request = self.client.post(self.url.clone()).form(&form);
        let mut response = request.send().await.map_err(unreachable)?;
        let received = Instant::now();
        if !response.status().is_success() {
            return Err(self.refusal(response.status()));
        }
        let date = response.headers().get(header::DATE).and_then(|date| {
            let date = DateTime::parse_from_rfc2822(date.to_str().ok()?).ok()?;
            Some(date.to_utc())
        });
        let mut body = Vec::new();
        while body.len() <= MAX_RESPONSE_BYTES
            && let Some(chunk) = response.chunk().await.map_err(unreachable)?
        {
            body.extend_from_slice(&chunk);
        }
        Session::read(&body, received, date).ok_or_else(|| {
            let server = address(&self.url);
            let message = format!("{server} sent no usable token: check `synq.oauth_url`");
            Error::new(Kind::Permanent, message)
        })
    }

    async fn secret(&self) -> Result<SecretString, Error> {
        match &self.client_secret {
            ClientSecret::Value(secret) => Ok(secret.clone()),
            ClientSecret::File(path) => match tokio::fs::read_to_string(path).await {
                Ok(text) => Ok(text.trim_end_matches(['\r', '\n']).into()),
                Err(cause) => {
                    let path = path.display();
                    let message = format!("cannot read `synq.client_secret_file` {path}");
                    Err(Error::new(Kind::Permanent, message).caused_by(cause))
                }
            },
        }
    }

    /// The body is left out, since it could echo the secret.
    fn refusal(&self, status: StatusCode) -> Error {
        let (kind, fix) = match (status.as_u16(), &self.client_secret) {
            (408 | 429 | 500.., _) => (Kind::Outage, ""),
            (400 | 401 | 403, ClientSecret::Value(_)) => (
                Kind::Permanent,
                ": check `synq.client_id` and `synq.client_secret`",
            ),
            (400 | 401 | 403, ClientSecret::File(_)) => (
                Kind::Permanent,
                ": check `synq.client_id` and `synq.client_secret_file`",
            ),
            _ => (Kind::Permanent, ": check `synq.oauth_url`"),
        };
        let server = address(&self.url);
        Error::new(
            kind,
            format!("{server} answered the sign-in with {status}{fix}"),
        )
    }
}

impl Session {
    fn read(body: &[u8], received: Instant, date: Option<Time>) -> Option<Self> {
        let grant: Grant = serde_json::from_slice(body).ok()?;
        let token = Some(grant.access_token.expose_secret()).filter(|token| !token.is_empty())?;
        let mut authorization: AsciiMetadataValue = format!("Bearer {token}").parse().ok()?;
        authorization.set_sensitive(true);
        let lifetime = grant
            .expires_in
            .as_u64()
            .or_else(|| grant.expires_in.as_str()?.parse().ok())
            .unwrap_or(ASSUMED_LIFETIME_SECONDS);
        Some(Self {
            authorization,
            received,
            renew_after: Duration::from_secs(lifetime) / 5 * 4,
            date,
        })
    }

    fn is_fresh(&self) -> bool {
        self.received.elapsed() < self.renew_after
    }

    pub fn authorize<T>(&self, message: T) -> tonic::Request<T> {
        let mut request = tonic::Request::new(message);
        let metadata = request.metadata_mut();
        metadata.insert("authorization", self.authorization.clone());
        request
    }

    /// The backend's `Date`, carried forward on a clock that cannot jump.
    pub fn backend_time(&self) -> Option<Time> {
        Some(self.date? + self.received.elapsed())
    }

    /// The system's time, unless the backend's clock contradicts it.
    pub fn now(&self) -> Time {
        match self.backend_time() {
            Some(earliest) => Utc::now().clamp(earliest, earliest + DATE_LAG),
            None => Utc::now(),
        }
    }
}
