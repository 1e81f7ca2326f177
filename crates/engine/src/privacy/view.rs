//! Decides what is kept of a view's SQL.

use athena_agent_model::Table;
use athena_agent_sql::{
    Analyzer, Dialect, NoSchemas, Precision, ViewEngine, possible_names, redact_view,
};
use athena_agent_store::{Error, Transaction, ViewSource, digest};

use super::ResolvedScope;
use crate::source::ViewSql;

/// Redacts the SQL of `table`, which is the view `view`, or removes it if it may name a table out of scope.
pub(crate) fn filter_view(
    store: &Transaction<'_>,
    scope: &ResolvedScope<'_>,
    analyzer: &mut Analyzer,
    table: &mut Table,
    view: &ViewSql,
) -> Result<ViewSource, Error> {
    let analysis = analyzer.analyze_view(
        &table.name,
        &[],
        &view.sql,
        view.engine,
        &view.default_database,
        &NoSchemas,
    );
    let mut named: Vec<_> = analysis.named_tables.iter().cloned().collect();
    if analysis.precision == Precision::Unknown && !scope.is_everything() {
        named.extend(possible_names(
            &view.sql,
            Dialect::Athena,
            &view.default_database,
        ));
    }
    for name in &named {
        if !scope.is_visible(store, name)? {
            table.sql = None;
        }
    }
    let is_redacted = scope.policy.redacts_views;
    if let Some(sql) = table.sql.as_mut().filter(|_| is_redacted) {
        *sql = redact_view(sql, view.engine).text;
    }
    Ok(ViewSource {
        default_database: Some(view.default_database.clone())
            .filter(|name| scope.reaches_database(name)),
        is_hive: view.engine == ViewEngine::Hive,
        is_redacted,
        inputs: scope.visible_among(store, &analysis.inputs)?,
        sql_digest: digest(&(
            store.singleton::<athena_agent_store::Settings>()?.secret,
            &view.sql,
        )),
    })
}
