//! The Glue Schema Registry.

use serde_json::{Value, json};
use uuid::Uuid;

use super::Lake;

impl Lake {
    /// Adds the next version of a schema in `default-registry`, and returns the version's id.
    /// `format` is `AVRO`, `JSON` or `PROTOBUF`.
    pub fn register_schema(&mut self, name: &str, format: &str, definition: &str) -> String {
        let id = Uuid::new_v4().to_string();
        let arn = self.schema_arn("default-registry", name);
        let versions = self.schemas.entry(arn.clone()).or_default();
        versions.push(json!({
            "SchemaArn": arn,
            "SchemaVersionId": id,
            "VersionNumber": versions.len() + 1,
            "DataFormat": format,
            "SchemaDefinition": definition,
            "Status": "AVAILABLE",
        }));
        id
    }

    /// The version that a `GetSchemaVersion` asks for.
    pub(crate) fn schema_version(&self, request: &Value) -> Option<&Value> {
        if let Some(id) = request.get("SchemaVersionId") {
            let mut all = self.schemas.values().flatten();
            return all.find(|version| version["SchemaVersionId"] == *id);
        }
        let schema = &request["SchemaId"];
        let arn = match schema["SchemaArn"].as_str() {
            Some(arn) => arn.to_owned(),
            None => self.schema_arn(
                schema["RegistryName"].as_str()?,
                schema["SchemaName"].as_str()?,
            ),
        };
        let wanted = &request["SchemaVersionNumber"];
        self.schemas.get(&arn)?.iter().rfind(|version| {
            wanted["LatestVersion"] == true || wanted["VersionNumber"] == version["VersionNumber"]
        })
    }

    fn schema_arn(&self, registry: &str, name: &str) -> String {
        let region = &self.region;
        let account = &self.account_id;
        format!("arn:aws:glue:{region}:{account}:schema/{registry}/{name}")
    }
}
