//! What really happened in the simulated account.
//!
//! The world writes this as it acts. Nothing here is read from the agent, or worked out from SQL.

mod changes;
mod edges;

use std::collections::BTreeMap;

use athena_agent_model::Time;
use itertools::Itertools;

pub use changes::{Affected, Change};
pub use edges::{Edges, Flows, Upstreams, Write, downstream_of, is_within};

/// Tables are named `database.table` throughout.
#[derive(Default)]
pub struct Truth {
    /// Each table or view in scope that has ever existed.
    pub tables: BTreeMap<String, TableHistory>,
    /// The finished queries in scope, by id.
    pub queries: BTreeMap<String, FinishedQuery>,
}

/// Each state that one name has had, oldest first. The first is the one that the agent finds at its start.
#[derive(Default)]
pub struct TableHistory {
    /// `None` while nothing had the name.
    pub definitions: Vec<State<Option<Definition>>>,
    pub numbers: Vec<State<Numbers>>,
}

pub struct State<T> {
    pub since: Time,
    pub value: T,
}

#[derive(Clone, Debug, Default)]
pub struct Definition {
    /// Names and Trino's types, in order.
    pub columns: Vec<(String, String)>,
    pub partition_key: Option<String>,
    /// The table that it selects from, if it is a view.
    pub view_of: Option<String>,
    pub location: Option<String>,
    pub created_at: Time,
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
    /// What it wrote or tried to write, from lasting tables into a lasting one.
    pub write: Option<Write>,
    /// What it wrote into or from a staging table whose name does not show that it will soon be dropped.
    pub staging_write: Option<Write>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueryFacts {
    pub workgroup: String,
    /// `SUCCESS`, `FAILED` or `CANCELED`.
    pub status: String,
    pub started_at: Time,
    pub finished_at: Time,
    pub scanned_bytes: u64,
    pub cost_usd: Option<f64>,
}

impl FinishedQuery {
    pub fn has_succeeded(&self) -> bool {
        self.facts.status == "SUCCESS"
    }
}

impl Numbers {
    /// Those of a Hive table without files.
    pub const EMPTY: Self = Self {
        rows: Some(0),
        bytes: Some(0),
        files: Some(0),
        updated_at: None,
    };

    /// Whether each number is absent, or the same as in `truth`.
    pub fn agrees_with(&self, truth: &Self) -> bool {
        (self.rows.is_none() || self.rows == truth.rows)
            && (self.bytes.is_none() || self.bytes == truth.bytes)
            && (self.files.is_none() || self.files == truth.files)
            && (self.updated_at.is_none() || self.updated_at == truth.updated_at)
    }
}

impl TableHistory {
    pub fn definition(&self) -> Option<&Definition> {
        self.definitions.last()?.value.as_ref()
    }

    /// Each definition that it has had, and since when.
    pub fn all_definitions(&self) -> impl Iterator<Item = (Time, &Definition)> {
        let states = self.definitions.iter();
        states.filter_map(|state| Some((state.since, state.value.as_ref()?)))
    }

    pub fn current_numbers(&self) -> Numbers {
        let last = self.numbers.last();
        last.map(|state| state.value).unwrap_or_default()
    }

    /// What a listing of several calls can find, if each change added one file: all the files that
    /// were there at the start, and any of the later ones.
    pub fn possible_listings(&self) -> impl Iterator<Item = Numbers> {
        let states = self.numbers.iter().map(|state| state.value);
        let subsets = states.tuple_windows::<(_, _)>().powerset();
        subsets.map(|additions| {
            let mut sum = self.numbers[0].value;
            for (before, after) in additions {
                let bytes = after.bytes.unwrap() - before.bytes.unwrap();
                sum.bytes = sum.bytes.map(|sum| sum + bytes);
                sum.files = sum.files.map(|sum| sum + 1);
                sum.updated_at = after.updated_at;
            }
            sum
        })
    }

    /// Whether it has existed ever since it was first made.
    pub fn was_never_dropped(&self) -> bool {
        let mut later = self.definitions.iter().skip(1);
        later.all(|state| state.value.is_some())
    }

    pub fn existed_at_the_start(&self) -> bool {
        self.definitions[0].value.is_some()
    }
}

impl Truth {
    /// The tables and views that exist now.
    pub fn definitions(&self) -> impl Iterator<Item = (&String, &Definition)> {
        let tables = self.tables.iter();
        tables.filter_map(|(name, history)| Some((name, history.definition()?)))
    }

    /// Each definition that a name has had, and since when.
    pub fn definitions_of(&self, name: &str) -> impl Iterator<Item = (Time, &Definition)> {
        let history = self.tables.get(name).into_iter();
        history.flat_map(TableHistory::all_definitions)
    }
}
