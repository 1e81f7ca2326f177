//! `check`: tries each thing that the config needs, and says how to fix what fails.

mod athena;
mod catalog;
mod destinations;
mod numbers;
mod scope;
mod verdicts;

use anyhow::Result;
use athena_agent_scraper::{Description, Scraper};
use athena_agent_store::StateLock;

use super::Exit;
use crate::checkpoints;
use crate::cli::Check;
use crate::config::{Loaded, Purpose, Schedule, Sources};
use crate::connection::Connection;
use crate::destinations::Destinations;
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
    let destinations = if is_configured {
        Some(Destinations::configured(&loaded, process).await?)
    } else {
        None
    };
    loaded.checkpoint_url()?;
    let builders = loaded
        .enabled()
        .map(|(id, config)| Connection::builder(&loaded, process, id, config));
    let builders: Vec<_> = builders.collect::<Result<_, _>>()?;
    if flags.offline {
        return super::print(serde_json::to_string_pretty(&loaded.config)? + "\n");
    }
    let mut verdicts = Verdicts::default();
    verdicts.print("ok", "config", &loaded.origin)?;
    let mut samples = Vec::new();
    for mut builder in builders {
        builder.scraper_settings.show_create_table = false;
        builder.scraper_settings.show_create_view = false;
        numbers::keep_cheap(&mut builder.scraper_settings);
        let checker = Checker {
            loaded: &loaded,
            connection: builder.without_state().await?,
            is_configured,
        };
        let sample = checker.check(&mut verdicts, flags.sql).await?;
        let numbers = checker.measure(sample).await;
        if let Some(denial) = numbers.footer_denial {
            verdicts
                .probe(&checker.label("footers"), async { Err(denial.into()) })
                .await?;
        }
        samples.push((checker.label("numbers"), numbers.lines));
    }
    if let Some(destinations) = destinations {
        let state = async {
            let dir = loaded.state_dir()?;
            StateLock::probe(&dir)?;
            Ok(format!("{} is writable", dir.display()))
        };
        verdicts.probe("state", state).await?;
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

impl Checker<'_> {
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
            checkpoints::probe_writing(self.scraper().document(url)).await?;
        }
        Ok(checkpoints.place())
    }
}
