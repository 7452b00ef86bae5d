//! Python's methods on strings, lists and dicts: those of `minijinja-contrib`, and the ones that it lacks.

use minijinja::{
    Error, ErrorKind, State, Value,
    value::{Kwargs, ValueKind, from_args},
};

use super::python::stripped;

pub fn call(state: &mut State, value: &Value, method: &str, args: &[Value]) -> Result<Value, Error> {
    let own = match (value.kind(), method) {
        (ValueKind::String, _) => on_string(value.as_str().unwrap_or_default(), method, args)?,
        // Values never change, so a copy is the value itself.
        (ValueKind::Seq | ValueKind::Map, "copy") => Some(value.clone()),
        (ValueKind::Seq, "index") => {
            let (wanted,): (&Value,) = from_args(args)?;
            Some(found(value.try_iter()?.position(|item| item == *wanted))?)
        }
        _ => None,
    };
    own.map_or_else(|| minijinja_contrib::pycompat::unknown_method_callback(state, value, method, args), Ok)
}

fn on_string(text: &str, method: &str, args: &[Value]) -> Result<Option<Value>, Error> {
    let optional = || from_args::<(Option<&str>,)>(args).map(|(argument,)| argument);
    let required = || from_args::<(&str,)>(args).map(|(argument,)| argument);
    let in_letters = |offset: Option<usize>| found(offset.map(|offset| text[..offset].chars().count()));
    Ok(Some(match method {
        "strip" => text.trim_matches(stripped(optional()?)).into(),
        "lstrip" => text.trim_start_matches(stripped(optional()?)).into(),
        "rstrip" => text.trim_end_matches(stripped(optional()?)).into(),
        "removeprefix" => text.strip_prefix(required()?).unwrap_or(text).into(),
        "removesuffix" => text.strip_suffix(required()?).unwrap_or(text).into(),
        "index" => in_letters(text.find(required()?))?,
        "rindex" => in_letters(text.rfind(required()?))?,
        "partition" => {
            let separator = required()?;
            text.split_once(separator).map_or((text, "", ""), |(head, tail)| (head, separator, tail)).into()
        }
        "rpartition" => {
            let separator = required()?;
            text.rsplit_once(separator).map_or(("", "", text), |(head, tail)| (head, separator, tail)).into()
        }
        "split" | "rsplit" => {
            let (separator, limit, named): (Option<&str>, Option<i64>, Kwargs) = from_args(args)?;
            let limit = limit.or(named.get("maxsplit")?).and_then(|limit| usize::try_from(limit).ok());
            let pieces = limit.map_or(usize::MAX, |limit| limit + 1);
            match separator.or(named.get("sep")?) {
                Some(separator) if method == "split" => text.splitn(pieces, separator).collect(),
                Some(separator) => text.rsplitn(pieces, separator).collect::<Vec<_>>().into_iter().rev().collect(),
                None => return Ok(None),
            }
        }
        _ => return Ok(None),
    }))
}

fn found(position: Option<usize>) -> Result<Value, Error> {
    position.map(Value::from).ok_or_else(|| Error::new(ErrorKind::InvalidOperation, "index: not found"))
}
