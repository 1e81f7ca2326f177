//! Decides whose policy is asked for: a connection's, an organization's member role, or the agent's own.

use anyhow::Result;
use athena_agent_model::Pattern;
use athena_agent_scraper::{Operation, Settings};
use athena_agent_store::ConnectionFolder;
use itertools::Itertools;
use serde_json::Value;

use super::arns::Arns;
use super::{Policy, actions, any_resource};
use crate::cli::IamPolicy;
use crate::commands::target::{Selector, only_connection};
use crate::config::{
    Connection, Invalid, Loaded, Organization, Purpose, Sources, account_of, is_account_id,
    parse_member_id,
};

const ANY_ACCOUNT: &str = "*";

struct PolicyWriter<'a> {
    loaded: &'a Loaded,
    flags: &'a IamPolicy,
    policy: Policy,
}

pub async fn policy(flags: IamPolicy, sources: &Sources) -> Result<Value> {
    let loaded = flags.target.load(sources, Purpose::Local).await?;
    let mut writer = PolicyWriter {
        loaded: &loaded,
        flags: &flags,
        policy: Policy::default(),
    };
    let selector = flags.target.selector(&loaded)?;
    if flags.own {
        writer.allow_agent(&selector.unwrap_or(Selector::Matching(Pattern::default())))?;
    } else {
        writer.allow_reader(&selector.map_or_else(|| only_reader(&loaded), Ok)?)?;
    }
    for warning in &writer.policy.warnings {
        tracing::warn!("{warning}");
    }
    Ok(writer.policy.to_json())
}

fn only_reader(loaded: &Loaded) -> Result<Selector, Invalid> {
    match loaded.organizations().exactly_one() {
        Ok((name, _)) if loaded.enabled().next().is_none() => {
            Ok(Selector::Organization(name.clone()))
        }
        _ => only_connection(loaded).map(Selector::One),
    }
}

impl PolicyWriter<'_> {
    /// The identity that reads one connection, or each account of one organization.
    fn allow_reader(&mut self, selector: &Selector) -> Result<(), Invalid> {
        let loaded = self.loaded;
        if let Selector::Matching(_) = selector {
            let cause = "`--connection`: each role has a policy of its own: name one connection or organization, or pass `--own`";
            return Err(Invalid(cause.to_owned()));
        }
        let mut organizations = loaded.organizations();
        if let Some((name, organization)) =
            organizations.find(|(name, _)| selector.reaches(loaded, name))
        {
            let member = match selector {
                Selector::One(id) => parse_member_id(name, id),
                _ => None,
            };
            let account = member.map_or(ANY_ACCOUNT, |(account, _)| account);
            // A role is global, so it serves all the regions.
            for region in &organization.regions {
                let connection = loaded.member(organization, account, region);
                self.allow_reading(&loaded.scraper_settings(name, &connection)?, &connection)?;
            }
            return Ok(());
        }
        let found = loaded.enabled().find(|(id, _)| selector.matches(id));
        let (id, connection) = found.ok_or_else(|| selector.no_match(loaded, &[]))?;
        match connection.athena.role_arn {
            Some(_) => self.allow_reading(&loaded.scraper_settings(id, connection)?, connection),
            None => self.allow_agent(selector),
        }
    }

    /// The agent's own identity. It assumes the roles, reads the connections that have none, and alone
    /// reaches the checkpoints and archives.
    fn allow_agent(&mut self, selector: &Selector) -> Result<(), Invalid> {
        let loaded = self.loaded;
        let mut connections = Vec::new();
        for (id, connection) in loaded.enabled().filter(|(id, _)| selector.matches(id)) {
            connections.push((id, connection, loaded.scraper_settings(id, connection)?));
        }
        let organizations = loaded.organizations();
        let organizations = organizations.filter(|(name, _)| selector.reaches(loaded, name));
        let organizations = organizations.collect_vec();
        if connections.is_empty() && organizations.is_empty() {
            return Err(selector.no_match(loaded, &[]));
        }
        let all_settings = connections.iter().map(|(.., settings)| settings);
        for (id, connection, settings) in &connections {
            match &settings.access.role_arn {
                Some(role) => self.allow_assuming([role.clone()]),
                None => {
                    let settings = with_common_exclusions(settings, all_settings.clone());
                    self.allow_reading(&settings, connection)?;
                }
            }
            if let Some(url) = loaded.checkpoint_object(id)? {
                let arns = self.arns(settings)?;
                let object = arns.s3_object(&url);
                self.policy.allow_checkpoint(&arns, &url.bucket, object);
            }
        }
        for (name, organization) in organizations {
            self.allow_organization(name, organization)?;
        }
        let (_, first) = loaded.first_connection()?;
        let arns = Arns::new(&first.athena.region.to_lowercase(), ANY_ACCOUNT, &[]);
        self.policy
            .allow_archives(&arns, loaded.archives()?.into_values());
        Ok(())
    }

    fn allow_organization(
        &mut self,
        name: &str,
        organization: &Organization,
    ) -> Result<(), Invalid> {
        let loaded = self.loaded;
        let settings = loaded.scraper_settings(name, &loaded.lister(organization))?;
        let region = &settings.access.region;
        let accounts = organization.accounts.exact_ids();
        let accounts = accounts.unwrap_or_else(|| vec![ANY_ACCOUNT.to_owned()]);
        self.allow_assuming(accounts.iter().map(|id| organization.role_arn(id, region)));
        let listing = actions([Operation::ListAccounts]);
        self.policy.allow("ListAccounts", listing, any_resource());
        if let Some(folder) = loaded.checkpoint_url()? {
            // It covers each of the organization's connections, and its list of accounts.
            let arns = self.arns(&settings)?;
            let prefix = arns.s3_object(&folder.join(&ConnectionFolder::name(name)));
            let objects = format!("{prefix}-*/checkpoint.json");
            self.policy.allow_checkpoint(&arns, &folder.bucket, objects);
        }
        Ok(())
    }

    fn allow_assuming(&mut self, roles: impl IntoIterator<Item = String>) {
        self.policy
            .allow("AssumeTheReader", ["sts:AssumeRole"], roles);
    }

    fn allow_reading(
        &mut self,
        settings: &Settings,
        connection: &Connection,
    ) -> Result<(), Invalid> {
        let arns = self.arns(settings)?;
        let allow_sql = self.loaded.config.tasks.allow_sql;
        self.policy
            .allow_reading(&arns, settings, connection, allow_sql);
        Ok(())
    }

    /// In the account that is given, else the role's, else any.
    fn arns(&self, settings: &Settings) -> Result<Arns, Invalid> {
        let role = settings.access.role_arn.as_deref();
        let account = self.flags.account.as_deref();
        let account = account.or_else(|| account_of(role?));
        let account = account.unwrap_or(ANY_ACCOUNT);
        if account != ANY_ACCOUNT && !is_account_id(account) {
            let cause = "an account's id has 12 digits: check `--account` or `role_arn`";
            return Err(Invalid(cause.to_owned()));
        }
        let region = &settings.access.region;
        Ok(Arns::new(region, account, &self.flags.buckets))
    }
}

/// A denial binds every connection that reads a region with the agent's own identity. So only what all
/// of those exclude can be denied.
fn with_common_exclusions<'a>(
    settings: &Settings,
    all: impl Iterator<Item = &'a Settings>,
) -> Settings {
    let mut settings = settings.clone();
    for other in all {
        if other.access.role_arn.is_none() && other.access.region == settings.access.region {
            let exclude = &mut settings.scope.exclude;
            exclude.retain(|rule| other.scope.exclude.contains(rule));
        }
    }
    settings
}
