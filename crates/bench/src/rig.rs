//! The release binary, wired to a simulated account and backend on loopback and to nothing else.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use athena_agent_sandbox::{Aws, Backend, Lake};
use athena_agent_scraper::{Operation, Settings};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::process::{Process, Usage};

/// Added to every AWS call.
pub const ROUND_TRIP: Duration = Duration::from_millis(20);

pub struct Rig {
    pub aws: Aws,
    pub backend: Backend,
    /// The config of the agent's one connection.
    pub connection: Value,
    /// The config's `organizations`. Where it is set, it takes the place of the one connection.
    pub organizations: Value,
    /// The config's `destinations`.
    pub destinations: Value,
    folder: TempDir,
}

impl Rig {
    pub async fn new(lake: Lake) -> Result<Self> {
        let connection = json!({"athena": {"region": lake.region}});
        let aws = Aws::start(lake).await?;
        aws.set_latency(ROUND_TRIP);
        let backend = Backend::start().await?;
        backend.set_max_request_bytes(32 << 20);
        Ok(Self {
            aws,
            backend,
            connection,
            organizations: Value::Null,
            destinations: Value::Null,
            folder: TempDir::new()?,
        })
    }

    /// The same, with a backend that keeps no records.
    pub async fn counting(lake: Lake) -> Result<Self> {
        let rig = Self::new(lake).await?;
        rig.backend.keep_only_counts();
        Ok(rig)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A command that knows of no AWS but the simulated one.
    pub fn command(&self, program: &Path) -> Command {
        let (mut command, home) = (Command::new(program), self.folder.path());
        command.current_dir(home).env_clear();
        command.env("HOME", home).envs(self.aws.env());
        command
    }

    /// Starts a process. From here on, the counts of calls and records are its own.
    pub fn start(&self, command: &mut Command) -> Result<Process> {
        self.aws.reset_calls();
        self.backend.received().clear();
        Process::start(command, self.path("log"))
    }

    /// Starts `athena-agent run`.
    pub fn agent(&self, flags: &[&str]) -> Result<Process> {
        let mut config = json!({
            "agent": {"admin_addr": "127.0.0.1:0"},
            "synq": {
                "client_id": Backend::CLIENT_ID,
                "client_secret": Backend::CLIENT_SECRET,
                "endpoint": self.backend.url(),
                "oauth_url": self.backend.oauth_url(),
            },
            "destinations": self.destinations,
            "state": {"dir": self.path("state")},
        });
        if self.organizations.is_null() {
            config["connections"] = json!({"lake": self.connection});
        } else {
            config["organizations"] = self.organizations.clone();
        }
        std::fs::write(self.path("agent.yaml"), config.to_string())?;
        let mut command = self.command(&built("athena-agent")?);
        self.start(command.arg("run").args(flags))
    }

    /// Runs some cycles once.
    pub async fn once(&self, cycles: &str) -> Result<Usage> {
        self.agent(&["--once", "--only", cycles])?.finish().await
    }

    /// Makes the next run a first one.
    pub fn forget_state(&self) -> Result<()> {
        Ok(std::fs::remove_dir_all(self.path("state"))?)
    }

    /// The size of the connection's store with its journal.
    pub fn store_bytes(&self) -> Result<u64> {
        let mut bytes = 0;
        for entry in std::fs::read_dir(self.path("state/lake"))? {
            let entry = entry?;
            if entry.file_name().to_string_lossy().starts_with("store.") {
                bytes += entry.metadata()?.len();
            }
        }
        Ok(bytes)
    }

    /// How many records an ingest method has taken.
    pub fn records(&self, method: &str) -> usize {
        let received = self.backend.received();
        received.records.get(method).copied().unwrap_or_default()
    }

    /// A figure counts only if all the work was done.
    pub fn ensure_records(&self, method: &str, expected: usize) -> Result<()> {
        let found = self.records(method);
        ensure!(found == expected, "{method} took {found} of {expected}");
        Ok(())
    }

    /// How many calls went to a service, such as `s3`.
    pub fn calls_to(&self, service: &str) -> u64 {
        let all = Operation::ALL.iter();
        all.filter(|operation| operation.service() == service)
            .map(|operation| self.aws.count(operation.name()))
            .sum()
    }
}

/// The agent's default bound on calls in flight.
pub fn concurrency() -> usize {
    Settings::new("").concurrency
}

/// A binary that was built with this one.
pub fn built(name: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(name))
}
