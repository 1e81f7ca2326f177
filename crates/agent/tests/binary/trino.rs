//! The agent's SQL on Trino, which is Athena's engine, over tables that Trino wrote to moto.

use std::collections::BTreeMap;

use athena_agent_proto::ingest::ObjectMetrics;
use athena_agent_sandbox::{AwsFault, Lake};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::engines::{
    moto_url, new_bucket, trino, trino_url, trino_with_session, write_with_python,
};
use crate::rig::Rig;
use crate::sql_rig::{metrics_of, monitor, spelled};

/// An expression, its JSON from `query`, and what a monitor makes of it.
#[rustfmt::skip]
const VALUES: &[(&str, &str, &str)] = &[
    ("true", "true", "int:1"),
    ("TINYINT '-128'", "-128", "int:-128"),
    ("SMALLINT '32767'", "32767", "int:32767"),
    ("2147483647", "2147483647", "int:2147483647"),
    ("BIGINT '-9223372036854775808'", "-9223372036854775808", "int:-9223372036854775808"),
    ("REAL '0.1'", "0.1", "double:0.1"),
    ("1e20", "1e20", "double:1e20"),
    ("-1.5e-7", "-1.5e-7", "double:-1.5e-7"),
    ("nan()", r#""NaN""#, "double:NaN"),
    ("-infinity()", r#""-Infinity""#, "double:-inf"),
    ("DECIMAL '-12.50'", r#""-12.50""#, "double:-12.5"),
    ("DECIMAL '42'", r#""42""#, "int:42"),
    ("DECIMAL '99999999999999999999'", r#""99999999999999999999""#, "big:99999999999999999999"),
    ("''", r#""""#, "none"),
    ("'é,\"😀\"' || chr(10)", r#""é,\"😀\"\n""#, "none"),
    ("CAST('a' AS char(3))", r#""a  ""#, "none"),
    ("X'000aff'", r#""0x000aff""#, "none"),
    ("X''", r#""0x""#, "none"),
    ("DATE '1969-12-31'", r#""1969-12-31""#, "time:1969-12-31T00:00:00Z"),
    ("TIMESTAMP '2026-01-02 03:04:05'", r#""2026-01-02 03:04:05""#, "time:2026-01-02T03:04:05Z"),
    ("TIMESTAMP '2026-01-02 03:04:05.123456789012'", r#""2026-01-02 03:04:05.123456789012""#, "time:2026-01-02T03:04:05.123456789Z"),
    ("TIMESTAMP '2026-07-01 14:00:00.5 Europe/Berlin'", r#""2026-07-01 14:00:00.5 Europe/Berlin""#, "time:2026-07-01T12:00:00.500Z"),
    ("TIMESTAMP '2026-07-01 06:30:00 -05:30'", r#""2026-07-01 06:30:00 -05:30""#, "time:2026-07-01T12:00:00Z"),
    ("TIME '03:04:05.678'", r#""03:04:05.678""#, "none"),
    ("TIME '03:04:05+01:00'", r#""03:04:05+01:00""#, "none"),
    ("INTERVAL '2' DAY", r#""2 00:00:00.000""#, "none"),
    ("INTERVAL '14' MONTH", r#""1-2""#, "none"),
    ("UUID '12151fd2-7586-11e9-8f9e-2a86e4085a59'", r#""12151fd2-7586-11e9-8f9e-2a86e4085a59""#, "none"),
    ("IPADDRESS '10.0.0.1'", r#""10.0.0.1""#, "none"),
    (r#"JSON '{"a": [1]}'"#, r#""{\"a\":[1]}""#, "none"),
    ("ARRAY['a', NULL]", r#""[a, null]""#, "none"),
    ("MAP(ARRAY['k'], ARRAY[1e0])", r#""{k=1.0}""#, "none"),
    ("CAST(ROW(1, ARRAY[X'ff']) AS ROW(a int, b array(varbinary)))", r#""{a=1, b=[ff]}""#, "none"),
    ("NULL", "null", "null"),
];

/// Each Iceberg table, and what is done to it once it holds the ids 1 to 100.
#[rustfmt::skip]
const HISTORIES: &[(&str, &[&str])] = &[
    ("plain", &["INSERT INTO plain VALUES (101, 1)"]),
    ("deleted", &["DELETE FROM deleted WHERE id % 10 = 0"]),
    ("emptied", &["DELETE FROM emptied"]),
    ("compacted", &["INSERT INTO compacted VALUES (101, 1)", "ALTER TABLE compacted EXECUTE optimize"]),
    ("partitioned", &["DELETE FROM partitioned WHERE part = 0", "UPDATE partitioned SET id = 0 WHERE id = 1"]),
    ("rolled_back", &["INSERT INTO rolled_back VALUES (101, 1)"]),
];

const HUNDRED_ROWS: &str = "SELECT id, id % 3 AS part FROM UNNEST(sequence(1, 100)) AS t (id)";

/// Athena is Trino, Glue and S3 are moto, and `database` is all that is in scope.
async fn rig_on(database: &str) -> Rig {
    let mut rig = Rig::new(Lake::empty()).await;
    rig.aws.forward_to_trino(&trino_url());
    rig.env.insert("AWS_ENDPOINT_URL_GLUE".into(), moto_url());
    rig.env.insert("AWS_ENDPOINT_URL_S3".into(), moto_url());
    rig.connection()["athena"]["scope"] = json!({"include": [{"schema": database}]});
    rig.connection()["query"] = json!({"database": database});
    rig
}

async fn new_database() -> String {
    let name = new_bucket().await;
    let create = format!(r#"CREATE SCHEMA "{name}" WITH (location = 's3://{name}/tables')"#);
    trino("awsdatacatalog", &name, &create).await;
    name
}

async fn first_cell(database: &str, sql: &str) -> Value {
    trino("awsdatacatalog", database, sql).await[0][0].take()
}

/// One metrics cycle from no state. Each row count must be Trino's own.
async fn measure(rig: &Rig, database: &str, code: i32) -> BTreeMap<String, ObjectMetrics> {
    _ = std::fs::remove_dir_all(rig.path("state"));
    rig.once("metrics").await.exits(code);
    let metrics = rig.metrics();
    for (name, metrics) in &metrics {
        let table = name.split_once('.').unwrap().1;
        let count = first_cell(database, &format!("SELECT count(*) FROM {table}")).await;
        assert_eq!(metrics.row_count, count.as_i64(), "{name}");
    }
    metrics
}

#[tokio::test]
#[ignore = "needs Trino and moto: run .ci/engines"]
async fn every_type_of_value_arrives_whole() {
    let mut rig = rig_on("default").await;
    let list = |each: fn(usize, &str) -> String| {
        VALUES
            .iter()
            .enumerate()
            .map(|(n, value)| each(n, value.0))
            .join(", ")
    };
    let values = list(|n, expression| format!("{expression} AS c{n}"));
    let nulls = list(|n, _| format!("IF(keep, c{n}) AS c{n}"));
    let sql = format!(
        "SELECT {nulls} FROM (SELECT {values}), (VALUES true, false) AS t (keep) ORDER BY keep DESC"
    );
    rig.connection()["athena"]["scope"] = json!({});
    let printed = rig
        .query(&[&sql, "--format", "json"])
        .await
        .exits(0)
        .json_lines();
    let _agent = rig.serve_tasks();
    let result = metrics_of(rig.ask(monitor(&[&sql])).await);
    let sent: Vec<_> = result.query_rows[0].rows.iter().map(spelled).collect();
    for (n, (expression, json, metric)) in VALUES.iter().enumerate() {
        let column = format!("c{n}");
        assert_eq!(
            printed[0][&column],
            serde_json::from_str::<Value>(json).unwrap(),
            "{expression}"
        );
        assert_eq!(sent[0][n], format!("{column}={metric}"), "{expression}");
        assert_eq!(
            (&printed[1][&column], &sent[1][n]),
            (&Value::Null, &format!("{column}=null"))
        );
    }
}

#[tokio::test]
#[ignore = "needs Trino and moto: run .ci/engines"]
async fn the_sql_that_query_writes_is_valid() {
    let database = new_database().await;
    let create =
        format!(r#"CREATE TABLE "order" AS SELECT id AS "from", part FROM ({HUNDRED_ROWS})"#);
    trino("awsdatacatalog", &database, &create).await;
    let rig = rig_on(&database).await;
    let json = async |arguments: &[&str]| {
        json!(
            rig.query(&[arguments, &["--format", "json"]].concat())
                .await
                .exits(0)
                .json_lines()
        )
    };
    let table = format!("{database}.order");
    let flags = [
        "--table",
        &table,
        "--columns",
        "from",
        "--where",
        "part = ?",
        "--param",
        "2",
        "--order-by",
        "from desc",
        "--limit",
        "2",
    ];
    assert_eq!(json(&flags).await, json!([{"from": 98}, {"from": 95}]));
    let sql =
        r#"WITH o AS (SELECT * FROM "order") SELECT part, REAL '1' FROM o ORDER BY 1; -- why"#;
    assert_eq!(
        json(&[sql, "--shape"]).await,
        json!([{"column": "part", "type": "bigint"}, {"column": "_col1", "type": "float"}])
    );
    let many = json(&["SELECT * FROM UNNEST(sequence(1, 2500)) AS t (n) ORDER BY n"]).await;
    assert_eq!(many, Value::from_iter((1..=2500).map(|n| json!({"n": n}))));
    let output = rig
        .query(&["--table", "order", "--where", r#"part = "80""#])
        .await;
    output
        .exits(1)
        .says("COLUMN_NOT_FOUND")
        .says("use single quotes: '80'");
}

#[tokio::test]
#[ignore = "needs Trino and moto: run .ci/engines"]
async fn iceberg_numbers_agree_from_files_from_metadata_tables_and_from_counting() {
    let database = new_database().await;
    let run = async |sql: &str| trino("iceberg", &database, sql).await;
    run("CREATE TABLE empty (id bigint)").await;
    for (table, steps) in HISTORIES {
        let partitioning = if *table == "partitioned" {
            "'part'"
        } else {
            ""
        };
        run(&format!(
            "CREATE TABLE {table} WITH (partitioning = ARRAY[{partitioning}]) AS {HUNDRED_ROWS}"
        ))
        .await;
        for step in *steps {
            run(step).await;
        }
    }
    let first =
        run(r#"SELECT min_by(snapshot_id, committed_at) FROM "rolled_back$snapshots""#).await;
    run(&format!(
        "CALL system.rollback_to_snapshot('{database}', 'rolled_back', {})",
        first[0][0]
    ))
    .await;

    let mut rig = rig_on(&database).await;
    rig.connection()["athena"]["use_iceberg_metrics_scan"] = json!(true);
    let from_files = measure(&rig, &database, 0).await;
    assert_eq!(from_files.len(), HISTORIES.len() + 1);
    for (table, commit) in [
        ("plain", 1),
        ("deleted", 1),
        ("compacted", 1),
        ("rolled_back", 0),
    ] {
        let times =
            format!(r#"SELECT to_unixtime(committed_at) FROM "{table}$snapshots" ORDER BY 1"#);
        let millis = (run(&times).await[commit][0].as_f64().unwrap() * 1e3).round() as i64;
        let at = from_files[&format!("{database}.{table}")]
            .updated_at
            .unwrap();
        assert_eq!(
            at.seconds * 1000 + i64::from(at.nanos) / 1_000_000,
            millis,
            "{table}"
        );
    }

    // The sandbox now stands in for S3, and denies everything.
    rig.env.remove("AWS_ENDPOINT_URL_S3");
    for refused in ["nothing", "$files"] {
        rig.aws.on_call(move |call| {
            let sql = call.request["QueryString"].as_str().unwrap_or_default();
            (call.service == "s3" || sql.contains(refused)).then_some(AwsFault::Denied)
        });
        let before = rig.query_texts().len();
        assert_eq!(
            measure(&rig, &database, 3).await,
            from_files,
            "with {refused} refused"
        );
        let asked = |words| {
            rig.query_texts()[before..]
                .iter()
                .filter(|sql| sql.contains(words))
                .count()
        };
        assert_eq!(
            asked("SELECT count(*) FROM"),
            2,
            "only the tables with delete files"
        );
        assert_eq!(asked("$partitions") > 0, refused == "$files");
    }
}

#[tokio::test]
#[ignore = "needs Trino and moto: run .ci/engines"]
async fn the_default_readers_agree_with_trino_and_start_no_query() {
    let database = new_database().await;
    for (catalog, table, properties, change) in [
        (
            "iceberg",
            "iceberg",
            "partitioning = ARRAY['part']",
            "DELETE FROM iceberg WHERE id < 8",
        ),
        (
            "delta",
            "delta",
            "checkpoint_interval = 2",
            "DELETE FROM delta WHERE id < 8",
        ),
        ("awsdatacatalog", "hive", "format = 'PARQUET'", "SELECT 1"),
        (
            "awsdatacatalog",
            "by_part",
            "partitioned_by = ARRAY['part']",
            "DELETE FROM by_part WHERE part = 0",
        ),
    ] {
        let create = format!("CREATE TABLE {table} WITH ({properties}) AS {HUNDRED_ROWS}");
        for sql in [
            &create,
            change,
            &format!("INSERT INTO {table} VALUES (101, 1)"),
        ] {
            trino(catalog, &database, sql).await;
        }
    }
    let rig = rig_on(&database).await;
    let metrics = measure(&rig, &database, 0).await;
    assert_eq!(metrics.len(), 4);
    for table in ["delta", "hive", "by_part"] {
        let files = format!(
            r#"SELECT sum(size) FROM (SELECT DISTINCT "$path", "$file_size" AS size FROM {table})"#
        );
        let size = first_cell(&database, &files).await.as_i64();
        assert_eq!(
            metrics[&format!("{database}.{table}")].size_bytes,
            size,
            "{table}"
        );
    }
    assert_eq!(rig.aws.count("StartQueryExecution"), 0);
}

/// Has Trino write a partition with each codec, and gives the files a second table that has no statistics.
async fn write_with_trino(database: &str, format: &str, codecs: &[&str]) {
    let run = async |sql: String| trino("awsdatacatalog", database, &sql).await;
    let source = format!("trino_{format}_source");
    let layout = format!(
        "(id bigint, codec varchar) WITH (format = '{format}', partitioned_by = ARRAY['codec']"
    );
    run(format!("CREATE TABLE {source} {layout})")).await;
    for (index, codec) in codecs.iter().enumerate() {
        let session = format!("awsdatacatalog.compression_codec={codec}");
        let ids = format!("UNNEST(sequence(1, {})) AS t (id)", 3000 + index);
        let insert = format!("INSERT INTO {source} SELECT id, '{codec}' FROM {ids}");
        trino_with_session("awsdatacatalog", database, &session, &insert).await;
    }
    let location = format!("s3://{database}/tables/{source}");
    run(format!(
        "CREATE TABLE trino_{format} {layout}, external_location = '{location}')"
    ))
    .await;
    run(format!(
        "CALL system.sync_partition_metadata('{database}', 'trino_{format}', 'ADD')"
    ))
    .await;
}

#[tokio::test]
#[ignore = "needs Trino and moto: run .ci/engines"]
async fn counts_from_footers_agree_with_trino_whoever_wrote_the_files() {
    let database = new_database().await;
    write_with_python(&database).await;
    write_with_trino(&database, "parquet", &["NONE", "SNAPPY", "ZSTD"]).await;
    write_with_trino(&database, "orc", &["NONE", "GZIP", "SNAPPY", "ZSTD", "LZ4"]).await;

    let mut rig = rig_on(&database).await;
    rig.once("metrics").await.exits(0);
    for (name, metrics) in rig.metrics() {
        let has_statistics = name.ends_with("_source");
        assert!(
            has_statistics || metrics.row_count.is_none(),
            "{name} needs no footers"
        );
    }

    rig.connection()["metrics"] = json!({"read_footers": true});
    let metrics = measure(&rig, &database, 0).await;
    assert_eq!(metrics.len(), 12);
    assert!(
        metrics
            .values()
            .all(|metrics| metrics.row_count > Some(100))
    );
    assert_eq!(rig.aws.count("StartQueryExecution"), 0);
}
