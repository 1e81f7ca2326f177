//! What must not leave, or be paid for, under default settings.

use athena_agent_sandbox::{Answer, AwsFault, Call, Lake, Query, hive_table, view};
use serde_json::json;

use crate::rig::Rig;
use crate::sql_rig::{TB, monitor, one, rig_answering};

fn lake_with_a_secret() -> Lake {
    let mut lake = Lake::empty();
    let columns = [("name", "string")];
    lake.put_table("hr", hive_table("salaries", "s3://lake/salaries", &columns));
    lake.put_table("web", hive_table("hits", "s3://lake/hits", &columns));
    let target = json!({"CatalogId": "123456789012", "DatabaseName": "hr", "Name": "salaries"});
    lake.put_table("web", json!({"Name": "shortcut", "TargetTable": target}));
    let columns = [("name", "varchar")];
    let keyed = "SELECT name FROM hits WHERE name <> 'hmac-key'";
    lake.put_table("web", view("keyed", "web", keyed, &columns));
    lake.put_table(
        "web",
        view("pay", "web", "SELECT name FROM hr.salaries", &columns),
    );
    lake.add_query(Query::new(
        "INSERT INTO web.hits SELECT name FROM web.shortcut",
    ));
    lake.add_query(Query::new("SELECT name FROM hr.salaries"));
    lake
}

fn exclude_hr(rig: &mut Rig) {
    rig.connection()["athena"]["scope"] = json!({"exclude": [{"schema": "hr"}]});
}

#[tokio::test]
async fn neither_a_literal_nor_an_excluded_table_leaves_through_a_view_or_a_link() {
    let mut rig = Rig::new(lake_with_a_secret()).await;
    exclude_hr(&mut rig);
    let printed = rig
        .execute(&["run", "--dry-run"])
        .await
        .exits(0)
        .says("WHERE name <> ?");
    for word in ["hmac-key", "salaries", "shortcut"] {
        assert!(
            !printed.stdout.contains(word),
            "{word} in {}",
            printed.stdout
        );
    }
}

#[tokio::test]
async fn a_new_exclude_takes_effect_on_what_is_stored_before_anything_is_shown() {
    let mut rig = Rig::new(lake_with_a_secret()).await;
    rig.once("catalog,query-logs").await.exits(0);
    let shown = async |rig: &Rig| {
        let queries = rig
            .execute(&["show", "queries", "--format", "json"])
            .await
            .stdout;
        queries + &rig.execute(&["show", "lineage"]).await.stdout
    };
    assert!(shown(&rig).await.contains("salaries"));
    exclude_hr(&mut rig);
    let after = shown(&rig).await;
    assert!(
        after.contains("web.keyed") && !after.contains("salaries") && !after.contains("shortcut"),
        "{after}"
    );
}

#[tokio::test]
async fn what_a_command_sees_under_another_role_is_not_sent_by_the_agent() {
    let mut lake = Lake::generated(1, 1);
    lake.add_query(Query::new("SELECT 1").workgroup("hr"));
    let mut rig = Rig::new(lake).await;
    let deny_hr = |call: &Call| (call.request["WorkGroup"] == "hr").then_some(AwsFault::Denied);
    rig.aws.on_call(deny_hr);
    rig.once("query-logs").await.exits(3);

    rig.aws.on_call(|_| None);
    rig.connection()["athena"]["role_arn"] = json!("arn:aws:iam::123456789012:role/admin");
    rig.execute(&["show", "queries"])
        .await
        .exits(3)
        .says("cannot be read");

    rig.aws.on_call(deny_hr);
    rig.connection()["athena"]["role_arn"].take();
    rig.once("query-logs").await.exits(3);
    assert!(rig.query_logs().is_empty());
}

#[tokio::test]
async fn no_sql_runs_on_a_link_to_an_excluded_table() {
    let mut rig = Rig::new(lake_with_a_secret()).await;
    exclude_hr(&mut rig);
    rig.always_answer(one());
    let through_link = "SELECT count(*) FROM web.shortcut";
    rig.query(&[through_link])
        .await
        .exits(2)
        .says("out of scope");
    let _agent = rig.serve_tasks();
    assert!(
        rig.ask(monitor(&[through_link]))
            .await
            .error()
            .contains("out of scope")
    );
    assert_eq!(rig.aws.count("StartQueryExecution"), 0);
    assert_eq!(
        rig.ask(monitor(&["SELECT count(*) FROM web.hits"]))
            .await
            .error,
        None
    );
}

#[tokio::test]
async fn the_daily_scan_limit_holds_for_queued_queries_and_across_a_restart() {
    let mut rig = rig_answering(one()).await;
    rig.config["tasks"]["daily_scan_limit"] = json!("3 TiB");
    rig.connection()["parallelism"] = json!(1);
    let mut agent = rig.serve_tasks();
    let ids: Vec<_> = (0..5).map(|_| rig.send(monitor(&["SELECT 1"]))).collect();
    for id in &ids {
        rig.reply_to(id).await;
    }
    assert_eq!(rig.aws.count("StartQueryExecution"), 3);
    agent.signal("TERM").await;
    agent.exit_code().await;

    let _agent = rig.serve_tasks();
    assert!(
        rig.ask(monitor(&["SELECT 1"]))
            .await
            .error()
            .contains("`tasks.daily_scan_limit`")
    );
    assert_eq!(rig.aws.count("StartQueryExecution"), 3);
}

#[tokio::test]
async fn queries_that_run_at_once_share_the_daily_scan_limit() {
    let mut rig = rig_answering(Answer::Hang { scanned: 2 * TB }).await;
    rig.config["tasks"]["daily_scan_limit"] = json!("3 TiB");
    let _agent = rig.serve_tasks();
    let reply = rig.ask(monitor(&["SELECT 1", "SELECT 2"])).await;
    assert!(reply.error().contains("`tasks.daily_scan_limit`"));
    rig.until_states(&["CANCELLED", "CANCELLED"]).await;
}
