//! Sends records to SYNQ and receives its tasks. No protobuf type appears in the API.
//!
//! A call that returns a [`Receipt`] has settled every record: the backend accepted it, or refused
//! that very record. After an [`Error`], any part may have arrived, and sending it again is safe.
//! Dropping a future cancels its requests.

mod backend;
mod courier;
mod dry_run;
mod error;
mod history;
mod lineage;
mod network;
mod settings;
mod sign_in;
mod tasks;
#[cfg(test)]
mod tests;
mod transport;
mod upload;
mod wire;

use std::io::Write;
use std::sync::Arc;

use athena_agent_model::Time;
use hyper_util::client::proxy::matcher::Matcher;

pub use courier::{Receipt, Rejected};
pub use error::Error;
pub use lineage::Replace;
pub use settings::{ClientSecret, Endpoint, Settings, SettingsError};
pub use tasks::{AvailableConnection, Backlog, Ending, Hello, LogLine};
pub use transport::MAX_MESSAGE_BYTES;
pub use upload::Upload;
pub use wire::Origin;

use backend::Backend;
use transport::{Patience, Transport};

/// The way to the backend. Clones share one token, one connection and one bound on concurrency.
#[derive(Clone)]
pub struct Uplink {
    transport: Arc<Transport>,
}

impl Uplink {
    /// Checks the settings and reads `HTTPS_PROXY` and `NO_PROXY`. It connects at first use.
    pub fn new(settings: Settings) -> Result<Self, SettingsError> {
        Self::with(settings, &Matcher::from_env(), Patience::default())
    }

    fn with(
        settings: Settings,
        proxies: &Matcher,
        patience: Patience,
    ) -> Result<Self, SettingsError> {
        let transport = Transport::live(Backend::new(settings, proxies)?, patience).into();
        Ok(Self { transport })
    }

    /// Sends nothing, and writes each request as one JSON line: `{"method":…,"request":…}`.
    pub fn dry_run(out: impl Write + Send + 'static) -> Self {
        let transport = Transport::dry_run(out).into();
        Self { transport }
    }

    /// Signs in afresh, without retries. Gives the backend's clock, to the second, if it tells it.
    pub async fn check_sign_in(&self) -> Result<Option<Time>, Error> {
        let Some(backend) = self.transport.backend() else {
            return Ok(None);
        };
        backend.sign_in.forget();
        Ok(backend.sign_in.session().await?.backend_time())
    }

    /// Proves that the ingest endpoint takes the token, with no retries and no record.
    pub async fn check_backend(&self) -> Result<(), Error> {
        self.transport.check().await
    }

    /// The size of all accepted ingestion requests so far, before compression.
    pub fn bytes_sent(&self) -> u64 {
        self.transport.bytes_sent()
    }
}
