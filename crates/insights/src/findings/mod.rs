//! What needs care. Each rule errs towards silence, as people delete data on such advice.
//!
//! `docs/questions.md` gives each rule and its threshold.

mod broken_view;
mod catalog;
mod full_scans;
mod history;
mod last_reads;
mod not_read;
mod overdue;
mod repeated_query;
mod storage;
mod text;
mod versions;

use std::fmt;

use athena_agent_model::TableName;
use athena_agent_store::{Error, Transaction};

use crate::coverage;
use catalog::Catalog;
use history::History;

/// Something about a table that needs care.
#[derive(Debug, Clone, PartialEq)]
pub struct Finding {
    /// Which rule found it.
    pub kind: FindingKind,
    /// The table or view. For a repeated query, the largest that it reads.
    pub table: TableName,
    /// What was seen, in a sentence.
    pub evidence: String,
    /// What it costs in 30 days, where that can be estimated.
    pub monthly_usd: Option<f64>,
    /// What would fix it.
    pub fix: Fix,
}

/// What would fix a finding. The agent never does it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fix {
    /// What to do, in a sentence without its full stop.
    pub step: String,
    /// The SQL that does it, if there is any.
    pub statement: Option<String>,
}

/// The kinds of finding, the most urgent first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FindingKind {
    /// A view reads a table or column that is gone.
    BrokenView,
    /// A table's bucket or metadata file is not found, or partitions have lost their files.
    MissingLocation,
    /// Data lies in partition folders that Athena does not read.
    UnregisteredPartitions,
    /// A table that changed at a steady rhythm has missed several beats.
    Overdue,
    /// Glue's quota of table versions is near.
    TableVersions,
    /// Queries read nearly all of a partitioned table, with no filter on its partition columns.
    FullScans,
    /// The same statement is paid for again while its tables did not change.
    RepeatedQuery,
    /// Compaction would help.
    SmallFiles,
    /// Expiring snapshots would help.
    SnapshotBloat,
    /// No Athena query read it in at least 30 days.
    NotRead,
}

/// A rule that could not be applied.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Unchecked {
    /// The rule.
    pub kind: FindingKind,
    /// Why not, and what would let it.
    pub reason: String,
}

/// All that needs care.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Findings {
    /// The dearest first. Those without a cost follow, the most urgent kind first.
    pub found: Vec<Finding>,
    /// The rules that could not be applied.
    pub unchecked: Vec<Unchecked>,
}

/// Applies every rule, as of the store's last collections.
pub fn findings(store: &Transaction<'_>) -> Result<Findings, Error> {
    let coverage = coverage(store)?;
    let catalog = Catalog::load(store)?;
    let mut history = History::load(store, &coverage)?;

    let Findings {
        mut found,
        mut unchecked,
    } = versions::check(store, &catalog, coverage.measured_at)?;
    for table in catalog.current_tables() {
        found.extend(storage::check(table));
        found.extend(overdue::check(store, table, coverage.measured_at)?);
    }
    found.extend(broken_view::check(store, &catalog)?);
    found.extend(full_scans::check(store, &catalog, &mut history)?);
    found.extend(repeated_query::check(
        store,
        &catalog,
        &mut history,
        coverage.measured_at,
    )?);
    match not_read::check(store, &catalog, &history, &coverage)? {
        Ok(unread) => found.extend(unread),
        Err(reason) => unchecked.push(Unchecked {
            kind: FindingKind::NotRead,
            reason,
        }),
    }

    let usd = |finding: &Finding| finding.monthly_usd.unwrap_or(-1.0);
    found.sort_by(|a, b| {
        usd(b)
            .total_cmp(&usd(a))
            .then_with(|| (a.kind, &a.table, &a.evidence).cmp(&(b.kind, &b.table, &b.evidence)))
    });
    Ok(Findings { found, unchecked })
}

impl FindingKind {
    /// Its name in output.
    pub fn label(self) -> &'static str {
        match self {
            Self::BrokenView => "broken_view",
            Self::MissingLocation => "missing_location",
            Self::UnregisteredPartitions => "unregistered_partitions",
            Self::Overdue => "overdue",
            Self::TableVersions => "table_versions",
            Self::FullScans => "full_scans",
            Self::RepeatedQuery => "repeated_query",
            Self::SmallFiles => "small_files",
            Self::SnapshotBloat => "snapshot_bloat",
            Self::NotRead => "not_read",
        }
    }
}

impl Finding {
    fn new(kind: FindingKind, table: &TableName, evidence: String, fix: Fix) -> Self {
        Self {
            kind,
            table: table.clone(),
            evidence,
            monthly_usd: None,
            fix,
        }
    }

    fn costing(self, monthly_usd: Option<f64>) -> Self {
        Self {
            monthly_usd,
            ..self
        }
    }
}

impl Fix {
    fn step(step: impl Into<String>) -> Self {
        Self {
            step: step.into(),
            statement: None,
        }
    }

    fn statement(step: impl Into<String>, statement: String) -> Self {
        Self {
            step: step.into(),
            statement: Some(statement),
        }
    }
}

/// Shows the step, and after a colon the statement.
impl fmt::Display for Fix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.step)?;
        self.statement
            .iter()
            .try_for_each(|sql| write!(f, ": {sql}"))
    }
}
