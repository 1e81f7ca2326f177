//! Takes literals and comments out of any text, whether or not it is valid SQL.
//!
//! In a statement that ran, every name is known to be one, so only literals and the aliases that
//! repeat them go. In other text any word may be a value, so only words known to be safe stay.

mod known_names;
mod numbers;
mod pattern;
mod repeats;
mod trust;

pub use known_names::has_shape_of_name;

use std::borrow::Cow;

use athena_agent_model::DatabaseName;
use foldhash::{HashMap, HashSet};
use sha2::{Digest, Sha256};

use crate::aliases::{Alias, find_aliases};
use crate::functions::is_function;
use crate::head::Head;
use crate::keywords::is_keyword;
use crate::lexer::{Kind, Quoting, Token};
use crate::names::names_in_table_places;
use crate::parse::is_valid_query;
use crate::statement::{Source, Statement, render};
use crate::words::{is_wordlike, unquote};
use crate::{Dialect, Schemas, StatementKind, ViewEngine, quote_literal};
use known_names::known_names;
use numbers::structural_numbers;
use pattern::pattern_hash;
use repeats::{catalog_names, repeating_aliases};
use trust::trusted_length;

/// A statement that may leave the account.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Redacted {
    /// The statement without comments, with `?` for each literal and `"?1"` for a hidden alias.
    pub text: String,
    /// Whether the end was withheld, because it could not be lexed for sure or was too long.
    pub is_truncated: bool,
    /// The first 128 bits of the SHA-256 of `text`, in hex.
    pub hash: String,
    /// A hash that also ignores spacing, letter case, the length of lists of literals, and the
    /// UUIDs, times and hex ids in the names of tables.
    pub normalized_hash: String,
}

/// Redacts a query from history by the rules that fit it. A cancelled query counts as failed.
pub fn redact_query(
    sql: &str,
    dialect: Dialect,
    has_failed: bool,
    default: &DatabaseName,
    schemas: &dyn Schemas,
) -> Redacted {
    let source = Source::new(sql);
    let statement = Statement::in_dialect(&source, dialect);
    redact_statement(&statement, has_failed, default, schemas)
}

/// As [`redact_query`], for a statement that has been lexed.
pub fn redact_statement(
    statement: &Statement<'_>,
    has_failed: bool,
    default: &DatabaseName,
    schemas: &dyn Schemas,
) -> Redacted {
    let mut redactor = Redactor::new(statement, has_failed);
    // Athena resolves no name in a `PREPARE`, and DuckDB takes many names for strings or paths.
    let is_prepare = redactor.head.kind == StatementKind::Prepare;
    if has_failed || is_prepare || statement.quoting == Quoting::DuckDb {
        redactor.hide_unknown_names(default, schemas);
        redactor.finish()
    } else {
        redactor.finish_valid()
    }
}

/// Redacts a statement that Athena's own engine ran with success, other than `PREPARE`.
pub fn redact(sql: &str) -> Redacted {
    Redactor::new(&Statement::new(&Source::new(sql)), false).finish_valid()
}

/// Redacts a statement for Athena's own engine that failed, or that has not run yet.
///
/// Only keywords, functions and names that `schemas` knows stay. If it parses, so do names in a table's place.
pub fn redact_failed(sql: &str, default: &DatabaseName, schemas: &dyn Schemas) -> Redacted {
    redact_query(sql, Dialect::Athena, true, default, schemas)
}

/// Redacts the query of a view, or a whole `CREATE VIEW` as `SHOW CREATE VIEW` prints it.
pub fn redact_view(sql: &str, engine: ViewEngine) -> Redacted {
    let source = Source::new(sql);
    let statement = Statement::view(&source, engine);
    let mut redactor = Redactor::new(&statement, false);
    redactor.hide_repeating_aliases(true);
    redactor.finish()
}

/// Collects what replaces the tokens of one statement.
struct Redactor<'a> {
    statement: &'a Statement<'a>,
    head: Head<'a>,
    has_failed: bool,
    /// By the offset at which the token starts.
    replacements: HashMap<usize, Cow<'static, str>>,
    /// The number that each hidden name was given.
    placeholders: HashMap<String, usize>,
}

impl<'a> Redactor<'a> {
    /// Starts with the literals hidden.
    fn new(statement: &'a Statement<'a>, has_failed: bool) -> Self {
        let head = statement.head();
        // Hive's DDL takes `2024_logs` and `"logs"` for names where a name is due.
        let is_ddl_name = |token: &Token<'_>| {
            statement.quoting == Quoting::Hive && is_wordlike(token.text) && {
                let name = unquote(token.text);
                has_shape_of_name(&name) && head.name_parts().any(|part| *part == name)
            }
        };
        let literals = statement
            .code
            .iter()
            .filter(|token| token.is_literal() && !is_ddl_name(token));
        let mut replacements: HashMap<_, _> = literals
            .map(|token| (token.start, Cow::from("?")))
            .collect();
        for index in structural_numbers(&statement.code, head.action) {
            replacements.remove(&statement.code[index].start);
        }
        Self {
            statement,
            head,
            has_failed,
            replacements,
            placeholders: HashMap::default(),
        }
    }

    fn is_hidden(&self, token: &Token<'_>) -> bool {
        self.replacements.contains_key(&token.start)
    }

    fn repeating_aliases(&self) -> Vec<Alias<'a>> {
        let literals = self
            .statement
            .code
            .iter()
            .filter(|token| self.is_hidden(token));
        repeating_aliases(self.statement, literals)
    }

    /// Hides each alias that repeats a literal, wherever it is used.
    fn hide_repeating_aliases(&mut self, is_view: bool) {
        // DDL without a query has no aliases. The names that it declares are real columns.
        if self.head.is_understood && self.head.body.is_none() {
            return;
        }
        let aliases = self.repeating_aliases();
        if aliases.is_empty() {
            return;
        }
        let mut kept = catalog_names(self.statement, &self.head, is_view);
        if is_view {
            // The CTEs of a view are its lasting structure, like the tables that it reads.
            kept.extend(
                aliases
                    .iter()
                    .filter(|alias| alias.is_cte)
                    .map(|alias| alias.name.to_string()),
            );
        }
        let definitions: HashSet<_> = aliases.iter().map(|alias| alias.index).collect();
        let names = aliases.into_iter().map(|alias| alias.name);
        let hidden: HashSet<_> = names.filter(|name| !kept.contains(&**name)).collect();
        let code = &self.statement.code;
        for (index, token) in code.iter().enumerate() {
            let is_call = code.get(index + 1).is_some_and(|next| next.text == "(")
                && !definitions.contains(&index);
            if token.is_name()
                && !is_call
                && !is_keyword(token.text)
                && hidden.contains(&unquote(token.text))
            {
                self.hide_name(token);
            }
        }
    }

    /// Hides every word but keywords, functions, known names and names in a table's place.
    fn hide_unknown_names(&mut self, default: &DatabaseName, schemas: &dyn Schemas) {
        let statement = self.statement;
        let kept = self.names_to_keep(default, schemas);
        let aliases: HashSet<_> = find_aliases(&statement.words)
            .iter()
            .map(|alias| alias.index)
            .collect();
        for (index, token) in statement.code.iter().enumerate() {
            // With a space before the bracket, it could be a value such as `Acme (UK)`.
            let is_before_bracket = statement
                .code
                .get(index + 1)
                .is_some_and(|next| next.text == "(" && next.start == token.end());
            let is_call = is_before_bracket
                && index > 0
                && !aliases.contains(&index)
                && is_function(token.text);
            let is_syntax = token.kind == Kind::Word && (is_keyword(token.text) || is_call);
            if token.is_name() && !is_syntax && !kept.contains(&*unquote(token.text)) {
                self.hide_name(token);
            }
        }
    }

    fn names_to_keep(&self, default: &DatabaseName, schemas: &dyn Schemas) -> HashSet<String> {
        let mut tables = names_in_table_places(&self.statement.words, &self.head);
        // Nothing that is plainly a path or a value is sent to AWS as a name.
        let is_name = |part: &String| part.split(['.', ' ']).all(has_shape_of_name);
        tables.retain(|name| name.iter().all(is_name));
        let mut kept = known_names(&tables, default, schemas);
        // To DuckDB, even an unquoted `sales.csv` is a file.
        if self.statement.quoting == Quoting::DuckDb {
            return kept;
        }
        let repeating: HashSet<_> = self
            .repeating_aliases()
            .into_iter()
            .filter(|alias| alias.is_cte)
            .map(|alias| alias.name)
            .collect();
        // In text that is not valid, `FROM` may be a word of a value, as in `subject = Letter from Smith`.
        match self.head.body {
            Some(body) if self.head.is_understood && is_valid_query(body) => {}
            None if self.head.is_understood => {
                let named = [&self.head.targets, &self.head.mentions];
                tables.retain(|table| named.iter().any(|names| names.contains(table)));
            }
            _ => tables.clear(),
        }
        let parts = tables
            .into_iter()
            .chain(self.head.database.clone())
            .flatten();
        kept.extend(
            parts.filter(|part| has_shape_of_name(part) && !repeating.contains(part.as_str())),
        );
        if let (["prepare", name, "from", ..], false) = (&self.statement.words[..], self.has_failed)
        {
            kept.insert(unquote(name).into_owned());
        }
        kept
    }

    /// A statement that ran gets a numbered name, so that its redacted text can still be traced.
    fn hide_name(&mut self, token: &Token<'_>) {
        let replacement = if self.has_failed {
            Cow::from("?")
        } else {
            let next = self.placeholders.len() + 1;
            let number = self
                .placeholders
                .entry(unquote(token.text).into_owned())
                .or_insert(next);
            let quote = if self.statement.quoting == Quoting::Hive {
                '`'
            } else {
                '"'
            };
            Cow::from(format!("{quote}?{number}{quote}"))
        };
        self.replacements.insert(token.start, replacement);
    }

    /// Finishes a statement in which Athena has resolved every name.
    fn finish_valid(mut self) -> Redacted {
        let Some(sql) = self.statement.immediate_sql() else {
            self.hide_repeating_aliases(false);
            return self.finish();
        };
        let inner = redact(&sql);
        self.replacements.insert(
            self.statement.code[2].start,
            quote_literal(&inner.text).into(),
        );
        let outer = self.finish();
        Redacted {
            is_truncated: outer.is_truncated || inner.is_truncated,
            normalized_hash: inner.normalized_hash,
            ..outer
        }
    }

    fn finish(self) -> Redacted {
        let statement = self.statement;
        let length = trusted_length(statement, self.has_failed, |token| self.is_hidden(token));
        let kept = &statement.tokens[..length];
        let replacement = |token: &Token<'_>| self.replacements.get(&token.start).map(Cow::as_ref);
        let text = render(statement.source.text, kept, replacement);
        let code = kept.iter().filter(|token| token.kind != Kind::Comment);
        let mut words = Vec::with_capacity(kept.len());
        words.extend(code.map(|token| replacement(token).unwrap_or(token.text)));
        Redacted {
            is_truncated: length < statement.tokens.len() || statement.source.is_cut,
            hash: hex::encode(&Sha256::digest(&text)[..16]),
            normalized_hash: pattern_hash(&words),
            text,
        }
    }
}
