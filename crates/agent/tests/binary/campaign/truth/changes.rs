//! The changes that lie between the states of a table.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use athena_agent_model::Time;
use chrono::Utc;
use itertools::Itertools;

use super::{Definition, Numbers, State, Truth};

/// The tables downstream of a change, each with the columns that it reaches.
pub type Affected = BTreeMap<String, BTreeSet<String>>;

/// In `before` and `after`, a view's source stands for its SQL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Change {
    pub table: String,
    pub kind: String,
    pub column: Option<String>,
    pub before: Option<String>,
    pub after: Option<String>,
}

impl Change {
    fn new(table: &str, kind: &str, before: Option<&str>, after: Option<&str>) -> Self {
        Self {
            table: table.to_owned(),
            kind: kind.to_owned(),
            column: None,
            before: before.map(str::to_owned),
            after: after.map(str::to_owned),
        }
    }

    /// What is new breaks nothing.
    pub fn can_affect_others(&self) -> bool {
        !["table_created", "column_added"].contains(&self.kind.as_str())
    }
}

impl Truth {
    /// The changes that could be told from any two states of a table, each with the times that it could
    /// be given. An agent sees only some states.
    pub fn possible_changes(&self) -> Vec<(Change, RangeInclusive<Time>)> {
        let now = Utc::now();
        let mut changes = Vec::new();
        for (name, history) in &self.tables {
            for [before, after] in history.definitions.iter().array_combinations() {
                let times = match (&before.value, &after.value) {
                    (None, Some(new)) => new.created_at..=new.created_at,
                    _ => after.since..=now,
                };
                let found = differences(name, before.value.as_ref(), after.value.as_ref());
                changes.extend(found.into_iter().map(|change| (change, times.clone())));
            }
            for [before, after] in history.numbers.iter().array_combinations() {
                let fall = fall(name, &before.value, &after.value);
                changes.extend(fall.map(|change| (change, after.since..=now)));
            }
        }
        changes
    }

    /// How the present differs from the state at `start`.
    pub fn changes_since(&self, start: Time) -> Vec<Change> {
        let mut changes = Vec::new();
        for (name, history) in &self.tables {
            let before = value_at(&history.definitions, start).and_then(Option::as_ref);
            changes.extend(differences(name, before, history.definition()));
            let before = value_at(&history.numbers, start);
            changes.extend(before.and_then(|then| fall(name, then, &history.current_numbers())));
        }
        changes
    }
}

fn value_at<T>(states: &[State<T>], time: Time) -> Option<&T> {
    let state = states.iter().rfind(|state| state.since < time)?;
    Some(&state.value)
}

fn fall(table: &str, before: &Numbers, after: &Numbers) -> Option<Change> {
    let before = before.rows?;
    let after = after.rows.filter(|after| *after < before)?;
    let [before, after] = [before, after].map(|rows| rows.to_string());
    Some(Change::new(table, "rows_fell", Some(&before), Some(&after)))
}

fn differences(
    table: &str,
    before: Option<&Definition>,
    after: Option<&Definition>,
) -> Vec<Change> {
    let kind = |definition: &Definition| definition.view_of.as_ref().map_or("table", |_| "view");
    match (before, after) {
        (None, None) => Vec::new(),
        (None, Some(new)) => vec![Change::new(table, "table_created", None, Some(kind(new)))],
        (Some(old), None) => vec![Change::new(table, "table_dropped", Some(kind(old)), None)],
        (Some(old), Some(new)) => alterations(table, old, new),
    }
}

fn alterations(table: &str, old: &Definition, new: &Definition) -> Vec<Change> {
    let mut found = Vec::new();
    let mut compare =
        |kind, column: Option<&String>, read: &dyn Fn(&Definition) -> Option<String>| {
            let change = Change {
                column: column.cloned(),
                ..Change::new(table, kind, read(old).as_deref(), read(new).as_deref())
            };
            found.extend((change.before != change.after).then_some(change));
        };
    let columns = old.columns.iter().chain(&new.columns);
    for column in columns.map(|(name, _)| name).unique() {
        let type_in = |definition: &Definition| {
            let (_, kind) = definition.columns.iter().find(|(name, _)| name == column)?;
            Some(kind.clone())
        };
        let kind = match (type_in(old), type_in(new)) {
            (None, _) => "column_added",
            (_, None) => "column_dropped",
            _ => "column_retyped",
        };
        compare(kind, Some(column), &type_in);
    }
    compare("view_changed", None, &|view| view.view_of.clone());
    if old.view_of.is_none() && new.view_of.is_none() {
        compare("location_changed", None, &|table| {
            Some(table.location.as_ref()?.trim_end_matches('/').to_owned())
        });
        compare("partitioning_changed", None, &|table| {
            Some(table.partition_key.as_deref().unwrap_or("none").to_owned())
        });
    }
    found
}
