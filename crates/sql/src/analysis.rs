//! Puts together what a statement reads, writes and names.

use std::collections::{BTreeMap, BTreeSet};

use athena_agent_model::{ColumnFlow, DatabaseName, Lineage, TableName, Upstream};
use sqlparser::ast::Statement;

use crate::change::{TableChange, table_change};
use crate::filters::filter_names;
use crate::head::Head;
use crate::parse::with_tree;
use crate::tables::find_tables;
use crate::trace::{Target, trace};
use crate::words::{Words, database_name, table_name};
use crate::{Schemas, StatementKind};

/// What a statement reads, writes and names.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Analysis {
    /// What it does.
    pub kind: StatementKind,
    /// The tables that it reads. `orders$files` counts as `orders`.
    pub inputs: BTreeSet<TableName>,
    /// The tables that it writes, creates, alters or drops.
    pub outputs: BTreeSet<TableName>,
    /// Every table that it names, for any reason.
    pub named_tables: BTreeSet<TableName>,
    /// The databases that it names on their own.
    pub named_databases: BTreeSet<DatabaseName>,
    /// How much of this is complete.
    pub precision: Precision,
    /// The edges into the table or view that it fills. Short-lived tables keep their own names.
    pub lineage: Option<Lineage>,
    /// The table or view that it creates, drops, renames or gives other columns.
    pub change: Option<TableChange>,
    /// Every name that may be a column by which it picks rows, in `WHERE`, `ON`, `USING` or `HAVING`.
    ///
    /// It errs towards too many: where a filter may reach a column under another name, it holds
    /// every name in the query.
    pub filter_names: BTreeSet<String>,
    /// The statement that a `PREPARE` stores.
    pub prepares: Option<Prepared>,
    /// The name of the prepared statement that an `EXECUTE` runs, in the case that it was written in.
    pub executes: Option<String>,
}

/// What `PREPARE name FROM sql` stores.
#[derive(Clone, PartialEq, Eq)]
pub struct Prepared {
    /// Its name, in lower case.
    pub name: String,
    /// The statement as it was written, literals included.
    pub sql: String,
}

/// Leaves the text out, so that no log line can hold its literals.
impl std::fmt::Debug for Prepared {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Prepared")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

/// How much of an [`Analysis`] is complete. What it does hold is never a guess.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Precision {
    /// Every table is known, and so is every flow into a column, if there are any.
    Columns,
    /// Every table is known, but some flows between columns may be missing.
    Tables,
    /// It may name further tables.
    #[default]
    Unknown,
}

/// Analyses one well-formed statement, whose query must be normalized. Columns are traced only if
/// there are `schemas`.
pub fn analyze(
    words: Words<'_>,
    default: &DatabaseName,
    schemas: Option<&dyn Schemas>,
) -> Analysis {
    let head = &Head::read(words);
    let mut analysis = from_head(head, default);
    if head.runs() && analysis.precision != Precision::Unknown {
        analysis.change = table_change(head, default);
    }
    let Some(body) = head
        .body
        .filter(|_| analysis.precision != Precision::Unknown)
    else {
        return analysis;
    };
    let filled = head
        .targets
        .first()
        .filter(|_| head.runs() && head.action.has_lineage());
    let filled = filled.and_then(|name| table_name(name, default));
    let target = filled.as_ref().map(|table| Target {
        table,
        columns: head.columns.as_deref(),
        is_new: matches!(
            head.action,
            StatementKind::CreateView | StatementKind::CreateTableAsSelect
        ),
        is_stored_view: false,
    });
    analysis.add_body(body, default, target.zip(schemas));
    if !head.runs() {
        analysis.inputs.clear();
    }
    analysis
}

/// All that can be told without the parser.
pub fn from_head(head: &Head<'_>, default: &DatabaseName) -> Analysis {
    let resolve = |name: &Vec<String>| table_name(name, default);
    let tables: Vec<_> = head
        .targets
        .iter()
        .chain(&head.mentions)
        .map(resolve)
        .collect();
    let database = head
        .database
        .as_ref()
        .map(|name| database_name(name, default));
    let is_complete = head.is_understood && !tables.contains(&None) && database != Some(None);
    Analysis {
        kind: head.kind,
        outputs: head
            .targets
            .iter()
            .filter(|_| head.runs())
            .filter_map(resolve)
            .collect(),
        named_tables: tables.into_iter().flatten().collect(),
        named_databases: database.flatten().into_iter().collect(),
        precision: if is_complete {
            Precision::Columns
        } else {
            Precision::Unknown
        },
        ..Analysis::default()
    }
}

impl Analysis {
    /// Adds the tables of a normalized `body` and its edges into the target, and sets the precision.
    pub(crate) fn add_body(
        &mut self,
        body: Words<'_>,
        default: &DatabaseName,
        target: Option<(Target<'_>, &dyn Schemas)>,
    ) {
        self.filter_names = filter_names(body);
        let precision = with_tree(body, |tree| {
            let tables = find_tables(tree, default)?;
            self.named_tables.extend(tables.named);
            self.inputs = tables.read;
            Some(match target {
                Some((target, schemas)) => self.add_lineage(tree, &target, default, schemas),
                None => Precision::Columns,
            })
        });
        self.precision = precision.unwrap_or(Precision::Unknown);
    }

    fn add_lineage(
        &mut self,
        tree: &Statement,
        target: &Target<'_>,
        default: &DatabaseName,
        schemas: &dyn Schemas,
    ) -> Precision {
        let sources = self.inputs.iter().filter(|table| *table != target.table);
        let mut upstreams: BTreeMap<_, BTreeSet<ColumnFlow>> = sources
            .map(|table| (table.clone(), BTreeSet::new()))
            .collect();
        let mut precision = Precision::Columns;
        // A write that reads no other table, such as `INSERT … VALUES`, needs no schema.
        if target.is_new || !upstreams.is_empty() {
            let flows = trace(tree, target, default, schemas);
            if !flows.is_complete && !upstreams.is_empty() {
                precision = Precision::Tables;
            }
            if let Some(TableChange::Created { columns, .. }) = &mut self.change {
                *columns = flows.written;
            }
            for (table, columns) in flows.by_table {
                upstreams
                    .entry(table)
                    .and_modify(|known| known.extend(columns));
            }
        }
        let upstreams = upstreams
            .into_iter()
            .map(|(table, columns)| Upstream { table, columns })
            .collect();
        self.lineage = Some(Lineage {
            downstream: target.table.clone(),
            upstreams,
        });
        precision
    }
}
