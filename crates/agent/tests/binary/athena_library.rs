//! The scraper's own API for history and queries, against the sandbox.

use athena_agent_sandbox::{Answer, Aws, Lake, Query, WorkGroup};
use athena_agent_scraper::{Scraper, Settings, Shared};
use serde_json::json;

use crate::sql_rig::{TB, one, rows};

async fn scraper_of(lake: Lake) -> (Aws, Scraper) {
    let aws = Aws::start(lake).await.unwrap();
    let mut settings = Settings::for_simulator(aws.url());
    settings.history_pages_per_second = 1000.0;
    (aws, Scraper::new(settings, Shared::default()).await)
}

#[tokio::test]
async fn discovery_passes_over_spark_and_marks_identity_center() {
    let mut lake = Lake::empty();
    lake.put_workgroup("duck", WorkGroup::DuckDb);
    lake.put_workgroup("notebooks", WorkGroup::Spark);
    lake.put_workgroup("people", WorkGroup::IdentityCenter);
    let (_aws, scraper) = scraper_of(lake).await;
    let history = scraper.history().await.unwrap();
    let workgroups = history.workgroups().await.unwrap();
    let found = workgroups
        .iter()
        .map(|it| (&*it.name, it.uses_identity_center));
    assert_eq!(
        Vec::from_iter(found),
        [("duck", false), ("people", true), ("primary", false)]
    );
}

#[tokio::test]
async fn a_query_that_names_no_engine_has_its_workgroups() {
    let mut lake = Lake::empty();
    lake.put_workgroup("duck", WorkGroup::DuckDb);
    let engines = [
        json!(null),
        json!({"EffectiveEngineVersion": "Athena engine version 3"}),
        json!({}),
    ];
    let ids = engines.map(|engine| {
        lake.add_query(
            Query::new("SELECT 1")
                .workgroup("duck")
                .with(json!({"EngineVersion": engine})),
        )
    });
    let (_aws, scraper) = scraper_of(lake).await;
    let batch = scraper
        .history()
        .await
        .unwrap()
        .executions("duck", &ids)
        .await
        .unwrap();
    let is_duckdb: Vec<_> = batch.found.iter().map(|query| query.is_duckdb).collect();
    assert_eq!(is_duckdb, [true, false, true]);
}

#[tokio::test]
async fn an_id_that_is_never_processed_comes_with_its_error_code() {
    let mut lake = Lake::empty();
    let ids = [lake.add_query(Query::new("SELECT 1")), "unknown".to_owned()];
    let (aws, scraper) = scraper_of(lake).await;
    aws.leave_unprocessed(&ids[0]);
    let batch = scraper
        .history()
        .await
        .unwrap()
        .executions("primary", &ids)
        .await
        .unwrap();
    assert_eq!(batch.unanswered, ["unknown"]);
    assert_eq!(
        json!(batch.error_codes),
        json!({"unknown": "INVALID_INPUT"})
    );
}

#[tokio::test]
async fn the_scan_check_stops_a_running_query_but_not_a_finished_one() {
    let (aws, scraper) = scraper_of(Lake::empty()).await;
    let statement = scraper
        .prepare("SELECT 1", &[])
        .unwrap()
        .with_scan_check(|scanned| match scanned {
            0 => Ok(()),
            _ => Err("past `tasks.daily_scan_limit`".to_owned()),
        });
    aws.answer_with(|_| one());
    assert_eq!(
        scraper.run(&statement).await.unwrap().outcome.scanned_bytes,
        TB
    );

    aws.answer_with(|_| Answer::Hang { scanned: TB });
    let error = scraper.custom_metrics(&statement, None).await.unwrap_err();
    assert!(
        error.to_string().contains("`tasks.daily_scan_limit`"),
        "{error}"
    );
    scraper.shared().cleanup.close();
    scraper.shared().cleanup.wait().await;
    assert_eq!(aws.count("StopQueryExecution"), 1);
}

#[tokio::test]
async fn a_segments_count_is_its_num_rows() {
    let (aws, scraper) = scraper_of(Lake::empty()).await;
    aws.answer_with(|_| {
        rows(
            "count bigint, NUM_ROWS bigint, segment varchar",
            &[["1", "7", "eu"]],
        )
    });
    let statement = scraper.prepare("SELECT 1", &[]).unwrap();
    let (segments, _) = scraper.segments(&statement, None).await.unwrap();
    assert_eq!(segments[0].count, Some(7));
}

#[tokio::test]
async fn a_change_of_engine_is_seen_at_once_and_its_refusal_is_remembered() {
    let (aws, scraper) = scraper_of(Lake::empty()).await;
    let statement = scraper.prepare("SELECT 1", &[]).unwrap();
    scraper.run(&statement).await.unwrap();
    aws.lake().put_workgroup("primary", WorkGroup::DuckDb);
    for _ in 0..3 {
        assert!(scraper.run(&statement).await.is_err());
    }
    assert_eq!(aws.count("GetWorkGroup"), 2);
    assert_eq!(aws.count("StartQueryExecution"), 1);
}
