//! An S3 client for each region, and what is known of each bucket.

use std::collections::HashMap;
use std::sync::Arc;

use aws_config::{Region, SdkConfig};
use aws_sdk_s3::Client;
use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::requester_pays::Payer;

pub(super) struct Clients {
    config: SdkConfig,
    /// Each is built on first use.
    by_region: Mutex<HashMap<Option<Region>, Client>>,
    buckets: Mutex<HashMap<String, Arc<Bucket>>>,
}

#[derive(Default)]
pub(super) struct Bucket {
    /// Where S3 has said that it is.
    region: Mutex<Option<Region>>,
    /// When S3 was asked who pays, and its answer.
    pub payer: Mutex<Option<(Instant, Arc<OnceCell<Payer>>)>>,
}

impl Clients {
    pub fn new(config: &SdkConfig) -> Self {
        Self {
            config: config.clone(),
            by_region: Mutex::default(),
            buckets: Mutex::default(),
        }
    }

    pub fn bucket(&self, name: &str) -> Arc<Bucket> {
        self.buckets
            .lock()
            .entry(name.to_owned())
            .or_default()
            .clone()
    }

    /// The client for the bucket's region, or for the connection's while that is not known.
    pub fn client_for(&self, bucket: &Bucket) -> Client {
        let region = bucket.region.lock().clone();
        let region = region.or_else(|| self.config.region().cloned());
        let build = |region: &Option<Region>| {
            let is_emulated = self.config.endpoint_url().is_some();
            let config = aws_sdk_s3::config::Builder::from(&self.config)
                .force_path_style(is_emulated)
                .region(region.clone());
            Client::from_conf(config.build())
        };
        self.by_region
            .lock()
            .entry(region)
            .or_insert_with_key(build)
            .clone()
    }
}

impl Bucket {
    /// S3 names a bucket's region when it refuses a request that was sent to another.
    pub fn learn_region(&self, refusal: Option<&HttpResponse>) {
        if let Some(region) = refusal.and_then(|reply| reply.headers().get("x-amz-bucket-region")) {
            *self.region.lock() = Some(Region::new(region.to_owned()));
        }
    }
}
