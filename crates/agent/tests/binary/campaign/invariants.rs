//! What must hold once the faults have stopped.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use athena_agent_proto::ingest::LineageEdge;
use athena_agent_sandbox::{Backend, Held, Upload};
use itertools::Itertools;
use prost::Message;
use serde_json::json;

use super::CHECKPOINTS;
use super::world::{PLANTED, PLANTED_NUMBER, World};
use crate::rig::{Rig, short};

/// The last two start the client secret, the backend's tokens, and AWS's secret keys and tokens.
const NEVER_SEEN: [&str; 4] = [PLANTED, PLANTED_NUMBER, "sandbox-secret", "sandbox-session"];

#[derive(Default)]
pub struct Audit {
    pub breaches: Vec<String>,
}

impl Audit {
    pub fn breach(&mut self, what: impl Into<String>) {
        self.breaches.push(what.into());
    }

    /// Every finished query has arrived, and no other.
    pub fn queries(&mut self, rig: &Rig, world: &World) {
        let logs = rig.query_logs().into_iter();
        let arrived: BTreeSet<_> = logs.map(|log| log.query_id).collect();
        let (lost, all) = (
            world.queries.difference(&arrived).count(),
            world.queries.len(),
        );
        if lost > 0 {
            self.breach(format!("{lost} of {all} finished queries never arrived"));
        }
        if !arrived.is_subset(&world.queries) {
            self.breach("a query that is out of scope arrived");
        }
    }

    /// No finished list lacks a table that was never dropped, and was there at first or in an earlier list.
    pub fn object_lists(&mut self, rig: &Rig, world: &World) {
        let (held, mut due) = (held(&rig.backend), world.first_tables.clone());
        for upload in &held.uploads {
            let Some(objects) = &upload.objects else {
                continue;
            };
            let listed: BTreeSet<_> = objects.values().map(|object| short(&object.fqn)).collect();
            if let Some(name) = due.difference(&listed).next() {
                self.breach(format!("the object list of {} lacks {name}", upload.id));
            }
            due.extend(&listed - &world.dropped);
        }
    }

    /// The backend holds what a new agent sends to a new backend.
    pub async fn against_a_clean_run(&mut self, rig: &mut Rig) {
        let faulty = std::mem::replace(&mut rig.backend, Backend::start().await.unwrap());
        // Only a jump of its own clock gives the backend cause to refuse a request.
        let violations = faulty.received().violations.clone();
        (self.breaches).extend(
            violations
                .into_iter()
                .filter(|rule| !rule.contains("state_at")),
        );
        rig.config["synq"]["endpoint"] = json!(rig.backend.url());
        rig.config["synq"]["oauth_url"] = json!(rig.backend.oauth_url());
        rig.config["state"] = json!({"dir": rig.path("clean-state")});
        rig.connection()["schedule"] = json!({});
        rig.connection()["athena"]["request_timeout"] = json!("30s");
        rig.once("catalog,metrics,query-logs").await.exits(0);

        let (mut ours, clean) = (held(&faulty), held(&rig.backend));
        let last = ours.catalog();
        let (last, wanted) = (last.cloned().unwrap_or_default(), clean.catalog().unwrap());
        let objects = |upload: &Upload| upload.objects.clone().unwrap_or_default();
        self.compare("object", &objects(&last), &objects(wanted));
        self.compare("schema", &last.schemas, &wanted.schemas);
        self.compare("definition", &last.definitions, &wanted.definitions);
        self.compare("constraints", &last.constraints, &wanted.constraints);
        // No request withdraws the numbers of a table that is gone.
        ours.metrics
            .retain(|name, _| clean.metrics.contains_key(name));
        self.compare("metrics", &ours.metrics, &clean.metrics);
        self.compare("lineage", &edges(&ours), &edges(&clean));
    }

    /// Nothing planted and no secret is in a request, the log or the state.
    pub fn leaks(&mut self, rig: &Rig, log: &str, requests: &[u8]) {
        self.search("the log", log.as_bytes());
        self.search("a request", requests);
        for message in &rig.backend.received().stream {
            self.search("the task stream", &message.encode_to_vec());
        }
        self.state(rig);
        if log.contains("internal error") {
            self.breach("the agent panicked");
        }
    }

    /// Searches the state as it is now.
    pub fn state(&mut self, rig: &Rig) {
        let files = std::fs::read_dir(rig.path("state/lake"))
            .into_iter()
            .flatten();
        for path in files.map(|file| file.unwrap().path()) {
            // A running agent may have renamed it.
            self.search(
                &path.to_string_lossy(),
                &std::fs::read(&path).unwrap_or_default(),
            );
        }
        let lake = rig.aws.lake();
        for url in lake.object_urls(CHECKPOINTS) {
            self.search(&url, &lake.object(&url).unwrap());
        }
    }

    fn search(&mut self, place: &str, bytes: &[u8]) {
        let text = String::from_utf8_lossy(bytes);
        for word in NEVER_SEEN.into_iter().filter(|word| text.contains(word)) {
            self.breach(format!("`{word}` is in {place}"));
        }
    }

    fn compare<T: PartialEq + Debug>(
        &mut self,
        what: &str,
        ours: &BTreeMap<String, T>,
        clean: &BTreeMap<String, T>,
    ) {
        let names = ours.keys().chain(clean.keys()).unique();
        let wrong: Vec<_> = names
            .filter(|name| ours.get(*name) != clean.get(*name))
            .collect();
        if let Some(name) = wrong.first() {
            let (count, ours, clean) = (wrong.len(), ours.get(*name), clean.get(*name));
            self.breach(format!(
                "{what} differs for {count}, such as {name}:\n    held:  {ours:?}\n    clean: {clean:?}"
            ));
        }
    }
}

pub fn held(backend: &Backend) -> Held {
    backend
        .received()
        .held
        .get("lake")
        .cloned()
        .unwrap_or_default()
}

/// The edges into each table, from each source.
pub fn edges(held: &Held) -> BTreeMap<String, Vec<LineageEdge>> {
    let sources = held.lineage.iter();
    let all = sources.flat_map(|(source, tables)| tables.iter().map(move |table| (source, table)));
    all.map(|(source, (name, edges))| (format!("{name} by {source:?}"), edges.clone()))
        .collect()
}
