//! What one config says for many connections: defaults, anchors and organizations.

use serde_json::{Value, json};

use crate::config::{load, resolved};

const SHARED: &str = "\
synq: {client_id: id, client_secret: s}
x-hidden: &hidden
  - {schema: hr}
x-unused: ${NOT_SET}
x-slow: &slow {catalog: 6h, metrics: 6h}
connection_defaults:
  parallelism: 4
  athena:
    region: eu-west-1
    access_key_id: shared
    secret_access_key: s
    external_id: x1
    scope: {include: [{schema: 'shop*'}], exclude: *hidden}
  schedule: {<<: *slow, metrics: 30m}
  query_logs: {workgroups: [a, b]}
organizations:
  acme:
    role_name: athena-agent
    regions: [eu-west-1]
    accounts: {exclude: [012345678901]}
connections:
  bare:
  own:
    athena:
      aws_profile: mine
      scope: {include: [{schema: mart}], exclude: [{schema: cards}]}
    schedule: {catalog: 2h}
    query_logs: {workgroups: [c]}
";

fn schemas(rules: &Value) -> Value {
    let rules = rules.as_array().unwrap().iter();
    rules.map(|rule| rule["schema"].clone()).collect()
}

#[tokio::test]
async fn a_connections_own_values_win_and_exclusions_add_up() {
    let config = resolved(SHARED, &[]).await;
    let summary = |id: &str| {
        let connection = &config["connections"][id];
        let athena = &connection["athena"];
        json!([
            connection["parallelism"],
            connection["schedule"]["catalog"],
            connection["schedule"]["metrics"],
            connection["query_logs"]["workgroups"],
            athena["access_key_id"],
            schemas(&athena["scope"]["include"]),
            schemas(&athena["scope"]["exclude"]),
        ])
    };
    let bare = json!([4, "6h", "30m", ["a", "b"], "shared", ["shop*"], ["hr"]]);
    let own = json!([4, "2h", "30m", ["c"], null, ["mart"], ["hr", "cards"]]);
    assert_eq!([summary("bare"), summary("own")], [bare, own]);
    let excluded = &config["organizations"]["acme"]["accounts"]["exclude"];
    assert_eq!(*excluded, json!(["012345678901"]));
}

#[tokio::test]
async fn ordinary_variations_mean_the_same() {
    let clean = resolved(SHARED, &[]).await;
    for (from, to) in [
        ("\n", "\r\n"),
        ("synq:", "\u{feff}synq:"),
        ("connection_defaults", "connectionDefaults"),
        ("x-slow", "X-Slow"),
        ("parallelism: 4", "Parallelism: '4'"),
        ("regions: [eu-west-1]", "regions: EU-WEST-1, eu-west-1"),
        ("[012345678901]", "'012345678901'"),
        ("bare:", "bare: {}"),
    ] {
        assert_eq!(
            resolved(&SHARED.replace(from, to), &[]).await,
            clean,
            "{to}"
        );
    }
}

#[tokio::test]
async fn variables_override_the_defaults_but_not_a_connections_own_value() {
    let variables = [
        ("ATHENA_AGENT_CONNECTION_DEFAULTS__SCHEDULE__CATALOG", "9h"),
        ("ATHENA_AGENT_CONNECTIONS__BARE__PARALLELISM", "7"),
        ("ATHENA_AGENT_ORGANIZATIONS__ACME__ROLE_NAME", "other"),
    ];
    let config = resolved(SHARED, &variables).await;
    let connections = &config["connections"];
    assert_eq!(connections["bare"]["schedule"]["catalog"], "9h");
    assert_eq!(connections["own"]["schedule"]["catalog"], "2h");
    assert_eq!(connections["bare"]["parallelism"], 7);
    assert_eq!(config["organizations"]["acme"]["role_name"], "other");
}

#[tokio::test]
async fn a_connection_that_the_defaults_disable_needs_no_variable() {
    let file = SHARED
        .replace("parallelism: 4", "disabled: true")
        .replace("bare:", "bare: {disabled: false}")
        .replace("mine", "${NOT_SET}");
    let config = resolved(&file, &[]).await;
    assert_eq!(config["connections"]["own"]["disabled"], true);
    assert_eq!(config["connections"]["bare"]["disabled"], false);
}

#[tokio::test]
async fn an_account_in_an_id_is_refused_only_where_nothing_else_says_what_is_read() {
    let id = "main-123456789012-eu-west-1";
    let with_region = format!("{id}: {{athena: {{region: eu-west-1}}}}");
    let config = resolved(&SHARED.replace("bare:", &with_region), &[]).await;
    assert_eq!(config["connections"][id]["disabled"], false);
    let bare = load(SHARED.replace("bare:", &format!("{id}:")), &[]).await;
    bare.exits(2).says("acme-ACCOUNT-REGION");
}

#[tokio::test]
async fn an_error_names_the_key_where_it_was_written() {
    #[rustfmt::skip]
    let cases = [
        ("30m", "30", "`connection_defaults.schedule.metrics`"),
        ("2h", "2", "`connections.own.schedule.catalog`"),
        ("parallelism: 4", "query: {output_location: x}", "`connection_defaults.query.output_location`"),
        ("bare:", "bare: {query: {output_location: x}}", "`connections.bare.query.output_location`"),
        ("schema: hr", "schema: hr.pay", "`connection_defaults.athena.scope`"),
        ("schema: cards", "schema: a.b", "`connections.own.athena.scope`"),
        ("012345678901", "12345678901", "`organizations.acme.accounts`: `12345678901` is not an account's id"),
        ("role_name: athena-agent", "role_name: arn:aws:iam::1:role/a", "`organizations.acme.role_name`"),
        ("[eu-west-1]", "['*']", "`organizations.acme.regions`"),
        ("[eu-west-1]", "[eu-west-1, cn-north-1]", "several of AWS's partitions"),
        ("bare:", "acme:", "needs the id `acme`"),
    ];
    for (from, to, message) in cases {
        load(SHARED.replace(from, to), &[])
            .await
            .exits(2)
            .says(message);
    }
}

#[tokio::test]
async fn aliases_cannot_get_past_the_limits() {
    let nested = |text: &str| format!("{}{text}{}", "[".repeat(20), "]".repeat(20));
    let deep = format!("x-a: &a {}\nx-b: {}\n", nested("x"), nested("*a"));
    let anchors: String = (0..25).map(|number| format!("&a{number} [")).collect();
    let copied = format!("x-a: {anchors}{}{}\n", "x".repeat(900_000), "]".repeat(25));
    for file in [deep, copied] {
        load(file, &[])
            .await
            .exits(2)
            .says("with its aliases written out");
    }
}
