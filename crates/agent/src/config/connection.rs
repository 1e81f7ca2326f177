//! One entry of `connections`.

use std::time::Duration;

use athena_agent_model::{Identity, Pattern, Scope};
use athena_agent_scraper::{QuerySettings, Settings};
use athena_agent_store::Cycle;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Schedule, Secret, Size, Span, TableSelection};

/// The scraper's own defaults, so that each is stated once.
fn scraper_defaults() -> Settings {
    Settings::new("")
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Connection {
    /// The name that the backend shows, if not the id.
    pub name: Option<String>,
    /// Do not read this connection. Its other keys are not checked.
    pub disabled: bool,
    /// The most Athena queries at once.
    #[schemars(range(min = 1, max = 256))]
    pub parallelism: usize,
    /// What to read, and as whom.
    pub athena: Athena,
    /// When each cycle runs: a duration, a cron line of 5 or 6 fields in UTC, or `off`.
    pub schedule: Schedules,
    /// The catalog cycle.
    pub catalog: Catalog,
    /// The metrics cycle.
    pub metrics: Metrics,
    /// The query-log cycle.
    pub query_logs: QueryLogs,
    /// The queries that the agent itself runs.
    pub query: Query,
}

impl Default for Connection {
    fn default() -> Self {
        Self {
            name: None,
            disabled: false,
            parallelism: scraper_defaults().parallelism,
            athena: Athena::default(),
            schedule: Schedules::default(),
            catalog: Catalog::default(),
            metrics: Metrics::default(),
            query_logs: QueryLogs::default(),
            query: Query::default(),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Athena {
    /// The AWS region. It is required.
    pub region: String,
    /// The workgroup that the agent's own queries run in.
    pub workgroup: String,
    /// One data catalog or a list: a name in Athena, or `s3tablescatalog/BUCKET`. A pattern discovers them.
    pub catalog: Vec<Pattern>,
    /// Fixed keys, in place of the default credential chain.
    pub access_key_id: Option<String>,
    /// Goes with `access_key_id`.
    pub secret_access_key: Option<Secret>,
    /// Only for temporary keys.
    pub session_token: Option<Secret>,
    /// A profile of the shared AWS config files.
    pub aws_profile: Option<String>,
    /// A role to assume.
    pub role_arn: Option<String>,
    /// What the role's trust policy asks for.
    pub external_id: Option<String>,
    /// How the role's session shows in CloudTrail, if not as `athena-agent`.
    pub role_session_name: Option<String>,
    /// Send Athena's `SHOW CREATE TABLE` in place of the rendered DDL: one free query per changed table.
    pub use_show_create_table: bool,
    /// Send Athena's `SHOW CREATE VIEW` in place of the view's SQL: one free query per changed view.
    pub use_show_create_view: bool,
    /// Ask Athena for an Iceberg table's numbers where its metadata cannot be read or cannot settle them. Athena bills for it.
    pub use_iceberg_metrics_scan: bool,
    /// What may be read and named. In a rule `database` is the data catalog, and `schema` the Glue database.
    pub scope: Scope,
    /// The most calls in flight to each AWS service. Throttling halves it, and it grows back.
    #[schemars(range(min = 1, max = 256))]
    pub concurrency: usize,
    /// How long one AWS request may take before it is tried again.
    pub request_timeout: Span,
}

impl Default for Athena {
    fn default() -> Self {
        let defaults = scraper_defaults();
        Self {
            region: String::new(),
            workgroup: defaults.query.workgroup,
            catalog: defaults.catalogs,
            access_key_id: None,
            secret_access_key: None,
            session_token: None,
            aws_profile: None,
            role_arn: None,
            external_id: None,
            role_session_name: None,
            use_show_create_table: false,
            use_show_create_view: false,
            use_iceberg_metrics_scan: false,
            scope: Scope::default(),
            concurrency: defaults.concurrency,
            request_timeout: Span(defaults.access.request_timeout),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Schedules {
    /// Definitions, and the lineage of views.
    pub catalog: Schedule,
    /// Row counts, sizes and freshness.
    pub metrics: Schedule,
    /// Query history, its cost, and the lineage of writes.
    pub query_logs: Schedule,
    /// A cycle that has run this long fails, and is tried again.
    pub deadline: Span,
}

impl Default for Schedules {
    fn default() -> Self {
        Self {
            catalog: Schedule::Every(Duration::from_hours(1)),
            metrics: Schedule::Every(Duration::from_hours(1)),
            query_logs: Schedule::Every(Duration::from_mins(5)),
            deadline: Span(Duration::from_hours(3)),
        }
    }
}

impl Schedules {
    pub fn of(&self, cycle: Cycle) -> &Schedule {
        match cycle {
            Cycle::Catalog => &self.catalog,
            Cycle::Metrics => &self.metrics,
            Cycle::QueryLogs => &self.query_logs,
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Catalog {
    /// The table parameters to send as tags. Values that look secret are masked.
    pub tag_parameters: Vec<Pattern>,
    /// Send LF-tags as `lf:KEY`. It takes one more call per table.
    pub lake_formation_tags: bool,
    /// With `none`, the SQL of views is sent as it was written, literals and comments included.
    pub obfuscation: Obfuscation,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Metrics {
    /// List S3 and read metadata files. Without it, both cycles have only what Glue says.
    pub read_s3: bool,
    /// The most Glue and S3 calls for one Hive table in one cycle. A call covers 1,000 partitions or files.
    #[schemars(range(min = 80, max = 100_000))]
    pub calls_per_table: u32,
    /// How often a Hive table that takes more than 50 calls is listed whole, where its newest partitions tell its freshness.
    pub survey_interval: Span,
    /// Count rows from the footers of Parquet and ORC files: `true`, or tables such as `mart.*`. It needs `s3:GetObject` on their data files.
    pub read_footers: TableSelection,
    /// The most footers read for one table in one cycle. The rest are read in later cycles.
    #[schemars(range(min = 1, max = 10_000_000))]
    pub footers_per_table: u32,
    /// Read Requester Pays buckets too. AWS bills this account for those requests.
    pub requester_pays: bool,
    /// How long describing or measuring one table may take. It is cut to half of `schedule.deadline`.
    pub table_timeout: Span,
    /// The tables whose numbers `/metrics` serves, such as `mart.*`. It serves up to 1,000 tables of a connection.
    pub export: TableSelection,
}

impl Default for Metrics {
    fn default() -> Self {
        let defaults = scraper_defaults();
        Self {
            read_s3: defaults.read_s3,
            calls_per_table: defaults.calls_per_table,
            survey_interval: Span(defaults.survey_interval),
            read_footers: TableSelection(defaults.read_footers),
            footers_per_table: defaults.footers_per_table,
            requester_pays: defaults.requester_pays,
            table_timeout: Span(defaults.table_timeout),
            export: TableSelection(Vec::new()),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct QueryLogs {
    /// The workgroups to read. If they cannot be listed, `athena.workgroup` and those named in full.
    pub workgroups: Vec<Pattern>,
    /// How far back history is read. Raising it fetches the older queries, as far as Athena's 45 days go.
    pub lookback: Span,
    /// With `none`, SQL is sent as it was written, literals and comments included.
    pub obfuscation: Obfuscation,
    /// Whether each query names the IAM `role` that ran it, or the `user` too. It is read from CloudTrail.
    #[schemars(extend("type" = "string", "enum" = ["off", "role", "user"]))]
    pub identity: Identity,
    /// An edge that no query has shown for this long is withdrawn.
    pub lineage_expiry: Span,
    /// Listings of 50 queries a second. The default is half of an account's standard quota.
    #[schemars(range(min = 0.1, max = 10_000))]
    pub pages_per_second: f64,
    /// Calls to CloudTrail a second, for `identity`. The default is half of an account's quota.
    #[schemars(range(min = 0.1, max = 10_000))]
    pub lookups_per_second: f64,
}

impl Default for QueryLogs {
    fn default() -> Self {
        Self {
            workgroups: vec![Pattern::default()],
            lookback: Span(Duration::from_hours(24)),
            obfuscation: Obfuscation::RedactLiterals,
            identity: Identity::Off,
            lineage_expiry: Span(Duration::from_hours(35 * 24)),
            pages_per_second: scraper_defaults().history_pages_per_second,
            lookups_per_second: scraper_defaults().lookups_per_second,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Obfuscation {
    #[default]
    RedactLiterals,
    None,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Query {
    /// Where unqualified names are looked up.
    pub database: String,
    /// `s3://bucket/prefix` for results. A workgroup with managed results or a location of its own needs none.
    pub output_location: Option<String>,
    /// How result files are encrypted, if the workgroup does not decide.
    pub encryption: Option<Encryption>,
    /// The key for `SSE_KMS` and `CSE_KMS`.
    pub kms_key: Option<String>,
    /// Let Athena answer `athena-agent query` with an earlier result. Monitors never get one.
    pub reuse_results: bool,
    /// The oldest result that may be reused, up to 7 days.
    pub reuse_max_age: Span,
    /// A query that has run this long is stopped.
    pub timeout: Span,
    /// Rows in each page of results.
    #[schemars(range(min = 1, max = 1000))]
    pub fetch_size: u16,
    /// A query that is seen to have scanned more, such as `10 GiB`, is stopped.
    pub max_scanned_bytes: Option<Size>,
    /// Leave each result file in S3 once it has been read.
    pub keep_results: bool,
}

impl Default for Query {
    fn default() -> Self {
        let defaults = QuerySettings::default();
        Self {
            database: defaults.database,
            output_location: None,
            encryption: None,
            kms_key: None,
            reuse_results: false,
            reuse_max_age: Span(Duration::from_hours(1)),
            timeout: Span(defaults.timeout),
            fetch_size: defaults.fetch_size,
            max_scanned_bytes: None,
            keep_results: defaults.keep_results,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[value(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Encryption {
    SseS3,
    SseKms,
    CseKms,
}
