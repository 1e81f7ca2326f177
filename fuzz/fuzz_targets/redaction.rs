//! A marker inside a literal or comment never survives redaction, whatever surrounds it.

#![no_main]

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use athena_agent_fuzz::catalog::{CATALOG, shop};
use athena_agent_sql::{
    self as sql, ViewEngine, client_of, possible_names, redact, redact_failed, redact_query,
    redact_view,
};

const MARKER: &str = "zqmarker";
/// The last is for a place that is already inside one.
const WRAPPERS: [(&str, &str); 5] = [
    ("'", "'"),
    ("\"", "\""),
    ("/*", "*/"),
    ("--", "\n"),
    ("", ""),
];

libfuzzer_sys::fuzz_target!(|sql: &str| {
    for dialect in [sql::Dialect::Athena, sql::Dialect::DuckDb] {
        client_of(&sql::Statement::in_dialect(&sql::Source::new(sql), dialect));
        possible_names(sql, dialect, &shop());
        redact_query(sql, dialect, false, &shop(), &*CATALOG);
    }
    // The string of `EXECUTE IMMEDIATE` is a statement, whose names stay.
    if sql.contains(MARKER) || sql.to_lowercase().contains("immediate") {
        return;
    }
    // Each mutation moves the place, and the corpus stays plain SQL.
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(sql) as usize;
    let (before, after) = sql.split_at(sql.floor_char_boundary(hash % (sql.len() + 1)));
    for (open, close) in WRAPPERS {
        let start = format!("{before}{open}");
        let planted = format!("{start}{MARKER}{close}{after}");
        for (engine, dialect) in [
            (ViewEngine::Trino, Dialect::Trino),
            (ViewEngine::Hive, Dialect::Hive),
        ] {
            if ends_in_private_text(&start, dialect) && !is_ddl_name(&start) {
                let text = redact_view(&planted, engine).text;
                assert!(!text.contains(MARKER), "{planted:?} gave {text:?}");
            }
        }
        if is_ddl_name(&start)
            || !dialects(&start)
                .iter()
                .all(|dialect| ends_in_private_text(&start, *dialect))
        {
            continue;
        }
        for redacted in [
            redact(&planted),
            redact_failed(&planted, &shop(), &*CATALOG),
        ] {
            assert!(
                !redacted.text.contains(MARKER),
                "{planted:?} gave {redacted:?}"
            );
        }
    }
});

#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    Trino,
    Hive,
}

/// Whether the text ends within double quotes that could hold a name, as in `DROP TABLE "a`.
fn is_ddl_name(sql: &str) -> bool {
    let Some((before, inside)) = sql.rsplit_once('"') else {
        return false;
    };
    let is_value = before.trim_end().ends_with(['=', '(', ',']);
    !is_value
        && inside
            .chars()
            .all(|c| c.is_alphanumeric() || "_-$/".contains(c))
}

/// Those that Athena might read the statement in.
fn dialects(sql: &str) -> &'static [Dialect] {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| sql.starts_with(prefix));
    if starts(&[
        "SELECT ",
        "WITH ",
        "INSERT INTO ",
        "MERGE INTO ",
        "UPDATE ",
        "CREATE VIEW ",
    ]) {
        &[Dialect::Trino]
    } else if starts(&["ALTER TABLE ", "CREATE DATABASE ", "SHOW TABLES "]) {
        &[Dialect::Hive]
    } else {
        &[Dialect::Trino, Dialect::Hive]
    }
}

/// Whether the text ends inside a string or comment. It shares nothing with the lexer under test.
fn ends_in_private_text(sql: &str, dialect: Dialect) -> bool {
    let is_hive = dialect == Dialect::Hive;
    let (mut rest, mut open) = (sql.as_bytes(), None);
    while !rest.is_empty() {
        (open, rest) = match (open, rest) {
            (None, [b'-', b'-', rest @ ..]) => (Some(b'-'), rest),
            (None, [b'/', b'*', rest @ ..]) => (Some(b'*'), rest),
            (None, [quote @ (b'\'' | b'"' | b'`'), rest @ ..]) => (Some(*quote), rest),
            (Some(b'-'), [b'\r' | b'\n', rest @ ..]) | (Some(b'*'), [b'*', b'/', rest @ ..]) => {
                (None, rest)
            }
            (Some(b'\'' | b'"'), [b'\\', _, rest @ ..]) if is_hive => (open, rest),
            // A doubled quote closes and opens again.
            (Some(b'\'' | b'"' | b'`'), [byte, rest @ ..]) if open == Some(*byte) => (None, rest),
            _ => (open, &rest[1..]),
        };
    }
    matches!(open, Some(b'-' | b'*' | b'\'')) || (is_hive && open == Some(b'"'))
}
