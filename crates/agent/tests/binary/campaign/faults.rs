//! Fails the agent's calls: to AWS, to SYNQ and to the OpenLineage consumer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use athena_agent_model::Time;
use athena_agent_proto::ingest::{IngestObjectInformationRequest, IngestQueryLogsRequest};
use athena_agent_sandbox::{
    Aws, AwsFault, Backend, BackendCall, BackendFault, Call, Consumer, ConsumerCall, ConsumerFault,
};
use chrono::Utc;
use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};
use prost::Message;
use tokio::sync::watch;
use tonic::Code;

use super::scenario::Destination;
use super::world::{BROKEN, HIDDEN, Hidden};

/// How often each fault occurred.
pub type FaultCounts = BTreeMap<String, u64>;

const fn bad_request(code: &'static str) -> AwsFault {
    AwsFault::Error { status: 400, code }
}
const REFUSED_KEYS: AwsFault = bad_request("UnrecognizedClientException");
const EXPIRED_PAGE_TOKEN: AwsFault = bad_request("InvalidRequestException");
const INVALID: BackendFault = BackendFault::Refuse(Code::InvalidArgument);
pub const AWS_FAULTS: [AwsFault; 12] = [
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
pub const BACKEND_FAULTS: [BackendFault; 10] = [
    BackendFault::Refuse(Code::Unavailable),
    BackendFault::Refuse(Code::Internal),
    BackendFault::Refuse(Code::ResourceExhausted),
    BackendFault::Refuse(Code::Unauthenticated),
    BackendFault::Refuse(Code::PermissionDenied),
    BackendFault::Refuse(Code::Unimplemented),
    INVALID,
    BackendFault::Stall,
    BackendFault::DropReply,
    BackendFault::DropReply,
];
pub const CONSUMER_STATUSES: [u16; 5] = [400, 401, 429, 500, 503];
pub const CLOUDTRAIL: &str = "LookupEvents";

/// A fault that lasts for some steps.
#[derive(Clone, Copy)]
pub struct Rule<F> {
    pub fault: F,
    /// It applies to the calls whose operation or parameters hold this word.
    pub target: &'static str,
    pub chance: f64,
}

/// The faults of one step.
#[derive(Clone, Copy, Default)]
pub struct Rules {
    pub aws: Option<Rule<AwsFault>>,
    pub backend: Option<Rule<BackendFault>>,
    pub consumer: Option<Rule<u16>>,
    /// SYNQ and the consumer refuse each record that holds it.
    pub refused_word: Option<&'static str>,
}

/// What SYNQ has been offered, whether or not it took it.
#[derive(Clone, Default)]
pub struct Offers {
    /// The uploads whose object list was called invalid, which makes the agent send it in parts.
    pub split_uploads: BTreeSet<String>,
    /// When each query first came without a role.
    pub anonymous_since: BTreeMap<String, Time>,
}

/// Sees every call, and decides which fail.
#[derive(Clone, Default)]
pub struct Faults(Arc<Mutex<State>>);

#[derive(Default)]
pub struct State {
    pub broken_table: Option<AwsFault>,
    pub outage: Option<Destination>,
    pub hidden: Option<Hidden>,
    /// Until then, the agent cannot know of a database that it may not read.
    pub has_sent_a_list: bool,
    /// The bytes of every request to SYNQ and the consumer, refused or not.
    pub requests: Vec<u8>,
    pub offers: Offers,
    pub counts: FaultCounts,
    pub rules: Rules,
    rng: Rng,
    calls: watch::Sender<u64>,
}

impl Faults {
    pub fn new(rng: Rng, aws: &Aws) -> Self {
        let faults = Self::default();
        faults.state().rng = rng;
        let shared = faults.clone();
        aws.on_call(move |call| shared.state().on_aws_call(call));
        faults
    }

    pub fn watch_backend(&self, backend: &Backend) {
        let shared = self.clone();
        backend.on_call(move |call| shared.state().on_backend_call(call));
    }

    pub fn watch_consumer(&self, consumer: &Consumer) {
        let shared = self.clone();
        consumer.on_call(move |call| shared.state().on_consumer_call(call));
    }

    /// Calls wait while the guard lives, so do not hold it across an `await`.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }
}

impl State {
    /// Counts the agent's calls, to any side.
    pub fn calls(&self) -> watch::Receiver<u64> {
        self.calls.subscribe()
    }

    pub fn count(&mut self, fault: impl Into<String>) {
        *self.counts.entry(fault.into()).or_default() += 1;
    }

    /// Ends all faults but the broken table and the outage.
    pub fn clear_rules(&mut self) {
        self.rules = Rules::default();
        self.hidden = None;
    }

    fn on_aws_call(&mut self, call: &Call) -> Option<AwsFault> {
        self.calls.send_modify(|calls| *calls += 1);
        let text = format!("{} {}", call.operation, call.request);
        if let Some((name, fault)) = self.lasting_aws_fault(call, &text) {
            self.count(name);
            return Some(fault);
        }
        let Rule {
            fault,
            target,
            mut chance,
        } = self.rules.aws?;
        let operation = call.operation.as_str();
        let applies = match fault {
            // A fault of CloudTrail's can excuse a missing identity, so it has to be rare.
            _ if operation == CLOUDTRAIL && target != CLOUDTRAIL => false,
            AwsFault::Denied => {
                self.has_sent_a_list && ["GetTables", "ListQueryExecutions"].contains(&operation)
            }
            EXPIRED_PAGE_TOKEN => {
                operation == "ListQueryExecutions" && call.request["NextToken"].is_string()
            }
            AwsFault::EmptyPage | AwsFault::RepeatedPage => {
                // Fifty pages would make a small Hive table a large one, which is measured less often.
                if call.service == "s3" || operation == "GetPartitions" {
                    chance = chance.min(0.5);
                }
                operation.ends_with('s')
                    || operation.starts_with("List")
                    || operation.starts_with("Batch")
            }
            _ => true,
        };
        (applies && text.contains(target) && self.rng.f64() < chance).then(|| {
            self.count(format!("AWS: {fault:?}"));
            fault
        })
    }

    fn lasting_aws_fault(&self, call: &Call, text: &str) -> Option<(&'static str, AwsFault)> {
        match call.service {
            "s3" if text.contains(&format!("core/{BROKEN}/")) => {
                Some(("a read of the broken table", self.broken_table?))
            }
            "s3" if text.contains("agent-archive") && self.outage == Some(Destination::Files) => {
                Some(("the archive is down", AwsFault::Internal))
            }
            "glue" if text.contains(HIDDEN) => match self.hidden? {
                Hidden::Tables if call.operation == "GetTables" => None,
                _ => Some(("a call for a hidden table", AwsFault::Denied)),
            },
            _ => None,
        }
    }

    fn on_backend_call(&mut self, call: &BackendCall) -> Option<BackendFault> {
        self.calls.send_modify(|calls| *calls += 1);
        self.requests.extend(&call.encoded);
        if call.method == "IngestQueryLogs" {
            self.note_anonymous_queries(&call.encoded);
        }
        if self.outage == Some(Destination::Synq) {
            self.count("SYNQ is down");
            return Some(BackendFault::Refuse(Code::Unavailable));
        }
        // A refused part of the catalog is sent again with the next one, and needs no retry.
        let has_retries = ["IngestObjectMetrics", "IngestQueryLogs", "IngestLineage"];
        if has_retries.contains(&call.method) && self.holds_refused_word(&call.encoded) {
            self.count("SYNQ: a refused record");
            return Some(INVALID);
        }
        let rule = self.rules.backend?;
        // A backend that calls only some requests invalid would be believed about their records.
        let applies = rule.fault == INVALID
            || call.method.contains(rule.target) && self.rng.f64() < rule.chance;
        if !applies {
            return None;
        }
        if rule.fault == INVALID && call.method == "IngestObjectInformation" {
            let request = IngestObjectInformationRequest::decode(&*call.encoded).unwrap();
            self.offers.split_uploads.insert(request.upload_id);
        }
        self.count(format!("SYNQ: {:?}", rule.fault));
        Some(rule.fault)
    }

    fn note_anonymous_queries(&mut self, request: &[u8]) {
        for log in IngestQueryLogsRequest::decode(request).unwrap().query_logs {
            if log.dwh_context.unwrap_or_default().role.is_none() {
                let since = self.offers.anonymous_since.entry(log.query_id);
                since.or_insert_with(Utc::now);
            }
        }
    }

    fn on_consumer_call(&mut self, call: &ConsumerCall) -> Option<ConsumerFault> {
        let text = call.event.to_string();
        self.requests.extend(text.as_bytes());
        if self.outage == Some(Destination::OpenLineage) {
            self.count("OpenLineage is down");
            return Some(ConsumerFault::Status(503));
        }
        if self.holds_refused_word(text.as_bytes()) {
            self.count("OpenLineage: a refused record");
            return Some(ConsumerFault::Status(422));
        }
        let rule = self.rules.consumer?;
        (text.contains(rule.target) && self.rng.f64() < rule.chance).then(|| {
            self.count(format!("OpenLineage: {}", rule.fault));
            ConsumerFault::Status(rule.fault)
        })
    }

    fn holds_refused_word(&self, request: &[u8]) -> bool {
        self.rules
            .refused_word
            .is_some_and(|word| String::from_utf8_lossy(request).contains(word))
    }
}
