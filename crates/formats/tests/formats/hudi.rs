//! A Hudi table's last write, among its compactions and clusterings.

use athena_agent_formats::hudi::{LastWrite, last_write};
use athena_agent_model::Reason;
use serde_json::json;

use crate::lake::{Lake, cached};

/// Each file's time is its place in `names`, from `first` on. `NAME:OPERATION` gives it content.
fn read(first: i64, names: &[&str], previous: Option<&LastWrite>) -> Option<LastWrite> {
    let mut lake = Lake::default();
    for (time, name) in (first..).zip(names) {
        let (name, operation) = name.split_once(':').unwrap_or((name, "UNKNOWN"));
        let body = json!({"operationType": operation}).to_string();
        lake.objects
            .insert(format!("s3://lake/t/.hoodie/{name}"), (body.into(), time));
    }
    cached(&last_write(&lake, "s3://lake/t/", previous).unwrap().ok())
}

fn seconds(write: Option<LastWrite>) -> Option<i64> {
    Some(write?.at.timestamp())
}

#[test]
fn only_a_completed_write_dates_the_table() {
    for (names, time) in [
        (
            &["1.commit", "2.commit", "3.commit.requested", "3.inflight"][..],
            Some(2),
        ),
        (&["1.deltacommit", "2.commit"], Some(1)),
        (&["2.compaction.requested", "2.commit"], None),
        (
            &[
                "1.deltacommit",
                "2.logcompaction.requested",
                "2.deltacommit",
            ],
            Some(1),
        ),
        (&["1.commit", "2.replacecommit:CLUSTER"], Some(1)),
        (&["1.commit", "2.replacecommit:INSERT_OVERWRITE"], Some(2)),
        (&["1.commit", "2.replacecommit"], None),
        (
            &[
                "timeline/1_2.commit",
                "timeline/3.clustering.requested",
                "timeline/3_4.replacecommit",
            ],
            Some(1),
        ),
        (
            &["timeline/1_2.commit", "timeline/3_4.replacecommit"],
            Some(2),
        ),
    ] {
        assert_eq!(seconds(read(1, names, None)), time, "{names:?}");
    }
}

#[test]
fn a_known_write_outlives_archiving_unless_a_commit_was_missed() {
    let known = read(1, &["1.commit", "2.replacecommit:CLUSTER"], None);
    // The first is not opened again, or its operation would be unknown.
    let archived = ["2.replacecommit", "3.replacecommit:CLUSTER"];
    assert_eq!(seconds(read(2, &archived, known.as_ref())), Some(1));
    assert_eq!(
        seconds(read(2, &["2.replacecommit", "3.commit"], known.as_ref())),
        Some(3)
    );
    assert_eq!(
        seconds(read(4, &["4.replacecommit:CLUSTER"], known.as_ref())),
        None
    );
}

#[test]
fn a_table_without_commits_is_told_from_a_missing_one() {
    let mut lake = Lake::default();
    assert_eq!(
        last_write(&lake, "s3://lake/t", None).unwrap(),
        Err(Reason::MissingLocation)
    );
    lake.put("s3://lake/t/.hoodie/hoodie.properties", "");
    assert_eq!(
        last_write(&lake, "s3://lake/t", None).unwrap(),
        Err(Reason::NoData)
    );
}
