//! Turns one connection into the scraper's settings, and checks the keys that depend on each other.

use std::ops::RangeInclusive;
use std::time::Duration;

use athena_agent_model::{Pattern, Rule, Scope};
use athena_agent_scraper::{self as scraper, Access, QuerySettings, S3Url, Settings, StaticKeys};

use super::connection::Athena;
use super::{Connection, Encryption, Invalid, Loaded, Obfuscation};

const RULE_MEANING: &str =
    "in a rule `database` is the data catalog, and `schema` the Glue database";
/// The ages that Athena accepts for a reused result.
const REUSE_AGES: RangeInclusive<Duration> = Duration::from_mins(1)..=Duration::from_hours(7 * 24);

pub(super) const ID_RULE: &str =
    "an id must not be empty, or hold quotes, backslashes or control characters";

pub(super) fn is_id(text: &str) -> bool {
    !text.is_empty() && !text.contains(|c: char| c.is_control() || c == '"' || c == '\\')
}

/// A key of a connection, and what is wrong with it.
struct KeyError {
    key: &'static str,
    cause: String,
}

fn invalid<T>(key: &'static str, cause: impl Into<String>) -> Result<T, KeyError> {
    Err(KeyError {
        key,
        cause: cause.into(),
    })
}

impl Loaded {
    pub fn scraper_settings(&self, id: &str, connection: &Connection) -> Result<Settings, Invalid> {
        if !is_id(id) {
            return Err(self.invalid(&format!("connections.{id}"), ID_RULE));
        }
        let in_connection = |KeyError { key, cause }| self.invalid(&self.key_path(id, key), cause);
        // Its rules are mixed with the connection's own, so they are checked first where they were written.
        if let Some(defaults) = &self.config.connection_defaults {
            check_rule_names(&defaults.athena.scope).map_err(|KeyError { key, cause }| {
                self.invalid(&format!("connection_defaults.{key}"), cause)
            })?;
        }
        let Connection {
            athena,
            catalog,
            metrics,
            query_logs,
            schedule,
            ..
        } = connection;
        check_scope(athena).map_err(in_connection)?;
        check_role(athena).map_err(in_connection)?;
        Ok(Settings {
            access: Access {
                region: region(athena).map_err(in_connection)?,
                keys: static_keys(athena).map_err(in_connection)?,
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
            table_timeout: metrics.table_timeout.0.min(schedule.deadline.0 / 2),
            redact_views: catalog.obfuscation == Obfuscation::RedactLiterals,
            tag_parameters: catalog.tag_parameters.clone(),
            lake_formation_tags: catalog.lake_formation_tags,
            show_create_table: athena.use_show_create_table,
            show_create_view: athena.use_show_create_view,
            iceberg_metrics_scan: athena.use_iceberg_metrics_scan,
            history_pages_per_second: query_logs.pages_per_second,
            lookups_per_second: query_logs.lookups_per_second,
            parallelism: connection.parallelism,
            query: query_settings(connection).map_err(in_connection)?,
            prices: self.prices(),
        })
    }
}

fn region(athena: &Athena) -> Result<String, KeyError> {
    let region = athena.region.to_lowercase();
    if region.is_empty()
        || !region
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '-')
    {
        return invalid("athena.region", "must name a region, such as `eu-west-1`");
    }
    Ok(region)
}

fn static_keys(athena: &Athena) -> Result<Option<StaticKeys>, KeyError> {
    match (&athena.access_key_id, &athena.secret_access_key) {
        (Some(id), Some(secret)) => Ok(Some(StaticKeys {
            access_key_id: id.clone(),
            secret_access_key: secret.0.clone(),
            session_token: athena.session_token.clone().map(|token| token.0),
        })),
        (None, None) if athena.session_token.is_none() => Ok(None),
        _ => invalid(
            "athena.access_key_id",
            "goes with `secret_access_key`: set both, or neither",
        ),
    }
}

fn check_role(athena: &Athena) -> Result<(), KeyError> {
    match &athena.role_arn {
        Some(arn) if arn.starts_with("arn:") => Ok(()),
        None if athena.external_id.is_none() => Ok(()),
        _ => invalid(
            "athena.role_arn",
            "must be `arn:aws:iam::ACCOUNT:role/NAME`, and `external_id` needs it",
        ),
    }
}

/// A rule that cannot match would silently drop every table, or hide none.
fn check_scope(athena: &Athena) -> Result<(), KeyError> {
    if athena.catalog.is_empty() {
        return invalid(
            "athena.catalog",
            "is empty: name a catalog, or remove the key",
        );
    }
    let scope = &athena.scope;
    check_rule_names(scope)?;
    if !scope.include.is_empty() && !scope.include.iter().any(|rule| may_match(athena, rule)) {
        return invalid(
            "athena.scope",
            format!("no `include` rule matches `athena.catalog`: {RULE_MEANING}"),
        );
    }
    Ok(())
}

fn check_rule_names(scope: &Scope) -> Result<(), KeyError> {
    let rules = scope.include.iter().chain(&scope.exclude);
    let mut names = rules.flat_map(|rule| [rule.schema.as_str(), rule.table.as_str()]);
    let Some(name) = names.find(|name| name.contains(['.', ','])) else {
        return Ok(());
    };
    let fix = "give `schema` and `table` one each, in a rule of their own";
    invalid(
        "athena.scope",
        format!("`{name}` is more than one name: {fix}"),
    )
}

fn may_match(athena: &Athena, rule: &Rule) -> bool {
    let mut names = athena.catalog.iter().map(Pattern::exact);
    names.any(|name| name.is_none_or(|name| rule.database.matches(name)))
}

/// One for each rule that names no catalog that is read.
pub(super) fn scope_warnings(athena: &Athena) -> impl Iterator<Item = String> {
    let rules = athena.scope.include.iter().chain(&athena.scope.exclude);
    rules.filter(|rule| !may_match(athena, rule)).map(|rule| {
        let catalog = rule.database.as_str();
        format!("the scope's rule for `{catalog}` matches no catalog that is read: {RULE_MEANING}")
    })
}

fn query_settings(connection: &Connection) -> Result<QuerySettings, KeyError> {
    let query = &connection.query;
    let encryption = match (query.encryption, query.kms_key.clone()) {
        (None, None) => None,
        (Some(Encryption::SseS3), None) => Some(scraper::Encryption::SseS3),
        (Some(Encryption::SseKms), Some(key)) => Some(scraper::Encryption::SseKms(key)),
        (Some(Encryption::CseKms), Some(key)) => Some(scraper::Encryption::CseKms(key)),
        _ => {
            let cause = "goes with the encryptions `SSE_KMS` and `CSE_KMS`, and with no other";
            return invalid("query.kms_key", cause);
        }
    };
    let location = query.output_location.as_deref();
    if location.is_some_and(|url| S3Url::parse(url).is_none()) {
        return invalid("query.output_location", "must be `s3://bucket/prefix`");
    }
    if !REUSE_AGES.contains(&query.reuse_max_age.0) {
        return invalid("query.reuse_max_age", "must be from 1 minute to 7 days");
    }
    Ok(QuerySettings {
        database: query.database.clone(),
        workgroup: connection.athena.workgroup.clone(),
        output_location: query.output_location.clone(),
        encryption,
        reuse_max_age: query.reuse_results.then_some(query.reuse_max_age.0),
        timeout: query.timeout.0,
        fetch_size: query.fetch_size,
        max_scanned_bytes: query.max_scanned_bytes.map(|size| size.0),
        keep_results: query.keep_results,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Purpose, Sources};

    fn settings(keys: &[(&str, &str)]) -> Settings {
        let keys = [("ATHENA__REGION", "eu-west-1")].iter().chain(keys);
        let variable = |(key, value): &(&str, &str)| {
            (
                format!("ATHENA_AGENT_CONNECTIONS__LAKE__{key}"),
                value.to_string(),
            )
        };
        let sources = Sources {
            file: None,
            variables: keys.map(variable).collect(),
        };
        let loaded = sources.load(Purpose::Local).unwrap();
        loaded
            .scraper_settings("lake", &loaded.config.connections["lake"])
            .unwrap()
    }

    #[test]
    fn a_table_gets_at_most_half_of_the_deadline() {
        let timeout = |deadline| settings(&[("SCHEDULE__DEADLINE", deadline)]).table_timeout;
        assert_eq!(timeout("3h"), Duration::from_mins(10));
        assert_eq!(timeout("4m"), Duration::from_mins(2));
    }

    #[test]
    fn views_are_redacted_unless_the_config_opts_out() {
        assert!(settings(&[]).redact_views);
        assert!(!settings(&[("CATALOG__OBFUSCATION", "None")]).redact_views);
    }

    #[test]
    fn footers_are_read_for_no_table_for_all_or_for_those_named() {
        let tables = ["mart", "raw"]
            .map(|database| athena_agent_model::TableName::new("AwsDataCatalog", database, "t"));
        for (written, expected) in [
            ("", [false, false]),
            ("Off", [false, false]),
            ("TRUE", [true, true]),
            ("Mart.*", [true, false]),
            ("[a.b, raw.t]", [false, true]),
        ] {
            let settings = settings(&[("METRICS__READ_FOOTERS", written)]);
            assert_eq!(
                tables
                    .each_ref()
                    .map(|table| settings.reads_footers_of(table)),
                expected,
                "{written}"
            );
        }
    }
}
