use std::sync::Arc;

use cachemeter_core::tokenizer::{self as core, Specials};
use napi::bindgen_prelude::{
    AsyncTask, Env, Result, Task, ToNapiValue, Uint8Array, Uint32Array, Uint32ArraySlice, Utf16String,
};
use napi_derive::napi;

use crate::bound::{Bound, bind};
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

    /// `added` is a JSON array of the added tokens that `tokenizer_config.json` declares, in id order.
    #[napi(ts_return_type = "Promise<Tokenizer>")]
    pub fn from_json(json: Uint8Array, added: String) -> AsyncTask<Load> {
        AsyncTask::new(Load::Json { json, added })
    }

    #[napi(ts_return_type = "Promise<Tokenizer>")]
    pub fn from_tiktoken(ranks: Uint8Array, pattern: String, specials: Vec<SpecialToken>) -> AsyncTask<Load> {
        let specials = specials.into_iter().map(|token| (token.text, token.id)).collect();
        AsyncTask::new(Load::Tiktoken { ranks, pattern, specials })
    }

    /// Resolves once the tokenizer runs at full speed on so many threads.
    #[napi(ts_return_type = "Promise<void>")]
    pub fn warm_up(&self, threads: u32) -> AsyncTask<WarmUp> {
        AsyncTask::new(WarmUp { tokenizer: Arc::clone(&self.inner), threads: threads as usize })
    }

    /// Equal for two tokenizers that are defined alike.
    #[napi(getter)]
    pub fn fingerprint(&self) -> Uint8Array {
        self.inner.fingerprint().into()
    }

    /// The longest unseen text that may be tokenized on the event loop. It never shrinks.
    #[napi(getter)]
    pub fn inline_length(&self) -> u32 {
        self.inner.inline_units().try_into().unwrap_or(u32::MAX)
    }

    /// The function encodes on the calling thread. Special tokens are ordinary text unless `parseSpecials` is set.
    #[napi(ts_return_type = "(text: string, parseSpecials?: boolean) => Uint32Array")]
    pub fn bind_encode<'env>(&self, env: &'env Env) -> Result<Bound<'env>> {
        let tokenizer = Arc::clone(&self.inner);
        bind(env, "encode", move |call| {
            let text: Utf16String = call.get(0)?;
            let parse_specials = if call.length() > 1 { call.get(1)? } else { None };
            // A copy costs less than the finalizer of an array that Node borrows.
            Uint32ArraySlice::copy_from(call.env, encode(&tokenizer, &text, parse_specials)?)?.into_unknown(call.env)
        })
    }

    /// Encodes on the thread pool.
    #[napi(ts_return_type = "Promise<Uint32Array>")]
    pub fn encode(&self, text: Utf16String, parse_specials: Option<bool>) -> AsyncTask<Encode> {
        AsyncTask::new(Encode { tokenizer: Arc::clone(&self.inner), text, parse_specials })
    }

    /// Every UTF-8 offset at which the meter may cut `text`, so that tests can hold the cuts against real tokenizers.
    #[napi]
    pub fn safe_cuts(&self, text: String) -> Result<Vec<u32>> {
        let next = |from: usize| self.inner.next_safe_cut(&text, from + 1);
        guard(|| Ok(offsets(std::iter::successors(next(0), |cut| next(*cut)))))
    }

    /// The same for a rendered template.
    #[napi]
    pub fn special_cuts(&self, rendered: String) -> Result<Vec<u32>> {
        guard(|| Ok(offsets(self.inner.special_cuts(&rendered))))
    }
}

fn offsets(cuts: impl IntoIterator<Item = usize>) -> Vec<u32> {
    cuts.into_iter().map_while(|cut| cut.try_into().ok()).collect()
}

fn encode(tokenizer: &core::Tokenizer, text: &[u16], parse_specials: Option<bool>) -> Result<Vec<u32>> {
    let specials = if parse_specials == Some(true) { Specials::Parsed } else { Specials::AsText };
    let mut ids = Vec::new();
    guard(|| tokenizer.encode_utf16(text, specials, &mut ids))?;
    Ok(ids)
}

pub enum Load {
    Embedded,
    Json { json: Uint8Array, added: String },
    Tiktoken { ranks: Uint8Array, pattern: String, specials: Vec<(String, u32)> },
}

impl Task for Load {
    type Output = core::Tokenizer;
    type JsValue = Tokenizer;

    fn compute(&mut self) -> Result<Self::Output> {
        guard(|| match self {
            Self::Embedded => core::Tokenizer::embedded(),
            Self::Json { json, added } => core::Tokenizer::from_json_with_added(json, added),
            Self::Tiktoken { ranks, pattern, specials } => core::Tokenizer::from_tiktoken(ranks, pattern, specials),
        })
    }

    fn resolve(&mut self, _: Env, tokenizer: Self::Output) -> Result<Tokenizer> {
        Ok(Tokenizer { inner: Arc::new(tokenizer) })
    }
}

pub struct WarmUp {
    tokenizer: Arc<core::Tokenizer>,
    threads: usize,
}

impl Task for WarmUp {
    type Output = ();
    type JsValue = ();

    fn compute(&mut self) -> Result<()> {
        guard(|| self.tokenizer.warm_up(self.threads))
    }

    fn resolve(&mut self, _: Env, (): ()) -> Result<()> {
        Ok(())
    }
}

pub struct Encode {
    tokenizer: Arc<core::Tokenizer>,
    text: Utf16String,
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
