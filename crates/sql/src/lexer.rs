//! Splits any text into tokens, by the rules of Trino, Hive or DuckDB.

/// Whose rules to lex by. Athena reads queries with Trino's parser and most DDL with Hive's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Quoting {
    /// Double quotes hold a name, and a backslash is an ordinary character.
    Trino,
    /// Double quotes hold a string, and a backslash escapes within strings.
    Hive,
    /// As Trino, but comments nest, and `E'…'` and `$tag$…$tag$` are strings.
    DuckDb,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Word,
    QuotedName,
    String,
    Number,
    Symbol,
    Comment,
    /// A quote that is never closed, with all that follows it.
    OpenQuote,
    /// Text that cannot be lexed for sure, such as a curly quote or a comment without an end.
    Invalid,
}

/// Tokens cover all of the text but its white space.
#[derive(Debug, Clone, Copy)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub start: usize,
}

impl<'a> Token<'a> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    pub fn is_literal(&self) -> bool {
        matches!(self.kind, Kind::String | Kind::Number)
    }

    pub fn is_name(&self) -> bool {
        matches!(self.kind, Kind::Word | Kind::QuotedName)
    }

    pub fn is_broken(&self) -> bool {
        matches!(self.kind, Kind::OpenQuote | Kind::Invalid)
    }

    /// Whether Trino and Hive could disagree about where this token ends.
    pub fn has_escaped_quote(&self) -> bool {
        matches!(self.kind, Kind::String | Kind::QuotedName)
            && (self.text.contains("\\'") || self.text.contains("\\\""))
    }

    /// The text, or `?` for a literal.
    pub fn masked(&self) -> &'a str {
        if self.is_literal() { "?" } else { self.text }
    }
}

pub fn lex(sql: &str, quoting: Quoting) -> impl Iterator<Item = Token<'_>> {
    let bytes = sql.as_bytes();
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = skip(bytes, end, u8::is_ascii_whitespace);
        let rest = bytes.get(start..).filter(|rest| !rest.is_empty())?;
        let follows_name = bytes[..start].last().is_some_and(ends_name);
        let (kind, length) = match quoting {
            Quoting::DuckDb => scan_duckdb(rest, follows_name),
            _ => scan(rest, quoting, follows_name),
        };
        end = sql.ceil_char_boundary(start + length);
        let text = &sql[start..end];
        Some(Token { kind, text, start })
    })
}

/// The word that a statement starts with, after any comments. The rest of it is not read.
pub fn first_word(sql: &str) -> Option<&str> {
    let first = lex(sql, Quoting::Trino).find(|token| token.kind != Kind::Comment)?;
    (first.kind == Kind::Word).then_some(first.text)
}

/// The kind and length of the token that starts `rest`.
fn scan(rest: &[u8], quoting: Quoting, follows_name: bool) -> (Kind, usize) {
    let is_hive = quoting == Quoting::Hive;
    match rest {
        [b'-', b'-', ..] => (Kind::Comment, skip(rest, 2, |byte| !b"\r\n".contains(byte))),
        [b'/', b'*', inside @ ..] => match inside.windows(2).position(|pair| pair == b"*/") {
            Some(length) => (Kind::Comment, length + 4),
            None => (Kind::Invalid, rest.len()),
        },
        [b'\'', ..] => quoted(rest, 0, Kind::String, is_hive),
        [b'x' | b'X', b'\'', ..] => quoted(rest, 1, Kind::String, is_hive),
        [b'u' | b'U', b'&', b'\'', ..] => quoted(rest, 2, Kind::String, is_hive),
        [b'r' | b'R', b'\'' | b'"', ..] if is_hive => raw_string(rest),
        [b'"', ..] if is_hive => quoted(rest, 0, Kind::String, true),
        [b'"' | b'`', ..] => quoted(rest, 0, Kind::QuotedName, false),
        [b'0'..=b'9', ..] => (Kind::Number, number(rest)),
        [b'.', b'0'..=b'9', ..] if !follows_name => (Kind::Number, number(rest)),
        [b'a'..=b'z' | b'A'..=b'Z' | b'_', ..] => (Kind::Word, skip(rest, 1, continues_word)),
        [b'<', b'=', b'>', ..] => (Kind::Symbol, 3),
        [b'<' | b'>' | b'!' | b'=', b'=', ..]
        | [b'<' | b'-' | b'=', b'>', ..]
        | [b'|', b'|', ..] => (Kind::Symbol, 2),
        // These open a comment, a string or a template in other languages.
        [b'/', b'/', ..] => (Kind::Invalid, 2),
        [b'$', next, ..] if continues_word(next) || *next == b'{' => (Kind::Invalid, 1),
        // Braces belong to row patterns alone, whose counts are `?` once redacted.
        [b'{', b'0'..=b'9' | b',' | b'-' | b'?', ..] => (Kind::Symbol, 1),
        [symbol, ..] if b"()[],.;+-*/%=<>!|&^~?:}$".contains(symbol) => (Kind::Symbol, 1),
        _ => (Kind::Invalid, 1),
    }
}

/// Spark takes no escapes in `r'…'` and Hive does, so the two may disagree about where it ends.
fn raw_string(rest: &[u8]) -> (Kind, usize) {
    let (kind, length) = quoted(rest, 1, Kind::String, true);
    let is_ambiguous = rest[..length]
        .windows(2)
        .any(|pair| pair == [b'\\', rest[1]]);
    (if is_ambiguous { Kind::Invalid } else { kind }, length)
}

/// Handles the tokens that DuckDB lexes differently, and leaves the others to [`scan`].
fn scan_duckdb(rest: &[u8], follows_name: bool) -> (Kind, usize) {
    match rest {
        [b'/', b'*', ..] => nested_comment(rest),
        [b'e' | b'E', b'\'', ..] => quoted(rest, 1, Kind::String, true),
        [b'$', ..] => dollar_quoted(rest),
        [b'/', b'/', ..] | [b':', b':', ..] => (Kind::Symbol, 2),
        [b'{', ..] => (Kind::Symbol, 1),
        [b'`', ..] => (Kind::Invalid, 1),
        _ => {
            let (kind, length) = scan(rest, Quoting::Trino, follows_name);
            let text = &rest[..length];
            let is_ambiguous = match kind {
                // In some versions, a string that continues an `E'…'` takes escapes too.
                Kind::String => text.windows(2).any(|pair| pair == br"\'"),
                // A dollar-quoted string could start within it.
                Kind::Word | Kind::Number => text.contains(&b'$'),
                _ => false,
            };
            (if is_ambiguous { Kind::Invalid } else { kind }, length)
        }
    }
}

fn nested_comment(rest: &[u8]) -> (Kind, usize) {
    let mut depth = 1_usize;
    let mut at = 2;
    while depth > 0 {
        match rest[at..] {
            [] => return (Kind::Invalid, rest.len()),
            [b'/', b'*', ..] => {
                depth += 1;
                at += 2;
            }
            [b'*', b'/', ..] => {
                depth -= 1;
                at += 2;
            }
            _ => at += 1,
        }
    }
    (Kind::Comment, at)
}

/// A string such as `$tag$…$tag$`, or else the `$` that starts a parameter.
fn dollar_quoted(rest: &[u8]) -> (Kind, usize) {
    let is_in_tag = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii();
    let tag_end = skip(rest, 1, is_in_tag);
    if rest.get(tag_end) != Some(&b'$') {
        return (Kind::Symbol, 1);
    }
    if rest[1].is_ascii_digit() {
        return (Kind::Invalid, rest.len());
    }
    let (delimiter, inside) = rest.split_at(tag_end + 1);
    // Only a `$` starts a comparison, and it ends at the next one, so the search takes linear time.
    let is_end = |at: &usize| inside[*at] == b'$' && inside[*at..].starts_with(delimiter);
    match (0..inside.len()).find(is_end) {
        Some(length) => (Kind::String, length + 2 * delimiter.len()),
        None => (Kind::OpenQuote, rest.len()),
    }
}

fn quoted(rest: &[u8], opening: usize, kind: Kind, has_escapes: bool) -> (Kind, usize) {
    let quote = rest.get(opening);
    let mut at = opening + 1;
    while let Some(byte) = rest.get(at) {
        let is_quote = Some(byte) == quote;
        if is_quote && rest.get(at + 1) != quote {
            return (kind, at + 1);
        }
        at += 1 + usize::from(is_quote || (has_escapes && *byte == b'\\'));
    }
    (Kind::OpenQuote, rest.len())
}

/// Ends where Trino ends it: `0x1f` and `12abc` are one token each, while `1.0from` is two.
fn number(rest: &[u8]) -> usize {
    let is_digit = |byte: &u8| byte.is_ascii_digit() || *byte == b'_';
    let whole = skip(rest, 0, is_digit);
    let mut end = whole;
    if rest.get(end) == Some(&b'.') {
        end = skip(rest, end + 1, is_digit);
    }
    if let [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] =
        rest[end..]
    {
        end = skip(rest, end + 2, is_digit);
    }
    end.max(skip(rest, 0, continues_word))
}

fn skip(bytes: &[u8], from: usize, wanted: impl Fn(&u8) -> bool) -> usize {
    from + bytes
        .iter()
        .skip(from)
        .take_while(|byte| wanted(byte))
        .count()
}

fn continues_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_$".contains(byte)
}

fn ends_name(byte: &u8) -> bool {
    continues_word(byte) || b"`\"".contains(byte)
}
