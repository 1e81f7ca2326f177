//! A whole organization from one config.

mod commands;
mod discovery;
mod policies;

use athena_agent_sandbox::{Lake, Member, Query, view};
use serde_json::{Value, json};

use crate::rig::Rig;
use crate::sql_rig::TB;

const PROD: &str = "acme-011111111111-eu-west-1";
const BI: &str = "acme-222222222222-eu-west-1";
const NEW: &str = "acme-333333333333-eu-west-1";

fn add_account(rig: &Rig, id: &str, name: &str, tables: usize) -> Member {
    let mut lake = Lake::generated(tables, 1);
    id.split('-')
        .nth(1)
        .unwrap()
        .clone_into(&mut lake.account_id);
    let member = rig.aws.add_member(name, lake);
    member.require_external_id("x1");
    member
}

/// The accounts `prod` of one table and `bi` of two. The management account is excluded.
async fn organization() -> (Rig, [Member; 2]) {
    let mut rig = Rig::new(Lake::generated(5, 1)).await;
    rig.config["connections"] = Value::Null;
    rig.config["connection_defaults"] = json!({"query_logs": {"pages_per_second": 1000}});
    rig.config["organizations"] = json!({"acme": {
        "role_name": "athena-agent",
        "external_id": "x1",
        "regions": ["eu-west-1"],
        "accounts": {"exclude": ["Management", "sandbox-*"]},
        "refresh_interval": "100ms",
    }});
    let members = [
        add_account(&rig, PROD, "prod", 1),
        add_account(&rig, BI, "bi", 2),
    ];
    (rig, members)
}

/// `prod` has spent $5, and later `bi` $10 and then `prod` $15. Each has a view.
pub async fn organization_with_history() -> Rig {
    let (rig, [prod, bi]) = organization().await;
    for (member, terabytes, hours) in [(&prod, 1, 3), (&bi, 2, 2), (&prod, 3, 1)] {
        let query = Query::new("SELECT * FROM db_0.t_0").scanned(terabytes * TB);
        let mut lake = member.lake();
        lake.add_query(query.age(std::time::Duration::from_hours(hours)));
        let sql = "SELECT 1 AS one FROM db_0.t_0";
        lake.put_table("db_0", view("v", "db_0", sql, &[("one", "int")]));
    }
    rig
}

fn column<'a>(rows: &'a [Value], name: &str) -> Vec<&'a str> {
    rows.iter().map(|row| row[name].as_str().unwrap()).collect()
}
