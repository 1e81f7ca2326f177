//! What release 0.1 leaves behind: a version 1 checkpoint, and what it has sent to SYNQ.

use std::collections::BTreeSet;

use athena_agent_proto::ingest::{Fqn, LineageEdge, LineageNode, LineageSource};
use chrono::{TimeDelta, Utc};
use itertools::Itertools;
use serde_json::json;

use super::scenario::{CHECKPOINTS, Scenario};
use super::truth::Truth;
use super::world::HIDDEN;
use crate::rig::Rig;

/// Gives the ids of the queries that it has sent: the older half, and the newest.
pub fn leave_state_of_release_0_1(
    rig: &Rig,
    truth: &Truth,
    scenario: &Scenario,
) -> BTreeSet<String> {
    let last_run = Utc::now() - TimeDelta::minutes(10);
    let queries = truth.queries.iter().map(|(id, query)| (id, &query.facts));
    let queries = queries
        .sorted_by_key(|(_, facts)| facts.started_at)
        .collect_vec();
    let floor = queries[queries.len() / 2].1.started_at;
    let window = json!({
        "since": last_run - TimeDelta::hours(24),
        "floor": floor,
        "sweptAt": last_run,
        "recent": {},
        "unfinished": {},
    });
    let mut workgroups = json!({"primary": window, "etl": window});
    let (newest_id, newest) = *queries.last().unwrap();
    workgroups[&newest.workgroup]["recent"][newest_id] = json!(newest.started_at);
    let mut lake = rig.aws.lake();
    for id in lake.query_ids() {
        let query = lake.query(&id).unwrap();
        if query["Status"]["State"] == "RUNNING" {
            workgroups[query["WorkGroup"].as_str().unwrap()]["unfinished"][id] =
                json!({"floor": window["since"], "listedAt": last_run});
        }
    }
    let database = |name: &str| json!({"catalog": "awsdatacatalog", "database": name});
    let checkpoint = json!({
        "version": 1,
        "instance": "123456789012.eu-west-1",
        "lastFetchTime": last_run,
        "lastRuns": {"catalog": last_run, "metrics": last_run, "query-logs": last_run},
        "databasesWithTables": [database("core"), database("mart"), database(HIDDEN)],
        "lineageSources": ["views", "history"],
        "workgroups": workgroups,
    });
    if scenario.has_checkpoint_in_s3 {
        let url = format!("{CHECKPOINTS}/lake/checkpoint.json");
        lake.put_object(&url, checkpoint.to_string().into(), last_run);
    } else {
        std::fs::create_dir_all(rig.path("state/lake")).unwrap();
        let path = rig.path("state/lake/checkpoint.json");
        std::fs::write(path, checkpoint.to_string()).unwrap();
    }
    leave_edge_of_dropped_view(rig);
    let older = queries.iter().filter(|(_, facts)| facts.started_at < floor);
    let sent = older.map(|(id, _)| *id).chain([newest_id]);
    sent.cloned().collect()
}

/// The view was dropped during the upgrade, so the new release has to withdraw an edge that it never saw.
fn leave_edge_of_dropped_view(rig: &Rig) {
    let node = |table: &str| LineageNode {
        fqn: Some(Fqn {
            database_name: "AwsDataCatalog".into(),
            schema_name: "core".into(),
            object_name: table.into(),
            ..Fqn::default()
        }),
        ..LineageNode::default()
    };
    let edge = LineageEdge {
        upstream: Some(node("events")),
        downstream: Some(node("retired")),
        ..LineageEdge::default()
    };
    let edges = [("AwsDataCatalog.core.retired".to_owned(), vec![edge])];
    let mut received = rig.backend.received();
    let held = received.held.entry("lake".into()).or_default();
    held.lineage
        .insert(LineageSource::ViewDefinition, edges.into());
}
