//! The demo's simulated services, and the config and environment that point the agent at them.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Result, ensure};
use athena_agent_sandbox::{Aws, Backend, Consumer, Lake};
use tempfile::TempDir;
use tokio::process::Command;

pub const CONNECTION: &str = "shop";

pub struct Sandbox {
    pub aws: Aws,
    pub backend: Backend,
    pub consumer: Consumer,
    folder: TempDir,
}

impl Sandbox {
    pub async fn start() -> Result<Self> {
        let sandbox = Self {
            aws: Aws::start(Lake::shop_with_a_month()).await?,
            backend: Backend::start().await?,
            consumer: Consumer::start().await?,
            folder: TempDir::with_prefix("athena-agent-demo-")?,
        };
        sandbox.write_config(&[])?;
        Ok(sandbox)
    }

    /// `read_footers` names the tables to count from their files' footers.
    pub fn write_config(&self, read_footers: &[&str]) -> Result<()> {
        let config = serde_json::json!({
            "agent": {"name": "demo"},
            "synq": {
                "client_id": Backend::CLIENT_ID,
                "client_secret": Backend::CLIENT_SECRET,
                "endpoint": self.backend.url(),
                "oauth_url": self.backend.oauth_url(),
            },
            "destinations": {"lineage": {"openlineage": {"url": self.consumer.url()}}},
            "state": {"dir": self.state_dir()},
            "connections": {CONNECTION: {
                "athena": {"region": self.aws.lake().region},
                "metrics": {"read_footers": read_footers},
                "query_logs": {
                    "lookback": "31d",
                    "identity": "role",
                    // The simulator has no quota to leave room in.
                    "pages_per_second": 1000,
                    "lookups_per_second": 1000,
                },
            }},
        });
        Ok(std::fs::write(self.config_path(), format!("{config:#}\n"))?)
    }

    fn config_path(&self) -> PathBuf {
        self.folder.path().join("agent.yaml")
    }

    pub fn state_dir(&self) -> PathBuf {
        self.folder.path().join("state")
    }

    /// Runs the agent, and shows its log only if it fails.
    pub async fn run_quietly(&self, arguments: &[&str]) -> Result<()> {
        let output = self.agent(arguments)?.output().await?;
        let log = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "the agent failed:\n{log}");
        Ok(())
    }

    /// Runs the agent on this process's output.
    pub async fn run(&self, arguments: &[&str]) -> Result<()> {
        let status = self.agent(arguments)?.status().await?;
        ensure!(status.success(), "the agent failed");
        Ok(())
    }

    /// Without this process's environment, it cannot find the user's credentials or proxy.
    fn agent(&self, arguments: &[&str]) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(arguments)
            .env_clear()
            .envs(self.variables())
            .envs(std::env::var_os("COLUMNS").map(|width| ("COLUMNS", width)))
            .stdin(Stdio::null())
            .kill_on_drop(true);
        Ok(command)
    }

    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let text = |path: &Path| path.display().to_string();
        let nowhere = text(&self.folder.path().join("none"));
        let own = [
            ("AWS_CONFIG_FILE", nowhere.clone()),
            ("AWS_SHARED_CREDENTIALS_FILE", nowhere),
            ("ATHENA_AGENT_CONFIG", text(&self.config_path())),
        ];
        self.aws.env().into_iter().chain(own).collect()
    }
}
