//! `iam-policy` for the agent's own identity and for the member role.

use itertools::Itertools;
use serde_json::{Value, json};

use super::organization;
use crate::rig::Rig;

/// Each statement's resources, by its id.
async fn policy(rig: &Rig, flags: &[&str]) -> Value {
    let printed = rig.execute(&[&["iam-policy"], flags].concat()).await;
    let policy: Value = serde_json::from_str(&printed.exits(0).stdout).unwrap();
    let statements = policy["Statement"].as_array().unwrap();
    assert!(statements.iter().map(|it| &it["Sid"]).all_unique());
    let entry = |it: &Value| {
        (
            it["Sid"].as_str().unwrap().to_owned(),
            it["Resource"].clone(),
        )
    };
    statements.iter().map(entry).collect()
}

#[tokio::test]
async fn the_agents_policy_covers_every_connection_and_organization_without_a_call() {
    let (mut rig, _) = organization().await;
    rig.config["state"]["checkpoint_url"] = json!("s3://state/agent");
    rig.config["destinations"] = json!({"archive": {"files": {"url": "s3://archive/lake"}}});
    let role = "arn:aws:iam::999999999999:role/reader";
    rig.config["connections"] =
        json!({"far": {"athena": {"region": "eu-west-1", "role_arn": role}}});
    assert_eq!(
        policy(&rig, &["--own"]).await,
        json!({
            "AssumeTheReader": [role, "arn:aws:iam::*:role/athena-agent"],
            "KeepTheCheckpoint": [
                "arn:aws:s3:::state/agent/far/checkpoint.json*",
                "arn:aws:s3:::state/agent/acme-*/checkpoint.json*",
            ],
            "MissTheCheckpoint": ["arn:aws:s3:::state"],
            "ListAccounts": ["*"],
            "WriteTheArchive": ["arn:aws:s3:::archive/lake/*"],
            "ListTheArchive": ["arn:aws:s3:::archive"],
        })
    );

    // One connection's exclusion must not deny what another reads.
    let excluding = |rules| json!({"athena": {"region": "eu-west-1", "scope": {"exclude": rules}}});
    rig.config["connections"] = json!({
        "a": excluding(json!([{"schema": "hr"}, {"schema": "raw"}])),
        "b": excluding(json!([{"schema": "hr"}])),
    });
    let denied = &policy(&rig, &["--own"]).await["NotWhatIsExcluded"];
    assert_eq!(*denied, json!(["arn:aws:glue:eu-west-1:*:table/hr/*"]));
    assert!(rig.aws.calls().is_empty());
}

#[tokio::test]
async fn the_member_roles_policy_covers_each_region_of_its_partition_without_a_call() {
    let (mut rig, _) = organization().await;
    rig.config["state"]["checkpoint_url"] = json!("s3://state/agent");
    let acme = &mut rig.config["organizations"]["acme"];
    acme["regions"] = json!(["cn-north-1", "cn-northwest-1"]);
    acme["accounts"] = json!({"include": ["011111111111"]});
    let member = policy(&rig, &["--connection", "acme"]).await;
    assert_eq!(
        member["ReadHistory"],
        json!([
            "arn:aws-cn:athena:cn-north-1:*:workgroup/*",
            "arn:aws-cn:athena:cn-northwest-1:*:workgroup/*",
        ])
    );
    assert!(member.get("KeepTheCheckpoint").is_none());
    assert_eq!(policy(&rig, &[]).await, member);
    assert_eq!(
        policy(&rig, &["--own"]).await["AssumeTheReader"],
        json!(["arn:aws-cn:iam::011111111111:role/athena-agent"])
    );
    assert!(rig.aws.calls().is_empty());
}
