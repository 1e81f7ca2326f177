//! Spells the resources that a policy names.

use athena_agent_scraper::S3Url;
use itertools::Itertools;

use crate::config::partition;

/// The partition, region, account and data buckets that a policy is about.
#[derive(Clone)]
pub(super) struct Arns {
    partition: &'static str,
    region: String,
    account: String,
    buckets: Vec<String>,
}

/// Escapes what IAM would take for a variable or a wildcard, apart from `*`.
pub(super) fn escaped(text: &str) -> String {
    text.replace('$', "${$}").replace('?', "${?}")
}

impl Arns {
    /// `buckets` are names or S3 URLs. None stands for all.
    pub fn new(region: &str, account: &str, buckets: &[String]) -> Self {
        let name =
            |bucket: &String| S3Url::parse(bucket).map_or_else(|| bucket.clone(), |url| url.bucket);
        Self {
            partition: partition(region),
            region: region.to_owned(),
            account: account.to_owned(),
            buckets: buckets
                .iter()
                .map(name)
                .pad_using(1, |_| "*".to_owned())
                .collect(),
        }
    }

    pub fn in_any_account(&self) -> Self {
        Self {
            account: "*".to_owned(),
            ..self.clone()
        }
    }

    pub fn regional(&self, service: &str, resource: &str) -> String {
        let Self {
            partition,
            region,
            account,
            ..
        } = self;
        format!("arn:{partition}:{service}:{region}:{account}:{resource}")
    }

    pub fn glue(&self, resource: &str) -> String {
        self.regional("glue", resource)
    }

    pub fn athena(&self, kind: &str, name: &str) -> String {
        self.regional("athena", &format!("{kind}/{}", escaped(name)))
    }

    pub fn s3(&self, path: &str) -> String {
        format!("arn:{}:s3:::{path}", self.partition)
    }

    /// Exactly this key, even if it holds a `*`.
    pub fn s3_object(&self, url: &S3Url) -> String {
        let key = escaped(&url.key).replace('*', "${*}");
        self.s3(&format!("{}/{key}", url.bucket))
    }

    pub fn covers_every_bucket(&self) -> bool {
        self.buckets.iter().any(|bucket| bucket == "*")
    }

    pub fn data_buckets(&self) -> Vec<String> {
        self.buckets.iter().map(|bucket| self.s3(bucket)).collect()
    }

    /// The keys that match these patterns, in each data bucket.
    pub fn data_objects(&self, keys: &[&str]) -> Vec<String> {
        let pairs = self.buckets.iter().cartesian_product(keys);
        pairs
            .map(|(bucket, key)| self.s3(&format!("{bucket}/{key}")))
            .collect()
    }
}
