//! Identity and temporary credentials. A member account's role leads into that account.
//! Any other may be assumed too, and leads into the lake's.

use std::{collections::HashMap, time::Duration};

use chrono::{DateTime, SecondsFormat, Utc};
use serde_json::json;

use super::{
    error::{Error, Result, element},
    route::Request,
};

pub(super) struct Sessions {
    pub lifetime: Duration,
    by_access_key: HashMap<String, Session>,
}

struct Session {
    arn: String,
    expires: DateTime<Utc>,
}

impl Default for Sessions {
    fn default() -> Self {
        Self {
            lifetime: Duration::from_secs(3600),
            by_access_key: HashMap::new(),
        }
    }
}

impl Sessions {
    pub fn is_expired(&self, access_key: &str) -> bool {
        let session = self.by_access_key.get(access_key);
        session.is_some_and(|session| session.expires <= Utc::now())
    }

    pub fn arn(&self, access_key: &str) -> Option<String> {
        Some(self.by_access_key.get(access_key)?.arn.clone())
    }

    pub fn expire_all(&mut self) {
        for session in self.by_access_key.values_mut() {
            session.expires = DateTime::UNIX_EPOCH;
        }
    }

    pub fn serve(&mut self, account: &str, request: &Request) -> Result<String> {
        let operation = request.call.operation.as_str();
        let result = match operation {
            "GetCallerIdentity" => {
                let arn = match self.by_access_key.get(&request.call.access_key) {
                    Some(session) => session.arn.clone(),
                    None => format!("arn:aws:iam::{account}:user/sandbox"),
                };
                element("Account", account)
                    + &element("Arn", &arn)
                    + &element("UserId", "AIDASANDBOX")
            }
            "AssumeRole" | "AssumeRoleWithWebIdentity" => {
                let (role, name) = (request.text("RoleArn"), request.text("RoleSessionName"));
                let Some((_, role)) = role.rsplit_once('/').filter(|_| !name.is_empty()) else {
                    return Err(Error::invalid("sts", "Invalid RoleArn or RoleSessionName"));
                };
                let arn = format!("arn:aws:sts::{account}:assumed-role/{role}/{name}");
                let user = element("Arn", &arn)
                    + &element("AssumedRoleId", &format!("AROASANDBOX:{name}"));
                let names = [
                    "AccessKeyId",
                    "SecretAccessKey",
                    "SessionToken",
                    "Expiration",
                ];
                let fields = names.iter().zip(self.issue(arn));
                let credentials: String =
                    fields.map(|(name, value)| element(name, &value)).collect();
                format!(
                    "<Credentials>{credentials}</Credentials><AssumedRoleUser>{user}</AssumedRoleUser>"
                )
            }
            _ => return Err(Error::denied(&request.call)),
        };
        Ok(format!(
            "<{operation}Response><{operation}Result>{result}</{operation}Result></{operation}Response>"
        ))
    }

    pub fn container_credentials(&mut self, account: &str) -> String {
        let arn = format!("arn:aws:sts::{account}:assumed-role/task/container");
        let [key, secret, token, expiry] = self.issue(arn);
        json!({"AccessKeyId": key, "SecretAccessKey": secret, "Token": token, "Expiration": expiry})
            .to_string()
    }

    /// A new access key, secret, session token and expiry.
    fn issue(&mut self, arn: String) -> [String; 4] {
        let number = self.by_access_key.len() + 1;
        let (key, expires) = (
            format!("ASIASANDBOX{number:09}"),
            Utc::now() + self.lifetime,
        );
        self.by_access_key
            .insert(key.clone(), Session { arn, expires });
        [
            key,
            format!("sandbox-secret-key-{number}"),
            format!("sandbox-session-token-{number}"),
            expires.to_rfc3339_opts(SecondsFormat::Millis, true),
        ]
    }
}
