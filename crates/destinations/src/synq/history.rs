//! Sends query logs.

use athena_agent_model::QueryLog;

use crate::synq::courier::Courier;
use crate::synq::error::{Error, Kind};
use crate::synq::wire::{Method, history};
use crate::synq::{Origin, Receipt, Uplink};

/// If this many logs are refused and none is taken, the fault is not theirs.
const TOO_MANY_TO_BLAME: usize = 10;

impl Uplink {
    /// Sends finished queries. One that is refused is tried without its text.
    pub async fn query_logs(&self, origin: &Origin, logs: &[QueryLog]) -> Result<Receipt, Error> {
        let courier = Courier::<QueryLog> {
            transport: &self.transport,
            method: Method::QueryLogs,
            batch_size: 500,
            envelope: &|| history::envelope(&origin.connection_id),
            encode: &|log, form| history::query_log(origin, log, form),
            name: |log| log.id.clone(),
        };
        let receipt = courier.deliver(logs).await?;
        // A receipt would move the checkpoint past them for good.
        if receipt.accepted == 0 && receipt.rejected.len() >= TOO_MANY_TO_BLAME {
            let reason = &receipt.rejected[0].reason;
            let message = format!("the backend refuses every query log: {reason}");
            return Err(Error::new(Kind::Permanent, message));
        }
        Ok(receipt)
    }
}
