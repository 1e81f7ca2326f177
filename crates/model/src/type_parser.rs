//! Reads type strings: Hive's, as Glue holds them, and Trino's, as views do.

use crate::{DataType, Field};

/// A type nested deeper than this is kept as text.
pub const MAX_TYPE_DEPTH: usize = 128;

/// Hive's spelling of each common type, and Trino's.
pub(crate) const SPELLINGS: [(&str, &str); 11] = [
    ("string", "varchar"),
    ("bigint", "bigint"),
    ("int", "integer"),
    ("timestamp", "timestamp(3)"),
    ("double", "double"),
    ("boolean", "boolean"),
    ("date", "date"),
    ("float", "real"),
    ("binary", "varbinary"),
    ("long", "bigint"),
    ("decimal", "decimal(10,0)"),
];

impl DataType {
    /// Reads `struct<a:int>` and the like. Text that is no type becomes [`DataType::Unparsed`].
    pub fn from_hive(text: &str) -> Self {
        match SPELLINGS.iter().find(|(hive, _)| *hive == text) {
            Some((_, trino)) => Self::scalar(*trino),
            None => Parser::read(text, Parser::hive),
        }
    }

    /// Reads `row(a integer)` and the like. Text that is no type becomes [`DataType::Unparsed`].
    pub fn from_trino(text: &str) -> Self {
        Parser::read(text, Parser::trino)
    }
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn read(text: &'a str, grammar: fn(&mut Self, usize) -> Option<DataType>) -> DataType {
        let mut parser = Self { rest: text };
        grammar(&mut parser, MAX_TYPE_DEPTH)
            .filter(|_| parser.rest.trim().is_empty())
            .unwrap_or_else(|| DataType::Unparsed(text.to_owned()))
    }

    fn hive(&mut self, depth: usize) -> Option<DataType> {
        let depth = depth.checked_sub(1)?;
        let word = self.word()?;
        if !self.eat('<') {
            return Some(hive_scalar(word, self.arguments()?));
        }
        self.composite(
            word,
            '>',
            |parser| parser.hive(depth),
            |parser| {
                let name = match parser.quoted('`') {
                    Some(name) => parser.eat(':').then_some(name)?,
                    None => parser.hive_field_name()?,
                };
                Some(field(&name, parser.hive(depth)?))
            },
        )
    }

    fn trino(&mut self, depth: usize) -> Option<DataType> {
        let depth = depth.checked_sub(1)?;
        let word = self.word()?;
        if ["array", "map", "row"]
            .iter()
            .any(|name| word.eq_ignore_ascii_case(name))
        {
            self.eat('(').then_some(())?;
            return self.composite(
                word,
                ')',
                |parser| parser.trino(depth),
                |parser| {
                    let name = parser.trino_field_name();
                    Some(field(&name, parser.trino(depth)?))
                },
            );
        }
        let mut spelling = word.to_ascii_lowercase() + &self.arguments()?;
        if spelling == "timestamp" || spelling == "time" {
            spelling.push_str("(3)");
        }
        while let Some(word) = self.word() {
            spelling.push(' ');
            spelling.push_str(&word.to_ascii_lowercase());
        }
        Some(DataType::scalar(spelling))
    }

    /// The parts of an array, map or row, after its opening bracket.
    fn composite(
        &mut self,
        kind: &str,
        close: char,
        inner: impl Fn(&mut Self) -> Option<DataType>,
        member: impl Fn(&mut Self) -> Option<Field>,
    ) -> Option<DataType> {
        let parsed = match kind.to_ascii_lowercase().as_str() {
            "array" => DataType::Array(Box::new(inner(self)?)),
            "map" => {
                let key = inner(self)?;
                self.eat(',').then_some(())?;
                DataType::Map(Box::new(key), Box::new(inner(self)?))
            }
            "struct" | "row" => {
                let mut fields = Vec::new();
                while !self.rest.trim_start().starts_with(close) {
                    (fields.is_empty() || self.eat(',')).then_some(())?;
                    fields.push(member(self)?);
                }
                DataType::Row(fields)
            }
            _ => return None,
        };
        self.eat(close).then_some(parsed)
    }

    /// Crawlers write names unquoted, colons included, so a name ends at the last colon before its type.
    fn hive_field_name(&mut self) -> Option<String> {
        let first_colon = self.rest.find([':', '<', '>', ','])?;
        let after = &self.rest[first_colon..];
        let end = after.find(['<', '>', ',', '(']).unwrap_or(after.len());
        let colon = first_colon + after[..end].rfind(':')?;
        let name = self.rest[..colon].trim().to_owned();
        self.rest = &self.rest[colon + 1..];
        Some(name)
    }

    /// Empty for a field that is only a type.
    fn trino_field_name(&mut self) -> String {
        if let Some(name) = self.quoted('"') {
            return name;
        }
        let start = self.rest;
        let name = self.word();
        let type_start = self.rest;
        let continues_a_type = |word: &str| word.eq_ignore_ascii_case("with");
        match (name, self.word()) {
            (Some(name), Some(next)) if !continues_a_type(next) => {
                self.rest = type_start;
                name.to_owned()
            }
            _ => {
                self.rest = start;
                String::new()
            }
        }
    }

    /// `(12,2)` without spaces, or nothing.
    fn arguments(&mut self) -> Option<String> {
        if !self.eat('(') {
            return Some(String::new());
        }
        let (inside, rest) = self.rest.split_once(')')?;
        self.rest = rest;
        let inside: String = inside.split_whitespace().collect();
        let is_numbers = inside.chars().all(|c| c.is_ascii_digit() || c == ',');
        is_numbers.then(|| format!("({inside})"))
    }

    fn quoted(&mut self, quote: char) -> Option<String> {
        let mut rest = self.rest.trim_start().strip_prefix(quote)?;
        let mut name = String::new();
        loop {
            let (part, after) = rest.split_once(quote)?;
            name.push_str(part);
            let Some(doubled) = after.strip_prefix(quote) else {
                self.rest = after;
                return Some(name);
            };
            name.push(quote);
            rest = doubled;
        }
    }

    fn word(&mut self) -> Option<&'a str> {
        let text = self.rest.trim_start();
        let end = text.find(|c: char| !c.is_alphanumeric() && c != '_');
        let (word, rest) = text.split_at(end.unwrap_or(text.len()));
        self.rest = rest;
        (!word.is_empty()).then_some(word)
    }

    fn eat(&mut self, expected: char) -> bool {
        let rest = self.rest.trim_start().strip_prefix(expected);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }
}

fn field(name: &str, data_type: DataType) -> Field {
    Field {
        name: name.to_lowercase(),
        data_type,
        comment: None,
    }
}

fn hive_scalar(word: &str, arguments: String) -> DataType {
    let known = SPELLINGS
        .iter()
        .find(|(hive, _)| word.eq_ignore_ascii_case(hive));
    match known {
        Some((_, trino)) if arguments.is_empty() => DataType::scalar(*trino),
        Some(("decimal", _)) if !arguments.contains(',') => {
            DataType::scalar(format!("decimal{}", arguments.replace(')', ",0)")))
        }
        _ => DataType::scalar(word.to_ascii_lowercase() + &arguments),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    #[test]
    fn hive_types_get_the_spelling_of_information_schema() {
        for (hive, trino) in [
            ("INT", "integer"),
            ("decimal( 12 , 2 )", "decimal(12,2)"),
            ("decimal(7)", "decimal(7,0)"),
            (
                "array < struct < a: string , b : int>>",
                "array(row(a varchar, b integer))",
            ),
            (
                "map<string,struct<f:decimal(9,3),n:char(8)>>",
                "map(varchar, row(f decimal(9,3), n char(8)))",
            ),
            (
                "struct<a.b/c:float,x:y:binary,p(q):int>",
                "row(a.b/c real, x:y varbinary, p(q) integer)",
            ),
            ("struct<`a,b`:timestamp>", "row(a,b timestamp(3))"),
            ("struct<>", "row()"),
        ] {
            assert_eq!(DataType::from_hive(hive).to_string(), trino);
        }
    }

    #[test]
    fn trino_types_keep_their_fields() {
        let parsed =
            DataType::from_trino(r#"row("a ""b" timestamp with time zone,c array(row(bigint)))"#);
        assert_eq!(parsed.fields()[0].name, "a \"b");
        assert_eq!(
            parsed.fields()[0].data_type.to_string(),
            "timestamp(3) with time zone"
        );
        assert_eq!(
            parsed.fields()[1].data_type.to_string(),
            "array(row(bigint))"
        );
    }

    #[test]
    fn what_is_no_type_is_kept_as_text() {
        let deep = format!("{}int{}", "array<".repeat(100_000), ">".repeat(100_000));
        for text in [
            "struct<a:array<",
            "uniontype<int,string>",
            "int; DROP",
            "",
            &deep,
        ] {
            assert_eq!(
                DataType::from_hive(text),
                DataType::Unparsed(text.to_owned())
            );
        }
    }

    fn data_types() -> impl Strategy<Value = DataType> {
        let scalars = [
            "varchar",
            "integer",
            "real",
            "decimal(12,2)",
            "timestamp(3)",
            "char(2)",
        ];
        let leaf = prop::sample::select(scalars.to_vec()).prop_map(DataType::scalar);
        leaf.prop_recursive(5, 30, 4, |inner| {
            let member =
                ("[a-z`:,<> ]{1,6}", inner.clone()).prop_map(|(name, kind)| field(&name, kind));
            prop_oneof![
                inner
                    .clone()
                    .prop_map(|element| DataType::Array(element.into())),
                (inner.clone(), inner)
                    .prop_map(|(key, value)| DataType::Map(key.into(), value.into())),
                prop::collection::vec(member, 0..4).prop_map(DataType::Row),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_hive_spelling_reads_back(data_type in data_types()) {
            prop_assert_eq!(DataType::from_hive(&data_type.hive().to_string()), data_type);
        }

        #[test]
        fn a_cut_type_is_kept_as_text(data_type in data_types(), cut in 1..40usize) {
            let text = format!("array<{}>", data_type.hive());
            let text = &text[..text.len().saturating_sub(cut).max(6)];
            prop_assert_eq!(DataType::from_hive(text), DataType::Unparsed(text.to_owned()));
        }
    }
}
