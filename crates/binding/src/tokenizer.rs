use std::cell::RefCell;
use std::sync::Arc;

use cachemeter_core::tokenizer::{self as core, Specials};
use napi::bindgen_prelude::{AsyncTask, Env, Result, Task, ToNapiValue, Uint8Array, Uint32Array, Unknown, Utf16String};
use napi_derive::napi;

use crate::bound::{Bound, bind};
use crate::guard::guard;
use crate::number;
use crate::strings::TextBuffer;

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

    /// Takes the memory that tokenizing on so many threads needs.
    #[napi(ts_return_type = "Promise<void>")]
    pub fn warm_up(&self, threads: u32) -> AsyncTask<WarmUp> {
        AsyncTask::new(WarmUp { tokenizer: Arc::clone(&self.inner), threads: threads as usize })
    }

    /// Equal for two tokenizers that are defined alike.
    #[napi(getter)]
    pub fn fingerprint(&self) -> Uint8Array {
        self.inner.fingerprint().into()
    }

    /// The longest unseen text that may be tokenized on the event loop.
    #[napi(getter)]
    pub fn inline_length(&self) -> u32 {
        self.inner.bytes_per_millisecond().try_into().unwrap_or(u32::MAX)
    }

    /// The function encodes a text of at most `inlineLength` on the calling thread, with special tokens as ordinary text.
    /// It writes the ids that fit into `ids` and gives how many there are, since making an array here would take a fifth
    /// of the time of a message.
    #[napi(ts_return_type = "(text: string) => number")]
    pub fn bind_encode<'env>(&self, env: &'env Env, ids: Uint32Array) -> Result<Bound<'env>> {
        let tokenizer = Arc::clone(&self.inner);
        let buffers = RefCell::new((TextBuffer::new(tokenizer.bytes_per_millisecond()), Vec::new(), ids));
        bind(env, "encode", move |call| {
            let (text, made, ids) = &mut *buffers.borrow_mut();
            let sent: Unknown = call.get(0)?;
            made.clear();
            guard(|| tokenizer.encode(text.read(*call.env, sent)?, Specials::AsText, made))?;
            // SAFETY: JavaScript reads the array only between calls, on this thread.
            if let Some(room) = unsafe { ids.as_mut() }.get_mut(..made.len()) {
                room.copy_from_slice(made);
            }
            number(made.len()).into_unknown(call.env)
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
        guard(|| {
            self.tokenizer.warm_up(self.threads);
            Ok(())
        })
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
        let specials = if self.parse_specials == Some(true) { Specials::Parsed } else { Specials::AsText };
        let mut ids = Vec::new();
        guard(|| self.tokenizer.encode_utf16(&self.text, specials, &mut ids))?;
        Ok(ids)
    }

    fn resolve(&mut self, _: Env, ids: Vec<u32>) -> Result<Uint32Array> {
        Ok(Uint32Array::new(ids))
    }
}
