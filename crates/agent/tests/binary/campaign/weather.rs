//! The faults: spells that last some steps, and strikes that come between steps.

use std::sync::Arc;

use athena_agent_sandbox::{AwsFault, BackendCall, BackendFault, Call};
use chrono::TimeDelta;
use fastrand::Rng;
use parking_lot::Mutex;
use tokio::sync::watch;
use tonic::Code;

use super::Tally;
use super::agent::{Agent, faketime};
use super::invariants::Audit;
use crate::rig::Rig;

const fn bad_request(code: &'static str) -> AwsFault {
    AwsFault::Error { status: 400, code }
}
const REFUSED_KEYS: AwsFault = bad_request("UnrecognizedClientException");
const EXPIRED_PAGE_TOKEN: AwsFault = bad_request("InvalidRequestException");
const AWS_FAULTS: [AwsFault; 12] = [
    AwsFault::Throttle,
    AwsFault::Internal,
    AwsFault::Reset,
    AwsFault::ResetAfter,
    AwsFault::Hang,
    AwsFault::EmptyPage,
    AwsFault::RepeatedPage,
    AwsFault::ExpiredToken,
    AwsFault::Denied,
    // Twice, as it is the one that no retry hides.
    REFUSED_KEYS,
    REFUSED_KEYS,
    EXPIRED_PAGE_TOKEN,
];
const BACKEND_FAULTS: [BackendFault; 10] = [
    BackendFault::Refuse(Code::Unavailable),
    BackendFault::Refuse(Code::Internal),
    BackendFault::Refuse(Code::ResourceExhausted),
    BackendFault::Refuse(Code::Unauthenticated),
    BackendFault::Refuse(Code::PermissionDenied),
    BackendFault::Refuse(Code::Unimplemented),
    BackendFault::Refuse(Code::InvalidArgument),
    BackendFault::Stall,
    BackendFault::DropReply,
    BackendFault::DropReply,
];
/// A spell hits the calls whose operation or parameters hold its word.
const AWS_TARGETS: [&str; 9] = ["", "", "", "", "mart", "core", "Quer", "Object", "GetTable"];
const BACKEND_TARGETS: [&str; 7] = ["", "", "", "QueryLogs", "QueryLogs", "Lineage", "Object"];

#[derive(Clone, Copy)]
struct Spell<F> {
    fault: F,
    target: &'static str,
    chance: f64,
}

impl<F: Copy> Spell<F> {
    fn draw(faults: &[F], targets: &[&'static str], rng: &mut Rng) -> Option<Self> {
        let spell = Self {
            fault: *rng.choice(faults)?,
            target: rng.choice(targets)?,
            chance: rng.choice([0.2, 0.5, 1.0])?,
        };
        (rng.f64() < 0.7).then_some(spell)
    }
}

pub struct Weather(Arc<Mutex<Sky>>);

struct Sky {
    rng: Rng,
    aws: Option<Spell<AwsFault>>,
    backend: Option<Spell<BackendFault>>,
    has_sent_a_list: bool,
    calls: watch::Sender<u64>,
    /// The bytes of every request to the backend, refused or not.
    requests: Vec<u8>,
    tally: Tally,
}

impl Sky {
    fn count(&mut self, fault: String) {
        *self.tally.entry(fault).or_default() += 1;
    }

    fn on_aws_call(&mut self, call: &Call) -> Option<AwsFault> {
        self.calls.send_modify(|calls| *calls += 1);
        let Spell {
            fault,
            target,
            mut chance,
        } = self.aws?;
        let operation = call.operation.as_str();
        let applies = match fault {
            // A database that was never readable is rightly left out of the list.
            AwsFault::Denied => {
                self.has_sent_a_list && ["GetTables", "ListQueryExecutions"].contains(&operation)
            }
            EXPIRED_PAGE_TOKEN => {
                operation == "ListQueryExecutions" && call.request["NextToken"].is_string()
            }
            AwsFault::EmptyPage | AwsFault::RepeatedPage => {
                // Fifty pages would make a small Hive table a large one, which is measured differently.
                if call.service == "s3" || operation == "GetPartitions" {
                    chance = chance.min(0.5);
                }
                operation.ends_with('s')
                    || operation.starts_with("List")
                    || operation.starts_with("Batch")
            }
            _ => true,
        };
        let is_target = format!("{operation} {}", call.request).contains(target);
        (applies && is_target && self.rng.f64() < chance).then(|| {
            self.count(format!("AWS: {fault:?}"));
            fault
        })
    }

    fn on_backend_call(&mut self, call: &BackendCall) -> Option<BackendFault> {
        self.calls.send_modify(|calls| *calls += 1);
        self.requests.extend(&call.encoded);
        let Spell {
            fault,
            target,
            chance,
        } = self.backend?;
        // A backend that calls some requests invalid and takes others is taken at its word.
        let is_total = fault == BackendFault::Refuse(Code::InvalidArgument);
        (is_total || call.method.contains(target) && self.rng.f64() < chance).then(|| {
            self.count(format!("backend: {fault:?}"));
            fault
        })
    }
}

impl Weather {
    pub fn install(rig: &Rig, rng: Rng) -> Self {
        let sky = Arc::new(Mutex::new(Sky {
            rng,
            aws: None,
            backend: None,
            has_sent_a_list: false,
            calls: watch::Sender::new(0),
            requests: Vec::new(),
            tally: Tally::new(),
        }));
        let (over_aws, over_backend) = (sky.clone(), sky.clone());
        rig.aws
            .on_call(move |call| over_aws.lock().on_aws_call(call));
        rig.backend
            .on_call(move |call| over_backend.lock().on_backend_call(call));
        Self(sky)
    }

    /// Counts the agent's calls, to either side.
    pub fn calls(&self) -> watch::Receiver<u64> {
        self.0.lock().calls.subscribe()
    }

    pub fn requests(&self) -> Vec<u8> {
        self.0.lock().requests.clone()
    }

    pub fn tally(&self) -> Tally {
        self.0.lock().tally.clone()
    }

    /// Perhaps ends each side's spell, and begins another.
    pub fn change(&self, rig: &Rig, rng: &mut Rng) {
        let mut sky = self.0.lock();
        sky.has_sent_a_list = !rig.backend.received().objects.is_empty();
        if rng.f64() < 0.7 {
            sky.aws = Spell::draw(&AWS_FAULTS, &AWS_TARGETS, rng);
        }
        if rng.f64() < 0.7 {
            sky.backend = Spell::draw(&BACKEND_FAULTS, &BACKEND_TARGETS, rng);
        }
    }

    /// Perhaps does one thing to the process, its disk, its clock or its credentials.
    pub async fn strike(&self, rig: &Rig, agent: &mut Agent, audit: &mut Audit, rng: &mut Rng) {
        agent.limit_disk(None).await;
        let fault = match rng.u8(0..20) {
            0..3 => {
                agent.kill().await;
                "kill -9"
            }
            3 => {
                agent.kill().await;
                audit.state(rig);
                // With the checkpoint in S3, this is a new host.
                _ = std::fs::remove_file(rig.path("state/lake/store.sqlite-wal"));
                _ = std::fs::remove_file(rig.path("state/lake/store.sqlite"));
                "kill -9, and the cache deleted"
            }
            4 | 5 => {
                audit.state(rig);
                _ = std::fs::remove_file(rig.path("state/lake/store.sqlite"));
                "the cache deleted while in use"
            }
            6 | 7 => {
                agent.limit_disk(rng.choice([0, 1, 100, 600])).await;
                "a full disk"
            }
            8 => {
                rig.aws.expire_credentials();
                "AWS credentials expired"
            }
            9 => {
                rig.backend.revoke_tokens();
                "backend tokens revoked"
            }
            10 | 11 => {
                agent.set_clock(rng.choice(["+0", "+3h", "-3h", "+50d", "-400d"]).unwrap());
                match faketime() {
                    Some(_) => "the agent's clock jumped",
                    None => return,
                }
            }
            12 => {
                let minutes = rng.choice([0, -10, 90, -3000]).unwrap();
                rig.backend.set_clock_offset(TimeDelta::minutes(minutes));
                "the backend's clock jumped"
            }
            _ => return,
        };
        agent.note(fault);
        self.0.lock().count(fault.to_owned());
    }

    /// Ends the faults. The clocks stay as wrong as they are.
    pub async fn clear(&self, agent: &mut Agent) {
        agent.limit_disk(None).await;
        agent.note("the faults have stopped");
        let mut sky = self.0.lock();
        (sky.aws, sky.backend) = (None, None);
    }
}
