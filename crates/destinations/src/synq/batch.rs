//! Cuts records into batches, and finds the records at fault when a batch is refused.

use std::sync::Arc;

use athena_agent_engine::delivery::Origin;
use prost::bytes::Bytes;

use super::error::{Error, Kind};
use super::request::{MAX_MESSAGE_BYTES, Method, Request, run_blocking};
use super::transport::Transport;
use super::wire::Form;

/// The most that a batch of several records holds.
pub(super) const BATCH_BYTES: usize = 1 << 20;
/// If this many records from all over a batch are each refused alone, the rest are not tried.
const SAMPLE_SIZE: usize = 5;
/// Halving reaches one bad record in fewer refusals, so this many in a row call for a new sample.
const MAX_REFUSALS_IN_A_ROW: usize = 16;

/// Encodes a record. It gives no bytes for one that has nothing to send.
pub(super) type Encode<R> = fn(&Origin, &R, Form) -> Vec<u8>;
/// Encodes the fields around the records. It is called for each request, but not for its retries.
pub(super) type Envelope = Arc<dyn Fn() -> Vec<u8> + Send + Sync>;

/// A record and its whole encoding.
pub(super) struct EncodedRecord<R> {
    record: R,
    bytes: Bytes,
}

impl<R> EncodedRecord<R> {
    /// `None` if the record has nothing to send.
    pub fn new(origin: &Origin, record: R, encode: Encode<R>) -> Option<Self> {
        let bytes = Bytes::from(encode(origin, &record, Form::Whole));
        (!bytes.is_empty()).then_some(Self { record, bytes })
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }
}

/// What became of some records. Each was accepted, or is to be tried again, or both if it went bare.
pub(super) struct Outcome<R> {
    /// How many the backend took, whole or bare.
    pub accepted: usize,
    pub refused: Vec<(R, Error)>,
    /// Set if the backend seemed to refuse everything, so that some records were not tried alone.
    pub general_refusal: Option<Error>,
}

impl<R> Default for Outcome<R> {
    fn default() -> Self {
        Self {
            accepted: 0,
            refused: Vec::new(),
            general_refusal: None,
        }
    }
}

/// Sends records of one kind during one delivery.
pub(super) struct BatchSender<R> {
    transport: Arc<Transport>,
    origin: Origin,
    method: Method,
    envelope: Envelope,
    encode: Encode<R>,
    refusals_in_a_row: usize,
}

impl<R: Send + Sync + 'static> BatchSender<R> {
    pub fn new(
        transport: &Arc<Transport>,
        origin: &Origin,
        method: Method,
        envelope: Envelope,
        encode: Encode<R>,
    ) -> Self {
        Self {
            transport: transport.clone(),
            origin: origin.clone(),
            method,
            envelope,
            encode,
            refusals_in_a_row: 0,
        }
    }

    /// After an error, any of the records may have arrived, and sending them again is safe.
    pub async fn send(&mut self, records: Vec<R>) -> Result<Outcome<R>, Error> {
        let records = self.encode_all(records).await?;
        self.send_encoded(records).await
    }

    /// As [`Self::send`], but one request goes first and alone, in the envelope `opening`. It holds
    /// the first batch, or no record if that is refused.
    pub async fn send_after(
        &mut self,
        opening: &Envelope,
        records: Vec<R>,
    ) -> Result<Outcome<R>, Error> {
        let mut records = self.encode_all(records).await?;
        let first = &records[..batch_length(&records)];
        let is_taken = !first.is_empty() && self.offer(opening(), whole(first)).await?.is_ok();
        let taken = if is_taken { first.len() } else { 0 };
        if !is_taken {
            self.transport.send_empty(self.method, opening()).await?;
        }
        let mut outcome = self.send_encoded(records.split_off(taken)).await?;
        outcome.accepted += taken;
        Ok(outcome)
    }

    pub async fn send_encoded(
        &mut self,
        mut records: Vec<EncodedRecord<R>>,
    ) -> Result<Outcome<R>, Error> {
        let mut outcome = Outcome::default();
        while !records.is_empty() {
            let rest = records.split_off(batch_length(&records));
            self.send_batch(records, &mut outcome).await?;
            records = rest;
        }
        Ok(outcome)
    }

    /// Offers the refused records for which `is_overdue` holds without their details.
    pub async fn offer_overdue(
        &self,
        outcome: &mut Outcome<R>,
        is_overdue: impl Fn(&R) -> bool,
    ) -> Result<(), Error> {
        // Refused edges have been offered so already, unless the backend seemed to refuse everything.
        if self.method == Method::Lineage && outcome.general_refusal.is_none() {
            return Ok(());
        }
        let overdue = outcome
            .refused
            .extract_if(.., |(record, _)| is_overdue(record));
        for (record, refusal) in overdue.collect::<Vec<_>>() {
            let bytes = (self.encode)(&self.origin, &record, Form::Whole).into();
            let encoded = EncodedRecord { record, bytes };
            let alone = std::slice::from_ref(&encoded);
            if !self.offer_bare(alone, &refusal, outcome).await? {
                outcome.refused.push((encoded.record, refusal));
            }
        }
        Ok(())
    }

    async fn encode_all(&self, records: Vec<R>) -> Result<Vec<EncodedRecord<R>>, Error> {
        let origin = self.origin.clone();
        let encode = self.encode;
        let encode_one = move |record| EncodedRecord::new(&origin, record, encode);
        run_blocking(move || records.into_iter().filter_map(encode_one).collect()).await
    }

    /// Halves a refused batch until the records at fault stand alone, and then tries those again.
    async fn send_batch(
        &mut self,
        batch: Vec<EncodedRecord<R>>,
        outcome: &mut Outcome<R>,
    ) -> Result<(), Error> {
        let mut pending = vec![batch];
        let mut suspects = Vec::new();
        let mut is_first_refusal = true;
        while let Some(mut part) = pending.pop() {
            let Err(refusal) = self.offer_whole(&part, outcome).await? else {
                continue;
            };
            if refusal.kind == Kind::Invalid
                && (std::mem::take(&mut is_first_refusal)
                    || self.refusals_in_a_row >= MAX_REFUSALS_IN_A_ROW)
            {
                self.check_envelope().await?;
                if part.len() > SAMPLE_SIZE && !self.offer_sample(&mut part, outcome).await? {
                    if !self.handle_refused(part, &refusal, outcome).await? {
                        outcome.general_refusal = Some(refusal);
                    }
                    continue;
                }
            }
            if part.len() == 1 {
                suspects.append(&mut part);
            } else {
                let back = part.split_off(part.len() / 2);
                pending.extend([back, part]);
            }
        }
        for suspect in suspects {
            self.send_suspect(suspect, outcome).await?;
        }
        Ok(())
    }

    /// Offers single records until one is taken, and removes that one. False if none is taken.
    async fn offer_sample(
        &mut self,
        part: &mut Vec<EncodedRecord<R>>,
        outcome: &mut Outcome<R>,
    ) -> Result<bool, Error> {
        let step = part.len() / SAMPLE_SIZE;
        // The start is random, so that the same few bad records cannot hold back the rest in every cycle.
        let start = fastrand::usize(..part.len());
        for number in 0..SAMPLE_SIZE {
            let index = (start + number * step) % part.len();
            if self
                .offer_whole(&part[index..=index], outcome)
                .await?
                .is_ok()
            {
                part.remove(index);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Tries a refused record whole once more, since the refusal may have passed, and then bare.
    async fn send_suspect(
        &mut self,
        suspect: EncodedRecord<R>,
        outcome: &mut Outcome<R>,
    ) -> Result<(), Error> {
        let alone = vec![suspect];
        if let Err(refusal) = self.offer_whole(&alone, outcome).await? {
            self.handle_refused(alone, &refusal, outcome).await?;
        }
        Ok(())
    }

    /// Offers refused records bare where they may go so, and lists those that are to be tried again.
    /// Tells whether they went bare.
    async fn handle_refused(
        &self,
        part: Vec<EncodedRecord<R>>,
        refusal: &Error,
        outcome: &mut Outcome<R>,
    ) -> Result<bool, Error> {
        // Edges replace earlier ones, so their columns can still follow. A log's text could not.
        let can_follow = self.method == Method::Lineage && refusal.kind != Kind::TooLarge;
        let may_go_bare =
            refusal.kind == Kind::TooLarge || self.is_sent_in_every_cycle() || can_follow;
        let went_bare = may_go_bare && self.offer_bare(&part, refusal, outcome).await?;
        if !went_bare || can_follow {
            let refused = |encoded: EncodedRecord<R>| (encoded.record, refusal.clone());
            outcome.refused.extend(part.into_iter().map(refused));
        }
        Ok(went_bare)
    }

    fn is_sent_in_every_cycle(&self) -> bool {
        matches!(self.method, Method::Schemas | Method::Objects)
    }

    async fn offer_whole(
        &mut self,
        part: &[EncodedRecord<R>],
        outcome: &mut Outcome<R>,
    ) -> Result<Result<(), Error>, Error> {
        let answer = self.offer((self.envelope)(), whole(part)).await?;
        if answer.is_ok() {
            outcome.accepted += part.len();
            self.refusals_in_a_row = 0;
        } else {
            self.refusals_in_a_row += 1;
        }
        Ok(answer)
    }

    /// Whether the records were taken without their details.
    async fn offer_bare(
        &self,
        part: &[EncodedRecord<R>],
        refusal: &Error,
        outcome: &mut Outcome<R>,
    ) -> Result<bool, Error> {
        let encode = |encoded: &EncodedRecord<R>| {
            (self.encode)(&self.origin, &encoded.record, Form::Bare).into()
        };
        let bare: Vec<Bytes> = part.iter().map(encode).collect();
        if bare == whole(part) || self.offer((self.envelope)(), bare).await?.is_err() {
            return Ok(false);
        }
        tracing::warn!(records = part.len(), %refusal, "refused records were sent without their details");
        outcome.accepted += part.len();
        Ok(true)
    }

    async fn offer(
        &self,
        envelope: Vec<u8>,
        records: Vec<Bytes>,
    ) -> Result<Result<(), Error>, Error> {
        let size = envelope.len() + records.iter().map(Bytes::len).sum::<usize>();
        if size > MAX_MESSAGE_BYTES {
            let message = format!("{size} bytes are more than the backend's 4 MiB");
            return Ok(Err(Error::new(Kind::TooLarge, message)));
        }
        let request = Request::new(self.method, envelope, records).await?;
        self.transport.offer(request).await
    }

    /// Fails if a request without records is refused too, since no record is then at fault.
    async fn check_envelope(&self) -> Result<(), Error> {
        let method = match self.method {
            // An empty object list would say that every table was dropped.
            Method::Objects => Method::Schemas,
            method => method,
        };
        self.transport.send_empty(method, (self.envelope)()).await
    }
}

/// How many of the first records make a batch. One that is too large goes alone.
fn batch_length<R>(records: &[EncodedRecord<R>]) -> usize {
    let mut size = 0;
    let fitting = records.iter().take_while(|record| {
        size += record.size();
        size <= BATCH_BYTES
    });
    fitting.count().max(1).min(records.len())
}

fn whole<R>(records: &[EncodedRecord<R>]) -> Vec<Bytes> {
    records.iter().map(|record| record.bytes.clone()).collect()
}
