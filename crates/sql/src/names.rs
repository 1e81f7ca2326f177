//! Finds the names of tables without a parser, in text that may not be valid.

use std::collections::BTreeSet;

use athena_agent_model::{DatabaseName, TableName};

use crate::head::{Head, Name};
use crate::lexer::{Kind, Quoting, Token};
use crate::statement::{Source, Statement};
use crate::words::{Words, is_name, is_reserved, split_name, table_name, unquote};
use crate::{Dialect, StatementKind};

/// Every table that the text could be naming, each once: a view's SQL, or a query in any state.
///
/// Every name counts, as a table of `default` and together with the names before it, so most of
/// these are columns or aliases, and some may be values. Use them only to decide what to withhold.
pub fn possible_names(sql: &str, dialect: Dialect, default: &DatabaseName) -> Vec<TableName> {
    let quotings: &[_] = match dialect {
        Dialect::Athena => &[Quoting::Trino, Quoting::Hive],
        Dialect::DuckDb => &[Quoting::DuckDb],
    };
    let source = Source::new(sql);
    let mut tables = BTreeSet::new();
    for &quoting in quotings {
        let statement = Statement::with_quoting(&source, quoting);
        add_possible_names(&statement.code, default, &mut tables);
        // A quote or comment that is never closed takes in the rest of the text.
        let unclosed = statement.code.last().filter(|last| last.is_broken());
        let unclosed = unclosed.map(|token| token.text.replace(['\'', '"', '`', '*', '$'], " "));
        for inner in unclosed.into_iter().chain(statement.immediate_sql()) {
            let source = Source::new(&inner);
            add_possible_names(
                &Statement::with_quoting(&source, quoting).code,
                default,
                &mut tables,
            );
        }
    }
    if dialect == Dialect::Athena {
        // DDL can name a table by a keyword, or apart from its database.
        let statement = Statement::new(&source);
        let head = statement.head();
        let names = head.targets.iter().chain(&head.mentions);
        tables.extend(names.filter_map(|name| table_name(name, default)));
    }
    // A name with a slash is the path of a file.
    tables.retain(|table| !table.database().contains('/') && !table.table().contains('/'));
    tables.into_iter().collect()
}

fn add_possible_names(
    code: &[Token<'_>],
    default: &DatabaseName,
    tables: &mut BTreeSet<TableName>,
) {
    // People forget to quote `my-db`, so a hyphen is read both as a minus and as part of a name.
    let is_hyphenated = |left: &Token<'_>, right: &Token<'_>| {
        let is_bare = |token: &Token<'_>| matches!(token.kind, Kind::Word | Kind::Number);
        let is_joined = is_bare(left) && right.text == "-" || left.text == "-" && is_bare(right);
        is_joined && left.end() == right.start
    };
    add_dotted_names(code.chunks(1), default, tables);
    add_dotted_names(code.chunk_by(is_hyphenated), default, tables);
}

/// Each group of tokens is one part of a name, a dot, or something else.
fn add_dotted_names<'a>(
    groups: impl Iterator<Item = &'a [Token<'a>]>,
    default: &DatabaseName,
    tables: &mut BTreeSet<TableName>,
) {
    let mut parts = Vec::new();
    let mut follows_dot = false;
    for group in groups {
        let text: String = group.iter().map(|token| token.text).collect();
        if text == "." {
            follows_dot = true;
            continue;
        }
        if !std::mem::take(&mut follows_dot) {
            parts.clear();
        }
        // Hive takes `2024_logs` for a name.
        let is_bare_number = text
            .bytes()
            .all(|byte| byte.is_ascii_digit() || byte == b'.');
        if group[0].is_name() || group[0].kind == Kind::Number && !is_bare_number {
            parts.push(unquote(&text).into_owned());
            // After a dot, a name is not in the default database. Alone, a keyword is no name.
            let can_stand_alone = parts.len() == 1 && !is_reserved(&text);
            let shortest = if can_stand_alone { 1 } else { 2 };
            for length in shortest..=parts.len().min(3) {
                tables.extend(table_name(&parts[parts.len() - length..], default));
            }
        }
    }
}

/// The dotted names that stand where a table does. Some may be CTEs.
pub fn names_in_table_places(words: Words<'_>, head: &Head<'_>) -> Vec<Name> {
    let mut names: Vec<_> = head.targets.iter().chain(&head.mentions).cloned().collect();
    let mut level = Level::default();
    let mut outer = Vec::new();
    let mut precedes_table = false;
    for (index, &word) in words.iter().enumerate() {
        let before = &words[..index];
        precedes_table = match word {
            "from" | "join" => {
                let is_comparison = matches!(before, [.., "is" | "not", "distinct"]);
                level.is_in_from = !is_comparison && !level.is_call_with_from;
                level.is_in_from
            }
            "into" | "table" => true,
            "using" => head.action == StatementKind::Merge,
            "," => level.is_in_from,
            "(" | "[" => {
                let inner = Level {
                    is_in_from: precedes_table && level.is_in_from,
                    is_call_with_from: matches!(
                        before,
                        [.., "extract" | "overlay" | "substr" | "substring" | "trim"]
                    ),
                };
                outer.push(std::mem::replace(&mut level, inner));
                level.is_in_from
            }
            ")" | "]" => {
                level = outer.pop().unwrap_or_default();
                false
            }
            _ => {
                level.is_in_from &= matches!(word, "as" | ".") || is_name(word);
                false
            }
        };
        let rest = &words[index + 1..];
        if precedes_table && rest.first().is_some_and(|next| is_name(next)) {
            names.extend(split_name(rest).map(|(name, _)| name));
        }
    }
    names
}

/// What is known of the innermost bracket.
#[derive(Default)]
struct Level {
    /// Whether a comma is followed by a table.
    is_in_from: bool,
    /// Whether `FROM` is followed by a value, as in `extract(year FROM a)`.
    is_call_with_from: bool,
}
