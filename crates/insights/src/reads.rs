//! Follows a statement through views to the tables that hold the data, and splits its scan among them.

use athena_agent_model::{ObjectKind, StatementSummary, TableName};
use athena_agent_store::{Error, Transaction};
use foldhash::{HashMap, HashSet};

/// These scan the table that they write, beside any that they read.
const KINDS_THAT_SCAN_THEIR_TARGET: [&str; 3] = ["MERGE", "UPDATE", "DELETE"];

/// A table's place in a [`TableReads`].
pub(crate) type TableIndex = u32;

/// Finds what statements read. It looks each table up in the store once.
pub struct TableReads<'a> {
    store: &'a Transaction<'a>,
    indexes: HashMap<TableName, TableIndex>,
    tables: Vec<KnownTable>,
    /// Kept between statements only for its memory.
    seen: HashSet<TableIndex>,
}

struct KnownTable {
    name: TableName,
    size_bytes: Option<u64>,
    /// What it reads, if it is a view. Empty for a view whose SQL could not be followed.
    view_inputs: Option<Vec<TableName>>,
}

/// What one statement reads.
#[derive(Default)]
pub(crate) struct Scan {
    /// The tables that hold the data, each with its size if that is known.
    pub tables: Vec<(TableIndex, Option<u64>)>,
    /// The views on the way to them.
    pub views: Vec<TableIndex>,
}

impl<'a> TableReads<'a> {
    /// Starts with no table looked up.
    pub fn new(store: &'a Transaction<'a>) -> Self {
        Self {
            store,
            indexes: HashMap::default(),
            tables: Vec::new(),
            seen: HashSet::default(),
        }
    }

    /// Whether a statement writes or reads a table that `is_wanted`, even through a view.
    pub fn touches(
        &mut self,
        statement: &StatementSummary,
        is_wanted: impl Fn(&TableName) -> bool,
    ) -> Result<bool, Error> {
        let scan = self.through_views(&statement.inputs)?;
        let read = scan
            .tables
            .iter()
            .map(|(table, _)| table)
            .chain(&scan.views);
        let mut names = read
            .map(|table| self.name(*table))
            .chain(&statement.outputs);
        Ok(names.any(is_wanted))
    }

    pub(crate) fn name(&self, table: TableIndex) -> &TableName {
        &self.tables[table as usize].name
    }

    /// The tables that a statement is billed for.
    pub(crate) fn scan_of(&mut self, statement: &StatementSummary) -> Result<Scan, Error> {
        // `OPTIMIZE` names only the table that it rewrites.
        let scans_target = statement.inputs.is_empty()
            || KINDS_THAT_SCAN_THEIR_TARGET.contains(&statement.kind.as_str());
        let targets = statement.outputs.iter().filter(|_| scans_target);
        self.through_views(statement.inputs.iter().chain(targets))
    }

    fn through_views<'n>(
        &mut self,
        names: impl IntoIterator<Item = &'n TableName>,
    ) -> Result<Scan, Error> {
        let mut scan = Scan::default();
        let mut seen = std::mem::take(&mut self.seen);
        seen.clear();
        let indexes = names.into_iter().map(|name| self.index_of(name));
        let mut pending: Vec<_> = indexes.collect::<Result<_, _>>()?;
        while let Some(index) = pending.pop() {
            if !seen.insert(index) {
                continue;
            }
            let table = &self.tables[index as usize];
            match table
                .view_inputs
                .clone()
                .filter(|inputs| !inputs.is_empty())
            {
                None => scan.tables.push((index, table.size_bytes)),
                Some(inputs) => {
                    scan.views.push(index);
                    for input in &inputs {
                        pending.push(self.index_of(input)?);
                    }
                }
            }
        }
        self.seen = seen;
        Ok(scan)
    }

    fn index_of(&mut self, name: &TableName) -> Result<TableIndex, Error> {
        if let Some(index) = self.indexes.get(name) {
            return Ok(*index);
        }
        let view = match self.store.is_view(name)? {
            Some(true) => self.store.table(name)?,
            _ => None,
        };
        // A materialized view has data of its own, and a query reads that.
        let view = view.filter(|view| view.table.object.kind == ObjectKind::View);
        let size_bytes = match self.store.measurement(name)? {
            Some(record) => self.store.metrics_for_estimates(&record)?.size_bytes,
            None => None,
        };
        let index = self.tables.len() as TableIndex;
        self.tables.push(KnownTable {
            name: name.clone(),
            size_bytes,
            view_inputs: view.and_then(|view| view.view).map(|view| view.inputs),
        });
        self.indexes.insert(name.clone(), index);
        Ok(index)
    }
}

impl Scan {
    /// Each table's part of a run that scanned this much. The parts add up to 1.
    ///
    /// Athena does not say how much of each table it read, so the parts follow the tables' sizes. Tables
    /// of unknown size share what the others are too small to explain.
    pub fn shares(&self, scanned_bytes: u64) -> impl Iterator<Item = (TableIndex, f64)> {
        let sizes = self.tables.iter().filter_map(|(_, size)| *size);
        let known_bytes: f64 = sizes.clone().map(|size| size as f64).sum();
        let unknown_tables = (self.tables.len() - sizes.count()) as f64;
        let unexplained_bytes = match unknown_tables > 0.0 {
            true => (scanned_bytes as f64 - known_bytes).max(0.0),
            false => 0.0,
        };
        let all_bytes = known_bytes + unexplained_bytes;
        self.tables.iter().map(move |&(table, size)| {
            let share = match size {
                _ if all_bytes == 0.0 => 1.0 / self.tables.len() as f64,
                Some(size) => size as f64 / all_bytes,
                None => unexplained_bytes / unknown_tables / all_bytes,
            };
            (table, share)
        })
    }
}
