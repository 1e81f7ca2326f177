//! The form that statements share when they differ only in literals and the length of lists.
//!
//! It is what the parser reads and the key of the analysis cache, so it must keep every name.

use sha2::{Digest, Sha256};

use crate::words::{ends_value, is_wordlike};

/// Drops the signs of literals, and repeated items of `IN`, `ARRAY` and `VALUES`.
pub fn normalize<'a>(words: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let words = words.into_iter();
    let mut out = Vec::with_capacity(words.size_hint().0);
    let mut list: Option<List> = None;
    let mut outer_lists = Vec::new();
    for mut word in words {
        let previous = out.last().copied().unwrap_or_default();
        match word {
            "null" | "true" | "false" if !is_wordlike(previous) && !ends_value(previous) => {
                word = "?"
            }
            "?" if matches!(out[..], [.., before, "-" | "+"] if !ends_value(before)) => {
                out.pop();
            }
            "(" | "[" => {
                let is_list = matches!((previous, word), ("in", "(") | ("array", "["));
                outer_lists.push(list);
                list = is_list.then(|| List::at(out.len() + 1));
            }
            "values" => list = Some(List::at(out.len() + 1)),
            "," => list = list.map(|list| list.end_item(&mut out)),
            ")" | "]" | ";" | "select" | "union" | "except" | "intersect" | "order" | "when" => {
                if let Some(list) = list.take() {
                    list.end_item(&mut out);
                }
                if matches!(word, ")" | "]") {
                    list = outer_lists.pop().flatten();
                }
            }
            _ => {}
        }
        out.push(word);
    }
    if let Some(list) = list {
        list.end_item(&mut out);
    }
    out.pop_if(|last| *last == ";");
    out
}

pub fn digest(words: &[&str]) -> [u8; 32] {
    Sha256::digest(words.join(" ")).into()
}

/// Where the last two items of a list start.
#[derive(Clone, Copy)]
struct List {
    previous: Option<usize>,
    current: usize,
}

impl List {
    fn at(current: usize) -> Self {
        Self {
            previous: None,
            current,
        }
    }

    /// Takes the current item back, with its comma, if it repeats the one before.
    fn end_item(mut self, out: &mut Vec<&str>) -> Self {
        let comma = self.current - 1;
        if self
            .previous
            .is_some_and(|start| out.get(start..comma) == out.get(self.current..))
        {
            out.truncate(comma);
        } else {
            self.previous = Some(self.current);
        }
        self.current = out.len() + 1;
        self
    }
}
