//! Lexes a statement by the rules of the engine that read it.

use crate::head::Head;
use crate::lexer::{Kind, Quoting, Token, lex};
use crate::normalize::normalize;
use crate::{Dialect, MAX_SQL_BYTES, StatementKind, ViewEngine};

/// A low estimate of the bytes per token, which sizes the list of tokens.
const USUAL_TOKEN_BYTES: usize = 3;

/// The text of a statement, up to [`MAX_SQL_BYTES`].
pub struct Source<'a> {
    pub(crate) text: &'a str,
    /// In ASCII lower case, which leaves every offset as it was.
    lowered: String,
    /// Whether there was more text.
    pub(crate) is_cut: bool,
}

impl<'a> Source<'a> {
    /// Takes any text.
    pub fn new(sql: &'a str) -> Self {
        let text = &sql[..sql.floor_char_boundary(MAX_SQL_BYTES)];
        Self {
            text,
            lowered: text.to_ascii_lowercase(),
            is_cut: text.len() < sql.len(),
        }
    }

    /// A token in the letter case that it was written in.
    pub(crate) fn original(&self, token: &Token<'_>) -> &'a str {
        &self.text[token.start..token.end()]
    }
}

/// A lexed statement, which analysis and redaction can share. The text of its tokens is in ASCII lower case.
pub struct Statement<'a> {
    pub(crate) source: &'a Source<'a>,
    pub(crate) quoting: Quoting,
    pub(crate) tokens: Vec<Token<'a>>,
    /// The tokens that are not comments.
    pub(crate) code: Vec<Token<'a>>,
    /// One for each of `code`, except for final semicolons. See [`crate::words`].
    pub(crate) words: Vec<&'a str>,
}

impl<'a> Statement<'a> {
    /// Lexes it as its engine does.
    pub fn in_dialect(source: &'a Source<'a>, dialect: Dialect) -> Self {
        match dialect {
            Dialect::Athena => Self::new(source),
            Dialect::DuckDb => Self::with_quoting(source, Quoting::DuckDb),
        }
    }

    /// Lexes it as Athena does: a query by Trino's rules, and most DDL by Hive's.
    pub(crate) fn new(source: &'a Source<'a>) -> Self {
        // The words that tell the kind come before any string, so either quoting reads them.
        let statement = Self::with_quoting(source, Quoting::Trino);
        match statement.head().action.quoting() {
            // DDL keeps its literals, since `2024_logs` and `"logs"` are names where a name is due.
            Quoting::Hive => Self::lex(source, Quoting::Hive, |token| token.text),
            _ => statement,
        }
    }

    pub(crate) fn view(source: &'a Source<'a>, engine: ViewEngine) -> Self {
        match engine {
            ViewEngine::Trino => Self::with_quoting(source, Quoting::Trino),
            ViewEngine::Hive => Self::with_quoting(source, Quoting::Hive),
        }
    }

    pub(crate) fn with_quoting(source: &'a Source<'a>, quoting: Quoting) -> Self {
        Self::lex(source, quoting, Token::masked)
    }

    pub(crate) fn head(&self) -> Head<'_> {
        Head::read(&self.words)
    }

    pub(crate) fn normalized_words(&self) -> Vec<&'a str> {
        normalize(self.words.iter().copied())
    }

    pub(crate) fn is_broken(&self) -> bool {
        self.tokens.iter().any(Token::is_broken)
    }

    pub(crate) fn is_several(&self) -> bool {
        self.words.contains(&";")
    }

    /// The statement within `EXECUTE IMMEDIATE '…'`, if it is of a kind that runs directly.
    pub(crate) fn immediate_sql(&self) -> Option<String> {
        use StatementKind::{Execute, Prepare, Unknown};
        let (["execute", "immediate", "?"] | ["execute", "immediate", "?", "using", ..]) =
            self.words[..]
        else {
            return None;
        };
        let literal = self.source.original(&self.code[2]);
        let sql = literal
            .strip_prefix('\'')?
            .strip_suffix('\'')?
            .replace("''", "'");
        let kind = Statement::new(&Source::new(&sql)).head().kind;
        (!matches!(kind, Execute | Prepare | Unknown)).then_some(sql)
    }

    fn lex(source: &'a Source<'a>, quoting: Quoting, word: impl Fn(&Token<'a>) -> &'a str) -> Self {
        // The original is lexed because letter case matters in DuckDB's `$Tag$…$Tag$`.
        let lowered = |token: Token<'a>| Token {
            text: &source.lowered[token.start..token.end()],
            ..token
        };
        let mut tokens = Vec::with_capacity(source.text.len() / USUAL_TOKEN_BYTES);
        tokens.extend(lex(source.text, quoting).map(lowered));
        let mut code = tokens.clone();
        code.retain(|token| token.kind != Kind::Comment);
        let mut words: Vec<_> = code.iter().map(word).collect();
        while words.pop_if(|last| *last == ";").is_some() {}
        Self {
            source,
            quoting,
            tokens,
            code,
            words,
        }
    }
}

/// Copies `tokens` from `sql` with their spacing and without comments, replacing some of them.
pub fn render<'r>(
    sql: &str,
    tokens: &[Token<'_>],
    replacement: impl Fn(&Token<'_>) -> Option<&'r str>,
) -> String {
    let mut text = String::with_capacity(sql.len());
    let mut end = 0;
    for token in tokens {
        text.push_str(&sql[end..token.start]);
        end = token.end();
        if token.kind == Kind::Comment {
            if !text.ends_with(char::is_whitespace) {
                text.push(' ');
            }
            continue;
        }
        let next = replacement(token).unwrap_or(&sql[token.start..end]);
        // Two quoted names that touch would be read as one.
        if ['"', '`']
            .iter()
            .any(|&quote| text.ends_with(quote) && next.starts_with(quote))
        {
            text.push(' ');
        }
        text.push_str(next);
    }
    text.trim().to_owned()
}
