//! When Glue's statistics are believed.

use athena_agent_model::Reason;
use athena_agent_sandbox::Lake;
use serde_json::{Value, json};

use crate::rig::{Rig, at, numbers, put_partition, put_table};

#[tokio::test]
async fn a_row_count_stands_only_where_the_files_bear_it_out() {
    let spark = json!({
        "numRows": "-1", "spark.sql.statistics.numRows": "8", "spark.sql.statistics.totalSize": "10",
    });
    let disowned = json!({"numRows": "7", "totalSize": "10", "COLUMN_STATS_ACCURATE": "false"});
    let cases = [
        (
            "current",
            json!({"numRows": "7", "totalSize": "10", "numFiles": "1"}),
            Some(7),
        ),
        ("spark", spark, Some(8)),
        ("disowned", disowned, None),
        (
            "grown",
            json!({"numRows": "7", "totalSize": "9", "numFiles": "1"}),
            None,
        ),
        (
            "merged",
            json!({"numRows": "7", "totalSize": "10", "numFiles": "2"}),
            None,
        ),
        ("no_size", json!({"numRows": "7", "numFiles": "1"}), None),
        ("bare", json!({"numRows": "7"}), None),
        (
            "false_zero",
            json!({"numRows": "0", "totalSize": "10"}),
            None,
        ),
        (
            "crawled",
            json!({"recordCount": "7", "sizeKey": "10"}),
            None,
        ),
    ];
    let mut lake = Lake::empty();
    for (name, parameters, _) in &cases {
        put_table(&mut lake, name, &[], parameters.clone());
        lake.put_data_file(&format!("s3://lake/{name}/a"), 10, at(5));
    }
    let all = Rig::new(lake).await.cycle().await;
    for (name, _, rows) in cases {
        assert_eq!(numbers(&all[name]), (rows, Some(10), Some(5)), "{name}");
        let reason = rows.is_none().then_some(Reason::FootersOff);
        assert_eq!(all[name].absences.row_count, reason);
    }
}

fn statistics(rows: u64) -> Value {
    json!({"numRows": rows.to_string(), "totalSize": "10", "numFiles": "1"})
}

/// The statistics are those of the table if it has no partitions, and else those of its first.
async fn outdated_statistics_stay_so(partitions: u64) {
    let mut lake = Lake::empty();
    let analyze = |lake: &mut Lake, rows| match partitions {
        0 => put_table(lake, "t", &[], statistics(rows)),
        _ => put_partition(lake, &["0"], "s3://lake/t/p=0", statistics(rows)),
    };
    put_table(&mut lake, "t", &["p"], json!({}));
    analyze(&mut lake, 7);
    for value in 1..partitions {
        let folder = format!("s3://lake/t/p={value}");
        put_partition(&mut lake, &[&value.to_string()], &folder, json!({}));
    }
    let file = "s3://lake/t/p=0/a";
    lake.put_data_file(file, 10, at(1));
    let mut rig = Rig::new(lake).await;
    assert_eq!(rig.numbers().await.0, Some(7));
    rig.aws.lake().put_data_file(file, 10, at(2));
    assert_eq!(rig.numbers().await.0, None);
    rig.aws.lake().put_data_file(file, 10, at(1));
    assert_eq!(rig.numbers().await.0, None);
    analyze(&mut rig.aws.lake(), 8);
    assert_eq!(rig.numbers().await.0, Some(8));
}

#[tokio::test]
async fn a_tables_statistics_fall_when_its_files_change_without_them() {
    outdated_statistics_stay_so(0).await;
}

#[tokio::test]
async fn a_partitions_statistics_fall_when_its_files_change_without_them() {
    outdated_statistics_stay_so(3).await;
    outdated_statistics_stay_so(100).await;
}

#[tokio::test]
async fn a_partitioned_table_needs_a_count_for_every_partition_or_for_itself() {
    let mut lake = Lake::empty();
    put_table(&mut lake, "t", &["p"], json!({}));
    put_partition(&mut lake, &["1"], "s3://lake/t/p=1", statistics(7));
    put_partition(&mut lake, &["2"], "s3://lake/t/p=2", json!({}));
    lake.put_data_file("s3://lake/t/p=1/a", 10, at(1));
    lake.put_data_file("s3://lake/t/p=2/a", 10, at(1));
    let mut rig = Rig::new(lake).await;
    assert_eq!(rig.numbers().await.0, None);
    let whole = json!({"numRows": "12", "totalSize": "20", "numFiles": "2"});
    put_table(&mut rig.aws.lake(), "t", &["p"], whole);
    assert_eq!(rig.numbers().await.0, Some(12));
}

#[tokio::test]
async fn at_first_sight_statistics_must_be_no_older_than_the_files() {
    let mut lake = Lake::empty();
    let cases = [("current", 100, Some(7)), ("rewritten", 200, None)];
    for (name, written_at, _) in cases {
        put_table(&mut lake, name, &[], statistics(7));
        lake.put_data_file(&format!("s3://lake/{name}/a"), 10, at(written_at));

        let partitioned = format!("{name}_partition");
        let folder = format!("s3://lake/{partitioned}/p=0");
        put_table(&mut lake, &partitioned, &["p"], json!({}));
        let partition = json!({
            "Values": ["0"], "CreationTime": at(100).timestamp(), "Parameters": statistics(7),
            "StorageDescriptor": {"Location": folder},
        });
        lake.add_partition("d", &partitioned, partition);
        lake.put_data_file(&format!("{folder}/a"), 10, at(written_at));
    }
    let mut rig = Rig::new(lake).await;
    for _ in 0..2 {
        let all = rig.cycle().await;
        for (name, _, rows) in cases {
            assert_eq!(all[name].metrics.row_count, rows, "{name}");
            assert_eq!(all[&format!("{name}_partition")].metrics.row_count, rows);
        }
    }

    // Statistics that are seen to change need no time.
    put_table(&mut rig.aws.lake(), "rewritten", &[], statistics(8));
    assert_eq!(rig.cycle().await["rewritten"].metrics.row_count, Some(8));
}
