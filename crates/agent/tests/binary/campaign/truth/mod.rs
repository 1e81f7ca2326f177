//! What really happened in the simulated account.
//!
//! The world writes this as it acts. Nothing here is read from the agent, or worked out from SQL.

use std::collections::{BTreeMap, BTreeSet};

/// Pairs of a source's column and the column that it feeds.
pub type Flows = BTreeSet<(String, String)>;
/// What feeds one table, by source. Tables are named `database.table` throughout.
pub type Upstreams = BTreeMap<String, Flows>;

#[derive(Default)]
pub struct Truth {
    /// Each table or view in scope that has ever existed.
    pub tables: BTreeMap<String, TableHistory>,
    /// The finished queries in scope, by id.
    pub queries: BTreeMap<String, FinishedQuery>,
    /// The lasting tables whose rows went into each lasting table.
    pub writes: BTreeMap<String, Upstreams>,
}

/// Each state that one name has had, oldest first.
#[derive(Default)]
pub struct TableHistory {
    /// `None` while nothing had the name.
    pub definitions: Vec<Option<Definition>>,
    pub numbers: Vec<Numbers>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Definition {
    /// Names and Trino's types, in order.
    pub columns: Vec<(String, String)>,
    pub partition_key: Option<String>,
    /// The table that it selects from, if it is a view.
    pub view_of: Option<String>,
    pub location: Option<String>,
}

/// `None` for a number that metadata cannot tell.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Numbers {
    pub rows: Option<u64>,
    pub bytes: Option<u64>,
    pub files: Option<u64>,
    /// In epoch seconds, which is all that S3 gives.
    pub updated_at: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct FinishedQuery {
    pub facts: QueryFacts,
    pub role: String,
    pub user: String,
    /// What it wrote or tried to write, if that outlasts its job.
    pub write: Option<Write>,
    /// A staging table that it names, and whose name does not show that it will soon be dropped.
    pub staging_table: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueryFacts {
    pub workgroup: String,
    /// `SUCCESS`, `FAILED` or `CANCELED`.
    pub status: String,
    /// In epoch seconds.
    pub started_at: i64,
    pub scanned_bytes: u64,
}

#[derive(Clone, Debug)]
pub struct Write {
    pub target: String,
    pub upstreams: Upstreams,
}

/// A kind of change, a table, and the column if it is about one.
pub type Change = (String, String, Option<String>);

impl TableHistory {
    pub fn definition(&self) -> Option<&Definition> {
        self.definitions.last()?.as_ref()
    }

    pub fn current_numbers(&self) -> Numbers {
        self.numbers.last().copied().unwrap_or_default()
    }

    /// Whether it has existed ever since it was first made.
    pub fn was_never_dropped(&self) -> bool {
        self.definitions.iter().skip(1).all(Option::is_some)
    }

    pub fn existed_at_the_start(&self) -> bool {
        self.definitions.first().is_some_and(Option::is_some)
    }
}

impl Truth {
    /// The tables and views that exist now.
    pub fn definitions(&self) -> impl Iterator<Item = (&String, &Definition)> {
        let tables = self.tables.iter();
        tables.filter_map(|(name, history)| Some((name, history.definition()?)))
    }

    /// What feeds each view that exists now.
    pub fn view_edges(&self) -> BTreeMap<String, Upstreams> {
        let edges = |(name, view): (&String, &Definition)| {
            let columns = view.columns.iter();
            let flows = columns.map(|(column, _)| (column.clone(), column.clone()));
            let upstreams = Upstreams::from([(view.view_of.clone()?, flows.collect())]);
            Some((name.clone(), upstreams))
        };
        self.definitions().filter_map(edges).collect()
    }

    /// The changes that could be told from any two states of a table. An agent sees only some states.
    pub fn possible_changes(&self) -> BTreeSet<Change> {
        let mut changes = BTreeSet::new();
        for (name, history) in &self.tables {
            let mut add = |kind: &str, column: Option<String>| {
                changes.insert((kind.to_owned(), name.clone(), column));
            };
            for (before, after) in ordered_pairs(&history.definitions) {
                for (kind, column) in differences(before.as_ref(), after.as_ref()) {
                    add(kind, column);
                }
            }
            let has_fallen = |(before, after): (&Numbers, &Numbers)| {
                after.rows.is_some() && after.rows < before.rows
            };
            if ordered_pairs(&history.numbers).any(has_fallen) {
                add("rows_fell", None);
            }
        }
        changes
    }
}

fn ordered_pairs<T>(items: &[T]) -> impl Iterator<Item = (&T, &T)> {
    (0..items.len()).flat_map(move |index| {
        items[index..]
            .iter()
            .map(move |later| (&items[index], later))
    })
}

fn differences(
    before: Option<&Definition>,
    after: Option<&Definition>,
) -> Vec<(&'static str, Option<String>)> {
    let (before, after) = match (before, after) {
        (None, None) => return Vec::new(),
        (None, Some(_)) => return vec![("table_created", None)],
        (Some(_), None) => return vec![("table_dropped", None)],
        (Some(before), Some(after)) => (before, after),
    };
    let old_types: BTreeMap<_, _> = before.columns.iter().cloned().collect();
    let new_types: BTreeMap<_, _> = after.columns.iter().cloned().collect();
    let mut found = Vec::new();
    for column in old_types.keys().chain(new_types.keys()) {
        let kind = match (old_types.get(column), new_types.get(column)) {
            (None, _) => "column_added",
            (_, None) => "column_dropped",
            (old, new) if old != new => "column_retyped",
            _ => continue,
        };
        found.push((kind, Some(column.clone())));
    }
    if before.view_of != after.view_of {
        found.push(("view_changed", None));
    }
    if before.location != after.location {
        found.push(("location_changed", None));
    }
    if before.partition_key != after.partition_key {
        found.push(("partitioning_changed", None));
    }
    found
}
