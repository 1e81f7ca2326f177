//! Records in an agent's store which role fills it.
//!
//! A command that runs under other credentials may see more than the agent does. It must not add
//! that to the store, from which the agent would send it.

use athena_agent_store::Singleton;
use serde::{Deserialize, Serialize};

/// The IAM role or user that the agent reads AWS as.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Reader(Option<String>);

impl Reader {
    /// Each session of a role is the same reader.
    pub fn of(principal_arn: &str) -> Self {
        let role = principal_arn
            .rsplit_once('/')
            .filter(|_| principal_arn.contains(":assumed-role/"));
        Self(Some(
            role.map_or(principal_arn, |(role, _)| role).to_owned(),
        ))
    }
}

impl Singleton for Reader {
    const KEY: &'static str = "reader";
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reader_that_release_0_2_stores_stays_readable() {
        let stored = serde_json::json!("arn:aws:sts::123456789012:assumed-role/agent");
        let read: Reader = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(serde_json::to_value(read).unwrap(), stored);
    }
}
