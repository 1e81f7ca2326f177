//! Masks table properties and locations that could hold credentials.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

const MASK: &str = "***";
/// These mark a secret anywhere in a key, once its punctuation is removed.
const SECRET_PARTS: [&str; 15] = [
    "password",
    "passwd",
    "passphrase",
    "pwd",
    "secret",
    "token",
    "credential",
    "apikey",
    "accesskey",
    "privatekey",
    "accountkey",
    "encryptionkey",
    "signature",
    "authorization",
    "jaas",
];
/// These mark a secret only as whole words, since they are also parts of harmless ones.
const SECRET_WORDS: [&str; 5] = ["key", "pass", "pw", "auth", "creds"];
/// After one of these words, `key` means a column and not a credential.
const KINDS_OF_TABLE_KEY: [&str; 9] = [
    "primary",
    "foreign",
    "unique",
    "partition",
    "sort",
    "bucket",
    "record",
    "row",
    "size",
];

/// The rest of a key that starts with one of these is a column's name, which says nothing of the value.
const PER_COLUMN_PREFIXES: [&str; 13] = [
    "projection.",
    "mapping.",
    "column.xpath.",
    "ion.",
    "parquet.bloom.filter.",
    "parquet.enable.dictionary#",
    "parquet.column.statistics.enabled#",
    "write.metadata.metrics.column.",
    "write.parquet.bloom-filter-enabled.column.",
    "write.parquet.bloom-filter-fpp.column.",
    "write.parquet.bloom-filter-ndv.column.",
    "write.parquet.stats-enabled.column.",
    "write.parquet.dict-encoding-enabled.column.",
];

/// Starts of the keys by which Athena, its SerDes and Glue describe files, in lower case.
const FORMAT_PREFIXES: [&str; 17] = [
    "avro.schema.",
    "bucketing_",
    "collection.delim",
    "compression",
    "hive.serialization.",
    "input.",
    "optimize_rewrite_",
    "orc.",
    "parquet.",
    "partition_filtering.",
    "serialization.",
    "skip.",
    "storage.location.template",
    "textinputformat.",
    "timestamp.format",
    "vacuum_",
    "write.",
];
/// Whole keys of the same kind.
const FORMAT_KEYS: [&str; 20] = [
    "classification",
    // Hive's own spelling.
    "colelction.delim",
    "comment",
    "delimiter",
    "escape.delim",
    "escapechar",
    "field.delim",
    "format",
    "line.delim",
    "location",
    "mapkey.delim",
    "path",
    "paths",
    "quotechar",
    "rowtag",
    "separatorchar",
    "table_type",
    "transactional_properties",
    "typeofdata",
    "write_compression",
];

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is a constant")
}

/// The value of the property `key`, as it may be sent.
pub(super) fn masked<'a>(key: &str, value: &'a str) -> Cow<'a, str> {
    if !key.is_empty() && is_secret_key(key) || embeds_secret(value) {
        MASK.into()
    } else {
        value.into()
    }
}

/// The value of a property in DDL. A secret can stand under any key, so only flags and the
/// properties of file formats keep their values.
pub(super) fn masked_in_ddl<'a>(key: &str, value: &'a str) -> Cow<'a, str> {
    let lower_case = key.to_ascii_lowercase();
    let mut prefixes = FORMAT_PREFIXES.iter().chain(&PER_COLUMN_PREFIXES);
    let is_known = FORMAT_KEYS.contains(&lower_case.as_str())
        || prefixes.any(|prefix| lower_case.starts_with(prefix));
    let is_flag = ["true", "false"]
        .iter()
        .any(|flag| value.eq_ignore_ascii_case(flag));
    // These are what a partition column holds, such as customers' names.
    let lists_values = lower_case.starts_with("projection.") && lower_case.ends_with(".values");
    if is_known && !lists_values || is_flag {
        masked(key, value)
    } else {
        MASK.into()
    }
}

/// Whether a value holds a URL with a login, a known kind of token, or a pair such as `password=…`.
fn embeds_secret(value: &str) -> bool {
    // A folder of a projection's template, such as `token=${token}/`, names a column.
    static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| regex(r"=\$\{\w+\}(/|$)"));
    static EMBEDDED: LazyLock<Regex> = LazyLock::new(|| {
        regex(concat!(
            r"(?i)://[^/\s]+@|://[^/\s]*:[^\s]*@|\b(bearer|basic) \S{8}|:[^\s/:@]+/[^\s@]+@|-----BEGIN|\b(?-i:AKIA|ASIA)[A-Z0-9]{16}\b",
            r#"|(password|passwd|pwd|secret|token|api_?key|access_?key|signature|\bsig)\w*["']?\s*[=:]"#,
        ))
    });
    // Most values are plain paths, which the slow search can pass over.
    let may_embed = value.contains(['@', '=', '"', '\'', ' ', 'A'])
        || value.matches(':').count() > value.matches("://").count();
    may_embed && EMBEDDED.is_match(&PLACEHOLDER.replace_all(value, "/"))
}

fn is_secret_key(key: &str) -> bool {
    let lower_case = key.to_ascii_lowercase();
    if PER_COLUMN_PREFIXES
        .iter()
        .any(|prefix| lower_case.starts_with(prefix))
    {
        return false;
    }
    let spaced = split_into_words(key);
    let words: Vec<_> = spaced.split_whitespace().collect();
    let letters = words.concat();
    let is_secret_word = |(previous, word): (&&str, &&str)| {
        SECRET_WORDS.contains(word) && !(*word == "key" && KINDS_OF_TABLE_KEY.contains(previous))
    };
    let previous_words = [""].iter().chain(&words);
    SECRET_PARTS.iter().any(|part| letters.contains(part))
        || previous_words.zip(&words).any(is_secret_word)
}

/// `fs.accessKey` as `fs access key`.
fn split_into_words(key: &str) -> String {
    let mut spaced = String::new();
    let mut previous = ' ';
    for c in key.chars() {
        if previous.is_lowercase() && c.is_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if c.is_ascii_alphabetic() {
            c.to_ascii_lowercase()
        } else {
            ' '
        });
        previous = c;
    }
    spaced
}

/// Masks the properties and the location in DDL that Athena printed.
pub(super) fn masked_ddl(ddl: &str) -> String {
    static PROPERTY: LazyLock<Regex> = LazyLock::new(|| {
        regex(r"(?s)('(?:[^'\\\n]|\\.)*'\s*=|\bLOCATION)(\s*)'((?:[^'\\]|\\.|'')*)'")
    });
    let mask = |found: &Captures<'_>| {
        let key = found[1].trim_matches(|c: char| c == '\'' || c == '=' || c.is_whitespace());
        format!(
            "{}{}'{}'",
            &found[1],
            &found[2],
            masked_in_ddl(key, &found[3])
        )
    };
    PROPERTY.replace_all(ddl, mask).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_told_by_their_key_or_their_shape() {
        for (key, value) in [
            ("fs.s3a.access.key", "x"),
            ("hive.sql.dbcp.PASSWORD", "x"),
            ("es.net.http.auth.pass", "x"),
            ("licenseKey", "x"),
            ("header", "Bearer abcdefgh"),
            ("url", "https://x@host/repo"),
            ("url", "jdbc:mysql://db/shop?user=a&password=x"),
            ("url", "jdbc:oracle:thin:app/x@db"),
            ("location", "s3://key:x/y@bucket/a"),
            ("options", r#"{"api_key": "x"}"#),
        ] {
            assert_eq!(masked(key, value), MASK, "{key}");
        }
        assert_eq!(
            masked("location", "s3://lake/tokens/dt=1/"),
            "s3://lake/tokens/dt=1/"
        );
        for harmless in ["sizeKey", "primary_key", "author", "projection.token.type"] {
            assert_eq!(masked(harmless, "9"), "9", "{harmless}");
        }
    }

    #[test]
    fn a_columns_name_does_not_make_a_property_secret() {
        for (key, value) in [
            ("mapping.order_key", "OrderKey"),
            ("Mapping.access_token", "accessToken"),
            ("column.xpath.api_key", "/row/key/text()"),
            ("ion.token.path_extractor", "(auth id)"),
            ("write.metadata.metrics.column.password_hash", "none"),
            (
                "storage.location.template",
                "s3://lake/token=${token}/api_key=${api_key}",
            ),
        ] {
            assert_eq!(masked(key, value), value);
            let ddl = format!("WITH SERDEPROPERTIES (\n  '{key}'='{value}')");
            assert_eq!(masked_ddl(&ddl), ddl);
        }
        for (key, value) in [
            ("mapping.source", "https://app:x@host/"),
            ("mapping_service_token", "x"),
            ("projection_secret", "x"),
            ("url", "db?token=${a}/&password=x"),
        ] {
            assert_eq!(masked(key, value), MASK, "{key}");
        }
    }

    #[test]
    fn in_ddl_only_flags_and_the_properties_of_formats_keep_their_values() {
        assert_eq!(masked_in_ddl("projection.customer.values", "a,b"), MASK);
        for (key, value, sent) in [
            ("separatorChar", ";", ";"),
            ("skip.header.line.count", "1", "1"),
            ("projection.dt.format", "yyyy", "yyyy"),
            ("ignore.malformed.json", "TRUE", "TRUE"),
            ("parquet.encryption.footer.key", "hunter2", MASK),
            ("login", "hunter2", MASK),
        ] {
            assert_eq!(masked_in_ddl(key, value), sent);
            let ddl = |value| format!("TBLPROPERTIES ('{key}' = '{value}')");
            assert_eq!(masked_ddl(&ddl(value)), ddl(sent));
        }
    }

    #[test]
    fn athenas_own_ddl_is_masked_too() {
        let ddl = "`a` int COMMENT 'token')\nLOCATION\n  's3://a:b@c/'\nTBLPROPERTIES (\n  'format'='b', \n  'my.token'='it\\'s x')";
        let expected = "`a` int COMMENT 'token')\nLOCATION\n  '***'\nTBLPROPERTIES (\n  'format'='b', \n  'my.token'='***')";
        assert_eq!(masked_ddl(ddl), expected);
    }
}
