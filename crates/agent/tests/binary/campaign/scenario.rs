//! What stays the same throughout one seed: the agent's config, and the faults that last.

use athena_agent_sandbox::AwsFault;
use serde_json::json;

use super::agent::use_container_credentials;
use super::world::{COUNTED, EXCLUDED};
use crate::rig::Rig;

pub const CHECKPOINTS: &str = "s3://agent-state/checkpoints";
pub const ARCHIVE: &str = "s3://agent-archive/athena";
/// With this limit, a large catalog has to go in parts.
pub const SMALL_REQUEST_BYTES: usize = 8 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Destination {
    Synq,
    OpenLineage,
    Files,
}

impl Destination {
    pub const ALL: [Self; 3] = [Self::Synq, Self::OpenLineage, Self::Files];
}

#[derive(Clone, Debug, Default)]
pub struct Scenario {
    /// How often the world and the faults change.
    pub steps: usize,
    /// Otherwise `run --once` is started again and again.
    pub is_daemon: bool,
    pub has_checkpoint_in_s3: bool,
    pub assumes_role: bool,
    pub is_large: bool,
    /// Whether it starts from a checkpoint of release 0.1.
    pub is_upgrade: bool,
    /// The value of `query_logs.identity`.
    pub identity: &'static str,
    /// How each read of one table's files fails, to the very end.
    pub broken_table: Option<AwsFault>,
    /// It is down from the middle of the run until the others have everything.
    pub outage: Option<Destination>,
    /// It gets a new endpoint at the end, which must get everything.
    pub late_endpoint: Option<Destination>,
    /// Rows that each Delta commit claims beyond the truth.
    pub extra_delta_rows: u64,
}

impl Scenario {
    /// Apart from the first two, the periods share no factor, so that the settings meet in many ways.
    pub fn of(seed: u64) -> Self {
        let broken_table = match seed % 11 {
            0 => Some(AwsFault::Denied),
            3 => Some(AwsFault::Throttle),
            5 => Some(AwsFault::Internal),
            8 => Some(AwsFault::Hang),
            _ => None,
        };
        Self {
            steps: 30,
            is_daemon: seed & 1 == 0,
            has_checkpoint_in_s3: seed & 2 != 0,
            assumes_role: seed % 13 < 2 || seed % 13 > 8,
            is_large: seed % 23 == 22,
            is_upgrade: matches!(seed % 5, 1 | 2),
            identity: ["user", "off", "role"][(seed % 3) as usize],
            broken_table,
            outage: Destination::ALL.get((seed % 7) as usize).copied(),
            late_endpoint: Destination::ALL.get((seed % 17 % 4) as usize).copied(),
            extra_delta_rows: 0,
        }
    }

    pub fn configure(&self, rig: &mut Rig) {
        rig.aws.set_page_size(if self.is_large { 100 } else { 6 });
        rig.config["agent"]["log_level"] = json!("trace");
        if self.has_checkpoint_in_s3 {
            rig.config["state"]["checkpoint_url"] = json!(CHECKPOINTS);
        }
        rig.config["destinations"] = json!({
            "lineage": {"openlineage": {"dataset_events": true}},
            "archive": {"files": {"url": ARCHIVE}},
        });
        use_container_credentials(rig);
        let connection = rig.connection();
        let interval = if self.is_large { "3s" } else { "1s" };
        connection["schedule"] = json!({
            "catalog": interval,
            "metrics": interval,
            "query_logs": "600ms",
            "deadline": if self.is_large { "30s" } else { "8s" },
        });
        connection["catalog"] = json!({"tag_parameters": ["*"]});
        // Among many tables on a busy machine, one could run out of time, and then rightly has no count yet.
        let table_timeout = if self.is_large { "10s" } else { "2s" };
        connection["metrics"] = json!({"table_timeout": table_timeout, "read_footers": [COUNTED]});
        connection["query_logs"]["identity"] = json!(self.identity);
        connection["athena"]["request_timeout"] = json!("1s");
        connection["athena"]["scope"] = json!({"exclude": [{"schema": EXCLUDED}]});
        if self.assumes_role {
            connection["athena"]["role_arn"] = json!("arn:aws:iam::123456789012:role/reader");
        }
    }
}
