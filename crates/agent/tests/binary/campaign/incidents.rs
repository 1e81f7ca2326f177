//! What happens between two steps: to the process, its disk, its clock, its grants or its config.

use athena_agent_sandbox::{Backend, Consumer};
use chrono::TimeDelta;

use super::agent::faketime;
use super::oracle::leaks;
use super::run::Run;
use super::world::Hidden;

impl Run {
    /// Perhaps causes one incident.
    pub async fn cause_incident(&mut self) {
        self.agent.limit_disk(None).await;
        // It is drawn apart, so that the seed's later choices do not depend on what can happen now.
        let mut rng = self.rng.fork();
        let name = match rng.u8(0..40) {
            0..4 => {
                self.agent.kill().await;
                "kill -9"
            }
            4 | 5 => {
                self.agent.kill().await;
                self.lose_disk()
            }
            6 | 7 => {
                self.errors.extend(leaks::in_state(&self.rig));
                _ = std::fs::remove_file(self.rig.path("state/lake/store.sqlite"));
                "the store deleted while in use"
            }
            8..11 => {
                self.agent.limit_disk(rng.choice([0, 1, 100, 600])).await;
                "a full disk"
            }
            11 | 12 => {
                self.rig.aws.expire_credentials();
                "AWS credentials expired"
            }
            13 | 14 => {
                self.rig.backend.revoke_tokens();
                "SYNQ's tokens revoked"
            }
            15..18 if faketime().is_some() => {
                let offsets = ["+0", "+3h", "-3h", "+50d", "-400d"];
                self.agent.set_clock(rng.choice(offsets).unwrap());
                "the agent's clock jumped"
            }
            18 | 19 => {
                let minutes = rng.choice([0, -10, 90, -3000]).unwrap();
                let backend = &self.rig.backend;
                backend.set_clock_offset(TimeDelta::minutes(minutes));
                "SYNQ's clock jumped"
            }
            20..25 if self.faults.state().has_sent_a_list => {
                self.toggle_hidden(rng.choice([Hidden::Database, Hidden::Tables]).unwrap())
            }
            // Before that, a version 1 checkpoint may still wait to be told which SYNQ it is about.
            25 if self.faults.state().has_sent_a_list => self.change_endpoint(rng.bool()).await,
            _ => return,
        };
        self.agent.note(name);
        self.faults.state().count(name);
    }

    /// Without its checkpoint the agent would be a new one, so one that is on the disk is spared.
    fn lose_disk(&mut self) -> &'static str {
        self.errors.extend(leaks::in_state(&self.rig));
        if self.scenario.has_checkpoint_in_s3 {
            _ = std::fs::remove_dir_all(self.rig.path("state"));
            return "a lost disk";
        }
        _ = std::fs::remove_file(self.rig.path("state/lake/store.sqlite-wal"));
        _ = std::fs::remove_file(self.rig.path("state/lake/store.sqlite"));
        "a lost store"
    }

    fn toggle_hidden(&mut self, hidden: Hidden) -> &'static str {
        let was_hidden = self.faults.state().hidden.take().is_some();
        if was_hidden {
            self.world.reveal_database(&mut self.rig.aws.lake());
            return "a hidden database revealed";
        }
        self.faults.state().hidden = Some(hidden);
        self.world.hide_database(&mut self.rig.aws.lake(), hidden);
        "a database hidden"
    }

    /// The new endpoint is owed everything, whatever the old one had.
    async fn change_endpoint(&mut self, is_synq: bool) -> &'static str {
        self.agent.kill().await;
        self.check_past_deliveries();
        let name = if is_synq {
            self.rig.backend = Backend::start().await.unwrap();
            self.sent_before_upgrade.clear();
            "a new SYNQ endpoint"
        } else {
            self.consumer = Consumer::start().await.unwrap();
            "a new OpenLineage endpoint"
        };
        self.connect_destinations();
        name
    }
}
