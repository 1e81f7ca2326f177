//! Tries Athena: each workgroup's history, and what running SQL needs.

use anyhow::{Context, Result, bail, ensure};
use athena_agent_engine::{Counters, WantedWorkgroups, wanted_workgroups};
use athena_agent_model::Identity;
use athena_agent_scraper::S3Url;
use chrono::TimeDelta;

use super::Checker;
use super::verdicts::Verdicts;

impl Checker<'_> {
    pub(super) async fn check_workgroups(&self, verdicts: &mut Verdicts) -> Result<()> {
        let engine = &self.connection.engine;
        let mut wanted = WantedWorkgroups::default();
        let list = async {
            let counters = Counters::default();
            wanted = wanted_workgroups(&*engine.source, &engine.settings, &counters).await?;
            ensure!(
                counters.counts().unreadable == 0,
                "grant `athena:ListWorkGroups`, or name them in `query_logs.workgroups`"
            );
            ensure!(
                !wanted.to_read.is_empty(),
                "none matches `query_logs.workgroups`"
            );
            Ok(format!("{} to read", wanted.to_read.len()))
        };
        verdicts.probe(&self.label("workgroups"), list).await?;
        for name in wanted.identity_center {
            let warning = format!(
                "{name} uses IAM Identity Center, so no role can read it: its queries, costs and lineage are left out"
            );
            verdicts.print("warn", &self.label("workgroup"), &warning)?;
        }
        for name in wanted.to_read {
            let read = async {
                let ids = engine.source.query_ids(&name, None).await?.ids;
                engine
                    .source
                    .executions(&name, ids.get(..1).unwrap_or_default())
                    .await?;
                Ok(format!("the history of {name} can be read"))
            };
            if verdicts.probe(&self.label("workgroup"), read).await?
                && let Err(error) = engine
                    .source
                    .prepared_statement(&name, "athena_agent_check")
                    .await
            {
                let warning =
                    format!("{error}; until then, `EXECUTE` goes without tables and lineage");
                verdicts.print("warn", &self.label("workgroup"), &warning)?;
            }
        }
        if engine.settings.policy.identity != Identity::Off {
            let look_up = async {
                let now = engine.source.now();
                engine
                    .source
                    .query_starts(now - TimeDelta::hours(1)..now, None)
                    .await?;
                Ok("it can tell who ran a query".to_owned())
            };
            verdicts.probe(&self.label("cloudtrail"), look_up).await?;
        }
        Ok(())
    }

    /// With `runs_one`, it runs a query that is free.
    pub(super) async fn check_sql(&self, verdicts: &mut Verdicts, runs_one: bool) -> Result<()> {
        let config = &self.loaded.config;
        let athena = &self.connection.config.athena;
        let runs_own_sql = athena.use_show_create_table
            || athena.use_show_create_view
            || athena.use_iceberg_metrics_scan;
        if config.synq.client_id.is_some() && !config.tasks.allow_sql {
            verdicts.print(
                "skip",
                &self.label("monitors"),
                "the backend's SQL is refused until `tasks.allow_sql` is true",
            )?;
        }
        if runs_one || runs_own_sql || self.is_configured && config.tasks.allow_sql {
            verdicts
                .probe(&self.label("result location"), self.result_location())
                .await?;
        }
        if runs_one {
            let select_one = async {
                let scraper = self.scraper();
                let results = scraper.run(&scraper.prepare("SELECT 1", &[])?).await?;
                Ok(format!("query {} succeeded", results.outcome.id))
            };
            verdicts.probe(&self.label("sql"), select_one).await?;
        }
        Ok(())
    }

    async fn result_location(&self) -> Result<String> {
        let config = &self.connection.config;
        let workgroup = &config.athena.workgroup;
        let results = self.scraper().workgroup_results().await?;
        if results.is_managed {
            return Ok(format!("Athena manages the results of {workgroup}"));
        }
        let ours = config
            .query
            .output_location
            .clone()
            .filter(|_| !results.overrides_ours);
        let Some(location) = ours.or(results.location) else {
            bail!(
                "workgroup {workgroup} has none: set `query.output_location`, or `tasks.allow_sql: false`"
            );
        };
        let folder = S3Url::parse(&location)
            .context("it is no S3 URL")?
            .into_folder();
        self.scraper().probe_listing(&folder).await?;
        Ok(location)
    }
}
