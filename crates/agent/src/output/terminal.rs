//! Makes text safe for a terminal, and fits it to the terminal's width.

use std::borrow::Cow;

use itertools::Itertools;

/// The width to keep within: `COLUMNS`, else that of the terminal. A pipe or a file has none.
pub(super) fn width() -> Option<u16> {
    let chosen = std::env::var("COLUMNS")
        .ok()
        .and_then(|columns| columns.parse().ok());
    let measured = || terminal_size::terminal_size_of(std::io::stdout()).map(|(width, _)| width.0);
    chosen.or_else(measured).filter(|width| *width > 0)
}

/// Wraps `text`, with `indent` before each line.
pub fn paragraph(text: &str, indent: &str) -> String {
    hanging(text, indent, indent)
}

/// Wraps `text` at its spaces, with `first` before its first line and `rest` before the others.
pub fn hanging(text: &str, first: &str, rest: &str) -> String {
    let options = textwrap::Options::new(width().map_or(usize::MAX, usize::from))
        .initial_indent(first)
        .subsequent_indent(rest)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .break_words(false);
    textwrap::fill(&printable(text), options)
}

/// Escapes what would move a terminal's cursor, or turn the direction of its text.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars()
        .map(|c| {
            if is_unsafe(c) {
                c.escape_default().to_string()
            } else {
                c.to_string()
            }
        })
        .collect()
}

/// As [`printable`], but lines stay lines.
pub fn printable_lines(text: &str) -> String {
    text.lines()
        .map(|line| printable(&line.replace('\t', "    ")).into_owned())
        .join("\n")
}
