//! Listing and reading S3, in whichever region a bucket is.

mod footer;
mod list;
mod read;
#[cfg(test)]
mod tests;
mod url;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use aws_config::{Region, SdkConfig};
use aws_sdk_s3::Client;
use aws_sdk_s3::types::RequestPayer;
use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_runtime_api::client::result::SdkError;
use aws_smithy_types::error::metadata::ProvideErrorMetadata;
use parking_lot::Mutex;

pub(crate) use self::list::{Depth, File, Page};
pub(crate) use self::read::{ByteRange, ObjectPart};
pub use self::url::S3Url;
use crate::aws::Caller;
use crate::{Error, MemoryBudget, Operation, Settings, Shared};

#[derive(Clone)]
pub(crate) struct S3 {
    /// For the connection's own region.
    client: Client,
    /// For the buckets that S3 has said are elsewhere.
    clients_by_bucket: Arc<Mutex<HashMap<String, Client>>>,
    caller: Caller,
    timeout: Duration,
    payer: Option<RequestPayer>,
    lists_restore_status: bool,
    /// The process's budget, [`Shared::memory`].
    pub memory: MemoryBudget,
}

impl S3 {
    pub fn new(config: &SdkConfig, settings: &Settings, shared: &Shared, caller: Caller) -> Self {
        let is_emulated = config.endpoint_url().is_some();
        let config = aws_sdk_s3::config::Builder::from(config).force_path_style(is_emulated);
        Self {
            client: Client::from_conf(config.build()),
            clients_by_bucket: Arc::default(),
            caller,
            timeout: settings.access.request_timeout,
            payer: settings.requester_pays.then_some(RequestPayer::Requester),
            lists_restore_status: false,
            memory: shared.memory.clone(),
        }
    }

    /// Errors name the bucket alone: keys hold partition values, which are data.
    pub async fn call<T, E, F>(
        &self,
        operation: Operation,
        bucket: &str,
        send: impl Fn(Client) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, SdkError<E, HttpResponse>>>,
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let attempt = || async {
            send(self.client_for(bucket))
                .await
                .inspect_err(|error| self.learn_region(bucket, error.raw_response()))
        };
        self.caller
            .call(operation, &format!("s3://{bucket}"), attempt)
            .await
    }

    pub async fn delete(&self, url: &S3Url) -> Result<(), Error> {
        let send = |client: Client| {
            client
                .delete_object()
                .bucket(&url.bucket)
                .key(&url.key)
                .send()
        };
        self.call(Operation::DeleteObject, &url.bucket, send)
            .await
            .map(drop)
    }

    fn client_for(&self, bucket: &str) -> Client {
        let clients = self.clients_by_bucket.lock();
        clients.get(bucket).unwrap_or(&self.client).clone()
    }

    fn learn_region(&self, bucket: &str, reply: Option<&HttpResponse>) {
        let named = reply.and_then(|reply| reply.headers().get("x-amz-bucket-region"));
        if let Some(region) = named {
            let config = self.client.config().to_builder();
            let config = config.region(Region::new(region.to_owned()));
            self.clients_by_bucket
                .lock()
                .insert(bucket.to_owned(), Client::from_conf(config.build()));
        }
    }
}
