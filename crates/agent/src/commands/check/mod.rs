//! `check`: tries each thing that the config needs, and says how to fix what fails.

mod athena;
mod catalog;
mod destinations;
mod numbers;
mod scope;
mod verdicts;

use anyhow::{Result, bail, ensure};
use athena_agent_model::Pattern;
use athena_agent_scraper::{Description, Scraper};
use athena_agent_store::{ConnectionFolder, StateLock, Store};
use futures::{StreamExt, TryStreamExt, stream};

use super::Exit;
use super::target::{CONNECTIONS_AT_ONCE, Chosen, Selection, Selector};
use crate::checkpoints;
use crate::cli::Check;
use crate::config::{Loaded, Purpose, Schedule, Sources};
use crate::connection::Connection;
use crate::destinations::Destinations;
use crate::organizations::Discovery;
use crate::process::Process;
use verdicts::{Verdicts, skew};

struct Checker<'a> {
    loaded: &'a Loaded,
    connection: Connection,
    /// Without a config there is only AWS to check.
    is_configured: bool,
}

pub async fn check(flags: Check, sources: &Sources, process: &Process) -> Result<Exit> {
    let loaded = flags.target.load(sources, Purpose::Backend).await?;
    let is_configured = sources.file.is_some()
        || loaded.config.synq.client_id.is_some()
        || !loaded.config.destinations.is_empty();
    // Without either, the agent runs with `--collect-only`.
    let destinations = if loaded.has_synq || !loaded.config.destinations.is_empty() {
        Some(Destinations::configured(&loaded, process).await?)
    } else {
        None
    };
    loaded.checkpoint_url()?;
    let selector = flags.target.selector(&loaded)?;
    let selector = selector.unwrap_or(Selector::Matching(Pattern::default()));
    for (id, config) in loaded.enabled().filter(|(id, _)| selector.matches(id)) {
        loaded.scraper_settings(id, config)?;
    }
    if flags.offline {
        return print_config(loaded, &selector);
    }
    let selection = Selection::new(loaded, &selector, sources, process).await?;
    let loaded = &selection.loaded;
    if selection.discoveries.iter().all(|it| it.error.is_none()) {
        selection.require_any(&selector)?;
    }
    let mut verdicts = Verdicts::default();
    verdicts.print("ok", "config", &loaded.origin)?;
    for discovery in &selection.discoveries {
        let name = format!("{} accounts", discovery.organization);
        let listed = async { describe_accounts(loaded, discovery) };
        verdicts.probe(&name, listed).await?;
    }
    let check_one = async |chosen: &Chosen| {
        let mut builder = Connection::builder(loaded, process, &chosen.id, &chosen.config)?;
        builder.scraper_settings.show_create_table = false;
        builder.scraper_settings.show_create_view = false;
        numbers::keep_cheap(&mut builder.scraper_settings);
        let checker = Checker {
            loaded,
            connection: builder.without_state().await?,
            is_configured,
        };
        let mut verdicts = match selection.chosen.len() {
            1 => Verdicts::default(),
            _ => Verdicts::held_back(),
        };
        let numbers = checker.check_all(&mut verdicts, flags.sql).await?;
        anyhow::Ok((verdicts, checker.label("numbers"), numbers))
    };
    let mut checks = stream::iter(&selection.chosen)
        .map(&check_one)
        .buffered(CONNECTIONS_AT_ONCE);
    let mut samples = Vec::new();
    while let Some((of_connection, label, numbers)) = checks.try_next().await? {
        verdicts.append(of_connection)?;
        samples.push((label, numbers));
    }
    if is_configured {
        let state = async {
            let dir = loaded.state_dir()?;
            StateLock::probe(&dir)?;
            for chosen in &selection.chosen {
                Store::check_version(&ConnectionFolder::new(&dir, &chosen.id))?;
            }
            Ok(format!("{} is writable", dir.display()))
        };
        verdicts.probe("state", state).await?;
    }
    if let Some(destinations) = destinations {
        destinations::check(&mut verdicts, &destinations).await?;
    } else {
        verdicts.print("skip", "backend", "no `synq.client_id` is set")?;
    }
    for (label, lines) in samples {
        lines
            .iter()
            .try_for_each(|line| verdicts.print("info", &label, line))?;
    }
    Ok(if verdicts.has_failed {
        Exit::Failed
    } else {
        Exit::Done
    })
}

/// Prints the config as it was understood, with only the connections that are selected.
fn print_config(mut loaded: Loaded, selector: &Selector) -> Result<Exit> {
    let mut is_any_selected = loaded.enabled().any(|(id, _)| selector.matches(id));
    for (name, organization) in loaded.organizations() {
        loaded.scraper_settings(name, &loaded.lister(organization))?;
        is_any_selected |= selector.reaches(&loaded, name);
    }
    if !is_any_selected {
        return Err(selector.no_match(&loaded, &[]).into());
    }
    let connections = &mut loaded.config.connections;
    connections.retain(|id, _| selector.matches(id));
    super::print(serde_json::to_string_pretty(&loaded.config)? + "\n")
}

fn describe_accounts(loaded: &Loaded, discovery: &Discovery) -> Result<String> {
    if let Some(error) = &discovery.error {
        bail!("{error}");
    }
    let accounts = discovery.accounts(loaded).len();
    ensure!(accounts > 0, "no active account matches `accounts`");
    let connections = discovery.connections(loaded).len();
    Ok(format!(
        "{accounts} selected, which add {connections} connections"
    ))
}

impl Checker<'_> {
    /// Gives the lines that tell how many tables get each number.
    async fn check_all(&self, verdicts: &mut Verdicts, with_sql: bool) -> Result<Vec<String>> {
        let sample = self.check(verdicts, with_sql).await?;
        let numbers = self.measure(sample).await;
        if let Some(denial) = numbers.footer_denial {
            let denied = async { Err(denial.into()) };
            verdicts.probe(&self.label("footers"), denied).await?;
        }
        Ok(numbers.lines)
    }

    fn scraper(&self) -> &Scraper {
        &self.connection.scraper
    }

    fn label(&self, what: &str) -> String {
        format!("{} {what}", self.connection.id())
    }

    /// Gives the tables that it sampled.
    async fn check(&self, verdicts: &mut Verdicts, with_sql: bool) -> Result<Vec<Description>> {
        let scraper = self.scraper();
        let mut sample = Vec::new();
        let identity = async { Ok(scraper.principal().await?.to_owned()) };
        if !verdicts.probe(&self.label("identity"), identity).await? {
            return Ok(sample);
        }
        verdicts
            .probe(&self.label("clock"), async { skew(scraper.now(), "AWS") })
            .await?;
        verdicts
            .probe(&self.label("glue"), self.sample(&mut sample))
            .await?;
        for warning in self.idle_scope_rules().await {
            verdicts.print("warn", &self.label("scope"), &warning)?;
        }
        verdicts
            .probe(&self.label("partitions"), self.partitions(&sample))
            .await?;
        self.check_buckets(verdicts, &sample).await?;
        if self.connection.config.schedule.query_logs != Schedule::Off {
            self.check_workgroups(verdicts).await?;
        }
        self.check_sql(verdicts, with_sql).await?;
        if self.is_configured {
            verdicts
                .probe(&self.label("checkpoint"), self.checkpoint())
                .await?;
        }
        Ok(sample)
    }

    async fn checkpoint(&self) -> Result<String> {
        let id = self.connection.id();
        let checkpoints = checkpoints::configured(self.loaded, id, self.scraper())?;
        checkpoints
            .ensure_instance(&self.scraper().instance().await?)
            .await?;
        if let Some(url) = self.loaded.checkpoint_object(id)? {
            checkpoints::probe_writing(self.scraper(), url).await?;
        }
        Ok(checkpoints.place())
    }
}
