//! `check`: tries each thing that the config needs, and says how to fix what fails.

use std::collections::BTreeMap;
use std::io::{Write, stdout};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use athena_agent_destinations::synq::Uplink;
use athena_agent_model::{Scope, Time};
use athena_agent_scraper::{Description, S3Url, Scraper, Shared};
use athena_agent_state::StateFolder;
use chrono::{TimeDelta, Utc};
use futures::{StreamExt, TryStreamExt, stream};

use crate::Exit;
use crate::checkpoints::Checkpoints;
use crate::cli::Check;
use crate::config::{Connection, Loaded, Purpose, Schedule, Sources};
use crate::connection::checkpoint_store;
use crate::history::workgroups;
use crate::output::printable;
use crate::problems::Problems;
use crate::walk::Walk;

const PATIENCE: Duration = Duration::from_secs(30);
/// Tables are sampled, as a check must be quick on any lake.
const SAMPLED_DATABASES: usize = 20;
const SAMPLED_TABLES: usize = 20;
/// AWS refuses signatures from 5 minutes on.
const MOST_SKEW: TimeDelta = TimeDelta::minutes(1);

#[derive(Default)]
struct Lines {
    has_failed: bool,
}

pub async fn check(flags: Check, sources: &Sources, shared: &Shared) -> Result<Exit> {
    let loaded = flags.target.load(sources, Purpose::Backend).await?;
    // Without a config there is only AWS to check.
    let is_configured = sources.file.is_some() || loaded.config.synq.client_id.is_some();
    let uplink = is_configured.then(|| loaded.uplink()).transpose()?;
    loaded.checkpoint_url()?;
    let settings = loaded
        .enabled()
        .map(|(id, connection)| Ok((id, connection, loaded.scraper_settings(id, connection)?)));
    let connections: Vec<_> = settings.collect::<Result<_>>()?;
    if flags.offline {
        return super::print(serde_json::to_string_pretty(&loaded.config)? + "\n");
    }
    let mut lines = Lines::default();
    lines.print("ok", "config", &loaded.origin)?;
    for (id, connection, mut settings) in connections {
        (settings.show_create_table, settings.show_create_view) = (false, false);
        let scraper = Scraper::new(settings, shared.clone()).await;
        let checker = Checker {
            loaded: &loaded,
            id,
            connection,
            scraper: &scraper,
        };
        checker.check(&mut lines, flags.sql, is_configured).await?;
    }
    match uplink {
        Some(uplink) => check_backend(&mut lines, &loaded, &uplink).await?,
        None => lines.print("skip", "backend", "no `synq.client_id` is set")?,
    }
    Ok(if lines.has_failed {
        Exit::Failed
    } else {
        Exit::Done
    })
}

async fn check_backend(lines: &mut Lines, loaded: &Loaded, uplink: &Uplink) -> Result<()> {
    let state = async {
        let dir = loaded.state_dir()?;
        StateFolder::probe(&dir)?;
        Ok(format!("{} is writable", dir.display()))
    };
    lines.probe("state", state).await?;
    let mut backend_time = None;
    let sign_in = async {
        backend_time = uplink.check_sign_in().await?;
        Ok("the client's credentials are accepted".to_owned())
    };
    if lines.probe("sign-in", sign_in).await? {
        lines
            .probe("backend", async {
                Ok(uplink
                    .check_backend()
                    .await
                    .map(|()| "it takes the token".to_owned())?)
            })
            .await?;
    }
    if let Some(time) = backend_time {
        lines
            .probe("clock", async { skew(time, "the backend") })
            .await?;
    }
    Ok(())
}

fn skew(theirs: Time, whose: &str) -> Result<String> {
    let skew = (Utc::now() - theirs).abs();
    ensure!(
        skew <= MOST_SKEW,
        "{} s away from that of {whose}: turn on time synchronisation (NTP)",
        skew.num_seconds()
    );
    Ok(format!("agrees with that of {whose}"))
}

struct Checker<'a> {
    loaded: &'a Loaded,
    id: &'a str,
    connection: &'a Connection,
    scraper: &'a Scraper,
}

impl Checker<'_> {
    async fn check(&self, lines: &mut Lines, with_sql: bool, has_state: bool) -> Result<()> {
        let (scraper, name) = (self.scraper, |what: &str| format!("{} {what}", self.id));
        if !lines
            .probe(&name("identity"), async {
                Ok(scraper.principal().await?.to_owned())
            })
            .await?
        {
            return Ok(());
        }
        lines
            .probe(&name("clock"), async { skew(scraper.now(), "AWS") })
            .await?;
        let mut sample = Vec::new();
        lines.probe(&name("glue"), self.sample(&mut sample)).await?;
        lines
            .probe(&name("partitions"), self.partitions(&sample))
            .await?;
        self.check_buckets(lines, &sample).await?;
        if self.connection.schedule.query_logs != Schedule::Off {
            self.check_workgroups(lines).await?;
        }
        let athena = &self.connection.athena;
        let uses_queries = athena.use_show_create_table
            || athena.use_show_create_view
            || athena.use_iceberg_metrics_scan;
        if with_sql || uses_queries || has_state && self.loaded.config.tasks.allow_sql {
            lines
                .probe(&name("result location"), self.result_location())
                .await?;
        }
        if with_sql {
            let select_one = async {
                let results = scraper.run(&scraper.prepare("SELECT 1", &[])?).await?;
                Ok(format!("query {} succeeded", results.outcome.id))
            };
            lines.probe(&name("sql"), select_one).await?;
        }
        if has_state {
            lines.probe(&name("checkpoint"), self.checkpoint()).await?;
        }
        Ok(())
    }

    async fn sample(&self, sample: &mut Vec<Description>) -> Result<String> {
        let (scraper, problems) = (self.scraper, Problems::default());
        let databases = Walk {
            scraper,
            within: &Scope::default(),
            problems: &problems,
        }
        .databases()
        .await?;
        let mut failure = (problems.count() > 0)
            .then(|| anyhow!("a catalog cannot be read: see the warning above"));
        let first_pages = stream::iter(databases.iter().take(SAMPLED_DATABASES))
            .map(async |database| scraper.tables(database).try_next().await);
        for page in first_pages
            .buffered(SAMPLED_DATABASES)
            .collect::<Vec<_>>()
            .await
        {
            match page {
                Ok(page) => {
                    let entries = stream::iter(page.into_iter().flatten().take(SAMPLED_TABLES));
                    sample.extend(
                        entries
                            .map(|entry| scraper.describe(entry, None))
                            .buffered(SAMPLED_TABLES)
                            .collect::<Vec<_>>()
                            .await,
                    );
                }
                Err(error) => failure = failure.or(Some(error.into())),
            }
        }
        ensure!(
            !databases.is_empty(),
            "no database is visible: check the region, the scope and Lake Formation's DESCRIBE grants"
        );
        let is_of_glue = |error: &&athena_agent_scraper::Error| {
            error.is_permission_error() && !error.object().starts_with("s3://")
        };
        let denied = sample
            .iter()
            .flat_map(|table| &table.problems)
            .find(is_of_glue)
            .map(|error| error.clone().into());
        failure.or(denied).map_or(
            Ok(format!(
                "{} databases in scope; {} tables sampled",
                databases.len(),
                sample.len()
            )),
            Err,
        )
    }

    async fn partitions(&self, sample: &[Description]) -> Result<String> {
        for table in sample {
            if self.scraper.probe_partitions(&table.facts).await? {
                return Ok(format!("those of {} can be read", table.table.name));
            }
        }
        Ok("no sampled table has any".to_owned())
    }

    async fn check_buckets(&self, lines: &mut Lines, sample: &[Description]) -> Result<()> {
        if !self.connection.metrics.read_s3 {
            return lines.print(
                "skip",
                &format!("{} s3", self.id),
                "`metrics.read_s3` is false",
            );
        }
        let locations = sample
            .iter()
            .flat_map(|table| &table.table.object.tags)
            .filter(|tag| tag.name == "location");
        let folders = locations.filter_map(|tag| S3Url::parse(&tag.value).map(S3Url::into_folder));
        let mut buckets: BTreeMap<_, _> = folders
            .map(|folder| (format!("s3://{}", folder.bucket), Ok(folder)))
            .collect();
        let denials = sample
            .iter()
            .flat_map(|table| &table.problems)
            .filter(|error| error.object().starts_with("s3://"));
        buckets.extend(denials.map(|error| (error.object().to_owned(), Err(error.clone()))));
        for (bucket, folder) in buckets {
            let list = async {
                self.scraper.probe_listing(&folder?).await?;
                Ok(format!("{bucket} can be read"))
            };
            lines.probe(&format!("{} s3", self.id), list).await?;
        }
        Ok(())
    }

    async fn check_workgroups(&self, lines: &mut Lines) -> Result<()> {
        let (history, mut names) = (self.scraper.history().await?, Default::default());
        let list = async {
            let problems = Problems::default();
            names = workgroups(
                self.scraper,
                &history,
                &self.connection.query_logs,
                &problems,
            )
            .await?;
            ensure!(
                problems.count() == 0,
                "grant `athena:ListWorkGroups`, or name them in `query_logs.workgroups`"
            );
            ensure!(!names.is_empty(), "none matches `query_logs.workgroups`");
            Ok(format!("{} to read", names.len()))
        };
        lines
            .probe(&format!("{} workgroups", self.id), list)
            .await?;
        for name in names {
            let read = async {
                let ids = history
                    .ids(&name, None)
                    .try_next()
                    .await?
                    .map(|page| page.ids)
                    .unwrap_or_default();
                history
                    .executions(&name, ids.get(..1).unwrap_or_default())
                    .await?;
                Ok(format!("the history of {name} can be read"))
            };
            lines.probe(&format!("{} workgroup", self.id), read).await?;
        }
        Ok(())
    }

    async fn result_location(&self) -> Result<String> {
        let (results, workgroup) = (
            self.scraper.workgroup_results().await?,
            &self.connection.athena.workgroup,
        );
        if results.is_managed {
            return Ok(format!("Athena manages the results of {workgroup}"));
        }
        let ours = self
            .connection
            .query
            .output_location
            .clone()
            .filter(|_| !results.overrides_ours);
        let Some(location) = ours.or(results.location) else {
            bail!(
                "workgroup {workgroup} has none: set `query.output_location`, or `tasks.allow_sql: false`"
            );
        };
        self.scraper
            .probe_listing(
                &S3Url::parse(&location)
                    .context("it is no S3 URL")?
                    .into_folder(),
            )
            .await?;
        Ok(location)
    }

    async fn checkpoint(&self) -> Result<String> {
        let checkpoints =
            Checkpoints::new(checkpoint_store(self.loaded, self.id, self.scraper)?, false);
        checkpoints.probe(&self.scraper.instance().await?).await?;
        Ok(checkpoints.place())
    }
}

impl Lines {
    /// Tells whether it passed.
    async fn probe(
        &mut self,
        name: &str,
        probe: impl Future<Output = Result<String>>,
    ) -> Result<bool> {
        let silent = |_| {
            anyhow!(
                "no answer in {} s: check the network, the proxy and for throttling",
                PATIENCE.as_secs()
            )
        };
        let outcome = tokio::time::timeout(PATIENCE, Box::pin(probe))
            .await
            .map_err(silent)
            .flatten();
        self.has_failed |= outcome.is_err();
        match &outcome {
            Ok(found) => self.print("ok", name, found)?,
            Err(error) => self.print("FAIL", name, &format!("{error:#}"))?,
        }
        Ok(outcome.is_ok())
    }

    fn print(&self, verdict: &str, name: &str, text: &str) -> Result<()> {
        Ok(writeln!(
            stdout(),
            "{verdict:<5}{name:<22} {}",
            printable(text)
        )?)
    }
}
