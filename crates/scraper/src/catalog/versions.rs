//! Counts the versions that Glue keeps of a table.

use athena_agent_model::TableName;
use futures::TryStreamExt;

use crate::{Error, Operation, Scraper, aws};

const PAGE_SIZE: i32 = 100;

/// Some of a table's versions.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct VersionPage {
    /// How many.
    pub versions: u64,
    /// Where the next page starts, if there is one.
    pub next: Option<String>,
}

impl Scraper {
    /// Counts a page of the versions of a table in the account's own catalog.
    ///
    /// `token` is an earlier [`VersionPage::next`] for the same table.
    pub async fn table_versions(
        &self,
        name: &TableName,
        token: Option<String>,
    ) -> Result<VersionPage, Error> {
        let account = self.account().await?;
        let request = &(self.0.glue.get_table_versions())
            .catalog_id(account)
            .database_name(name.database())
            .table_name(name.table())
            .max_results(PAGE_SIZE);
        let fetch = |token: Option<String>| async move {
            let send = || request.clone().set_next_token(token.clone()).send();
            let caller = &self.0.caller;
            let reply = caller.call(Operation::GetTableVersions, name, send).await?;
            let page = VersionPage {
                versions: reply.table_versions().len() as u64,
                next: reply.next_token.clone().filter(|next| !next.is_empty()),
            };
            Ok((page, reply.next_token))
        };
        let mut pages = Box::pin(aws::pages_from(name.to_string(), token, fetch));
        Ok(pages.try_next().await?.unwrap_or_default())
    }
}
