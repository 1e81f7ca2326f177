//! Causes the incidents between two steps.

use athena_agent_sandbox::{Backend, Consumer};
use chrono::TimeDelta;

use super::agent::faketime;
use super::oracle::leaks;
use super::plan::{Incident, Step};
use super::run::Run;
use super::scenario::{ARCHIVE, Destination};
use super::world::Hidden;

impl Run {
    /// Causes the step's incident, if it has one and the time is right for it.
    pub async fn cause_incident(&mut self, step: &Step) {
        self.agent.limit_disk(None).await;
        let has_sent_a_list = self.faults.state().has_sent_a_list;
        let name = match step.incident {
            Some(Incident::Kill) => {
                self.agent.kill().await;
                "kill -9"
            }
            Some(Incident::LostDisk) => {
                self.agent.kill().await;
                self.lose_disk()
            }
            Some(Incident::DeletedStore) => {
                self.errors.extend(leaks::in_state(&self.rig));
                _ = std::fs::remove_file(self.rig.path("state/lake/store.sqlite"));
                "the store deleted while in use"
            }
            Some(Incident::FullDisk) => {
                self.agent.limit_disk(Some(step.disk_blocks)).await;
                "a full disk"
            }
            Some(Incident::ExpiredCredentials) => {
                self.rig.aws.expire_credentials();
                "AWS credentials expired"
            }
            Some(Incident::RevokedTokens) => {
                self.rig.backend.revoke_tokens();
                "SYNQ's tokens revoked"
            }
            Some(Incident::AgentClock) if faketime().is_some() => {
                self.agent.set_clock(step.agent_clock);
                "the agent's clock jumped"
            }
            Some(Incident::SynqClock) => {
                let offset = TimeDelta::minutes(step.synq_clock_minutes);
                self.rig.backend.set_clock_offset(offset);
                "SYNQ's clock jumped"
            }
            Some(Incident::HiddenDatabase) if has_sent_a_list => self.toggle_hidden(step.hidden),
            // Before that, a version 1 checkpoint may still wait to be told which SYNQ it is about.
            Some(Incident::NewEndpoint) if has_sent_a_list => {
                self.change_endpoint(step.destination).await
            }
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
    pub async fn change_endpoint(&mut self, destination: Destination) -> &'static str {
        self.agent.kill().await;
        self.check_past_deliveries();
        let name = match destination {
            Destination::Synq => {
                self.rig.backend = Backend::start().await.unwrap();
                self.sent_before_upgrade.clear();
                "a new SYNQ endpoint"
            }
            Destination::OpenLineage => {
                self.consumer = Consumer::start().await.unwrap();
                "a new OpenLineage endpoint"
            }
            Destination::Files => {
                self.archive_url = self
                    .archive_url
                    .replace(ARCHIVE, &format!("{ARCHIVE}_next"));
                "a new archive"
            }
        };
        self.connect_destinations();
        name
    }
}
