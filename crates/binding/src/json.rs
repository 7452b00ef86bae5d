#![expect(clippy::needless_pass_by_value, reason = "napi hands over arguments by value")]

use cachemeter_core::json::{self, Json};
use napi::Result;
use napi_derive::napi;

use crate::guard::guard;

/// The one spelling of a JSON value, or null for text that is not JSON.
#[napi]
pub fn canonical_json(text: String) -> Result<Option<String>> {
    guard(|| Ok(Json::parse(&text).ok().map(|json| json.canonical())))
}

#[napi]
pub fn nests_deeper(json: &[u8], limit: u32) -> Result<bool> {
    guard(|| Ok(json::nests_deeper(json, limit as usize)))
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
