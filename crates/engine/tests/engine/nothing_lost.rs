//! Whatever befalls the agent, every finished query reaches each destination once.

use std::time::Duration;

use athena_agent_engine::{Cycle, Mode, Runner};
use athena_agent_model::QueryStatus;
use chrono::TimeDelta;
use fastrand::Rng;

use crate::fakes::*;

/// Set `SEEDS` to try more than these.
const SEEDS: u64 = 6;
const STEPS: usize = 60;
const WORKGROUPS: [&str; 2] = ["primary", "reports"];

struct Simulation {
    random: Rng,
    agent: Agent,
    world: World,
    daemon: Runner,
    running: Vec<String>,
}

impl Simulation {
    async fn step(&mut self) {
        let random = &mut self.random;
        let world = &self.world;
        let workgroup = random.choice(WORKGROUPS).unwrap();
        let destination = random.choice(&self.agent.destinations).unwrap();
        let some_id = random.choice(world.finished_ids()).unwrap_or_default();
        match random.u32(..20) {
            0..=3 => drop(world.queries(workgroup, random.usize(..3 * PAGE_SIZE))),
            4 => self.running.push(world.submit(workgroup, "SELECT 1")),
            5 => (self.running.pop())
                .into_iter()
                .for_each(|id| world.finish(&id, QueryStatus::Failed)),
            6 => world.pass(HOUR * random.i32(1..=18)),
            7 => world.state().flakiness = Some((4, random.fork())),
            8 => drop(world.state().unanswered.insert(some_id)),
            9 => world.state().token_generation += 1,
            10 => world.heal(),
            11 => destination.set_health(
                random
                    .choice([Health::Up, Health::Down, Health::Hanging])
                    .unwrap(),
            ),
            12 => destination.refuse(&[&format!("query {some_id}")]),
            13 => self.restart(false).await,
            14 => self.restart(true).await,
            _ => {
                drop(self.daemon.run(&[Cycle::QueryLogs]));
                wait(TimeDelta::milliseconds(random.i64(1..12_000))).await;
            }
        }
    }

    async fn restart(&mut self, is_store_lost: bool) {
        // The paused clock moves only when all work is at rest, so no accepted page is left uncommitted.
        wait(TimeDelta::milliseconds(1)).await;
        self.daemon.stop().await;
        if is_store_lost {
            self.agent.lose_store();
        }
        self.daemon = self.agent.start(Mode::Daemon);
    }
}

#[tokio::test(start_paused = true)]
async fn every_finished_query_reaches_each_destination() {
    let seeds = std::env::var("SEEDS").map_or(SEEDS, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let (mut agent, world, _) = Agent::with_world();
        agent
            .destinations
            .push(FakeDestination::with_info("second", |info| {
                info.needs_resolved_writes = true;
            }));
        world.state().latency = Duration::from_secs(1);
        let mut simulation = Simulation {
            random: Rng::with_seed(seed),
            daemon: agent.start(Mode::Daemon),
            agent,
            world: world.clone(),
            running: Vec::new(),
        };
        wait(MINUTE).await;
        for _ in 0..STEPS {
            simulation.step().await;
        }
        wait(MINUTE).await;
        simulation.daemon.stop().await;

        world.heal();
        for id in &simulation.running {
            world.finish(id, QueryStatus::Success);
        }
        for destination in &simulation.agent.destinations {
            destination.set_health(Health::Up);
            destination.refuse(&[]);
        }
        simulation.agent.run_history().await;
        for destination in &simulation.agent.destinations {
            assert_eq!(destination.query_ids(), world.finished_ids(), "seed {seed}");
        }
    }
}
