//! One entry of `organizations`, and the connections that its accounts become.

use std::sync::LazyLock;
use std::time::Duration;

use athena_agent_model::Pattern;
use athena_agent_scraper::Account;
use itertools::Itertools;
use regex_lite::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::expand::regex;
use super::scraper_settings::{ID_RULE, is_id};
use super::{Connection, Invalid, Loaded, Span};

const ACCOUNT_ID_DIGITS: usize = 12;
/// A role's name, maybe after its path.
static ROLE_NAME: LazyLock<Regex> = LazyLock::new(|| regex(r"^([\w+=,.@-]+/)*[\w+=,.@-]{1,64}$"));
static REGION: LazyLock<Regex> = LazyLock::new(|| regex(r"^[a-z]+(-[a-z]+)+-\d+$"));

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Organization {
    /// The role to assume in each account, such as `athena-agent`. It is required.
    pub role_name: String,
    /// What the role's trust policy asks for.
    pub external_id: Option<String>,
    /// The regions to read in each account. At least one is required.
    pub regions: Vec<String>,
    /// Which of the active accounts to read, by id or by name.
    pub accounts: AccountFilter,
    /// How often the accounts are listed again.
    pub refresh_interval: Span,
}

impl Default for Organization {
    fn default() -> Self {
        Self {
            role_name: String::new(),
            external_id: None,
            regions: Vec::new(),
            accounts: AccountFilter::default(),
            refresh_interval: Span(Duration::from_hours(1)),
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AccountFilter {
    /// If there are any, an account must match one of these.
    pub include: Vec<Pattern>,
    /// An account that matches one of these is left out, whatever includes it.
    pub exclude: Vec<Pattern>,
}

impl AccountFilter {
    pub fn contains(&self, account: &Account) -> bool {
        let matches = |pattern: &Pattern| names_account(pattern, account);
        (self.include.is_empty() || self.include.iter().any(matches))
            && !self.exclude.iter().any(matches)
    }

    /// The exclusions that match none of `accounts`, as after a typo or a renaming.
    pub fn idle_exclusions<'a>(
        &'a self,
        accounts: &'a [Account],
    ) -> impl Iterator<Item = &'a Pattern> {
        let is_idle = |pattern: &&Pattern| {
            !accounts
                .iter()
                .any(|account| names_account(pattern, account))
        };
        self.exclude.iter().filter(is_idle)
    }

    /// The included accounts, if each is given by its id.
    pub fn exact_ids(&self) -> Option<Vec<String>> {
        let ids = self.include.iter().map(account_id).collect::<Option<_>>();
        ids.filter(|_| !self.include.is_empty())
    }
}

fn names_account(pattern: &Pattern, account: &Account) -> bool {
    pattern.matches(&account.id)
        || pattern.matches(&account.name)
        || account_id(pattern).is_some_and(|id| id == account.id)
}

pub fn is_account_id(text: &str) -> bool {
    text.len() == ACCOUNT_ID_DIGITS && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// AWS's console writes an id as `1234-5678-9012`.
fn account_id(pattern: &Pattern) -> Option<String> {
    Some(pattern.as_str().replace('-', "")).filter(|id| is_account_id(id))
}

/// The account that an ARN names.
pub fn account_of(arn: &str) -> Option<&str> {
    arn.split(':').nth(4)
}

/// The second part of the ARNs of a region.
pub fn partition(region: &str) -> &'static str {
    let prefixes = [
        ("cn-", "aws-cn"),
        ("us-gov-", "aws-us-gov"),
        ("eusc-", "aws-eusc"),
    ];
    let found = prefixes.iter().find(|(start, _)| region.starts_with(start));
    found.map_or("aws", |(_, partition)| partition)
}

/// The id under which an organization's last known accounts are kept, beside the connections' checkpoints.
pub fn account_list_id(organization: &str) -> String {
    format!("{organization}-accounts")
}

/// The account and region in an id of the form `ORGANIZATION-ACCOUNT-REGION`.
pub fn parse_member_id<'a>(organization: &str, id: &'a str) -> Option<(&'a str, &'a str)> {
    let rest = id.strip_prefix(organization)?.strip_prefix('-')?;
    rest.split_once('-')
        .filter(|(account, region)| is_account_id(account) && REGION.is_match(region))
}

impl Organization {
    pub fn role_arn(&self, account: &str, region: &str) -> String {
        let partition = partition(region);
        format!("arn:{partition}:iam::{account}:role/{}", self.role_name)
    }

    pub(super) fn normalize(&mut self) {
        let lower_case = self.regions.iter().map(|region| region.to_lowercase());
        self.regions = lower_case.unique().collect();
    }

    /// Completes a configured connection that has the id of one of this organization's. Without its
    /// account's role, it would read the agent's own account under that id.
    pub(super) fn complete(&self, connection: &mut Value, account: &str, region: &str) {
        let role = self.role_arn(account, region);
        let keys = [
            ("region", Some(region)),
            ("role_arn", Some(&role)),
            ("external_id", self.external_id.as_deref()),
        ];
        for (key, value) in keys {
            if let Some(value) = value.filter(|_| connection["athena"][key].is_null()) {
                connection["athena"][key] = value.into();
            }
        }
    }

    /// Gives the key at fault, and the cause.
    fn check(&self) -> Result<(), (&'static str, String)> {
        if !ROLE_NAME.is_match(&self.role_name) {
            let cause = "must be the name of the role in each account, such as `athena-agent`, and not its ARN";
            return Err(("role_name", cause.to_owned()));
        }
        if self.regions.is_empty() || !self.regions.iter().all(|name| REGION.is_match(name)) {
            let cause = "must name one or more regions in full, such as `[eu-west-1, us-east-1]`";
            return Err(("regions", cause.to_owned()));
        }
        if !self.regions.iter().map(|name| partition(name)).all_equal() {
            let cause = "lie in several of AWS's partitions, and an organization has only one: run an agent in each";
            return Err(("regions", cause.to_owned()));
        }
        // Tools that rewrite YAML take an id for a number. What they leave would exclude nothing.
        let is_damaged_id = |text: &&str| {
            text.starts_with(|c: char| c.is_ascii_digit())
                && text.parse::<f64>().is_ok()
                && !is_account_id(text)
        };
        let patterns = self.accounts.include.iter().chain(&self.accounts.exclude);
        let is_list = |text: &str| text.contains(',') && text.split([',', ' ']).any(is_account_id);
        if patterns.clone().map(Pattern::as_str).any(is_list) {
            return Err((
                "accounts",
                "has several accounts in one entry: give each its own".to_owned(),
            ));
        }
        match patterns.map(Pattern::as_str).find(is_damaged_id) {
            Some(text) => Err((
                "accounts",
                format!(
                    "`{text}` is not an account's id, which has 12 digits: quote the id, so that no tool drops a leading zero. For a name, add a `*`"
                ),
            )),
            None => Ok(()),
        }
    }
}

impl Loaded {
    pub(super) fn check_organizations(&self) -> Result<(), Invalid> {
        for (name, organization) in &self.config.organizations {
            let path = format!("organizations.{name}");
            if !is_id(name) {
                return Err(self.invalid(&path, ID_RULE));
            }
            for id in [name, &account_list_id(name)] {
                if self.config.connections.contains_key(id) {
                    let cause = format!("needs the id `{id}`, which a connection has: rename one");
                    return Err(self.invalid(&path, cause));
                }
            }
            organization
                .check()
                .map_err(|(key, cause)| self.invalid(&format!("{path}.{key}"), cause))?;
        }
        self.check_member_ids()
    }

    /// The organizations, unless `connection_defaults` disables all that they would give.
    pub fn organizations(&self) -> impl Iterator<Item = (&String, &Organization)> {
        let defaults = self.config.connection_defaults.as_ref();
        let are_disabled = defaults.is_some_and(|defaults| defaults.disabled);
        let all = self.config.organizations.iter();
        all.filter(move |_| !are_disabled)
    }

    /// The connection that reads one account and region of an organization.
    pub fn member(&self, organization: &Organization, account: &str, region: &str) -> Connection {
        let mut connection = self.config.connection_defaults.clone().unwrap_or_default();
        let athena = &mut connection.athena;
        region.clone_into(&mut athena.region);
        athena.role_arn = Some(organization.role_arn(account, region));
        if organization.external_id.is_some() {
            athena.external_id.clone_from(&organization.external_id);
        }
        connection
    }

    /// A connection with the identity that lists an organization's accounts and assumes their roles.
    pub fn lister(&self, organization: &Organization) -> Connection {
        let mut connection = self.config.connection_defaults.clone().unwrap_or_default();
        let athena = &mut connection.athena;
        athena.region = organization.regions.first().cloned().unwrap_or_default();
        athena.role_arn = None;
        athena.external_id = None;
        connection
    }

    /// Whether a connection of the config, enabled or not, stands for this account and region. `own_account` is
    /// that of the [`Self::lister`].
    pub fn is_configured(&self, account: &str, region: &str, own_account: &str) -> bool {
        self.config.connections.values().any(|connection| {
            let athena = &connection.athena;
            let read = match &athena.role_arn {
                Some(role) => account_of(role),
                None => self.has_own_identity(connection).then_some(own_account),
            };
            read == Some(account) && athena.region.eq_ignore_ascii_case(region)
        })
    }

    /// Whether its keys or profile are those of the [`Self::lister`].
    pub(super) fn has_own_identity(&self, Connection { athena, .. }: &Connection) -> bool {
        let defaults = self.config.connection_defaults.as_ref();
        let defaults = defaults.map(|defaults| &defaults.athena);
        athena.access_key_id.as_ref() == defaults.and_then(|it| it.access_key_id.as_ref())
            && athena.aws_profile.as_ref() == defaults.and_then(|it| it.aws_profile.as_ref())
    }
}
