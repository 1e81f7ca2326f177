//! Finds the aliases that give a literal away, as `eu_total` does in `sum(…'EU'…) AS eu_total`.

use std::borrow::Cow;
use std::collections::BTreeSet;

use athena_agent_model::{DatabaseName, lowercase};
use foldhash::{HashSet, HashSetExt};

use crate::StatementKind::{CreateTableAsSelect, CreateView, Merge, Update};
use crate::aliases::{Alias, find_aliases};
use crate::head::Head;
use crate::keywords::is_keyword;
use crate::lexer::{Kind, Token};
use crate::names::names_in_table_places;
use crate::normalize::normalize;
use crate::parse::with_tree;
use crate::statement::Statement;
use crate::tables::find_tables;
use crate::trace::column_names;

/// A single letter or digit matches by chance far more often than it gives anything away.
const MIN_WORD_BYTES: usize = 2;
/// The parts of a date, such as `01`, are too common to count on their own.
const MIN_PARTIAL_DIGITS: usize = 3;
/// Words of these lengths are also found in the middle of a longer word, as in `totalgermany`.
const EMBEDDED_BYTES: std::ops::RangeInclusive<usize> = 4..=32;

/// The definitions of aliases that share a word with one of `literals`.
pub fn repeating_aliases<'s, 't>(
    statement: &'s Statement<'_>,
    literals: impl Iterator<Item = &'t Token<'t>>,
) -> Vec<Alias<'s>> {
    let mut aliases = find_aliases(&statement.words);
    let is_bare_keyword = |alias: &Alias<'_>| is_keyword(statement.code[alias.index].text);
    aliases.retain(|alias| !is_bare_keyword(alias) && statement.code[alias.index].is_name());
    if aliases.is_empty() {
        return aliases;
    }
    let literals: Vec<_> = literals.collect();
    let mut private = HashSet::with_capacity(8 * literals.len());
    private.extend(literals.iter().flat_map(|literal| private_words(literal)));
    // A pivot by a short code names its columns after the whole of each, such as `IN` or `m`.
    let whole_strings: HashSet<_> = literals
        .iter()
        .filter(|literal| literal.kind == Kind::String)
        .map(|literal| lowercase(literal.text.trim_matches('\'')))
        .collect();
    let lengths = private.iter().map(|word| word.len());
    let embedded_lengths = lengths
        .filter(|length| EMBEDDED_BYTES.contains(length))
        .collect();
    aliases.retain(|alias| {
        let written = statement.source.original(&statement.code[alias.index]);
        whole_strings.contains(&*alias.name)
            || !is_keyword(&alias.name) && repeats(written, &private, &embedded_lengths)
    });
    aliases
}

/// The words of a literal in lower case, and all of them joined: `new`, `york` and `newyork`.
fn private_words<'t>(literal: &Token<'t>) -> impl Iterator<Item = Cow<'t, str>> {
    let text = match literal.kind {
        // Leaves out a prefix such as `U&`.
        Kind::String => literal
            .text
            .trim_start_matches(|c: char| c.is_ascii_alphabetic()),
        _ => literal.text,
    };
    let words: Vec<_> = split_words(text).map(lowercase).collect();
    let whole = words.concat().into();
    words
        .into_iter()
        .filter(|word| word.len() >= MIN_PARTIAL_DIGITS || word.contains(char::is_alphabetic))
        .chain([whole])
        .filter(|word| word.len() >= MIN_WORD_BYTES && !is_keyword(word))
}

fn repeats(
    alias: &str,
    private: &HashSet<Cow<'_, str>>,
    embedded_lengths: &BTreeSet<usize>,
) -> bool {
    let is_private = |text: &str| private.contains(&*lowercase(text));
    let joined: String = split_words(alias).collect();
    let whole = lowercase(&joined);
    let has_embedded_word = |start| {
        let mut parts = embedded_lengths
            .iter()
            .filter_map(|length| whole.get(start..start + length));
        parts.any(|part| private.contains(part))
    };
    private.contains(&*whole)
        || split_words(alias).any(is_private)
        || split_words(alias)
            .flat_map(split_at_changes)
            .any(is_private)
        || (0..whole.len()).any(has_embedded_word)
}

fn split_words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
}

/// Splits `totalEU30` into `total`, `EU` and `30`.
fn split_at_changes(mut word: &str) -> impl Iterator<Item = &str> {
    let is_change = |left: char, right: char| {
        left.is_numeric() != right.is_numeric() || left.is_lowercase() && right.is_uppercase()
    };
    std::iter::from_fn(move || {
        let mut pairs = word.chars().zip(word.char_indices().skip(1));
        let change = pairs.find(|(left, (_, right))| is_change(*left, *right));
        let end = change.map_or(word.len(), |(_, (start, _))| start);
        let (part, rest) = word.split_at(end);
        word = rest;
        (!part.is_empty()).then_some(part)
    })
}

/// The names that a valid statement shows to be in the catalog, even where an alias shares one.
///
/// The catalog tells them anyway, and lineage needs them. `is_view` marks the query of a view.
pub fn catalog_names(statement: &Statement<'_>, head: &Head<'_>, is_view: bool) -> HashSet<String> {
    let mut names: HashSet<_> = head
        .name_parts()
        .chain(head.columns.iter().flatten())
        .cloned()
        .collect();
    let default = DatabaseName::new("", "");
    let parsed = head.body.and_then(|body| {
        with_tree(&normalize(body.iter().copied()), |tree| {
            Some((
                find_tables(tree, &default)?.named,
                column_names(tree, &default),
            ))
        })
    });
    let Some((tables, columns)) = parsed else {
        let aliases = find_aliases(&statement.words).into_iter();
        let ctes: HashSet<_> = aliases
            .filter(|alias| alias.is_cte)
            .map(|alias| alias.name)
            .collect();
        let parts = names_in_table_places(&statement.words, head)
            .into_iter()
            .flatten();
        names.extend(parts.filter(|part| !ctes.contains(part.as_str())));
        return names;
    };
    for table in &tables {
        names.extend([table.catalog(), table.database(), table.table()].map(str::to_owned));
    }
    names.extend(columns.read);
    if matches!(head.action, Merge | Update) {
        names.extend(columns.written);
    } else if is_view || creates_columns(head) {
        // An alias such as "ann@example.com" is a value, even where it becomes a column.
        let is_plain = |name: &String| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        names.extend(columns.written.into_iter().filter(is_plain));
    }
    names
}

/// Whether the names of the query's results become the columns of a table or view that stays.
fn creates_columns(head: &Head<'_>) -> bool {
    // awswrangler runs an ordinary query by creating such a table, and drops it at once.
    let is_temporary = head
        .name_parts()
        .any(|part| part.starts_with("temp_table_"));
    matches!(head.action, CreateTableAsSelect | CreateView)
        && head.runs()
        && head.columns.is_none()
        && !is_temporary
}
