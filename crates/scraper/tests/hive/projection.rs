//! Projected tables have the files in the folders that Athena would generate, and no others.

use athena_agent_model::Reason;
use athena_agent_sandbox::Lake;
use chrono::{TimeDelta, Utc};
use serde_json::{Value, json};

use crate::rig::{Rig, at, numbers, put_table};

/// A table with the one key `p`. `properties` are that key's, and `template` follows its location.
fn projected(properties: Value, template: Option<&str>) -> Lake {
    let mut parameters = json!({"projection.enabled": "true"});
    for (name, value) in properties.as_object().unwrap() {
        parameters[format!("projection.p.{name}")] = value.clone();
    }
    if let Some(template) = template {
        parameters["storage.location.template"] = json!(format!("s3://lake/t/{template}"));
    }
    let mut lake = Lake::empty();
    put_table(&mut lake, "t", &["p"], parameters);
    lake
}

/// Gives each folder a file whose size is a bit of its own, so that the sum says which were read.
async fn reads_only(mut lake: Lake, read: &[&str], skipped: &[&str]) {
    for (bit, folder) in read.iter().chain(skipped).enumerate() {
        lake.put_data_file(&format!("s3://lake/t/{folder}/a"), 1 << bit, at(bit as i64));
    }
    let expected = (
        None,
        Some((1 << read.len()) - 1),
        Some(read.len() as i64 - 1),
    );
    assert_eq!(Rig::new(lake).await.numbers().await, expected, "{read:?}");
}

#[tokio::test]
async fn integers_follow_their_range_step_and_digits() {
    let plain = json!({"type": "integer", "range": "-5, 10", "interval": "5"});
    let skipped = ["p=4", "p=05", "p=15", "p=-0", "q=5"];
    reads_only(projected(plain, None), &["p=-5", "p=0", "p=10"], &skipped).await;
    let padded = json!({"type": "INTEGER", "range": "1,1000", "digits": "3"});
    let lake = projected(padded, Some("v${p}"));
    reads_only(lake, &["v007", "v1000"], &["v7", "v0007", "v000"]).await;
}

#[tokio::test]
async fn a_blank_is_a_part_of_an_enums_value() {
    let lake = projected(
        json!({"type": "enum", "values": "north, south,a:b,n"}),
        None,
    );
    let read = ["p=north", "p= south", "p=a%3Ab", "p=n"];
    reads_only(lake, &read, &["p=south", "p=a:b", "p=North"]).await;
}

#[tokio::test]
async fn dates_follow_their_step() {
    let dates = |format, range, interval, unit| {
        let properties = json!({
            "type": "date", "format": format, "range": range, "interval": interval, "interval.unit": unit,
        });
        projected(properties, Some("${p}"))
    };
    let lake = dates("yyyy-MM-dd-HH", "2026-01-01-06,2026-01-09-06", "1", "DAYS");
    let skipped = ["2026-01-02-07", "2025-12-31-06", "2026-01-10-06"];
    reads_only(lake, &["2026-01-01-06", "2026-01-09-06"], &skipped).await;
    let lake = dates("yyyy/M/d", "2025/1/15,2025/12/31", "3", "months");
    let skipped = ["2025/2/15", "2025/4/16", "2025/04/15"];
    reads_only(lake, &["2025/1/15", "2025/10/15"], &skipped).await;
    // Steps of 36 hours fall on the 1st, 2nd, 4th and 5th.
    let lake = dates("yyyyMMdd", "20260101,20260131", "36", "HOURS");
    reads_only(lake, &["20260102", "20260104"], &["20260103", "20260106"]).await;
}

#[tokio::test]
async fn values_are_escaped_only_without_a_template() {
    let hours = json!({
        "type": "date", "format": "yyyy/MM/dd'T'HH:00", "range": "2026/01/01T00:00,NOW",
        "interval.unit": "HOURS",
    });
    let escaped = ["p=2026%2F01%2F02T03%3A00"];
    let raw = ["p=2026/01/02T03:00"];
    reads_only(projected(hours.clone(), None), &escaped, &raw).await;
    reads_only(projected(hours, Some("p=${p}")), &raw, &escaped).await;
}

#[tokio::test]
async fn a_range_can_move_with_the_clock() {
    let days = json!({"type": "date", "format": "yyyy-MM-dd", "range": "NOW - 2 WEEKS,NOW+5DAYS"});
    let folder = |days| {
        (Utc::now() + TimeDelta::days(days))
            .format("p=%F")
            .to_string()
    };
    let read = [-12, 0, 4].map(folder);
    let skipped = [-16, 7].map(folder);
    let lake = projected(days, None);
    reads_only(
        lake,
        &read.each_ref().map(|f| &**f),
        &skipped.each_ref().map(|f| &**f),
    )
    .await;
}

#[tokio::test]
async fn an_injected_value_is_any_name_but_a_temporary_one() {
    let lake = projected(json!({"type": "injected"}), Some("${p}"));
    reads_only(lake, &["a", "b/c"], &["_temporary/0", "a/_temporary"]).await;
}

#[tokio::test]
async fn a_projection_that_cannot_be_applied_gives_no_number_and_names_its_property() {
    for (properties, template, named) in [
        (
            json!({"type": "date", "format": "YYYY-ww", "range": "2020-01,NOW"}),
            None,
            "projection.p",
        ),
        (
            json!({"type": "integer", "range": "1,9", "interval": "0"}),
            None,
            "projection.p",
        ),
        (json!({"type": "injected"}), Some("fixed"), "${p}"),
    ] {
        let measured = Rig::new(projected(properties, template))
            .await
            .measure()
            .await;
        assert_eq!(numbers(&measured), (None, None, None));
        assert_eq!(
            measured.absences.size_bytes,
            Some(Reason::UnclearProjection)
        );
        assert!(measured.detail.unwrap().contains(named));
    }
}
