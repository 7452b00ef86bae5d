use std::cell::RefCell;
use std::rc::Rc;

use cachemeter_core::Key;
use cachemeter_core::index::{self as core, Commit, Rule};
use napi::bindgen_prelude::{Either, Env, Result, ToNapiValue};
use napi_derive::napi;

use crate::bound::{Bound, bind};
use crate::guard::guard;
use crate::{number, size, whole};

#[napi]
pub struct PrefixIndex {
    inner: Rc<RefCell<core::PrefixIndex>>,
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
        Self { inner: Rc::new(RefCell::new(core::PrefixIndex::new(size(max_bytes)))) }
    }

    /// The function writes the depth, the matched entry's lifetime and the depth if nothing had expired. Making an array
    /// of them would cost more than the lookup.
    #[napi(ts_return_type = "(keys: Uint8Array, run: boolean, at: number, answer: Float64Array) => void")]
    pub fn bind_lookup<'env>(&self, env: &'env Env) -> Result<Bound<'env>> {
        let index = Rc::clone(&self.inner);
        bind(env, "lookup", move |call| {
            let (keys, run, at, answer): (&[u8], bool, f64, &mut [f64]) = call.args()?;
            guard(|| {
                let rule = if run { Rule::Run } else { Rule::Deepest };
                let found = index.borrow().lookup(Key::list(keys)?, rule, whole(at));
                answer.copy_from_slice(&[number(found.depth), found.ttl_seconds.into(), number(found.stored_depth)]);
                Ok(())
            })?
            .into_unknown(call.env)
        })
    }

    /// A number stands for a list of one, which would cost more to read.
    #[napi(
        ts_return_type = "(model: string, tenant: string, keys: Uint8Array, ttlSeconds: number | readonly number[], \
        tokens: number | readonly number[], at: number, capacityTokens: number | undefined) => void"
    )]
    pub fn bind_commit<'env>(&self, env: &'env Env) -> Result<Bound<'env>> {
        let index = Rc::clone(&self.inner);
        bind(env, "commit", move |call| {
            let (model, tenant, keys, ttl_seconds, tokens, at, capacity): (
                String,
                String,
                &[u8],
                _,
                _,
                f64,
                Option<f64>,
            ) = call.args()?;
            guard(|| {
                index.borrow_mut().commit(&Commit {
                    model: &model,
                    tenant: &tenant,
                    keys: Key::list(keys)?,
                    ttl_seconds: as_list(&ttl_seconds),
                    tokens: as_list(&tokens),
                    at: whole(at),
                    capacity_tokens: capacity.map(whole),
                });
                Ok(())
            })?
            .into_unknown(call.env)
        })
    }

    #[napi]
    pub fn remove(&self, keys: &[u8]) -> Result<()> {
        guard(|| Key::list(keys).map(|keys| self.inner.borrow_mut().remove_keys(keys)))
    }

    #[napi]
    pub fn clear(&self, model: Option<String>, tenant: Option<String>) -> Result<()> {
        guard(|| {
            self.inner.borrow_mut().clear(model.as_deref(), tenant.as_deref());
            Ok(())
        })
    }

    #[napi]
    pub fn stats(&self) -> IndexStats {
        let index = self.inner.borrow();
        IndexStats { entries: number(index.entries()), bytes: number(index.bytes()) }
    }
}

fn as_list(numbers: &Either<u32, Vec<u32>>) -> &[u32] {
    match numbers {
        Either::A(one) => std::slice::from_ref(one),
        Either::B(list) => list,
    }
}
