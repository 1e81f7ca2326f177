//! Runs a program, and reads its time and memory from `/proc`.

use std::fs::{File, read_to_string};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use tokio::process::{Child, Command};

const SAMPLE_EVERY: Duration = Duration::from_millis(5);
const TIMEOUT: Duration = Duration::from_mins(30);
/// The unit of CPU time in `/proc`.
const TICKS_PER_SECOND: f64 = 100.0;

/// What a finished process took.
#[derive(Clone, Copy)]
pub struct Usage {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_mib: f64,
    pub written_mib: f64,
}

impl Usage {
    /// The median of each figure.
    pub fn median(runs: &[Self]) -> Self {
        Self {
            seconds: median(runs.iter().map(|run| run.seconds)),
            cpu_seconds: median(runs.iter().map(|run| run.cpu_seconds)),
            peak_mib: median(runs.iter().map(|run| run.peak_mib)),
            written_mib: median(runs.iter().map(|run| run.written_mib)),
        }
    }
}

/// A running program, killed when dropped.
pub struct Process {
    child: Child,
    started: Instant,
    log: PathBuf,
}

impl Process {
    /// Both of its outputs go to `log`.
    pub fn start(command: &mut Command, log: PathBuf) -> Result<Self> {
        let file = File::create(&log)?;
        command.stdin(Stdio::null()).kill_on_drop(true);
        command.stdout(file.try_clone()?).stderr(file);
        let started = Instant::now();
        let child = command.spawn();
        let child = child.with_context(|| format!("{:?}", command.as_std().get_program()))?;
        Ok(Self {
            child,
            started,
            log,
        })
    }

    pub fn log(&self) -> String {
        read_to_string(&self.log).unwrap_or_default()
    }

    pub fn resident_mib(&self) -> Result<f64> {
        self.memory("VmRSS").context("it has exited")
    }

    pub fn peak_mib(&self) -> Result<f64> {
        self.memory("VmHWM").context("it has exited")
    }

    /// The part of it that is code, which the kernel can drop and read again.
    pub fn code_mib(&self) -> Result<f64> {
        self.memory("RssFile").context("it has exited")
    }

    pub fn open_descriptors(&self) -> Result<usize> {
        let id = self.child.id().context("it has exited")?;
        Ok(std::fs::read_dir(format!("/proc/{id}/fd"))?.count())
    }

    /// Fails if it has exited, or has run for too long.
    pub fn ensure_running(&mut self) -> Result<()> {
        let is_running = self.child.try_wait()?.is_none() && self.started.elapsed() < TIMEOUT;
        ensure!(is_running, "it exited or is stuck:\n{}", self.last_lines());
        Ok(())
    }

    /// Waits for it to succeed.
    pub async fn finish(&mut self) -> Result<Usage> {
        self.watch(|_| {}).await
    }

    /// Waits for it to succeed, and meanwhile shows `observe` its peak memory so far.
    pub async fn watch(&mut self, mut observe: impl FnMut(f64)) -> Result<Usage> {
        let cpu_before = cpu_seconds_of_children()?;
        let written_before = written_mib_with_children()?;
        let mut peak_mib = 0.0;
        let status = loop {
            if let Ok(status) = tokio::time::timeout(SAMPLE_EVERY, self.child.wait()).await {
                break status?;
            }
            ensure!(self.started.elapsed() < TIMEOUT, "it is stuck");
            peak_mib = self.memory("VmHWM").unwrap_or(peak_mib);
            observe(peak_mib);
        };
        let seconds = self.started.elapsed().as_secs_f64();
        ensure!(status.success(), "{status}:\n{}", self.last_lines());
        Ok(Usage {
            seconds,
            cpu_seconds: cpu_seconds_of_children()? - cpu_before,
            peak_mib,
            written_mib: written_mib_with_children()? - written_before,
        })
    }

    fn memory(&self, name: &str) -> Option<f64> {
        let status = read_to_string(format!("/proc/{}/status", self.child.id()?));
        mebibytes(&status.ok()?, name)
    }

    fn last_lines(&self) -> String {
        self.log().lines().tail(10).join("\n")
    }
}

/// User and system time of all the children that have been waited for.
fn cpu_seconds_of_children() -> Result<f64> {
    let stat = read_to_string("/proc/self/stat")?;
    let (_, after_name) = stat.rsplit_once(") ").context("/proc/self/stat")?;
    let ticks = after_name.split(' ').skip(13).take(2);
    Ok(ticks.map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
}

/// What this process, and the children that have been waited for, have written to disk.
fn written_mib_with_children() -> Result<f64> {
    let io = read_to_string("/proc/self/io")?;
    let bytes: f64 = field(&io, "write_bytes")
        .context("/proc/self/io")?
        .parse()?;
    Ok(bytes / f64::from(1 << 20))
}

/// The value of a `name: value` line.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let rest = text.lines().find_map(|line| line.strip_prefix(name))?;
    Some(rest.split_once(':')?.1.trim())
}

/// The value of a `name: 123 kB` line.
pub fn mebibytes(text: &str, name: &str) -> Option<f64> {
    let kibibytes: f64 = field(text, name)?.strip_suffix(" kB")?.parse().ok()?;
    Some(kibibytes / 1024.0)
}

/// Of no values it is NaN, which meets no target.
pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let sorted = values.sorted_by(f64::total_cmp).collect_vec();
    sorted.get(sorted.len() / 2).copied().unwrap_or(f64::NAN)
}
