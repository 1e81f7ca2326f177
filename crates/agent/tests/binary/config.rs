//! Config files as people really write and save them, read back through `check --offline`.

use athena_agent_sandbox::Lake;
use serde_json::{Value, json};

use crate::rig::{Output, Rig};

const CLEAN: &str = "\
agent:
  name: lake-agent
  log_level: warn
  log_json: true
synq:
  client_id: id
  client_secret: ${SECRET}
connections:
  lake:
    parallelism: 4
    athena:
      region: eu-west-1
      role_arn: arn:aws:iam::012345678901:role/r
      external_id: 012345678901
      scope:
        include: [{schema: 'shop*'}]
    schedule:
      metrics: off
    query:
      encryption: SSE_S3
";

/// `check --offline` connects to nothing, so these files may leave the endpoints at their defaults.
pub async fn load(file: impl AsRef<[u8]>, variables: &[(&str, &str)]) -> Output {
    let mut rig = Rig::new(Lake::empty()).await;
    rig.config = Value::Null;
    rig.env.extend(
        [("SECRET", "s"), ("FOUR", "4")]
            .iter()
            .chain(variables)
            .map(|(name, value)| (name.to_string(), value.to_string())),
    );
    if !file.as_ref().is_empty() {
        std::fs::write(rig.path("agent.yaml"), file).unwrap();
    }
    rig.execute(&["check", "--offline"]).await
}

pub async fn resolved(file: &str, variables: &[(&str, &str)]) -> Value {
    serde_json::from_str(&load(file, variables).await.exits(0).stdout).unwrap()
}

#[tokio::test]
async fn ordinary_variations_mean_the_same() {
    let clean = resolved(CLEAN, &[]).await;
    assert_eq!(
        clean["connections"]["lake"]["athena"]["external_id"],
        "012345678901"
    );
    let edits = [
        ("\n", "\r\n"),
        ("agent:\n  name", "\u{feff}agent:\n  name"),
        ("agent:\n  name", "---\n# a comment\nagent:\n  name"),
        ("log_level: warn", "logLevel: LOG_LEVEL_WARN"),
        ("log_json: true", "log_json: \"Yes\""),
        ("parallelism: 4", "parallelism: \"4\"  "),
        ("parallelism: 4", "parallelism: ${UNSET:-4}"),
        ("parallelism: 4", "parallelism: $FOUR"),
        ("parallelism: 4", "<<: &shared {parallelism: 4}"),
        ("metrics: off", "metrics: OFF\n      catalog:"),
        ("SSE_S3", "sse-s3"),
        (
            "[{schema: 'shop*'}]",
            "\n        - schema: shop*\n          table: ''",
        ),
    ];
    for (from, to) in edits {
        assert_eq!(resolved(&CLEAN.replace(from, to), &[]).await, clean, "{to}");
    }
}

#[tokio::test]
async fn a_secret_arrives_exactly_as_it_was_written() {
    let mut rig = Rig::new(Lake::generated(1, 1)).await;
    let file = std::mem::take(&mut rig.config)
        .to_string()
        .replace(r#""sandbox-secret-7d2e""#, "\n VALUE\n ");
    for (written, secret) in [
        ("007", "007"),
        ("1e5", "1e5"),
        ("0x1F", "0x1F"),
        ("no", "no"),
        ("a$b#c:d$$e", "a$b#c:d$$e"),
        ("$FROM-x", "$FROM-x"),
        ("$FROM", "$HOME"),
        ("'$${X} #'", "${X} #"),
        ("'${FROM}'", "${X}: #1"),
    ] {
        std::fs::write(rig.path("agent.yaml"), file.replace("VALUE", written)).unwrap();
        rig.env.insert("FROM".to_owned(), secret.to_owned());
        rig.backend.set_client_secret(secret);
        rig.once("catalog").await.exits(0);
    }
}

#[tokio::test]
async fn a_bad_config_names_the_file_the_key_and_the_cause() {
    for (from, to, message) in [
        (
            "region:",
            "regoin:",
            "`connections.lake.athena.regoin`: unknown key; the nearest known one is `region`",
        ),
        (
            "      region: eu-west-1\n",
            "",
            "`connections.lake.athena.region`: must name a region",
        ),
        (
            "parallelism: 4",
            "parallelism: 0",
            "`connections.lake.parallelism`: `0` is not a whole number from 1 to 256",
        ),
        (
            "metrics: off",
            "metrics: 60",
            "`connections.lake.schedule.metrics`: `60` is no duration",
        ),
        (
            "schema: 'shop*'",
            "database: shop",
            "`connections.lake.athena.scope`: no `include` rule matches",
        ),
        (
            "'shop*'",
            "shop.orders",
            "`connections.lake.athena.scope`: `shop.orders` is more than one name",
        ),
        (
            "[{schema: 'shop*'}]",
            "${UNSET:-}",
            "`connections.lake.athena.scope.include`: its variable is empty",
        ),
        (
            "${SECRET}",
            "${SECRET-x}",
            "`synq.client_secret`: write a variable as",
        ),
        (
            "SSE_S3",
            "SSE_KMS",
            "`connections.lake.query.kms_key`: goes with",
        ),
        (
            "${SECRET}",
            "${UNSET}",
            "`synq.client_secret`: the variable `UNSET` is not set",
        ),
        (
            "'shop*'",
            "'${UNSET:-}'",
            "`connections.lake.athena.scope.include[0].schema`: is empty",
        ),
        (
            "'shop*'",
            "$UNSET",
            "`connections.lake.athena.scope.include[0].schema`: the variable `UNSET` is not set",
        ),
        (
            "parallelism: 4",
            "metrics: {read_footers: mart}",
            "`connections.lake.metrics.read_footers`: `mart` matches no table",
        ),
        ("  log_json: true", "\tlog_json: true", "line 3: not YAML"),
        (
            "log_json: true",
            "name: again",
            "line 4: `name` is given twice",
        ),
        (
            "client_id: id",
            "client_id: id\n  endpoint: http://backend.example:80",
            "`synq.endpoint` would send credentials without TLS",
        ),
        (
            "client_id: id",
            "client_id: id\n  ca_file: agent.yaml",
            "`synq.ca_file`: agent.yaml: must hold",
        ),
    ] {
        load(CLEAN.replace(from, to), &[])
            .await
            .exits(2)
            .says(&format!("agent.yaml: {message}"));
    }
    load(b"\xff\xfea\0", &[])
        .await
        .exits(2)
        .says("save it as UTF-8");
    let bomb: String = (1..40)
        .map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1))
        .collect();
    load(format!("a0: &a0 x\n{bomb}"), &[])
        .await
        .exits(2)
        .says("with its aliases written out");
}

#[tokio::test]
async fn no_message_quotes_a_secret() {
    for line in [
        "client_secret: [hunter2]",
        "client_secret: $hunter2",
        "client_secret: hunter2: x",
        "client_secret: !hunter2",
        "client_secret: *hunter2",
        "client_secret=hunter2: x",
    ] {
        let refused = load(CLEAN.replace("client_secret: ${SECRET}", line), &[])
            .await
            .exits(2);
        assert!(!refused.stderr.contains("hunter2"), "{refused:?}");
    }
    assert!(
        !resolved(CLEAN, &[("SECRET", "hunter2")])
            .await
            .to_string()
            .contains("hunter2")
    );
}

#[tokio::test]
async fn variables_override_the_file_fill_its_gaps_and_are_enough_alone() {
    let variables = [
        (
            "ATHENA_AGENT_CONNECTIONS__MY_LAKE__ATHENA__REGION",
            "us-east-1",
        ),
        (
            "ATHENA_AGENT_CONNECTIONS__MY_LAKE__ATHENA__SCOPE__EXCLUDE",
            "[{schema: hr}]",
        ),
        (
            "ATHENA_AGENT_CONNECTIONS__MY_LAKE__QUERY_LOGS__WORKGROUPS",
            "a, b",
        ),
        ("ATHENA_AGENT_PORT", "tcp://service"),
        ("SYNQ_CLIENT_ID", "007"),
        ("SYNQ_CLIENT_SECRET", "s"),
    ];
    let alone = resolved("", &variables).await;
    assert_eq!(
        (&alone["synq"]["client_id"], &alone["synq"]["endpoint"]),
        (&json!("007"), &json!("developer.synq.io:443"))
    );
    assert_eq!(
        alone["connections"]["my_lake"]["query_logs"]["workgroups"],
        json!(["a", "b"])
    );
    assert_eq!(
        alone["connections"]["my_lake"]["query_logs"]["obfuscation"],
        "redact_literals"
    );

    let layered = resolved(&CLEAN.replace("  lake:", "  My-Lake:"), &variables).await;
    let athena = &layered["connections"]["My-Lake"]["athena"];
    assert_eq!(
        (&layered["synq"]["client_id"], &athena["region"]),
        (&json!("id"), &json!("us-east-1"))
    );
    assert_eq!(
        (
            &athena["scope"]["include"][0]["schema"],
            &athena["scope"]["exclude"][0]["schema"]
        ),
        (&json!("shop*"), &json!("hr"))
    );
    load(
        CLEAN,
        &[("ATHENA_AGENT_CONNECTIONS__LAKE__SCHEDULE__CATALOG", "x")],
    )
    .await
    .exits(2)
    .says("error: ATHENA_AGENT_CONNECTIONS__LAKE__SCHEDULE__CATALOG: ");
}

#[tokio::test]
async fn other_warehouses_and_disabled_connections_need_no_variables() {
    let file = format!("{CLEAN}  pg:\n    name: PG\n    postgres: {{password: '${{UNSET}}'}}\n");
    let file = file + "  old:\n    disabled: true\n    athena: {region: '${UNSET}'}\n";
    load(file.replace("connections", "Connections"), &[])
        .await
        .exits(0)
        .says("connection `pg` is skipped");
}

#[tokio::test]
async fn by_default_the_backend_runs_no_sql_and_has_a_daily_limit() {
    let tasks = &resolved(CLEAN, &[]).await["tasks"];
    assert_eq!(
        *tasks,
        json!({"allow_sql": false, "daily_scan_limit": "1 TiB"})
    );
    let lifted = resolved(CLEAN, &[("ATHENA_AGENT_TASKS__DAILY_SCAN_LIMIT", "Off")]).await;
    assert_eq!(lifted["tasks"]["daily_scan_limit"], "off");
}

#[tokio::test]
async fn the_api_url_fills_the_endpoint_last() {
    let url = ("SYNQ_API_URL", "https://api.us.synq.io");
    let endpoint = ("SYNQ_API_ENDPOINT", "other.example:443");
    assert_eq!(resolved(CLEAN, &[url]).await["synq"]["endpoint"], url.1);
    assert_eq!(
        resolved(CLEAN, &[url, endpoint]).await["synq"]["endpoint"],
        endpoint.1
    );
}

#[tokio::test]
async fn a_connection_that_a_variable_enables_keeps_all_its_keys() {
    let expected = &resolved(CLEAN, &[]).await["connections"]["lake"];
    for (id, variable, value) in [
        ("lake", "LAKE__DISABLED", "false"),
        ("lake", "LAKE", "{disabled: no}"),
        ("prod.eu 1", "PROD_EU_1__DISABLED", "0"),
    ] {
        let file = CLEAN.replace("  lake:\n", &format!("  {id}:\n    disabled: true\n"));
        let variable = format!("ATHENA_AGENT_CONNECTIONS__{variable}");
        let config = resolved(&file, &[(&variable, value)]).await;
        assert_eq!(config["connections"], json!({id: expected}), "{variable}");
    }
}

#[tokio::test]
async fn a_connection_that_a_variable_disables_needs_no_other() {
    let file = format!("{CLEAN}  old:\n    athena: {{region: $UNSET}}\n");
    load(&file, &[]).await.exits(2);
    load(&file, &[("ATHENA_AGENT_CONNECTIONS__OLD__DISABLED", "yes")])
        .await
        .exits(0);
}

#[tokio::test]
async fn a_variable_that_would_lose_rules_or_could_mean_two_connections_is_refused() {
    let schema = (
        "ATHENA_AGENT_CONNECTIONS__LAKE__ATHENA__SCOPE__EXCLUDE__SCHEMA",
        "hr",
    );
    let table = (
        "ATHENA_AGENT_CONNECTIONS__LAKE__ATHENA__SCOPE__EXCLUDE__TABLE",
        "cards",
    );
    load(CLEAN, &[schema]).await.exits(0);
    let lost = "it would replace all of `connections.lake.athena.scope.exclude`";
    load(CLEAN, &[schema, table]).await.exits(2).says(lost);
    load(CLEAN.replace("include", "exclude"), &[table])
        .await
        .exits(2)
        .says(lost);

    let file = format!("{CLEAN}  a-b: {{disabled: true}}\n  a.b: {{disabled: true}}\n");
    load(
        file,
        &[("ATHENA_AGENT_CONNECTIONS__A_B__DISABLED", "false")],
    )
    .await
    .exits(2)
    .says("could mean any of the connections `a-b`, `a.b`");
}

#[tokio::test]
async fn the_generated_pages_are_current() {
    let rig = Rig::new(Lake::empty()).await;
    let reference = rig
        .execute(&["config-schema", "--markdown"])
        .await
        .exits(0)
        .stdout;
    let stale = "it is stale: write it again with `athena-agent config-schema`";
    assert!(
        reference == include_str!("../../../../docs/config-reference.md"),
        "docs/config-reference.md: {stale} --markdown"
    );
    let schema = rig.execute(&["config-schema"]).await.exits(0).stdout;
    assert!(
        schema == include_str!("../../../../docs/config.schema.json"),
        "docs/config.schema.json: {stale}"
    );
}

#[tokio::test]
async fn the_examples_in_the_manual_load() {
    let pages = [
        include_str!("../../../../README.md"),
        include_str!("../../../../docs/configuration.md"),
    ];
    for page in pages {
        let example = page
            .split("```yaml\n")
            .nth(1)
            .and_then(|rest| rest.split("```").next())
            .unwrap();
        load(
            example,
            &[("SYNQ_CLIENT_ID", "id"), ("SYNQ_CLIENT_SECRET", "s")],
        )
        .await
        .exits(0);
    }
}
