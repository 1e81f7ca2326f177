//! Lets through exactly one statement that only reads, and only what is in scope.
//!
//! In Trino's grammar the first words settle whether a statement can write, so that much is judged
//! without a parser and no valid query is lost to a gap in one. Only a scope needs the parser.

use std::collections::BTreeSet;

use athena_agent_model::{DatabaseName, Scope, TableName};

use crate::analysis::{Analysis, Precision, analyze};
use crate::head::Head;
use crate::lexer::{Kind, Quoting, Token};
use crate::statement::{Source, Statement, render};
use crate::words::{Words, split_name};
use crate::{MAX_SQL_BYTES, StatementKind};

/// SQL that passed the [`guard`].
#[derive(Clone, PartialEq, Eq)]
pub struct ReadOnlySql {
    text: String,
    tables: BTreeSet<TableName>,
}

impl ReadOnlySql {
    /// The very text to run: without comments or a final semicolon.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The tables that it names, so that a caller can check where resource links among them lead.
    ///
    /// If the scope had any rule, these are all of them. Without a scope the guard also passes SQL
    /// that the parser cannot read, whose tables are missing here.
    pub fn tables(&self) -> &BTreeSet<TableName> {
        &self.tables
    }
}

/// Shows it redacted, so that no log line can hold its literals.
impl std::fmt::Debug for ReadOnlySql {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("ReadOnlySql")
            .field(&crate::redact(&self.text).text)
            .finish()
    }
}

/// Why SQL may not run. It never quotes a literal.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// There is nothing but comments and white space.
    #[error("the SQL is empty: give one statement")]
    Empty,
    /// It is longer than Athena allows.
    #[error("the SQL is longer than Athena's limit of {MAX_SQL_BYTES} bytes: shorten it")]
    TooLong,
    /// It cannot be split into tokens for sure, or its brackets do not pair up.
    #[error(
        "the SQL has an unpaired quote, bracket or comment, or a stray character such as a curly quote: correct it"
    )]
    Malformed,
    /// A semicolon is followed by more.
    #[error("the SQL holds several statements: run one at a time")]
    SeveralStatements,
    /// It writes, or might.
    #[error("the SQL is not read-only (its kind is {}): use SELECT, EXPLAIN of a SELECT, SHOW or DESCRIBE", .0.label())]
    NotReadOnly(StatementKind),
    /// It declares a function, which runs code elsewhere.
    #[error(
        "the SQL declares an external function, which could do anything: use built-in functions"
    )]
    ExternalFunction,
    /// It calls a table function, which may hand any text to another system.
    #[error(
        "the SQL calls a table function, which could pass a write to another system: select from tables"
    )]
    TableFunction,
    /// It names a table that is out of scope.
    #[error("table `{0}` is out of scope: leave it out, or widen the connection's `scope`")]
    TableOutOfScope(TableName),
    /// It names a database that is out of scope.
    #[error("database `{0}` is out of scope: leave it out, or widen the connection's `scope`")]
    DatabaseOutOfScope(DatabaseName),
    /// Its result could name what is out of scope.
    #[error("the SQL could list names beyond the connection's `scope`: name the tables to read")]
    ListsNames,
    /// There is a scope, and the parser cannot tell which tables it reads.
    #[error(
        "cannot tell whether the SQL stays within the connection's `scope`: check its syntax, or simplify it"
    )]
    UnknownTables,
}

/// Accepts one query, `EXPLAIN` of one, `SHOW` or `DESCRIBE`, if it names nothing out of scope.
pub fn guard(sql: &str, default: &DatabaseName, scope: &Scope) -> Result<ReadOnlySql, Refusal> {
    if sql.len() > MAX_SQL_BYTES {
        return Err(Refusal::TooLong);
    }
    let source = Source::new(sql);
    let statement = Statement::new(&source);
    let head = statement.head();
    check_form(&statement)?;
    check_only_reads(&head)?;
    let analysis = analyze(&statement.normalized_words(), default, None);
    if !scope.is_everything() {
        check_scope(&head, &analysis, scope)?;
    }
    let is_code = |token: &Token<'_>| token.kind != Kind::Comment && token.text != ";";
    let length = statement
        .tokens
        .iter()
        .rposition(is_code)
        .map_or(0, |last| last + 1);
    Ok(ReadOnlySql {
        text: render(sql, &statement.tokens[..length], |_| None),
        tables: analysis.named_tables,
    })
}

fn check_form(statement: &Statement<'_>) -> Result<(), Refusal> {
    // Athena reads some SHOW and DESCRIBE forms with Trino's rules, so both must agree.
    let is_ambiguous =
        statement.quoting == Quoting::Hive && statement.tokens.iter().any(Token::has_escaped_quote);
    let depth = statement
        .words
        .iter()
        .try_fold(0_usize, |depth, &word| match word {
            "(" | "[" => Some(depth + 1),
            ")" | "]" => depth.checked_sub(1),
            _ => Some(depth),
        });
    if statement.words.is_empty() {
        Err(Refusal::Empty)
    } else if statement.is_broken() || is_ambiguous || depth != Some(0) {
        Err(Refusal::Malformed)
    } else if statement.is_several() {
        Err(Refusal::SeveralStatements)
    } else {
        Ok(())
    }
}

fn check_only_reads(head: &Head<'_>) -> Result<(), Refusal> {
    if head.kind == StatementKind::Prepare {
        return Err(Refusal::NotReadOnly(head.kind));
    }
    if !head.action.only_reads() {
        return Err(Refusal::NotReadOnly(head.action));
    }
    let body = head.body.unwrap_or_default();
    (0..body.len()).try_for_each(|start| check_phrase(&body[start..]))
}

/// Refuses words that start a function's declaration, a table function or a write within a query.
///
/// Trino has no such writes today, but other dialects do.
fn check_phrase(words: Words<'_>) -> Result<(), Refusal> {
    let is_update = |rest| {
        matches!(
            split_name(rest),
            Some((_, ["set", ..] | [_, "set", ..] | ["as", _, "set", ..]))
        )
    };
    Err(match words {
        ["using", "external" | "function", _, _, ..] => Refusal::ExternalFunction,
        ["with", "function", name, "(", ..] if *name != "as" => Refusal::ExternalFunction,
        ["table", "(", "sequence", "(", ..] => return Ok(()),
        ["table", "(", ..] => Refusal::TableFunction,
        ["merge", "into", ..] => Refusal::NotReadOnly(StatementKind::Merge),
        ["insert", "into" | "overwrite", ..] | ["into", ..] => {
            Refusal::NotReadOnly(StatementKind::Insert)
        }
        ["delete", "from", ..] => Refusal::NotReadOnly(StatementKind::Delete),
        ["update", rest @ ..] if is_update(rest) => Refusal::NotReadOnly(StatementKind::Update),
        [
            "create" | "drop" | "alter",
            "table" | "view" | "database" | "schema",
            ..,
        ]
        | ["unload", "(", "select" | "with", ..] => {
            Refusal::NotReadOnly(StatementKind::split(words).0)
        }
        _ => return Ok(()),
    })
}

fn check_scope(head: &Head<'_>, analysis: &Analysis, scope: &Scope) -> Result<(), Refusal> {
    if head.action.lists_names() {
        return Err(Refusal::ListsNames);
    }
    if analysis.precision == Precision::Unknown {
        return Err(Refusal::UnknownTables);
    }
    for table in &analysis.named_tables {
        if table.database() == "information_schema" || table.catalog() == "system" {
            return Err(Refusal::ListsNames);
        }
        if !scope.contains(table) {
            return Err(Refusal::TableOutOfScope(table.clone()));
        }
    }
    for database in &analysis.named_databases {
        if !scope.reaches_database(database) {
            return Err(Refusal::DatabaseOutOfScope(database.clone()));
        }
    }
    Ok(())
}
