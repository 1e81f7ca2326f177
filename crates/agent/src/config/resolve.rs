//! Turns the keys that all connections share into paths, prices and clients.

use std::path::{Path, PathBuf};

use athena_agent_destinations::synq::{self, ClientSecret, Synq};
use athena_agent_model::{HISTORY_KEPT, Policy};
use athena_agent_scraper::{Prices, S3Url};
use athena_agent_store::ConnectionFolder;
use itertools::Itertools;

use super::scraper_settings::scope_warnings;
use super::{Connection, Invalid, Loaded, Obfuscation};

/// Replaces a leading `~`, as a shell would.
pub(super) fn with_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), dirs::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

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

    /// The enabled connection whose id sorts first, else the identity that lists the first organization.
    pub fn first_connection(&self) -> Result<(&String, Connection), Invalid> {
        let cause = "there is no enabled Athena connection: add one with `athena.region`, or add `organizations`";
        let configured = self.enabled().map(|(id, config)| (id, config.clone()));
        let listers = self.organizations();
        let listers = listers.map(|(name, organization)| (name, self.lister(organization)));
        let first = configured.chain(listers).next();
        first.ok_or_else(|| self.invalid("connections", cause))
    }

    pub fn require_a_connection(&self) -> Result<(), Invalid> {
        self.first_connection().map(drop)
    }

    /// Where a connection's dotted `key` was written. One that was discovered has only the defaults.
    pub(super) fn key_path(&self, id: &str, key: &str) -> String {
        match self.inherited_keys.get(id) {
            Some(inherited) if !inherited.contains(key) => format!("connections.{id}.{key}"),
            _ => format!("connection_defaults.{key}"),
        }
    }

    pub fn state_dir(&self) -> Result<PathBuf, Invalid> {
        if let Some(dir) = &self.config.state.dir {
            return Ok(with_home(dir));
        }
        let from_systemd = self.variables.get("STATE_DIRECTORY");
        if let Some(first) = from_systemd.and_then(|list| list.split(':').next()) {
            return Ok(first.into());
        }
        let parent = dirs::state_dir().or_else(dirs::data_local_dir);
        parent
            .map(|parent| parent.join("athena-agent"))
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

    pub fn engine_settings(
        &self,
        id: &str,
        connection: &Connection,
    ) -> athena_agent_engine::Settings {
        let Connection {
            athena,
            catalog,
            query_logs,
            ..
        } = connection;
        athena_agent_engine::Settings {
            id: id.to_owned(),
            policy: Policy {
                catalogs: athena.catalog.clone(),
                scope: athena.scope.clone(),
                workgroups: query_logs.workgroups.clone(),
                redacts_queries: query_logs.obfuscation == Obfuscation::RedactLiterals,
                redacts_views: catalog.obfuscation == Obfuscation::RedactLiterals,
                identity: query_logs.identity,
                tag_parameters: catalog.tag_parameters.clone(),
                lake_formation_tags: catalog.lake_formation_tags,
            },
            own_workgroup: athena.workgroup.clone(),
            lookback: query_logs.lookback.delta(),
            lineage_expiry: query_logs.lineage_expiry.delta(),
            retention: self.config.state.retention.delta(),
            deadline: connection.schedule.deadline.0,
            concurrency: athena.concurrency,
            prices: self.prices(),
        }
    }

    /// Logs what is odd about the config, but no error.
    pub fn log_warnings(&self) {
        for warning in &self.warnings {
            tracing::warn!("{warning}");
        }
        let configured = self.enabled().map(|(id, config)| (id, config.clone()));
        let discovered = self.organizations();
        let discovered = discovered.map(|(name, organization)| (name, self.lister(organization)));
        let mut warnings = Vec::new();
        for (id, config) in configured.chain(discovered) {
            warnings.extend(scope_warnings(&config.athena));
            if config.query_logs.lookback.delta() > HISTORY_KEPT {
                let key = self.key_path(id, "query_logs.lookback");
                warnings.push(format!(
                    "`{key}` reaches past the 45 days that Athena keeps history for, so nothing older is read"
                ));
            }
        }
        // What the connections have from the defaults is said once.
        for warning in warnings.iter().unique() {
            tracing::warn!("{warning}");
        }
    }

    pub fn synq(&self) -> Result<Synq, Invalid> {
        let synq = &self.config.synq;
        let client_id = synq.client_id.clone();
        let client_id = client_id.ok_or_else(|| {
            let other_ways = if self.has_synq {
                "To run without SYNQ, remove `synq` and its variables"
            } else {
                "To run without SYNQ, add one of `destinations`, or pass `--collect-only`"
            };
            self.invalid(
                "synq.client_id",
                format_args!("is missing: set it, or `SYNQ_CLIENT_ID`. {other_ways}"),
            )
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
        let settings = synq::Settings {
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
        Synq::new(settings).map_err(|error| Invalid(format!("{}: {error}", self.origin)))
    }

    fn parsed<T: std::str::FromStr<Err: std::fmt::Display>>(
        &self,
        key: &str,
        text: Option<&String>,
    ) -> Result<Option<T>, Invalid> {
        text.map(|text| text.parse().map_err(|cause| self.invalid(key, cause)))
            .transpose()
    }

    pub(super) fn ca_pem(&self) -> Result<Option<Vec<u8>>, Invalid> {
        let path = self.config.synq.ca_file.as_ref();
        path.map(|path| self.read_ca_file("synq.ca_file", path))
            .transpose()
    }

    pub(super) fn read_ca_file(&self, key: &str, path: &Path) -> Result<Vec<u8>, Invalid> {
        let invalid = |cause: &dyn std::fmt::Display| {
            self.invalid(key, format_args!("{}: {cause}", path.display()))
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
            .map(|_| pem)
            .ok_or_else(|| invalid(&"must hold one or more PEM certificates"))
    }
}
