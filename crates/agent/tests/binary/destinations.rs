//! OpenLineage and files, from the config to the consumer and to S3.

use std::io::Read;

use athena_agent_sandbox::{AwsFault, Consumer, ConsumerFault, Lake, StorageClass};
use flate2::read::GzDecoder;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::rig::Rig;

const ARCHIVE: &str = "s3://archive/athena";
const ALL: &str = "catalog,metrics,query-logs";

/// The demo's lake, with these destinations and without SYNQ.
pub async fn shop_with(destinations: Value) -> Rig {
    let mut rig = Rig::new(Lake::shop()).await;
    rig.config["synq"] = Value::Null;
    rig.config["destinations"] = destinations;
    rig
}

pub fn rows_in_s3(rig: &Rig, archive: &str, kind: &str) -> Vec<Value> {
    let lake = rig.aws.lake();
    let mut text = String::new();
    for url in lake.object_urls(&format!("{archive}/{kind}/day=")) {
        let content = lake.object(&url).unwrap();
        GzDecoder::new(&*content).read_to_string(&mut text).unwrap();
    }
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[tokio::test]
async fn without_synq_a_consumer_gets_dbts_lineage_through_its_short_lived_table() {
    let consumer = Consumer::start().await.unwrap();
    consumer.on_call(|call| {
        (call.authorization.as_deref() != Some("Bearer hush")).then_some(ConsumerFault::Status(401))
    });
    let mut rig = shop_with(json!({"graph": {"openlineage": null}})).await;
    rig.env
        .insert("OPENLINEAGE_URL".into(), consumer.url() + "?token=hush");
    rig.env
        .insert("OPENLINEAGE_API_KEY".into(), "hush\n".into());
    rig.env
        .insert("ATHENA_AGENT_AGENT__LOG_LEVEL".into(), "trace".into());
    let output = rig.once(ALL).await.exits(0);
    assert!(!output.stderr.contains("hush"));

    let flow = (
        "AwsDataCatalog.shop_raw.product_feed.fetched_at".to_owned(),
        "AwsDataCatalog.shop.prices.valid_from".to_owned(),
    );
    assert!(
        consumer.column_flows().contains(&flow),
        "{:#?}",
        consumer.column_flows()
    );
    let events = consumer.events();
    let datasets = events
        .iter()
        .flat_map(|event| [&event["inputs"], &event["outputs"]]);
    assert!(
        !datasets
            .map(Value::to_string)
            .join("")
            .contains("__dbt_tmp")
    );

    rig.once(ALL).await.exits(0);
    assert_eq!(consumer.events().len(), events.len());
}

#[tokio::test]
async fn an_archive_in_s3_has_each_row_once_after_a_fault_and_a_lost_disk() {
    let mut rig = shop_with(json!({"archive": {"files": {"url": ARCHIVE}}})).await;
    rig.config["state"]["checkpoint_url"] = json!("s3://state/agent");
    rig.aws.on_call(|call| {
        let is_index = call.request["Key"]
            .as_str()
            .is_some_and(|key| key.contains("_index/"));
        (call.operation == "PutObject" && is_index).then_some(AwsFault::Denied)
    });
    rig.once(ALL).await.exits(1).says("s3:PutObject");
    assert!(!rows_in_s3(&rig, ARCHIVE, "tables").is_empty());

    rig.aws.on_call(|_| None);
    for _ in 0..2 {
        std::fs::remove_dir_all(rig.path("state")).unwrap();
        rig.once(ALL).await.exits(0);
    }
    for kind in ["tables", "metrics", "lineage", "queries"] {
        let rows = rows_in_s3(&rig, ARCHIVE, kind);
        let identity = |row: &Value| {
            json!([
                row["database"],
                row["table"],
                row["source"],
                row["query_id"]
            ])
            .to_string()
        };
        assert!(!rows.is_empty(), "{kind}");
        assert_eq!(
            rows.iter().map(identity).duplicates().collect_vec(),
            [""; 0],
            "{kind}"
        );
    }
    let lake = rig.aws.lake();
    let has_finished = |id: &String| lake.query(id).unwrap()["Status"]["State"] != "RUNNING";
    let finished = lake.query_ids().into_iter().filter(has_finished).count();
    drop(lake);
    assert_eq!(rows_in_s3(&rig, ARCHIVE, "queries").len(), finished);
}

#[tokio::test]
async fn an_old_file_that_cannot_be_read_back_holds_up_no_new_one() {
    for class in [StorageClass::Glacier, StorageClass::Standard] {
        let rig = shop_with(json!({"archive": {"files": {"url": ARCHIVE}}})).await;
        rig.once(ALL).await.exits(0);
        let urls = rig.aws.lake().object_urls(&format!("{ARCHIVE}/queries/"));
        for url in &urls {
            let mut lake = rig.aws.lake();
            lake.put_object(url, "damaged".into(), chrono::Utc::now());
            lake.set_storage_class(url, class);
        }
        std::fs::remove_dir_all(rig.path("state")).unwrap();
        rig.once(ALL).await.exits(0).says("may be written twice");
    }
}

#[tokio::test]
async fn a_dry_run_and_check_send_no_record() {
    let consumer = Consumer::start().await.unwrap();
    let rig = shop_with(json!({
        "graph": {"openlineage": {"url": consumer.url()}},
        "archive": {"files": {"url": ARCHIVE}},
    }))
    .await;
    let lines = rig
        .execute(&["run", "--dry-run"])
        .await
        .exits(0)
        .json_lines();
    let names = lines
        .iter()
        .map(|line| line["destination"].as_str().unwrap());
    assert_eq!(names.unique().sorted().collect_vec(), ["archive", "graph"]);
    assert_eq!(rig.aws.lake().object_urls("s3://archive/"), [""; 0]);

    rig.execute(&["check"])
        .await
        .exits(0)
        .says("graph")
        .says(ARCHIVE);
    assert_eq!(
        rig.aws.lake().object_urls("s3://archive/"),
        ["s3://archive/athena/_index/check"]
    );
    assert_eq!(consumer.events().len(), 0);

    rig.aws
        .on_call(|call| (call.operation == "PutObject").then_some(AwsFault::Denied));
    rig.execute(&["check"]).await.exits(1).says("s3:PutObject");
}

#[tokio::test]
async fn a_faulty_config_is_refused_with_its_fix_and_without_its_secret() {
    let files = json!({"files": {"url": "s3://archive/a"}});
    let consumer = |keys: Value| json!({"a": {"openlineage": keys}});
    let mut rig = shop_with(Value::Null).await;
    for (destinations, words) in [
        (json!({"synq": files}), "choose another"),
        (json!({"a b": files}), "letters, digits"),
        (json!({"a": null}), "`openlineage` or `files`"),
        (json!({"a": {}}), "`openlineage` or `files`"),
        (
            json!({"a": {"files": {"url": "x"}, "openlineage": {}}}),
            "its own name",
        ),
        (
            json!({"a": files, "b": {"files": {"url": "S3://archive/a/"}}}),
            "the same address as `a`",
        ),
        (
            json!({"a": {"files": {"url": "gs://archive"}}}),
            "or a folder",
        ),
        (
            json!({"a": {"files": {"url": "s3:/archive"}}}),
            "or a folder",
        ),
        (
            json!({"a": {"files": {"url": "s3://key:hush@archive"}}}),
            "or a folder",
        ),
        (consumer(json!({})), "`OPENLINEAGE_URL`"),
        (
            consumer(json!({"url": "marquez.invalid/hush"})),
            "`https://`",
        ),
        (
            consumer(json!({"url": "http://marquez.invalid", "api_key": "hush"})),
            "only to loopback",
        ),
        (
            consumer(json!({"url": "http://a:hush@marquez.invalid"})),
            "only to loopback",
        ),
    ] {
        rig.config["destinations"] = destinations;
        let output = rig
            .execute(&["check", "--offline"])
            .await
            .exits(2)
            .says(words);
        assert!(!format!("{output:?}").contains("hush"), "{output:?}");
    }
    rig.config["destinations"] =
        consumer(json!({"url": "https://a:hush@marquez.invalid/hush?key=hush"}));
    let output = rig
        .execute(&["check", "--offline"])
        .await
        .exits(0)
        .says("https://marquez.invalid/***");
    assert!(!format!("{output:?}").contains("hush"), "{output:?}");
}

#[tokio::test]
async fn variables_create_no_destination_and_a_half_filled_synq_is_an_error() {
    let consumer = Consumer::start().await.unwrap();
    let mut rig = shop_with(Value::Null).await;
    rig.env.insert("OPENLINEAGE_URL".into(), consumer.url());
    rig.once("catalog").await.exits(2).says("--collect-only");

    rig.config["destinations"] = json!({"archive": {"files": {"url": "out"}}});
    rig.once("catalog").await.exits(0);
    assert!(rig.path("out/tables").is_dir());
    assert_eq!(consumer.events().len(), 0);

    for synq in [
        json!({"client_id": "id"}),
        json!({"endpoint": rig.backend.url()}),
    ] {
        rig.config["synq"] = synq;
        rig.once("catalog").await.exits(2).says("`synq.client_");
    }
}

#[tokio::test]
async fn a_variable_overrides_a_destination_whose_name_it_cannot_spell() {
    let mut rig = shop_with(json!({"Long-Term": {"files": {"url": "s3://old"}}})).await;
    rig.env.insert(
        "ATHENA_AGENT_DESTINATIONS__LONG_TERM__FILES__URL".into(),
        "s3://new/a".into(),
    );
    rig.execute(&["files-ddl"])
        .await
        .exits(0)
        .says("LOCATION 's3://new/a/queries/'");
}

#[tokio::test]
async fn files_ddl_and_iam_policy_cover_the_archives_and_need_no_secret() {
    let mut rig = shop_with(json!({
        "graph": {"openlineage": {"url": "${UNSET_URL}", "api_key": "${UNSET_KEY}"}},
        "one": {"files": {"url": "s3://archive/a*b"}},
        "two": {"files": {"url": "s3://other"}},
    }))
    .await;
    rig.execute(&["files-ddl"])
        .await
        .exits(2)
        .says("`--destination`: one, two");
    let flags = ["files-ddl", "--destination", "two", "--database", "past"];
    rig.execute(&flags)
        .await
        .exits(0)
        .says("`past`.`queries`")
        .says("LOCATION 's3://other/queries/'");

    let archive_statements = async |rig: &Rig, flags: &[&str]| {
        let policy: Value =
            serde_json::from_str(&rig.execute(flags).await.exits(0).stdout).unwrap();
        let statements = policy["Statement"].as_array().unwrap().iter();
        Value::from_iter(
            statements
                .filter(|statement| statement["Sid"].as_str().unwrap().contains("Archive"))
                .cloned(),
        )
    };
    let expected = json!([
        {
            "Sid": "WriteTheArchive",
            "Effect": "Allow",
            "Action": ["s3:GetObject", "s3:PutObject"],
            "Resource": ["arn:aws:s3:::archive/a${*}b/*", "arn:aws:s3:::other/*"],
        },
        {
            "Sid": "ListTheArchive",
            "Effect": "Allow",
            "Action": ["s3:ListBucket"],
            "Resource": ["arn:aws:s3:::archive", "arn:aws:s3:::other"],
        },
    ]);
    assert_eq!(archive_statements(&rig, &["iam-policy"]).await, expected);
    rig.connection()["athena"]["role_arn"] = json!("arn:aws:iam::123456789012:role/reader");
    assert_eq!(archive_statements(&rig, &["iam-policy"]).await, json!([]));
    assert_eq!(
        archive_statements(&rig, &["iam-policy", "--own"]).await,
        expected
    );
}

#[tokio::test]
async fn with_two_connections_in_a_region_a_datasets_name_holds_its_account() {
    for (chosen, namespace) in [
        (Value::Null, "arn:aws:glue:eu-west-1:123456789012"),
        (
            json!("athena"),
            "awsathena://athena.eu-west-1.amazonaws.com",
        ),
    ] {
        let consumer = Consumer::start().await.unwrap();
        let keys = json!({"url": consumer.url(), "dataset_names": chosen});
        let mut rig = shop_with(json!({"graph": {"openlineage": keys}})).await;
        let twin = rig.connection().clone();
        rig.config["connections"]["twin"] = twin;
        rig.once("catalog").await.exits(0);
        assert_eq!(consumer.events()[0]["outputs"][0]["namespace"], namespace);
    }
}
