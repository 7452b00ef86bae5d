//! JSON that keeps every digit and the order of keys, which `JSON.parse` does not.

mod number;
mod scan;
mod write;

use indexmap::IndexMap;
use jiter::{Jiter, JiterError, Peek};

use crate::{Error, Result};
pub use scan::{Stats, common_prefix, item_ends, run_end, string_slice_end, value_end};
use write::Form;

const MAX_DEPTH: usize = 128;

pub enum Json {
    Literal(&'static str),
    /// As it was spelled.
    Number(Box<str>),
    String(Box<str>),
    Array(Box<[Json]>),
    /// As in JavaScript, a repeated key keeps its first place and its last value.
    Object(Box<IndexMap<Box<str>, Json, ahash::RandomState>>),
}

impl Json {
    /// Half a surrogate pair reads as U+FFFD.
    pub fn parse(text: &str) -> Result<Self> {
        let text = scan::without_half_pairs(text);
        let mut reader = Jiter::new(text.as_bytes());
        let peek = reader.peek()?;
        let value = Self::read(&mut reader, peek, 0)?;
        reader.finish()?;
        Ok(value)
    }

    fn read(reader: &mut Jiter, peek: Peek, depth: usize) -> Result<Self> {
        Ok(match peek {
            Peek::Array | Peek::Object if depth == MAX_DEPTH => return Err(Error::TooDeep(MAX_DEPTH)),
            Peek::Null => reader.known_null().map(|()| Self::Literal("null"))?,
            Peek::True | Peek::False => Self::Literal(if reader.known_bool(peek)? { "true" } else { "false" }),
            Peek::String => Self::String(reader.known_str()?.into()),
            Peek::Array => {
                let mut items = Vec::new();
                let mut next = reader.known_array()?;
                while let Some(peek) = next {
                    items.push(Self::read(reader, peek, depth + 1)?);
                    next = reader.array_step()?;
                }
                Self::Array(items.into())
            }
            Peek::Object => {
                let mut members = IndexMap::default();
                let mut next = reader.known_object()?.map(Box::from);
                while let Some(key) = next {
                    let peek = reader.peek()?;
                    members.insert(key, Self::read(reader, peek, depth + 1)?);
                    next = reader.next_key()?.map(Box::from);
                }
                Self::Object(Box::new(members))
            }
            _ => Self::Number(String::from_utf8_lossy(reader.next_number_bytes()?).into()),
        })
    }

    /// The value at a path of keys and indexes.
    pub fn at(&self, path: &[String]) -> Option<&Self> {
        path.iter().try_fold(self, |value, step| match value {
            Self::Array(items) => items.get(step.parse::<usize>().ok()?),
            Self::Object(members) => members.get(step.as_str()),
            _ => None,
        })
    }

    /// Without spacing, but with the digits and the key order that were sent.
    pub fn as_sent(&self) -> String {
        write::write(self, Form::AsSent)
    }

    /// One spelling for each value: keys sorted, numbers and escapes normalized, no digit lost.
    pub fn canonical(&self) -> String {
        write::write(self, Form::Canonical)
    }

    /// The canonical form of a block, without its cache markers and with its binary payloads as digests.
    pub fn opaque(&self) -> String {
        write::write(self, Form::Opaque)
    }
}

impl From<JiterError> for Error {
    fn from(error: JiterError) -> Self {
        Self::InvalidJson(error.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn canonical(text: &str) -> String {
        Json::parse(text).unwrap().canonical()
    }

    #[test]
    fn equal_values_have_one_spelling() {
        let expected = r#"{"a":[1,100,0.5,0],"b":"é/\n"}"#;
        assert_eq!(canonical(r#"{ "b": "\u00e9\/\u000a", "a": [1.0, 1e2, 50E-2, -0.0] }"#), expected);
        assert_eq!(canonical(expected), expected);
    }

    #[test]
    fn numbers_keep_every_digit() {
        for number in ["7960607143101464577", "-0.10000000000000000001", "1e+400", "1.5e-9", "0.000001", "1230"] {
            assert_eq!(canonical(number), number);
        }
        assert_eq!(canonical("1e99999999999999999999"), "1e99999999999999999999");
    }

    #[test]
    fn half_a_pair_is_a_replacement_character() {
        assert_eq!(canonical(r#""\ud83d \ud83d\ude00 \uDE00 \\ud83d""#), "\"\u{fffd} 😀 \u{fffd} \\\\ud83d\"");
    }

    #[test]
    fn a_value_is_given_as_sent() {
        let json = Json::parse(r#"{"tools": [{"z": 1.0, "2": 0, "1": 0, "z": 2.0}]}"#).unwrap();
        assert_eq!(json.at(&["tools".into(), "0".into()]).unwrap().as_sent(), r#"{"z":2.0,"2":0,"1":0}"#);
        assert!(json.at(&["tools".into(), "1".into()]).is_none());
    }

    #[test]
    fn an_opaque_block_loses_markers_and_payload_length() {
        let block = |data: &str| Json::parse(&format!(r#"{{"cache_control":{{}},"data":"{data}"}}"#)).unwrap().opaque();
        assert!(!block("x").contains("cache_control"));
        assert_eq!(block(&"QUJD".repeat(100)).len(), block(&"QUJD".repeat(10_000)).len());
        assert_ne!(block(&"QUJD".repeat(100)), block(&"QUJE".repeat(100)));
        assert!(block(&"some words ".repeat(100)).contains("some words"));
    }

    #[test]
    fn depth_is_limited() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(Json::parse(&nested(128)).is_ok());
        assert!(matches!(Json::parse(&nested(129)), Err(Error::TooDeep(_))));
        let stats = |json: &[u8], bytes| {
            let mut stats = Stats::default();
            while !stats.advance(json, bytes) {}
            (stats.max_depth, stats.values)
        };
        assert_eq!(stats(nested(129).as_bytes(), 50).0, 129);
        for bytes in 1..20 {
            assert_eq!(stats(br#"["[[,[\"[[\\", [ ], {"a":"\u005b"}]"#, bytes), (2, 4));
        }
    }
}
