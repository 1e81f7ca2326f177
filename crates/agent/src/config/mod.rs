//! `agent.yaml`. The comments on these types are the text of the configuration reference.

mod conform;
mod connection;
mod defaults;
mod destinations;
mod expand;
mod load;
mod member_ids;
mod organization;
mod overrides;
mod prepare;
mod reference;
mod resolve;
mod schedule;
mod scraper_settings;
mod values;
mod yaml;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use athena_agent_scraper::Prices;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use connection::{Connection, Encryption, Obfuscation, Schedules};
pub use destinations::{ArchiveLocation, DestinationSettings};
pub use load::{Loaded, Purpose, Sources};
pub use organization::{
    Organization, account_list_id, account_of, is_account_id, parse_member_id, partition,
};
pub use reference::{reference, schema};
pub use schedule::Schedule;
pub use values::{AdminAddress, ScanLimit, Secret, Size, Span, TableSelection};

/// The configuration of athena-agent.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("patternProperties" = {"^[xX]-": true}))]
pub struct Config {
    /// The process itself.
    pub agent: Agent,
    /// The backend. With `destinations`, it is optional.
    pub synq: Synq,
    /// Further places to send to, by names of your choice.
    pub destinations: BTreeMap<String, destinations::Destination>,
    /// Where progress is kept.
    pub state: State,
    /// What the backend may ask for.
    pub tasks: Tasks,
    /// What AWS charges, in US dollars. The defaults are those of us-east-1.
    pub prices: PriceList,
    /// Any key of a connection, for all of them. A connection's own value wins, but `scope.exclude` rules add up.
    pub connection_defaults: Option<Connection>,
    /// AWS organizations, by names of your choice. Each account and region becomes the connection `ID-ACCOUNT-REGION`.
    pub organizations: BTreeMap<String, Organization>,
    /// The accounts and regions to read, by the connection id that the backend knows.
    pub connections: BTreeMap<String, Connection>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Agent {
    /// The name that the backend shows.
    pub name: String,
    /// Labels of your own, shown by `/status`.
    pub tags: Vec<String>,
    /// The least severe level that is logged. `LOG_LEVEL_INFO` and the like work too.
    pub log_level: LogLevel,
    /// Log JSON lines instead of text.
    pub log_json: bool,
    /// Add the source file and line to each log line.
    pub log_report_caller: bool,
    /// Where `/healthz`, `/readyz`, `/status` and `/metrics` are served: `IP:PORT`, or `off`.
    pub admin_addr: AdminAddress,
    /// Let credentials travel without TLS beyond loopback, to AWS or to the backend.
    pub allow_plain_http: bool,
}

impl Default for Agent {
    fn default() -> Self {
        Self {
            name: "athena-agent".to_owned(),
            tags: Vec::new(),
            log_level: LogLevel::Info,
            log_json: false,
            log_report_caller: false,
            admin_addr: AdminAddress::default(),
            allow_plain_http: false,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Trace,
    Debug,
    Info,
    Warn,
    Error,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Synq {
    /// The OAuth2 client's id. `SYNQ_CLIENT_ID` fills it in.
    pub client_id: Option<String>,
    /// The OAuth2 client's secret. `SYNQ_CLIENT_SECRET` fills it in.
    pub client_secret: Option<Secret>,
    /// A file that holds the secret instead. It is read at each sign-in, so it can be rotated.
    pub client_secret_file: Option<PathBuf>,
    /// `host:port`, over TLS unless written `http://…`. `SYNQ_API_ENDPOINT` or `SYNQ_API_URL` fills it in. The US region is `api.us.synq.io:443`.
    pub endpoint: String,
    /// Where records go, if not to `endpoint`.
    pub ingest_endpoint: Option<String>,
    /// Where tokens come from, if not `https://HOST/oauth2/token`.
    pub oauth_url: Option<String>,
    /// PEM certificates to trust beside the system's, for the backend and for AWS.
    pub ca_file: Option<PathBuf>,
}

impl Default for Synq {
    fn default() -> Self {
        Self {
            client_id: None,
            client_secret: None,
            client_secret_file: None,
            endpoint: athena_agent_destinations::synq::Endpoint::default().to_string(),
            ingest_endpoint: None,
            oauth_url: None,
            ca_file: None,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct State {
    /// The folder for checkpoints and caches. Without it: systemd's `$STATE_DIRECTORY`, else `~/.local/state/athena-agent`.
    pub dir: Option<PathBuf>,
    /// `s3://bucket/prefix`, to keep checkpoints in S3 on hosts without a lasting disk.
    pub checkpoint_url: Option<String>,
    /// How long redacted queries and past numbers are kept in `dir`.
    pub retention: Span,
}

impl Default for State {
    fn default() -> Self {
        Self {
            dir: None,
            checkpoint_url: None,
            retention: Span(Duration::from_hours(90 * 24)),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Tasks {
    /// Run the backend's read-only SQL, which its monitors are made of. Athena bills for it.
    pub allow_sql: bool,
    /// The most that the backend's SQL may scan in a day, for each connection: a size, or `off`.
    pub daily_scan_limit: ScanLimit,
}

impl Default for Tasks {
    fn default() -> Self {
        Self {
            allow_sql: false,
            daily_scan_limit: ScanLimit(Some(bytesize::TIB)),
        }
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PriceList {
    /// For a TB (2⁴⁰ bytes) that Athena scans.
    #[schemars(range(min = 0))]
    pub athena_per_tb: f64,
    /// For a million Glue requests.
    #[schemars(range(min = 0))]
    pub glue_per_million: f64,
    /// For a million S3 reads.
    #[schemars(range(min = 0))]
    pub s3_get_per_million: f64,
    /// For a million S3 listings or writes.
    #[schemars(range(min = 0))]
    pub s3_list_per_million: f64,
}

impl Default for PriceList {
    fn default() -> Self {
        let prices = Prices::default();
        Self {
            athena_per_tb: prices.usd_per_tb,
            glue_per_million: prices.glue_usd_per_million,
            s3_get_per_million: prices.s3_get_usd_per_million,
            s3_list_per_million: prices.s3_list_usd_per_million,
        }
    }
}

/// The config or the command line is at fault, so the exit code is 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);
