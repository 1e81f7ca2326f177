//! Writes numbers, times and long texts for people. The templates pass references, hence `Borrow`.

use std::borrow::Borrow;

use athena_agent_insights::{Period, text};
use athena_agent_model::Time;

/// Such as `12,345`.
pub fn number(value: impl Borrow<u64>) -> String {
    text::number(*value.borrow())
}

/// Such as `1 query` or `3,000 queries`.
pub fn counted(count: impl Borrow<u64>, one: &str, many: &str) -> String {
    let count = *count.borrow();
    format!("{} {}", number(count), if count == 1 { one } else { many })
}

/// Such as `$1,234` or `$0.40`. From $100 on, cents are left out.
pub fn usd(amount: impl Borrow<f64>) -> String {
    match *amount.borrow() {
        ..=0.0 => "$0".to_owned(),
        ..0.005 => "<$0.01".to_owned(),
        amount @ ..99.995 => format!("${amount:.2}"),
        amount => format!("${}", number(amount.round() as u64)),
    }
}

/// As [`usd`], where queries on reserved capacity have no price.
pub fn total_usd(amount: impl Borrow<Option<f64>>) -> String {
    amount.borrow().map_or("no price".to_owned(), usd)
}

pub fn bytes(size: impl Borrow<f64>) -> String {
    text::bytes(*size.borrow() as u64)
}

pub fn moment(at: impl Borrow<Time>) -> String {
    at.borrow().format("%-d %b %Y, %R").to_string()
}

/// A period's length, such as `30 days` or `5 hours`.
pub fn span(period: &Period) -> String {
    text::span(period.end - period.start)
}

/// The first `limit` characters, with an ellipsis if there are more.
pub fn clipped(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Turns `column_dropped` into `Column dropped`.
pub fn title(label: &str) -> String {
    let mut title = label.replace('_', " ");
    if let Some(first) = title.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    title
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dollars_keep_the_digits_that_matter() {
        let shown = [0.0, 0.0001, 0.4, 99.994, 99.996, 1_234_567.8].map(usd);
        assert_eq!(
            shown,
            ["$0", "<$0.01", "$0.40", "$99.99", "$100", "$1,234,568"]
        );
    }

    #[test]
    fn text_is_clipped_between_characters() {
        assert_eq!(clipped("größe", 3), "grö…");
        assert_eq!(clipped("größe", 5), "größe");
    }
}
