//! Parses words with `sqlparser`, within bounds of stack, time and memory.

mod dialect;
mod simplify;
mod tokens;

use sqlparser::ast::{ObjectName, Statement};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use crate::normalize::normalize;
use crate::words::{Words, split_before};

/// Counted after lists of literals have been shortened.
const MAX_WORDS: usize = 100_000;
const MAX_WORD_BYTES: usize = 1_024;
const MAX_SELECTS: usize = 5_000;
const MAX_JOINS: usize = 1_000;
/// A bracket, `CASE` or prefix operator takes one level, and a subquery two.
const MAX_LEVELS: usize = 200;

// Parsing, walking and dropping a tree all recurse, and a debug build takes up to 100 KiB for each
// level or join. Up to these sizes any thread has room.
const SMALL_WORDS: usize = 2_000;
const SMALL_JOINS: usize = 6;
const SMALL_LEVELS: usize = 12;
/// Only the pages that are touched take memory.
const LARGE_STACK_BYTES: usize = 128 << 20;

/// Parses a query, `MERGE`, `UPDATE` or `DELETE`, and hands the tree to `walk`.
///
/// `None` if it does not parse or is past a limit. The parser's errors quote the text, so they
/// stay here.
pub fn with_tree<T: Send>(
    words: Words<'_>,
    walk: impl FnOnce(&Statement) -> Option<T> + Send,
) -> Option<T> {
    if words.len() > MAX_WORDS || words.iter().any(|word| word.len() > MAX_WORD_BYTES) {
        return None;
    }
    let words = simplify::simplify(words)?;
    let count = |wanted| words.iter().filter(|word| **word == wanted).count();
    let joins = count("join");
    if joins > MAX_JOINS || count("select") > MAX_SELECTS {
        return None;
    }
    if words.len() <= SMALL_WORDS && joins <= SMALL_JOINS {
        match parse(&words, SMALL_LEVELS)? {
            Err(ParserError::RecursionLimitExceeded) => {}
            tree => return walk(&tree.ok()?),
        }
    }
    std::thread::scope(|scope| {
        let builder = std::thread::Builder::new().stack_size(LARGE_STACK_BYTES);
        let work = || walk(&parse(&words, MAX_LEVELS)?.ok()?);
        let outcome = builder.spawn_scoped(scope, work).ok()?.join();
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Whether a query, `MERGE`, `UPDATE` or `DELETE` is valid in form.
pub fn is_valid_query(words: Words<'_>) -> bool {
    // The parser also takes these two, and Athena does not.
    let count = |wanted: &[&str]| words.iter().filter(|word| wanted.contains(word)).count();
    let has_bare_join = count(&["join"]) > count(&["on", "using", "cross", "natural"]);
    let is_update_from =
        words.starts_with(&["update"]) && !split_before(words, |word| word == "from").1.is_empty();
    let parses = || with_tree(&normalize(words.iter().copied()), |_| Some(())).is_some();
    !has_bare_join && !is_update_from && parses()
}

/// The parts of a dotted name, which are already in lower case.
pub fn name_parts(name: &ObjectName) -> Vec<&str> {
    name.0
        .iter()
        .filter_map(|part| Some(part.as_ident()?.value.as_str()))
        .collect()
}

/// `None` if the words are not all tokens of one statement.
fn parse(words: Words<'_>, levels: usize) -> Option<Result<Statement, ParserError>> {
    let dialect = dialect::Trino::new(words.len());
    let tokens = tokens::tokens(words)?;
    let mut parser = Parser::new(&dialect)
        .with_recursion_limit(levels)
        .with_tokens_with_locations(tokens);
    let tree = match words {
        ["merge" | "update" | "delete", ..] => parser.parse_statement(),
        _ => parser.parse_query().map(Statement::Query),
    };
    (tree.is_err() || parser.peek_token_ref().token == Token::EOF).then_some(tree)
}
