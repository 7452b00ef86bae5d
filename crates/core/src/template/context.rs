//! JSON to template values, keeping key order and integers as they were written.

use jiter::{Jiter, Peek};
use minijinja::Value;

use super::media;
use super::python::{self, Printed};
use crate::{Error, Result};

/// A request may nest 128 deep, and tool arguments, which arrive as text, as deep again.
const MAX_DEPTH: usize = 264;

pub type Variables = Vec<(Value, Value)>;

/// What an engine does to its messages before the template sees them, beside parsing the arguments of tool calls.
#[derive(Clone, Copy, Default)]
pub struct Dialect {
    /// Content is a list of one text block, for a template that reads no string.
    pub content_as_list: bool,
    /// Reasoning is also given as `thinking`.
    pub reasoning_as_thinking: bool,
    /// How many tokens an image, a sound and a file count as.
    pub media_tokens: [u32; 3],
}

/// Where a value stands in an engine's request.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Request,
    Message,
    Content,
    Call,
    Arguments,
    Elsewhere,
}

impl Place {
    /// The items of an array stand where it does.
    fn within(self, key: &str) -> Self {
        match (self, key) {
            (Self::Request, "messages") => Self::Message,
            (Self::Message, "content") => Self::Content,
            (Self::Message, "tool_calls") | (Self::Call, "function") => Self::Call,
            (Self::Call, "arguments") => Self::Arguments,
            _ => Self::Elsewhere,
        }
    }
}

/// Without a dialect, the variables are taken as they are.
pub fn parse(json: &[u8], dialect: Option<&Dialect>) -> Result<Variables> {
    let mut parser = Parser { reader: Jiter::new(json), dialect: dialect.copied().unwrap_or_default() };
    let first = parser.reader.next_object()?.map(Value::from);
    let variables = parser.members(first, dialect.map_or(Place::Elsewhere, |_| Place::Request), 0)?;
    parser.reader.finish()?;
    Ok(variables)
}

/// The text of the last message, if the reply is to continue it.
pub fn continued_text(variables: &Variables) -> Option<String> {
    let get = |name| variables.iter().rfind(|(key, _)| key.as_str() == Some(name)).map(|(_, value)| value);
    get("continue_final_message").filter(|flag| flag.is_true())?;
    let content = get("messages")?.try_iter().ok()?.last()?.get_attr("content").ok()?;
    let text =
        if content.as_str().is_some() { content } else { content.get_item_by_index(0).ok()?.get_attr("text").ok()? };
    text.as_str().map(str::to_owned)
}

struct Parser<'a> {
    reader: Jiter<'a>,
    dialect: Dialect,
}

impl Parser<'_> {
    fn value(&mut self, peek: Peek, place: Place, depth: usize) -> Result<Value> {
        if depth > MAX_DEPTH {
            return Err(Error::TooDeep(MAX_DEPTH));
        }
        Ok(match peek {
            Peek::String | Peek::Array if place == Place::Content => self.content(peek)?,
            Peek::String if place == Place::Arguments => arguments(self.reader.known_str()?, depth),
            Peek::Null => self.reader.known_null().map(Value::from)?,
            Peek::True | Peek::False => self.reader.known_bool(peek)?.into(),
            Peek::String => self.reader.known_str()?.into(),
            Peek::Array => {
                let mut items = Vec::new();
                let mut next = self.reader.known_array()?;
                while let Some(peek) = next {
                    items.push(self.value(peek, place, depth + 1)?);
                    next = self.reader.array_step()?;
                }
                items.into()
            }
            Peek::Object => {
                let first = self.reader.known_object()?.map(Value::from);
                Value::from_pairs(self.members(first, place, depth)?)
            }
            _ => number(&String::from_utf8_lossy(self.reader.next_number_bytes()?))?,
        })
    }

    fn members(&mut self, mut next: Option<Value>, place: Place, depth: usize) -> Result<Variables> {
        let mut pairs = Vec::new();
        while let Some(key) = next {
            let (peek, name) = (self.reader.peek()?, key.as_str().unwrap_or_default());
            let value = self.value(peek, place.within(name), depth + 1)?;
            if place == Place::Message && name == "reasoning" && self.dialect.reasoning_as_thinking {
                pairs.push(("thinking".into(), value.clone()));
            }
            pairs.push((key, value));
            next = self.reader.next_key()?.map(Value::from);
        }
        Ok(pairs)
    }

    /// One text, in which a placeholder stands for each block that is not text.
    fn content(&mut self, peek: Peek) -> Result<Value> {
        let text = if peek == Peek::String {
            Value::from(self.reader.known_str()?)
        } else {
            let mut blocks = Vec::new();
            let mut next = self.reader.known_array()?;
            while let Some(peek) = next {
                let start = self.reader.current_index();
                self.reader.known_skip(peek)?;
                blocks.push(media::text_of(self.reader.slice_to_current(start), self.dialect.media_tokens)?);
                next = self.reader.array_step()?;
            }
            blocks.join("\n").into()
        };
        let block = |text| Value::from_pairs([(Value::from("type"), Value::from("text")), ("text".into(), text)]);
        Ok(if self.dialect.content_as_list { vec![block(text)].into() } else { text })
    }
}

/// Arguments that are not JSON stay text.
fn arguments(text: &str, depth: usize) -> Value {
    let mut parser = Parser { reader: Jiter::new(text.as_bytes()), dialect: Dialect::default() };
    let mut parse = || {
        let peek = parser.reader.peek().ok()?;
        parser.value(peek, Place::Elsewhere, depth).ok().filter(|_| parser.reader.finish().is_ok())
    };
    parse().unwrap_or_else(|| text.into())
}

fn number(digits: &str) -> Result<Value> {
    if digits.contains(['.', 'e', 'E']) {
        return digits.parse().map(python::float).map_err(|error| Error::InvalidJson(error.to_string()));
    }
    Ok(digits.parse::<i64>().map_or_else(|_| Value::from_object(Printed(digits.to_owned())), Value::from))
}
