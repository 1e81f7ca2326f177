//! Decides how much is kept of a query, by the tables that it names.

use athena_agent_model::DatabaseName;
use athena_agent_sql::{Analysis, Dialect, Precision, possible_names};
use athena_agent_store::{Error, Transaction};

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
    let mut is_uncertain = false;
    for name in &analysis.named_tables {
        match scope.visibility(store, name)? {
            Visibility::Excluded => return Ok(Disclosure::Nothing),
            Visibility::Uncertain => is_uncertain = true,
            Visibility::NotIncluded => {}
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
        _ if names_an_included_table && is_uncertain => Disclosure::WithoutText,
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
