//! Finds the names that a statement itself defines. It reads words alone, so it works on any text.

use std::borrow::Cow;

use crate::keywords::is_type;
use crate::words::{Words, ends_value, is_name, split_name_list, unquote};

/// A name for a column, a relation, a window, a field of a row or the parameter of a lambda.
pub struct Alias<'a> {
    pub name: Cow<'a, str>,
    /// The place of the word that defines it.
    pub index: usize,
    /// Whether it names a CTE or a window: `name AS (…)`.
    pub is_cte: bool,
}

/// Every definition of an alias. A keyword that follows a value, such as `DESC`, is among them.
pub fn find_aliases(words: Words<'_>) -> Vec<Alias<'_>> {
    let mut aliases = Vec::new();
    let mut previous = "";
    for (index, &word) in words.iter().enumerate() {
        let before = std::mem::replace(&mut previous, word);
        if !is_name(word) {
            continue;
        }
        let after = &words[index + 1..];
        let column_list = split_name_list(after);
        let after_columns = column_list.as_ref().map_or(after, |(_, rest)| rest);
        let is_cte = matches!(before, "with" | "recursive" | "window" | ",")
            && matches!(after_columns, ["as", "(", ..]);
        let follows_value = before == "as" || ends_value(before) && !introduces_name(before);
        // Such as `count(a)` after a word that was taken for a value.
        let is_call = after.first() == Some(&"(") && column_list.is_none();
        let is_alias =
            follows_value && !is_call && !introduces_name(word) && after.first() != Some(&".");
        let is_parameter = after.first() == Some(&"->");
        // The fields of `ROW(a int, b int)`.
        let is_field =
            matches!(before, "(" | ",") && after.first().is_some_and(|next| is_type(next));
        if is_cte || is_alias || is_parameter || is_field {
            aliases.push(Alias {
                name: unquote(word),
                index,
                is_cte,
            });
        }
        if is_cte || is_alias {
            let columns = column_list.into_iter().flat_map(|(names, _)| names);
            aliases.extend(columns.enumerate().map(|(place, name)| Alias {
                name,
                index: index + 2 + 2 * place,
                is_cte: false,
            }));
        }
    }
    aliases
}

/// Whether it is a keyword, though not a reserved one, that a real name or an expression follows.
#[rustfmt::skip]
fn introduces_name(word: &str) -> bool {
    matches!(
        word,
        "all" | "both" | "deallocate" | "describe" | "execute" | "leading" | "optimize" | "prepare"
            | "set" | "trailing" | "update" | "vacuum" | "view"
    )
}
