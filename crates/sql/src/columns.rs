//! Finds the names in a view's SQL that can only be columns of the tables that it reads.

use std::borrow::Cow;
use std::collections::BTreeSet;

use crate::ViewEngine;
use crate::aliases::find_aliases;
use crate::keywords::is_keyword;
use crate::names::names_in_table_places;
use crate::statement::{Source, Statement};
use crate::words::{is_name, unquote};

/// The names that a view's query takes from its tables, in any clause. It errs towards too few: a name
/// that is also a keyword, an alias or a table is left out.
pub fn certain_columns(sql: &str, engine: ViewEngine) -> BTreeSet<String> {
    let source = Source::new(sql);
    let statement = Statement::view(&source, engine);
    let words = &statement.words;
    let aliases = find_aliases(words).into_iter().map(|alias| alias.name);
    let tables = names_in_table_places(words, &statement.head());
    let other_names: BTreeSet<_> = aliases
        .chain(tables.into_iter().flatten().map(Cow::from))
        .collect();
    let is_column = |index: usize| {
        let is_field = match words[..index] {
            [.., qualifier, "."] => !other_names.contains(&unquote(qualifier)),
            _ => false,
        };
        let word = words[index];
        is_name(word)
            && !is_keyword(word)
            && !is_field
            && !matches!(words.get(index + 1), Some(&"(" | &"."))
    };
    let columns = (0..words.len()).filter(|index| is_column(*index));
    let columns = columns.map(|index| unquote(words[index]));
    columns
        .filter(|name| !other_names.contains(name))
        .map(String::from)
        .collect()
}
