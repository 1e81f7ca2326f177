//! Runs read-only SQL on Athena, and stops whatever it no longer waits for.

mod failure;
mod metric;
mod monitors;
mod request;
mod results;
mod runner;
mod running;
mod settings;
mod statement;
mod value;
mod workgroup;

pub use results::{Outcome, ResultColumn, Results};
pub use settings::{Encryption, QuerySettings};
pub use statement::Statement;
pub use value::Value;
pub(crate) use workgroup::LastRefusal;
pub use workgroup::WorkgroupResults;

use crate::Scraper;

/// The SQL dialect that queries must be written in: Trino's, as Athena's engine version 3 runs it.
pub const DIALECT: &str = "athena";

/// What a [`Scraper`] can tell about the lake with its settings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Capabilities {
    /// Sizes and freshness come from the files, not only from Glue's statistics.
    pub file_metrics: bool,
    /// An Iceberg table is counted even where its metadata cannot settle the count.
    pub counts_by_query: bool,
    /// Reading the catalog or the metrics may start Athena queries.
    pub starts_queries: bool,
    /// History says who ran a query. Athena's API never does.
    pub query_users: bool,
    /// Tables have primary and foreign keys. Glue holds none.
    pub key_constraints: bool,
}

impl Scraper {
    /// What it can tell with its settings.
    pub fn capabilities(&self) -> Capabilities {
        let settings = self.settings();
        Capabilities {
            file_metrics: settings.read_s3,
            counts_by_query: settings.iceberg_metrics_scan,
            starts_queries: settings.iceberg_metrics_scan
                || settings.show_create_table
                || settings.show_create_view,
            query_users: false,
            key_constraints: false,
        }
    }
}
