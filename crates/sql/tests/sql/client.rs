use athena_agent_sql::{Dialect, Source, Statement, client_of, comment_user};

use crate::check_all;

const ID: &str = "0f8fad5b-d9cb-469f-a165-70867728950e";

/// All that is found in `sql`. In both, `<ID>` stands for a UUID.
fn described(sql: &str) -> String {
    let sql = sql.replace("<ID>", ID);
    let Some(client) = client_of(&Statement::in_dialect(&Source::new(&sql), Dialect::Athena))
    else {
        return String::new();
    };
    let dbt = client.dbt.unwrap_or_default();
    let user = comment_user(&sql).map(|user| format!("by {user}"));
    let name = Some(client.name.label().to_owned());
    let parts = [
        name,
        client.dashboard,
        dbt.version,
        dbt.resource_type,
        dbt.node_id,
        user,
    ];
    Vec::from_iter(parts.into_iter().flatten())
        .join(" ")
        .replace(ID, "<ID>")
}

#[test]
fn each_client_is_told_by_its_comment() {
    let cases = [
        (
            "-- /* {\"app\": \"dbt\", \"dbt_version\": \"1.9.1\", \"profile_name\": \"zq\", \"node_id\": \"model.shop.Orders\"} */\nSELECT 1",
            "dbt 1.9.1 model model.shop.Orders",
        ),
        (
            "SELECT 1\n-- Looker Query Context '{\"user_id\":7,\"history_slug\":\"ab12\"}'",
            "looker by 7",
        ),
        (
            "-- Metabase:: userID: 7 queryType: MBQL queryHash: ab12\r\nSELECT 1",
            "metabase by 7",
        ),
        ("-- Metabase\nSELECT 1", "metabase"),
        (
            "/* Username: a@example.com, query_id: 12, Queue: queries, Scheduled: False */ SELECT 1",
            "redash 12 by a@example.com",
        ),
        (
            "/* Query Hash: ab12, query_id: adhoc, Username: Scheduled */ SELECT 1",
            "redash",
        ),
        ("/* QuickSight <ID> */ SELECT 1", "quicksight"),
        (
            "/* QuickSight <ID>\n{\"partner\":\"QuickSight\",\"entityId\":\"<ID>\"} */ SELECT 1",
            "quicksight <ID>",
        ),
        (
            "/* QuickSight <ID> */ /* {\"partner\":\"QuickSight\",\"entityId\":\"<ID>\"} */ SELECT 1",
            "quicksight <ID>",
        ),
        (
            r#"SELECT 1 /* { "tableau-query-origins": {"dashboard-luid": "<ID>"} } */"#,
            "tableau <ID>",
        ),
        (
            "SELECT 1;\n-- {\"email\":\"a@example.com\",\"url\":\"https://modeanalytics.com/zq/reports/0123456789ab/runs/1\"}",
            "mode 0123456789ab by a@example.com",
        ),
        (
            "SELECT 1\n-- Hex query metadata: {\"project_id\": \"<ID>\", \"project_name\": \"zq\"}",
            "hex <ID>",
        ),
    ];
    check_all(cases, described);
}

#[test]
fn only_values_in_the_shape_of_an_id_are_taken() {
    let cases = [
        (
            r#"SELECT 1 /* {"app": "dbt", "node_id": "test.shop.accepted_values_t_c__zq.1a"} */"#,
            "dbt test",
        ),
        (
            r#"/* {"app": "dbt", "dbt_version": "zq", "node_id": "model.zq@example.com"} */"#,
            "dbt model",
        ),
        (
            r#"/* {"app": "dbt", "node_id": "source.shop.zq.zq"} */"#,
            "dbt source",
        ),
        ("/* query_id: zq@example.com, Queue: queries */", "redash"),
        (r#"/* QuickSight <ID> {"entityId": "zq"} */"#, "quicksight"),
        (r#"-- Hex query metadata: {"project_id": "zq"}"#, "hex"),
        (
            r#"-- {"url": "https://modeanalytics.com/a/reports/zq"}"#,
            "mode",
        ),
    ];
    check_all(cases, described);
}

#[test]
fn other_comments_and_strings_name_no_client() {
    let statements = [
        r#"/* {"app": "other", "note": "dbt", "node_id": "model.zq"} */"#,
        r#"SELECT '/* {"app": "dbt", "node_id": "model.zq"} */'"#,
        r#"/* } "dbt" { */"#,
        "-- Metabase is slow here",
        "/* QuickSight needs this */",
        "/* query_id: 12 */",
        r#"-- {"url": "https://modeanalytics.com.example.com/"}"#,
    ];
    check_all(statements.map(|sql| (sql, "")), described);
}
