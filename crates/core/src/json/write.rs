use std::fmt::Write;

use super::{Json, number};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    AsSent,
    Canonical,
    Opaque,
}

const MARKER_KEYS: [&str; 2] = ["cache_control", "prompt_cache_breakpoint"];
/// No prose or identifier runs this long in the base64 alphabet alone.
const MIN_PAYLOAD: usize = 256;
/// 128 bits.
const DIGEST_DIGITS: usize = 32;

pub fn write(value: &Json, form: Form) -> String {
    let mut out = String::new();
    write_value(value, "", form, &mut out);
    out
}

fn write_value(value: &Json, key: &str, form: Form, out: &mut String) {
    match value {
        Json::Literal(text) => out.push_str(text),
        Json::Number(text) if form == Form::AsSent => out.push_str(text),
        Json::Number(text) => out.push_str(number::canonical(text).as_deref().unwrap_or(text)),
        Json::String(text) if form == Form::Opaque && is_payload(key, text) => {
            write_string(&blake3::hash(text.as_bytes()).to_hex()[..DIGEST_DIGITS], out);
        }
        Json::String(text) => write_string(text, out),
        Json::Array(items) => write_list(['[', ']'], items.iter(), out, |item, out| write_value(item, key, form, out)),
        Json::Object(members) => {
            let mut kept: Vec<_> =
                members.iter().filter(|(key, _)| form != Form::Opaque || !MARKER_KEYS.contains(&&***key)).collect();
            if form != Form::AsSent {
                kept.sort_unstable_by_key(|(key, _)| *key);
            }
            write_list(['{', '}'], kept.into_iter(), out, |(key, member), out| {
                write_string(key, out);
                out.push(':');
                write_value(member, key, form, out);
            });
        }
    }
}

fn write_list<T>(ends: [char; 2], items: impl Iterator<Item = T>, out: &mut String, write: impl Fn(T, &mut String)) {
    out.push(ends[0]);
    for (index, item) in items.enumerate() {
        if index > 0 {
            out.push(',');
        }
        write(item, out);
    }
    out.push(ends[1]);
}

fn is_payload(key: &str, text: &str) -> bool {
    let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || b"+/=-_".contains(&byte);
    key.starts_with("encrypted_")
        || key.ends_with("signature")
        || text.starts_with("data:") && text.split_once(',').is_some_and(|(head, _)| head.ends_with(";base64"))
        || text.len() >= MIN_PAYLOAD && text.bytes().all(is_base64)
}

/// Escapes just what `JSON.stringify` does.
fn write_string(text: &str, out: &mut String) {
    out.push('"');
    let mut written = 0;
    for (at, byte) in text.bytes().enumerate().filter(|&(_, byte)| byte < b' ' || byte == b'"' || byte == b'\\') {
        out.push_str(&text[written..at]);
        written = at + 1;
        match b"\"\\\x08\x0c\n\r\t".iter().position(|&short| short == byte) {
            Some(index) => out.extend(['\\', char::from(b"\"\\bfnrt"[index])]),
            None => write!(out, "\\u{byte:04x}").expect("a String takes any text"),
        }
    }
    out.push_str(&text[written..]);
    out.push('"');
}
