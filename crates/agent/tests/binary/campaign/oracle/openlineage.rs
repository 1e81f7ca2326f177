//! The OpenLineage consumer: an event for each write, view and table.

use std::collections::BTreeMap;

use chrono::Utc;
use itertools::Itertools;
use serde_json::Value;

use super::{Oracle, epoch_seconds, is_during, items, text, time};
use crate::campaign::truth::{FinishedQuery, Flows, Numbers, Upstreams, Write, is_within};
use crate::campaign::world::Due;

/// What the agent logs, with the table's name, when Glue refuses a lookup.
const REFUSED_LOOKUP: &str = "its lineage may lack columns";

impl Oracle<'_> {
    pub fn consumer_is_current(&mut self, events: &[Value], due: &Due) {
        self.destination = "OpenLineage";
        let mut columns = BTreeMap::new();
        let mut view_edges = BTreeMap::new();
        for event in events.iter().filter(|event| query_id(event).is_none()) {
            let dataset = event.get("dataset").unwrap_or(&event["outputs"][0]);
            columns.insert(name(dataset), schema(dataset));
            view_edges.insert(name(dataset), upstreams(event));
        }
        let definitions = self.truth.definitions();
        let true_columns: BTreeMap<_, _> = definitions
            .map(|(name, definition)| (name.clone(), definition.columns.clone()))
            .collect();
        // No event tells of a drop.
        columns.retain(|name, _| true_columns.contains_key(name));
        view_edges.retain(|name, edges| true_columns.contains_key(name) && !edges.is_empty());
        self.compare("columns", &columns, &true_columns);
        self.compare("view edges", &view_edges, &self.truth.view_edges());

        let latest: BTreeMap<_, _> = events
            .iter()
            .filter_map(|event| Some((query_id(event)?, event)))
            .collect();
        for (id, query) in &self.truth.queries {
            let event = latest.get(id.as_str()).copied();
            if let Some(write) = &query.write {
                self.write_is_whole(id, query, write, event);
            }
            if let Some(event) = event.filter(|_| due.measured_writes.contains(id)) {
                self.inputs_have_current_numbers(event);
            }
        }
    }

    pub fn consumer_was_never_wrong(&mut self, events: &[Value]) {
        self.destination = "OpenLineage";
        for event in events {
            let datasets = items(&event["inputs"]).iter();
            let datasets = datasets.chain(items(&event["outputs"]));
            for dataset in datasets.chain(event.get("dataset")) {
                self.dataset_was_true(dataset);
            }
            match query_id(event) {
                Some(id) => self.write_was_true(id, event),
                None if event.get("run").is_some() => self.view_was_true(event),
                None => {}
            }
        }
    }

    /// A write's last event must name its lasting sources, even if an earlier one named a staging table.
    fn write_is_whole(
        &mut self,
        id: &str,
        query: &FinishedQuery,
        write: &Write,
        event: Option<&Value>,
    ) {
        let mut sources = write.upstreams.clone();
        let mut targets = vec![write.target.clone()];
        if !query.has_succeeded() {
            // Its SQL keeps only the names that Glue knows. So a table that Glue would not tell of is
            // missing for good, as is the one that it failed to make.
            let was_refused = |table: &String| self.agent.has_logged(&[REFUSED_LOOKUP, table]);
            if sources.keys().chain(&targets).any(was_refused) {
                return;
            }
            sources.values_mut().for_each(Flows::clear);
            targets.retain(|target| self.truth.tables.contains_key(target));
        }
        let Some(event) = event else {
            return self.fail(format!("lacks the event of {id}: {query:?}"));
        };
        let got = upstreams(event);
        let outputs = outputs(event);
        if got != sources || !targets.iter().all(|target| outputs.contains(target)) {
            self.fail(format!(
                "got only {got:?} into {outputs:?} for {id}: {query:?}"
            ));
        }
    }

    fn inputs_have_current_numbers(&mut self, event: &Value) {
        for input in items(&event["inputs"]) {
            let table = name(input);
            let got = numbers(input);
            let history = self.truth.tables.get(&table);
            let truth = history.map(|history| history.current_numbers());
            if Some(got) != truth {
                self.fail(format!("got {got:?} for {table}, not {truth:?}"));
            }
        }
    }

    fn dataset_was_true(&mut self, dataset: &Value) {
        let table = name(dataset);
        self.numbers_were_true(&table, numbers(dataset));
        if table.contains("__dbt_tmp") || table.contains("temp_table_") {
            self.fail(format!("got the short-lived table {table}"));
        }
        let columns = schema(dataset);
        let mut definitions = self.truth.definitions_of(&table);
        if !columns.is_empty() && !definitions.any(|(_, truth)| truth.columns == columns) {
            self.fail(format!("got columns that {table} never had: {columns:?}"));
        }
    }

    fn view_was_true(&mut self, event: &Value) {
        let view = name(&event["outputs"][0]);
        let got = upstreams(event);
        let at = time(&event["eventTime"]);
        let is_true = self.truth.definitions_of(&view).any(|(since, definition)| {
            let truth = definition.upstreams();
            truth.is_some_and(|truth| is_within(&got, &truth))
                && is_during(at, &(since..=Utc::now()))
        });
        if !is_true {
            self.fail(format!("got {got:?}, which did not feed {view} by {at:?}"));
        }
    }

    fn write_was_true(&mut self, id: &str, event: &Value) {
        let Some(query) = self.truth.queries.get(id) else {
            return self.fail(format!("got {id}, which is unfinished or out of scope"));
        };
        let facts = &query.facts;
        let event_type = match facts.status.as_str() {
            "SUCCESS" => "COMPLETE",
            "FAILED" => "FAIL",
            _ => "ABORT",
        };
        let at = time(&event["eventTime"]);
        if event["eventType"] != event_type || at != Some(facts.finished_at) {
            let got = &event["eventType"];
            self.fail(format!("got {got} at {at:?} for {id}: {facts:?}"));
        }
        let got = upstreams(event);
        let targets = outputs(event);
        let is_told = |write: &Write| {
            is_within(&got, &write.upstreams) && targets.iter().all(|name| *name == write.target)
        };
        // While a staging table with an ordinary name exists, nothing tells it from one that will last.
        let mut writes = query.write.iter().chain(&query.staging_write);
        // The world also runs an `INSERT` that cannot be parsed.
        let is_unparsed = query.write.is_none() && facts.status == "FAILED" && got.is_empty();
        let claims_flows = !query.has_succeeded() && !got.values().all(Flows::is_empty);
        if claims_flows || !is_unparsed && !writes.any(is_told) {
            self.fail(format!("got {got:?} into {targets:?} for {id}: {query:?}"));
        }
    }
}

fn outputs(event: &Value) -> Vec<String> {
    items(&event["outputs"]).iter().map(name).collect_vec()
}

fn query_id(event: &Value) -> Option<&str> {
    event["run"]["facets"]["externalQuery"]["externalQueryId"].as_str()
}

fn name(dataset: &Value) -> String {
    text(&dataset["name"]).replace("AwsDataCatalog.", "")
}

fn schema(dataset: &Value) -> Vec<(String, String)> {
    let fields = items(&dataset["facets"]["schema"]["fields"]).iter();
    fields
        .map(|field| (text(&field["name"]), text(&field["type"])))
        .collect()
}

fn numbers(dataset: &Value) -> Numbers {
    let facet = &dataset["facets"]["dataQualityMetrics"];
    Numbers {
        rows: facet["rowCount"].as_u64(),
        bytes: facet["bytes"].as_u64(),
        files: facet["fileCount"].as_u64(),
        updated_at: epoch_seconds(&facet["lastUpdated"]),
    }
}

fn upstreams(event: &Value) -> Upstreams {
    let inputs = items(&event["inputs"]).iter();
    let mut upstreams: Upstreams = inputs.map(|input| (name(input), Flows::new())).collect();
    let fields = event["outputs"][0]["facets"]["columnLineage"]["fields"].as_object();
    for (column, entry) in fields.into_iter().flatten() {
        for input in items(&entry["inputFields"]) {
            let flows = upstreams.entry(name(input)).or_default();
            flows.insert((text(&input["field"]), column.clone()));
        }
    }
    upstreams
}
