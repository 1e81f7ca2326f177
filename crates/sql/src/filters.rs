//! Finds the names by which a query picks rows. It reads words alone, and errs towards too many.

use std::collections::BTreeSet;

use foldhash::HashSet;

use crate::aliases::find_aliases;
use crate::words::{Words, is_name, unquote};

/// The names in any `WHERE`, `ON`, `USING` or `HAVING`, and those that they may stand for.
pub fn filter_names(words: Words<'_>) -> BTreeSet<String> {
    let mut names = Vec::new();
    // Those of `names` that are not the qualifier of another.
    let mut columns = Vec::new();
    let mut is_in_filter = false;
    // For each open bracket, whether it was opened within a filter.
    let mut outer = Vec::new();
    for (index, &word) in words.iter().enumerate() {
        match word {
            "where" | "on" | "using" | "having" => is_in_filter = true,
            "select" | "join" | "group" | "order" => is_in_filter = outer.last() == Some(&true),
            "(" | "[" => outer.push(is_in_filter),
            ")" | "]" => is_in_filter = outer.pop().unwrap_or(is_in_filter),
            _ if is_in_filter && is_name(word) => {
                names.push(word);
                if words.get(index + 1) != Some(&".") {
                    columns.push(word);
                }
            }
            _ => {}
        }
    }
    // Athena pushes a filter down through an alias, and into every branch of a set operation.
    let is_alias_used = || {
        let aliases: HashSet<_> = find_aliases(words).into_iter().map(|it| it.name).collect();
        !aliases.is_empty() && columns.iter().any(|word| aliases.contains(&unquote(word)))
    };
    let has_set_operation = words
        .iter()
        .any(|&word| matches!(word, "union" | "intersect" | "except"));
    if !names.is_empty() && (has_set_operation || is_alias_used()) {
        names = words.iter().copied().filter(|word| is_name(word)).collect();
    }
    names.sort_unstable();
    names.dedup();
    names
        .into_iter()
        .map(|word| unquote(word).into_owned())
        .collect()
}
