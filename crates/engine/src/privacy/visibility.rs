//! The one place that decides whether a name is in scope, after links and copies are resolved.

use std::collections::BTreeMap;

use athena_agent_model::{Client, DEFAULT_CATALOG, DatabaseName, Policy, TableName};
use athena_agent_store::{Error, Lookup, Transaction, digest};

/// How a table stands to the scope.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Visibility {
    /// It is in scope.
    Visible,
    /// No `include` rule matches it, or it may be a copy of an excluded table. A query or view that
    /// names it is kept without its SQL.
    Hidden,
    /// It is excluded, or it leads to a table that is. Nothing that names it is kept.
    Excluded,
}

/// A policy's scope, with the resource links that the store knows of.
pub(crate) struct ResolvedScope<'a> {
    pub policy: &'a Policy,
    database_links: BTreeMap<DatabaseName, DatabaseName>,
}

impl<'a> ResolvedScope<'a> {
    pub fn load(store: &Transaction<'_>, policy: &'a Policy) -> Result<Self, Error> {
        let database_links = if policy.scope.exclude.is_empty() {
            BTreeMap::new()
        } else {
            store.database_links()?
        };
        Ok(Self {
            policy,
            database_links,
        })
    }

    pub fn is_everything(&self) -> bool {
        self.policy.scope.is_everything()
    }

    pub fn visibility(
        &self,
        store: &Transaction<'_>,
        name: &TableName,
    ) -> Result<Visibility, Error> {
        if self.is_everything() {
            return Ok(Visibility::Visible);
        }
        let scope = &self.policy.scope;
        if self.leads_to_excluded(store, name)? {
            return Ok(Visibility::Excluded);
        }
        let original = name.without_dbt_suffixes();
        // With dbt's `temp_schema`, a copy's original may lie in any database, also an excluded one.
        if name.is_dbt_copy() && !self.is_visible_and_found(store, &original)? {
            let may_be_excluded = scope
                .exclude
                .iter()
                .any(|rule| rule.table.matches(original.table()));
            let has_namesake = store.has_table_called(original.table())?;
            if has_namesake && may_be_excluded {
                return Ok(Visibility::Hidden);
            }
            if !has_namesake && (may_be_excluded || !scope.include.is_empty()) {
                return Ok(Visibility::Excluded);
            }
        }
        Ok(if scope.contains(name) || scope.contains(&original) {
            Visibility::Visible
        } else {
            Visibility::Hidden
        })
    }

    pub fn is_visible(&self, store: &Transaction<'_>, name: &TableName) -> Result<bool, Error> {
        Ok(self.visibility(store, name)? == Visibility::Visible)
    }

    /// The names that are in scope.
    pub fn visible_among<'n>(
        &self,
        store: &Transaction<'_>,
        names: impl IntoIterator<Item = &'n TableName>,
    ) -> Result<Vec<TableName>, Error> {
        let mut visible = Vec::new();
        for name in names {
            visible.extend(self.is_visible(store, name)?.then(|| name.clone()));
        }
        Ok(visible)
    }

    /// dbt marks a model's side queries with its id too, though they do not name its table. The id is
    /// removed if that table would be out of scope. `is_write` says that the query writes one in scope.
    pub fn filter_client(
        &self,
        store: &Transaction<'_>,
        client: &mut Option<Client>,
        default: &DatabaseName,
        is_write: bool,
    ) -> Result<(), Error> {
        let Some(dbt) = client.as_mut().and_then(|client| client.dbt.as_mut()) else {
            return Ok(());
        };
        let Some(model) = dbt.node_id.as_deref().and_then(|id| id.rsplit('.').next()) else {
            return Ok(());
        };
        let table = default.table(model);
        let is_in_scope = match self.visibility(store, &table)? {
            Visibility::Visible => true,
            // A model can have its own database.
            Visibility::Hidden => is_write || store.has_table_called(table.table())?,
            Visibility::Excluded => false,
        };
        if !is_in_scope {
            dbt.node_id = None;
        }
        Ok(())
    }

    /// Whether the catalog cycle keeps a record of the table.
    pub fn is_listed(&self, store: &Transaction<'_>, name: &TableName) -> Result<bool, Error> {
        Ok(self.policy.reads_catalog(name.catalog())
            && self.policy.scope.contains(name)
            && self.is_visible(store, name)?)
    }

    /// Whether lineage may pass through the table. dbt's copy of a visible table may lie in a scratch
    /// database that is out of scope. It never ends up in an edge, as it is joined through.
    pub fn is_traceable(&self, store: &Transaction<'_>, name: &TableName) -> Result<bool, Error> {
        let is_excluded_by_its_name = || {
            self.policy
                .scope
                .excludes(&TableName::new("", "", name.table()))
        };
        Ok(self.is_visible(store, name)?
            || name.is_dbt_copy()
                && !is_excluded_by_its_name()
                && self.has_visible_original(store, name)?)
    }

    /// Whether a rule excludes the whole database, or the one that it links to.
    pub fn excludes_database(&self, name: &DatabaseName) -> bool {
        let mut names = self.database_links.get(name).into_iter().chain([name]);
        names.any(|name| self.policy.scope.excludes_database(name))
    }

    /// Whether the database may be named.
    pub fn reaches_database(&self, name: &DatabaseName) -> bool {
        self.policy.scope.reaches_database(name) && !self.excludes_database(name)
    }

    /// Changes whenever another link is found to lead out of scope.
    pub fn excluded_links_digest(&self, store: &Transaction<'_>) -> Result<i64, Error> {
        let scope = &self.policy.scope;
        if scope.exclude.is_empty() {
            return Ok(0);
        }
        let is_affected =
            |target: &DatabaseName| scope.exclude.iter().any(|rule| rule.reaches(target));
        let databases: Vec<_> = self
            .database_links
            .iter()
            .filter(|(_, target)| is_affected(target))
            .collect();
        let mut tables = store.table_links()?;
        tables.retain(|_, target| scope.excludes(target));
        Ok(digest(&(databases, tables)))
    }

    fn leads_to_excluded(&self, store: &Transaction<'_>, name: &TableName) -> Result<bool, Error> {
        if self.policy.scope.exclude.is_empty() {
            return Ok(false);
        }
        let through_database = self
            .database_links
            .get(name.parent())
            .map(|target| target.table(name.table()));
        // A catalog that is not read may be another name for the account's own.
        let in_own_catalog = (!self.policy.reads_catalog(name.catalog()))
            .then(|| TableName::new(DEFAULT_CATALOG, name.database(), name.table()));
        let aliases = [through_database, in_own_catalog, store.table_link(name)?];
        Ok(aliases
            .iter()
            .flatten()
            .chain([name])
            .any(|name| self.policy.scope.excludes(name)))
    }

    /// Whether some table in scope has the name of the copy's original, in whichever database.
    fn has_visible_original(
        &self,
        store: &Transaction<'_>,
        copy: &TableName,
    ) -> Result<bool, Error> {
        let original = copy.without_dbt_suffixes();
        Ok(self.is_visible_and_found(store, &original)?
            || store.has_table_called(original.table())?)
    }

    fn is_visible_and_found(
        &self,
        store: &Transaction<'_>,
        name: &TableName,
    ) -> Result<bool, Error> {
        let looked_up = store.looked_up_table(name)?;
        let was_found = looked_up.is_some_and(|known| matches!(known.answer, Lookup::Found(_)));
        Ok((was_found || store.is_view(name)?.is_some()) && self.is_visible(store, name)?)
    }
}
