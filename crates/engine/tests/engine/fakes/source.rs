//! Answers the engine from a [`World`], as AWS would.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use athena_agent_engine::SourceErrorKind::{Denied, Invalid, NotFound};
use athena_agent_engine::source::{
    Described, Discovery, Entry, Executions, IdPage, Measured, QueryStart, QueryStarts, TablePage,
    VersionPage, ViewSql,
};
use athena_agent_engine::{Source, SourceError};
use athena_agent_model::{
    Constraint, ConstraintKind, DEFAULT_CATALOG, DatabaseName, HISTORY_KEPT, Metrics, Object,
    ObjectKind, Scope, Table, TableName, Tag, Time, Workgroup,
};
use athena_agent_sql::ViewEngine;
use athena_agent_store::{ListingState, Measurement, TableShape, UnmeasuredTable};
use futures::stream::{self, BoxStream, StreamExt};

use super::world::{Call, GlueTable, PAGE_SIZE, State, World, error};

pub struct FakeSource {
    pub world: World,
    pub scope: Scope,
}

impl State {
    /// The table that a name stands for, once resource links are followed.
    fn resolve(&self, name: &TableName) -> TableName {
        match self.databases.get(name.parent()) {
            Some(Some(target)) => target.table(name.table()),
            _ => self.table_links.get(name).unwrap_or(name).clone(),
        }
    }

    fn check_database(&self, name: &DatabaseName) -> Result<(), SourceError> {
        let object = name.to_string();
        if self.hidden.contains(&object) {
            return Err(error(Denied, &object));
        }
        let found = self.databases.get(name);
        found.map(drop).ok_or_else(|| error(NotFound, &object))
    }
}

impl FakeSource {
    fn page(&self, state: &State, names: &[TableName]) -> TablePage {
        let mut page = TablePage::default();
        for name in names.iter().filter(|name| self.scope.contains(name)) {
            let target = state.resolve(name);
            if !self.scope.excludes(&target) {
                page.entries.push(Box::new(FakeEntry {
                    name: name.clone(),
                    table: state.tables[&target].clone(),
                }));
            }
            if target != *name {
                page.links.push((name.clone(), target));
            }
        }
        page
    }

    async fn pages(&self, database: &DatabaseName) -> Result<Vec<TablePage>, SourceError> {
        self.world.call(Call::Tables, &database.to_string()).await?;
        let state = self.world.state();
        state.check_database(database)?;
        let target = state.databases[database].as_ref().unwrap_or(database);
        let all = state.tables.keys().chain(state.table_links.keys());
        let names: Vec<_> = all
            .filter(|name| name.parent() == target && !state.hidden.contains(&name.to_string()))
            .map(|name| database.table(name.table()))
            .collect();
        let pages = names.chunks(PAGE_SIZE);
        Ok(pages.map(|names| self.page(&state, names)).collect())
    }

    async fn measure_one(&self, name: &TableName) -> Result<Measured, SourceError> {
        self.world.call(Call::Measure, &name.to_string()).await?;
        let state = self.world.state();
        let table = state.tables.get(&state.resolve(name));
        let metrics = Metrics {
            row_count: table.map(|table| table.rows),
            ..Metrics::default()
        };
        Ok(Measured {
            measurement: Measurement {
                metrics,
                ..Measurement::default()
            },
            ..Measured::default()
        })
    }
}

#[async_trait]
impl Source for FakeSource {
    fn now(&self) -> Time {
        self.world.now()
    }

    async fn instance(&self) -> Result<String, SourceError> {
        Ok(self.world.state().instance.clone())
    }

    async fn databases(&self) -> Result<Discovery, SourceError> {
        self.world.call(Call::Databases, DEFAULT_CATALOG).await?;
        let state = self.world.state();
        let mut databases = state.databases.clone();
        databases.retain(|name, _| {
            self.scope.reaches_database(name) && !state.hidden.contains(&name.to_string())
        });
        Ok(Discovery {
            catalogs: vec![DEFAULT_CATALOG.to_lowercase()],
            databases,
            failures: Vec::new(),
        })
    }

    async fn find_database(&self, name: &DatabaseName) -> Result<(), SourceError> {
        let object = name.to_string();
        self.world.call(Call::FindDatabase, &object).await?;
        self.world.state().check_database(name)
    }

    fn tables<'a>(
        &'a self,
        database: &'a DatabaseName,
    ) -> BoxStream<'a, Result<TablePage, SourceError>> {
        let spread = |pages: Result<Vec<_>, _>| match pages {
            Ok(pages) => stream::iter(pages.into_iter().map(Ok).collect::<Vec<_>>()),
            Err(error) => stream::iter(vec![Err(error)]),
        };
        stream::once(self.pages(database)).flat_map(spread).boxed()
    }

    async fn find_table(&self, name: &TableName) -> Result<TablePage, SourceError> {
        let object = name.to_string();
        self.world.call(Call::FindTable, &object).await?;
        let state = self.world.state();
        state.check_database(name.parent())?;
        if state.hidden.contains(&object) {
            return Err(error(Denied, &object));
        }
        if !state.tables.contains_key(&state.resolve(name)) {
            return Err(error(NotFound, &object));
        }
        Ok(self.page(&state, std::slice::from_ref(name)))
    }

    /// A page has 100, as in Glue, and a token is the number that came before it.
    async fn table_versions(
        &self,
        name: &TableName,
        token: Option<String>,
    ) -> Result<VersionPage, SourceError> {
        self.world.call(Call::Versions, &name.to_string()).await?;
        let start: usize = token.map_or(0, |token| token.parse().unwrap());
        let left = self.world.state().tables[name].versions.len() - start;
        Ok(VersionPage {
            versions: left.min(100) as u64,
            next: (left > 100).then(|| (start + 100).to_string()),
        })
    }

    fn measure(
        &self,
        tables: Vec<UnmeasuredTable>,
    ) -> BoxStream<'_, (TableName, Result<Measured, SourceError>)> {
        let measure = move |table: UnmeasuredTable| async move {
            let measured = self.measure_one(&table.name).await;
            (table.name, measured)
        };
        stream::iter(tables).then(measure).boxed()
    }

    async fn workgroups(&self) -> Result<Vec<Workgroup>, SourceError> {
        self.world.call(Call::Workgroups, "workgroups").await?;
        let state = self.world.state();
        let used = state.queries.iter().map(|query| query.workgroup.clone());
        let names = super::distinct(used.chain(["primary".to_owned()]));
        let workgroup = |name| Workgroup {
            name,
            uses_identity_center: false,
        };
        Ok(names.into_iter().map(workgroup).collect())
    }

    /// A token is its generation and the last id of its page.
    async fn query_ids(
        &self,
        workgroup: &str,
        token: Option<String>,
    ) -> Result<IdPage, SourceError> {
        self.world.call(Call::QueryIds, workgroup).await?;
        let oldest = self.now() - HISTORY_KEPT;
        let state = self.world.state();
        let prefix = format!("{} ", state.token_generation);
        let last_id = match token.as_deref().map(|token| token.strip_prefix(&prefix)) {
            Some(None) => return Err(error(Invalid, workgroup)),
            last_id => last_id.flatten(),
        };
        let mut listed = (state.queries.iter().rev())
            .filter(|query| query.workgroup == workgroup && query.submitted_at >= oldest)
            .map(|query| query.id.clone())
            .filter(|id| last_id.is_none_or(|last_id| id.as_str() < last_id));
        let ids: Vec<_> = listed.by_ref().take(PAGE_SIZE).collect();
        let next = listed.next().and(ids.last());
        Ok(IdPage {
            next: next.map(|last_id| format!("{prefix}{last_id}")),
            ids,
        })
    }

    async fn executions(&self, workgroup: &str, ids: &[String]) -> Result<Executions, SourceError> {
        self.world.call(Call::Executions, workgroup).await?;
        let state = self.world.state();
        let mut answer = Executions::default();
        for id in ids.iter().filter(|id| !state.omitted.contains(*id)) {
            match state.queries.binary_search_by(|query| query.id.cmp(id)) {
                Ok(index) if !state.unanswered.contains(id) => {
                    answer.found.push(state.queries[index].clone());
                }
                _ => drop(answer.unanswered.insert(id.clone(), "INTERNAL".to_owned())),
            }
        }
        Ok(answer)
    }

    async fn query_starts(
        &self,
        period: Range<Time>,
        token: Option<String>,
    ) -> Result<QueryStarts, SourceError> {
        self.world.call(Call::QueryStarts, "CloudTrail").await?;
        let now = self.now();
        let state = self.world.state();
        let offset = token.map_or(0, |token| token.parse().unwrap());
        let mut events = (state.trail.iter().rev())
            .filter(|event| period.contains(&event.at) && event.arrives_at <= now)
            .skip(offset);
        let mut page = QueryStarts::default();
        for event in events.by_ref().take(PAGE_SIZE) {
            page.oldest = Some(event.at);
            page.starts.push(Arc::new(QueryStart {
                query_id: event.query_id.clone(),
                role: Some(event.role.clone()),
                user: Some(event.user.clone()),
            }));
        }
        page.next = events.next().map(|_| (offset + PAGE_SIZE).to_string());
        Ok(page)
    }
}

struct FakeEntry {
    name: TableName,
    table: GlueTable,
}

#[async_trait]
impl Entry for FakeEntry {
    fn name(&self) -> &TableName {
        &self.name
    }

    async fn describe(self: Box<Self>, _: Option<Vec<u8>>) -> Described {
        let Self { name, table } = *self;
        let view = table.view_sql.map(|sql| ViewSql {
            sql,
            default_database: name.parent().clone(),
            engine: ViewEngine::Trino,
        });
        let object = match view {
            Some(_) => Object {
                kind: ObjectKind::View,
                ..Object::default()
            },
            None => Object {
                tags: vec![Tag::new("location", table.location)],
                ..Object::default()
            },
        };
        let partitioning = table.partitioned_by.map(|column| Constraint {
            kind: ConstraintKind::PartitionBy,
            columns: vec![column.clone()],
            expression: column,
        });
        let definition = |view: &ViewSql| format!("CREATE VIEW {name} AS {}", view.sql);
        Described {
            table: Table {
                sql: view.as_ref().map(definition),
                name,
                object,
                columns: table.columns,
                constraints: partitioning.into_iter().collect(),
            },
            listing_state: ListingState {
                version: table.versions.end.checked_sub(1),
                metadata: view.is_none().then(Vec::new),
                ..ListingState::default()
            },
            view,
            created_at: Some(table.created_at),
            is_in_lake_formation: table.is_in_lake_formation,
            updated_at: Some(table.updated_at),
            columns_since: Some(table.updated_at),
            problems: Vec::new(),
        }
    }

    async fn shape(self: Box<Self>, _: Option<Vec<u8>>) -> Result<TableShape, SourceError> {
        Ok(TableShape {
            is_view: self.table.view_sql.is_some(),
            columns: self.table.columns.into(),
            columns_since: self.table.updated_at,
        })
    }
}
