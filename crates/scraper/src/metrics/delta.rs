//! Measures a Delta table from its log.

use athena_agent_formats::delta::Table;

use super::Measurement;
use crate::{Error, Scraper};

impl Scraper {
    pub(super) fn measure_delta(&self, table: Option<&Table>) -> Result<Measurement, Error> {
        Ok(table.map(Table::metrics).unwrap_or_default().into())
    }
}
