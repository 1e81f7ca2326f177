//! Rewrites Trino's syntax into a subset that `sqlparser` reads, with the same tables and flows.
//!
//! Types, limits and options go, and every special form of call becomes a plain one. The result is
//! never run.

use super::MAX_LEVELS;
use super::tokens::is_keyword_here;
use crate::words::{Words, ends_value, is_name, may_hold_query, split_before, split_group};

/// What the innermost bracket holds.
#[derive(Clone, Copy, PartialEq)]
enum Context {
    Plain,
    Cast,
    Extract,
    /// A call whose arguments are separated by keywords: `substring(a FROM b FOR c)`.
    KeywordArguments,
    /// A call with options: `json_query(a, b WITH WRAPPER)`.
    CallWithOptions,
    Normalize,
    RowPattern,
    /// `VALUES a, b`, whose rows have one column and no brackets.
    BareValues,
}

/// What to write, and the words that are left.
type Step<'a> = (Words<'a>, Words<'a>);

/// `None` if a table could be lost, or brackets nest too deep.
pub fn simplify(mut words: Words<'_>) -> Option<Vec<&str>> {
    let mut out = Vec::with_capacity(words.len());
    let mut context = Context::Plain;
    let mut outer = Vec::new();
    while let [word, after @ ..] = words {
        let previous = out.last().copied().unwrap_or_default();
        let step = match (previous, words) {
            // Taking `from` for a field would take the table after it for an alias.
            (".", ["from" | "join", ..]) => return None,
            (".", [name, ..]) if is_name(name) => None,
            (_, ["table", "(", "sequence", "(", ..]) => Some((&["unnest"][..], after)),
            (_, ["table", "(", ..]) => return None,
            (_, ["values", next, ..]) if !matches!(*next, "(" | "row") => {
                context = Context::BareValues;
                Some((&["select"][..], after))
            }
            _ => rewrite_in_context(context, previous, words)
                .or_else(|| rewrite_clause(previous, words))
                .or_else(|| rewrite_literal(previous, words)),
        };
        if let Some((written, rest)) = step {
            // A step may replace its first two words, as in `BOTH FROM`, but not skip a query.
            if may_hold_query(words.get(2..words.len() - rest.len()).unwrap_or_default()) {
                return None;
            }
            out.extend(written);
            if let (Context::Cast, ["as", target @ ..]) = (context, words) {
                out.extend(field_names(target).flat_map(|name| [",", "_", ".", name]));
            }
            words = rest;
            continue;
        }
        match *word {
            "(" | "[" if outer.len() == MAX_LEVELS => return None,
            "(" | "[" => outer.push(std::mem::replace(&mut context, context_after(previous))),
            ")" | "]" => context = outer.pop()?,
            "union" | "except" | "intersect" | "order" if context == Context::BareValues => {
                context = Context::Plain
            }
            _ => {}
        }
        out.push(*word);
        words = after;
    }
    Some(out)
}

/// The fields of the type `row(a x, b y)`, or of an array of that.
fn field_names(target: Words<'_>) -> impl Iterator<Item = &str> {
    let mut rest = match target {
        ["row", "(", fields @ ..] | ["array", "(", "row", "(", fields @ ..] => fields,
        _ => &[],
    };
    std::iter::from_fn(move || {
        let (field, after) = split_before(rest, |word| word == ",");
        rest = after.strip_prefix(&[","]).unwrap_or_default();
        field.first().copied().filter(|name| is_name(name))
    })
}

fn context_after(function: &str) -> Context {
    match function {
        "cast" | "try_cast" => Context::Cast,
        "overlay" | "position" | "substr" | "substring" | "trim" => Context::KeywordArguments,
        "json_array" | "json_exists" | "json_object" | "json_query" | "json_value" | "listagg" => {
            Context::CallWithOptions
        }
        "extract" => Context::Extract,
        "normalize" => Context::Normalize,
        "match_recognize" => Context::RowPattern,
        _ => Context::Plain,
    }
}

/// Rewrites the syntax that only the innermost bracket allows.
fn rewrite_in_context<'a>(context: Context, previous: &str, words: Words<'a>) -> Option<Step<'a>> {
    let until = |end: &str| split_before(&words[1..], |word| word == end).1;
    Some(match (context, words) {
        (Context::Cast, ["as", ..]) | (Context::Normalize, [",", ..]) => (&[], until(")")),
        (Context::Extract, [_, "from", rest @ ..]) if previous == "(" => (&[], rest),
        (Context::BareValues, [",", rest @ ..]) => (&["+"], rest),
        // A column of that name.
        (Context::KeywordArguments, ["both" | "leading" | "trailing", "," | ")" | ".", ..]) => {
            return None;
        }
        (
            Context::KeywordArguments,
            ["both" | "leading" | "trailing", "from", rest @ ..]
            | ["both" | "leading" | "trailing", rest @ ..],
        ) => (&[], rest),
        (Context::KeywordArguments, ["from" | "for" | "in" | "placing", rest @ ..])
            if ends_value(previous) =>
        {
            (&[","], rest)
        }
        (Context::CallWithOptions, ["key", next, ..])
            if !ends_value(previous) && (*next == "?" || is_name(next)) && *next != "value" =>
        {
            (&[], &words[1..])
        }
        (Context::CallWithOptions, _) if ends_value(previous) => match words {
            ["format", "json", "encoding", _, rest @ ..]
            | ["format", "json", rest @ ..]
            | ["as", _, rest @ ..] => (&[], rest),
            ["passing" | "value" | "default" | ":", rest @ ..] => (&[","], rest),
            [
                "returning" | "with" | "without" | "keep" | "omit" | "empty" | "on",
                ..,
            ]
            | [
                "null" | "true" | "false" | "unknown" | "error" | "absent",
                "on",
                ..,
            ] => (&[], until("default")),
            _ => return None,
        },
        (
            Context::RowPattern,
            ["after", "match", ..] | ["show" | "omit", "empty", ..] | ["with", "unmatched", ..],
        ) => (&[], until("pattern")),
        (Context::RowPattern, ["pattern", "(", ..]) => {
            (&["pattern", "(", "a", ")"], until("define"))
        }
        (Context::RowPattern, ["running" | "final", name, "(", ..]) if is_name(name) => {
            (&[], &words[1..])
        }
        _ => return None,
    })
}

/// Drops a clause that reads no column, or rewrites one that the parser does not know.
fn rewrite_clause<'a>(previous: &str, words: Words<'a>) -> Option<Step<'a>> {
    Some(match words {
        ["limit", "?" | "all", rest @ ..]
        | ["offset", "?", "row" | "rows", rest @ ..]
        | ["offset" | "escape" | "uescape", "?", rest @ ..]
        | ["nulls", "first" | "last", rest @ ..]
        | ["ignore" | "respect", "nulls", rest @ ..] => (&[], rest),
        ["fetch", "first" | "next", "?", "row" | "rows", rest @ ..]
        | ["fetch", "first" | "next", "row" | "rows", rest @ ..] => match rest {
            ["only", rest @ ..] | ["with", "ties", rest @ ..] => (&[], rest),
            _ => return None,
        },
        ["tablesample", "bernoulli" | "system", rest @ ..] => (&[], split_group(rest)?.1),
        [
            "for",
            "timestamp" | "version" | "system_version",
            "as",
            "of",
            rest @ ..,
        ] => (&["for", "system_time", "as", "of"], rest),
        ["at", "time", "zone", rest @ ..] => (&["+"], rest),
        ["table", rest @ ..] => (&["select", "*", "from"], rest),
        ["grouping", "sets", rest @ ..] => (&["sets"], rest),
        ["all" | "distinct", next, ..] if previous == "by" && (*next == "(" || is_name(next)) => {
            (&[], &words[1..])
        }
        ["(", ")", rest @ ..] if matches!(previous, "by" | "(" | ",") => (&["?"], rest),
        // Within an expression, the parser knows a query only by its first word.
        ["(", ..] if previous == "(" && starts_set_operation(words) => {
            (&["select", "*", "from"], words)
        }
        // The parser has no place for the new names in `t.* AS (a, b)`, but has one for this list.
        ["as", "(", ..] if previous == "*" => (&["exclude"], &words[1..]),
        ["using", "external" | "function", ..] => (&[], after_declarations(words)?),
        _ => return None,
    })
}

fn starts_set_operation(words: Words<'_>) -> bool {
    matches!(
        split_group(words),
        Some((_, ["union" | "except" | "intersect", ..]))
    )
}

/// Skips `USING EXTERNAL FUNCTION f(…) RETURNS … LAMBDA '…'`, and any others after commas.
fn after_declarations(mut words: Words<'_>) -> Option<Words<'_>> {
    loop {
        words = split_before(words, |word| word == "?")
            .1
            .strip_prefix(&["?"])?;
        if words.first() != Some(&",") {
            return Some(words);
        }
    }
}

/// Whatever reads no column becomes `?`.
fn rewrite_literal<'a>(previous: &str, words: Words<'a>) -> Option<Step<'a>> {
    let rest = match words {
        // Without a unit, this adds to a column that is called `interval`.
        ["interval", "-" | "+", "?", after @ ..]
            if !after.first().is_some_and(|word| is_time_unit(word)) =>
        {
            return None;
        }
        ["interval", "-" | "+", "?", unit @ ..] | ["interval", "?", unit @ ..] => match unit {
            [_, "to", _, rest @ ..] => rest,
            [first, rest @ ..] if is_time_unit(first) => rest,
            _ => unit,
        },
        [name, "(", ..] if is_niladic(name) => return None,
        [name, rest @ ..] if is_niladic(name) => rest,
        ["double", "precision", "?", rest @ ..] => rest,
        [kind, "?", rest @ ..] if is_name(kind) && !is_keyword_here(previous, words) => rest,
        _ => return None,
    };
    Some((&["?"], rest))
}

fn is_time_unit(word: &str) -> bool {
    matches!(
        word.trim_end_matches('s'),
        "year" | "month" | "week" | "day" | "hour" | "minute" | "second"
    )
}

/// Whether it is a function that is called without brackets.
fn is_niladic(word: &str) -> bool {
    matches!(
        word.strip_prefix("current_"),
        Some("date" | "time" | "timestamp" | "user" | "catalog" | "schema" | "path" | "role")
    ) || matches!(word, "localtime" | "localtimestamp")
}
