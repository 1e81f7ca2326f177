//! Row counts from the footers of Parquet and ORC files.

use athena_agent_model::Reason;
use athena_agent_sandbox::{AwsFault, Lake, StorageClass, orc_file, parquet_file};
use serde_json::json;

use crate::rig::{Rig, at, put_table};

/// The table `t` of so many files, `0` and up, of 10 rows each.
async fn with_files(files: usize) -> Rig {
    let mut lake = Lake::empty();
    put_table(&mut lake, "t", &[], json!({}));
    for file in 0..files {
        lake.put_object(&format!("s3://lake/t/{file}"), parquet_file(10), at(0));
    }
    let mut rig = Rig::new(lake).await;
    rig.read_footers();
    rig
}

async fn rows_and_reads(rig: &mut Rig) -> (Option<u64>, u64) {
    (rig.numbers().await.0, rig.aws.count("GetObject"))
}

#[tokio::test]
async fn each_file_is_read_once_for_each_etag_and_forgotten_when_deleted() {
    let mut rig = with_files(20).await;
    rig.aws.set_page_size(7);
    rig.aws.lake().put_data_file("s3://lake/t/empty", 0, at(0));
    assert_eq!(rows_and_reads(&mut rig).await, (Some(200), 20));
    assert_eq!(rows_and_reads(&mut rig).await, (Some(200), 0));
    {
        let mut lake = rig.aws.lake();
        lake.put_object("s3://lake/t/3", parquet_file(11), at(0));
        lake.put_object("s3://lake/t/35", parquet_file(100), at(0));
        for deleted in ["0", "15", "9"] {
            lake.delete_object(&format!("s3://lake/t/{deleted}"));
        }
    }
    assert_eq!(rows_and_reads(&mut rig).await, (Some(271), 2));
    assert_eq!(rig.state.entries(), 18);

    rig.settings.read_footers.clear();
    assert_eq!(rows_and_reads(&mut rig).await, (None, 0));
    assert_eq!(rig.state.entries(), 0);
}

#[tokio::test]
async fn a_first_pass_is_spread_over_cycles_and_shows_its_progress() {
    let mut rig = with_files(25).await;
    rig.settings.footers_per_table = 10;
    for read in [10, 20] {
        let measured = rig.measure().await;
        assert_eq!(measured.absences.row_count, Some(Reason::FootersPending));
        assert_eq!(measured.metrics.file_count, Some(25));
        let progress = format!("the footers of {read} of 25 files are read");
        assert_eq!(measured.detail, Some(progress));
        rig.caches.clear();
    }
    assert_eq!(rows_and_reads(&mut rig).await, (Some(250), 5));
}

#[tokio::test]
async fn the_format_is_that_of_the_partition_or_else_of_the_table() {
    let mut lake = Lake::empty();
    put_table(&mut lake, "t", &["p"], json!({}));
    let add = |lake: &mut Lake, value: &str, serde: Option<&str>, body| {
        let folder = format!("s3://lake/t/p={value}");
        lake.put_object(&format!("{folder}/a.csv"), body, at(0));
        let storage = json!({"Location": folder, "SerdeInfo": {"SerializationLibrary": serde}});
        lake.add_partition(
            "d",
            "t",
            json!({"Values": [value], "StorageDescriptor": storage}),
        );
    };
    add(&mut lake, "1", None, parquet_file(1));
    add(
        &mut lake,
        "2",
        Some("org.apache.hadoop.hive.ql.io.orc.OrcSerde"),
        orc_file(20),
    );
    lake.put_object("s3://lake/t/p=unregistered/a", parquet_file(300), at(0));
    lake.put_object("s3://lake/t/p=1/_hidden", parquet_file(4000), at(0));
    let mut rig = Rig::new(lake).await;
    rig.read_footers();
    assert_eq!(rows_and_reads(&mut rig).await, (Some(21), 2));

    add(
        &mut rig.aws.lake(),
        "3",
        Some("org.openx.data.jsonserde.JsonSerDe"),
        "{}".into(),
    );
    assert_eq!(
        rig.measure().await.absences.row_count,
        Some(Reason::UncountedFormat)
    );
    assert_eq!(rig.aws.count("GetObject"), 0);
}

#[tokio::test]
async fn a_damaged_file_is_named_and_not_read_again_until_it_changes() {
    let mut rig = with_files(2).await;
    let damaged = "s3://lake/t/damaged";
    rig.aws
        .lake()
        .put_object(damaged, "a,b\n1,2\n3,4\n".into(), at(0));
    for reads in [3, 0] {
        let measured = rig.measure().await;
        assert_eq!(measured.absences.row_count, Some(Reason::UnreadableFile));
        assert!(measured.detail.unwrap().starts_with(damaged));
        assert!(measured.problem.is_none() && measured.metrics.size_bytes.is_some());
        assert_eq!(rig.aws.count("GetObject"), reads);
    }
    rig.aws.lake().put_object(damaged, parquet_file(1), at(0));
    assert_eq!(rows_and_reads(&mut rig).await, (Some(21), 1));
}

#[tokio::test]
async fn an_archived_file_is_named_and_counts_once_it_is_back() {
    let mut rig = with_files(2).await;
    let archived = "s3://lake/t/1";
    (rig.aws.lake()).set_storage_class(archived, StorageClass::IntelligentTieringArchive);
    let measured = rig.measure().await;
    assert_eq!(measured.absences.row_count, Some(Reason::UnreadableFile));
    assert!(measured.detail.unwrap().starts_with(archived));
    (rig.aws.lake()).set_storage_class(archived, StorageClass::Standard);
    assert_eq!(rig.numbers().await.0, Some(20));
}

#[tokio::test]
async fn a_file_that_changes_under_the_read_is_named_and_read_next_time() {
    let mut rig = with_files(2).await;
    let changed = AwsFault::Error {
        status: 412,
        code: "PreconditionFailed",
    };
    rig.aws
        .on_call(move |call| (call.request["Key"] == "t/1").then_some(changed));
    let measured = rig.measure().await;
    assert_eq!(measured.metrics.row_count, None);
    assert_eq!(
        measured.detail.unwrap(),
        "s3://lake/t/1 changed while it was read"
    );
    rig.aws.on_call(|_| None);
    assert_eq!(rows_and_reads(&mut rig).await, (Some(20), 1));
}

#[tokio::test]
async fn a_denial_ends_the_reading_and_names_no_file() {
    let mut rig = with_files(100).await;
    rig.aws
        .on_call(|call| (call.operation == "GetObject").then_some(AwsFault::Denied));
    let measured = rig.measure().await;
    assert_eq!(measured.absences.row_count, Some(Reason::Denied));
    assert_eq!(measured.metrics.file_count, Some(100));
    assert!(!measured.problem.unwrap().to_string().contains("lake/t/"));
    assert!(rig.aws.count("GetObject") <= 2 * rig.settings.concurrency as u64);
}
