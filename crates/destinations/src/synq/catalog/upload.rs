//! Reads the catalog from the store and encodes it, as whole sections or in parts.

use std::collections::HashMap;
use std::sync::Arc;

use athena_agent_engine::Error;
use athena_agent_engine::delivery::{CatalogSnapshot, Feed, Origin};
use athena_agent_model::{Table, TableName, Time};
use athena_agent_store::Store;

use super::section::{Section, part_for};
use crate::synq::batch::{BATCH_BYTES, BatchSender, EncodedRecord, Outcome};
use crate::synq::request::{Request, RequestBuilder};
use crate::synq::transport::Transport;
use crate::synq::wire::{self, Form};

/// What became of a section that went in parts.
pub(super) type Sent = Outcome<TableName>;

/// Requests that share one `upload_id` and one `state_at`.
#[derive(Clone)]
pub(super) struct Upload {
    transport: Arc<Transport>,
    store: Arc<Store>,
    origin: Origin,
    envelope: Vec<u8>,
}

impl Upload {
    pub async fn begin(
        transport: &Arc<Transport>,
        feed: &Feed<CatalogSnapshot>,
        listed_at: Time,
    ) -> Result<Self, Error> {
        let state_at = transport.state_at(listed_at).await?;
        Ok(Self {
            transport: transport.clone(),
            store: feed.store().clone(),
            origin: feed.origin().clone(),
            envelope: wire::catalog::envelope(feed.origin(), &wire::upload_id(), state_at),
        })
    }

    /// One request for each section, from one pass over the store. Those past `limit` are left out.
    pub async fn encode_whole(
        &self,
        sections: Vec<Section>,
        limit: usize,
    ) -> Result<HashMap<Section, Request>, Error> {
        if sections.is_empty() {
            return Ok(HashMap::new());
        }
        let origin = self.origin.clone();
        let envelope = self.envelope.clone();
        let encode = move |store: &Store| {
            let start =
                |&section: &Section| (section, RequestBuilder::new(section.method(), &envelope));
            let mut builders: Vec<_> = sections.iter().map(start).collect();
            let mut after = None;
            while !builders.is_empty() {
                let page = store.next_table_parts(part_for(&sections), &mut after)?;
                if page.len() == 0 {
                    break;
                }
                for table in page {
                    let table = table?;
                    for (section, builder) in &mut builders {
                        let record = section.encoder()(&origin, &table, Form::Whole);
                        if !record.is_empty() {
                            builder.push(&record);
                        }
                    }
                }
                builders.retain(|(_, builder)| builder.size() <= limit);
            }
            let requests = builders
                .into_iter()
                .map(|(section, builder)| (section, builder.finish()));
            Ok(requests.collect())
        };
        Ok(self.store.run(encode).await?)
    }

    /// Sends a section in requests of about 1 MiB.
    pub async fn send_parts(&self, section: Section) -> Result<Sent, Error> {
        let envelope = self.envelope.clone();
        let envelope = Arc::new(move || envelope.clone());
        let mut sender = BatchSender::new(
            &self.transport,
            &self.origin,
            section.method(),
            envelope,
            section.encoder(),
        );
        let mut sent = Sent::default();
        let mut part = self.read_part(section, None).await?;
        while !part.records.is_empty() {
            let send = async { Ok(sender.send_encoded(part.records).await?) };
            let (outcome, next) = tokio::try_join!(send, self.read_part(section, part.last))?;
            part = next;
            sent.accepted += outcome.accepted;
            let refused = outcome.refused.into_iter();
            sent.refused
                .extend(refused.map(|(table, cause)| (table.name, cause)));
            sent.general_refusal = sent.general_refusal.or(outcome.general_refusal);
        }
        Ok(sent)
    }

    /// Reads pages until the next would probably not fit in the same request.
    async fn read_part(
        &self,
        section: Section,
        mut after: Option<TableName>,
    ) -> Result<Part, Error> {
        let origin = self.origin.clone();
        let read = move |store: &Store| {
            let mut records = Vec::new();
            let mut size = 0;
            loop {
                let page = store.next_table_parts(part_for(&[section]), &mut after)?;
                let is_end = page.len() == 0;
                let mut page_size = 0;
                for table in page {
                    let mut table = table?;
                    section.drop_other_sections(&mut table);
                    let record = EncodedRecord::new(&origin, table, section.encoder());
                    page_size += record.as_ref().map_or(0, EncodedRecord::size);
                    records.extend(record);
                }
                size += page_size;
                if is_end || size + page_size > BATCH_BYTES {
                    return Ok(Part {
                        records,
                        last: after,
                    });
                }
            }
        };
        Ok(self.store.run(read).await?)
    }
}

struct Part {
    /// Empty at the end of the catalog.
    records: Vec<EncodedRecord<Table>>,
    /// The last table that was read.
    last: Option<TableName>,
}
