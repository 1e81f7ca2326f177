//! Small documents about the store as a whole. They are JSON, so a new field needs only a default.

use std::collections::{BTreeMap, BTreeSet};

use athena_agent_model::{Policy, Scope, Time};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Cycle, Error, Revision, Transaction};

/// A document of which the store holds one.
pub trait Singleton: Serialize + DeserializeOwned + Default {
    /// Its key in the table `singletons`.
    const KEY: &'static str;
}

/// Whose data the store holds, and what it was filtered by.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// The `ACCOUNT.REGION` that it was read from.
    pub instance: Option<String>,
    /// All that is stored has passed this policy.
    pub policy: Option<Policy>,
    /// The scopes that were in force before the policy's.
    pub earlier_scopes: Vec<Scope>,
    /// The last revision before the scope last changed.
    pub scope_changed_at: Revision,
    /// A digest of the resource links that led out of scope when it was last applied.
    pub excluded_links: i64,
    /// How long an edge lasts, in seconds.
    pub lineage_expiry: i64,
    /// Mixed into each query's `exact_hash`.
    pub secret: String,
}

impl Singleton for Settings {
    const KEY: &'static str = "settings";
}

/// Each cycle's last collection into this store that ended well.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CollectionTimes {
    /// When it began.
    #[serde(flatten)]
    pub began: BTreeMap<Cycle, Time>,
    /// The cycles whose collection read all that the present policy wants.
    #[serde(default)]
    pub complete: BTreeSet<Cycle>,
}

impl Singleton for CollectionTimes {
    const KEY: &'static str = "collection times";
}

/// The outcome of the last listing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CatalogStatus {
    /// When the first listing ended. Tables that it found are not new.
    pub first_listed_at: Option<Time>,
    /// When the last listing began.
    pub listed_at: Option<Time>,
    /// Every table up to this revision has had its lineage traced.
    pub listed_through: Revision,
    /// The revision that the last catalog cycle took, to have the whole catalog sent.
    pub snapshot: Revision,
    /// What could not be read, and whose last known tables are not here either.
    pub unknown: Vec<UnknownPart>,
    /// Whether Glue confirmed the drop of the last table that left the store.
    pub was_last_drop_confirmed: bool,
}

impl Singleton for CatalogStatus {
    const KEY: &'static str = "catalog";
}

/// A catalog or database whose tables are not known.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct UnknownPart {
    /// Such as `database shop`.
    pub name: String,
    /// Whether the fault will probably pass by itself.
    pub is_transient: bool,
    /// Whether the checkpoint says that it had tables.
    pub had_tables: bool,
}

/// How far history and its lineage have come.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HistoryStatus {
    /// Every query up to this revision has had its lineage resolved.
    pub traced_through: Revision,
    /// Whether history has ever been read back to its start. Until then a table may lack edges.
    pub has_been_complete: bool,
    /// Every query that ended before this time is stored, except in the workgroups that are `behind`.
    pub complete_until: Option<Time>,
    /// The same time for each workgroup where it is earlier.
    pub behind: BTreeMap<String, Time>,
    /// Edges up to this revision may have been deleted without a record of their withdrawal.
    pub withdrawals_forgotten_through: Revision,
    /// When old history was last deleted.
    pub pruned_at: Option<Time>,
    /// Changes from before this time have been deleted.
    pub changes_deleted_before: Option<Time>,
    /// Some queries from before this time have been deleted, or left Athena before they were read.
    pub queries_lost_before: Option<Time>,
    /// What the last pass could not read for a lasting reason, such as `workgroup finance`.
    pub unreadable: BTreeSet<String>,
    /// The workgroups that the last pass left out, since only their users can read them.
    pub identity_center_workgroups: BTreeSet<String>,
    /// Whether the last pass was refused the list of workgroups.
    pub is_workgroup_list_partial: bool,
    /// Whether the last pass meant to read every workgroup of the account.
    pub wanted_every_workgroup: bool,
    /// The workgroups that were made while history was being read, and so have none before their windows.
    pub new_workgroups: BTreeSet<String>,
}

impl HistoryStatus {
    /// The time before which every query that ended in this workgroup is stored.
    pub fn complete_until_in(&self, workgroup: &str) -> Time {
        let until = self.behind.get(workgroup).copied().or(self.complete_until);
        until.unwrap_or_default()
    }
}

impl Singleton for HistoryStatus {
    const KEY: &'static str = "history";
}

impl Transaction<'_> {
    /// The document of this type, or its default.
    pub fn singleton<S: Singleton>(&self) -> Result<S, Error> {
        let document = self.row(
            "SELECT value FROM singletons WHERE key = ?1",
            [S::KEY],
            |row| {
                serde_json::from_str(row.get_ref(0)?.as_str()?).map_err(|error| {
                    rusqlite::Error::FromSqlConversionFailure(
                        0,
                        rusqlite::types::Type::Text,
                        error.into(),
                    )
                })
            },
        )?;
        Ok(document.unwrap_or_default())
    }

    /// Changes the document of this type. Nothing is written if it stays the same.
    pub fn update_singleton<S: Singleton, T>(
        &mut self,
        change: impl FnOnce(&mut S) -> T,
    ) -> Result<T, Error> {
        let mut document = self.singleton::<S>()?;
        let answer = change(&mut document);
        let json = serde_json::to_string(&document).expect("every key is a string");
        let sql = "INSERT INTO singletons VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2 WHERE value != ?2";
        self.execute(sql, (S::KEY, json))?;
        Ok(answer)
    }
}
