//! `broken_view`: a view reads a table or column that is gone.

use std::collections::BTreeSet;
use std::sync::Arc;

use athena_agent_model::{ChangeKind, Column, DatabaseName, TableName};
use athena_agent_sql::{Analyzer, Precision, Schemas, ViewEngine, certain_columns};
use athena_agent_store::{Error, Lookup, Transaction};
use foldhash::{HashMap, HashSet};

use super::catalog::{Catalog, TableFacts};
use super::{Finding, FindingKind, Fix};

pub(super) fn check(store: &Transaction<'_>, catalog: &Catalog) -> Result<Vec<Finding>, Error> {
    let mut analyzer = Analyzer::new();
    let mut found = Vec::new();
    for view in catalog.current_tables() {
        let Some(inputs) = &view.view_inputs else {
            continue;
        };
        let mut gone = Vec::new();
        for input in inputs {
            if !catalog.tables.contains_key(input) && is_confirmed_gone(store, catalog, input)? {
                gone.push(format!("the table {input}"));
            }
        }
        if gone.is_empty() {
            let columns = gone_columns(store, catalog, &mut analyzer, view)?;
            gone.extend(
                columns
                    .iter()
                    .map(|(table, column)| format!("the column {table}.{column}")),
            );
        }
        if !gone.is_empty() {
            let verb = if gone.len() == 1 { "is" } else { "are" };
            found.push(Finding::new(
                FindingKind::BrokenView,
                &view.name,
                format!("it reads {}, which {verb} gone", gone.join(" and ")),
                Fix::step("Restore what it reads, or rewrite it with CREATE OR REPLACE VIEW"),
            ));
        }
    }
    Ok(found)
}

/// Lake Formation hides tables from a listing, so Glue must have said so when it was asked by name.
fn is_confirmed_gone(
    store: &Transaction<'_>,
    catalog: &Catalog,
    table: &TableName,
) -> Result<bool, Error> {
    Ok(match store.looked_up_table(table)? {
        Some(known) => known.answer == Lookup::Missing,
        None => {
            let last = |kind| catalog.changes(table, kind).next().map(|change| change.at);
            last(ChangeKind::TableDropped) > last(ChangeKind::TableCreated)
        }
    })
}

fn gone_columns(
    store: &Transaction<'_>,
    catalog: &Catalog,
    analyzer: &mut Analyzer,
    view: &TableFacts,
) -> Result<BTreeSet<(TableName, String)>, Error> {
    let mut gone = BTreeSet::new();
    let record = store.table(&view.name)?;
    let Some((sql, source)) = record.and_then(|record| record.table.sql.zip(record.view)) else {
        return Ok(gone);
    };
    let Some(schemas) = InputSchemas::load(store, &source.inputs)? else {
        return Ok(gone);
    };
    let engine = if source.is_hive {
        ViewEngine::Hive
    } else {
        ViewEngine::Trino
    };
    let default = source
        .default_database
        .as_ref()
        .unwrap_or(view.name.parent());
    let mut analyze =
        |schemas| analyzer.analyze_view(&view.name, &[], &sql, engine, default, schemas);
    let no_schemas = InputSchemas::default();
    let as_written = analyze(&no_schemas);
    let present = schemas.column_names();

    // Without schemas, a name is traced to a table only where it can come from no other.
    for upstream in as_written
        .lineage
        .iter()
        .flat_map(|lineage| &lineage.upstreams)
    {
        let read = upstream.columns.iter().map(|flow| &flow.upstream);
        let absent = read.filter(|name| !present.contains(name.as_str()));
        gone.extend(absent.map(|name| (upstream.table.clone(), name.clone())));
    }
    if !gone.is_empty() && analyze(&schemas).precision == Precision::Columns {
        gone.clear();
    }

    // That leaves out filters, and bare names in a join. For those, the column must have been seen to go.
    for input in &source.inputs {
        let drops = catalog.changes(input, ChangeKind::ColumnDropped);
        let since_written = drops.filter(|drop| drop.at >= view.changed_at);
        for name in since_written.filter_map(|drop| drop.column.as_ref()) {
            if !present.contains(name.as_str()) && certain_columns(&sql, engine).contains(name) {
                gone.insert((input.clone(), name.clone()));
            }
        }
    }
    Ok(gone)
}

/// The columns of the tables that one view reads.
#[derive(Default)]
struct InputSchemas(HashMap<TableName, Arc<[Column]>>);

impl InputSchemas {
    /// `None` unless the columns of each are known for sure.
    fn load(store: &Transaction<'_>, inputs: &[TableName]) -> Result<Option<Self>, Error> {
        let mut schemas = Self::default();
        for input in inputs {
            let is_sure = store
                .listed_table(input)?
                .is_some_and(|listed| !listed.listing_state.is_degraded);
            match store.known_table(input)?.map(|known| known.answer) {
                Some(Lookup::Found(shape)) if is_sure && !shape.columns.is_empty() => {
                    schemas.0.insert(input.clone(), shape.columns)
                }
                _ => return Ok(None),
            };
        }
        Ok(Some(schemas))
    }

    fn column_names(&self) -> HashSet<&str> {
        let columns = self.0.values().flat_map(|columns| columns.iter());
        columns.map(|column| column.name.as_str()).collect()
    }
}

impl Schemas for InputSchemas {
    fn columns(&self, table: &TableName) -> Option<Arc<[Column]>> {
        self.0.get(table).cloned()
    }

    fn has_database(&self, database: &DatabaseName) -> bool {
        self.0.keys().any(|table| table.parent() == database)
    }
}
