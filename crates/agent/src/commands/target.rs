//! Picks the connections that a command is about, or makes one up where there is no config.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use athena_agent_model::Pattern;
use itertools::Itertools;

use super::Exit;
use crate::cli::Target;
use crate::config::{Connection, Invalid, Loaded, LogLevel, Purpose, Sources, parse_member_id};
use crate::logging::Logging;
use crate::organizations::{Directory, Discovery};
use crate::process::Process;

/// How many connections a command reads at once.
pub const CONNECTIONS_AT_ONCE: usize = 8;
/// An error lists no more ids than this.
const MAX_IDS_SHOWN: usize = 20;

/// What the flags choose of a config.
pub struct Selection {
    pub loaded: Loaded,
    /// In order of id.
    pub chosen: Vec<Chosen>,
    /// Whether the flags ask for a group, even if it has only one member now. So a script gets the
    /// same columns whatever the number of accounts.
    pub is_group: bool,
    /// Of the organizations that the flags reach.
    pub discoveries: Vec<Discovery>,
}

pub struct Chosen {
    pub id: String,
    pub config: Connection,
    /// Whether an agent with this config runs the same connection.
    pub is_configured: bool,
}

/// The meaning of `--connection`.
pub enum Selector {
    One(String),
    Organization(String),
    Matching(Pattern),
}

impl Target {
    /// Loads the config, applies `--region` to it, and starts logging.
    pub async fn load(&self, sources: &Sources, purpose: Purpose) -> Result<Loaded, Invalid> {
        let mut loaded = sources.load(purpose)?;
        let mut agent = loaded.config.agent.clone();
        if agent.log_level == LogLevel::Info {
            agent.log_level = LogLevel::Warn;
        }
        Logging::start(&agent, false);
        loaded.log_warnings();

        let config = &mut loaded.config;
        let mut region = self.region.clone();
        // A file that `run` would refuse must not pass `check`.
        let is_optional = purpose == Purpose::Local || sources.file.is_none() || region.is_some();
        let is_empty = config.connections.is_empty() && config.organizations.is_empty();
        if is_empty && is_optional && self.connection.is_none() {
            let connection = config.connection_defaults.clone().unwrap_or_default();
            if region.is_none() && connection.athena.region.is_empty() {
                let cause =
                    "no region is known: pass `--region`, set `AWS_REGION`, or write a config";
                let usual = athena_agent_scraper::usual_region().await;
                region = Some(usual.ok_or(Invalid(cause.to_owned()))?);
            }
            config.connections.insert("default".to_owned(), connection);
        }
        if let Some(region) = region {
            for connection in config.connections.values_mut() {
                connection.athena.region.clone_from(&region);
            }
            for organization in config.organizations.values_mut() {
                organization.regions = vec![region.to_lowercase()];
            }
        }
        loaded.require_a_connection()?;
        Ok(loaded)
    }

    /// `None` without `--connection`.
    pub fn selector(&self, loaded: &Loaded) -> Result<Option<Selector>, Invalid> {
        let Some(text) = self.connection.clone() else {
            return Ok(None);
        };
        Ok(Some(if loaded.config.connections.contains_key(&text) {
            Selector::One(text)
        } else if loaded.config.organizations.contains_key(&text) {
            Selector::Organization(text)
        } else if text.eq_ignore_ascii_case("all") {
            Selector::Matching(Pattern::default())
        } else if text.contains('*') {
            let invalid = |cause| Invalid(format!("`--connection`: {cause}"));
            Selector::Matching(text.parse().map_err(invalid)?)
        } else {
            Selector::One(text)
        }))
    }

    /// The connections that `--connection` names. It may be left out where the config has only one.
    pub async fn select(&self, sources: &Sources, process: &Process) -> Result<Selection> {
        let loaded = self.load(sources, Purpose::Local).await?;
        let selector = match self.selector(&loaded)? {
            Some(selector) => selector,
            None => Selector::One(only_connection(&loaded)?),
        };
        let selection = Selection::new(loaded, &selector, sources, process).await?;
        selection.require_any(&selector)?;
        Ok(selection)
    }
}

impl Selector {
    pub fn matches(&self, id: &str) -> bool {
        match self {
            Self::One(wanted) => id == wanted,
            Self::Organization(name) => parse_member_id(name, id).is_some(),
            Self::Matching(pattern) => pattern.matches(id),
        }
    }

    /// Whether it could match a connection that the organization `name` has yet to discover.
    pub fn reaches(&self, loaded: &Loaded, name: &str) -> bool {
        match self {
            Self::One(id) => {
                !loaded.config.connections.contains_key(id) && parse_member_id(name, id).is_some()
            }
            Self::Organization(wanted) => wanted == name,
            Self::Matching(pattern) => {
                let start = pattern.as_str().split('*').next().unwrap_or_default();
                let prefix = format!("{name}-");
                let mut pairs = start.chars().zip(prefix.chars());
                pairs.all(|(a, b)| a.to_lowercase().eq(b.to_lowercase()))
            }
        }
    }

    /// The error for when it matches nothing. `discovered` are further ids to offer.
    pub fn no_match(&self, loaded: &Loaded, discovered: &[String]) -> Invalid {
        let text = match self {
            Self::One(text) | Self::Organization(text) => text,
            Self::Matching(pattern) if *pattern == Pattern::default() => "all",
            Self::Matching(pattern) => pattern.as_str(),
        };
        Invalid(format!(
            "`--connection`: no enabled connection matches `{text}`. There are: {}",
            choices(loaded, discovered)
        ))
    }
}

impl Selection {
    /// It lists the accounts of only those organizations that the selector reaches.
    pub async fn new(
        loaded: Loaded,
        selector: &Selector,
        sources: &Sources,
        process: &Process,
    ) -> Result<Self, Invalid> {
        let mut connections: BTreeMap<_, _> = loaded
            .enabled()
            .map(|(id, config)| (id.clone(), config.clone()))
            .collect();
        let mut discoveries = Vec::new();
        for (name, organization) in loaded.organizations() {
            if selector.reaches(&loaded, name) {
                let directory = Directory::new(&loaded, process, name, organization).await?;
                let discovery = directory.discover(None).await;
                connections.extend(discovery.connections(&loaded));
                discoveries.push(discovery);
            }
        }
        let as_written = sources.load(Purpose::Local)?;
        let mut chosen = Vec::new();
        for (id, config) in connections {
            if selector.matches(&id) {
                chosen.push(Chosen {
                    is_configured: is_configured(&as_written, &id, &config.athena.region),
                    id,
                    config,
                });
            }
        }
        Ok(Self {
            loaded,
            chosen,
            is_group: !matches!(selector, Selector::One(_)),
            discoveries,
        })
    }

    pub fn require_any(&self, selector: &Selector) -> Result<()> {
        if !self.chosen.is_empty() {
            return Ok(());
        }
        if let Some(failed) = self.discoveries.iter().find(|found| found.list.is_none()) {
            bail!("the accounts of `{}` are not known", failed.organization);
        }
        let discovered = self.discoveries.iter();
        let discovered = discovered.flat_map(|found| found.connections(&self.loaded));
        let ids: Vec<_> = discovered.map(|(id, _)| id).collect();
        Err(selector.no_match(&self.loaded, &ids).into())
    }

    /// How a command ends, given how it ended for each connection.
    pub fn exit(&self, exits: &[Exit]) -> Exit {
        let lacks_accounts = self.discoveries.iter().any(|found| found.error.is_some());
        if exits.iter().all(|exit| *exit == Exit::Failed) {
            Exit::Failed
        } else if lacks_accounts || exits.iter().any(|exit| *exit != Exit::Done) {
            Exit::Partly
        } else {
            Exit::Done
        }
    }
}

fn is_configured(loaded: &Loaded, id: &str, region: &str) -> bool {
    match loaded.config.connections.get(id) {
        Some(connection) => connection.athena.region.eq_ignore_ascii_case(region),
        None => loaded.organizations().any(|(name, organization)| {
            parse_member_id(name, id).is_some()
                && organization.regions.iter().any(|it| it == region)
        }),
    }
}

/// The id of the one connection that is enabled.
pub fn only_connection(loaded: &Loaded) -> Result<String, Invalid> {
    match loaded.enabled().exactly_one() {
        Ok((id, _)) if loaded.organizations().next().is_none() => Ok(id.clone()),
        _ => Err(Invalid(format!(
            "choose a connection with `--connection`: {}",
            choices(loaded, &[])
        ))),
    }
}

fn choices(loaded: &Loaded, discovered: &[String]) -> String {
    let organizations = loaded.organizations();
    let organizations = organizations.map(|(name, _)| format!("{name} or {name}-ACCOUNT-REGION"));
    let mut ids = organizations
        .chain(loaded.enabled().map(|(id, _)| id.clone()))
        .chain(discovered.iter().cloned());
    let shown = ids.by_ref().take(MAX_IDS_SHOWN).join(", ");
    match ids.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
