//! The binary against moto's Glue, STS and S3, which were written without this agent in mind.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use athena_agent_sandbox::{BackendFault, Lake, Query, hive_table, view};
use athena_agent_store::checkpoint::Topic;
use athena_agent_store::{Checkpoint, Cycle};
use regex_lite::Regex;
use serde_json::json;

use crate::engines::{glue, moto_state, moto_url, new_bucket, s3_get, s3_put};
use crate::rig::{Rig, eventually};

const ROLE: &str = "arn:aws:iam::123456789012:role/athena-agent";

async fn rig_on_moto(lake: Lake) -> Rig {
    let mut rig = Rig::new(lake).await;
    for service in ["GLUE", "S3", "STS"] {
        rig.env
            .insert(format!("AWS_ENDPOINT_URL_{service}"), moto_url());
    }
    rig
}

/// Two agents, each with its own state folder, that share one checkpoint and the first one's Athena and backend.
async fn two_agents(bucket: &str) -> [Rig; 2] {
    let versioning = "<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>";
    s3_put(&format!("{bucket}?versioning"), versioning).await;
    let mut agents = [
        rig_on_moto(Lake::empty()).await,
        rig_on_moto(Lake::empty()).await,
    ];
    let athena = agents[0].aws.url();
    let synq = agents[0].config["synq"].clone();
    for rig in &mut agents {
        rig.config["synq"] = synq.clone();
        rig.env.insert("AWS_ENDPOINT_URL".into(), athena.clone());
        rig.config["state"]["checkpoint_url"] = json!(format!("s3://{bucket}/state"));
        rig.connection()["athena"]["scope"] = json!({"include": [{"schema": "default"}]});
    }
    agents
}

fn add_queries(rig: &Rig, count: usize) {
    for _ in 0..count {
        let query = Query::new("SELECT * FROM events").age(std::time::Duration::ZERO);
        rig.aws.lake().add_query(query);
    }
}

fn sent_ids(rig: &Rig) -> BTreeSet<String> {
    rig.query_logs()
        .into_iter()
        .map(|log| log.query_id)
        .collect()
}

/// Every checkpoint that was ever stored, oldest first.
async fn checkpoints(bucket: &str) -> Vec<Checkpoint> {
    let listing = s3_get(&format!("{bucket}?versions")).await;
    let mut all = Vec::new();
    for found in Regex::new("<VersionId>([^<]+)<")
        .unwrap()
        .captures_iter(&listing)
    {
        let json = s3_get(&format!(
            "{bucket}/state/lake/checkpoint.json?versionId={}",
            &found[1]
        ))
        .await;
        all.insert(0, Checkpoint::parse(json.as_bytes(), bucket).unwrap());
    }
    all
}

async fn assert_never_rewound(bucket: &str) {
    let all = checkpoints(bucket).await;
    assert!(all.len() > 2);
    let marks = |checkpoint: &Checkpoint| {
        let mut positions = checkpoint.destinations.values();
        let delivered =
            positions.find_map(|positions| positions.get(&Topic::Queries)?.delivered_at);
        let runs = Cycle::ALL.map(|cycle| checkpoint.last_runs.get(&cycle).copied());
        runs.into_iter()
            .chain([delivered, checkpoint.last_fetch_time])
            .collect::<Vec<_>>()
    };
    for pair in all.windows(2) {
        let mut steps = marks(&pair[0]).into_iter().zip(marks(&pair[1]));
        assert!(steps.all(|(before, after)| before <= after), "{pair:#?}");
    }
}

#[tokio::test]
#[ignore = "needs moto: run .ci/engines"]
async fn an_assumed_role_reads_the_catalog_and_its_numbers() {
    let (name, id) = (new_bucket().await, [("id", "int")]);
    glue("CreateDatabase", json!({"DatabaseInput": {"Name": name}})).await;
    let mut events = hive_table("events", &format!("s3://{name}/events/"), &id);
    events["PartitionKeys"] = json!([{"Name": "day", "Type": "string"}]);
    for table in [
        events.clone(),
        view("recent", &name, "SELECT id FROM events", &id),
    ] {
        glue(
            "CreateTable",
            json!({"DatabaseName": name, "TableInput": table}),
        )
        .await;
    }
    for (day, content) in [("01", "12345"), ("02", "123")] {
        s3_put(&format!("{name}/events/day={day}/part-0"), content).await;
        let mut storage = events["StorageDescriptor"].clone();
        storage["Location"] = json!(format!("s3://{name}/events/day={day}"));
        let statistics =
            json!({"numRows": "7", "numFiles": "1", "totalSize": content.len().to_string()});
        let partition =
            json!({"Values": [day], "StorageDescriptor": storage, "Parameters": statistics});
        glue(
            "CreatePartition",
            json!({"DatabaseName": name, "TableName": "events", "PartitionInput": partition}),
        )
        .await;
    }

    let mut rig = rig_on_moto(Lake::empty()).await;
    rig.connection()["athena"] = json!({
        "region": "eu-west-1", "role_arn": ROLE, "external_id": name, "scope": {"include": [{"schema": name}]},
    });
    rig.once("catalog,metrics").await.exits(0);
    assert_eq!(
        Vec::from_iter(rig.listed()),
        [format!("{name}.events"), format!("{name}.recent")]
    );
    let metrics = &rig.metrics()[&format!("{name}.events")];
    assert_eq!((metrics.row_count, metrics.size_bytes), (Some(14), Some(8)));
    assert!(metrics.updated_at.is_some() && rig.aws.calls().is_empty());
    let sessions = moto_state("sts").await["AssumedRole"].take();
    let ours = sessions
        .as_array()
        .unwrap()
        .iter()
        .find(|session| session["external_id"] == name);
    assert_eq!(ours.unwrap()["role_arn"], ROLE);
}

#[tokio::test]
#[ignore = "needs moto: run .ci/engines"]
async fn overlapping_agents_lose_nothing_and_never_rewind_the_checkpoint() {
    let bucket = new_bucket().await;
    let [one, two] = two_agents(&bucket).await;
    let history = ["run", "--once", "--only", "query-logs"];
    for _ in 0..4 {
        add_queries(&one, 120);
        let (first, second) = tokio::join!(one.execute(&history), two.execute(&history));
        first.exits(0);
        second.exits(0);
    }
    let ran = BTreeSet::from_iter(one.aws.lake().query_ids());
    assert_eq!(sent_ids(&one), ran);
    assert_never_rewound(&bucket).await;
}

#[tokio::test]
#[ignore = "needs moto: run .ci/engines"]
async fn an_agent_that_wakes_up_late_does_not_rewind_the_newer_position() {
    let bucket = new_bucket().await;
    let [slow, quick] = two_agents(&bucket).await;
    add_queries(&slow, 10);
    let was_refused = Arc::new(AtomicBool::new(false));
    let refused = was_refused.clone();
    slow.backend.on_call(move |_| {
        refused.store(true, Ordering::Relaxed);
        Some(BackendFault::Refuse(tonic::Code::Unavailable))
    });
    let mut late = slow.spawn(&["run", "--once", "--only", "query-logs"]);
    eventually(|| was_refused.load(Ordering::Relaxed)).await;
    late.signal("STOP").await;
    slow.backend.on_call(|_| None);

    add_queries(&slow, 10);
    quick.once("query-logs").await.exits(0);
    assert_eq!(sent_ids(&slow).len(), 20);
    let position = async || {
        let mut latest = checkpoints(&bucket).await.pop().unwrap();
        let (_, mut positions) = latest.destinations.pop_first().unwrap();
        positions.remove(&Topic::Queries).unwrap()
    };
    let newer = position().await;
    late.signal("CONT").await;
    assert_eq!(late.exit_code().await, Some(0));
    assert!(position().await.delivered_at >= newer.delivered_at);
    assert_eq!(position().await.since, newer.since);
    assert_never_rewound(&bucket).await;
}

#[tokio::test]
#[ignore = "needs moto: run .ci/engines"]
async fn a_damaged_or_newer_checkpoint_is_never_overwritten() {
    let bucket = new_bucket().await;
    let [rig, _] = two_agents(&bucket).await;
    add_queries(&rig, 1);
    let path = format!("{bucket}/state/lake/checkpoint.json");
    for content in ["", r#"{"version": 1, "lastRu"#, r#"{"version": 2}"#] {
        s3_put(&path, content).await;
        rig.once("catalog,metrics,query-logs")
            .await
            .exits(1)
            .says(&path);
        assert_eq!(s3_get(&path).await, content);
        assert!(rig.backend.received().order.is_empty());
    }
}
