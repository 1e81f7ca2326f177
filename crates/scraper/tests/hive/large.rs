//! Tables whose listing takes many calls. Small pages stand in for many files.

use std::time::Duration;

use athena_agent_model::{Reason, Time};
use athena_agent_sandbox::{AwsFault, Lake};
use chrono::{DurationRound, TimeDelta, Utc};
use serde_json::{Value, json};

use crate::rig::{Numbers, Rig, at, numbers, put_partition, put_table};

const PAGE: usize = 50;

async fn with_small_pages(lake: Lake) -> Rig {
    let mut rig = Rig::new(lake).await;
    rig.aws.set_page_size(PAGE);
    rig.settings.calls_per_table = 80;
    rig
}

/// Adds so many pages of old files of one byte.
fn fill(lake: &mut Lake, folder: &str, pages: usize) {
    for file in 0..pages * PAGE {
        lake.put_data_file(&format!("s3://lake/t/{folder}/old{file:05}"), 1, at(-9999));
    }
}

/// Registers a folder by the values in its names, and gives it a file of one byte.
fn add(lake: &mut Lake, folder: &str, written: i64) {
    let names = folder.split('/');
    let values: Vec<_> = names.map(|name| name.rsplit('=').next().unwrap()).collect();
    put_partition(lake, &values, &format!("s3://lake/t/{folder}"), json!({}));
    lake.put_data_file(&format!("s3://lake/t/{folder}/part"), 1, at(written));
}

/// A table with these folders and times. The first folder is too large for a first cycle.
fn with_folders(keys: &[&str], parameters: Value, folders: &[(&str, i64)]) -> Lake {
    let mut lake = Lake::empty();
    put_table(&mut lake, "t", keys, parameters);
    fill(&mut lake, folders[0].0, 45);
    for (folder, written) in folders {
        add(&mut lake, folder, *written);
    }
    lake
}

async fn first_freshness(lake: Lake) -> Option<i64> {
    let measured = with_small_pages(lake).await.measure().await;
    assert_eq!(measured.absences.size_bytes, Some(Reason::ListingPending));
    numbers(&measured).2
}

/// The first numbers that have a size.
async fn until_listed(rig: &mut Rig) -> Numbers {
    for _ in 0..4 {
        if let found @ (_, Some(_), _) = rig.numbers().await {
            return found;
        }
    }
    panic!("no size after four cycles");
}

fn hours_ago(hours: i64) -> Time {
    Utc::now().duration_trunc(TimeDelta::hours(1)).unwrap() - TimeDelta::hours(hours)
}

/// `path` is the chrono format of an hourly partition's folder.
async fn an_hourly_table_is_listed_once_and_then_searched(
    path: &str,
    keys: &[&str],
    parameters: Value,
) {
    let folder = |hours| hours_ago(hours).format(path).to_string();
    let mut lake = Lake::empty();
    put_table(&mut lake, "t", keys, parameters);
    (2..=100).for_each(|hours| add(&mut lake, &folder(hours), -hours));
    fill(&mut lake, &folder(100), 60);
    // From a writer whose clock has gone wrong.
    (1..=3).for_each(|hours| add(&mut lake, &folder(-30_000 - hours), -5000));
    let mut rig = with_small_pages(lake).await;
    assert_eq!(rig.numbers().await, (None, None, Some(-2)));
    let size = Some(102 + 60 * PAGE as u64);
    assert_eq!(until_listed(&mut rig).await, (None, size, Some(-2)));

    assert_eq!(rig.numbers().await, (None, size, Some(-2)));

    add(&mut rig.aws.lake(), &folder(1), 100);
    let measured = rig.measure().await;
    assert_eq!(numbers(&measured), (None, None, Some(100)));
    assert_eq!(measured.metrics.file_count, None);
    assert_eq!(measured.absences.size_bytes, Some(Reason::ListingPending));
    assert_eq!(measured.absences.row_count, Some(Reason::FootersOff));
    assert!(measured.detail.unwrap().ends_with("found 3102 bytes"));
    assert!(rig.lists() <= 25, "{:?}", rig.aws.calls());

    let late = format!("s3://lake/t/{}/late", folder(50));
    rig.aws.lake().put_data_file(&late, 1, at(200));
    rig.settings.survey_interval = Duration::ZERO;
    rig.settings.calls_per_table = 500;
    assert_eq!(
        rig.numbers().await,
        (None, size.map(|size| size + 2), Some(200))
    );
}

#[tokio::test]
async fn unpadded_levels_are_ordered_as_numbers() {
    let path = "y=%Y/m=%-m/d=%-d/h=%-H";
    an_hourly_table_is_listed_once_and_then_searched(path, &["y", "m", "d", "h"], json!({})).await;
}

#[tokio::test]
async fn bare_levels_take_their_keys_from_the_table() {
    let keys = ["year", "month", "day", "hour"];
    an_hourly_table_is_listed_once_and_then_searched("%Y/%m/%d/%H", &keys, json!({})).await;
}

#[tokio::test]
async fn one_level_can_hold_several_pages_of_hours() {
    let path = "region=eu/dt=%Y-%m-%d-%H";
    an_hourly_table_is_listed_once_and_then_searched(path, &["region", "dt"], json!({})).await;
}

#[tokio::test]
async fn a_projected_table_is_searched_by_its_template() {
    let projection = json!({
        "projection.enabled": "true", "storage.location.template": "s3://lake/t/${at}/",
        "projection.at.type": "date", "projection.at.format": "yyyy/MM/dd/HH",
        "projection.at.range": "2001/01/01/00,NOW+10YEARS",
    });
    an_hourly_table_is_listed_once_and_then_searched("%Y/%m/%d/%H", &["at"], projection).await;
}

#[tokio::test]
async fn data_that_goes_between_listings_never_leaves_the_old_size() {
    let days = [1, 2, 3, 4, 5].map(|day| (format!("dt=2020-01-0{day}"), day));
    let days: Vec<_> = days.iter().map(|(path, at)| (&**path, *at)).collect();
    // A second file keeps the newest partition there.
    let extra = "s3://lake/t/dt=2020-01-05/extra";
    for gone in ["s3://lake/t/dt=2020-01-02/part", extra] {
        for calls_per_table in [500, 40] {
            let mut lake = with_folders(&["dt"], json!({}), &days);
            fill(&mut lake, days[0].0, 60);
            lake.put_data_file(extra, 1, at(0));
            let mut rig = with_small_pages(lake).await;
            rig.settings.calls_per_table = calls_per_table;
            let size = 60 * PAGE as u64 + 6;
            assert_eq!(until_listed(&mut rig).await, (None, Some(size), Some(5)));
            if calls_per_table == 500 {
                assert_eq!(rig.numbers().await, (None, Some(size), Some(5)));
                assert!(rig.lists() <= 5, "{:?}", rig.aws.calls());
            }

            rig.aws.lake().delete_object(gone);
            let after = until_listed(&mut rig).await;
            assert_eq!(after, (None, Some(size - 1), Some(5)), "{gone}");
        }
    }
}

#[tokio::test]
async fn a_first_partition_that_is_dropped_among_many_starts_a_listing() {
    for (is_only_unregistered, is_state_lost) in [(true, false), (false, false), (false, true)] {
        let mut lake = Lake::empty();
        let keys = ["year", "month", "day"];
        put_table(&mut lake, "t", &keys, json!({}));
        let days = itertools::iproduct!(2019..=2020, 10..=12, 10..=19);
        let folders = days.map(|(year, month, day)| format!("year={year}/month={month}/day={day}"));
        let folders: Vec<_> = folders.collect();
        folders.iter().for_each(|folder| add(&mut lake, folder, 0));
        fill(&mut lake, &folders[1], 60);
        let mut rig = with_small_pages(lake).await;
        rig.settings.calls_per_table = 500;
        let size = 60 + 60 * PAGE as u64;
        for _ in 0..2 {
            assert_eq!(rig.numbers().await, (None, Some(size), Some(0)));
        }
        assert!(rig.lists() <= 10, "{:?}", rig.aws.calls());
        let holds_value = |cache: &Vec<u8>| String::from_utf8_lossy(cache).contains("year=2019");
        assert!(!rig.caches.values().any(holds_value));

        if is_state_lost {
            rig.state = Default::default();
        }
        if is_only_unregistered {
            let mut lake = rig.aws.lake();
            lake.drop_table("d", "t");
            put_table(&mut lake, "t", &keys, json!({}));
            folders[1..]
                .iter()
                .for_each(|folder| add(&mut lake, folder, 0));
        } else {
            let first = format!("s3://lake/t/{}/part", folders[0]);
            rig.aws.lake().delete_object(&first);
        }
        assert_eq!(rig.numbers().await, (None, Some(size - 1), Some(0)));
    }
}

#[tokio::test]
async fn a_level_is_searched_under_every_name_unless_all_are_times() {
    let folders = [
        ("tenant=20200101/dt=2020-01-01", 0),
        ("tenant=20200101/dt=2020-01-02", 1),
        ("tenant=20200101/dt=2020-01-03", 2),
        ("tenant=20200101/dt=2020-01-04", 3),
        ("tenant=a/dt=2020-01-05", 9),
    ];
    let lake = with_folders(&["tenant", "dt"], json!({}), &folders);
    assert_eq!(first_freshness(lake).await, Some(9));
}

#[tokio::test]
async fn an_id_below_a_date_is_not_taken_for_a_time() {
    let mut folders = vec![("dt=2020-01-01/terminal_id=1".to_owned(), 0)];
    for (day, id) in itertools::iproduct!(2..=4, 1..=5) {
        folders.push((format!("dt=2020-01-0{day}/terminal_id={id}"), 10 * day - id));
    }
    let folders: Vec<_> = folders.iter().map(|(path, at)| (&**path, *at)).collect();
    let lake = with_folders(&["dt", "terminal_id"], json!({}), &folders);
    assert_eq!(first_freshness(lake).await, Some(39));
}

#[tokio::test]
async fn fixed_folders_are_passed_through_and_their_siblings_left_alone() {
    let projection = json!({
        "projection.enabled": "true",
        "storage.location.template": "s3://lake/t/${account}/CloudTrail/${day}",
        "projection.account.type": "enum", "projection.account.values": "202001010101,202001010102",
        "projection.day.type": "date", "projection.day.format": "yyyy/MM/dd",
        "projection.day.range": "2020/01/01,NOW",
    });
    let folders = [
        ("202001010102/CloudTrail/2020/01/01", 0),
        ("202001010102/CloudTrail/2020/01/02", 1),
        ("202001010102/CloudTrail/2020/01/03", 2),
        ("202001010102/CloudTrail/2020/01/04", 3),
        ("202001010101/CloudTrail/2020/01/05", 9),
        ("202001010101/CloudTrail-Digest/2020/01/06", 99),
    ];
    let lake = with_folders(&["account", "day"], projection, &folders);
    assert_eq!(first_freshness(lake).await, Some(9));
}

#[tokio::test]
async fn null_folders_are_listed_too_even_where_glue_refuses_a_filter() {
    let years: Vec<_> = (1950..2020).map(|year| format!("year={year}")).collect();
    let mut folders: Vec<_> = years.iter().map(|year| (&**year, 0)).collect();
    folders.extend([("year=null", 5), ("year=__HIVE_DEFAULT_PARTITION__", 9)]);
    let mut lake = with_folders(&["year"], json!({}), &folders);
    lake.put_data_file("s3://lake/t/year=2020/unregistered", 1, at(99));
    let mut rig = with_small_pages(lake).await;
    let refusal = AwsFault::Error {
        status: 400,
        code: "InvalidStateException",
    };
    rig.aws
        .on_call(move |call| call.request["Expression"].is_string().then_some(refusal));
    assert_eq!(rig.numbers().await, (None, None, Some(9)));
}

#[tokio::test]
async fn with_no_level_of_time_the_numbers_wait_for_the_whole_listing() {
    let mut lake = with_folders(&["user"], json!({}), &[("user=a", 9), ("user=b", 0)]);
    fill(&mut lake, "user=b", 60);
    let mut rig = with_small_pages(lake).await;
    let measured = rig.measure().await;
    assert_eq!(numbers(&measured), (None, None, None));
    assert!(measured.detail.unwrap().contains("40 calls so far"));
    let size = 105 * PAGE as u64 + 2;
    assert_eq!(until_listed(&mut rig).await, (None, Some(size), Some(9)));

    rig.aws
        .lake()
        .put_data_file("s3://lake/t/user=b/z", 1, at(20));
    assert_eq!(rig.numbers().await, (None, Some(size), Some(9)));
    assert_eq!(rig.numbers().await, (None, Some(size + 1), Some(20)));
}

/// Its first tenant is listed cycles before the listing ends, and gets a new file in every cycle.
#[tokio::test]
async fn a_busy_table_gets_its_size_but_never_beside_the_time_of_a_file_that_it_lacks() {
    let mut folders = vec![("tenant=b/dt=2020-01-01".to_owned(), 0)];
    for (tenant, day) in itertools::iproduct!(["a", "b"], 2..=5) {
        folders.push((format!("tenant={tenant}/dt=2020-01-0{day}"), day));
    }
    let folders: Vec<_> = folders.iter().map(|(path, at)| (&**path, *at)).collect();
    let mut lake = with_folders(&["tenant", "dt"], json!({}), &folders);
    fill(&mut lake, folders[0].0, 70);
    let mut rig = with_small_pages(lake).await;
    let mut sizes = Vec::new();
    for written in 10..14 {
        let url = format!("s3://lake/t/tenant=a/dt=2020-01-05/{written}");
        rig.aws.lake().put_data_file(&url, 1, at(written));
        let measured = rig.measure().await;
        match numbers(&measured) {
            (_, Some(size), updated_at) => {
                assert_eq!(updated_at, None);
                assert_eq!(measured.absences.updated_at, Some(Reason::ListingPending));
                sizes.push(size);
            }
            (_, None, updated_at) => assert_eq!(updated_at, Some(written)),
        }
    }
    assert_eq!(sizes, [70 * PAGE as u64 + 10]);
}

#[tokio::test]
async fn an_unfinished_listing_that_sees_a_later_file_withdraws_the_old_count() {
    let size = 45 * PAGE as u64 + 2;
    let statistics = json!({"numRows": "7", "totalSize": size.to_string()});
    let lake = with_folders(&["user"], statistics, &[("user=b", 0), ("user=a", 0)]);
    let mut rig = with_small_pages(lake).await;
    assert_eq!(until_listed(&mut rig).await, (Some(7), Some(size), Some(0)));

    rig.settings.calls_per_table = 40;
    rig.aws
        .lake()
        .put_data_file("s3://lake/t/user=a/new", 1, at(1));
    let measured = rig.measure().await;
    assert_eq!(numbers(&measured), (None, None, Some(1)));
    assert_eq!(measured.absences.row_count, Some(Reason::ListingPending));
    assert_eq!(
        until_listed(&mut rig).await,
        (None, Some(size + 1), Some(1))
    );
}

#[tokio::test]
async fn a_table_whose_new_files_land_in_old_partitions_is_listed_in_each_cycle() {
    let days = [
        "dt=2020-01-01",
        "dt=2020-01-02",
        "dt=2020-01-03",
        "dt=2020-01-04",
    ];
    let mut lake = with_folders(&["dt"], json!({}), &days.map(|day| (day, 0)));
    fill(&mut lake, days[0], 55);
    let mut rig = with_small_pages(lake).await;
    rig.settings.calls_per_table = 500;
    for late in 1..=2 {
        let url = format!("s3://lake/t/{}/late{late}", days[0]);
        rig.aws.lake().put_data_file(&url, 1, at(late));
        let size = 55 * PAGE as u64 + 4 + late as u64;
        assert_eq!(rig.numbers().await, (None, Some(size), Some(late)));
    }
}

#[tokio::test]
async fn a_folder_is_started_again_if_its_last_seen_file_is_gone() {
    let mut lake = Lake::empty();
    put_table(&mut lake, "t", &[], json!({}));
    fill(&mut lake, "data", 5);
    let mut rig = with_small_pages(lake).await;
    rig.settings.calls_per_table = 3;
    assert_eq!(rig.numbers().await, (None, None, None));
    {
        let mut lake = rig.aws.lake();
        (lake.object_urls("s3://lake/t/").iter()).for_each(|url| lake.delete_object(url));
        lake.put_data_file("s3://lake/t/data/rewritten", 250, at(1));
    }
    assert_eq!(rig.numbers().await, (None, Some(250), Some(1)));
    assert_eq!(rig.state.entries(), 0);
}

#[tokio::test]
async fn a_listing_that_runs_out_of_time_keeps_its_progress() {
    let mut lake = Lake::empty();
    put_table(&mut lake, "t", &[], json!({}));
    fill(&mut lake, "data", 9);
    let mut rig = with_small_pages(lake).await;
    rig.settings.table_timeout = Duration::from_secs(8);
    let hang = |after: &Value| after.as_str() > Some("t/data/old00100");
    rig.aws
        .on_call(move |call| hang(&call.request["StartAfter"]).then_some(AwsFault::Hang));
    assert_eq!(
        rig.measure().await.absences.size_bytes,
        Some(Reason::ListingPending)
    );
    rig.aws.on_call(|_| None);
    assert_eq!(rig.numbers().await.1, Some(9 * PAGE as u64));
    assert_eq!(rig.lists(), 1 + 6);
}

#[tokio::test]
async fn more_partitions_than_fit_in_memory_or_in_a_budget_are_summed_rightly() {
    let mut lake = Lake::empty();
    put_table(&mut lake, "t", &["user"], json!({}));
    for user in 0..6500 {
        let folder = format!("s3://lake/t/user={user}");
        put_partition(&mut lake, &[&user.to_string()], &folder, json!({}));
        if user % 1500 == 7 {
            lake.put_data_file(&format!("{folder}/a"), 1, at(user));
        }
    }
    let mut rig = Rig::new(lake).await;
    assert_eq!(rig.numbers().await, (None, Some(5), Some(6007)));
    rig.caches.clear();
    rig.settings.calls_per_table = 6;
    assert_eq!(until_listed(&mut rig).await, (None, Some(5), Some(6007)));
}
