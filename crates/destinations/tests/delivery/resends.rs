//! When a write's OpenLineage event is sent again.

use std::sync::Arc;

use athena_agent_destinations::openlineage::OpenLineage;
use athena_agent_model::Lineage;
use athena_agent_sandbox::Consumer;
use athena_agent_store::{WriteEffect, WriteTrace};
use chrono::TimeDelta;

use crate::events::{destination, query_id, settings};
use crate::rig::{Rig, insert, name, table, upstream};

const FLOWS: &[(&str, &str)] = &[("amount", "amount")];

struct Job {
    rig: Rig,
    consumer: Consumer,
    graph: Arc<OpenLineage>,
}

impl Job {
    async fn new() -> Self {
        let consumer = Consumer::start().await.unwrap();
        let job = Self {
            rig: Rig::new(),
            graph: destination(&settings(&consumer)),
            consumer,
        };
        job.fill_store();
        job
    }

    fn fill_store(&self) {
        for name in ["raw.orders", "mart.staging", "mart.revenue"] {
            self.rig.put_table(&table(name, &["amount"]));
        }
        let create = insert("create", "mart.staging", 20);
        let sources = vec![upstream("raw.orders", FLOWS)];
        self.rig.add_write(&create, WriteEffect::Create, sources);
    }

    /// Stores a write from `mart.staging`, if it is new, and resolves it to `source`.
    fn resolve(&self, id: &str, source: Option<&str>) {
        let query = insert(id, "mart.revenue", 10);
        let trace = WriteTrace {
            target: name("mart.revenue"),
            effect: WriteEffect::Fill,
            upstreams: vec![upstream("mart.staging", FLOWS)],
            created_columns: None,
            untraced: None,
        };
        self.rig.write(|store| {
            store.add_query(&query)?;
            store.add_write(id, query.finished_at, &trace)?;
            let mut write = store.write_of(id)?.unwrap();
            write.is_lasting = true;
            write.origins = Some(Lineage {
                downstream: trace.target.clone(),
                upstreams: Vec::from_iter(source.map(|source| upstream(source, FLOWS))),
            });
            store.resolve_write(&write, Default::default())
        });
    }

    async fn deliver(&mut self) {
        self.rig.deliver(&self.graph).await.unwrap();
    }

    /// The input of each event of one write.
    fn sources(&self, id: &str) -> Vec<String> {
        let events = self.consumer.events();
        let own = events.iter().filter(|event| query_id(event) == Some(id));
        own.map(|event| event["inputs"][0]["name"].as_str().unwrap_or("nothing"))
            .map(|name| name.replace("AwsDataCatalog.", ""))
            .collect()
    }
}

#[tokio::test]
async fn a_write_from_a_staging_table_is_sent_once_more_when_that_is_dropped() {
    let mut job = Job::new().await;
    // The job runs again, so that the table comes and goes.
    for source in ["mart.staging", "raw.orders", "mart.staging", "raw.orders"] {
        job.resolve("fill", Some(source));
        job.deliver().await;
    }
    assert_eq!(job.sources("fill"), ["mart.staging", "raw.orders"]);
}

#[tokio::test]
async fn a_staging_table_that_is_made_again_does_not_replace_the_first_sources() {
    let mut job = Job::new().await;
    for source in [Some("raw.orders"), Some("mart.staging"), None] {
        job.resolve("fill", source);
        job.deliver().await;
    }
    assert_eq!(job.sources("fill"), ["raw.orders"]);
}

#[tokio::test]
async fn it_is_sent_again_even_if_the_store_is_lost_meanwhile() {
    let mut job = Job::new().await;
    job.resolve("fill", Some("mart.staging"));
    job.deliver().await;
    job.rig.lose_store();
    job.fill_store();
    job.resolve("fill", Some("raw.orders"));
    job.deliver().await;
    job.deliver().await;
    assert_eq!(job.sources("fill"), ["mart.staging", "raw.orders"]);
}

#[tokio::test]
async fn any_number_of_writes_wait_for_their_sources_beside_a_small_checkpoint() {
    const WRITES: usize = 230;
    let mut job = Job::new().await;
    for source in [None, Some("raw.orders")] {
        for number in 0..WRITES {
            job.resolve(&format!("q{number}"), source);
        }
        job.deliver().await;
        let checkpoint = job.rig.checkpoint_json().await;
        assert_eq!(checkpoint.matches("lacks").count(), 200);
    }
    job.deliver().await;
    let mut events = job.consumer.events();
    events.retain(|event| query_id(event) != Some("create"));
    let with_source = events.iter().filter(|event| event["inputs"][0].is_object());
    assert_eq!(with_source.count(), WRITES);
    assert_eq!(events.len(), 2 * WRITES);
}

#[tokio::test]
async fn a_write_is_forgotten_after_a_day() {
    let mut job = Job::new().await;
    job.resolve("fill", None);
    job.deliver().await;
    job.rig.now += TimeDelta::hours(25);
    job.deliver().await;
    job.resolve("fill", Some("raw.orders"));
    job.deliver().await;
    assert_eq!(job.sources("fill"), ["nothing"]);
    assert!(!job.rig.checkpoint_json().await.contains("lacks"));
}

#[test]
fn the_pages_of_notes_hold_each_note_of_one_destination() {
    let rig = Rig::new();
    let found = rig.write(|store| {
        for number in 0..1100 {
            store.put_note("first", &format!("{number:04}"), Some(&number))?;
        }
        store.put_note("first", "0000", None::<&u32>)?;
        store.put_note("second", "other", Some(&0))?;
        let mut found = store.notes_by_id::<u32>("first", "")?;
        found.extend(store.notes_by_id::<u32>("first", &found.last().unwrap().0)?);
        Ok(found)
    });
    assert!(found.into_iter().flat_map(|(_, note)| note).eq(1..1100));
}

#[test]
fn the_notes_of_a_removed_destination_are_deleted() {
    let keys = ["first", "removed", "third"];
    let found = Rig::new().write(|store| {
        for key in keys {
            store.put_note(key, "id", Some(&1))?;
        }
        store.retain_notes(&["first".into(), "third".into()])?;
        let notes = keys.iter().map(|key| store.note::<u32>(key, "id"));
        notes.collect::<Result<Vec<_>, _>>()
    });
    assert_eq!(found, [Some(1), None, Some(1)]);
}
