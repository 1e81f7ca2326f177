//! Checks what no single key can show, and turns the config into the libraries' settings.

use std::path::PathBuf;
use std::time::Duration;

use athena_agent_model::{Pattern, Rule, Scope};
use athena_agent_scraper::{self as scraper, Prices, QuerySettings, S3Url, StaticKeys};
use athena_agent_state::ConnectionFolder;
use athena_agent_uplink::{self as uplink, ClientSecret, Uplink};

use super::{Connection, Encryption, Invalid, Loaded, Obfuscation, Query};

const REUSE_AGES: std::ops::RangeInclusive<Duration> =
    Duration::from_mins(1)..=Duration::from_hours(7 * 24);

impl Loaded {
    pub fn invalid(&self, key: &str, cause: impl std::fmt::Display) -> Invalid {
        Invalid(format!("{}: `{key}`: {cause}", self.origin))
    }

    /// The connections that are not disabled.
    pub fn enabled(&self) -> impl Iterator<Item = (&String, &Connection)> {
        self.config
            .connections
            .iter()
            .filter(|(_, connection)| !connection.disabled)
    }

    pub fn require_a_connection(&self) -> Result<(), Invalid> {
        let cause = "there is no enabled Athena connection: add one with `athena.region`";
        self.enabled()
            .next()
            .map(drop)
            .ok_or_else(|| self.invalid("connections", cause))
    }

    pub fn state_dir(&self) -> Result<PathBuf, Invalid> {
        let from_systemd = self
            .variables
            .get("STATE_DIRECTORY")
            .and_then(|list| list.split(':').next())
            .map(PathBuf::from);
        let usual = || {
            Some(
                dirs::state_dir()
                    .or_else(dirs::data_local_dir)?
                    .join("athena-agent"),
            )
        };
        let configured = self.config.state.dir.as_ref().map(|dir| {
            match dir.strip_prefix("~").ok().zip(dirs::home_dir()) {
                Some((rest, home)) => home.join(rest),
                None => dir.clone(),
            }
        });
        (configured.or(from_systemd).or_else(usual))
            .ok_or_else(|| self.invalid("state.dir", "is needed, as this user has no home folder"))
    }

    pub fn checkpoint_url(&self) -> Result<Option<S3Url>, Invalid> {
        let folder = |url: &str| {
            S3Url::parse(url)
                .map(S3Url::into_folder)
                .ok_or_else(|| self.invalid("state.checkpoint_url", "must be `s3://bucket/prefix`"))
        };
        self.config
            .state
            .checkpoint_url
            .as_deref()
            .map(folder)
            .transpose()
    }

    /// The S3 object that holds a connection's checkpoint, if checkpoints are kept there.
    pub fn checkpoint_object(&self, id: &str) -> Result<Option<S3Url>, Invalid> {
        let key = format!("{}/checkpoint.json", ConnectionFolder::name(id));
        Ok(self.checkpoint_url()?.map(|folder| folder.join(&key)))
    }

    pub fn prices(&self) -> Prices {
        let list = self.config.prices;
        Prices {
            usd_per_tb: list.athena_per_tb,
            glue_usd_per_million: list.glue_per_million,
            s3_get_usd_per_million: list.s3_get_per_million,
            s3_list_usd_per_million: list.s3_list_per_million,
        }
    }

    pub fn uplink(&self) -> Result<Uplink, Invalid> {
        let synq = &self.config.synq;
        let client_id = synq.client_id.clone();
        let client_id = client_id.ok_or_else(|| {
            self.invalid("synq.client_id", "is missing: set it, or `SYNQ_CLIENT_ID`")
        })?;
        let client_secret = match (&synq.client_secret, &synq.client_secret_file) {
            (Some(secret), None) => ClientSecret::Value(secret.0.clone()),
            (None, Some(path)) => ClientSecret::File(path.clone()),
            (None, None) => {
                return Err(self.invalid(
                    "synq.client_secret",
                    "is missing: set it, `client_secret_file` or `SYNQ_CLIENT_SECRET`",
                ));
            }
            (Some(_), Some(_)) => {
                return Err(self.invalid(
                    "synq.client_secret",
                    "is set beside `client_secret_file`: remove one",
                ));
            }
        };
        let settings = uplink::Settings {
            client_id,
            client_secret,
            endpoint: self
                .parsed("synq.endpoint", Some(&synq.endpoint))?
                .unwrap_or_default(),
            ingest_endpoint: self.parsed("synq.ingest_endpoint", synq.ingest_endpoint.as_ref())?,
            oauth_url: self.parsed("synq.oauth_url", synq.oauth_url.as_ref())?,
            ca_pem: self.ca_pem()?,
            allow_plain_http: self.config.agent.allow_plain_http,
        };
        Uplink::new(settings).map_err(|error| Invalid(format!("{}: {error}", self.origin)))
    }

    pub fn scraper_settings(
        &self,
        id: &str,
        connection: &Connection,
    ) -> Result<scraper::Settings, Invalid> {
        let invalid =
            |key: &str, cause: &str| self.invalid(&format!("connections.{id}{key}"), cause);
        let Connection {
            athena,
            catalog,
            metrics,
            query_logs,
            ..
        } = connection;
        if id.is_empty() || id.contains(|c: char| c.is_control() || c == '"' || c == '\\') {
            return Err(invalid(
                "",
                "an id must not be empty, or hold quotes, backslashes or control characters",
            ));
        }
        let region = athena.region.to_lowercase();
        if region.is_empty()
            || !region
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || c == '-')
        {
            return Err(invalid(
                ".athena.region",
                "must name a region, such as `eu-west-1`",
            ));
        }
        if athena.catalog.is_empty() {
            return Err(invalid(
                ".athena.catalog",
                "is empty: name a catalog, or remove the key",
            ));
        }
        check_scope(&athena.scope, &athena.catalog)
            .map_err(|cause| invalid(".athena.scope", &cause))?;
        let keys = match (
            &athena.access_key_id,
            &athena.secret_access_key,
            &athena.session_token,
        ) {
            (Some(id), Some(secret), token) => Some(StaticKeys {
                access_key_id: id.clone(),
                secret_access_key: secret.0.clone(),
                session_token: token.clone().map(|token| token.0),
            }),
            (None, None, None) => None,
            _ => {
                return Err(invalid(
                    ".athena.access_key_id",
                    "goes with `secret_access_key`: set both, or neither",
                ));
            }
        };
        if athena
            .role_arn
            .as_ref()
            .map_or(athena.external_id.is_some(), |arn| !arn.starts_with("arn:"))
        {
            return Err(invalid(
                ".athena.role_arn",
                "must be `arn:aws:iam::ACCOUNT:role/NAME`, and `external_id` needs it",
            ));
        }
        let query = query_settings(&connection.query, &athena.workgroup);
        Ok(scraper::Settings {
            access: scraper::Access {
                region,
                keys,
                profile: athena.aws_profile.clone(),
                role_arn: athena.role_arn.clone(),
                external_id: athena.external_id.clone(),
                role_session_name: athena.role_session_name.clone(),
                ca_pem: self.ca_pem()?,
                allow_plain_http: self.config.agent.allow_plain_http,
                endpoint_url: None,
                request_timeout: athena.request_timeout.0,
            },
            catalogs: athena.catalog.clone(),
            scope: athena.scope.clone(),
            concurrency: athena.concurrency,
            read_s3: metrics.read_s3,
            calls_per_table: metrics.calls_per_table,
            survey_interval: metrics.survey_interval.0,
            read_footers: metrics.read_footers.0.clone(),
            footers_per_table: metrics.footers_per_table,
            requester_pays: metrics.requester_pays,
            // One slow table must leave the cycle time to deliver the others.
            table_timeout: metrics
                .table_timeout
                .0
                .min(connection.schedule.deadline.0 / 2),
            redact_views: catalog.obfuscation == Obfuscation::RedactLiterals,
            tag_parameters: catalog.tag_parameters.clone(),
            lake_formation_tags: catalog.lake_formation_tags,
            show_create_table: athena.use_show_create_table,
            show_create_view: athena.use_show_create_view,
            iceberg_metrics_scan: athena.use_iceberg_metrics_scan,
            history_pages_per_second: query_logs.pages_per_second,
            parallelism: connection.parallelism,
            query: query.map_err(|(key, cause)| invalid(&format!(".query.{key}"), cause))?,
            prices: self.prices(),
        })
    }

    fn parsed<T: std::str::FromStr<Err: std::fmt::Display>>(
        &self,
        key: &str,
        text: Option<&String>,
    ) -> Result<Option<T>, Invalid> {
        text.map(|text| text.parse().map_err(|cause| self.invalid(key, cause)))
            .transpose()
    }

    fn ca_pem(&self) -> Result<Option<Vec<u8>>, Invalid> {
        let Some(path) = &self.config.synq.ca_file else {
            return Ok(None);
        };
        let invalid = |cause: &dyn std::fmt::Display| {
            self.invalid("synq.ca_file", format_args!("{}: {cause}", path.display()))
        };
        let pem = std::fs::read(path).map_err(|cause| invalid(&cause))?;
        // The AWS SDK panics on a certificate that it cannot use, so another client tries them first.
        let certificates = reqwest::Certificate::from_pem_bundle(&pem)
            .ok()
            .filter(|found| !found.is_empty());
        let usable = certificates.and_then(|found| {
            reqwest::Client::builder()
                .tls_certs_only(found)
                .build()
                .ok()
        });
        usable
            .map(|_| Some(pem))
            .ok_or_else(|| invalid(&"must hold one or more PEM certificates"))
    }
}

/// A rule that cannot match would silently drop every table, or hide none.
fn check_scope(scope: &Scope, catalogs: &[Pattern]) -> Result<(), String> {
    const MEANING: &str =
        "in a rule `database` is the data catalog, and `schema` the Glue database";
    let rules = || scope.include.iter().chain(&scope.exclude);
    let mut names = rules().flat_map(|rule| [rule.schema.as_str(), rule.table.as_str()]);
    if let Some(name) = names.find(|name| name.contains(['.', ','])) {
        return Err(format!(
            "`{name}` is more than one name: give `schema` and `table` one each, in a rule of their own"
        ));
    }
    let may_match = |rule: &&Rule| {
        catalogs.iter().any(|catalog| {
            catalog
                .exact()
                .is_none_or(|name| rule.database.matches(name))
        })
    };
    if !scope.include.is_empty() && !scope.include.iter().any(|rule| may_match(&rule)) {
        return Err(format!(
            "no `include` rule matches `athena.catalog`: {MEANING}"
        ));
    }
    for rule in rules().filter(|rule| !may_match(rule)) {
        tracing::warn!(
            "the scope's rule for `{}` matches no catalog that is read: {MEANING}",
            rule.database.as_str()
        );
    }
    Ok(())
}

/// An error is a key of `query`, and what is wrong with it.
fn query_settings(
    query: &Query,
    workgroup: &str,
) -> Result<QuerySettings, (&'static str, &'static str)> {
    let encryption = match (query.encryption, query.kms_key.clone()) {
        (None, None) => None,
        (Some(Encryption::SseS3), None) => Some(scraper::Encryption::SseS3),
        (Some(Encryption::SseKms), Some(key)) => Some(scraper::Encryption::SseKms(key)),
        (Some(Encryption::CseKms), Some(key)) => Some(scraper::Encryption::CseKms(key)),
        _ => {
            return Err((
                "kms_key",
                "goes with the encryptions `SSE_KMS` and `CSE_KMS`, and with no other",
            ));
        }
    };
    if query
        .output_location
        .as_ref()
        .is_some_and(|url| S3Url::parse(url).is_none())
    {
        return Err(("output_location", "must be `s3://bucket/prefix`"));
    }
    if !REUSE_AGES.contains(&query.reuse_max_age.0) {
        return Err(("reuse_max_age", "must be from 1 minute to 7 days"));
    }
    Ok(QuerySettings {
        database: query.database.clone(),
        workgroup: workgroup.to_owned(),
        output_location: query.output_location.clone(),
        encryption,
        reuse_max_age: query.reuse_results.then_some(query.reuse_max_age.0),
        timeout: query.timeout.0,
        fetch_size: query.fetch_size,
        max_scanned_bytes: query.max_scanned_bytes.map(|size| size.0),
        keep_results: query.keep_results,
    })
}
