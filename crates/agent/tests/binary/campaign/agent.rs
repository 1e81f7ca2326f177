//! The agent's process, on a disk that can fill up and under a clock that can jump.

use std::ops::Range;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use athena_agent_model::Time;
use chrono::Utc;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, ChildStderr, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::rig::Rig;

/// With the signal ignored, a write past the limit fails as on a full disk.
const LAUNCHER: &str = r#"trap '' XFSZ; ulimit -S -f "$0"; exec "$@""#;
const BLOCK_BYTES: u64 = 512;
/// Generous, as it only ends a test that has already failed.
const RUN_TIMEOUT: Duration = Duration::from_secs(300);

/// One agent, over any number of restarts.
pub struct Agent {
    pub is_daemon: bool,
    /// The cycles of the next `--once`, if not all.
    pub only: Option<&'static str>,
    /// The process, and the task that reads its log.
    running: Option<(Child, JoinHandle<()>)>,
    /// It comes through a pipe, so that it is written even when the disk is full.
    log: Arc<Mutex<String>>,
    /// The time from each failure of CloudTrail to the end of its pass.
    cloudtrail_failures: Arc<Mutex<Vec<Range<Time>>>>,
    max_blocks: Option<u64>,
    clock: PathBuf,
    /// Exits that no fault explains.
    pub crashes: Vec<String>,
}

impl Agent {
    pub fn new(rig: &Rig, is_daemon: bool) -> Self {
        let agent = Self {
            is_daemon,
            only: None,
            running: None,
            log: Arc::default(),
            cloudtrail_failures: Arc::default(),
            max_blocks: None,
            clock: rig.path("clock"),
            crashes: Vec::new(),
        };
        agent.set_clock("+0");
        agent
    }

    pub fn log(&self) -> String {
        self.log.lock().clone()
    }

    pub fn log_length(&self) -> usize {
        self.log.lock().len()
    }

    /// Whether one line of the log has all these words.
    pub fn has_logged(&self, words: &[&str]) -> bool {
        let log = self.log.lock();
        let mut lines = log.lines();
        lines.any(|line| words.iter().all(|word| line.contains(word)))
    }

    /// Whether a pass had to do without CloudTrail at some time in this period.
    pub fn lacked_cloudtrail(&self, period: Range<Time>) -> bool {
        let failures = self.cloudtrail_failures.lock();
        let mut failures = failures.iter();
        failures.any(|failure| failure.start < period.end && period.start < failure.end)
    }

    /// Whether a run of this cycle has ended well since the log had this length.
    pub fn has_finished(&self, cycle: &str, since: usize) -> bool {
        let cycle = format!("cycle=\"{cycle}\"");
        let log = self.log.lock();
        let mut lines = log[since..].lines();
        lines.any(|line| line.contains("cycle finished") && line.contains(&cycle))
    }

    /// Adds a line of the test's own to the log.
    pub fn note(&self, line: &str) {
        *self.log.lock() += &format!("--- {line}\n");
    }

    /// Runs `--once` from its start to its end, and gives the exit code.
    pub async fn run_once(&mut self, rig: &Rig) -> Option<i32> {
        self.kill().await;
        self.keep_running(rig).await;
        let (child, _) = self.running.as_mut()?;
        let pid = child.id();
        let status = timeout(RUN_TIMEOUT, child.wait()).await;
        let status = status.expect("`run --once` ends").unwrap();
        self.note_exit(status);
        self.clean_up(pid).await;
        status.code()
    }

    /// Starts the agent, unless it is running.
    pub async fn keep_running(&mut self, rig: &Rig) {
        if let Some((child, _)) = &mut self.running {
            let pid = child.id();
            let Some(status) = child.try_wait().unwrap() else {
                return;
            };
            self.note_exit(status);
            self.clean_up(pid).await;
        }
        rig.write_config();
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", LAUNCHER, &limit(self.max_blocks)])
            .args([env!("CARGO_BIN_EXE_athena-agent"), "run"])
            .args((!self.is_daemon).then_some("--once"))
            .args(
                self.only
                    .filter(|_| !self.is_daemon)
                    .map(|cycles| format!("--only={cycles}")),
            )
            .current_dir(&rig.folder)
            .env_clear()
            .envs(&rig.env);
        if let Some(library) = faketime() {
            command
                .env("LD_PRELOAD", library)
                .env("FAKETIME_TIMESTAMP_FILE", &self.clock)
                .env("FAKETIME_NO_CACHE", "1")
                .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
                .env("NO_FAKE_STAT", "1");
        }
        command.stdin(Stdio::null()).stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().unwrap();
        let reader = tokio::spawn(read_log(
            child.stderr.take().unwrap(),
            self.log.clone(),
            self.cloudtrail_failures.clone(),
        ));
        self.running = Some((child, reader));
    }

    /// `kill -9`.
    pub async fn kill(&mut self) {
        if let Some((child, _)) = &mut self.running {
            let pid = child.id();
            child.kill().await.unwrap();
            self.clean_up(pid).await;
        }
    }

    /// Lets no file grow past this many blocks. Without `prlimit`, that takes a restart.
    pub async fn limit_disk(&mut self, max_blocks: Option<u64>) {
        if std::mem::replace(&mut self.max_blocks, max_blocks) == max_blocks {
            return;
        }
        let Some(pid) = self.running.as_ref().and_then(|(child, _)| child.id()) else {
            return;
        };
        let bytes = limit(max_blocks.map(|blocks| blocks * BLOCK_BYTES));
        let mut prlimit = Command::new("prlimit");
        prlimit.args([format!("--pid={pid}"), format!("--fsize={bytes}:")]);
        // Until the agent has replaced the shell, it may still set the old limit.
        let name = std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
        if name.trim() != "athena-agent"
            || !prlimit.output().await.is_ok_and(|run| run.status.success())
        {
            self.kill().await;
        }
    }

    /// Sets the agent's clock off by this much, such as `+3h`, where libfaketime is installed.
    pub fn set_clock(&self, offset: &str) {
        let draft = self.clock.with_extension("new");
        std::fs::write(&draft, offset).unwrap();
        std::fs::rename(draft, &self.clock).unwrap();
    }

    fn note_exit(&mut self, status: ExitStatus) {
        self.note(&status.to_string());
        if self.is_daemon || !matches!(status.code(), Some(0 | 1 | 3)) {
            self.crashes.push(format!("the agent ended with {status}"));
        }
    }

    async fn clean_up(&mut self, pid: Option<u32>) {
        if let Some((_, reader)) = self.running.take() {
            reader.await.unwrap();
        }
        // libfaketime leaves these behind, and fails the next process that has the same id.
        for name in ["faketime_shm", "sem.faketime_sem"] {
            _ = std::fs::remove_file(format!("/dev/shm/{name}_{}", pid.unwrap_or_default()));
        }
    }
}

/// Copies the log of one process, and notes when its passes did without CloudTrail.
async fn read_log(
    stderr: ChildStderr,
    log: Arc<Mutex<String>>,
    cloudtrail_failures: Arc<Mutex<Vec<Range<Time>>>>,
) {
    let end_failures = || {
        for failure in cloudtrail_failures.lock().iter_mut() {
            failure.end = failure.end.min(Utc::now());
        }
    };
    let mut lines = BufReader::new(stderr).lines();
    let mut reports_since_failure = 0;
    while let Ok(Some(line)) = lines.next_line().await {
        let is_report = line.contains("cycle finished") || line.contains("cycle failed");
        if line.contains("go without who ran them") {
            cloudtrail_failures.lock().push(Utc::now()..Time::MAX_UTC);
            reports_since_failure = 0;
        } else if is_report && line.contains("cycle=\"query-logs\"") {
            reports_since_failure += 1;
            // The first can be that of the run before, whose delivery overlaps this pass.
            if reports_since_failure == 2 {
                end_failures();
            }
        }
        *log.lock() += &(line + "\n");
    }
    end_failures();
}

fn limit(size: Option<u64>) -> String {
    size.map_or("unlimited".to_owned(), |size| size.to_string())
}

/// Where libfaketime is installed. CI must have it.
pub fn faketime() -> Option<PathBuf> {
    let debian = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let found = [&debian, "/usr/lib", "/usr/local/lib"]
        .map(|folder| PathBuf::from(folder).join("faketime/libfaketimeMT.so.1"))
        .into_iter()
        .find(|library| library.exists());
    assert!(
        found.is_some() || !std::env::var("CI").is_ok_and(|value| value == "true"),
        "clock jumps need libfaketime: install the package `faketime`"
    );
    found
}

/// Swaps the fixed keys for a container's, which expire.
pub fn use_container_credentials(rig: &mut Rig) {
    rig.env.remove("AWS_ACCESS_KEY_ID");
    rig.env.remove("AWS_SECRET_ACCESS_KEY");
    let url = rig.aws.container_credentials_url();
    rig.env
        .insert("AWS_CONTAINER_CREDENTIALS_FULL_URI".into(), url);
    // Reading the system's roots would be a good part of each start, and nothing here uses TLS.
    let root = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let file = rig.path("roots.pem");
    std::fs::write(&file, root.cert.pem()).unwrap();
    rig.env
        .insert("SSL_CERT_FILE".into(), file.display().to_string());
}
