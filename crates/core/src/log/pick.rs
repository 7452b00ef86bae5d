use std::collections::hash_map::Entry;

use ahash::AHashMap;
use jiff::fmt::temporal::DateTimeParser;
use jiter::{Jiter, Peek};
use memchr::memmem::Finder;
use serde_json::Value;

use crate::{Error, Result};

/// Where a shape has a number or a string. JSON allows neither byte.
const NUMBER: u8 = 1;
const STRING: u8 = 2;
/// The shape of a line that is left to the caller's own parser.
const UNREAD: f64 = -1.0;
const MAX_DEPTH: usize = 32;
const EARLIEST_TIME: i64 = 10_000_000_000;

/// What to keep of a value.
enum Fields {
    All,
    /// The length of its JSON in bytes. Null stays null.
    Size,
    /// A time in UTC as epoch milliseconds. Any other value is kept.
    Time,
    /// These members of an object, or of each object in an array. Any other value is kept.
    Named(Vec<(Box<[u8]>, Fields)>),
}

impl Fields {
    fn from_json(value: &Value) -> Result<Self> {
        match value {
            Value::Bool(true) => Ok(Self::All),
            Value::String(kind) if kind == "size" => Ok(Self::Size),
            Value::String(kind) if kind == "time" => Ok(Self::Time),
            Value::Object(members) => members
                .iter()
                .map(|(key, inner)| Ok((key.as_bytes().into(), Self::from_json(inner)?)))
                .collect::<Result<_>>()
                .map(Self::Named),
            _ => Err(Error::InvalidArgument("a field must be true, \"size\", \"time\" or an object of fields")),
        }
    }
}

/// The fields that were picked from some lines.
///
/// Lines of a log have few shapes, so each shape is given once and a line is only its values. JavaScript then fills one
/// object for each shape, which takes a tenth of the time that parsing the picked JSON would.
#[derive(Default)]
pub struct Batch {
    /// For each line: its number from 0, its start, its end, its CRC-32 or 0, its shape or -1, and then its values.
    /// A string is given by its place in `strings`.
    pub rows: Vec<f64>,
    /// A JSON array.
    pub strings: String,
    /// JSON, with the byte 1 for each number and the byte 2 for each string.
    pub shapes: Vec<String>,
    pub line_feeds: u32,
    /// How many lines had no keyword.
    pub skipped: u32,
}

/// Picks fields from lines that are each one JSON object.
pub struct Picker {
    fields: Fields,
    keywords: Vec<Finder<'static>>,
    checksums: bool,
}

impl Picker {
    /// With `keywords`, a line that holds none of them is not parsed.
    pub fn new(fields: &str, keywords: &[String], checksums: bool) -> Result<Self> {
        let fields = serde_json::from_str(fields).map_err(|error| Error::InvalidJson(error.to_string()))?;
        let keywords = keywords.iter().map(|keyword| Finder::new(keyword).into_owned()).collect();
        Ok(Self { fields: Fields::from_json(&fields)?, keywords, checksums })
    }

    /// `block` starts at the start of a line. Blank lines give nothing.
    pub fn pick(&self, block: &[u8]) -> Batch {
        let mut writer = Writer::default();
        let mut start = 0;
        let find = |keyword: &Finder, from: usize| keyword.find(&block[from..]).map_or(usize::MAX, |at| from + at);
        // Where each keyword next stands. One long search is much quicker than one for each line.
        let mut next: Vec<usize> = self.keywords.iter().map(|keyword| find(keyword, 0)).collect();
        for end in memchr::memchr_iter(b'\n', block).chain([block.len()]) {
            let is_wanted = next.is_empty()
                || next.iter_mut().zip(&self.keywords).any(|(at, keyword)| {
                    if *at < start {
                        *at = find(keyword, start);
                    }
                    *at < end
                });
            self.pick_line(&block[start..end], start, is_wanted, &mut writer);
            writer.batch.line_feeds += u32::from(end < block.len());
            start = end + 1;
        }
        writer.finish()
    }

    fn pick_line<'a>(&self, whole: &'a [u8], start: usize, is_wanted: bool, writer: &mut Writer<'a>) {
        let line = whole.trim_ascii_end();
        let is_object = line.starts_with(b"{") && line.ends_with(b"}");
        if line.is_empty() {
            return;
        }
        if is_object && !is_wanted {
            writer.batch.skipped += 1;
            return;
        }
        let checksum = if self.checksums { crc32fast::hash(line) } else { 0 };
        let number = writer.batch.line_feeds;
        writer.batch.rows.extend([number.into(), float(start), float(start + line.len()), checksum.into(), UNREAD]);
        let values = writer.batch.rows.len();
        match is_object.then(|| writer.line(line, &self.fields)).flatten() {
            Some(shape) => writer.batch.rows[values - 1] = float(shape),
            None => writer.batch.rows.truncate(values),
        }
    }
}

#[derive(Default)]
struct Writer<'a> {
    batch: Batch,
    /// That of the line in hand.
    shape: Vec<u8>,
    shapes: AHashMap<Vec<u8>, usize>,
    /// Still quoted and escaped.
    strings: AHashMap<&'a [u8], usize>,
}

/// Each step gives `None` for what it cannot read, and the caller's parser then says why.
impl<'a> Writer<'a> {
    fn line(&mut self, line: &'a [u8], fields: &Fields) -> Option<usize> {
        let mut json = Jiter::new(line);
        self.shape.clear();
        let first = json.peek().ok()?;
        self.value(&mut json, first, fields, 0)?;
        json.finish().ok()?;
        if let Some(&known) = self.shapes.get(&self.shape) {
            return Some(known);
        }
        self.batch.shapes.push(String::from_utf8(self.shape.clone()).ok()?);
        self.shapes.insert(self.shape.clone(), self.shapes.len());
        Some(self.shapes.len() - 1)
    }

    fn value(&mut self, json: &mut Jiter<'a>, peek: Peek, fields: &Fields, depth: usize) -> Option<()> {
        let start = json.current_index();
        match peek {
            _ if depth > MAX_DEPTH => return None,
            _ if peek != Peek::Null && matches!(fields, Fields::Size) => {
                json.known_skip(peek).ok()?;
                self.slot(NUMBER, float(json.current_index() - start));
            }
            Peek::Null | Peek::True | Peek::False => {
                json.known_skip(peek).ok()?;
                self.shape.extend_from_slice(json.slice_to_current(start));
            }
            Peek::Object => self.object(json, fields, depth)?,
            Peek::Array => self.array(json, fields, depth)?,
            Peek::String => {
                let text = json.known_bytes().ok()?;
                if let Some(time) = matches!(fields, Fields::Time).then(|| milliseconds_of(text)).flatten() {
                    self.slot(NUMBER, time);
                } else {
                    let index = self.string(json.slice_to_current(start))?;
                    self.slot(STRING, float(index));
                }
            }
            _ => self.slot(NUMBER, json.known_float(peek).ok()?),
        }
        Some(())
    }

    fn object(&mut self, json: &mut Jiter<'a>, fields: &Fields, depth: usize) -> Option<()> {
        self.shape.push(b'{');
        let mut next = json.next_object_bytes().ok()?;
        while let Some(key) = next {
            let wanted = match fields {
                Fields::Named(members) => match members.iter().find(|(name, _)| **name == *key) {
                    // With an escape, it could spell a wanted key.
                    None if key.contains(&b'\\') => return None,
                    found => found.map(|(_, inner)| inner),
                },
                _ => Some(&Fields::All),
            };
            if let Some(inner) = wanted {
                self.separate(b'{');
                self.shape.push(b'"');
                self.shape.extend_from_slice(key);
                self.shape.extend_from_slice(b"\":");
                let peek = json.peek().ok()?;
                self.value(json, peek, inner, depth + 1)?;
            } else {
                json.next_skip().ok()?;
            }
            next = json.next_key_bytes().ok()?;
        }
        self.shape.push(b'}');
        Some(())
    }

    fn array(&mut self, json: &mut Jiter<'a>, fields: &Fields, depth: usize) -> Option<()> {
        self.shape.push(b'[');
        let mut next = json.known_array().ok()?;
        while let Some(peek) = next {
            self.separate(b'[');
            self.value(json, peek, fields, depth + 1)?;
            next = json.array_step().ok()?;
        }
        self.shape.push(b']');
        Some(())
    }

    fn separate(&mut self, opening: u8) {
        if self.shape.last() != Some(&opening) {
            self.shape.push(b',');
        }
    }

    fn slot(&mut self, kind: u8, value: f64) {
        self.shape.push(kind);
        self.batch.rows.push(value);
    }

    fn string(&mut self, quoted: &'a [u8]) -> Option<usize> {
        let count = self.strings.len();
        match self.strings.entry(quoted) {
            Entry::Occupied(known) => Some(*known.get()),
            Entry::Vacant(room) => {
                let text = str::from_utf8(quoted).ok()?;
                self.batch.strings.push(if count == 0 { '[' } else { ',' });
                self.batch.strings.push_str(text);
                Some(*room.insert(count))
            }
        }
    }

    fn finish(mut self) -> Batch {
        self.batch.strings.push_str(if self.strings.is_empty() { "[]" } else { "]" });
        self.batch
    }
}

/// An early time stays text, since so small a number would be taken for seconds.
#[expect(clippy::cast_precision_loss, reason = "times stay below 2^53")]
fn milliseconds_of(text: &[u8]) -> Option<f64> {
    static PARSER: DateTimeParser = DateTimeParser::new();
    let time = text.ends_with(b"Z").then(|| PARSER.parse_timestamp(text).ok())??.as_millisecond();
    (time >= EARLIEST_TIME).then_some(time as f64)
}

#[expect(clippy::cast_precision_loss, reason = "offsets in a block stay below 2^53")]
fn float(size: usize) -> f64 {
    size as f64
}
