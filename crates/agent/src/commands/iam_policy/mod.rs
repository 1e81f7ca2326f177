//! `iam-policy`: the least that a config needs, worked out without calling AWS.

mod arns;
mod catalogs;
mod queries;

use anyhow::Result;
use athena_agent_model::Identity;
use athena_agent_scraper::{Operation, S3Url, Settings};
use itertools::Itertools;
use serde_json::{Value, json};

use self::arns::Arns;
use super::target::only_connection;
use crate::cli::IamPolicy;
use crate::config::{ArchiveLocation, Connection, Invalid, Purpose, Schedule, Sources};

/// Where Iceberg, Delta and Hudi keep the metadata that is read.
const METADATA_KEYS: [&str; 6] = [
    "*/metadata/*.avro",
    "*.metadata.json*",
    // Iceberg's manifest lists and manifests, wherever `write.metadata.path` puts them. Each has a UUID in its name.
    "*/snap-*-????-????????????.avro",
    "*-????-????????????-m*.avro",
    "*_delta_log/*",
    "*.hoodie/*.replacecommit",
];

/// The statements of an IAM policy.
#[derive(Default)]
struct Policy(Vec<Value>);

pub async fn policy(flags: IamPolicy, sources: &Sources) -> Result<Value> {
    let loaded = flags.target.load(sources, Purpose::Local).await?;
    let (id, connection) = only_connection(&loaded)?;
    let settings = loaded.scraper_settings(&id, &connection)?;
    let role = settings.access.role_arn.as_deref();
    let account = account(flags.account.as_deref(), role)?;
    let arns = Arns::new(&settings.access.region, account, &flags.buckets);

    let mut policy = Policy::default();
    match role {
        Some(role) if flags.own => {
            policy.allow("AssumeTheReader", ["sts:AssumeRole"], [role.to_owned()])
        }
        _ => policy.allow_reading(&arns, &settings, &connection, loaded.config.tasks.allow_sql),
    }
    // The checkpoint and the archives are reached with the agent's own identity, never with the role.
    let is_own_identity = flags.own || role.is_none();
    if let Some(checkpoint) = loaded.checkpoint_object(&id)?.filter(|_| is_own_identity) {
        policy.allow_checkpoint(&arns, &checkpoint);
    }
    if is_own_identity {
        policy.allow_archives(&arns, loaded.archives()?.into_values());
    }
    Ok(json!({"Version": "2012-10-17", "Statement": policy.0}))
}

/// The account that is given, else the role's, else any.
fn account<'a>(given: Option<&'a str>, role: Option<&'a str>) -> Result<&'a str, Invalid> {
    match given.or_else(|| role?.split(':').nth(4)) {
        None => Ok("*"),
        Some(id) if id.len() == 12 && id.bytes().all(|digit| digit.is_ascii_digit()) => Ok(id),
        Some(_) => Err(Invalid(
            "an account's id has 12 digits: check `--account` or `role_arn`".to_owned(),
        )),
    }
}

fn actions<const N: usize>(operations: [Operation; N]) -> [&'static str; N] {
    operations.map(Operation::action)
}

/// For the actions that IAM cannot narrow to a resource.
fn any_resource() -> [String; 1] {
    ["*".to_owned()]
}

impl Policy {
    fn allow_reading(
        &mut self,
        arns: &Arns,
        settings: &Settings,
        connection: &Connection,
        allow_sql: bool,
    ) {
        let queries_data = allow_sql || settings.iceberg_metrics_scan;
        let runs_sql = queries_data || settings.show_create_table || settings.show_create_view;
        let reads_footers = settings.read_s3 && !settings.read_footers.is_empty();
        let lists_s3 = settings.read_s3 || runs_sql;

        self.allow_catalogs(arns, settings, runs_sql);
        if settings.lake_formation_tags {
            self.allow(
                "ReadTags",
                actions([Operation::GetResourceLFTags]),
                any_resource(),
            );
        }
        if lists_s3 {
            self.allow(
                "ListTableFolders",
                actions([Operation::ListObjectsV2]),
                arns.data_buckets(),
            );
        }
        if settings.read_s3 {
            self.allow(
                "ReadTableMetadata",
                actions([Operation::GetObject]),
                arns.data_objects(&METADATA_KEYS),
            );
        }
        if reads_footers {
            // IAM cannot limit a read to a file's tail, and only Glue knows where a table's files are.
            self.allow(
                "ReadFooters",
                actions([Operation::GetObject]),
                arns.data_objects(&["*"]),
            );
        }
        if connection.schedule.query_logs != Schedule::Off {
            self.allow_history(arns, connection);
        }
        if runs_sql {
            self.allow_queries(arns, &settings.query, queries_data);
        }

        if lists_s3 && arns.covers_every_bucket() {
            let grant = if queries_data || reads_footers {
                "read every object of every bucket"
            } else if settings.read_s3 {
                "list every bucket, and read table metadata in each"
            } else {
                "list every bucket"
            };
            tracing::warn!(
                "this policy lets the agent {grant}: name those that hold tables with `--bucket`"
            );
        }
    }

    fn allow_history(&mut self, arns: &Arns, connection: &Connection) {
        let workgroups = &connection.query_logs.workgroups;
        if workgroups.iter().any(|pattern| pattern.exact().is_none()) {
            self.allow(
                "ListWorkgroups",
                actions([Operation::ListWorkGroups]),
                any_resource(),
            );
        }
        self.allow(
            "ReadHistory",
            actions([
                Operation::ListQueryExecutions,
                Operation::BatchGetQueryExecution,
                Operation::GetPreparedStatement,
            ]),
            workgroups
                .iter()
                .map(|pattern| arns.athena("workgroup", pattern.as_str())),
        );
        if connection.query_logs.identity != Identity::Off {
            self.allow(
                "ReadWhoRanQueries",
                actions([Operation::LookupEvents]),
                any_resource(),
            );
        }
    }

    fn allow_checkpoint(&mut self, arns: &Arns, checkpoint: &S3Url) {
        self.allow(
            "KeepTheCheckpoint",
            actions([Operation::GetObject, Operation::PutObject]),
            [arns.s3_object(checkpoint)],
        );
        // Without it, S3 reports a missing checkpoint as denied.
        self.allow(
            "MissTheCheckpoint",
            actions([Operation::ListObjectsV2]),
            [arns.s3(&checkpoint.bucket)],
        );
    }

    fn allow_archives(&mut self, arns: &Arns, archives: impl Iterator<Item = ArchiveLocation>) {
        let folders: Vec<_> = archives
            .filter_map(|location| match location {
                ArchiveLocation::S3(folder) => Some(folder),
                ArchiveLocation::Folder(_) => None,
            })
            .collect();
        // It reads its index, and after a crash its last files.
        self.allow(
            "WriteTheArchive",
            actions([Operation::GetObject, Operation::PutObject]),
            folders.iter().map(|folder| arns.s3_object(folder) + "*"),
        );
        // Without it, S3 reports a missing file as denied.
        self.allow(
            "ListTheArchive",
            actions([Operation::ListObjectsV2]),
            folders.iter().map(|folder| arns.s3(&folder.bucket)),
        );
    }

    fn allow(
        &mut self,
        id: &str,
        actions: impl IntoIterator<Item = &'static str>,
        resources: impl IntoIterator<Item = String>,
    ) {
        self.add("Allow", id, actions, resources);
    }

    /// IAM refuses a statement without resources, so none is added for an empty list.
    fn add(
        &mut self,
        effect: &str,
        id: &str,
        actions: impl IntoIterator<Item = &'static str>,
        resources: impl IntoIterator<Item = String>,
    ) {
        let actions: Vec<_> = actions.into_iter().collect();
        let resources: Vec<_> = resources.into_iter().unique().collect();
        if !resources.is_empty() {
            self.0.push(
                json!({"Sid": id, "Effect": effect, "Action": actions, "Resource": resources}),
            );
        }
    }
}
