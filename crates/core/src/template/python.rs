//! Filters and tests whose answers in Jinja come from Python's types, and differ from minijinja's.

use std::{fmt, sync::Arc};

use minijinja::{
    Environment, Error, Value,
    value::{Object, ObjectRepr, ValueKind},
};

/// A number that minijinja would print differently from Python, such as `1e-07`, kept as Python prints it.
///
/// Templates print the numbers in a request in many ways that cannot be overridden, and never compute with them.
#[derive(Debug)]
pub struct Printed(pub String);

impl Object for Printed {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn render(self: &Arc<Self>, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

pub fn float(number: f64) -> Value {
    match format!("{number:?}").split_once('e') {
        None => number.into(),
        Some((digits, exponent)) => {
            let (sign, exponent) = exponent.strip_prefix('-').map_or(('+', exponent), |exponent| ('-', exponent));
            Value::from_object(Printed(format!("{digits}e{sign}{exponent:0>2}")))
        }
    }
}

pub fn is_number(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Number | ValueKind::Bool) || value.downcast_object_ref::<Printed>().is_some()
}

/// `str.isspace` also counts the four ASCII separators.
pub fn is_space(letter: char) -> bool {
    letter.is_whitespace() || ('\u{1c}'..='\u{1f}').contains(&letter)
}

/// What `str.strip(chars)` removes.
pub fn stripped(chars: Option<&str>) -> impl Fn(char) -> bool {
    move |letter| chars.map_or_else(|| is_space(letter), |chars| chars.contains(letter))
}

pub fn install(environment: &mut Environment) {
    environment.add_test("number", is_number);
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    // Anything with a length and items: strings and mappings too.
    environment.add_test("sequence", |value: &Value| {
        matches!(value.kind(), ValueKind::Undefined | ValueKind::String | ValueKind::Seq | ValueKind::Map)
            || (value.kind() == ValueKind::Iterable && value.len().is_some())
    });
    environment.add_filter("trim", |value: &Value, chars: Option<&str>| {
        Value::from(value.to_string().trim_matches(stripped(chars)))
    });
    environment.add_filter("sort_keys", sort_keys);
}

/// Sorts the keys of every mapping inside a value. Not in Jinja: it stands in for Kimi's own code.
fn sort_keys(value: &Value) -> Result<Value, Error> {
    match value.kind() {
        ValueKind::Seq => value.try_iter()?.map(|item| sort_keys(&item)).collect(),
        ValueKind::Map => {
            let mut keys: Vec<_> = value.try_iter()?.collect();
            keys.sort();
            let pairs = keys.into_iter().map(|key| Ok((key.clone(), sort_keys(&value.get_item(&key)?)?)));
            pairs.collect::<Result<Vec<_>, Error>>().map(Value::from_pairs)
        }
        _ => Ok(value.clone()),
    }
}
