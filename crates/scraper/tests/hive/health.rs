//! What a listing notices about the state of a table's files.

use athena_agent_model::StorageHealth;
use athena_agent_sandbox::{Lake, StorageClass};
use chrono::{TimeDelta, Utc};
use serde_json::json;

use crate::rig::{Rig, at, put_partition, put_table};

#[tokio::test]
async fn only_old_data_in_a_folder_named_like_a_partition_is_unregistered() {
    let mut lake = Lake::empty();
    put_table(&mut lake, "t", &["dt"], json!({}));
    put_partition(&mut lake, &["1"], "s3://lake/t/dt=1", json!({}));
    put_partition(&mut lake, &["2"], "s3://lake/t/dt=2/v2", json!({}));
    put_partition(&mut lake, &["3"], "s3://lake/moved/dt=3", json!({}));
    for file in ["dt=1/a", "dt=2/v2/a", "dt=4/a", "dt=4/b"] {
        lake.put_data_file(&format!("s3://lake/t/{file}"), 10, at(0));
    }
    for file in [
        "dt=2/v1/a",
        "dt=3/a",
        "dt=5/_SUCCESS",
        "_tmp/dt=6/a",
        "x=7/a",
        "dt=8",
    ] {
        lake.put_data_file(&format!("s3://lake/t/{file}"), 10, at(0));
    }
    lake.put_data_file("s3://lake/t/dt=empty/a", 0, at(0));
    lake.put_data_file(
        "s3://lake/t/dt=new/a",
        10,
        Utc::now() - TimeDelta::minutes(30),
    );
    let expected = StorageHealth {
        partitions: 2,
        unregistered_folders: 1,
        unregistered_bytes: 20,
        ..StorageHealth::default()
    };
    assert_eq!(Rig::new(lake).await.measure().await.health, expected);
}

#[tokio::test]
async fn a_table_with_no_partitions_is_looked_at_for_a_few_calls() {
    let mut lake = Lake::empty();
    put_table(&mut lake, "t", &["dt"], json!({}));
    (0..100).for_each(|day| lake.put_data_file(&format!("s3://lake/t/dt={day}/a"), 1, at(0)));
    let mut rig = Rig::new(lake).await;
    assert_eq!(rig.measure().await.health.unregistered_folders, 100);
    rig.aws.set_page_size(1);
    let measured = rig.measure().await;
    assert_eq!(measured.metrics.row_count, Some(0));
    assert!(measured.health.unregistered_folders > 40 && rig.lists() < 50);
}

#[tokio::test]
async fn a_projection_leaves_data_unregistered_unless_it_means_to() {
    let mut lake = Lake::empty();
    let projection = json!({
        "projection.enabled": "true", "storage.location.template": "s3://lake/t/${env}/dt=${dt}",
        "projection.env.type": "enum", "projection.env.values": "prod",
        "projection.dt.type": "date", "projection.dt.format": "yyyy-MM-dd",
        "projection.dt.range": "NOW-1YEAR,2098-12-31",
    });
    put_table(&mut lake, "t", &["env", "dt"], projection);
    for (folder, size) in [
        ("prod/dt=2098-01-01", 1),
        ("prod/dt=2099-01-01", 10),
        ("prod/dt=20980101", 100),
        ("prod/dt=2001-01-01", 1000),
        ("test/dt=2098-01-01", 10_000),
    ] {
        lake.put_data_file(&format!("s3://lake/t/{folder}/a"), size, at(0));
    }
    let health = Rig::new(lake).await.measure().await.health;
    assert_eq!((health.partitions, health.unregistered_bytes), (1, 110));
}

#[tokio::test]
async fn a_partition_is_emptied_only_if_it_had_data_and_has_no_file_left() {
    for partitions in [4, 100] {
        let mut lake = Lake::empty();
        put_table(&mut lake, "t", &["p"], json!({}));
        for value in 0..partitions {
            let folder = format!("s3://lake/t/p={value}");
            put_partition(&mut lake, &[&value.to_string()], &folder, json!({}));
        }
        (0..3).for_each(|p| lake.put_data_file(&format!("s3://lake/t/p={p}/a"), 1, at(0)));
        let mut rig = Rig::new(lake).await;
        assert_eq!(rig.measure().await.health.emptied_partitions, 0);
        rig.aws.lake().delete_object("s3://lake/t/p=0/a");
        (rig.aws.lake()).set_storage_class("s3://lake/t/p=1/a", StorageClass::Glacier);
        for _ in 0..2 {
            assert_eq!(rig.measure().await.health.emptied_partitions, 1);
        }
        rig.aws.lake().put_data_file("s3://lake/t/p=0/b", 1, at(0));
        assert_eq!(rig.measure().await.health.emptied_partitions, 0);
    }
}
