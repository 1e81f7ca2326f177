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
mod viewers;

use std::cell::OnceCell;
use std::sync::Arc;

use anyhow::Result;
use athena_agent_engine::Counters;
use athena_agent_model::{Rule, Scope};

use super::Exit;
use super::target::Selection;
use crate::cli::{Filter, Show, ShowFormat, Shown};
use crate::config::{Connection, Invalid, Loaded, Sources};
use crate::output::Cell;
use crate::process::Process;
use stored::StoreOpener;
pub(super) use viewers::Viewers;

/// Reads one connection.
pub(super) struct Viewer<'a> {
    loaded: &'a Loaded,
    process: &'a Process,
    pub id: &'a str,
    pub config: &'a Connection,
    /// Whether the connection is the one that an agent with this config runs.
    is_configured: bool,
    /// Whether the command is about a group of connections.
    is_in_group: bool,
    refresh: bool,
    counters: Arc<Counters>,
    /// What its answer covers.
    note: OnceCell<String>,
    /// Why it has no answer.
    failure: OnceCell<String>,
}

pub async fn show(flags: Show, sources: &Sources, process: &Process) -> Result<Exit> {
    let selection = flags.target.select(sources, process).await?;
    let viewers = viewers(&selection, process, flags.format, flags.refresh)?;
    match flags.what {
        Shown::Databases(filter) => viewers.databases(&filter.scope()?).await,
        Shown::Tables(filter) => viewers.tables(&filter.scope()?).await,
        Shown::Columns(filter) => viewers.columns(&filter.scope()?).await,
        Shown::Metrics(filter) => viewers.metrics(&filter.scope()?).await,
        Shown::Definitions(filter) => viewers.definitions(&filter.scope()?).await,
        Shown::Constraints(filter) => viewers.constraints(&filter.scope()?).await,
        Shown::Changes { filter, since } => viewers.changes(&filter.scope()?, since).await,
        Shown::Lineage { name, since } => viewers.lineage(name.as_deref(), since).await,
        Shown::Queries(filters) => viewers.queries(&filters).await,
        Shown::Costs(flags) => viewers.costs(&flags).await,
        Shown::Findings(since) => viewers.findings(since).await,
    }?;
    Ok(viewers.exit())
}

pub(super) fn viewers<'a>(
    selection: &'a Selection,
    process: &'a Process,
    format: ShowFormat,
    refresh: bool,
) -> Result<Viewers<'a>, Invalid> {
    let all = selection.chosen.iter().map(|chosen| Viewer {
        loaded: &selection.loaded,
        process,
        id: &chosen.id,
        config: &chosen.config,
        is_configured: chosen.is_configured,
        is_in_group: selection.is_group,
        counters: Arc::default(),
        refresh,
        note: OnceCell::new(),
        failure: OnceCell::new(),
    });
    Viewers::new(selection, format, all.collect())
}

impl Viewer<'_> {
    pub fn store_opener(&self) -> StoreOpener<'_> {
        StoreOpener {
            loaded: self.loaded,
            process: self.process,
            id: self.id,
            config: self.config,
            is_configured: self.is_configured,
            refresh: self.refresh,
            counters: &self.counters,
            shows_progress: !self.is_in_group,
        }
    }

    /// This title, after the connection's id if it is one of a group.
    fn titled(&self, title: &str) -> String {
        match self.is_in_group {
            true => format!("{}: {title}", self.id),
            false => title.to_owned(),
        }
    }

    /// These cells, after the connection's id if it is one of a group.
    fn row(&self, cells: impl IntoIterator<Item = Cell>) -> Vec<Cell> {
        let id = self.is_in_group.then(|| Cell::text(self.id));
        id.into_iter().chain(cells).collect()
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
