#![expect(clippy::needless_pass_by_value, reason = "napi hands over arguments by value")]

use cachemeter_core::json::{self, Json};
use napi::bindgen_prelude::{Result, Uint32ArraySlice};
use napi_derive::napi;

use crate::guard::guard;
use crate::number;

/// The one spelling of a JSON value, or null for text that is not JSON.
#[napi]
pub fn canonical_json(text: String) -> Result<Option<String>> {
    guard(|| Ok(Json::parse(&text).ok().map(|json| json.canonical())))
}

/// Counts the values within a JSON text and how deep they nest, without parsing it.
#[napi]
#[derive(Default)]
pub struct JsonStats {
    inner: json::Stats,
}

#[napi]
impl JsonStats {
    #[napi(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads about `bytes` more, and says whether that was the end.
    #[napi]
    pub fn advance(&mut self, json: &[u8], bytes: u32) -> Result<bool> {
        guard(|| Ok(self.inner.advance(json, bytes as usize)))
    }

    #[napi(getter)]
    pub fn values(&self) -> f64 {
        number(self.inner.values)
    }

    #[napi(getter)]
    pub fn max_depth(&self) -> f64 {
        number(self.inner.max_depth)
    }
}

/// From `start` within a string: its closing quote, or else a place some `bytes` on that is within no escape or character.
#[napi]
pub fn string_slice_end(json: &[u8], start: u32, bytes: u32) -> Result<f64> {
    guard(|| Ok(number(json::string_slice_end(json, start as usize, bytes as usize))))
}

/// How many bytes of `sent` from `start` on equal the first `length` of `kept`.
#[napi]
pub fn common_prefix(sent: &[u8], start: u32, kept: &[u8], length: u32) -> u32 {
    let (sent, kept) = (sent.get(start as usize..).unwrap_or_default(), kept.get(..length as usize).unwrap_or(kept));
    json::common_prefix(sent, kept).try_into().unwrap_or_default()
}

/// The offset after the JSON value that starts at `start`, or null if there is none.
#[napi]
pub fn value_end(json: &[u8], start: u32) -> Result<Option<u32>> {
    guard(|| Ok(json::value_end(json, start as usize).and_then(|end| end.try_into().ok())))
}

/// The offset of the comma or the closing bracket after as many items or members as fit in `maxBytes`, or null if none does.
#[napi]
pub fn run_end(json: &[u8], start: u32, max_bytes: u32) -> Result<Option<u32>> {
    guard(|| Ok(json::run_end(json, start as usize, max_bytes as usize).and_then(|end| end.try_into().ok())))
}

/// Reads a JSON array on from just after its `[` or one of its items. It writes the offset after each item and then that
/// after the `]`, and gives the number of items, or null if the text or `ends` is too short.
#[napi]
pub fn item_ends(json: &[u8], start: u32, mut ends: Uint32ArraySlice) -> Result<Option<u32>> {
    // SAFETY: no JavaScript runs during this call, and `json` is another array.
    let ends = unsafe { ends.as_mut() };
    guard(|| Ok(json::item_ends(json, start as usize, ends).and_then(|count| count.try_into().ok())))
}

/// JSON text, parsed without losing a digit or moving a key.
#[napi]
pub struct JsonSource {
    root: Json,
}

#[napi]
impl JsonSource {
    #[napi(constructor)]
    pub fn new(text: String) -> Result<Self> {
        Ok(Self { root: guard(|| Json::parse(&text))? })
    }

    /// The JSON at a path of keys and indexes, without spacing.
    #[napi]
    pub fn at(&self, path: Vec<String>) -> Result<Option<String>> {
        guard(|| Ok(self.root.at(&path).map(Json::as_sent)))
    }
}
