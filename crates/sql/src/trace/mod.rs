//! Traces each written column back to the columns of real tables.
//!
//! A source that cannot be told for sure is marked as lost, and the others are kept.

mod expression;
mod query;
mod relation;
mod scope;
mod unnest;
mod value;
mod write;

use std::hash::Hash;
use std::rc::Rc;
use std::sync::Arc;

use athena_agent_model::{Column, ColumnFlow, DatabaseName, TableName};
use foldhash::{HashMap, HashMapExt, HashSet};
use sqlparser::ast::Statement;

use crate::NoSchemas;
use crate::Schemas;
use crate::words::is_placeholder;
use scope::Field;
use value::Value;

/// The work allowed for one statement. A step compares one name or holds about one byte.
const MAX_STEPS: usize = 100_000_000;
const STEPS_PER_VALUE: usize = 100;
const STEPS_PER_FLOW: usize = 500;
/// Each round of a recursive CTE costs this much, as nested ones take exponentially many rounds.
const STEPS_PER_RECURSION: usize = MAX_STEPS / 100;

/// The table or view that a statement fills.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub table: &'a TableName,
    /// The columns that the query fills, if they are listed.
    pub columns: Option<&'a [String]>,
    /// Whether the query names the columns, rather than the table's schema.
    pub is_new: bool,
    /// Whether `columns` come from the catalog, and so may be older than the tables read.
    pub is_stored_view: bool,
}

/// The flows into the target, by the table that they come from.
#[derive(Default)]
pub struct Flows {
    pub by_table: Vec<(TableName, Vec<ColumnFlow>)>,
    pub is_complete: bool,
    /// The names of the columns written, in order, if all are known.
    pub written: Option<Vec<String>>,
}

/// The names in a statement that are not merely its own aliases.
pub struct ColumnNames {
    /// Names that refer, or may refer, to a column of a table.
    pub read: HashSet<String>,
    /// The names of a query's results, or of the columns that `MERGE` or `UPDATE` sets.
    pub written: Vec<String>,
}

pub fn trace(
    tree: &Statement,
    target: &Target<'_>,
    default: &DatabaseName,
    schemas: &dyn Schemas,
) -> Flows {
    let mut tracer = Tracer::new(default, schemas);
    let written = tracer.written(tree, target);
    written
        .and_then(|fields| tracer.flows(&fields))
        .unwrap_or_default()
}

/// Tells the names of columns from aliases, without any schema.
pub fn column_names(tree: &Statement, default: &DatabaseName) -> ColumnNames {
    let target = Target {
        table: &default.table(""),
        columns: None,
        is_new: true,
        is_stored_view: false,
    };
    let mut tracer = Tracer::new(default, &NoSchemas);
    let fields = tracer.written(tree, &target).unwrap_or_default();
    let written = fields.iter().filter_map(Field::known_name);
    ColumnNames {
        read: tracer.unresolved,
        written: written.map(str::to_owned).collect(),
    }
}

/// The statement takes too much work, or has a form whose columns are not traced.
struct Untraceable;

type Traced<T> = Result<T, Untraceable>;

struct Tracer<'a> {
    default: &'a DatabaseName,
    schemas: &'a dyn Schemas,
    steps_left: usize,
    tables: Interner<TableName>,
    /// An index into `tables`, and the name of a column.
    sources: Interner<(usize, Rc<str>)>,
    /// The CTEs in scope, innermost last.
    ctes: Vec<(String, Vec<Field>)>,
    /// The names that were looked for in a table whose columns are unknown.
    unresolved: HashSet<String>,
}

impl<'a> Tracer<'a> {
    fn new(default: &'a DatabaseName, schemas: &'a dyn Schemas) -> Self {
        Self {
            default,
            schemas,
            steps_left: MAX_STEPS,
            tables: Interner::with_capacity(4),
            sources: Interner::with_capacity(64),
            ctes: Vec::new(),
            unresolved: HashSet::default(),
        }
    }

    fn spend(&mut self, steps: usize) -> Traced<()> {
        self.steps_left = self.steps_left.checked_sub(steps).ok_or(Untraceable)?;
        Ok(())
    }

    fn spend_on_values(&mut self, count: usize) -> Traced<()> {
        self.spend(count.saturating_mul(STEPS_PER_VALUE))
    }

    /// `None` also for a table that the catalog lists without columns.
    fn columns(&self, table: &TableName) -> Option<Arc<[Column]>> {
        self.schemas
            .columns(table)
            .filter(|columns| !columns.is_empty())
    }

    fn source(&mut self, table: usize, column: Rc<str>) -> Traced<Value> {
        self.spend(STEPS_PER_VALUE + column.len())?;
        Ok(Value::from_source(self.sources.intern((table, column))))
    }

    fn flows(&mut self, written: &[Field]) -> Traced<Flows> {
        let mut by_table = vec![Vec::new(); self.tables.items.len()];
        let mut is_complete = true;
        for field in written {
            let Some(downstream) = real_name(field) else {
                is_complete = false;
                continue;
            };
            for &source in field.value.sources.iter() {
                let source = self.sources.items.get(source).cloned();
                let Some((table, upstream)) = source.filter(|(_, name)| !is_placeholder(name))
                else {
                    is_complete = false;
                    continue;
                };
                self.spend(STEPS_PER_FLOW + upstream.len() + downstream.len())?;
                by_table[table].push(ColumnFlow {
                    upstream: upstream.to_string(),
                    downstream: downstream.to_owned(),
                });
            }
        }
        let by_table = self.tables.items.drain(..).zip(by_table).collect();
        Ok(Flows {
            by_table,
            is_complete,
            written: written
                .iter()
                .map(|field| real_name(field).map(str::to_owned))
                .collect(),
        })
    }
}

/// The field's name, unless it is unknown or redaction has replaced it.
fn real_name(field: &Field) -> Option<&str> {
    field.known_name().filter(|name| !is_placeholder(name))
}

/// Gives each distinct item an index.
struct Interner<T> {
    items: Vec<T>,
    indexes: HashMap<T, usize>,
}

impl<T: Clone + Eq + Hash> Interner<T> {
    fn with_capacity(capacity: usize) -> Self {
        Self {
            items: Vec::with_capacity(capacity),
            indexes: HashMap::with_capacity(capacity),
        }
    }

    fn intern(&mut self, item: T) -> usize {
        *self.indexes.entry(item).or_insert_with_key(|item| {
            self.items.push(item.clone());
            self.items.len() - 1
        })
    }
}
