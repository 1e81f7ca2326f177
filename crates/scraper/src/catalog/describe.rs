//! Puts a table's definition together from Glue, its own metadata and, if asked, Athena.

use athena_agent_formats::Layout;
use athena_agent_model::{
    Column, Constraint, ConstraintKind, Object, ObjectKind, PartitionField, Table, Time,
};
use aws_sdk_glue::primitives::DateTime;
use itertools::Itertools;

use super::{Address, Entry, Storage, TableMetadata, ViewBody, ddl};
use crate::{Error, ErrorKind, Scraper, aws};

/// All that could be read of one table or view.
#[derive(Debug)]
pub struct Description {
    /// Its definition.
    pub table: Table,
    /// The query behind a view.
    pub view: Option<ViewBody>,
    /// When Glue's entry was made.
    pub created_at: Option<Time>,
    /// Whether its location is registered with Lake Formation.
    pub is_in_lake_formation: bool,
    /// When Glue's entry last changed.
    pub updated_at: Option<Time>,
    /// The time from which it has certainly had these columns.
    pub columns_since: Option<Time>,
    /// How often Glue's entry has been replaced.
    pub version: Option<u32>,
    /// Whether it belongs to another account or region, or to a federated source.
    pub is_foreign: bool,
    /// Whether the definition is only Glue's, because the table's own metadata could not be read.
    pub is_degraded: bool,
    /// What to hand to [`Scraper::measure`], and to the next [`Scraper::describe`].
    // The released example shows this name, so it stays.
    pub facts: TableMetadata,
    /// What could not be read. The rest stands.
    pub problems: Vec<Error>,
}

impl Scraper {
    /// Reads one listed table. With its `previous` metadata, only what changed is fetched.
    pub async fn describe(&self, entry: Entry, previous: Option<TableMetadata>) -> Description {
        let mut previous = previous.unwrap_or_default();
        let athena_ddl = previous.athena_ddl.take();
        let (mut description, entry) = self.read_definition(entry, previous).await;
        if self.settings().lake_formation_tags
            && let Some(address) = &entry.address
        {
            let tagged =
                Box::pin(self.add_lake_formation_tags(address, &mut description.table)).await;
            description.problems.extend(tagged.err());
        }
        if self.wants_athena_ddl(description.table.object.kind) {
            Box::pin(self.use_athena_ddl(&mut description, athena_ddl)).await;
        }
        description
    }

    /// As [`Self::describe`], but without Lake Formation's tags, and it never runs a query.
    pub async fn describe_briefly(
        &self,
        entry: Entry,
        previous: Option<TableMetadata>,
    ) -> Description {
        self.read_definition(entry, previous.unwrap_or_default())
            .await
            .0
    }

    async fn read_definition(
        &self,
        mut entry: Entry,
        mut previous: TableMetadata,
    ) -> (Description, Entry) {
        let mut metadata = TableMetadata {
            registered_schema: previous.registered_schema.take(),
            ..TableMetadata::default()
        };
        let mut problems = Vec::new();
        if entry.glue.target_table().is_some() {
            problems.extend(Box::pin(self.follow_link(&mut entry)).await.err());
        }
        let kind = entry.kind();
        if kind != ObjectKind::View {
            metadata.storage = entry.storage();
        }
        let has_own_metadata = matches!(
            metadata.storage,
            Storage::Iceberg { .. } | Storage::Delta { .. }
        );
        if has_own_metadata && self.settings().read_s3 {
            problems.extend(
                Box::pin(self.read_format(&entry.name, &mut metadata.storage, previous))
                    .await
                    .err(),
            );
        }
        metadata.unread = problems.first().map(Error::kind);
        let mut layout = metadata
            .storage
            .layout()
            .cloned()
            .unwrap_or_else(|| entry.layout());
        if metadata.storage.layout().is_none() {
            let read = self.read_registered_schema(&entry, &mut metadata.registered_schema);
            problems.extend(read.await.err());
        } else {
            metadata.registered_schema = None;
        }
        if let Some(schema) = &metadata.registered_schema {
            schema.add_to(&mut layout.columns);
        }
        layout.comment = layout.comment.or_else(|| entry.comment());
        let mut body = None;
        let sql = if kind == ObjectKind::Table {
            ddl::create_table(&entry, &layout, metadata.storage.layout().is_some())
        } else {
            let view = entry
                .view()
                .map_err(|error| problems.push(error))
                .unwrap_or_default();
            if !view.columns.is_empty() {
                layout.columns = with_comments(view.columns, &layout.columns);
            }
            layout.comment = view.comment.or(layout.comment);
            body = view.body;
            view.text
        };
        let tags = entry.tags(kind, &layout, &self.settings().tag_parameters);
        let table = Table {
            name: entry.name.clone(),
            constraints: constraints(&entry, &layout),
            object: Object {
                kind,
                comment: layout.comment,
                tags,
            },
            columns: layout.columns,
            sql,
        };
        let time = |at: &DateTime| Time::from_timestamp(at.secs(), at.subsec_nanos());
        let created_at = entry.glue.create_time().and_then(time);
        let updated_at = entry.glue.update_time().and_then(time).or(created_at);
        let description = Description {
            table,
            view: body,
            created_at,
            is_in_lake_formation: entry.glue.is_registered_with_lake_formation,
            updated_at,
            columns_since: columns_since(&entry, &metadata, updated_at)
                .filter(|_| problems.is_empty() || metadata.registered_schema.is_none()),
            version: entry.glue.version_id().and_then(|id| id.parse().ok()),
            is_foreign: self.is_foreign(&entry).await,
            is_degraded: !problems.is_empty()
                || has_own_metadata && metadata.storage.layout().is_none(),
            facts: metadata,
            problems,
        };
        (description, entry)
    }

    async fn is_foreign(&self, entry: &Entry) -> bool {
        let Some(address) = &entry.address else {
            return true;
        };
        // The id of a table bucket's catalog starts with its account's.
        let catalog_id = entry.glue.catalog_id().unwrap_or(&address.catalog_id);
        let account = self.account().await.unwrap_or_default();
        let mut regions = address.region.iter();
        !catalog_id.starts_with(account)
            || regions.any(|region| *region != self.settings().access.region)
    }

    /// Puts a resource link's target in its place, under the link's name.
    async fn follow_link(&self, entry: &mut Entry) -> Result<(), Error> {
        let (Some(target), Some(link)) = (entry.glue.target_table.clone(), &entry.address) else {
            return Ok(());
        };
        let address = Address {
            catalog_id: target.catalog_id.unwrap_or_else(|| link.catalog_id.clone()),
            region: target.region,
            database: target.database_name.unwrap_or_default(),
            table: target.name.unwrap_or_default(),
        };
        let gone = || {
            Error::new(
                ErrorKind::NotFound,
                &entry.name,
                "the link's target is gone",
            )
        };
        *entry.glue = self
            .glue_table(&entry.name, &address)
            .await?
            .ok_or_else(gone)?;
        entry.address = Some(address);
        Ok(())
    }
}

/// Glue's `updated_at` moves with each commit to an Iceberg table, and need not move when a Delta table
/// or the latest version of a registered schema changes.
fn columns_since(
    entry: &Entry,
    metadata: &TableMetadata,
    updated_at: Option<Time>,
) -> Option<Time> {
    // Its files may be older than its name.
    let created_at = entry.glue.create_time.and_then(aws::time);
    let once_created = |since: Option<Time>| since.and(since.max(created_at));
    match (&metadata.storage, &metadata.registered_schema) {
        (_, Some(schema)) if schema.follows_latest() => None,
        (Storage::Iceberg { table, .. }, _) if let Ok(table) = table.current() => {
            let since = once_created(table.columns_since());
            since.into_iter().chain(updated_at).min()
        }
        (Storage::Delta { table, .. }, _) if metadata.storage.layout().is_some() => {
            once_created(table.current().ok()?.columns_since())
        }
        // These columns are from an earlier read.
        _ if metadata.storage.layout().is_some() => None,
        _ => updated_at,
    }
}

/// Athena keeps a view's exact types in its definition, and its column comments in Glue.
fn with_comments(mut columns: Vec<Column>, in_glue: &[Column]) -> Vec<Column> {
    for (column, in_glue) in columns.iter_mut().zip(in_glue) {
        if column.comment.is_none() && column.name == in_glue.name {
            column.comment.clone_from(&in_glue.comment);
        }
    }
    columns
}

fn constraints(entry: &Entry, layout: &Layout) -> Vec<Constraint> {
    let sources = |fields: Vec<&PartitionField>| {
        fields
            .iter()
            .map(|field| field.column.clone())
            .unique()
            .collect()
    };
    let buckets = entry
        .descriptor()
        .map_or(0, |descriptor| descriptor.number_of_buckets());
    let into_buckets = if buckets > 0 {
        format!(" INTO {buckets} BUCKETS")
    } else {
        String::new()
    };
    let all = [
        Constraint {
            kind: ConstraintKind::PartitionBy,
            columns: sources(layout.partitioning.iter().collect()),
            expression: layout.partitioning.iter().join(", "),
        },
        Constraint {
            kind: ConstraintKind::ClusterBy,
            columns: layout.clustering.clone(),
            expression: layout.clustering.join(", ") + &into_buckets,
        },
        Constraint {
            kind: ConstraintKind::SortingKey,
            columns: sources(layout.sort_order.iter().map(|field| &field.key).collect()),
            expression: layout.sort_order.iter().join(", "),
        },
    ];
    all.into_iter()
        .filter(|constraint| !constraint.columns.is_empty())
        .collect()
}
