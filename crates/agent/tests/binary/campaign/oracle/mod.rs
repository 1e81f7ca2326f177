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
use std::ops::RangeInclusive;

use athena_agent_model::Time;
use chrono::TimeDelta;
use itertools::Itertools;
use serde_json::Value;

use super::agent::Agent;
use super::scenario::Scenario;
use super::truth::{Definition, Edges, Numbers, QueryFacts, Truth, Upstreams, is_within};
use super::world::ORDERS;
pub use archive::Archive;

/// One fault tends to show in many records, so only this many of a comparison are reported.
const MAX_EXAMPLES: usize = 3;
/// The agent takes the time from AWS's replies, which give whole seconds and come late on a busy machine.
const CLOCK_TOLERANCE: TimeDelta = TimeDelta::seconds(10);
/// JSON need not keep the last digit of a number.
const COST_TOLERANCE_USD: f64 = 1e-12;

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
    /// When the agent sent it. It is needed only if it has no role.
    sent_at: Option<Time>,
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
    fn numbers_were_true(&mut self, name: &str, got: Numbers) {
        let is_true = self.truth.tables.get(name).is_some_and(|history| {
            let mut states = history.numbers.iter();
            states.any(|state| got.agrees_with(&state.value))
                // Only this table takes several calls to list, between which files can land.
                || name == ORDERS && history.possible_listings().any(|sum| got.agrees_with(&sum))
        });
        if got != Numbers::default() && !is_true {
            self.fail(format!("got numbers that {name} never had: {got:?}"));
        }
    }

    /// An edge may lack flows for a time, but it and each of its flows must be among `truth`.
    fn edges_were_true(&mut self, target: &str, got: &Upstreams, truth: &Edges) {
        if !is_within(got, truth.get(target).unwrap_or(&Upstreams::new())) {
            self.fail(format!("got edges that never fed {target}: {got:?}"));
        }
    }

    fn query_was_true(&mut self, got: &ReceivedQuery) {
        let id = &got.id;
        let Some(truth) = self.truth.queries.get(id) else {
            return self.fail(format!("got {id}, which is unfinished or out of scope"));
        };
        let mut facts = got.facts.clone();
        let costs = facts.cost_usd.zip(truth.facts.cost_usd);
        if costs.is_some_and(|(got, truth)| (got - truth).abs() < COST_TOLERANCE_USD) {
            facts.cost_usd = truth.facts.cost_usd;
        }
        if facts != truth.facts {
            self.fail(format!("got {facts:?} for {:?}", truth.facts));
        }
        let role = (self.scenario.identity != "off").then_some(&truth.role);
        let user = (self.scenario.identity == "user").then_some(&truth.user);
        let caller = (got.role.as_ref(), got.user.as_ref());
        // CloudTrail must have failed between the query's end and its delivery.
        let is_excused = || {
            let sent_by = got.sent_at.unwrap_or_default() + CLOCK_TOLERANCE;
            caller == (None, None) && self.agent.lacked_cloudtrail(facts.finished_at..sent_by)
        };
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

fn time(value: &Value) -> Option<Time> {
    Some(value.as_str()?.parse().unwrap())
}

fn epoch_seconds(value: &Value) -> Option<i64> {
    Some(time(value)?.timestamp())
}

/// Whether the agent's clock could have shown `time` during `period`.
fn is_during(time: Option<Time>, period: &RangeInclusive<Time>) -> bool {
    let widened = *period.start() - CLOCK_TOLERANCE..=*period.end() + CLOCK_TOLERANCE;
    time.is_some_and(|time| widened.contains(&time))
}
