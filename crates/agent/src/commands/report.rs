//! `report`: one HTML page from the store.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use athena_agent_engine::{Counters, Cycle};
use athena_agent_report::Report;
use chrono::{TimeDelta, Utc};
use tempfile::NamedTempFile;

use super::Exit;
use super::show::StoreOpener;
use super::target::only_connection;
use crate::cli;
use crate::config::{Invalid, Purpose, Sources, Span};
use crate::output::printable;
use crate::process::Process;

/// How much of the stored history is covered without `--since`.
const DEFAULT_PERIOD: TimeDelta = TimeDelta::days(30);

pub async fn report(flags: cli::Report, sources: &Sources, process: &Process) -> Result<Exit> {
    let loaded = flags.target.load(sources, Purpose::Local).await?;
    let (id, config) = only_connection(&loaded)?;
    let path = flags.output.display().to_string();
    let cannot_write = format!("`--output`: cannot write {path}");
    // Reading AWS can take minutes, so a wrong path is found first.
    let output = OutputFile::create(&flags.output)
        .map_err(|cause| Invalid(format!("{cannot_write}: {cause}")))?;

    let counters = Counters::default();
    let opener = StoreOpener {
        loaded: &loaded,
        process,
        id: &id,
        config: &config,
        is_configured: flags.target.is_as_configured(sources, &id),
        refresh: flags.refresh,
        counters: &counters,
    };
    let deadline = config.schedule.deadline;
    let opened = tokio::time::timeout(deadline.0, opener.open(&Cycle::ALL, flags.since)).await;
    let opened = opened
        .with_context(|| format!("not done in {deadline}, which is `schedule.deadline`"))??;

    let now = Utc::now();
    let period = now - flags.since.map_or(DEFAULT_PERIOD, Span::delta)..now;
    let report = opened
        .store
        .read(move |store| Report::read(store, &id, &period))
        .await?;
    output.write(&report).context(cannot_write)?;
    writeln!(
        io::stdout(),
        "Wrote {}: {}.{}",
        printable(&path),
        report.summary(),
        opened.refresh_hint()
    )?;
    Ok(counters.counts().into())
}

/// A file that only its owner can read, and that takes its name once it is whole.
struct OutputFile {
    draft: NamedTempFile,
    path: PathBuf,
}

impl OutputFile {
    fn create(path: &Path) -> io::Result<Self> {
        // Renaming would replace a link or a device, instead of writing to it.
        if path.exists() && !path.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let draft = NamedTempFile::with_prefix_in(".athena-agent-", path.parent().unwrap_or(&path));
        // The whole error would name the draft, which the user knows nothing of.
        let draft = draft.map_err(|error| error.kind())?;
        Ok(Self { draft, path })
    }

    fn write(self, report: &Report) -> io::Result<()> {
        let mut out = BufWriter::new(self.draft.as_file());
        report.write_html(&mut out)?;
        out.into_inner()?.sync_all()?;
        self.draft.persist(&self.path)?;
        Ok(())
    }
}
