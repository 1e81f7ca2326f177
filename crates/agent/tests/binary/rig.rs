//! The real binary, wired to a simulated account and backend on loopback and to nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use athena_agent_proto::ingest::{Fqn, ObjectMetrics, QueryLog};
use athena_agent_sandbox::{Aws, Backend, Lake, Upload};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

const BINARY: &str = env!("CARGO_BIN_EXE_athena-agent");
/// Generous, as it only ends a test that has already failed.
const TIMEOUT: Duration = Duration::from_secs(120);

pub struct Rig {
    pub aws: Aws,
    pub backend: Backend,
    pub folder: TempDir,
    /// Written to `agent.yaml` before each command. Its one connection is `lake`.
    pub config: Value,
    /// The binary's whole environment.
    pub env: BTreeMap<String, String>,
}

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// A running agent, killed when dropped.
pub struct Process {
    pub child: Child,
    log: PathBuf,
}

impl Rig {
    pub async fn new(lake: Lake) -> Self {
        Self::with_backend(lake, Backend::start().await.unwrap()).await
    }

    pub async fn with_backend(lake: Lake, backend: Backend) -> Self {
        let (aws, folder) = (Aws::start(lake).await.unwrap(), TempDir::new().unwrap());
        let config = json!({
            "agent": {"admin_addr": "127.0.0.1:0"},
            "synq": {
                "client_id": Backend::CLIENT_ID,
                "client_secret": Backend::CLIENT_SECRET,
                "endpoint": backend.url(),
                "oauth_url": backend.oauth_url(),
            },
            "tasks": {"allow_sql": true, "daily_scan_limit": "off"},
            "state": {"dir": folder.path().join("state")},
            "connections": {"lake": {"athena": {"region": "eu-west-1"}, "query_logs": {"pages_per_second": 1000}}},
        });
        let home = ("HOME", folder.path().display().to_string());
        let env = aws
            .env()
            .into_iter()
            .chain([home])
            .map(|(name, value)| (name.to_owned(), value))
            .collect();
        Self {
            aws,
            backend,
            folder,
            config,
            env,
        }
    }

    /// The config of the connection `lake`.
    pub fn connection(&mut self) -> &mut Value {
        &mut self.config["connections"]["lake"]
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    /// A null config leaves `agent.yaml` as the test made it.
    pub fn write_config(&self) {
        if !self.config.is_null() {
            std::fs::write(self.path("agent.yaml"), self.config.to_string()).unwrap();
        }
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        self.isolated(BINARY, arguments)
    }

    fn isolated(&self, program: &str, arguments: &[&str]) -> Command {
        self.write_config();
        let mut command = Command::new(program);
        command
            .args(arguments)
            .current_dir(&self.folder)
            .env_clear()
            .envs(&self.env);
        command.stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    pub async fn execute(&self, arguments: &[&str]) -> Output {
        let output = tokio::time::timeout(TIMEOUT, self.command(arguments).output()).await;
        let output = output.expect("the command ends").unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Output {
            code: output.status.code().unwrap_or(-1),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// Runs some cycles once. Afterwards the requests and call counts are this run's alone.
    pub async fn once(&self, cycles: &str) -> Output {
        self.backend.received().clear();
        self.aws.reset_calls();
        let output = self.execute(&["run", "--once", "--only", cycles]).await;
        assert_eq!(self.backend.received().violations, [""; 0], "{output:#?}");
        output
    }

    /// Starts a command, and adds its standard error to the rig's log.
    pub fn spawn(&self, arguments: &[&str]) -> Process {
        self.logged(self.command(arguments))
    }

    /// As [`Self::spawn`], in a process that first runs a line of shell.
    pub fn spawn_after(&self, shell: &str, arguments: &[&str]) -> Process {
        let script = format!("{shell}; exec \"$0\" \"$@\"");
        self.logged(self.isolated("/bin/sh", &[&["-c", &script, BINARY], arguments].concat()))
    }

    fn logged(&self, mut command: Command) -> Process {
        let log = self.path("log");
        let file = std::fs::File::options()
            .create(true)
            .append(true)
            .open(&log)
            .unwrap();
        Process {
            child: command.stdout(Stdio::null()).stderr(file).spawn().unwrap(),
            log,
        }
    }

    /// The last upload that has an object list.
    pub fn catalog(&self) -> Upload {
        self.backend.received().held["lake"]
            .catalog()
            .unwrap()
            .clone()
    }

    pub fn checkpoint(&self) -> Value {
        serde_json::from_slice(&std::fs::read(self.path("state/lake/checkpoint.json")).unwrap())
            .unwrap()
    }

    /// The names in the object lists that have arrived.
    pub fn listed(&self) -> BTreeSet<String> {
        let received = self.backend.received();
        received
            .objects
            .iter()
            .flat_map(|request| &request.objects)
            .map(|object| short(&object.fqn))
            .collect()
    }

    pub fn metrics(&self) -> BTreeMap<String, ObjectMetrics> {
        let received = self.backend.received();
        let all = received.metrics.iter().flat_map(|request| &request.metrics);
        all.map(|metrics| (short(&metrics.fqn), metrics.clone()))
            .collect()
    }

    pub fn query_logs(&self) -> Vec<QueryLog> {
        self.backend
            .received()
            .query_logs
            .iter()
            .flat_map(|request| request.query_logs.clone())
            .collect()
    }
}

impl Output {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(
            self.stdout.contains(words) || self.stderr.contains(words),
            "no `{words}` in {self:#?}"
        );
        self
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

impl Process {
    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    /// Sends a signal by its name, such as `TERM`.
    pub async fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id().unwrap());
        assert!(
            Command::new("sh")
                .args(["-c", &kill])
                .status()
                .await
                .unwrap()
                .success()
        );
    }

    pub async fn exit_code(&mut self) -> Option<i32> {
        tokio::time::timeout(TIMEOUT, self.child.wait())
            .await
            .expect("it exits")
            .unwrap()
            .code()
    }

    /// Where the agent that was started last listens.
    pub async fn admin_address(&self) -> String {
        let find = |log: String| {
            Some(
                log.rsplit_once("admin endpoints are up address=")?
                    .1
                    .split_once('\n')?
                    .0
                    .to_owned(),
            )
        };
        until(|| find(self.log())).await
    }

    /// The status and body of an admin endpoint.
    pub async fn get(&self, path: &str) -> (u16, String) {
        let url = format!("http://{}{path}", self.admin_address().await);
        let reply = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()
            .unwrap()
            .get(url)
            .send()
            .await
            .unwrap();
        (reply.status().as_u16(), reply.text().await.unwrap())
    }

    pub async fn until_logged(&self, words: &str, times: usize) {
        eventually(|| self.log().matches(words).count() >= times).await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", std::fs::read_to_string(&self.log).unwrap_or_default());
        }
    }
}

/// `database.table`.
pub fn short(fqn: &Option<Fqn>) -> String {
    fqn.as_ref()
        .map(|fqn| format!("{}.{}", fqn.schema_name, fqn.object_name))
        .unwrap_or_default()
}

/// Waits for `find` to find something.
pub async fn until<T>(mut find: impl FnMut() -> Option<T>) -> T {
    let search = async {
        loop {
            match find() {
                Some(found) => return found,
                None => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    };
    tokio::time::timeout(TIMEOUT, search)
        .await
        .expect("it happens in time")
}

pub async fn eventually(mut holds: impl FnMut() -> bool) {
    until(|| holds().then_some(())).await;
}
