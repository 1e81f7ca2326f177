//! Asks a connection's runner for each cycle when its schedule says, and at the start if one is due.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use athena_agent_engine::{Cycle, Runner};
use athena_agent_model::Time;
use futures::future::join_all;
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior};

use super::cron::CronTicks;
use crate::config::{Schedule, Schedules};

pub(super) struct Scheduler {
    runner: Arc<Runner>,
    groups: Vec<Group>,
}

/// The cycles that have one schedule. They are asked for together, so that they share a listing.
struct Group {
    schedule: Schedule,
    cycles: Vec<Cycle>,
    cron_ticks: Option<watch::Receiver<()>>,
}

impl Scheduler {
    pub async fn new(
        runner: Arc<Runner>,
        schedules: &Schedules,
        cycles: &[Cycle],
        cron: &CronTicks,
    ) -> Result<Self> {
        let mut groups: Vec<Group> = Vec::new();
        for &cycle in cycles {
            let schedule = schedules.of(cycle);
            if let Some(group) = groups.iter_mut().find(|group| group.schedule == *schedule) {
                group.cycles.push(cycle);
                continue;
            }
            groups.push(Group {
                schedule: schedule.clone(),
                cycles: vec![cycle],
                cron_ticks: match schedule {
                    Schedule::Cron(line) => Some(cron.subscribe(line).await?),
                    _ => None,
                },
            });
        }
        Ok(Self { runner, groups })
    }

    pub async fn run(self) {
        // A store that cannot be opened makes every cycle due, and the cycles report why.
        let last = self.runner.last_runs().await.unwrap_or_default();
        let now = self.runner.connection().source.now();
        let mut due = Vec::new();
        let mut timers = Vec::new();
        for group in self.groups {
            let wait = group.time_to_next_run(&last, now);
            if wait.is_none() {
                due.extend(&group.cycles);
            }
            timers.push(group.keep_time(&self.runner, wait));
        }
        drop(self.runner.run(&due));
        join_all(timers).await;
    }
}

impl Group {
    /// `None` if a run is due now: one was missed, or the clock has gone back.
    fn time_to_next_run(&self, last: &BTreeMap<Cycle, Time>, now: Time) -> Option<Duration> {
        let wait = |cycle: &Cycle| {
            let last = last.get(cycle).filter(|last| **last <= now)?;
            (self.schedule.after(*last)? - now).to_std().ok()
        };
        self.cycles.iter().map(wait).min().flatten()
    }

    /// Without a `first_wait`, a run has just been asked for.
    async fn keep_time(self, runner: &Runner, first_wait: Option<Duration>) {
        if let Some(mut ticks) = self.cron_ticks {
            while ticks.changed().await.is_ok() {
                drop(runner.run(&self.cycles));
            }
        } else if let Schedule::Every(period) = self.schedule {
            let first = Instant::now() + first_wait.unwrap_or(period);
            let mut ticks = tokio::time::interval_at(first, period);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
            loop {
                ticks.tick().await;
                drop(runner.run(&self.cycles));
            }
        }
    }
}
