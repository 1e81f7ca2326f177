//! Partition projection: tells whether Athena would generate a folder from the table's properties.
//!
//! Ranges, steps, digits and `NOW` offsets apply. A blank in an enum is a part of its value, and
//! without a template values are escaped as Hive escapes them.

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;

use athena_agent_model::Time;
use itertools::Itertools;
use percent_encoding::percent_decode_str;
use regex_lite::Regex;

use super::dates::{DateFormat, Dates, FormatPiece};
use super::folders::Role;
use super::layout::{escape, is_hidden};
use crate::S3Url;
use crate::catalog::HiveTable;

/// One name in a path. It is spelled without a slash, so that patterns can be split into levels.
const ANY_NAME: &str = r"[^\x2F]+";

pub(in crate::metrics) struct Projection {
    /// The folder that holds every partition.
    pub root: S3Url,
    /// The columns in the order of the template.
    columns: Vec<Column>,
    /// Whether values are escaped, as they are where there is no template.
    is_escaped: bool,
    /// Matches a folder below the root whose values have the right shapes, and captures them.
    folder: Regex,
    /// Also matches any other value after a `key=`.
    similar_folder: Regex,
    /// The levels of folders below the root. Empty if their number depends on the values.
    pub(super) levels: Vec<Level>,
}

pub(super) struct Level {
    /// What its names stand for: a column, or a unit of a date such as `month`.
    pub key: String,
    /// Matches the names that can lead to a partition, without their slash.
    pub names: Regex,
}

struct Column {
    name: String,
    values: Values,
}

enum Values {
    Injected,
    Enum(HashSet<String>),
    Integers {
        range: RangeInclusive<i64>,
        step: u64,
        digits: usize,
    },
    Dates(Dates),
}

/// The regular expressions, as they are built from the template.
#[derive(Default)]
struct Patterns {
    folder: String,
    similar_folder: String,
    levels: String,
    /// The first key of each level, by its depth.
    keys: BTreeMap<usize, String>,
}

impl Projection {
    /// The error says which property is missing or not understood.
    pub fn read(
        table: &HiveTable,
        properties: &BTreeMap<String, String>,
        now: Time,
    ) -> Result<Self, String> {
        let unclear = || "`storage.location.template` or its location is not understood".to_owned();
        let stated = properties.get("storage.location.template");
        let template = match stated {
            Some(template) => S3Url::parse(template),
            None => (table.location.as_ref()).map(|location| {
                let level = |(key, _): &(String, String)| format!("{}=${{{key}}}/", escape(key));
                location.join(&table.keys.iter().map(level).join(""))
            }),
        };
        let template = template.filter(|url| !url.bucket.contains("${"));
        let template = template.ok_or_else(unclear)?.into_folder();
        let is_escaped = stated.is_none();

        let mut pieces = template.key.split("${");
        let fixed = pieces.next().unwrap_or_default();
        let root_key = fixed.trim_end_matches(|c| c != '/');
        let mut literal = &fixed[root_key.len()..];
        let mut patterns = Patterns::default();
        let mut columns = Vec::new();
        for piece in pieces {
            let (name, rest) = piece.split_once('}').ok_or_else(unclear)?;
            let name = name.to_lowercase();
            let values = Values::read(&name, properties, now)
                .ok_or_else(|| format!("`projection.{name}.*` is missing or not understood"))?;
            let column = Column { name, values };
            patterns.add_literal(literal);
            patterns.add_column(&column, is_escaped, literal.ends_with('='));
            columns.push(column);
            literal = rest;
        }
        patterns.add_literal(literal);
        let is_in_template = |key: &str| columns.iter().any(|column| column.name == key);
        if let Some((key, _)) = table.keys.iter().find(|(key, _)| !is_in_template(key)) {
            return Err(format!("`storage.location.template` lacks `${{{key}}}`"));
        }

        let regex = |pattern: &str| Regex::new(&format!("^{pattern}")).map_err(|_| unclear());
        let has_slash = |column: &Column| match &column.values {
            Values::Enum(values) => !is_escaped && values.iter().any(|value| value.contains('/')),
            _ => false,
        };
        let mut levels = Vec::new();
        if !columns.iter().any(has_slash) {
            for (depth, pattern) in patterns.levels.split_terminator('/').enumerate() {
                levels.push(Level {
                    key: patterns.keys.remove(&depth).unwrap_or_default(),
                    names: regex(&format!("{pattern}$"))?,
                });
            }
        }
        Ok(Self {
            root: S3Url {
                bucket: template.bucket.clone(),
                key: root_key.to_owned(),
            },
            folder: regex(&patterns.folder)?,
            similar_folder: regex(&patterns.similar_folder)?,
            columns,
            is_escaped,
            levels,
        })
    }

    /// The partition folder that starts `within`, a path below the root, and what Athena makes of it.
    pub(super) fn folder_of<'a>(&self, within: &'a str) -> Option<(&'a str, Role)> {
        let Some(found) = self.folder.captures(within) else {
            let folder = self.similar_folder.find(within)?.as_str();
            return Some((folder, Role::Unregistered));
        };
        let folder = found.get(0)?.as_str();
        let mut role = Role::Implied;
        let mut seen = BTreeMap::new();
        for (column, text) in self.columns.iter().zip(found.iter().skip(1).flatten()) {
            let value = match self.is_escaped {
                true => percent_decode_str(text.as_str()).decode_utf8_lossy(),
                false => text.as_str().into(),
            };
            let is_whole_name = text.start() == 0 || within[..text.start()].ends_with('/');
            match &column.values {
                // Any name could be injected, but writers keep their temporary files under these.
                Values::Injected if is_whole_name && is_hidden(&value) => return None,
                Values::Dates(dates) if dates.has_passed(&value) => {
                    return Some((folder, Role::Ignored));
                }
                _ => {}
            }
            let is_generated = column.values.contains(&value)
                && (!self.is_escaped || escape(&value) == text.as_str())
                // A column that is in the template twice has one value.
                && *seen.entry(&column.name).or_insert(text.as_str()) == text.as_str();
            if !is_generated {
                role = Role::Unregistered;
            }
        }
        Some((folder, role))
    }
}

impl Values {
    fn read(column: &str, properties: &BTreeMap<String, String>, now: Time) -> Option<Self> {
        let text = |name: &str| properties.get(&format!("projection.{column}.{name}"));
        let property = |name: &str| text(name).map(|value| value.trim());
        let bounds = || property("range")?.split(',').map(str::trim).collect_tuple();
        let interval = property("interval").unwrap_or("1");
        Some(match property("type")?.to_lowercase().as_str() {
            "injected" => Self::Injected,
            // White space is a part of a value.
            "enum" => Self::Enum(text("values")?.split(',').map(str::to_owned).collect()),
            "integer" => {
                let (first, last): (&str, &str) = bounds()?;
                Self::Integers {
                    range: first.parse().ok()?..=last.parse().ok()?,
                    step: interval.parse().ok().filter(|step| *step > 0)?,
                    digits: property("digits").unwrap_or("0").parse::<u8>().ok()?.into(),
                }
            }
            "date" => {
                let format = DateFormat::parse(text("format")?)?;
                let unit = property("interval.unit");
                Self::Dates(Dates::new(
                    format,
                    bounds()?,
                    interval.parse().ok()?,
                    unit,
                    now,
                )?)
            }
            _ => return None,
        })
    }

    fn contains(&self, value: &str) -> bool {
        match self {
            Self::Injected => true,
            Self::Enum(values) => values.contains(value),
            Self::Integers {
                range,
                step,
                digits,
            } => value.parse::<i64>().is_ok_and(|number| {
                range.contains(&number)
                    && number.abs_diff(*range.start()).is_multiple_of(*step)
                    && format!("{number:0digits$}") == value
            }),
            Self::Dates(dates) => dates.contains(value),
        }
    }
}

impl Patterns {
    fn add_literal(&mut self, text: &str) {
        let pattern = regex_lite::escape(text);
        for each in [&mut self.folder, &mut self.similar_folder, &mut self.levels] {
            each.push_str(&pattern);
        }
    }

    fn add_column(&mut self, column: &Column, is_escaped: bool, follows_key: bool) {
        let spell = |text: &str| match is_escaped {
            true => regex_lite::escape(&escape(text)),
            false => regex_lite::escape(text),
        };
        let mut depth = self.levels.matches('/').count();
        let mut shape = String::new();
        match &column.values {
            Values::Injected => shape.push_str(ANY_NAME),
            Values::Enum(values) => {
                // The longest first, so that a value does not lose to its own beginning.
                let longest_first = values.iter().sorted_by_key(|value| value.len()).rev();
                shape = format!("(?:{})", longest_first.map(|value| spell(value)).join("|"));
            }
            Values::Integers { range, digits, .. } => {
                let widths = [range.start(), range.end()].map(|bound| bound.to_string().len());
                let widest = widths[0].max(widths[1]).max(*digits);
                shape = format!(r"[-\d]{{{},{widest}}}", digits.max(&1));
            }
            Values::Dates(dates) => {
                for piece in &dates.format.pieces {
                    match piece {
                        FormatPiece::Literal(c) => {
                            shape.push_str(&spell(&c.to_string()));
                            depth += usize::from(*c == '/' && !is_escaped);
                        }
                        FormatPiece::Field(pattern, unit) => {
                            shape.push_str(pattern);
                            self.keys.entry(depth).or_insert(unit.name().to_owned());
                        }
                    }
                }
            }
        }
        self.keys.entry(depth).or_insert(column.name.clone());
        self.levels.push_str(&shape);
        // Without a key before it, a folder with another kind of name may well be another table's.
        let similar = match follows_key {
            true => vec![ANY_NAME; shape.matches('/').count() + 1].join("/"),
            false => shape.clone(),
        };
        self.similar_folder.push_str(&similar);
        if matches!(column.values, Values::Injected) && !is_escaped {
            // In a template, an injected value may hold slashes.
            shape = ".+?".to_owned();
        }
        self.folder.push_str(&format!("({shape})"));
    }
}
