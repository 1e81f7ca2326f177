//! The hash that the runs of one job share.

use std::sync::LazyLock;

use foldhash::HashMap;
use regex_lite::{Captures, Regex};

use crate::head::Head;
use crate::names::names_in_table_places;
use crate::normalize::{digest, normalize};
use crate::words::{Words, is_wordlike, unquote};

/// The shortest run of characters that [`without_ids`] takes out.
const MIN_ID_LENGTH: usize = 8;
const ACCOUNT_ID_DIGITS: usize = 12;

/// Hashes redacted words, ignoring the length of lists and the ids in the names of tables.
pub fn pattern_hash(words: Words<'_>) -> String {
    let mut stable_names = HashMap::default();
    if words.iter().any(|word| may_hold_id(word)) {
        let names = names_in_table_places(words, &Head::read(words));
        let tables = names.into_iter().filter_map(|mut name| name.pop());
        for table in tables.filter(|table| may_hold_id(table)) {
            stable_names
                .entry(table)
                .or_insert_with_key(|table| without_ids(table));
        }
        stable_names.retain(|table, stable| table != stable);
    }
    let stable_words = words.iter().map(|&word| {
        let is_candidate = !stable_names.is_empty() && is_wordlike(word);
        let stable = is_candidate
            .then(|| stable_names.get(&*unquote(word)))
            .flatten();
        stable.map_or(word, String::as_str)
    });
    hex::encode(digest(&normalize(stable_words)))
}

/// A quick test that spares most names the patterns of [`without_ids`].
fn may_hold_id(word: &str) -> bool {
    let bytes = word.as_bytes();
    let digits = || bytes.iter().filter(|byte| byte.is_ascii_digit()).count();
    let has_hex_run =
        || (bytes.split(|byte| !byte.is_ascii_hexdigit())).any(|run| run.len() >= MIN_ID_LENGTH);
    word.len() >= MIN_ID_LENGTH && (digits() >= MIN_ID_LENGTH || digits() > 0 && has_hex_run())
}

/// Puts `_?` in the place of each UUID, date, time and long run of hex digits.
fn without_ids(table: &str) -> String {
    static UUID: LazyLock<Regex> =
        LazyLock::new(|| regex("[0-9a-f]{8}([-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12,}"));
    static TIME: LazyLock<Regex> =
        LazyLock::new(|| regex(r"20\d\d[-_]?[01]\d[-_]?[0-3]\d([-_t]?\d\d){0,3}(_?\d+)?"));
    static HEX: LazyLock<Regex> = LazyLock::new(|| regex("[0-9a-f]{8,}"));
    let name = UUID.replace_all(table, "_?");
    let name = HEX.replace_all(&name, |found: &Captures<'_>| {
        let run = &found[0];
        let digits = run.bytes().filter(u8::is_ascii_digit).count();
        // An account's id tells lasting tables apart, and a date is matched below with its time.
        let is_account = digits == ACCOUNT_ID_DIGITS && digits == run.len();
        let is_date = TIME.find(run).is_some_and(|time| time.end() == run.len());
        if digits == 0 || is_account || is_date {
            run
        } else {
            "_?"
        }
        .to_owned()
    });
    TIME.replace_all(&name, "_?").into_owned()
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is a valid constant")
}
