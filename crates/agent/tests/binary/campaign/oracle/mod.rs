//! Compares what each destination has received with the truth.
//!
//! Each destination has two checks. `…_was_never_wrong` must hold at any moment, even among faults.
//! `…_is_current` must hold once the agent has caught up.

mod archive;
pub mod leaks;
mod openlineage;
mod synq;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use itertools::Itertools;
use serde_json::Value;

use super::agent::Agent;
use super::scenario::Scenario;
use super::truth::{Definition, Numbers, QueryFacts, Truth};
use super::world::ORDERS;
pub use archive::Archive;

/// One fault tends to show in many records, so only this many of a comparison are reported.
const MAX_EXAMPLES: usize = 3;

pub struct Oracle<'a> {
    truth: &'a Truth,
    scenario: &'a Scenario,
    /// Some things may be absent, but only if its log says so.
    agent: &'a Agent,
    /// The one that is being checked.
    destination: &'static str,
    errors: Vec<String>,
}

/// A table as a destination has it.
#[derive(Debug, Default, PartialEq)]
struct Shape {
    columns: Vec<(String, String)>,
    partition_key: Option<String>,
    view_of: Option<String>,
}

impl From<&Definition> for Shape {
    fn from(definition: &Definition) -> Self {
        Self {
            columns: definition.columns.clone(),
            partition_key: definition.partition_key.clone(),
            view_of: definition.view_of.clone(),
        }
    }
}

/// A query as a destination has it.
struct ReceivedQuery {
    id: String,
    facts: QueryFacts,
    role: Option<String>,
    user: Option<String>,
}

impl<'a> Oracle<'a> {
    pub fn new(truth: &'a Truth, scenario: &'a Scenario, agent: &'a Agent) -> Self {
        Self {
            truth,
            scenario,
            agent,
            destination: "",
            errors: Vec::new(),
        }
    }

    pub fn into_errors(self) -> Vec<String> {
        self.errors
    }

    fn fail(&mut self, error: impl AsRef<str>) {
        self.errors
            .push(format!("{} {}", self.destination, error.as_ref()));
    }

    fn compare<T: PartialEq + Debug>(
        &mut self,
        what: &str,
        held: &BTreeMap<String, T>,
        truth: &BTreeMap<String, T>,
    ) {
        let names = held.keys().chain(truth.keys()).unique();
        let wrong = names.filter(|name| held.get(*name) != truth.get(*name));
        for name in wrong.take(MAX_EXAMPLES) {
            let held = held.get(name);
            let truth = truth.get(name);
            self.fail(format!(
                "has the wrong {what} of {name}:\n    held:  {held:?}\n    truth: {truth:?}"
            ));
        }
    }

    fn true_shapes(&self) -> BTreeMap<String, Shape> {
        let definitions = self.truth.definitions();
        definitions
            .map(|(name, definition)| (name.clone(), definition.into()))
            .collect()
    }

    /// Nothing withdraws a table's numbers, so those of a table that now has none are passed over.
    fn numbers_are_current(&mut self, mut held: BTreeMap<String, Numbers>, has_files: bool) {
        let mut truth = BTreeMap::new();
        for (name, history) in &self.truth.tables {
            let mut numbers = history.current_numbers();
            numbers.files.take_if(|_| !has_files);
            if numbers != Numbers::default() {
                truth.insert(name.clone(), numbers);
            }
        }
        held.retain(|name, _| truth.contains_key(name));
        self.compare("numbers", &held, &truth);
    }

    /// Each number must be absent, or be one that the table had together with the others.
    fn numbers_were_true(&mut self, name: &str, mut got: Numbers) {
        let history = self.truth.tables.get(name);
        let states = history.map_or(&[][..], |history| history.numbers.as_slice());
        let is_lasting = history.is_some_and(|history| history.was_never_dropped());
        // A listing of files is no snapshot. It can mix two tables of one name, or two moments of one.
        let latest = states.last().copied().unwrap_or_default();
        if !is_lasting {
            got = Numbers {
                rows: got.rows,
                ..Numbers::default()
            };
        } else if name == ORDERS && got.bytes <= latest.bytes && got.files <= latest.files {
            got.bytes = None;
            got.files = None;
        }
        let agrees = |state: &Numbers| {
            (got.rows.is_none() || got.rows == state.rows)
                && (got.bytes.is_none() || got.bytes == state.bytes)
                && (got.files.is_none() || got.files == state.files)
                && (got.updated_at.is_none() || got.updated_at == state.updated_at)
        };
        if got != Numbers::default() && !states.iter().any(agrees) {
            self.fail(format!("got numbers that {name} never had: {got:?}"));
        }
    }

    fn query_was_true(&mut self, got: &ReceivedQuery) {
        let id = &got.id;
        let Some(truth) = self.truth.queries.get(id) else {
            return self.fail(format!("got {id}, which is unfinished or out of scope"));
        };
        if got.facts != truth.facts {
            self.fail(format!("got {:?} for {:?}", got.facts, truth.facts));
        }
        let role = (self.scenario.identity != "off").then_some(&truth.role);
        let user = (self.scenario.identity == "user").then_some(&truth.user);
        let caller = (got.role.as_ref(), got.user.as_ref());
        let is_excused =
            || caller == (None, None) && self.agent.has_logged("go without who ran them");
        if caller != (role, user) && !is_excused() {
            self.fail(format!(
                "got {caller:?} as who ran {id}, not {role:?} and {user:?}"
            ));
        }
    }

    fn has_every_query(&mut self, arrived: &BTreeSet<String>) {
        let all = self.truth.queries.keys();
        let lost = all.filter(|id| !arrived.contains(*id)).collect_vec();
        if let Some(id) = lost.first() {
            let facts = &self.truth.queries[*id].facts;
            self.fail(format!(
                "lacks {} queries, such as {id}: {facts:?}",
                lost.len()
            ));
        }
    }
}

/// The table that one of the world's views selects from.
fn source_in(sql: &str) -> String {
    let mut words = sql.split_whitespace().skip_while(|word| *word != "FROM");
    words.nth(1).unwrap_or(sql).to_owned()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn epoch_seconds(value: &Value) -> Option<i64> {
    let time = chrono::DateTime::parse_from_rfc3339(value.as_str()?).unwrap();
    Some(time.timestamp())
}
