//! Helpers for *words*: the text of tokens in lower case, without comments, `?` for each literal.
//!
//! Quoted names keep their quotes, so a slice pattern such as `["drop", "table", ..]` matches
//! keywords alone.

use std::borrow::Cow;

use athena_agent_model::{DatabaseName, TableName, lowercase};

pub type Words<'a> = &'a [&'a str];

/// Whether the word gives a query its structure, and so is never a name.
#[rustfmt::skip]
pub fn is_reserved(word: &str) -> bool {
    matches!(
        word,
        "and" | "as" | "between" | "by" | "case" | "cross" | "delete" | "distinct" | "else" | "end"
            | "escape" | "except" | "exists" | "false" | "for" | "from" | "full" | "group" | "having"
            | "in" | "inner" | "insert" | "intersect" | "into" | "is" | "join" | "left" | "like"
            | "natural" | "not" | "null" | "on" | "or" | "order" | "outer" | "recursive" | "right"
            | "select" | "table" | "then" | "true" | "union" | "unnest" | "using" | "values"
            | "when" | "where" | "with"
    )
}

/// Whether it is a word or a quoted name, rather than a symbol.
pub fn is_wordlike(word: &str) -> bool {
    word.starts_with(|first: char| {
        first.is_ascii_alphanumeric() || matches!(first, '_' | '"' | '`')
    })
}

pub fn is_name(word: &str) -> bool {
    is_wordlike(word) && !is_reserved(word)
}

/// Whether an operator or a clause comes next, rather than a value.
pub fn ends_value(word: &str) -> bool {
    matches!(word, "?" | ")" | "]" | "end" | "null" | "true" | "false") || is_name(word)
}

/// Whether it is a name such as `?1`, which redaction has put in the place of another.
pub fn is_placeholder(name: &str) -> bool {
    name.strip_prefix('?')
        .is_some_and(|number| number.parse::<usize>().is_ok())
}

/// The name that a word stands for.
pub fn unquote(word: &str) -> Cow<'_, str> {
    let inside = |quote| word.strip_prefix(quote)?.strip_suffix(quote);
    match (inside('"'), inside('`')) {
        (Some(name), _) | (_, Some(name)) if !name.contains(['"', '`']) => lowercase(name),
        (Some(name), _) => name.replace("\"\"", "\"").to_lowercase().into(),
        (_, Some(name)) => name.replace("``", "`").to_lowercase().into(),
        _ => word.into(),
    }
}

/// Splits off a leading `a.b.c`, as its parts.
pub fn split_name(mut words: Words<'_>) -> Option<(Vec<String>, Words<'_>)> {
    let mut parts = Vec::new();
    while parts.len() < 3 {
        let (part, rest) = words.split_first().filter(|(part, _)| is_wordlike(part))?;
        parts.push(unquote(part).into_owned());
        match rest {
            [".", rest @ ..] => words = rest,
            _ => return Some((parts, rest)),
        }
    }
    None
}

/// Splits off a leading `(a, b, c)`.
pub fn split_name_list(words: Words<'_>) -> Option<(Vec<Cow<'_, str>>, Words<'_>)> {
    let mut rest = words.strip_prefix(&["("])?;
    let mut names = Vec::new();
    loop {
        let ([name, after], tail) = rest.split_first_chunk()?;
        names.push(is_wordlike(name).then(|| unquote(name))?);
        match *after {
            "," => rest = tail,
            ")" => return Some((names, tail)),
            _ => return None,
        }
    }
}

/// Splits before the first word outside brackets that `is_wanted`, or that closes an outer bracket.
pub fn split_before(words: Words<'_>, is_wanted: impl Fn(&str) -> bool) -> (Words<'_>, Words<'_>) {
    let mut depth = 0_usize;
    let found = words.iter().position(|&word| {
        match word {
            "(" | "[" => depth += 1,
            ")" | "]" if depth == 0 => return true,
            ")" | "]" => depth -= 1,
            _ => return depth == 0 && is_wanted(word),
        }
        false
    });
    words.split_at(found.unwrap_or(words.len()))
}

/// Splits off a leading `( … )`, as what is inside.
pub fn split_group(words: Words<'_>) -> Option<(Words<'_>, Words<'_>)> {
    let (inside, rest) = split_before(words.strip_prefix(&["("])?, |_| false);
    Some((inside, rest.strip_prefix(&[")"])?))
}

/// Whether some table may be named in words that are about to be passed over.
pub fn may_hold_query(words: Words<'_>) -> bool {
    words
        .iter()
        .any(|&word| matches!(word, "select" | "from" | "join" | "table"))
}

/// The table that a dotted name stands for. Iceberg's `orders$files` is a part of `orders`.
pub fn table_name(parts: &[impl AsRef<str>], default: &DatabaseName) -> Option<TableName> {
    let (table, database) = parts.split_last()?;
    // Hive writes both parts within one pair of backticks.
    if let ([], Some((database, table))) = (database, table.as_ref().split_once('.')) {
        return table_name(&[database, table], default);
    }
    let table = match table.as_ref().split_once('$') {
        Some((owner, _)) if !owner.is_empty() => owner,
        _ => table.as_ref(),
    };
    Some(database_name(database, default)?.table(table))
}

pub fn database_name(parts: &[impl AsRef<str>], default: &DatabaseName) -> Option<DatabaseName> {
    match parts {
        [] => Some(default.clone()),
        [database] => Some(DatabaseName::new(default.catalog(), database.as_ref())),
        [catalog, database] => Some(DatabaseName::new(catalog.as_ref(), database.as_ref())),
        _ => None,
    }
}
