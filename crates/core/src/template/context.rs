//! JSON to template values, keeping key order and integers as they were written.

use jiter::{Jiter, JiterError, Peek};
use minijinja::Value;

use super::python::{self, Printed};
use crate::{Error, Result};

/// A request may nest 128 deep, and tool arguments, which arrive as text, as deep again.
const MAX_DEPTH: usize = 264;

pub fn parse(json: &str) -> Result<Value> {
    let mut reader = Jiter::new(json.as_bytes());
    let peek = reader.peek().map_err(invalid)?;
    let value = read(&mut reader, peek, 0)?;
    reader.finish().map_err(invalid)?;
    Ok(value)
}

fn read(reader: &mut Jiter, peek: Peek, depth: usize) -> Result<Value> {
    if depth > MAX_DEPTH {
        return Err(Error::TooDeep(MAX_DEPTH));
    }
    Ok(match peek {
        Peek::Null => reader.known_null().map(Value::from).map_err(invalid)?,
        Peek::True | Peek::False => reader.known_bool(peek).map_err(invalid)?.into(),
        Peek::String => reader.known_str().map_err(invalid)?.into(),
        Peek::Array => {
            let mut items = Vec::new();
            let mut next = reader.known_array().map_err(invalid)?;
            while let Some(peek) = next {
                items.push(read(reader, peek, depth + 1)?);
                next = reader.array_step().map_err(invalid)?;
            }
            items.into()
        }
        Peek::Object => {
            let mut pairs = Vec::new();
            let mut next = reader.known_object().map_err(invalid)?.map(Value::from);
            while let Some(key) = next {
                let peek = reader.peek().map_err(invalid)?;
                pairs.push((key, read(reader, peek, depth + 1)?));
                next = reader.next_key().map_err(invalid)?.map(Value::from);
            }
            Value::from_pairs(pairs)
        }
        _ => number(&String::from_utf8_lossy(reader.next_number_bytes().map_err(invalid)?))?,
    })
}

fn number(digits: &str) -> Result<Value> {
    if digits.contains(['.', 'e', 'E']) {
        return digits.parse().map(python::float).map_err(|error| Error::InvalidJson(error.to_string()));
    }
    Ok(digits.parse::<i64>().map_or_else(|_| Value::from_object(Printed(digits.to_owned())), Value::from))
}

#[expect(clippy::needless_pass_by_value, reason = "used with map_err")]
fn invalid(error: JiterError) -> Error {
    Error::InvalidJson(error.to_string())
}
