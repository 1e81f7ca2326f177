//! Reads YAML with every scalar left as the text that was written.
//!
//! The schema, not the spelling, then decides each value's type. So `007` and `1e5` stay whole as
//! secrets and ids, and `"2"` works as a number.

use std::collections::HashMap;

use saphyr_parser::{Event, Parser, ScalarStyle};
use serde_json::{Map, Value};

const MAX_DEPTH: usize = 32;
/// Aliases can make a small file vast, so the limit is on the text once they are written out.
const MAX_EXPANDED_BYTES: usize = 16 << 20;
/// What each value counts towards that limit, beside its text.
const BYTES_PER_VALUE: usize = 64;
/// The anchor id that the parser gives to a value without one.
const NO_ANCHOR: usize = 0;

pub(super) fn parse(text: &str) -> Result<Value, String> {
    let text = text.trim_start_matches('\u{feff}');
    let mut reader = Reader {
        events: Parser::new_from_str(text),
        line: 1,
        anchors: HashMap::new(),
        bytes: 0,
        anchored_bytes: 0,
    };
    reader
        .document()
        .map_err(|cause| format!("line {}: {cause}", reader.line))
}

struct Reader<'a> {
    events: Parser<'a, saphyr_parser::StrInput<'a>>,
    line: usize,
    /// Each anchor's value, with its share of `bytes`.
    anchors: HashMap<usize, (Value, usize)>,
    bytes: usize,
    /// The size of `anchors`, which hold a value once for each anchor around it.
    anchored_bytes: usize,
}

fn depth_of(value: &Value) -> usize {
    let deepest = match value {
        Value::Array(items) => items.iter().map(depth_of).max(),
        Value::Object(entries) => entries.values().map(depth_of).max(),
        _ => None,
    };
    deepest.map_or(0, |depth| depth + 1)
}

impl<'a> Reader<'a> {
    fn document(&mut self) -> Result<Value, String> {
        let mut document = Value::Null;
        loop {
            match self.next()? {
                Event::StreamEnd => return Ok(document),
                Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd => {}
                event => match self.value(event, 0)? {
                    Value::Null => {}
                    value if document.is_null() => document = value,
                    _ => return Err("a second document: remove the `---` between them".to_owned()),
                },
            }
        }
    }

    fn next(&mut self) -> Result<Event<'a>, String> {
        match self.events.next() {
            Some(Ok((event, span))) => {
                self.line = span.start.line();
                Ok(event)
            }
            Some(Err(error)) => {
                self.line = error.marker().line();
                Err(format!(
                    "not YAML ({}): indent with spaces, and quote a value that holds `: ` or starts with a symbol",
                    error.info()
                ))
            }
            None => Ok(Event::StreamEnd),
        }
    }

    /// The next event, or `None` if that is `end`.
    fn next_before(&mut self, end: &Event<'_>) -> Result<Option<Event<'a>>, String> {
        Ok(Some(self.next()?).filter(|event| event != end))
    }

    fn check_limits(&self, depth: usize) -> Result<(), String> {
        if depth > MAX_DEPTH || self.bytes.max(self.anchored_bytes) > MAX_EXPANDED_BYTES {
            return Err(format!(
                "nested more than {MAX_DEPTH} deep, or over 16 MiB with its aliases written out"
            ));
        }
        Ok(())
    }

    fn value(&mut self, event: Event<'a>, depth: usize) -> Result<Value, String> {
        self.check_limits(depth)?;
        let before = self.bytes;
        self.bytes += BYTES_PER_VALUE;
        let (value, anchor) = match event {
            Event::Scalar(_, _, _, Some(tag)) if !tag.is_yaml_core_schema() => {
                return Err("YAML takes a leading `!` for a tag: quote the value".to_owned());
            }
            Event::Scalar(text, style, anchor, _) => {
                self.bytes += text.len();
                let is_null = style == ScalarStyle::Plain
                    && matches!(&*text, "" | "~" | "null" | "Null" | "NULL");
                let value = (!is_null).then(|| text.into_owned());
                (value.into(), anchor)
            }
            Event::Alias(anchor) => {
                let (value, bytes) = self
                    .anchors
                    .get(&anchor)
                    .ok_or("an alias of its own parent")?;
                self.bytes += bytes;
                self.check_limits(depth + depth_of(value))?;
                (value.clone(), NO_ANCHOR)
            }
            Event::SequenceStart(anchor, _) => {
                let mut items = Vec::new();
                while let Some(event) = self.next_before(&Event::SequenceEnd)? {
                    items.push(self.value(event, depth + 1)?);
                }
                (Value::Array(items), anchor)
            }
            Event::MappingStart(anchor, _) => (Value::Object(self.mapping(depth + 1)?), anchor),
            _ => return Err("the file ends too early".to_owned()),
        };
        if anchor != NO_ANCHOR {
            self.anchored_bytes += self.bytes - before;
            self.check_limits(depth)?;
            self.anchors
                .insert(anchor, (value.clone(), self.bytes - before));
        }
        Ok(value)
    }

    fn mapping(&mut self, depth: usize) -> Result<Map<String, Value>, String> {
        let mut entries = Map::new();
        while let Some(event) = self.next_before(&Event::MappingEnd)? {
            let Value::String(key) = self.value(event, depth)? else {
                return Err(
                    "a key must be text: inside `{ }`, quote a value that holds `${…}`".to_owned(),
                );
            };
            if entries.contains_key(&key) {
                return Err(format!("`{key}` is given twice: remove one"));
            }
            let event = self.next()?;
            entries.insert(key, self.value(event, depth)?);
        }
        let merged = match entries.shift_remove("<<") {
            Some(Value::Array(sources)) => sources,
            source => source.into_iter().collect(),
        };
        for source in merged {
            let Value::Object(source) = source else {
                return Err("`<<` takes a mapping".to_owned());
            };
            for (key, value) in source {
                entries.entry(key).or_insert(value);
            }
        }
        Ok(entries)
    }
}
