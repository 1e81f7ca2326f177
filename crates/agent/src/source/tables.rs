//! Hands the scraper's listed tables to the engine.

use async_trait::async_trait;
use athena_agent_engine::SourceError;
use athena_agent_engine::source::{Described, Entry, TablePage, ViewSql};
use athena_agent_model::{ObjectKind, TableName};
use athena_agent_scraper::{self as scraper, Scraper};
use athena_agent_store::{ListingState, TableShape};

use super::{encoding, source_error};

struct ListedEntry {
    scraper: Scraper,
    entry: scraper::Entry,
}

pub fn page(scraper: &Scraper, page: scraper::TablePage) -> TablePage {
    let listed = |entry| -> Box<dyn Entry> {
        Box::new(ListedEntry {
            scraper: scraper.clone(),
            entry,
        })
    };
    TablePage {
        entries: page.entries.into_iter().map(listed).collect(),
        links: page.links,
    }
}

#[async_trait]
impl Entry for ListedEntry {
    fn name(&self) -> &TableName {
        self.entry.name()
    }

    fn fingerprint(&self) -> Option<i64> {
        // Metadata that was stored in another layout must be written again.
        let fingerprint = self.scraper.fingerprint(&self.entry)?;
        Some(fingerprint.cast_signed() ^ i64::from(encoding::LAYOUT))
    }

    async fn describe(self: Box<Self>, metadata: Option<Vec<u8>>) -> Described {
        let fingerprint = self.fingerprint();
        let previous = metadata.as_deref().and_then(encoding::decode);
        let found = self.scraper.describe(self.entry, previous).await;
        let metadata = Some(&found.facts).filter(|metadata| !metadata.is_empty());
        Described {
            listing_state: ListingState {
                fingerprint,
                version: found.version,
                is_foreign: found.is_foreign,
                is_degraded: found.is_degraded,
                metadata: metadata.and_then(encoding::encode),
            },
            table: found.table,
            view: found.view.map(|view| ViewSql {
                sql: view.sql,
                default_database: view.default_database,
                engine: view.engine,
            }),
            created_at: found.created_at,
            is_in_lake_formation: found.is_in_lake_formation,
            updated_at: found.updated_at,
            columns_since: found.columns_since,
            problems: found.problems.into_iter().map(source_error).collect(),
        }
    }

    async fn shape(self: Box<Self>, metadata: Option<Vec<u8>>) -> Result<TableShape, SourceError> {
        let previous = metadata.as_deref().and_then(encoding::decode);
        let found = self.scraper.describe_briefly(self.entry, previous).await;
        let mut problems = found.problems.into_iter().map(source_error);
        if let Some(error) = problems.find(SourceError::is_transient) {
            return Err(error);
        }
        Ok(TableShape {
            is_view: found.table.object.kind != ObjectKind::Table,
            columns: found.table.columns.into(),
            columns_since: found.columns_since.unwrap_or_else(|| self.scraper.now()),
        })
    }
}
