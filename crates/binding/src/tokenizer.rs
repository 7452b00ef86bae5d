use std::sync::Arc;

use cachemeter_core::tokenizer::{self as core, Specials};
use napi::bindgen_prelude::{AsyncTask, Env, Result, Task, Uint8Array, Uint32Array};
use napi_derive::napi;

use crate::guard::guard;

#[napi]
pub struct Tokenizer {
    pub(crate) inner: Arc<core::Tokenizer>,
}

#[napi(object)]
pub struct SpecialToken {
    pub text: String,
    pub id: u32,
}

#[napi]
#[expect(clippy::needless_pass_by_value, reason = "napi hands over arguments by value")]
impl Tokenizer {
    #[napi(ts_return_type = "Promise<Tokenizer>")]
    pub fn embedded() -> AsyncTask<Load> {
        AsyncTask::new(Load::Embedded)
    }

    #[napi(ts_return_type = "Promise<Tokenizer>")]
    pub fn from_json(json: Uint8Array) -> AsyncTask<Load> {
        AsyncTask::new(Load::Json(json))
    }

    #[napi(ts_return_type = "Promise<Tokenizer>")]
    pub fn from_tiktoken(ranks: Uint8Array, pattern: String, specials: Vec<SpecialToken>) -> AsyncTask<Load> {
        let specials = specials.into_iter().map(|token| (token.text, token.id)).collect();
        AsyncTask::new(Load::Tiktoken { ranks, pattern, specials })
    }

    /// About how many bytes of unseen text take a millisecond.
    #[napi(getter)]
    pub fn bytes_per_millisecond(&self) -> u32 {
        self.inner.bytes_per_millisecond().try_into().unwrap_or(u32::MAX)
    }

    /// Encodes on the calling thread. Special tokens are ordinary text unless `parseSpecials` is set.
    #[napi]
    pub fn encode_sync(&self, text: String, parse_specials: Option<bool>) -> Result<Uint32Array> {
        encode(&self.inner, &text, parse_specials).map(Uint32Array::new)
    }

    /// Encodes on the thread pool.
    #[napi(ts_return_type = "Promise<Uint32Array>")]
    pub fn encode(&self, text: String, parse_specials: Option<bool>) -> AsyncTask<Encode> {
        AsyncTask::new(Encode { tokenizer: Arc::clone(&self.inner), text, parse_specials })
    }
}

fn encode(tokenizer: &core::Tokenizer, text: &str, parse_specials: Option<bool>) -> Result<Vec<u32>> {
    let specials = if parse_specials == Some(true) { Specials::Parsed } else { Specials::AsText };
    let mut ids = Vec::new();
    guard(|| tokenizer.encode(text, specials, &mut ids))?;
    Ok(ids)
}

pub enum Load {
    Embedded,
    Json(Uint8Array),
    Tiktoken { ranks: Uint8Array, pattern: String, specials: Vec<(String, u32)> },
}

impl Task for Load {
    type Output = core::Tokenizer;
    type JsValue = Tokenizer;

    fn compute(&mut self) -> Result<Self::Output> {
        guard(|| match self {
            Self::Embedded => core::Tokenizer::embedded(),
            Self::Json(json) => core::Tokenizer::from_json(json),
            Self::Tiktoken { ranks, pattern, specials } => core::Tokenizer::from_tiktoken(ranks, pattern, specials),
        })
    }

    fn resolve(&mut self, _: Env, tokenizer: Self::Output) -> Result<Tokenizer> {
        Ok(Tokenizer { inner: Arc::new(tokenizer) })
    }
}

pub struct Encode {
    tokenizer: Arc<core::Tokenizer>,
    text: String,
    parse_specials: Option<bool>,
}

impl Task for Encode {
    type Output = Vec<u32>;
    type JsValue = Uint32Array;

    fn compute(&mut self) -> Result<Vec<u32>> {
        encode(&self.tokenizer, &self.text, self.parse_specials)
    }

    fn resolve(&mut self, _: Env, ids: Vec<u32>) -> Result<Uint32Array> {
        Ok(Uint32Array::new(ids))
    }
}
