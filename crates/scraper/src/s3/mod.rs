//! Listing and reading S3, in whichever region a bucket is.

mod clients;
mod footer;
mod list;
mod read;
mod requester_pays;
#[cfg(test)]
mod tests;
mod url;

use std::sync::Arc;
use std::time::Duration;

use aws_config::SdkConfig;
use aws_sdk_s3::Client;
use futures::TryFutureExt;

use self::clients::Clients;
pub(crate) use self::list::{Depth, File, Page};
pub(crate) use self::read::ByteRange;
use self::requester_pays::Payment;
pub use self::url::S3Url;
use crate::aws::{Attempt, Caller};
use crate::{Error, MemoryBudget, Operation, Settings, Shared};

/// S3 as one connection sees it. Clones share their clients and limits.
#[derive(Clone)]
pub(crate) struct S3 {
    clients: Arc<Clients>,
    caller: Caller,
    timeout: Duration,
    payment: Payment,
    lists_restore_status: bool,
    /// The process's budget, [`Shared::memory`].
    pub memory: MemoryBudget,
}

impl S3 {
    /// For the buckets that hold tables and query results.
    pub fn new(config: &SdkConfig, settings: &Settings, shared: &Shared, caller: Caller) -> Self {
        Self {
            clients: Arc::new(Clients::new(config)),
            caller,
            timeout: settings.access.request_timeout,
            payment: match settings.requester_pays {
                true => Payment::Agreed,
                false => Payment::Declined,
            },
            lists_restore_status: false,
            memory: shared.memory.clone(),
        }
    }

    /// For the buckets that hold the agent's own files, which `config`'s credentials reach.
    pub fn for_own_files(&self, config: &SdkConfig) -> Self {
        Self {
            clients: Arc::new(Clients::new(config)),
            payment: Payment::NotApplicable,
            ..self.clone()
        }
    }

    /// Makes a call about a key or prefix, with the client for its bucket's region.
    pub async fn call<A: Attempt>(
        &self,
        operation: Operation,
        url: &S3Url,
        send: impl Fn(Client) -> A,
    ) -> Result<A::Reply, Error> {
        let bucket = self.clients.bucket(&url.bucket);
        let attempt = || {
            let bucket = bucket.clone();
            send(self.clients.client_for(&bucket))
                .inspect_err(move |error| bucket.learn_region(error.raw_response()))
        };
        self.caller.call_bucket(operation, url, attempt).await
    }

    pub async fn delete(&self, url: &S3Url) -> Result<(), Error> {
        let send = |client: Client| {
            client
                .delete_object()
                .bucket(&url.bucket)
                .key(&url.key)
                .send()
        };
        self.call(Operation::DeleteObject, url, send)
            .await
            .map(drop)
    }
}
