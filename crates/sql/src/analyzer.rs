//! Analyses statements, and remembers those that come again with other literals.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use athena_agent_model::{Column, DatabaseName, TableName};
use lru::LruCache;

use crate::analysis::{analyze, from_head};
use crate::lexer::Quoting;
use crate::normalize::digest;
use crate::statement::{Source, Statement};
use crate::trace::Target;
use crate::words::{Words, is_name, unquote};
use crate::{Analysis, Precision, Prepared, Schemas, StatementKind, TableChange, ViewEngine};

/// The cache's size in names and flows, which take about 200 bytes each.
const MAX_WEIGHT: usize = 25_000;

/// A statement is cached on its second appearance among the last this many cache misses.
const MAX_CANDIDATES: usize = 2048;

/// What the catalog said of each table that an analysis asked about.
type SchemasUsed = BTreeMap<TableName, Option<Arc<[Column]>>>;

/// Finds the tables and lineage of statements, with a cache of bounded size.
pub struct Analyzer {
    cache: LruCache<(DatabaseName, [u8; 32]), Entry>,
    weight: usize,
    /// The digests of recent statements. Caching those that come only once would push out the ones that recur.
    candidates: LruCache<[u8; 32], ()>,
}

struct Entry {
    analysis: Arc<Analysis>,
    /// The analysis holds for as long as these schemas do.
    schemas_used: SchemasUsed,
}

impl Entry {
    fn weight(&self) -> usize {
        const OVERHEAD: usize = 10;
        let upstreams = self
            .analysis
            .lineage
            .iter()
            .flat_map(|lineage| &lineage.upstreams);
        let flows: usize = upstreams.map(|upstream| upstream.columns.len()).sum();
        let columns: usize = self
            .schemas_used
            .values()
            .flatten()
            .map(|columns| columns.len())
            .sum();
        let created = match &self.analysis.change {
            Some(TableChange::Created {
                columns: Some(names),
                ..
            }) => names.len(),
            _ => 0,
        };
        let names = 2 * self.analysis.named_tables.len() + self.analysis.filter_names.len();
        OVERHEAD + names + flows + columns + created
    }
}

impl Default for Analyzer {
    fn default() -> Self {
        Self::new()
    }
}

impl Analyzer {
    /// Starts with an empty cache.
    pub fn new() -> Self {
        Self {
            cache: LruCache::unbounded(),
            weight: 0,
            candidates: LruCache::unbounded(),
        }
    }

    /// Analyses a statement that Athena's own engine ran with `default` as its database.
    ///
    /// `EXECUTE IMMEDIATE` gives the analysis of the statement inside it.
    pub fn analyze(
        &mut self,
        sql: &str,
        default: &DatabaseName,
        schemas: &dyn Schemas,
    ) -> Arc<Analysis> {
        self.analyze_statement(&Statement::new(&Source::new(sql)), default, schemas)
    }

    /// As [`Self::analyze`], for a statement that has been lexed. Of one that DuckDB ran, only the kind
    /// is told, as what looks like a table may be a file.
    pub fn analyze_statement(
        &mut self,
        statement: &Statement<'_>,
        default: &DatabaseName,
        schemas: &dyn Schemas,
    ) -> Arc<Analysis> {
        let source = statement.source;
        if statement.quoting == Quoting::DuckDb {
            return Arc::new(Analysis {
                kind: statement.head().kind,
                ..Analysis::default()
            });
        }
        if source.is_cut || statement.is_broken() || statement.is_several() {
            let analysis = from_head(&statement.head(), default);
            return Arc::new(Analysis {
                precision: Precision::Unknown,
                ..analysis
            });
        }
        if let Some(inner) = statement.immediate_sql() {
            return self.analyze(&inner, default, schemas);
        }
        match statement.words[..] {
            ["prepare", name, "from", _, ..] => {
                let prepared = Prepared {
                    name: unquote(name).into_owned(),
                    sql: source.text[statement.code[3].start..].to_owned(),
                };
                return Arc::new(Analysis {
                    prepares: Some(prepared),
                    ..analyze(&statement.normalized_words(), default, None)
                });
            }
            ["execute", name] | ["execute", name, "using", ..] if is_name(name) => {
                let as_written = source.original(&statement.code[1]);
                return Arc::new(Analysis {
                    executes: Some(as_written.trim_matches('"').to_owned()),
                    ..from_head(&statement.head(), default)
                });
            }
            _ => {}
        }
        if statement.quoting == Quoting::Hive {
            return Arc::new(analyze(&statement.words, default, None));
        }
        self.analyze_cached(&statement.normalized_words(), default, schemas)
    }

    fn analyze_cached(
        &mut self,
        words: Words<'_>,
        default: &DatabaseName,
        schemas: &dyn Schemas,
    ) -> Arc<Analysis> {
        let key = (default.clone(), digest(words));
        if let Some(entry) = self.cache.get(&key)
            && entry
                .schemas_used
                .iter()
                .all(|(table, columns)| is_same(columns, &schemas.columns(table)))
        {
            return entry.analysis.clone();
        }
        if self.candidates.put(key.1, ()).is_none() {
            if self.candidates.len() > MAX_CANDIDATES {
                self.candidates.pop_lru();
            }
            return Arc::new(analyze(words, default, Some(schemas)));
        }
        let recorder = Recorder {
            schemas,
            schemas_used: Mutex::default(),
        };
        let analysis = Arc::new(analyze(words, default, Some(&recorder)));
        let schemas_used = recorder
            .schemas_used
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner);
        self.remember(
            key,
            Entry {
                analysis: analysis.clone(),
                schemas_used,
            },
        );
        analysis
    }

    /// Analyses the query of a view in the catalog, whose results are `columns`, by position.
    pub fn analyze_view(
        &mut self,
        view: &TableName,
        columns: &[Column],
        body: &str,
        engine: ViewEngine,
        default: &DatabaseName,
        schemas: &dyn Schemas,
    ) -> Arc<Analysis> {
        let mut analysis = Analysis {
            kind: StatementKind::CreateView,
            outputs: BTreeSet::from([view.clone()]),
            named_tables: BTreeSet::from([view.clone()]),
            ..Analysis::default()
        };
        let source = Source::new(body);
        let statement = Statement::view(&source, engine);
        if !source.is_cut
            && !statement.is_broken()
            && statement.head().kind == StatementKind::Select
        {
            let names: Vec<_> = columns.iter().map(|column| column.name.clone()).collect();
            let columns = (!names.is_empty()).then_some(&names[..]);
            let target = Target {
                table: view,
                columns,
                is_new: true,
                is_stored_view: true,
            };
            analysis.add_body(
                &statement.normalized_words(),
                default,
                Some((target, schemas)),
            );
        }
        Arc::new(analysis)
    }

    fn remember(&mut self, key: (DatabaseName, [u8; 32]), entry: Entry) {
        self.weight += entry.weight();
        self.weight -= self.cache.put(key, entry).map_or(0, |old| old.weight());
        while self.weight > MAX_WEIGHT
            && let Some((_, oldest)) = self.cache.pop_lru()
        {
            self.weight -= oldest.weight();
        }
    }
}

fn is_same(old: &Option<Arc<[Column]>>, new: &Option<Arc<[Column]>>) -> bool {
    matches!((old, new), (Some(old), Some(new)) if Arc::ptr_eq(old, new)) || old == new
}

/// Records the schemas that an analysis asks for, so that the cache can tell when it is stale.
struct Recorder<'a> {
    schemas: &'a dyn Schemas,
    schemas_used: Mutex<SchemasUsed>,
}

impl Schemas for Recorder<'_> {
    fn columns(&self, table: &TableName) -> Option<Arc<[Column]>> {
        let mut schemas_used = self
            .schemas_used
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        schemas_used
            .entry(table.clone())
            .or_insert_with(|| self.schemas.columns(table))
            .clone()
    }

    fn has_database(&self, database: &DatabaseName) -> bool {
        self.schemas.has_database(database)
    }
}
