//! Asks one question of each chosen connection, and joins the answers.

use std::collections::BTreeMap;
use std::io::{Write, stderr, stdout};

use anyhow::{Context, Result, bail};
use futures::{StreamExt, stream};
use itertools::Itertools;
use tracing::Instrument;

use super::Viewer;
use super::progress::spinner;
use crate::cli::ShowFormat;
use crate::commands::Exit;
use crate::commands::target::{CONNECTIONS_AT_ONCE, Selection};
use crate::config::Invalid;
use crate::output::{Format, Sheet, paragraph};

/// The name that was asked for is not in this connection. Another one may have it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct NoMatch(pub String);

pub struct Viewers<'a> {
    pub(super) selection: &'a Selection,
    pub(super) format: ShowFormat,
    all: Vec<Viewer<'a>>,
}

impl<'a> Viewers<'a> {
    /// It checks the config of each connection, so that a bad key is not taken for a broken connection.
    pub(super) fn new(
        selection: &'a Selection,
        format: ShowFormat,
        all: Vec<Viewer<'a>>,
    ) -> Result<Self, Invalid> {
        for viewer in &all {
            viewer.loaded.scraper_settings(viewer.id, viewer.config)?;
        }
        Ok(Self {
            selection,
            format,
            all,
        })
    }

    /// Reads a few connections at a time, and gives their answers to `take` in order of id.
    /// In a group, a connection that fails is reported and left out.
    pub async fn each<T>(
        &self,
        read: impl AsyncFn(&Viewer<'a>) -> Result<T>,
        mut take: impl AsyncFnMut(&Viewer<'a>, T) -> Result<()>,
    ) -> Result<()> {
        let is_group = self.selection.is_group;
        let mut answers = stream::iter(&self.all)
            .map(|viewer| within_deadline(viewer, Box::pin(read(viewer))))
            .buffered(CONNECTIONS_AT_ONCE);
        let mut is_answered = false;
        let mut no_match = None;
        for (viewer, number) in self.all.iter().zip(1..) {
            let message = format!("reading connection {number} of {}", self.all.len());
            let progress = is_group.then(|| spinner(message));
            let answer = answers
                .next()
                .await
                .context("a connection gave no answer")?;
            drop(progress);
            match answer.map_err(anyhow::Error::downcast::<NoMatch>) {
                Ok(answer) => {
                    is_answered = true;
                    take(viewer, answer).await?;
                }
                Err(Ok(NoMatch(cause))) => _ = no_match.get_or_insert(cause),
                Err(Err(error)) if is_group => {
                    tracing::error!(connection = viewer.id, "it is left out: {error:#}");
                    _ = viewer.failure.set(format!("{error:#}"));
                }
                Err(Err(error)) => return Err(error),
            }
        }
        match no_match {
            _ if is_answered => Ok(()),
            Some(cause) => Err(Invalid(cause).into()),
            None => bail!("no connection could be read"),
        }
    }

    /// The connections that could not be read, each with the cause.
    pub fn failures(&self) -> impl Iterator<Item = (&str, &str)> {
        let all = self.all.iter();
        all.filter_map(|viewer| Some((viewer.id, viewer.failure.get()?.as_str())))
    }

    pub fn exit(&self) -> Exit {
        let exit = |viewer: &Viewer<'_>| match viewer.failure.get() {
            Some(_) => Exit::Failed,
            None => viewer.counters.counts().into(),
        };
        self.selection
            .exit(&self.all.iter().map(exit).collect_vec())
    }

    pub(super) fn rows_format(&self) -> Result<Format, Invalid> {
        match self.format {
            ShowFormat::Table => Ok(Format::Table),
            ShowFormat::Json => Ok(Format::Json),
            ShowFormat::Csv => Ok(Format::Csv),
            ShowFormat::Mermaid | ShowFormat::Dot => Err(Invalid(
                "`--format`: mermaid and dot are for `show lineage`".to_owned(),
            )),
        }
    }

    /// A sheet for the rows that [`Viewer::row`] makes.
    pub(super) fn sheet<'h>(&self, headers: impl IntoIterator<Item = &'h str>) -> Result<Sheet> {
        let connection = self.selection.is_group.then_some("connection");
        let headers = connection.into_iter().chain(headers);
        Ok(Sheet::new(self.rows_format()?, headers))
    }

    /// Prints `summary` and what each connection's answer covers: below a table, and elsewhere apart from the data.
    pub(super) fn print_notes(&self, summary: Option<String>) -> Result<()> {
        let mut ids_by_note = BTreeMap::<&str, Vec<&str>>::new();
        for viewer in &self.all {
            if let Some(note) = viewer.note.get() {
                ids_by_note.entry(note).or_default().push(viewer.id);
            }
        }
        let mut lines = Vec::from_iter(summary);
        if let Ok(note) = ids_by_note.keys().exactly_one() {
            lines.push((*note).to_owned());
            lines = vec![lines.join(" ")];
        } else {
            let notes = ids_by_note.iter();
            lines.extend(notes.map(|(note, ids)| format!("{}: {note}", ids.join(", "))));
        }
        let failed = self.failures().map(|(id, _)| id).join(", ");
        if !failed.is_empty() {
            lines.push(format!("It lacks {failed}, which cannot be read."));
        }
        let text = lines.iter().map(|line| paragraph(line, "")).join("\n");
        match self.format {
            ShowFormat::Table => writeln!(stdout(), "\n{text}")?,
            _ => writeln!(stderr(), "{text}")?,
        }
        Ok(())
    }
}

async fn within_deadline<T>(
    viewer: &Viewer<'_>,
    read: impl Future<Output = Result<T>>,
) -> Result<T> {
    let span = match viewer.is_in_group {
        true => tracing::error_span!("read", connection = viewer.id),
        false => tracing::Span::none(),
    };
    let deadline = viewer.config.schedule.deadline;
    let answer = tokio::time::timeout(deadline.0, read.instrument(span)).await;
    answer.with_context(|| format!("not done in {deadline}, which is `schedule.deadline`"))?
}
