//! Values that a config writes as text.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use athena_agent_model::Pattern;
use chrono::TimeDelta;
use secrecy::SecretString;

const LONGEST_SPAN: Duration = Duration::from_hours(10 * 366 * 24);

/// Makes a type with `FromStr` and `Display` a string in the config, its schema and its reference.
macro_rules! written_as_text {
    ($type:ty, $format:literal) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                $format.into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string", "format": $format})
            }
        }
    };
}
pub(super) use written_as_text;

/// A length of time above zero, such as `90s` or `1h 30m`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Span(pub Duration);
written_as_text!(Span, "time span");

impl Span {
    pub fn delta(self) -> TimeDelta {
        TimeDelta::from_std(self.0).unwrap_or_default()
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut units = text.split(|c: char| !c.is_ascii_alphabetic());
        if units.any(|unit| unit == "M") {
            return Err(format!(
                "`{text}` could mean minutes or months: write `m` for minutes, or use `d` for days"
            ));
        }
        match humantime::parse_duration(text.trim().to_lowercase().as_str()) {
            Ok(span) if !span.is_zero() && span <= LONGEST_SPAN => Ok(Self(span)),
            Ok(_) => Err(format!("`{text}` must be above zero and at most 10 years")),
            Err(_) => Err(format!(
                "`{text}` is no duration: write a number and a unit, such as `90s`, `5m` or `24h`"
            )),
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const DAY: u64 = 86_400;
        match self.0.as_secs() {
            // humantime would write 35 days with a month of 30.44.
            seconds if seconds > DAY && seconds % DAY == 0 => write!(f, "{}d", seconds / DAY),
            DAY => f.write_str("24h"),
            _ => humantime::format_duration(self.0).fmt(f),
        }
    }
}

/// A number of bytes, such as `500 MB` or `10 GiB`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Size(pub u64);
written_as_text!(Size, "size");

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let size = text.trim().parse::<bytesize::ByteSize>();
        size.map(|size| Self(size.as_u64()))
            .map_err(|_| format!("`{text}` is no size: write it like `500 MB` or `10 GiB`"))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A rounded size would not read back as the same number.
        let units = [
            ("TiB", bytesize::TIB),
            ("GiB", bytesize::GIB),
            ("MiB", bytesize::MIB),
        ];
        match units
            .into_iter()
            .find(|(_, bytes)| self.0.is_multiple_of(*bytes))
        {
            Some((unit, bytes)) => write!(f, "{} {unit}", self.0 / bytes),
            None => self.0.fmt(f),
        }
    }
}

/// A number of bytes, or `off` for no limit.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ScanLimit(pub Option<u64>);
written_as_text!(ScanLimit, "size or off");

impl FromStr for ScanLimit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if is_off(text) {
            return Ok(Self(None));
        }
        let size: Size = text.parse().map_err(|cause| format!("{cause}, or `off`"))?;
        Ok(Self(Some(size.0)))
    }
}

impl fmt::Display for ScanLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(bytes) => Size(bytes).fmt(f),
            None => f.write_str("off"),
        }
    }
}

/// Tools that rewrite YAML turn `off` into `false`, so both mean the same.
pub(super) fn is_off(text: &str) -> bool {
    matches!(text.trim().to_lowercase().as_str(), "off" | "false")
}

/// Some tables: `true` for all, `false` for none, or patterns of `DATABASE.TABLE`.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "WrittenSelection", into = "WrittenSelection")]
pub struct TableSelection(pub Vec<Pattern>);

#[derive(serde::Serialize, serde::Deserialize)]
#[serde(untagged)]
enum WrittenSelection {
    All(bool),
    Patterns(Vec<String>),
}

impl TryFrom<WrittenSelection> for TableSelection {
    type Error = String;

    fn try_from(written: WrittenSelection) -> Result<Self, Self::Error> {
        let pattern = |text: String| {
            if !text.contains(['.', '*']) {
                return Err(format!(
                    "`{text}` matches no table: write `true`, `false`, or `DATABASE.TABLE` such as `{text}.*`"
                ));
            }
            Pattern::try_from(text).map_err(|cause| cause.to_string())
        };
        let patterns = match written {
            WrittenSelection::All(true) => vec![Pattern::default()],
            WrittenSelection::All(false) => Vec::new(),
            WrittenSelection::Patterns(texts) => {
                texts.into_iter().map(pattern).collect::<Result<_, _>>()?
            }
        };
        Ok(Self(patterns))
    }
}

impl From<TableSelection> for WrittenSelection {
    fn from(selection: TableSelection) -> Self {
        match selection.0.as_slice() {
            [] => Self::All(false),
            [pattern] if pattern.matches_all() => Self::All(true),
            _ => Self::Patterns(selection.0.into_iter().map(String::from).collect()),
        }
    }
}

impl schemars::JsonSchema for TableSelection {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "TableSelection".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let pattern = generator.subschema_for::<Pattern>();
        schemars::json_schema!({"type": ["array", "boolean", "string"], "items": pattern})
    }
}

/// Text that never shows.
#[derive(Debug, Clone)]
pub struct Secret(pub SecretString);
written_as_text!(Secret, "secret");

impl FromStr for Secret {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(Self(text.into()))
    }
}

impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

/// Where the admin endpoints listen, if anywhere.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct AdminAddress(pub Option<SocketAddr>);
written_as_text!(AdminAddress, "address");

impl Default for AdminAddress {
    fn default() -> Self {
        Self(Some((Ipv4Addr::LOCALHOST, 9464).into()))
    }
}

impl FromStr for AdminAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if is_off(text) {
            return Ok(Self(None));
        }
        let address = text.trim().to_lowercase().replace("localhost", "127.0.0.1");
        let address = address.parse().map_err(|_| {
            format!("`{text}` is no address: write it like `127.0.0.1:9464`, or `off`")
        })?;
        Ok(Self(Some(address)))
    }
}

impl fmt::Display for AdminAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(address) => address.fmt(f),
            None => f.write_str("off"),
        }
    }
}
