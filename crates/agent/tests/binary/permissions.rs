//! `check` and `iam-policy`, held against the calls that the agent really makes.

use std::collections::BTreeSet;
use std::sync::Arc;

use athena_agent_sandbox::{AwsFault, Call, Lake, WorkGroup, hive_table};
use parking_lot::Mutex;
use serde_json::{Value, json};
use wildmatch::WildMatch;

use crate::rig::Rig;

/// The action that a call needs, and every resource that IAM would judge it on.
fn needs(call: &Call) -> (String, Vec<String>) {
    let field = |name: &str| call.request[name].as_str();
    let arn =
        |resource: String| format!("arn:aws:{}:eu-west-1:123456789012:{resource}", call.service);
    let action = format!(
        "{}:{}",
        call.service,
        call.operation.replace("ListObjectsV2", "ListBucket")
    );
    let resources = match (call.service, field("DatabaseName")) {
        ("s3", _) => vec![
            format!(
                "arn:aws:s3:::{}/{}",
                field("Bucket").unwrap(),
                field("Key").unwrap_or_default()
            )
            .trim_end_matches('/')
            .to_owned(),
        ],
        ("glue", Some(database)) => {
            let table = field("TableName")
                .or(field("Name"))
                .map(|table| format!("table/{database}/{table}"));
            ["catalog".to_owned(), format!("database/{database}")]
                .into_iter()
                .chain(table)
                .map(arn)
                .collect()
        }
        ("glue", None) if call.operation == "GetSchemaVersion" => vec!["*".to_owned()],
        ("glue", None) => {
            let database = field("Name").map(|name| format!("database/{name}"));
            ["catalog".to_owned()]
                .into_iter()
                .chain(database)
                .map(arn)
                .collect()
        }
        ("athena", _) => field("WorkGroup")
            .map(|name| arn(format!("workgroup/{name}")))
            .into_iter()
            .collect(),
        _ => Vec::new(),
    };
    (action, resources)
}

fn allows(policy: &Value, action: &str, resources: &[String]) -> bool {
    let list = |value: &Value| serde_json::from_value::<Vec<String>>(value.clone()).unwrap();
    let patterns = |effect: &str| -> Vec<WildMatch> {
        let statements = policy["Statement"].as_array().unwrap().iter();
        let relevant = statements.filter(|statement| {
            statement["Effect"] == effect
                && list(&statement["Action"])
                    .iter()
                    .any(|named| named == action)
        });
        relevant
            .flat_map(|statement| list(&statement["Resource"]))
            .map(|arn| WildMatch::new(&arn))
            .collect()
    };
    let allowed = patterns("Allow");
    let denied = patterns("Deny");
    let covers = |patterns: &[WildMatch], resource: &String| {
        patterns.iter().any(|pattern| pattern.matches(resource))
    };
    !allowed.is_empty()
        && resources
            .iter()
            .all(|resource| covers(&allowed, resource) && !covers(&denied, resource))
}

/// Makes the account deny all that the printed policy does not allow. Gives it, and the actions used.
async fn enforce_the_policy(rig: &Rig) -> (Value, Arc<Mutex<BTreeSet<String>>>) {
    let printed = rig
        .execute(&["iam-policy", "--account", "123456789012"])
        .await
        .exits(0)
        .stdout;
    let policy: Value = serde_json::from_str(&printed).unwrap();
    let used = Arc::<Mutex<BTreeSet<String>>>::default();
    let enforced = policy.clone();
    let noted = used.clone();
    rig.aws.on_call(move |call| {
        let (action, resources) = needs(call);
        let is_allowed = call.service == "sts" || allows(&enforced, &action, &resources);
        noted
            .lock()
            .extend((call.service != "sts").then_some(action));
        (!is_allowed).then_some(AwsFault::Denied)
    });
    (policy, used)
}

#[tokio::test]
async fn without_sql_the_policy_is_exactly_what_the_cycles_use() {
    let mut lake = Lake::shop();
    let schema = json!({"properties": {"id": {"type": "integer"}}});
    let version = lake.register_schema("events", "JSON", &schema.to_string());
    let mut table = hive_table("events", "s3://example-shop-lake/events", &[]);
    table["StorageDescriptor"]["SchemaReference"] = json!({"SchemaVersionId": version});
    lake.put_versioned_table("shop_registered", table, 90_000..=90_000);
    let mut rig = Rig::new(lake).await;
    rig.connection()["query_logs"]["identity"] = json!("role");
    rig.config["tasks"]["allow_sql"] = json!(false);
    rig.config["state"]["checkpoint_url"] = json!("s3://state/agent");
    rig.connection()["catalog"]["lake_formation_tags"] = json!(true);
    rig.connection()["athena"]["scope"] = json!({"include": [{"schema": "shop*"}, {"schema": "marketing-ops"}], "exclude": [{"table": "sessions"}]});
    let (policy, used) = enforce_the_policy(&rig).await;
    let log = rig.once("query-logs").await.exits(0).stderr
        + &rig.once("catalog,metrics").await.exits(0).stderr;
    assert!(!log.contains("WARN"), "{log}");
    rig.execute(&["check"]).await.exits(0);
    rig.aws.lake().drop_database("shop_registered");
    rig.once("catalog").await.exits(0);

    let granted = policy["Statement"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|statement| statement["Action"].as_array().unwrap());
    assert_eq!(
        granted
            .map(|action| action.as_str().unwrap().to_owned())
            .collect::<BTreeSet<_>>(),
        *used.lock()
    );
    for (action, resource) in [
        (
            "glue:GetTables",
            "arn:aws:glue:eu-west-1:123456789012:database/analytics",
        ),
        (
            "glue:GetTable",
            "arn:aws:glue:eu-west-1:123456789012:table/shop_raw/sessions",
        ),
        (
            "s3:GetObject",
            "arn:aws:s3:::example-shop-lake/shop/orders/data/a.parquet",
        ),
        ("s3:PutObject", "arn:aws:s3:::state/other"),
    ] {
        assert!(
            !allows(&policy, action, &[resource.to_owned()]),
            "{action} on {resource}"
        );
    }
}

#[tokio::test]
async fn the_default_policy_reads_each_formats_metadata_wherever_it_lies() {
    let mut rig = Rig::new(Lake::empty()).await;
    rig.config["tasks"] = json!({});
    let (policy, _) = enforce_the_policy(&rig).await;
    let uuid = "89289631-8bc8-4ebb-ae36-b621b2873c57";
    for (key, is_metadata) in [
        (format!("meta/snap-3598685315543808797-1-{uuid}.avro"), true),
        (format!("meta/{uuid}-m12.avro"), true),
        (".hoodie/20260101120000000.replacecommit".to_owned(), true),
        (".hoodie/timeline/1_2.replacecommit".to_owned(), true),
        (format!("data/00000-0-{uuid}-00001.avro"), false),
        (
            format!("data/20260101_120000_00001_abcde-{uuid}.avro"),
            false,
        ),
        ("snap-shots/part-m-00000.avro".to_owned(), false),
        (".hoodie/metadata/files/a.hfile".to_owned(), false),
    ] {
        let object = [format!("arn:aws:s3:::lake/t/{key}")];
        assert_eq!(
            allows(&policy, "s3:GetObject", &object),
            is_metadata,
            "{key}"
        );
    }
    assert!(!allows(&policy, "cloudtrail:LookupEvents", &[]));
}

#[tokio::test]
async fn with_sql_the_policy_covers_a_query_and_exact_names_need_no_listing() {
    let mut rig = Rig::new(Lake::shop()).await;
    rig.connection()["athena"]["scope"] = json!({"include": [{"schema": "shop"}]});
    rig.connection()["query_logs"]["workgroups"] = json!(["etl"]);
    rig.connection()["query"] =
        json!({"output_location": "s3://results/agent", "keep_results": false});
    let (policy, used) = enforce_the_policy(&rig).await;
    rig.once("catalog,metrics,query-logs").await.exits(0);
    let checked = rig.execute(&["check", "--sql"]).await.exits(0);
    assert!(
        used.lock().contains("s3:DeleteObject") && !checked.stderr.contains("WARN"),
        "{checked:?}"
    );
    let default = ["arn:aws:glue:eu-west-1:123456789012:database/default".to_owned()];
    assert!(allows(&policy, "glue:GetDatabase", &default));
    assert!(!allows(&policy, "glue:GetTables", &default));
    assert!(
        !allows(&policy, "glue:GetDatabases", &[])
            && !allows(&policy, "athena:ListWorkGroups", &[])
    );
}

#[tokio::test]
async fn data_files_are_readable_only_on_request_and_every_bucket_draws_a_warning() {
    let reads_data_in = |printed: &str, bucket: &str| {
        let file = format!("arn:aws:s3:::{bucket}/orders/a.parquet");
        allows(
            &serde_json::from_str(printed).unwrap(),
            "s3:GetObject",
            &[file],
        )
    };
    for (tasks, metrics, reads_data) in [
        (json!({}), json!({}), false),
        (json!({"allow_sql": true}), json!({}), true),
        (json!({}), json!({"read_footers": "mart.*"}), true),
        (
            json!({}),
            json!({"read_footers": true, "read_s3": false}),
            false,
        ),
    ] {
        let mut rig = Rig::new(Lake::empty()).await;
        rig.config["tasks"] = tasks;
        rig.connection()["metrics"] = metrics;
        let wide = rig.execute(&["iam-policy"]).await.exits(0);
        assert_eq!(
            reads_data_in(&wide.stdout, "other"),
            reads_data,
            "{}",
            rig.config
        );
        assert_eq!(
            wide.stderr.contains("every object of every bucket"),
            reads_data
        );
        assert_eq!(
            wide.stderr.contains("`--bucket`"),
            wide.stdout.contains("s3:::*")
        );

        let narrow = rig
            .execute(&["iam-policy", "--bucket", "lake"])
            .await
            .exits(0);
        assert_eq!(reads_data_in(&narrow.stdout, "lake"), reads_data);
        assert!(!reads_data_in(&narrow.stdout, "other") && !narrow.stderr.contains("--bucket"));
    }
}

#[tokio::test]
async fn with_a_role_the_agents_own_identity_only_assumes_it_and_keeps_the_checkpoint() {
    let mut rig = Rig::new(Lake::empty()).await;
    rig.config["state"]["checkpoint_url"] = json!("s3://state");
    rig.connection()["athena"]["role_arn"] = json!("arn:aws:iam::012345678901:role/reader");
    let reader = rig
        .execute(&["iam-policy"])
        .await
        .exits(0)
        .says("eu-west-1:012345678901:catalog");
    let own = rig
        .execute(&["iam-policy", "--own"])
        .await
        .exits(0)
        .says("sts:AssumeRole")
        .says("state/lake/checkpoint.json");
    assert!(!reader.stdout.contains("checkpoint") && !own.stdout.contains("glue:"));
}

#[tokio::test]
async fn check_passes_with_a_line_for_each_need_and_starts_no_query() {
    let rig = Rig::new(Lake::shop()).await;
    let lines = rig.execute(&["check"]).await.exits(0).stdout;
    for need in [
        "identity",
        "glue",
        "partitions",
        "s3",
        "history of etl",
        "result location",
        "checkpoint",
        "state",
        "sign-in",
        "backend",
        "clock",
    ] {
        assert!(
            lines
                .lines()
                .any(|line| line.starts_with("ok") && line.contains(need)),
            "no {need} in {lines}"
        );
    }
    assert_eq!(rig.aws.count("StartQueryExecution"), 0);
}

#[tokio::test]
async fn check_names_the_action_or_setting_to_fix() {
    let mut rig = Rig::new(Lake::shop()).await;
    rig.connection()["query_logs"]["identity"] = json!("role");
    for (operation, fix) in [
        ("LookupEvents", "cloudtrail:LookupEvents"),
        ("GetDatabases", "glue:GetDatabases"),
        ("GetTables", "glue:GetTables"),
        ("ListWorkGroups", "athena:ListWorkGroups"),
        ("GetPartitions", "glue:GetPartitions"),
        ("ListObjectsV2", "s3:ListBucket"),
        ("GetObject", "s3:GetObject"),
        ("BatchGetQueryExecution", "athena:BatchGetQueryExecution"),
        ("StartQueryExecution", "athena:StartQueryExecution"),
    ] {
        rig.aws
            .on_call(move |call| (call.operation == operation).then_some(AwsFault::Denied));
        rig.execute(&["check", "--sql"])
            .await
            .exits(1)
            .says(&format!("grant `{fix}`"));
    }
    rig.aws.on_call(|_| None);
    rig.aws
        .lake()
        .put_workgroup("primary", WorkGroup::NoLocation);
    rig.backend
        .set_clock_offset(chrono::TimeDelta::minutes(-10));
    rig.execute(&["check"])
        .await
        .exits(1)
        .says("set `query.output_location`")
        .says("time synchronisation");
    rig.config["synq"]["client_secret"] = json!("wrong");
    rig.execute(&["check"])
        .await
        .exits(1)
        .says("FAIL sign-in")
        .says("synq.client_secret");
}
