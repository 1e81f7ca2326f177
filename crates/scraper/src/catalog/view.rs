//! Finds a view's SQL, columns and comment, wherever its writer put them.

use athena_agent_model::{Column, DataType, DatabaseName, ObjectKind};
use athena_agent_sql::ViewEngine;
use aws_sdk_glue::types::ViewDialect;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use super::Entry;
use crate::{Error, ErrorKind};

/// The query that a view stands for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ViewBody {
    /// As its author wrote it, or with its names spelled out where Hive has done that.
    pub sql: String,
    /// Where its unqualified names are looked up.
    pub default_database: DatabaseName,
    /// Whose grammar the SQL is in.
    pub engine: ViewEngine,
}

#[derive(Default)]
pub(super) struct View {
    /// As its author wrote it.
    pub text: Option<String>,
    pub body: Option<ViewBody>,
    pub columns: Vec<Column>,
    pub comment: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PrestoView {
    original_sql: String,
    catalog: Option<String>,
    schema: Option<String>,
    #[serde(default)]
    columns: Vec<PrestoColumn>,
    comment: Option<String>,
}

#[derive(Deserialize)]
struct PrestoColumn {
    name: String,
    r#type: String,
    comment: Option<String>,
}

impl Entry {
    pub(super) fn kind(&self) -> ObjectKind {
        let table_type = self
            .glue
            .table_type()
            .unwrap_or_default()
            .to_ascii_uppercase();
        let text = self.glue.view_original_text().unwrap_or_default();
        if self.glue.is_materialized_view() == Some(true)
            || table_type == "MATERIALIZED_VIEW"
            || text.starts_with("/* Presto Materialized View:")
        {
            ObjectKind::MaterializedView
        } else if table_type.ends_with("VIEW")
            || self.glue.is_multi_dialect_view() == Some(true)
            || self.has_parameter("presto_view", "true")
            || table_type.is_empty() && self.view_text().is_some()
        {
            ObjectKind::View
        } else {
            ObjectKind::Table
        }
    }

    pub(super) fn view(&self) -> Result<View, Error> {
        let Some(text) = self.view_text() else {
            return Ok(View::default());
        };
        let home = self.name.parent();
        let encoded = ["/* Presto View:", "/* Presto Materialized View:"]
            .iter()
            .find_map(|mark| text.trim().strip_prefix(mark));
        let Some(encoded) = encoded else {
            return Ok(View {
                text: Some(text.to_owned()),
                body: Some(self.plain_body(text)),
                ..View::default()
            });
        };
        let view = decode(encoded).ok_or_else(|| {
            let cause = "its definition in Glue cannot be decoded: create the view again";
            Error::new(ErrorKind::Malformed, &self.name, cause)
        })?;
        let or_home = |name: Option<String>, home: &str| {
            name.filter(|name| !name.is_empty())
                .unwrap_or(home.to_owned())
        };
        let default_database = DatabaseName::new(
            &or_home(view.catalog, home.catalog()),
            &or_home(view.schema, home.database()),
        );
        let column = |column: PrestoColumn| {
            Column::new(
                &column.name,
                DataType::from_trino(&column.r#type),
                column.comment,
            )
        };
        Ok(View {
            text: Some(view.original_sql.clone()),
            body: Some(ViewBody {
                sql: view.original_sql,
                default_database,
                engine: ViewEngine::Trino,
            }),
            columns: view.columns.into_iter().map(column).collect(),
            comment: view.comment.filter(|text| !text.is_empty()),
        })
    }

    /// A plain name means a table of the database that was in use when the view was made. Spark
    /// notes that database, and Hive keeps a second text in which every name is spelled out.
    fn plain_body(&self, text: &str) -> ViewBody {
        let home = self.name.parent();
        let engine = self.engine_of(text);
        let expanded = self.glue.view_expanded_text().filter(|expanded| {
            engine == ViewEngine::Hive
                && self.glue.view_original_text() == Some(text)
                && expanded.contains('`')
        });
        let made_in = self
            .parameter("view.catalogAndNamespace.part.1")
            .or_else(|| self.parameter("view.default.database"));
        ViewBody {
            sql: expanded.unwrap_or(text).to_owned(),
            default_database: made_in.map_or_else(
                || home.clone(),
                |name| DatabaseName::new(home.catalog(), name),
            ),
            engine,
        }
    }

    /// Text that is not encoded comes from Hive or Spark, unless Glue marks it as Athena's.
    fn engine_of(&self, text: &str) -> ViewEngine {
        let definition = self.glue.view_definition().into_iter();
        let is_athenas = definition
            .flat_map(|view| view.representations())
            .any(|view| {
                view.dialect() == Some(&ViewDialect::Athena)
                    && view.view_original_text() == Some(text)
            });
        if is_athenas {
            ViewEngine::Trino
        } else {
            ViewEngine::Hive
        }
    }

    /// Athena's own dialect first.
    fn view_text(&self) -> Option<&str> {
        let dialects = self
            .glue
            .view_definition()
            .map(|view| view.representations())
            .unwrap_or_default();
        let athena = dialects
            .iter()
            .filter(|view| view.dialect() == Some(&ViewDialect::Athena));
        athena
            .map(|view| view.view_original_text())
            .chain([self.glue.view_original_text()])
            .chain(dialects.iter().map(|view| view.view_original_text()))
            .chain([self.glue.view_expanded_text()])
            .flatten()
            .find(|text| {
                !matches!(
                    text.trim(),
                    "" | "/* Presto View */" | "/* Presto Materialized View */"
                )
            })
    }
}

fn decode(encoded: &str) -> Option<PrestoView> {
    let encoded: String = encoded.strip_suffix("*/")?.split_whitespace().collect();
    serde_json::from_slice(&BASE64_STANDARD.decode(encoded).ok()?).ok()
}
