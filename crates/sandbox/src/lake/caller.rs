//! Who starts a query, as CloudTrail records it.

use std::sync::Arc;

use serde_json::{Value, json};

/// Who started a query.
#[derive(Clone, Debug, Default)]
pub(crate) enum Caller {
    /// The IAM user `sandbox`.
    #[default]
    Sandbox,
    /// A role's name and its session's.
    Role(Arc<(String, String)>),
    /// A `userIdentity`, as it is.
    Other(Arc<Value>),
}

impl Caller {
    pub fn user_identity(&self, account: &str) -> Value {
        match self {
            Self::Sandbox => json!({
                "type": "IAMUser",
                "accountId": account,
                "arn": format!("arn:aws:iam::{account}:user/sandbox"),
                "userName": "sandbox",
            }),
            Self::Role(names) => {
                let (role, session) = &**names;
                json!({
                    "type": "AssumedRole",
                    "accountId": account,
                    "arn": format!("arn:aws:sts::{account}:assumed-role/{role}/{session}"),
                    "sessionContext": {"sessionIssuer": {"type": "Role", "userName": role}},
                })
            }
            Self::Other(identity) => Value::clone(identity),
        }
    }
}
