//! `demo`: this very binary, run twice against a simulated account and backend.

use std::collections::BTreeMap;
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Result, ensure};
use athena_agent_model::Time;
use athena_agent_sandbox::{Aws, Backend, Lake, Received, dotted};
use athena_agent_store::{Checkpoint, ConnectionFolder};
use itertools::Itertools;
use tempfile::TempDir;

use super::{Exit, interruptible};
use crate::output::{Cell, Format, Sheet};
use crate::signals::Stop;

/// One table for each way in which the usual numbers go wrong.
const FEATURED: [(&str, &str); 6] = [
    ("shop.orders", "Iceberg"),
    ("shop.subscriptions", "Iceberg, less its deleted rows"),
    ("shop.order_items", "Iceberg; compaction is not new data"),
    (
        "marketing-ops.newsletter_subscribers",
        "Delta, from its log",
    ),
    ("shop_raw.clickstream", "Hive, hourly partitions"),
    (
        "shop_raw.cdn_logs",
        "Hive; no count is known, so none is sent",
    ),
];

struct Demo {
    aws: Aws,
    backend: Backend,
    folder: TempDir,
}

pub async fn demo(serve: bool, stop: &mut Stop) -> Result<Exit> {
    let demo = Demo::start().await?;
    if !serve {
        return interruptible(stop, demo.tour()).await;
    }
    demo.explain_how_to_connect()?;
    stop.requested().await;
    Ok(Exit::Done)
}

impl Demo {
    async fn start() -> Result<Self> {
        let (aws, backend) = (Aws::start(Lake::shop()).await?, Backend::start().await?);
        let demo = Self {
            aws,
            backend,
            folder: tempfile::Builder::new()
                .prefix("athena-agent-demo-")
                .tempdir()?,
        };
        let config = serde_json::json!({
            "agent": {"name": "demo"},
            "synq": {
                "client_id": Backend::CLIENT_ID,
                "client_secret": Backend::CLIENT_SECRET,
                "endpoint": demo.backend.url(),
                "oauth_url": demo.backend.oauth_url(),
            },
            "state": {"dir": demo.state_dir()},
            "connections": {"shop": {"athena": {"region": demo.aws.lake().region}}},
        });
        std::fs::write(demo.config_path(), format!("{config:#}\n"))?;
        Ok(demo)
    }

    fn config_path(&self) -> PathBuf {
        self.folder.path().join("agent.yaml")
    }

    fn state_dir(&self) -> PathBuf {
        self.folder.path().join("state")
    }

    async fn tour(&self) -> Result<Exit> {
        say(
            "A simulated AWS account with a shop's lake, and a simulated backend, are up on loopback.",
        )?;
        self.cycles("First run").await?;
        self.show_metrics(|name| {
            FEATURED
                .iter()
                .find(|(featured, _)| *featured == name)
                .map(|(_, why)| *why)
        })?;
        self.show_a_query()?;
        self.agent_prints(&["show", "lineage", "analytics.daily_revenue"])
            .await?;
        self.agent_prints(&["show", "costs", "--by", "workgroup"])
            .await?;

        let changes = self.aws.lake().change_shop();
        say(format_args!(
            "\n── The lake changes\n{}",
            changes
                .iter()
                .format_with("\n", |change, f| f(&format_args!("• {change}")))
        ))?;
        self.cycles("Second run").await?;
        self.show_metrics(|_| Some("changed"))?;
        self.show_checkpoint()?;
        Ok(Exit::Done)
    }

    async fn cycles(&self, title: &str) -> Result<()> {
        say(format_args!("\n── {title}: athena-agent run --once"))?;
        self.backend.received().clear();
        self.aws.reset_calls();
        let output = self.agent(&["run", "--once"])?.output().await?;
        ensure!(
            output.status.success(),
            "the agent failed:\n{}",
            String::from_utf8_lossy(&output.stderr)
        );
        let (calls, queries) = (
            self.aws.calls().values().sum::<u64>(),
            self.aws.count("StartQueryExecution"),
        );
        say(format_args!(
            "It made {calls} AWS calls and ran {queries} Athena queries."
        ))?;
        say(format_args!(
            "The backend accepted {}.\n",
            arrivals(&self.backend.received())
        ))
    }

    fn show_metrics(&self, note: impl Fn(&str) -> Option<&'static str>) -> Result<()> {
        let received = self.backend.received();
        let arrived = received.metrics.iter().flat_map(|request| &request.metrics);
        let by_name: BTreeMap<_, _> = arrived
            .map(|metrics| (dotted(&metrics.fqn).replace("AwsDataCatalog.", ""), metrics))
            .collect();
        let mut sheet = Sheet::new(Format::Table, ["table", "rows", "size", "data changed", ""])?;
        for (name, metrics, note) in by_name
            .iter()
            .filter_map(|(name, metrics)| Some((name, metrics, note(name)?)))
        {
            let changed = metrics
                .updated_at
                .and_then(|at| Time::from_timestamp(at.seconds, 0));
            sheet.push(vec![
                Cell::text(name),
                Cell::maybe(metrics.row_count.map(i64::unsigned_abs), Cell::Count),
                Cell::maybe(metrics.size_bytes.map(i64::unsigned_abs), Cell::Bytes),
                Cell::maybe(changed, Cell::Moment),
                Cell::text(note),
            ])?;
        }
        Ok(sheet.finish()?)
    }

    fn show_a_query(&self) -> Result<()> {
        let received = self.backend.received();
        let logs = received
            .query_logs
            .iter()
            .flat_map(|request| &request.query_logs);
        let with_most_literals = logs
            .filter(|log| log.sql.len() < 110)
            .max_by_key(|log| (log.sql.matches('?').count(), &log.sql));
        let Some(log) = with_most_literals else {
            return Ok(());
        };
        let original = self.aws.lake().query(&log.query_id).unwrap_or_default();
        say(format_args!(
            "\nAthena ran:  {}\nWhat left:   {}",
            original["Query"].as_str().unwrap_or_default(),
            log.sql
        ))
    }

    fn show_checkpoint(&self) -> Result<()> {
        let json = ConnectionFolder::new(&self.state_dir(), "shop").read_checkpoint()?;
        let checkpoint = Checkpoint::parse(&json.unwrap_or_default(), "the demo's checkpoint")?;
        let fetched = checkpoint.last_fetch_time.map(|at| at.format("%F %T UTC"));
        let databases = checkpoint.databases.iter().map(|known| &known.name);
        say(format_args!(
            "\n── The checkpoint\nlastFetchTime: {}\ndatabases with tables: {}\nworkgroups read: {}",
            fetched.iter().format(""),
            databases.format(", "),
            checkpoint.history_since.keys().format(", ")
        ))
    }

    async fn agent_prints(&self, arguments: &[&str]) -> Result<()> {
        say(format_args!("\n── athena-agent {}", arguments.join(" ")))?;
        ensure!(
            self.agent(arguments)?.status().await?.success(),
            "the agent failed"
        );
        Ok(())
    }

    /// With nothing of this process's environment, it cannot find the user's credentials or proxy.
    fn agent(&self, arguments: &[&str]) -> Result<tokio::process::Command> {
        let mut command = tokio::process::Command::new(std::env::current_exe()?);
        command
            .args(arguments)
            .env_clear()
            .envs(self.variables())
            .stdin(Stdio::null())
            .kill_on_drop(true);
        Ok(command)
    }

    fn variables(&self) -> Vec<(&'static str, String)> {
        let text = |path: &Path| path.display().to_string();
        let nowhere = text(&self.folder.path().join("none"));
        let own = [
            ("AWS_CONFIG_FILE", nowhere.clone()),
            ("AWS_SHARED_CREDENTIALS_FILE", nowhere),
            ("ATHENA_AGENT_CONFIG", text(&self.config_path())),
        ];
        self.aws.env().into_iter().chain(own).collect()
    }

    fn explain_how_to_connect(&self) -> Result<()> {
        let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
        let variables = self
            .variables()
            .into_iter()
            .map(|(name, value)| format!("  {name}={} \\\n", quoted(&value)))
            .join("");
        let binary = quoted(&std::env::current_exe()?.display().to_string());
        say(format_args!(
            "# The sandbox is up until Ctrl-C. Paste this into another terminal:\n\
             agent() {{ env -i \\\n{variables}  {binary} \"$@\"; }}\n\n\
             # Then try:\n\
             #   agent check\n\
             #   agent show metrics\n\
             #   agent show lineage --format mermaid\n\
             #   agent run --dry-run --only query-logs"
        ))
    }
}

fn arrivals(received: &Received) -> String {
    let kinds = [
        ("IngestObjectInformation", "objects"),
        ("IngestSchemas", "schemas"),
        ("IngestSqlDefinitions", "definitions"),
        ("IngestObjectMetrics", "metrics"),
        ("IngestQueryLogs", "query logs"),
        ("IngestLineage", "lineage edges"),
    ];
    kinds
        .iter()
        .map(|(method, kind)| format!("{} {kind}", received.records.get(method).unwrap_or(&0)))
        .join(", ")
}

fn say(text: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(stdout(), "{text}")?)
}
