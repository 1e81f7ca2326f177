//! The settings that decide what may be stored, and so what may leave the account.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{DEFAULT_CATALOG, DatabaseName, Pattern, Scope};

/// What a connection may store. When it changes, what is already stored is filtered again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    /// The data catalogs that are read.
    pub catalogs: Vec<Pattern>,
    /// What may be read and named in them.
    pub scope: Scope,
    /// The workgroups whose history is read.
    pub workgroups: Vec<Pattern>,
    /// Whether literals are removed from query history.
    pub redacts_queries: bool,
    /// Whether literals are removed from the SQL of views.
    pub redacts_views: bool,
    /// How much is told of who ran a query.
    pub identity: Identity,
    /// The table parameters that become tags.
    pub tag_parameters: Vec<Pattern>,
    /// Whether Lake Formation's tags are kept.
    pub lake_formation_tags: bool,
}

/// How much is told of who ran a query.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Identity {
    /// Nothing.
    #[default]
    Off,
    /// The IAM role.
    Role,
    /// The role and the person.
    User,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            catalogs: DEFAULT_CATALOG.parse().into_iter().collect(),
            scope: Scope::default(),
            workgroups: vec![Pattern::default()],
            redacts_queries: true,
            redacts_views: true,
            identity: Identity::Off,
            tag_parameters: Vec::new(),
            lake_formation_tags: false,
        }
    }
}

impl Policy {
    /// Whether the catalog is one of those that are read.
    pub fn reads_catalog(&self, catalog: &str) -> bool {
        self.catalogs.iter().any(|pattern| pattern.matches(catalog))
    }

    /// Whether the database's tables are listed.
    pub fn reads_database(&self, database: &DatabaseName) -> bool {
        self.reads_catalog(database.catalog()) && self.scope.reaches_database(database)
    }

    /// Whether the workgroup's history is read.
    pub fn reads_workgroup(&self, workgroup: &str) -> bool {
        self.workgroups
            .iter()
            .any(|pattern| pattern.matches(workgroup))
    }
}
