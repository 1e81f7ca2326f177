//! Decides how much is kept of a query, by the tables that it names.

use athena_agent_model::{DEFAULT_CATALOG, DatabaseName, Policy, Query, QueryStatus, Scope};
use athena_agent_sql::{
    Analysis, Analyzer, Dialect, NoSchemas, Precision, Source, Statement, possible_names,
};
use athena_agent_store::{Error, Settings, Transaction};

use super::{ResolvedScope, Visibility};

/// How much is kept of a query.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Disclosure {
    /// Not even that it ran.
    Nothing,
    /// Its times and cost, without its text or its tables.
    WithoutText,
    /// All of it, redacted as the policy says.
    Whole,
}

pub(crate) fn dialect_of(is_duckdb: bool) -> Dialect {
    if is_duckdb {
        Dialect::DuckDb
    } else {
        Dialect::Athena
    }
}

/// `has_succeeded` says that the text is valid SQL, in which each table that it names exists.
pub(crate) fn disclosure_of(
    store: &Transaction<'_>,
    scope: &ResolvedScope<'_>,
    (sql, dialect, default): (&str, Dialect, &DatabaseName),
    analysis: &Analysis,
    has_succeeded: bool,
) -> Result<Disclosure, Error> {
    if scope.is_everything() {
        return Ok(Disclosure::Whole);
    }
    if analysis
        .named_databases
        .iter()
        .any(|name| scope.excludes_database(name))
    {
        return Ok(Disclosure::Nothing);
    }
    let mut names_an_included_table = scope.policy.scope.include.is_empty();
    let mut names_a_hidden_object =
        (analysis.named_databases.iter()).any(|name| !scope.reaches_database(name));
    for name in &analysis.named_tables {
        match scope.visibility(store, name)? {
            Visibility::Excluded => return Ok(Disclosure::Nothing),
            Visibility::Hidden => names_a_hidden_object = true,
            Visibility::Visible if names_an_included_table => {}
            Visibility::Visible => {
                let exists = || {
                    Ok::<_, Error>(
                        store
                            .known_table(name)?
                            .is_some_and(|known| known.answer.shape().is_some()),
                    )
                };
                names_an_included_table = has_succeeded || exists()?;
            }
        }
    }
    let mut disclosure = match analysis.precision {
        Precision::Unknown => Disclosure::WithoutText,
        _ if names_an_included_table && names_a_hidden_object => Disclosure::WithoutText,
        _ if names_an_included_table => Disclosure::Whole,
        _ => Disclosure::Nothing,
    };
    if !has_succeeded || analysis.precision == Precision::Unknown {
        for name in possible_names(sql, dialect, default) {
            if scope.visibility(store, &name)? == Visibility::Excluded {
                // A word by itself is more likely a column than a table.
                let is_qualified = name.parent() != default;
                disclosure = disclosure.min(if is_qualified {
                    Disclosure::Nothing
                } else {
                    Disclosure::WithoutText
                });
            }
        }
    }
    Ok(disclosure)
}

/// How much of a stored query another scope keeps.
pub(super) fn disclosure_of_stored(
    store: &Transaction<'_>,
    scope: &ResolvedScope<'_>,
    analyzer: &mut Analyzer,
    query: &Query,
) -> Result<Disclosure, Error> {
    let default = default_database(query);
    let dialect = dialect_of(query.details.is_duckdb);
    let source = Source::new(&query.sql);
    let lexed = Statement::in_dialect(&source, dialect);
    let mut analysis = Analysis::clone(&analyzer.analyze_statement(&lexed, &default, &NoSchemas));
    let statement = &query.statement;
    let tables = statement.inputs.iter().chain(&statement.outputs);
    analysis.named_tables.extend(tables.cloned());
    let text = (query.sql.as_str(), dialect, &default);
    let has_succeeded = query.status == QueryStatus::Success;
    disclosure_of(store, scope, text, &analysis, has_succeeded)
}

/// Whether each of `scopes` would have let a stored query through. One without its text cannot be
/// judged, and counts as held back, so that it is sooner sent twice than never.
pub(crate) fn passes_all(
    store: &Transaction<'_>,
    scopes: &[Scope],
    query: &Query,
) -> Result<bool, Error> {
    for scope in scopes {
        let policy = Policy {
            scope: scope.clone(),
            ..store.singleton::<Settings>()?.policy.unwrap_or_default()
        };
        let scope = ResolvedScope::load(store, &policy)?;
        if is_without_text(query)
            || disclosure_of_stored(store, &scope, &mut Analyzer::new(), query)?
                == Disclosure::Nothing
        {
            return Ok(false);
        }
    }
    Ok(true)
}

pub(super) fn is_without_text(query: &Query) -> bool {
    query.sql.is_empty() && query.statement.sql_hash.is_none()
}

pub(super) fn default_database(query: &Query) -> DatabaseName {
    let named = query.statement.default_database.clone();
    named.unwrap_or_else(|| DatabaseName::new(DEFAULT_CATALOG, "default"))
}
