//! Finds the numbers that are not values: positions in `GROUP BY` and `ORDER BY`, and sizes of types.

use crate::StatementKind;
use crate::StatementKind::{AlterTable, CreateTable};
use crate::lexer::Token;

/// A longer number is more likely a value that was typed in the wrong place.
const MAX_POSITION_DIGITS: usize = 3;
/// Enough for `varchar(65535)`.
const MAX_SIZE_DIGITS: usize = 5;

/// What is known of the innermost bracket.
#[derive(Clone, Copy, Default)]
struct Level {
    /// Whether it holds a query. In a window or an aggregate, `ORDER BY 1` sorts by a constant.
    is_query: bool,
    is_in_by_list: bool,
    is_cast: bool,
    /// Whether `char(…)` is a type here, rather than a function.
    is_type: bool,
}

/// The places in `code` of the numbers that stay.
pub fn structural_numbers(code: &[Token<'_>], action: StatementKind) -> Vec<usize> {
    let text = |index: usize| code.get(index).map_or("", |token| token.text);
    let is_number = |index: usize, max_digits: usize| {
        (1..=max_digits).contains(&text(index).len())
            && text(index).bytes().all(|byte| byte.is_ascii_digit())
    };
    let mut kept = Vec::new();
    let mut level = Level {
        is_query: true,
        is_type: matches!(action, CreateTable | AlterTable),
        ..Level::default()
    };
    let mut outer = Vec::new();
    let mut previous = "";
    for (index, token) in code.iter().enumerate() {
        match token.text {
            "(" | "[" | "{" => {
                let inner = Level {
                    is_cast: matches!(previous, "cast" | "try_cast"),
                    is_type: level.is_type,
                    ..Level::default()
                };
                outer.push(std::mem::replace(&mut level, inner));
            }
            ")" | "]" | "}" => level = outer.pop().unwrap_or_default(),
            "select" | "union" | "except" | "intersect" => {
                level = Level {
                    is_query: true,
                    ..Level::default()
                };
            }
            "=" | "default" | "check" => level.is_type = false,
            "as" => level.is_type |= level.is_cast,
            "by" => level.is_in_by_list = level.is_query && matches!(previous, "group" | "order"),
            word if ends_by_list(word) => level.is_in_by_list = false,
            "char" | "decimal" | "numeric" | "time" | "timestamp" | "varchar"
                if text(index + 1) == "(" && (level.is_type || previous == "::") =>
            {
                let is_size = |offset| is_number(index + offset, MAX_SIZE_DIGITS);
                match [text(index + 3), text(index + 5)] {
                    [")", _] if is_size(2) => kept.push(index + 2),
                    [",", ")"] if is_size(2) && is_size(4) => kept.extend([index + 2, index + 4]),
                    _ => {}
                }
            }
            _ if level.is_in_by_list && matches!(previous, "by" | "," | "distinct" | "all") => {
                let next = text(index + 1);
                let is_whole_item =
                    matches!(next, "" | "," | ")" | "asc" | "desc" | "nulls") || ends_by_list(next);
                if is_whole_item && is_number(index, MAX_POSITION_DIGITS) {
                    kept.push(index);
                }
            }
            _ => {}
        }
        previous = token.text;
    }
    kept
}

#[rustfmt::skip]
fn ends_by_list(word: &str) -> bool {
    matches!(
        word,
        ";" | "except" | "fetch" | "having" | "intersect" | "limit" | "offset" | "order" | "qualify"
            | "union" | "values" | "where" | "window" | "with"
    )
}
