//! One value, as a person, a JSON reader and a spreadsheet each need it.

use athena_agent_model::Time;
use athena_agent_scraper::Value;
use bytesize::ByteSize;
use chrono::{SecondsFormat, Utc};
use itertools::Itertools;
use serde_json::json;

use super::printable;

/// A table shows at most this much of a statement.
const STATEMENT_CHARS: usize = 80;

/// A value, with what it takes to show it readably.
#[derive(Clone)]
pub enum Cell {
    Absent,
    Text(String),
    /// SQL, of which a table shows only the start.
    Statement(String),
    /// Several values: an array in JSON, and `text` elsewhere.
    List {
        text: String,
        items: Vec<serde_json::Value>,
    },
    Flag(bool),
    Number(f64),
    Millis(u64),
    Count(u64),
    Bytes(u64),
    Dollars(f64),
    Moment(Time),
    /// From a query, and shown faithfully.
    Sql(Value),
}

impl Cell {
    pub fn text(text: impl ToString) -> Self {
        Self::Text(text.to_string())
    }

    pub fn maybe<T>(value: Option<T>, cell: impl FnOnce(T) -> Self) -> Self {
        value.map_or(Self::Absent, cell)
    }

    pub fn readable(&self) -> String {
        match self {
            Self::Absent => "-".to_owned(),
            Self::Text(text) | Self::List { text, .. } => printable(text).into_owned(),
            Self::Statement(sql) => printable(&one_line(sql)).into_owned(),
            Self::Flag(flag) => flag.to_string(),
            Self::Number(number) => number.to_string(),
            Self::Millis(millis @ ..120_000) => format!("{:.1} s", *millis as f64 / 1000.0),
            Self::Millis(millis) => format!("{} min", millis / 60_000),
            Self::Count(count) => athena_agent_insights::text::number(*count),
            Self::Bytes(bytes) => ByteSize(*bytes).to_string(),
            Self::Dollars(usd) if usd.abs() < 0.000_005 => "$0.00".to_owned(),
            Self::Dollars(usd) if *usd < 0.0 => format!("-{}", Self::Dollars(-usd).readable()),
            Self::Dollars(usd) if *usd >= 0.01 => format!("${usd:.2}"),
            Self::Dollars(usd) => format!("${usd:.5}"),
            Self::Moment(at) => age(*at),
            Self::Sql(Value::Text(text)) if text.is_empty() || text == "NULL" => {
                format!("'{text}'")
            }
            Self::Sql(value) => printable(&value.to_string()).into_owned(),
        }
    }

    pub(super) fn is_number(&self) -> bool {
        use Value::{Decimal, Double, Integer};
        matches!(
            self,
            Self::Count(_)
                | Self::Bytes(_)
                | Self::Millis(_)
                | Self::Number(_)
                | Self::Dollars(_)
                | Self::Sql(Integer(_) | Double(_) | Decimal(_))
        )
    }

    pub(super) fn json(&self) -> serde_json::Value {
        match self {
            Self::Absent | Self::Sql(Value::Null) => json!(null),
            Self::Text(text) | Self::Statement(text) => json!(text),
            Self::List { items, .. } => json!(items),
            Self::Flag(flag) => json!(flag),
            Self::Count(number) | Self::Bytes(number) | Self::Millis(number) => json!(number),
            Self::Dollars(number) | Self::Number(number) => json!(number),
            Self::Moment(at) => json!(at.to_rfc3339_opts(SecondsFormat::AutoSi, true)),
            Self::Sql(Value::Boolean(value)) => json!(value),
            Self::Sql(Value::Integer(value)) => json!(value),
            Self::Sql(Value::Double(value)) if value.is_finite() => json!(value),
            Self::Sql(value) => json!(value.to_string()),
        }
    }

    /// Text is always quoted, so that an empty string differs from NULL, as in Athena's own files.
    pub(super) fn csv(&self) -> String {
        match (self, self.json()) {
            (_, serde_json::Value::Null) => String::new(),
            (
                Self::Text(text)
                | Self::Statement(text)
                | Self::List { text, .. }
                | Self::Sql(Value::Text(text)),
                _,
            ) => csv_text(text),
            (_, serde_json::Value::String(plain)) => plain,
            (_, number) => number.to_string(),
        }
    }
}

/// A spreadsheet would run text that starts like a formula, so that gets a leading apostrophe.
pub(super) fn csv_text(text: &str) -> String {
    let is_formula =
        text.starts_with(['=', '+', '-', '@', '\t', '\r']) && text.parse::<f64>().is_err();
    format!(
        "\"{}{}\"",
        if is_formula { "'" } else { "" },
        text.replace('"', "\"\"")
    )
}

fn age(at: Time) -> String {
    match (Utc::now() - at).num_minutes() {
        ..-1 => at.format("%F %R").to_string(),
        -1..1 => "just now".to_owned(),
        minutes @ 1..120 => format!("{minutes} min ago"),
        minutes @ 120..2880 => format!("{} h ago", minutes / 60),
        minutes => format!("{} days ago", minutes / 1440),
    }
}

/// The start of a statement, to fit a table's row.
fn one_line(sql: &str) -> String {
    let line = sql.split_whitespace().take(STATEMENT_CHARS).join(" ");
    match line.char_indices().nth(STATEMENT_CHARS) {
        Some((cut, _)) => format!("{}…", &line[..cut]),
        None => line,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_in_a_terminal_and_a_spreadsheet() {
        assert_eq!(Cell::text("a\u{1b}[2J\nb").readable(), r"a\u{1b}[2J\nb");
        assert_eq!(Cell::text("=cmd(\"x\")").csv(), r#""'=cmd(""x"")""#);
        assert_eq!(Cell::text("-1.5").csv(), r#""-1.5""#);
    }

    #[test]
    fn null_differs_from_any_string() {
        let cells = [
            Value::Null,
            Value::Text(String::new()),
            Value::Text("NULL".to_owned()),
        ]
        .map(Cell::Sql);
        assert!(cells.iter().map(Cell::readable).all_unique());
        assert!(cells.iter().map(Cell::csv).all_unique());
        assert!(
            cells
                .iter()
                .map(|cell| cell.json().to_string())
                .all_unique()
        );
    }
}
