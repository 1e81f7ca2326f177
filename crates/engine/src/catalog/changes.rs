//! Finds how a table's definition changed, and records each change with what it affects.

use std::collections::HashMap;

use athena_agent_model::{Change, ChangeKind, Column, ConstraintKind, Table, TableName, Time};
use athena_agent_store::{Error, TableRecord, Transaction, ViewSource};
use itertools::Itertools;

use crate::lineage::downstream_of;

/// One way in which a table differs from what it was.
pub(crate) struct Difference {
    kind: ChangeKind,
    column: Option<String>,
    before: Option<String>,
    after: Option<String>,
}

impl Difference {
    pub fn new(kind: ChangeKind, before: Option<String>, after: Option<String>) -> Self {
        Self {
            kind,
            column: None,
            before,
            after,
        }
    }

    fn of_column(kind: ChangeKind, before: Option<&Column>, after: Option<&Column>) -> Self {
        let type_of = |column: &Column| column.data_type.to_string();
        Self {
            column: before.or(after).map(|column| column.name.clone()),
            ..Self::new(kind, before.map(type_of), after.map(type_of))
        }
    }
}

/// Records the changes to one table.
pub(crate) struct ChangeRecorder<'a> {
    table: &'a TableName,
    at: Time,
}

impl<'a> ChangeRecorder<'a> {
    pub fn new(table: &'a TableName, at: Time) -> Self {
        Self { table, at }
    }

    /// Call it before lineage is traced again, so that it sees the edges that held before the change.
    pub fn record(&self, store: &mut Transaction<'_>, difference: Difference) -> Result<(), Error> {
        // Such tables come and go with every job.
        if self.table.is_short_lived() {
            return Ok(());
        }
        let affects = match difference.kind {
            ChangeKind::TableCreated | ChangeKind::ColumnAdded => Vec::new(),
            _ => downstream_of(store, self.table, difference.column.as_deref())?,
        };
        let change = Change {
            at: self.at,
            table: self.table.clone(),
            kind: difference.kind,
            column: difference.column,
            before: difference.before,
            after: difference.after,
            affects,
        };
        // A view's SQL is too long for a log, and may have its literals.
        let detail = (change.kind != ChangeKind::ViewChanged).then(|| change.detail());
        tracing::info!(table = %change.table, kind = change.kind.label(), detail, affects = change.affects.len(), "table changed");
        store.add_change(&change)
    }
}

pub(super) fn differences(
    old: &TableRecord,
    new: &Table,
    new_view: Option<&ViewSource>,
) -> Vec<Difference> {
    let mut found = column_differences(&old.table.columns, &new.columns);
    let mut compare = |kind, of: fn(&Table) -> Option<String>| {
        let before = of(&old.table);
        let after = of(new);
        found.extend((before != after).then(|| Difference::new(kind, before, after)));
    };
    if old.view.is_none() && new_view.is_none() {
        compare(ChangeKind::PartitioningChanged, partitioning);
        compare(ChangeKind::LocationChanged, location);
    }
    if old.view.as_ref().map(|view| view.sql_digest) != new_view.map(|view| view.sql_digest) {
        let sql = |table: &Table, is_view: bool| {
            table
                .sql
                .as_ref()
                .filter(|_| is_view)
                .map(|sql| sql.split_whitespace().join(" "))
        };
        found.push(Difference::new(
            ChangeKind::ViewChanged,
            sql(&old.table, old.view.is_some()),
            sql(new, new_view.is_some()),
        ));
    }
    found
}

fn column_differences(old: &[Column], new: &[Column]) -> Vec<Difference> {
    // No columns means that they are not known.
    if old.is_empty() || new.is_empty() {
        return Vec::new();
    }
    let by_name = |columns| {
        <[Column]>::iter(columns)
            .map(|column| (column.name.as_str(), column))
            .collect::<HashMap<_, _>>()
    };
    let old_by_name = by_name(old);
    let new_by_name = by_name(new);
    let changed = old
        .iter()
        .filter_map(|before| match new_by_name.get(before.name.as_str()) {
            None => Some(Difference::of_column(
                ChangeKind::ColumnDropped,
                Some(before),
                None,
            )),
            // By their text, which leaves out the comments on a row's fields.
            Some(after) if after.data_type.to_string() != before.data_type.to_string() => Some(
                Difference::of_column(ChangeKind::ColumnRetyped, Some(before), Some(after)),
            ),
            Some(_) => None,
        });
    let added = new
        .iter()
        .filter(|column| !old_by_name.contains_key(column.name.as_str()));
    changed
        .chain(added.map(|after| Difference::of_column(ChangeKind::ColumnAdded, None, Some(after))))
        .collect()
}

fn partitioning(table: &Table) -> Option<String> {
    let constraint = table
        .constraints
        .iter()
        .find(|constraint| constraint.kind == ConstraintKind::PartitionBy);
    Some(
        constraint
            .map_or("none", |constraint| &constraint.expression)
            .to_owned(),
    )
}

fn location(table: &Table) -> Option<String> {
    let tag = table
        .object
        .tags
        .iter()
        .find(|tag| tag.name == "location")?;
    Some(tag.value.trim_end_matches('/').to_owned())
}
