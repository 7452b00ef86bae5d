#![expect(clippy::too_many_arguments, reason = "reading an object's properties would cost more than the call")]

use cachemeter_core::Key;
use cachemeter_core::index::{self as core, Commit, Rule};
use napi::Result;
use napi::bindgen_prelude::Float64ArraySlice;
use napi_derive::napi;

use crate::guard::guard;
use crate::{number, size, whole};

#[napi]
pub struct PrefixIndex {
    inner: core::PrefixIndex,
}

#[napi(object)]
pub struct IndexStats {
    pub entries: f64,
    pub bytes: f64,
}

#[napi]
#[expect(clippy::needless_pass_by_value, reason = "napi hands over arguments by value")]
impl PrefixIndex {
    #[napi(constructor)]
    pub fn new(max_bytes: f64) -> Self {
        Self { inner: core::PrefixIndex::new(size(max_bytes)) }
    }

    /// Writes the depth, the matched entry's lifetime and the depth if nothing had expired. Making an array of them
    /// would cost more than the lookup.
    #[napi]
    pub fn lookup(&self, keys: &[u8], run: bool, at: f64, mut answer: Float64ArraySlice) -> Result<()> {
        let rule = if run { Rule::Run } else { Rule::Deepest };
        guard(|| {
            let found = self.inner.lookup(Key::list(keys)?, rule, whole(at));
            // SAFETY: no JavaScript runs while the slice is borrowed, and the caller's array is not shared.
            let answer = unsafe { answer.as_mut() };
            answer.copy_from_slice(&[number(found.depth), found.ttl_seconds.into(), number(found.stored_depth)]);
            Ok(())
        })
    }

    #[napi]
    pub fn commit(
        &mut self,
        model: String,
        tenant: String,
        keys: &[u8],
        #[napi(ts_arg_type = "readonly number[]")] ttl_seconds: Vec<u32>,
        #[napi(ts_arg_type = "readonly number[]")] tokens: Vec<u32>,
        at: f64,
        capacity_tokens: Option<f64>,
    ) -> Result<()> {
        guard(|| {
            self.inner.commit(&Commit {
                model: &model,
                tenant: &tenant,
                keys: Key::list(keys)?,
                ttl_seconds: &ttl_seconds,
                tokens: &tokens,
                at: whole(at),
                capacity_tokens: capacity_tokens.map(whole),
            });
            Ok(())
        })
    }

    #[napi]
    pub fn clear(&mut self, model: Option<String>, tenant: Option<String>) -> Result<()> {
        guard(|| {
            self.inner.clear(model.as_deref(), tenant.as_deref());
            Ok(())
        })
    }

    #[napi]
    pub fn stats(&self) -> IndexStats {
        IndexStats { entries: number(self.inner.entries()), bytes: number(self.inner.bytes()) }
    }
}
