//! Filters all that is stored again, when the policy or its rules have changed, or a link leads out of scope.

mod queries;

use athena_agent_model::{ChangeKind, LineageSource, Policy, TableName, Tag, Time};
use athena_agent_sql::{Analyzer, ViewEngine};
use athena_agent_store::{
    CatalogStatus, CollectionTimes, EncodedTable, Error, HistoryStatus, LineageRecord,
    ListingState, Revision, Settings, Singleton, TableRecord, Transaction, Write,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{ResolvedScope, filter_view};
use crate::source::ViewSql;

/// The tags that every table gets, whatever `catalog.tag_parameters` says.
const STANDARD_TAGS: [&str; 5] = [
    "format",
    "location",
    "owner",
    "classification",
    "estimated_row_count",
];

/// Raise this when the same scope comes to hide more, so that what is stored is filtered again.
const SCOPE_RULES_VERSION: u32 = 1;

/// The [`SCOPE_RULES_VERSION`] that the store was last filtered by.
#[derive(Default, Serialize, Deserialize)]
struct ScopeRulesVersion(u32);

impl Singleton for ScopeRulesVersion {
    const KEY: &'static str = "scope rules version";
}

/// Makes sure that all that is stored has passed `policy`. Tells whether it had to filter anything.
pub(crate) fn apply_policy(
    store: &mut Transaction<'_>,
    policy: &Policy,
    analyzer: &Mutex<Analyzer>,
    now: Time,
) -> Result<bool, Error> {
    let scope = ResolvedScope::load(store, policy)?;
    let excluded_links = scope.excluded_links_digest(store)?;
    let last = store.update_singleton(|settings: &mut Settings| {
        let last = settings.clone();
        settings.policy = Some(policy.clone());
        settings.excluded_links = excluded_links;
        if settings.secret.is_empty() {
            settings.secret = uuid::Uuid::new_v4().to_string();
        }
        last
    })?;
    let last_rules = store.update_singleton(|version: &mut ScopeRulesVersion| {
        std::mem::replace(&mut version.0, SCOPE_RULES_VERSION)
    })?;
    let has_new_rules = last_rules < SCOPE_RULES_VERSION && !scope.is_everything();
    let Some(last_policy) = last
        .policy
        .filter(|known| known != policy || last.excluded_links != excluded_links || has_new_rules)
    else {
        return Ok(false);
    };
    tracing::debug!("filtering the store again");
    let mut filter = Refilter {
        store,
        scope,
        analyzer: &mut analyzer.lock(),
        now,
    };
    filter.tables()?;
    filter.queries()?;
    filter.writes()?;
    filter.lineage(LineageSource::Views)?;
    filter.lineage(LineageSource::History)?;
    filter.changes()?;

    store.update_singleton(|times: &mut CollectionTimes| times.complete.clear())?;
    if last_policy.scope != policy.scope {
        let revision = store.revision()?;
        store.update_singleton(|settings: &mut Settings| {
            settings.scope_changed_at = revision;
            if !settings.earlier_scopes.contains(&last_policy.scope) {
                settings.earlier_scopes.push(last_policy.scope.clone());
            }
        })?;
    }
    if (&last_policy.scope, &last_policy.catalogs) != (&policy.scope, &policy.catalogs) {
        // Tables that come into scope are not new, and the queries that name them are read again.
        store.update_singleton(|status: &mut CatalogStatus| status.first_listed_at = None)?;
        for workgroup in store.history_windows()?.keys() {
            store.set_history_window(workgroup, None)?;
        }
    }
    Ok(true)
}

struct Refilter<'a, 't> {
    store: &'a mut Transaction<'t>,
    scope: ResolvedScope<'a>,
    analyzer: &'a mut Analyzer,
    now: Time,
}

impl Refilter<'_, '_> {
    fn tables(&mut self) -> Result<(), Error> {
        // First all that is out of scope, since whether one of dbt's copies stays depends on the rest.
        self.each_table(|filter, record| {
            let name = &record.table.name;
            if !name.is_dbt_copy() && !filter.scope.is_listed(filter.store, name)? {
                filter.remove_table(name)?;
            }
            Ok(())
        })?;
        let scope = &self.scope;
        self.store
            .retain_known_tables(|store, name| scope.is_traceable(store, name))?;
        self.each_table(Self::table)?;
        for name in self.store.databases()?.keys() {
            if !self.scope.policy.reads_catalog(name.catalog())
                || !self.scope.reaches_database(name)
            {
                self.store.remove_database(name)?;
            }
        }
        Ok(())
    }

    fn each_table(
        &mut self,
        visit: impl Fn(&mut Self, TableRecord) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut page = self.store.tables_by_name(None)?;
        while let Some(last) = page.last().map(|record| record.table.name.clone()) {
            page.into_iter()
                .try_for_each(|record| visit(self, record))?;
            page = self.store.tables_by_name(Some(&last))?;
        }
        Ok(())
    }

    fn remove_table(&mut self, name: &TableName) -> Result<(), Error> {
        self.store.remove_table(name)?;
        self.store
            .update_singleton(|status: &mut CatalogStatus| status.was_last_drop_confirmed = false)
    }

    fn table(&mut self, stored: TableRecord) -> Result<(), Error> {
        let name = &stored.table.name;
        if !self.scope.is_listed(self.store, name)? {
            return self.remove_table(name);
        }
        let policy = self.scope.policy;
        let is_wanted = |tag: &Tag| {
            STANDARD_TAGS.contains(&tag.name.as_str())
                || policy.lake_formation_tags && tag.name.starts_with("lf:")
                || policy
                    .tag_parameters
                    .iter()
                    .any(|pattern| pattern.matches(&tag.name))
        };
        let mut record = stored.clone();
        record.table.object.tags.retain(is_wanted);
        record
            .table
            .columns
            .iter_mut()
            .for_each(|column| column.tags.retain(is_wanted));
        if let Some(source) = &mut record.view {
            let view = ViewSql {
                sql: record.table.sql.clone().unwrap_or_default(),
                default_database: source
                    .default_database
                    .clone()
                    .unwrap_or_else(|| name.parent().clone()),
                engine: if source.is_hive {
                    ViewEngine::Hive
                } else {
                    ViewEngine::Trino
                },
            };
            let filtered = filter_view(
                self.store,
                &self.scope,
                self.analyzer,
                &mut record.table,
                &view,
            )?;
            let inputs = self.visible(&source.inputs)?;
            if inputs.len() < source.inputs.len() {
                record.table.sql = None;
            }
            source.inputs = inputs;
            source.is_redacted |= filtered.is_redacted;
            source
                .default_database
                .take_if(|database| !self.scope.reaches_database(database));
        }
        let (Some(shape), Some(encoded)) = (
            self.store.listed_shape(name)?,
            EncodedTable::new(&record.table, record.view.as_ref(), None),
        ) else {
            return Ok(());
        };
        if record != stored {
            // A view's listing state may hold what `SHOW CREATE VIEW` printed.
            let listed = self
                .store
                .listed_table(name)?
                .filter(|_| record.view.is_none());
            let listing_state = ListingState {
                // The definition is no longer what Glue's entry gives.
                fingerprint: None,
                ..listed
                    .map(|listed| listed.listing_state)
                    .unwrap_or_default()
            };
            self.store.put_table(
                &record.table,
                &encoded,
                stored.changed_at,
                shape.columns_since,
                &listing_state,
            )?;
        }
        Ok(())
    }

    fn writes(&mut self) -> Result<(), Error> {
        let mut page = self.store.writes_by_id(0)?;
        while let Some(last) = page.last().map(|write| write.id) {
            page.iter().try_for_each(|write| self.write(write))?;
            page = self.store.writes_by_id(last)?;
        }
        self.store.remove_unused_traces()
    }

    fn write(&mut self, write: &Write) -> Result<(), Error> {
        let mut trace = write.trace.clone();
        if !self.scope.is_traceable(self.store, &trace.target)? {
            return self.store.replace_write(write, None);
        }
        trace.upstreams.clear();
        for upstream in &write.trace.upstreams {
            if self.scope.is_traceable(self.store, &upstream.table)? {
                trace.upstreams.push(upstream.clone());
            }
        }
        // The text may name what is now excluded, and only serves to trace more columns.
        trace.untraced.take_if(|_| !self.scope.is_everything());
        let origins: Vec<_> = write
            .origins
            .iter()
            .flat_map(|origins| &origins.upstreams)
            .map(|upstream| upstream.table.clone())
            .collect();
        if trace != write.trace || self.visible(&origins)? != origins {
            self.store.replace_write(write, Some(&trace))?;
        }
        Ok(())
    }

    fn lineage(&mut self, source: LineageSource) -> Result<(), Error> {
        let through = self.store.revision()?;
        let mut page = self.store.lineage_by_revision(source, 0, through)?;
        while let Some(&(last, _)) = page.last() {
            page.into_iter()
                .try_for_each(|(_, record)| self.edges(record))?;
            page = self.store.lineage_by_revision(source, last, through)?;
        }
        // Writes have changed, so what waits for them to be resolved must wait again.
        self.store
            .update_singleton(|status: &mut HistoryStatus| status.traced_through = 0)
    }

    fn edges(&mut self, mut record: LineageRecord) -> Result<(), Error> {
        if !self
            .scope
            .is_visible(self.store, &record.lineage.downstream)?
        {
            return self.store.forget_lineage(&record);
        }
        let upstreams: Vec<_> = record
            .lineage
            .upstreams
            .iter()
            .map(|upstream| upstream.table.clone())
            .collect();
        let visible = self.visible(&upstreams)?;
        if visible == upstreams {
            return Ok(());
        }
        record
            .lineage
            .upstreams
            .retain(|upstream| visible.contains(&upstream.table));
        record
            .views
            .retain(|view| visible.contains(view) || *view == record.lineage.downstream);
        record.changed_at = self.now;
        self.store.put_lineage(&record, None)?;
        if record.source == LineageSource::History {
            self.store.mark_lineage_stale(&record.lineage.downstream)?;
        }
        Ok(())
    }

    fn changes(&mut self) -> Result<(), Error> {
        let mut page = self.store.changes_by_revision(0, Revision::MAX)?;
        while let Some(&(last, _)) = page.last() {
            for (revision, stored) in page {
                if !self.scope.is_visible(self.store, &stored.table)? {
                    self.store.replace_change(revision, None)?;
                    continue;
                }
                let affected: Vec<_> = stored
                    .affects
                    .iter()
                    .map(|affected| affected.table.clone())
                    .collect();
                let visible = self.visible(&affected)?;
                let mut change = stored.clone();
                change
                    .affects
                    .retain(|affected| visible.contains(&affected.table));
                if change.kind == ChangeKind::ViewChanged {
                    // Where the old SQL looked up its names is not kept, so it cannot be judged again.
                    change.before = None;
                    change.after = None;
                }
                if change != stored {
                    self.store.replace_change(revision, Some(&change))?;
                }
            }
            page = self.store.changes_by_revision(last, Revision::MAX)?;
        }
        Ok(())
    }

    fn visible(&self, names: &[TableName]) -> Result<Vec<TableName>, Error> {
        self.scope.visible_among(self.store, names)
    }
}
