//! `show`: a look at the lake from the terminal. It sends nothing.
//!
//! Tables and their numbers are read from AWS afresh. Questions about history are answered from the store.

mod changes;
mod costs;
mod findings;
mod lineage;
mod period;
mod progress;
mod queries;
mod stored;
mod tables;

use std::sync::Arc;

use anyhow::{Context, Result};
use athena_agent_engine::Counters;
use athena_agent_model::{Rule, Scope};

use super::Exit;
use super::target::only_connection;
use crate::cli::{Filter, Show, ShowFormat, Shown};
use crate::config::{Connection, Invalid, Loaded, Purpose, Sources};
use crate::output::Format;
use crate::process::Process;
pub(super) use stored::StoreOpener;

struct Viewer<'a> {
    loaded: &'a Loaded,
    process: &'a Process,
    id: String,
    config: Connection,
    /// Whether the connection is the one that an agent with this config runs.
    is_configured: bool,
    refresh: bool,
    counters: Arc<Counters>,
    format: ShowFormat,
}

pub async fn show(flags: Show, sources: &Sources, process: &Process) -> Result<Exit> {
    let loaded = flags.target.load(sources, Purpose::Local).await?;
    let (id, config) = only_connection(&loaded)?;
    let viewer = Viewer {
        is_configured: flags.target.is_as_configured(sources, &id),
        loaded: &loaded,
        process,
        id,
        config,
        counters: Arc::default(),
        refresh: flags.refresh,
        format: flags.format,
    };
    if !matches!(flags.what, Shown::Lineage { .. }) {
        viewer.rows_format()?;
    }
    let deadline = viewer.config.schedule.deadline;
    let shown = tokio::time::timeout(deadline.0, viewer.show(flags.what)).await;
    shown.with_context(|| format!("not done in {deadline}, which is `schedule.deadline`"))??;
    Ok(viewer.counters.counts().into())
}

impl Viewer<'_> {
    async fn show(&self, what: Shown) -> Result<()> {
        match what {
            Shown::Databases(filter) => self.databases(&filter.scope()?).await,
            Shown::Tables(filter) => self.tables(&filter.scope()?).await,
            Shown::Columns(filter) => self.columns(&filter.scope()?).await,
            Shown::Metrics(filter) => self.metrics(&filter.scope()?).await,
            Shown::Definitions(filter) => self.definitions(&filter.scope()?).await,
            Shown::Constraints(filter) => self.constraints(&filter.scope()?).await,
            Shown::Changes { filter, since } => self.changes(filter.scope()?, since).await,
            Shown::Lineage { name, since } => self.lineage(name, since).await,
            Shown::Queries(filters) => self.queries(filters).await,
            Shown::Costs(flags) => self.costs(flags).await,
            Shown::Findings(since) => self.findings(since).await,
        }
    }

    fn store_opener(&self) -> StoreOpener<'_> {
        StoreOpener {
            loaded: self.loaded,
            process: self.process,
            id: &self.id,
            config: &self.config,
            is_configured: self.is_configured,
            refresh: self.refresh,
            counters: &self.counters,
        }
    }

    fn rows_format(&self) -> Result<Format, Invalid> {
        match self.format {
            ShowFormat::Table => Ok(Format::Table),
            ShowFormat::Json => Ok(Format::Json),
            ShowFormat::Csv => Ok(Format::Csv),
            ShowFormat::Mermaid | ShowFormat::Dot => Err(Invalid(
                "`--format`: mermaid and dot are for `show lineage`".to_owned(),
            )),
        }
    }
}

impl Filter {
    fn scope(&self) -> Result<Scope, Invalid> {
        let pattern = self.pattern.as_deref().unwrap_or_default();
        let mut parts: Vec<_> = pattern.rsplitn(3, '.').collect();
        if parts.len() == 1 {
            parts.insert(0, "");
        }
        let part = |index: usize| {
            parts
                .get(index)
                .unwrap_or(&"")
                .parse()
                .map_err(|cause| Invalid(format!("{cause}")))
        };
        let rule = Rule {
            table: part(0)?,
            schema: part(1)?,
            database: part(2)?,
        };
        Ok(Scope {
            include: vec![rule],
            exclude: Vec::new(),
        })
    }
}
