//! Cuts records into batches, and finds the record to blame when one is refused.
//!
//! Protobuf messages merge when their bytes are joined. So each record is encoded once, as a request
//! that holds nothing else, and a batch is an envelope followed by its records.

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use crate::synq::error::{Error, Kind};
use crate::synq::transport::{CONCURRENCY, Call, Transport};
use crate::synq::wire::{Form, Method};

/// A batch ends with the record that takes it past this.
const BATCH_BYTES: usize = 1 << 20;

/// Proof that the backend has dealt with every record of a call.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Receipt {
    /// How many it took, whole or without their details.
    pub accepted: usize,
    /// Those that it will never take.
    pub rejected: Vec<Rejected>,
}

/// A record that is too large, or that the backend calls invalid.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rejected {
    /// The table's name or the query's id.
    pub name: String,
    /// Why, without quoting the record.
    pub reason: String,
}

impl Receipt {
    pub(crate) fn accepting(accepted: usize) -> Self {
        let rejected = Vec::new();
        Self { accepted, rejected }
    }

    pub(crate) fn and(mut self, other: Self) -> Self {
        self.accepted += other.accepted;
        self.rejected.extend(other.rejected);
        self
    }
}

/// Delivers records of one kind.
pub(crate) struct Courier<'a, T> {
    pub transport: &'a Transport,
    pub method: Method,
    /// The most records in a request.
    pub batch_size: usize,
    /// Called once for each request, but not for its retries.
    pub envelope: &'a (dyn Fn() -> Vec<u8> + Sync),
    pub encode: &'a (dyn Fn(&T, Form) -> Vec<u8> + Sync),
    pub name: fn(&T) -> String,
}

/// A record and its whole encoding.
pub(crate) struct Parcel<'a, T> {
    record: &'a T,
    bytes: Vec<u8>,
}

impl<T: Sync> Courier<'_, T> {
    /// Encodes only as far ahead as it sends.
    pub async fn deliver(&self, mut records: &[T]) -> Result<Receipt, Error> {
        let mut receipt = Receipt::default();
        let mut in_flight = FuturesUnordered::new();
        loop {
            while in_flight.len() < CONCURRENCY && !records.is_empty() {
                let batch = self.next_batch(&mut records);
                in_flight.push(async move { self.settle(&batch).await });
            }
            match in_flight.next().await {
                Some(settled) => receipt = receipt.and(settled?),
                None => return Ok(receipt),
            }
        }
    }

    /// Takes one batch off the front of `records`.
    pub fn next_batch<'r>(&self, records: &mut &'r [T]) -> Vec<Parcel<'r, T>> {
        let (mut batch, mut size) = (Vec::new(), 0);
        while batch.len() < self.batch_size
            && size < BATCH_BYTES
            && let Some(record) = records.split_off_first()
        {
            let bytes = (self.encode)(record, Form::Whole);
            size += bytes.len();
            batch.push(Parcel { record, bytes });
        }
        batch
    }

    /// Sends one request. The inner error is a refusal that a smaller request might escape.
    pub async fn offer(&self, batch: &[Parcel<'_, T>]) -> Result<Result<(), Error>, Error> {
        let call = self.call(self.method, batch);
        let is_worth_splitting = call.is_worth_splitting();
        match self.transport.send(call).await {
            Ok(()) => Ok(Ok(())),
            Err(error) => match error.kind {
                Kind::Invalid | Kind::TooLarge => Ok(Err(error)),
                // It may be a quota, so it is never held against a single record.
                Kind::Exhausted if is_worth_splitting => Ok(Err(error)),
                _ => Err(error),
            },
        }
    }

    /// Sends a request without records, which nothing but its envelope can spoil.
    pub async fn send_empty(&self, method: Method) -> Result<(), Error> {
        let sent = self.transport.send(self.call(method, &[])).await;
        sent.inspect_err(|error| {
            // A likely cause is `state_at`, and the next sign-in reads the backend's clock anew.
            if let (Kind::Invalid, Some(backend)) = (error.kind, self.transport.backend()) {
                backend.sign_in.forget();
            }
        })
    }

    fn call(&self, method: Method, batch: &[Parcel<'_, T>]) -> Call {
        let mut body = (self.envelope)();
        body.reserve_exact(batch.iter().map(|parcel| parcel.bytes.len()).sum());
        for parcel in batch {
            body.extend_from_slice(&parcel.bytes);
        }
        Call {
            method,
            body: body.into(),
            records: batch.len(),
        }
    }

    /// Halves a refused batch until the records at fault stand alone.
    async fn settle(&self, batch: &[Parcel<'_, T>]) -> Result<Receipt, Error> {
        let mut receipt = Receipt::default();
        let mut pending = vec![batch];
        while let Some(part) = pending.pop() {
            match (self.offer(part).await?, part) {
                (Ok(()), _) => receipt.accepted += part.len(),
                (Err(refusal), [parcel]) => {
                    receipt = receipt.and(self.rescue(parcel, refusal).await?)
                }
                (Err(_), _) => {
                    let is_object_list = self.method == Method::Objects;
                    tracing::debug!(is_object_list, "splitting a refused batch");
                    let (front, back) = part.split_at(part.len() / 2);
                    pending.extend([back, front]);
                }
            }
        }
        Ok(receipt)
    }

    /// A record is given up only if it is refused, also bare, between two accepted envelopes.
    async fn rescue(&self, parcel: &Parcel<'_, T>, mut refusal: Error) -> Result<Receipt, Error> {
        if refusal.kind == Kind::Invalid {
            self.prove_envelope().await?;
            // The first refusal may have been of a `state_at` that has since become the past.
            if self.offer(std::slice::from_ref(parcel)).await?.is_ok() {
                return Ok(Receipt::accepting(1));
            }
        }
        let record = parcel.record;
        let (name, bytes) = ((self.name)(record), (self.encode)(record, Form::Bare));
        if bytes != parcel.bytes {
            match self.offer(&[Parcel { record, bytes }]).await? {
                Ok(()) => {
                    tracing::warn!(name, %refusal, "a record was sent without its details");
                    return Ok(Receipt::accepting(1));
                }
                Err(last) => refusal = last,
            }
        }
        if refusal.kind == Kind::Invalid {
            self.prove_envelope().await?;
        }
        let reason = refusal.to_string();
        Ok(Receipt {
            accepted: 0,
            rejected: vec![Rejected { name, reason }],
        })
    }

    async fn prove_envelope(&self) -> Result<(), Error> {
        match self.method {
            // An empty object list would say that every table was dropped.
            Method::Objects => self.send_empty(Method::Schemas).await,
            method => self.send_empty(method).await,
        }
    }
}
