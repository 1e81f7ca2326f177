//! Which files count, and what is said where they cannot be listed.

use athena_agent_model::Reason;
use athena_agent_sandbox::{AwsFault, Lake, StorageClass};
use serde_json::json;

use crate::rig::{Rig, at, numbers, put_partition, put_table, table};

#[tokio::test]
async fn only_files_that_athena_reads_count_and_the_prefix_is_listed_once() {
    let mut lake = Lake::empty();
    put_table(&mut lake, "t", &["h"], json!({}));
    for hour in ["1", "2"] {
        let statistics = json!({"numRows": "4", "totalSize": "10"});
        put_partition(
            &mut lake,
            &[hour],
            &format!("s3://lake/t/h={hour}"),
            statistics,
        );
    }
    put_partition(&mut lake, &["empty"], "s3://lake/t/h=empty", json!({}));
    let statistics = json!({"numRows": "1", "totalSize": "3", "numFiles": "1"});
    put_partition(&mut lake, &["moved"], "s3://other/old/", statistics);
    lake.put_data_file("s3://lake/t/h=1/a", 10, at(10));
    lake.put_data_file("s3://lake/t/h=2/sub/a", 10, at(9));
    lake.put_data_file("s3://other/old/a", 3, at(3));
    for skipped in [
        "t/h=1/_SUCCESS",
        "t/h=1/.tmp/a",
        "t/h=1/sub_$folder$",
        "t/h=10/a",
        "t/h=3/a",
        "t/a",
        "t_old/h=1/a",
    ] {
        lake.put_data_file(&format!("s3://lake/{skipped}"), 1000, at(999));
    }
    let mut rig = Rig::new(lake).await;
    let measured = rig.measure().await;
    assert_eq!(numbers(&measured), (Some(9), Some(23), Some(10)));
    assert_eq!(measured.metrics.file_count, Some(3));
    assert_eq!(rig.lists(), 2);
}

#[tokio::test]
async fn a_file_counts_for_each_partition_that_holds_it() {
    let mut lake = Lake::empty();
    put_table(&mut lake, "t", &["p"], json!({}));
    for (value, folder) in [("a", "x"), ("b", "x"), ("c", "x/inner")] {
        put_partition(
            &mut lake,
            &[value],
            &format!("s3://lake/t/{folder}"),
            json!({}),
        );
    }
    lake.put_data_file("s3://lake/t/x/a", 1, at(0));
    lake.put_data_file("s3://lake/t/x/inner/a", 10, at(0));
    lake.put_data_file("s3://lake/t/x/z", 100, at(0));
    let mut rig = Rig::new(lake).await;
    rig.aws.set_page_size(1);
    assert_eq!(rig.numbers().await.1, Some(2 * 111 + 10));
}

#[tokio::test]
async fn partitions_elsewhere_share_pages_where_the_folder_above_may_be_listed() {
    let mut lake = Lake::empty();
    put_table(&mut lake, "t", &["p"], json!({}));
    for value in 0..30 {
        let folder = format!("s3://other/old/{value}");
        put_partition(&mut lake, &[&value.to_string()], &folder, json!({}));
        lake.put_data_file(&format!("{folder}/a"), 1, at(value));
    }
    let mut rig = Rig::new(lake).await;
    assert_eq!(rig.numbers().await, (None, Some(30), Some(29)));
    assert_eq!(rig.lists(), 1);
    rig.aws
        .on_call(|call| (call.request["Prefix"] == "old/").then_some(AwsFault::Denied));
    assert_eq!(rig.numbers().await, (None, Some(30), Some(29)));
}

#[tokio::test]
async fn archived_files_count_only_where_the_table_reads_restored_ones() {
    let mut lake = Lake::empty();
    put_table(&mut lake, "plain", &[], json!({}));
    put_table(
        &mut lake,
        "restoring",
        &[],
        json!({"read_restored_glacier_objects": "true"}),
    );
    for name in ["plain", "restoring"] {
        for (size, class) in [
            (1, StorageClass::Standard),
            (10, StorageClass::GlacierRestored),
            (100, StorageClass::Glacier),
        ] {
            let url = format!("s3://lake/{name}/{size}");
            lake.put_data_file(&url, size, at(0));
            lake.set_storage_class(&url, class);
        }
    }
    let all = Rig::new(lake).await.cycle().await;
    assert_eq!(all["plain"].metrics.size_bytes, Some(1));
    assert_eq!(all["restoring"].metrics.size_bytes, Some(11));
}

#[tokio::test]
async fn symlink_and_transactional_tables_get_freshness_alone() {
    let mut lake = Lake::empty();
    for (name, input) in [
        ("links", "SymlinkTextInputFormat"),
        ("acid", "OrcInputFormat"),
    ] {
        let is_acid = (name == "acid").to_string();
        let parameters = json!({"numRows": "7", "totalSize": "10", "transactional": is_acid});
        let mut table = table(name, &[], parameters);
        table["StorageDescriptor"]["InputFormat"] = json!(input);
        lake.put_table("d", table);
        lake.put_data_file(&format!("s3://lake/{name}/a"), 10, at(5));
    }
    let mut rig = Rig::new(lake).await;
    rig.read_footers();
    let all = rig.cycle().await;
    for name in ["links", "acid"] {
        assert_eq!(numbers(&all[name]), (None, None, Some(5)));
        assert_eq!(
            all[name].absences.row_count,
            Some(Reason::UnsupportedFormat)
        );
    }
    assert_eq!(rig.aws.count("GetObject"), 0);
}

#[tokio::test]
async fn a_table_whose_data_is_not_in_its_folder_has_no_numbers() {
    let mut lake = Lake::empty();
    for (name, parameters) in [
        (
            "dynamo",
            json!({"storage_handler": "DynamoDBStorageHandler", "numRows": "0"}),
        ),
        ("jdbc", json!({"spark.sql.sources.provider": "jdbc"})),
        ("paimon", json!({"table_type": "PAIMON"})),
    ] {
        put_table(&mut lake, name, &[], parameters);
    }
    lake.put_table(
        "d",
        json!({"Name": "nowhere", "PartitionKeys": [{"Name": "day"}]}),
    );
    put_table(&mut lake, "t", &["p"], json!({}));
    put_partition(&mut lake, &["1"], "hdfs://cluster/t/p=1", json!({}));
    let all = Rig::new(lake).await.cycle().await;
    assert_eq!(all.len(), 5);
    for (name, measured) in all {
        assert_eq!(numbers(&measured), (None, None, None), "{name}");
        assert_eq!(
            measured.absences.size_bytes,
            Some(Reason::UnsupportedFormat)
        );
    }
}

#[tokio::test]
async fn a_table_with_no_files_has_no_rows_whatever_glue_says() {
    let mut lake = Lake::empty();
    put_table(
        &mut lake,
        "emptied",
        &[],
        json!({"numRows": "7", "totalSize": "10"}),
    );
    put_table(&mut lake, "new", &["p"], json!({}));
    let all = Rig::new(lake).await.cycle().await;
    for name in ["emptied", "new"] {
        assert_eq!(numbers(&all[name]), (Some(0), Some(0), None));
        assert_eq!(all[name].absences.updated_at, Some(Reason::NoData));
    }
}

#[tokio::test]
async fn glues_figures_are_given_only_by_choice() {
    let mut lake = Lake::empty();
    put_table(&mut lake, "t", &["p"], json!({}));
    for value in 1..=5 {
        let partition = json!({
            "Values": [value.to_string()], "CreationTime": at(value).timestamp(),
            "Parameters": {"numRows": "2", "totalSize": "10"},
            "StorageDescriptor": {"Location": format!("s3://lake/t/p={value}")},
        });
        lake.add_partition("d", "t", partition);
    }
    let mut rig = Rig::new(lake).await;
    rig.aws
        .on_call(|call| (call.service == "s3").then_some(AwsFault::Denied));
    let denied = rig.measure().await;
    assert_eq!(numbers(&denied), (None, None, None));
    assert_eq!(denied.absences.row_count, Some(Reason::Denied));
    assert!(denied.problem.unwrap().is_permission_error());

    rig.settings.read_s3 = false;
    rig.settings.calls_per_table = 3;
    rig.aws.set_page_size(1);
    assert_eq!(
        rig.measure().await.absences.row_count,
        Some(Reason::ListingPending)
    );
    for _ in 0..2 {
        assert_eq!(rig.numbers().await, (Some(10), Some(50), Some(5)));
    }
    assert_eq!(rig.lists(), 0);
}

#[tokio::test]
async fn a_bucket_that_is_missing_or_charges_is_told_from_a_dropped_table() {
    let mut lake = Lake::empty();
    for name in ["gone", "paid"] {
        let mut table = table(name, &[], json!({}));
        table["StorageDescriptor"]["Location"] = json!(format!("s3://{name}/t"));
        lake.put_table("d", table);
    }
    put_table(&mut lake, "dropped", &["p"], json!({}));
    lake.set_requester_pays("paid");
    let mut rig = Rig::new(lake).await;
    rig.aws.on_call(|call| {
        let (status, code) = match call.operation.as_str() {
            "GetPartitions" => (400, "EntityNotFoundException"),
            _ if call.request["Bucket"] == "gone" => (404, "NoSuchBucket"),
            _ => return None,
        };
        Some(AwsFault::Error { status, code })
    });
    let all = rig.cycle().await;
    assert_eq!(
        ["gone", "paid", "dropped"].map(|name| all[name].absences.size_bytes.unwrap()),
        [
            Reason::MissingLocation,
            Reason::RequesterPays,
            Reason::Unavailable
        ]
    );
}
