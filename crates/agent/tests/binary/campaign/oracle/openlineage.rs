//! The OpenLineage consumer: an event for each write, view and table.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Oracle, epoch_seconds, items, text};
use crate::campaign::truth::{FinishedQuery, Flows, Numbers, Upstreams};

impl Oracle<'_> {
    pub fn consumer_is_current(&mut self, events: &[Value]) {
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

        let writes = self
            .truth
            .queries
            .iter()
            .filter(|(_, query)| query.write.is_some() && query.facts.status == "SUCCESS");
        let latest: BTreeMap<_, _> = events
            .iter()
            .filter_map(|event| Some((query_id(event)?, event)))
            .collect();
        for (id, query) in writes {
            match latest.get(id.as_str()) {
                Some(event) => self.write_is_whole(query, event),
                None => self.fail(format!("lacks the event of {id}: {:?}", query.write)),
            }
        }
    }

    pub fn consumer_was_never_wrong(&mut self, events: &[Value]) {
        self.destination = "OpenLineage";
        for event in events {
            let datasets = items(&event["inputs"]).iter();
            let datasets = datasets.chain(items(&event["outputs"]));
            for dataset in datasets.chain(event.get("dataset")) {
                self.numbers_were_true(&name(dataset), numbers(dataset));
                if ["__dbt_tmp", "temp_table_"]
                    .iter()
                    .any(|word| name(dataset).contains(word))
                {
                    self.fail(format!("got the short-lived table {}", name(dataset)));
                }
            }
            if let Some(id) = query_id(event) {
                match self.truth.queries.get(id) {
                    Some(query) => self.write_was_true(query, event),
                    None => self.fail(format!("got {id}, which is unfinished or out of scope")),
                }
            }
        }
    }

    /// An event is sent once, so it lacks columns for good if Glue would not tell them at that time.
    fn write_is_whole(&mut self, query: &FinishedQuery, event: &Value) {
        let Some(write) = query
            .write
            .as_ref()
            .filter(|_| !names_staging(query, event))
        else {
            return;
        };
        let got = upstreams(event);
        let is_excused = || {
            got.keys().eq(write.upstreams.keys())
                && self.agent.has_logged("its lineage may lack columns")
        };
        if got != write.upstreams && !is_excused() {
            let id = query_id(event).unwrap_or_default();
            self.fail(format!("got only {got:?} for {id}: {write:?}"));
        }
    }

    fn write_was_true(&mut self, query: &FinishedQuery, event: &Value) {
        let id = query_id(event).unwrap_or_default();
        let status = query.facts.status.as_str();
        let event_type = match status {
            "SUCCESS" => "COMPLETE",
            "FAILED" => "FAIL",
            _ => "ABORT",
        };
        if event["eventType"] != event_type {
            self.fail(format!(
                "got {} for {id}, which ended as {status}",
                event["eventType"]
            ));
        }
        if names_staging(query, event) {
            return;
        }
        let Some(write) = &query.write else {
            // The world also runs an `INSERT` that cannot be parsed.
            if status != "FAILED" {
                self.fail(format!("got an event for {id}, which wrote nothing"));
            }
            return;
        };
        let got = upstreams(event);
        let has_moved = |(source, flows): (&String, &Flows)| {
            let moved = write.upstreams.get(source);
            moved.is_some_and(|moved| flows.is_subset(moved))
                && (status == "SUCCESS" || flows.is_empty())
        };
        let targets: BTreeSet<_> = items(&event["outputs"]).iter().map(name).collect();
        if !got.iter().all(has_moved) || targets.iter().any(|target| *target != write.target) {
            self.fail(format!("got {got:?} into {targets:?} for {id}: {write:?}"));
        }
    }
}

/// While a staging table with an ordinary name exists, nothing tells it from one that will last.
fn names_staging(query: &FinishedQuery, event: &Value) -> bool {
    let inputs = items(&event["inputs"]).iter();
    let mut names = inputs.chain(items(&event["outputs"])).map(name);
    names.any(|name| query.staging_table.as_ref() == Some(&name))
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
