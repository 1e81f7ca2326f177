//! Turns words into the parser's tokens.
//!
//! The parser knows the keywords of twenty dialects. Only Trino's are marked as such, so that a
//! column called `top`, `user` or `sample` stays a column.

use std::sync::LazyLock;

use foldhash::HashMap;
use sqlparser::keywords::{ALL_KEYWORDS, ALL_KEYWORDS_INDEX, Keyword};
use sqlparser::tokenizer::{Token, TokenWithSpan, Word};

use crate::words::{Words, is_name, is_reserved, is_wordlike, split_name, unquote};

/// By their text in lower case. The parser's own search takes a fifth of the time of parsing.
static KEYWORDS: LazyLock<HashMap<String, Keyword>> = LazyLock::new(|| {
    let words = ALL_KEYWORDS.iter().map(|word| word.to_lowercase());
    words.zip(ALL_KEYWORDS_INDEX.iter().copied()).collect()
});

/// `None` if some symbol has no place in a query.
pub fn tokens(words: Words<'_>) -> Option<Vec<TokenWithSpan>> {
    let mut tokens = Vec::with_capacity(words.len());
    let mut previous = "";
    for (index, &word) in words.iter().enumerate() {
        tokens.push(TokenWithSpan::wrap(if !is_wordlike(word) {
            symbol(word)?
        } else {
            let is_keyword = is_keyword_here(previous, &words[index..]);
            let keyword = is_keyword.then(|| KEYWORDS.get(word)).flatten();
            Token::Word(Word {
                value: unquote(word).into_owned(),
                quote_style: word.starts_with(['"', '`']).then_some('"'),
                keyword: keyword.copied().unwrap_or(Keyword::NoKeyword),
            })
        }));
        previous = word;
    }
    Some(tokens)
}

/// Whether the first of `words` is a keyword where it stands.
#[rustfmt::skip]
pub fn is_keyword_here(previous: &str, words: Words<'_>) -> bool {
    match words {
        _ if previous == "." => false,
        [] | [_, ".", ..] => false,
        ["array", "[", ..]
        | ["filter", "(", "where", ..]
        | ["lateral", "(" | "view", ..]
        | ["match_recognize", "(", ..]
        | ["within", "group", "(", ..] => true,
        ["any" | "some", "(", ..] => matches!(previous, "=" | "<>" | "!=" | "<" | "<=" | ">" | ">="),
        ["all", rest @ ..] => is_quantifier(previous, rest),
        ["match", ..] => previous == "per",
        ["set", rest @ ..] => matches!(split_name(rest), Some((_, ["=", ..]))) && is_name(rest[0]),
        ["exclude", ..] => previous == "*",
        ["over", next, ..] => previous == ")" && (*next == "(" || is_name(next)),
        ["rlike" | "regexp", next, ..] => *next == "?",
        ["semi" | "anti", ..] => previous == "left",
        ["view", ..] => previous == "lateral",
        ["window", name, "as", "(", ..] => is_name(name),
        [word, ..] => is_reserved(word) || matches!(
            *word,
            "asc" | "current" | "define" | "desc" | "following" | "groups"
                | "matched" | "measures" | "merge" | "of" | "one" | "ordinality" | "partition"
                | "pattern" | "per" | "preceding" | "range" | "row" | "rows"
                | "system_time" | "unbounded" | "update"
        ),
    }
}

/// Whether `ALL` is the keyword, rather than a column of that name.
fn is_quantifier(previous: &str, after: Words<'_>) -> bool {
    match after {
        _ if matches!(previous, "union" | "except" | "intersect") => true,
        ["(", ..] | ["rows", "per", ..] => true,
        _ if !matches!(previous, "select" | "(") => false,
        ["*", "from" | ",", ..] => true,
        ["not", "in" | "like" | "between", ..] => false,
        [next, ..] => {
            is_name(next)
                || matches!(
                    *next,
                    "?" | "case" | "not" | "null" | "true" | "false" | "exists"
                )
        }
        [] => false,
    }
}

/// Which operator joins two values makes no difference to where they come from.
fn symbol(word: &str) -> Option<Token> {
    Some(match word {
        "?" => Token::Placeholder(String::new()),
        "(" => Token::LParen,
        ")" => Token::RParen,
        "[" => Token::LBracket,
        "]" => Token::RBracket,
        "," => Token::Comma,
        "." => Token::Period,
        "*" => Token::Mul,
        "->" => Token::Arrow,
        "=>" => Token::RArrow,
        "=" | "==" | "<>" | "!=" | "<" | "<=" | ">" | ">=" | "<=>" => Token::Eq,
        "+" | "-" | "/" | "%" | "||" | "|" | "&" | "^" | "~" | "!" => Token::Plus,
        _ => return None,
    })
}
