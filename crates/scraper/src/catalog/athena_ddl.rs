//! Replaces our rendering of a definition with Athena's own, where the settings ask for that.

use athena_agent_model::{ObjectKind, Table};
use athena_agent_sql::{ViewEngine, quote_hive_identifier, quote_identifier, redact_view};
use itertools::Itertools;

use super::Description;
use super::metadata::AthenaDdl;
use super::secrets::masked_ddl;
use crate::metrics::digest;
use crate::{Error, ErrorKind, Scraper};

impl Scraper {
    pub(super) fn wants_athena_ddl(&self, kind: ObjectKind) -> bool {
        match kind {
            ObjectKind::Table => self.settings().show_create_table,
            ObjectKind::View => self.settings().show_create_view,
            ObjectKind::MaterializedView => false,
        }
    }

    pub(super) async fn use_athena_ddl(
        &self,
        description: &mut Description,
        known: Option<AthenaDdl>,
    ) {
        let table = &mut description.table;
        // A Delta table's DDL has no columns, yet a change to them is a change.
        let columns = table.columns.iter().format_with(",", |column, f| {
            f(&format_args!("{} {}", column.name, column.data_type))
        });
        let is_redacted = self.settings().redact_views && table.object.kind == ObjectKind::View;
        let definition_digest = digest(&(&table.sql, columns.to_string(), is_redacted));
        let text = match known.filter(|known| known.definition_digest == definition_digest) {
            Some(known) => known.text,
            None => match self.show_create(table).await {
                // Table metadata is stored as it is, so it must not hold a view's literals.
                Ok(text) if is_redacted => redact_view(&text, ViewEngine::Trino).text,
                Ok(text) => text,
                Err(error) => return description.problems.push(error),
            },
        };
        table.sql = Some(text.clone());
        description.facts.athena_ddl = Some(AthenaDdl {
            definition_digest,
            text,
        });
    }

    async fn show_create(&self, table: &Table) -> Result<String, Error> {
        let is_view = table.object.kind == ObjectKind::View;
        // Hive's parser reads the one, and Trino's the other.
        let (what, quote): (_, fn(&str) -> String) = if is_view {
            ("VIEW", quote_identifier)
        } else {
            ("TABLE", quote_hive_identifier)
        };
        let sql = format!(
            "SHOW CREATE {what} {}.{}",
            quote(table.name.database()),
            quote(table.name.table())
        );
        let rows = self.ask_about(&table.name, &sql).await?;
        let lines = rows.iter().filter_map(|row| row.first());
        let text = lines.map(|line| line.text().unwrap_or_default()).join("\n");
        if text.trim().is_empty() {
            let cause = "Athena's `SHOW CREATE` gave no text, so the rendered definition is sent";
            return Err(Error::new(ErrorKind::Malformed, &table.name, cause));
        }
        Ok(if is_view { text } else { masked_ddl(&text) })
    }
}
