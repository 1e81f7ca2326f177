//! What is kept from one cycle to the next.

use athena_agent_model::Reason;
use athena_agent_sandbox::{Answer, AwsFault};
use serde_json::json;

use crate::rig::*;

#[tokio::test]
async fn no_secret_property_is_kept() {
    let properties =
        json!({"fs.s3a.secret.key": "hunter2", "url": "https://me:hunter2@host", "team": "growth"});
    let iceberg = Rig::new(iceberg()).await;
    iceberg.edit(&iceberg.metadata_location(), |metadata| {
        metadata["properties"] = properties.clone();
        metadata["location"] = json!("s3://me:hunter2@lake/d/t");
    });
    let delta = Rig::new(delta()).await;
    delta.edit(&commit_url(0), |action| {
        if let Some(metadata) = action.get_mut("metaData") {
            metadata["configuration"] = properties.clone();
        }
    });
    for mut rig in [iceberg, delta] {
        rig.cycle().await;
        let stored = json!([rig.metadata]).to_string();
        assert!(
            stored.contains("growth") && !stored.contains("hunter2"),
            "{stored}"
        );
    }
}

#[tokio::test]
async fn freshness_outlives_expiry_and_a_spell_of_denial() {
    let mut rig = Rig::new(iceberg()).await;
    rig.cycle().await;
    rig.aws.lake().append_iceberg("d", "t", 0, 1, at(2));
    rig.edit(&rig.metadata_location(), |metadata| {
        metadata["snapshots"].as_array_mut().unwrap().remove(0);
        metadata["snapshots"][0]["summary"]["operation"] = json!("replace");
    });
    rig.aws
        .on_call(|call| (call.service == "s3").then_some(AwsFault::Denied));
    assert_eq!(rig.cycle().await.metrics.updated_at, None);
    rig.aws.on_call(|_| None);
    assert_eq!(rig.cycle().await.metrics.updated_at, Some(at(1)));

    rig.metadata = None;
    rig.cache = None;
    assert_eq!(
        reasons(&rig.cycle().await),
        [None, None, Some(Reason::HistoryExpired)]
    );
}

fn one_row(columns: &[&str], cells: &[&str]) -> Answer {
    Answer::Rows {
        columns: columns
            .iter()
            .map(|kind| ("c".into(), (*kind).into()))
            .collect(),
        rows: vec![cells.iter().map(|cell| Some((*cell).into())).collect()],
        scanned: 0,
    }
}

#[tokio::test]
async fn a_scan_keeps_freshness_unless_a_commit_was_missed() {
    const COLUMNS: [&str; 9] = [
        "bigint",
        "bigint",
        "timestamp with time zone",
        "varchar",
        "boolean",
        "bigint",
        "bigint",
        "varchar",
        "bigint",
    ];
    let mut rig = Rig::new(iceberg()).await;
    rig.settings.read_s3 = false;
    rig.settings.iceberg_metrics_scan = true;
    for (id, parent, operation, time) in [
        ("2", "1", "append", Some(at(2))),
        ("3", "2", "replace", Some(at(2))),
        ("5", "4", "replace", None),
    ] {
        rig.aws.lake().append_iceberg("d", "t", 0, 1, at(9));
        rig.aws.answer_with(move |sql| {
            let at = format!("1970-01-01 00:00:0{id}.000 UTC");
            match sql.contains("$snapshots") {
                true => one_row(
                    &COLUMNS,
                    &[id, parent, &at, operation, "true", "30", "0", "main", "1"],
                ),
                false => one_row(&["bigint"; 3], &["900", "30", "4"]),
            }
        });
        let metrics = rig.cycle().await.metrics;
        assert_eq!(
            (metrics.row_count, metrics.file_count, metrics.updated_at),
            (Some(30), Some(4), time)
        );
    }
}

#[tokio::test]
async fn a_delta_log_is_probed_and_outlives_the_loss_of_the_reader_state() {
    let mut rig = Rig::new(delta()).await;
    rig.cycle().await;
    assert_eq!(rig.cycle().await.metrics.row_count, Some(5));
    assert_eq!(
        (rig.aws.count("GetObject"), rig.aws.count("ListObjectsV2")),
        (2, 0)
    );

    rig.aws.lake().append_delta("d", "t", 2, 20, at(2));
    assert_eq!(rig.cycle().await.metrics.row_count, Some(7));
    assert_eq!(
        (rig.aws.count("GetObject"), rig.aws.count("ListObjectsV2")),
        (4, 0)
    );

    rig.state = Default::default();
    rig.aws.lake().append_delta("d", "t", 1, 10, at(3));
    assert_eq!(rig.cycle().await.metrics.row_count, Some(8));
}
