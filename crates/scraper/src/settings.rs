//! What a [`Scraper`](crate::Scraper) reads, and how it signs in.

use std::time::Duration;

use athena_agent_model::{DEFAULT_CATALOG, Pattern, Scope, TableName};
use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::ProfileFileRegionProvider;
use secrecy::SecretString;

use crate::{Prices, QuerySettings};

/// Everything that shapes one connection. Start from [`Settings::new`].
#[derive(Debug, Clone)]
pub struct Settings {
    /// How AWS is reached.
    pub access: Access,
    /// The data catalogs to read. A pattern discovers them.
    pub catalogs: Vec<Pattern>,
    /// What may be read and named.
    pub scope: Scope,
    /// The most calls in flight to each AWS service. Throttling lowers it for a while.
    pub concurrency: usize,
    /// Whether S3 is listed, and metadata files are read.
    pub read_s3: bool,
    /// The most Glue and S3 calls spent on measuring one Hive table once.
    pub calls_per_table: u32,
    /// How often a table that is costly to list is listed whole.
    pub survey_interval: Duration,
    /// The tables whose Parquet and ORC footers are read for their counts, as `DATABASE.TABLE`.
    pub read_footers: Vec<Pattern>,
    /// The most footers read for one table in one measurement.
    pub footers_per_table: u32,
    /// Whether the agent's account pays for requests to Requester Pays buckets.
    pub requester_pays: bool,
    /// How long describing or measuring one table may take.
    pub table_timeout: Duration,
    /// Whether literals are removed from the SQL of views before it is stored or sent.
    pub redact_views: bool,
    /// The table parameters that become tags.
    pub tag_parameters: Vec<Pattern>,
    /// Whether Lake Formation's tags are read.
    pub lake_formation_tags: bool,
    /// Whether a table's DDL comes from `SHOW CREATE TABLE`.
    pub show_create_table: bool,
    /// Whether a view's SQL comes from `SHOW CREATE VIEW`.
    pub show_create_view: bool,
    /// Whether Athena is asked for what Iceberg's metadata does not give.
    pub iceberg_metrics_scan: bool,
    /// The most `ListQueryExecutions` calls a second.
    pub history_pages_per_second: f64,
    /// The most `LookupEvents` calls a second.
    pub lookups_per_second: f64,
    /// The most Athena queries at once.
    pub parallelism: usize,
    /// How Athena queries run.
    pub query: QuerySettings,
    /// What AWS charges.
    pub prices: Prices,
}

/// The region, the credentials and the network.
#[derive(Debug, Clone)]
pub struct Access {
    /// The AWS region.
    pub region: String,
    /// Fixed keys, in place of the default chain.
    pub keys: Option<StaticKeys>,
    /// A profile of the shared AWS config files.
    pub profile: Option<String>,
    /// A role to assume with the credentials above.
    pub role_arn: Option<String>,
    /// What the role's trust policy asks for.
    pub external_id: Option<String>,
    /// How the role's session shows in CloudTrail.
    pub role_session_name: Option<String>,
    /// Valid PEM certificates, trusted beside the system's.
    pub ca_pem: Option<Vec<u8>>,
    /// Whether signed requests may go beyond loopback without TLS.
    pub allow_plain_http: bool,
    /// Replaces every service's endpoint, as `AWS_ENDPOINT_URL` does.
    pub endpoint_url: Option<String>,
    /// How long one request may take before it is tried again.
    pub request_timeout: Duration,
}

/// An IAM user's keys, or a session's.
#[derive(Debug, Clone)]
pub struct StaticKeys {
    /// The key's id.
    pub access_key_id: String,
    /// The key's secret.
    pub secret_access_key: SecretString,
    /// Only for temporary keys.
    pub session_token: Option<SecretString>,
}

impl Settings {
    /// For a simulator of AWS at `endpoint_url`, such as moto. It signs with dummy keys.
    pub fn for_simulator(endpoint_url: impl Into<String>) -> Self {
        let mut settings = Self::new("eu-west-1");
        settings.access.endpoint_url = Some(endpoint_url.into());
        settings.access.keys = Some(StaticKeys {
            access_key_id: "dummy".into(),
            secret_access_key: "dummy".into(),
            session_token: None,
        });
        settings
    }

    /// Whether this table's data files may be opened for their footers.
    pub fn reads_footers_of(&self, table: &TableName) -> bool {
        let name = table.to_string();
        self.read_s3
            && self
                .read_footers
                .iter()
                .any(|pattern| pattern.matches(&name))
    }

    /// Reads all of the account's own catalog with the default credentials, and runs no query.
    pub fn new(region: &str) -> Self {
        Self {
            access: Access {
                region: region.to_owned(),
                keys: None,
                profile: None,
                role_arn: None,
                external_id: None,
                role_session_name: None,
                ca_pem: None,
                allow_plain_http: false,
                endpoint_url: None,
                request_timeout: Duration::from_secs(30),
            },
            catalogs: DEFAULT_CATALOG.parse().into_iter().collect(),
            scope: Scope::default(),
            concurrency: 16,
            read_s3: true,
            calls_per_table: 500,
            survey_interval: Duration::from_hours(24),
            read_footers: Vec::new(),
            footers_per_table: 50_000,
            requester_pays: false,
            table_timeout: Duration::from_mins(10),
            redact_views: true,
            tag_parameters: Vec::new(),
            lake_formation_tags: false,
            show_create_table: false,
            show_create_view: false,
            iceberg_metrics_scan: false,
            history_pages_per_second: 2.5,
            lookups_per_second: 1.0,
            parallelism: 2,
            query: QuerySettings::default(),
            prices: Prices::default(),
        }
    }
}

/// The region of `AWS_REGION`, `AWS_DEFAULT_REGION` or the current profile. No endpoint is asked.
pub async fn usual_region() -> Option<String> {
    let chain = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new());
    let region = chain
        .or_else(ProfileFileRegionProvider::new())
        .region()
        .await;
    region.map(|region| region.to_string())
}
