//! The columns of a table that takes them from the Glue Schema Registry.

use athena_agent_formats::registry::{avro_columns, json_schema_columns};
use athena_agent_model::{Column, TableName, Time};
use aws_sdk_glue::types::{DataFormat, SchemaReference, SchemaVersionNumber};
use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::{Address, Entry};
use crate::{Error, ErrorKind, Operation, Scraper};

/// A schema that is deleted and made again reuses its version numbers, though never their ids.
const NUMBERED_VERSION_LIFETIME: TimeDelta = TimeDelta::days(1);

/// A version of a schema, as it was last read.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct RegisteredSchema {
    version: Version,
    read_at: Time,
    columns: Vec<Column>,
}

/// How a table names its version.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum Version {
    Id(String),
    Numbered { schema: String, number: i64 },
    Latest { schema: String },
}

impl Version {
    fn of(reference: &SchemaReference) -> Option<Self> {
        if let Some(id) = reference.schema_version_id() {
            return Some(Self::Id(id.to_owned()));
        }
        let id = reference.schema_id()?;
        let parts = [id.schema_arn(), id.registry_name(), id.schema_name()];
        let schema = parts.map(Option::unwrap_or_default).join(" ");
        Some(match reference.schema_version_number() {
            Some(number) => Self::Numbered { schema, number },
            None => Self::Latest { schema },
        })
    }
}

impl RegisteredSchema {
    /// Puts its columns before a table's partition keys.
    pub(super) fn add_to(&self, keys: &mut Vec<Column>) {
        let is_no_key = |column: &&Column| keys.iter().all(|key| key.name != column.name);
        let columns: Vec<_> = self.columns.iter().filter(is_no_key).cloned().collect();
        keys.splice(..0, columns);
    }

    /// Whether the columns can change while the table's entry in Glue does not.
    pub(super) fn follows_latest(&self) -> bool {
        matches!(self.version, Version::Latest { .. })
    }

    fn is_current(&self, now: Time) -> bool {
        match self.version {
            Version::Id(_) => true,
            Version::Numbered { .. } => now - self.read_at < NUMBERED_VERSION_LIFETIME,
            Version::Latest { .. } => false,
        }
    }
}

impl Scraper {
    /// Brings `known` up to date with the schema that the table refers to, if it lists no columns itself.
    ///
    /// After a failure the last known columns stay, unless they are of another version and the failure lasts.
    pub(super) async fn read_registered_schema(
        &self,
        entry: &Entry,
        known: &mut Option<RegisteredSchema>,
    ) -> Result<(), Error> {
        let descriptor = entry.descriptor().filter(|it| it.columns().is_empty());
        let reference = descriptor.and_then(|descriptor| descriptor.schema_reference());
        let version = reference.and_then(Version::of);
        let (Some(reference), Some(version), Some(address)) = (reference, version, &entry.address)
        else {
            *known = None;
            return Ok(());
        };
        let read_at = self.now();
        let same_version = known.as_ref().filter(|known| known.version == version);
        if same_version.is_some_and(|known| known.is_current(read_at)) {
            return Ok(());
        }
        match Box::pin(self.registered_columns(&entry.name, address, reference)).await {
            Ok(columns) => {
                *known = Some(RegisteredSchema {
                    version,
                    read_at,
                    columns,
                });
                Ok(())
            }
            Err(error) => {
                known.take_if(|known| known.version != version && !error.kind().is_transient());
                Err(error)
            }
        }
    }

    async fn registered_columns(
        &self,
        table: &TableName,
        address: &Address,
        reference: &SchemaReference,
    ) -> Result<Vec<Column>, Error> {
        let request = self.glue_for(address).get_schema_version();
        // Glue takes either the version's id, or the schema and a number.
        let request = match (
            &reference.schema_version_id,
            reference.schema_version_number,
        ) {
            (Some(id), _) => request.schema_version_id(id),
            (None, number) => {
                let version = SchemaVersionNumber::builder()
                    .set_version_number(number)
                    .latest_version(number.is_none());
                request
                    .set_schema_id(reference.schema_id.clone())
                    .schema_version_number(version.build())
            }
        };
        let object = format!("the registered schema of {table}");
        let send = || request.clone().send();
        let caller = &self.0.caller;
        let reply = caller
            .call(Operation::GetSchemaVersion, &object, send)
            .await?;
        let name = reply.schema_arn().unwrap_or("the schema");
        let definition = reply.schema_definition().unwrap_or_default();
        let columns = match reply.data_format() {
            Some(DataFormat::Avro) => avro_columns(name, definition),
            Some(DataFormat::Json) => json_schema_columns(name, definition),
            _ => {
                let cause =
                    "only Avro and JSON schemas give columns: list them in the table itself";
                return Err(Error::new(ErrorKind::Malformed, object, cause));
            }
        };
        columns.map_err(|error| Error::new(ErrorKind::Malformed, object, error))
    }
}
