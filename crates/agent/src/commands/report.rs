//! `report`: one HTML page from the store.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use athena_agent_engine::Cycle;
use athena_agent_report::{OverviewWriter, Report};
use chrono::{TimeDelta, Utc};
use tempfile::NamedTempFile;

use super::Exit;
use super::show::{Viewer, Viewers, viewers};
use super::target::Selection;
use crate::cli::{self, ShowFormat};
use crate::config::{Invalid, Sources, Span};
use crate::output::printable;
use crate::process::Process;

/// How much of the stored history is covered without `--since`.
const DEFAULT_PERIOD: TimeDelta = TimeDelta::days(30);

pub async fn report(flags: cli::Report, sources: &Sources, process: &Process) -> Result<Exit> {
    let selection = flags.target.select(sources, process).await?;
    let viewers = viewers(&selection, process, ShowFormat::Table, flags.refresh)?;
    let path = flags.output.display().to_string();
    let cannot_write = format!("`--output`: cannot write {path}");
    // Reading AWS can take minutes, so a wrong path is found first.
    let output = OutputFile::create(&flags.output)
        .map_err(|cause| Invalid(format!("{cannot_write}: {cause}")))?;

    let mut out = BufWriter::new(output.draft.as_file());
    let written = match selection.is_group {
        true => write_overview(&selection, &viewers, flags.since, &mut out).await,
        false => write_page(&viewers, flags.since, &mut out).await,
    };
    let summary = written.map_err(|error| match error.is::<io::Error>() {
        true => error.context(cannot_write.clone()),
        false => error,
    })?;
    let flushed = out.into_inner().map(drop).map_err(io::Error::from);
    flushed
        .and_then(|()| output.finish())
        .context(cannot_write)?;
    writeln!(io::stdout(), "Wrote {}: {summary}", printable(&path))?;
    Ok(viewers.exit())
}

/// Gives the page's summary.
async fn write_page(
    viewers: &Viewers<'_>,
    since: Option<Span>,
    out: &mut impl Write,
) -> Result<String> {
    let mut summary = String::new();
    viewers
        .each(
            async |viewer| read(viewer, since).await,
            async |_, (report, hint)| {
                summary = format!("{}.{hint}", report.summary());
                Ok(report.write_html(out)?)
            },
        )
        .await?;
    Ok(summary)
}

/// Gives the file's summary.
async fn write_overview(
    selection: &Selection,
    viewers: &Viewers<'_>,
    since: Option<Span>,
    out: &mut impl Write,
) -> Result<String> {
    let mut overview = OverviewWriter::new(out, Utc::now())?;
    let mut refresh_hint = "";
    viewers
        .each(
            async |viewer| read(viewer, since).await,
            async |viewer, (report, hint)| {
                refresh_hint = refresh_hint.max(hint);
                Ok(overview.add(&report, viewer.config.name.as_deref())?)
            },
        )
        .await?;
    for discovery in &selection.discoveries {
        if let Some(cause) = &discovery.error {
            overview.add_failure(
                &format!("The accounts of {}", discovery.organization),
                cause,
            );
        }
    }
    for (id, cause) in viewers.failures() {
        overview.add_failure(id, cause);
    }
    Ok(format!("{}.{refresh_hint}", overview.finish()?))
}

/// The report, and any hint that `--refresh` would read more.
async fn read(viewer: &Viewer<'_>, since: Option<Span>) -> Result<(Report, &'static str)> {
    let opened = viewer.store_opener().open(&Cycle::ALL, since).await?;
    let now = Utc::now();
    let period = now - since.map_or(DEFAULT_PERIOD, Span::delta)..now;
    let id = viewer.id.to_owned();
    let report = opened
        .store
        .read(move |store| Report::read(store, &id, &period));
    Ok((report.await?, opened.refresh_hint()))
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

    fn finish(self) -> io::Result<()> {
        self.draft.as_file().sync_all()?;
        self.draft.persist(&self.path)?;
        Ok(())
    }
}
