//! Every absent number says why.

use athena_agent_model::Reason;
use athena_agent_sandbox::{AwsFault, Lake, hive_table};
use serde_json::json;

use crate::rig::*;

#[tokio::test]
async fn metadata_that_cannot_be_read_gives_its_reason_to_every_number() {
    for lake in [iceberg, delta] {
        let mut rig = Rig::new(lake()).await;
        let measured = rig.cycle().await;
        assert_eq!(
            (reasons(&measured), measured.metrics.file_count),
            ([None; 3], Some(1))
        );

        let mut rig = Rig::new(lake()).await;
        rig.aws
            .on_call(|call| (call.service == "s3").then_some(AwsFault::Denied));
        assert_eq!(reasons(&rig.cycle().await), [Some(Reason::Denied); 3]);
        rig.aws.on_call(|_| None);

        rig.settings.read_s3 = false;
        assert_eq!(reasons(&rig.cycle().await), [Some(Reason::S3Off); 3]);
        rig.settings.read_s3 = true;

        let urls = rig.aws.lake().object_urls("s3://lake/");
        urls.iter()
            .for_each(|url| rig.aws.lake().delete_object(url));
        assert_eq!(
            reasons(&rig.cycle().await),
            [Some(Reason::MissingLocation); 3]
        );

        urls.iter()
            .for_each(|url| rig.aws.lake().put_object(url, "{".into(), at(2)));
        assert_eq!(
            reasons(&rig.cycle().await),
            [Some(Reason::UnreadableMetadata); 3]
        );
    }
}

#[tokio::test]
async fn a_summary_is_not_sent_while_its_manifest_list_is_denied() {
    let mut rig = Rig::new(iceberg()).await;
    rig.aws.on_call(|call| {
        let key = call.request["Key"].as_str()?;
        key.ends_with(".avro").then_some(AwsFault::Denied)
    });
    let measured = rig.cycle().await;
    assert_eq!(
        reasons(&measured),
        [Some(Reason::Denied), Some(Reason::Denied), None]
    );
    assert!(measured.metrics.row_count.is_none() && measured.problem.is_some());

    rig.aws.on_call(|_| None);
    assert_eq!(rig.cycle().await.metrics.row_count, Some(5));
    rig.cycle().await;
    assert_eq!(rig.aws.count("GetObject"), 0);
}

#[tokio::test]
async fn s3_tables_are_read_directly_and_a_denial_names_their_own_action() {
    let mut lake = iceberg();
    let mut table = lake.table("d", "t").unwrap();
    let bucket = "s3://5b6f0c1a--table-s3";
    for url in lake.object_urls("s3://lake/d/t/metadata/") {
        let mut body = lake.object(&url).unwrap();
        if let Ok(json) = str::from_utf8(&body).map(|json| json.replace("s3://lake/d/t", bucket))
            && url.ends_with(".json")
        {
            body = json.into();
        }
        lake.delete_object(&url);
        lake.put_object(&url.replace("s3://lake/d/t", bucket), body, at(1));
    }
    let location = table["Parameters"]["metadata_location"].as_str().unwrap();
    table["Parameters"]["metadata_location"] = json!(location.replace("s3://lake/d/t", bucket));
    table["TableType"] = json!("customer");
    lake.glue_catalog("123456789012:s3tablescatalog/b")
        .put_table("d", table);
    let mut rig = Rig::new(lake).await;
    rig.settings.catalogs = vec!["s3tablescatalog/b".parse().unwrap()];

    rig.aws
        .on_call(|call| (call.service == "s3").then_some(AwsFault::Denied));
    assert_eq!(reasons(&rig.cycle().await), [Some(Reason::Denied); 3]);
    assert!(
        rig.problems[0]
            .to_string()
            .contains("s3tables:GetTableData")
    );

    rig.aws.on_call(|_| None);
    assert_eq!(rig.cycle().await.metrics.row_count, Some(5));
    assert_eq!(rig.aws.count("ListObjectsV2"), 0);
}

#[tokio::test]
async fn a_hudi_table_has_only_freshness_and_keeps_it_through_clustering() {
    let mut lake = Lake::empty();
    let mut table = hive_table("t", "s3://lake/t", &[("a", "int")]);
    table["Parameters"] = json!({"spark.sql.sources.provider": "hudi"});
    lake.put_table("d", table);
    lake.put_data_file("s3://lake/t/.hoodie/1.commit", 1, at(1));
    let clustering = json!({"operationType": "CLUSTER"}).to_string();
    lake.put_object(
        "s3://lake/t/.hoodie/2.replacecommit",
        clustering.into(),
        at(2),
    );
    let mut rig = Rig::new(lake).await;
    let unsupported = Some(Reason::UnsupportedFormat);
    assert_eq!(
        reasons(&rig.cycle().await),
        [unsupported, unsupported, None]
    );

    rig.aws.lake().delete_object("s3://lake/t/.hoodie/1.commit");
    assert_eq!(rig.cycle().await.metrics.updated_at, Some(at(1)));
    rig.cache = None;
    assert_eq!(
        rig.cycle().await.absences.updated_at,
        Some(Reason::HistoryExpired)
    );
}
