//! Finds how much of a statement was lexed as its author meant it.
//!
//! After a missing or misread quote, the inside of a string looks like code, so it must be withheld.

use crate::lexer::{Kind, Quoting, Token};
use crate::statement::Statement;
use crate::words::is_reserved;

/// How many tokens come before the first place where private text could be taken for code.
pub fn trusted_length(
    statement: &Statement<'_>,
    has_failed: bool,
    is_hidden: impl Fn(&Token<'_>) -> bool,
) -> usize {
    let tokens = &statement.tokens;
    let has_open_quote = tokens
        .last()
        .is_some_and(|last| last.kind == Kind::OpenQuote);
    // If a backslash was meant to escape a quote, a stray quote is left over further on.
    let last_stray = tokens.iter().rposition(|token| {
        token.is_broken() || token.kind == Kind::Comment && token.text.contains(['\'', '"'])
    });
    let mut last_quoted = None;
    for (index, token) in tokens.iter().enumerate() {
        let so_far = &tokens[..=index];
        let is_quoted = matches!(token.kind, Kind::String | Kind::QuotedName) && is_hidden(token);
        if has_failed && (is_quoted || token.kind == Kind::OpenQuote) && is_closing(so_far) {
            return last_quoted.map_or_else(|| start_of_run(so_far), |last| last + 1);
        }
        let is_last_trusted = match token.kind {
            Kind::OpenQuote => return index,
            Kind::Invalid => return start_of_run(so_far),
            Kind::Comment => may_go_on(token.text, statement.quoting, has_failed),
            _ if is_quoted => {
                last_quoted = Some(index);
                // As in 'O'Brien'.
                let runs_on = tokens.get(index + 1).is_some_and(|next| {
                    next.start == token.end() && matches!(next.kind, Kind::Word | Kind::Number)
                });
                let is_escaped = token.has_escaped_quote();
                if has_open_quote {
                    // Any earlier quote may be the one that lacks its partner.
                    true
                } else if has_failed {
                    runs_on || is_escaped && last_stray > Some(index)
                } else {
                    runs_on && is_escaped
                }
            }
            _ => false,
        };
        if is_last_trusted {
            return index + 1;
        }
    }
    tokens.len()
}

/// Whether the author's comment may be longer than the token.
fn may_go_on(comment: &str, quoting: Quoting, has_failed: bool) -> bool {
    let is_nested = comment
        .strip_prefix("/*")
        .is_some_and(|inside| inside.contains("/*"));
    match quoting {
        Quoting::Trino => has_failed && is_nested,
        // Spark nests comments, and continues a line comment after a backslash.
        Quoting::Hive => is_nested || comment.ends_with('\\'),
        Quoting::DuckDb => false,
    }
}

/// Whether the quote that opens the last token more likely closes a string, as in `Jones'` or `%'`.
fn is_closing(tokens: &[Token<'_>]) -> bool {
    let [.., before, quoted] = tokens else {
        return false;
    };
    let takes_a_string = is_reserved(before.text)
        || matches!(
            before.text,
            "date" | "time" | "timestamp" | "interval" | "comment" | "location"
        );
    let is_text = matches!(before.kind, Kind::Word | Kind::Number) || before.text == "%";
    before.end() == quoted.start && is_text && !takes_a_string
}

/// Where the unspaced run of tokens at the end starts, so that none of `ann.lee@example.com` is kept.
fn start_of_run(tokens: &[Token<'_>]) -> usize {
    let is_break = |[before, after]: &[Token<'_>; 2]| {
        before.end() < after.start || matches!(before.text, "=" | "(" | ",")
    };
    tokens
        .array_windows()
        .rposition(is_break)
        .map_or(0, |index| index + 1)
}
