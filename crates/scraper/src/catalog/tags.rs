//! The labels of a table: its format, place and owner, chosen parameters, and Lake Formation's tags.

use athena_agent_formats::Layout;
use athena_agent_model::{ObjectKind, Pattern, Table, Tag};
use aws_sdk_lakeformation::types::{LfTagPair, Resource, TableResource};

use super::entry::Format;
use super::secrets::masked;
use super::{Address, Entry};
use crate::{Error, ErrorKind, Operation, Scraper};

/// A word in a SerDe's or input format's class name, and the file format that it stands for.
const FILE_FORMATS: [(&str, &str); 9] = [
    ("parquet", "parquet"),
    ("orcserde", "orc"),
    ("avro", "avro"),
    ("json", "json"),
    ("csv", "csv"),
    ("ionhive", "ion"),
    ("sequencefile", "sequencefile"),
    ("rcfile", "rcfile"),
    ("textinput", "text"),
];

impl Entry {
    pub(super) fn tags(&self, kind: ObjectKind, layout: &Layout, wanted: &[Pattern]) -> Vec<Tag> {
        let has_data = kind != ObjectKind::View;
        let standard = [
            ("format", self.format_name().filter(|_| has_data)),
            (
                "location",
                layout
                    .location
                    .as_deref()
                    .or(self.location())
                    .filter(|_| has_data),
            ),
            ("owner", self.glue.owner()),
            ("classification", self.parameter("classification")),
            // A crawler samples, so its count is no metric.
            ("estimated_row_count", self.parameter("recordCount")),
        ];
        let standard = standard
            .into_iter()
            .filter_map(|(name, value)| Some((name, masked("", value?))));
        let chosen = (self.parameters().chain(&layout.properties))
            .filter(|(name, value)| {
                !value.is_empty() && wanted.iter().any(|pattern| pattern.matches(name))
            })
            .map(|(name, value)| (name.as_str(), masked(name, value)));
        let mut tags: Vec<_> = (standard.chain(chosen))
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| Tag::new(name, value))
            .collect();
        tags.sort_by(|a, b| a.name.cmp(&b.name));
        tags.dedup_by(|a, b| a.name == b.name);
        tags
    }

    fn format_name(&self) -> Option<&str> {
        match self.format() {
            Format::Iceberg => Some("iceberg"),
            Format::Delta => Some("delta"),
            Format::Hudi => Some("hudi"),
            Format::Symlink => Some("symlink"),
            Format::Other => self
                .parameter("table_type")
                .or(self.parameter("spark.sql.sources.provider")),
            Format::Hive => self.parameter("spark.sql.sources.provider").or_else(|| {
                let serde = self.serde().and_then(|serde| serde.serialization_library());
                let classes = [serde, self.descriptor()?.input_format()]
                    .into_iter()
                    .flatten();
                let classes = classes.collect::<String>().to_lowercase();
                FILE_FORMATS
                    .iter()
                    .find(|(word, _)| classes.contains(word))
                    .map(|(_, name)| *name)
            }),
        }
    }
}

impl Scraper {
    pub(super) async fn add_lake_formation_tags(
        &self,
        address: &Address,
        table: &mut Table,
    ) -> Result<(), Error> {
        let resource = (TableResource::builder().catalog_id(&address.catalog_id))
            .database_name(&address.database)
            .name(&address.table)
            .build()
            .map_err(|error| Error::new(ErrorKind::Invalid, &table.name, error))?;
        let request = self
            .0
            .lake_formation
            .get_resource_lf_tags()
            .resource(Resource::builder().table(resource).build());
        let reply = self
            .0
            .caller
            .call(Operation::GetResourceLFTags, &table.name, || {
                request.clone().send()
            })
            .await?;
        table
            .object
            .tags
            .extend(lake_formation_tags(reply.lf_tags_on_table()));
        for tagged in reply.lf_tags_on_columns() {
            let name = tagged.name().unwrap_or_default().to_lowercase();
            if let Some(column) = table.columns.iter_mut().find(|column| column.name == name) {
                column.tags = lake_formation_tags(tagged.lf_tags()).collect();
            }
        }
        Ok(())
    }
}

fn lake_formation_tags(pairs: &[LfTagPair]) -> impl Iterator<Item = Tag> {
    pairs.iter().map(|pair| {
        Tag::new(
            format!("lf:{}", pair.tag_key()),
            pair.tag_values().join(","),
        )
    })
}
