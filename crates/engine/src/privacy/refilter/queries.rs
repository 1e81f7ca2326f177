//! Filters the stored queries again.

use athena_agent_model::{Identity, Query, QueryStatus, StatementSummary};
use athena_agent_sql::redact_query;
use athena_agent_store::{Error, Revision};

use super::Refilter;
use crate::privacy::query::{
    Disclosure, default_database, dialect_of, disclosure_of_stored, is_without_text,
};
use crate::schemas::SchemaResolver;

impl Refilter<'_, '_> {
    pub(super) fn queries(&mut self) -> Result<(), Error> {
        let mut page = self.store.queries_by_revision(0, Revision::MAX)?;
        while let Some(&(last, _)) = page.last() {
            for (revision, stored) in page {
                match self.query(stored.clone())? {
                    Some(query) if query == stored => {}
                    Some(query) => self.store.replace_query(revision, &query)?,
                    None => self.store.remove_query(revision)?,
                }
            }
            page = self.store.queries_by_revision(last, Revision::MAX)?;
        }
        self.store.remove_unused_statements()
    }

    fn query(&mut self, mut query: Query) -> Result<Option<Query>, Error> {
        let policy = self.scope.policy;
        if !policy.reads_workgroup(&query.workgroup) {
            return Ok(None);
        }
        query
            .principal
            .user
            .take_if(|_| policy.identity < Identity::User);
        query
            .principal
            .role
            .take_if(|_| policy.identity < Identity::Role);
        if is_without_text(&query) {
            return Ok(Some(query));
        }
        let disclosure = disclosure_of_stored(self.store, &self.scope, self.analyzer, &query)?;
        let default = default_database(&query);
        let statement = &mut query.statement;
        match disclosure {
            Disclosure::Nothing => return Ok(None),
            Disclosure::WithoutText => {
                query.sql.clear();
                query.details.exact_hash = None;
                query.statement = StatementSummary {
                    kind: std::mem::take(&mut statement.kind),
                    is_redacted: policy.redacts_queries,
                    is_truncated: true,
                    precision: statement.precision,
                    ..StatementSummary::default()
                };
                return Ok(Some(query));
            }
            Disclosure::Whole => {}
        }
        let table_count = statement.inputs.len() + statement.outputs.len();
        statement.inputs = self.visible(&statement.inputs)?;
        statement.outputs = self.visible(&statement.outputs)?;
        statement.has_complete_lineage &=
            statement.inputs.len() + statement.outputs.len() == table_count;
        statement
            .default_database
            .take_if(|database| !self.scope.reaches_database(database));
        let is_write = !statement.outputs.is_empty();
        self.scope
            .filter_client(self.store, &mut statement.client, &default, is_write)?;
        if policy.redacts_queries && !statement.is_redacted {
            let schemas = SchemaResolver::new(self.store, &self.scope);
            let redacted = redact_query(
                &query.sql,
                dialect_of(query.details.is_duckdb),
                query.status != QueryStatus::Success,
                &default,
                &schemas.latest(),
            );
            schemas.finish()?;
            query.sql = redacted.text;
            statement.is_truncated = redacted.is_truncated;
            statement.is_redacted = true;
        }
        Ok(Some(query))
    }
}
