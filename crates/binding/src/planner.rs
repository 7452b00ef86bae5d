use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use cachemeter_core::plan::{self as core, Descriptor, Draft, Plan, RecordBuffer, Root};
use cachemeter_core::{Error, template, tokenizer};
use napi::bindgen_prelude::{Array, AsyncTask, Env, Result, Task, ToNapiValue, Uint32Array, Uint32ArraySlice};
use napi_derive::napi;

use crate::bound::{Bound, bind};
use crate::guard::guard;
use crate::template::ChatTemplate;
use crate::tokenizer::Tokenizer;
use crate::{number, size, strings};

type PlanArguments<'a> = (String, String, u32, Array<'a>, &'a [u32], &'a [u32], u32);

#[napi]
pub struct Planner {
    inner: Arc<core::Planner>,
    buffer: Rc<RefCell<RecordBuffer>>,
}

#[napi]
#[expect(clippy::needless_pass_by_value, reason = "napi hands over arguments by value")]
impl Planner {
    #[napi(constructor)]
    pub fn new(secret: String, max_bytes: f64, max_threads: u32) -> Self {
        Self { inner: core::Planner::new(&secret, size(max_bytes), max_threads as usize), buffer: Rc::default() }
    }

    /// The function gives the plan's words if they take under a millisecond, and else the work that is left. The texts
    /// are those of the parts after the ones taken from an earlier plan. Undefined asks for the texts of those too.
    #[napi(ts_return_type = "(space: string, tenant: string, blockTokens: number, texts: readonly string[], \
        descriptors: Uint32Array, earlierPlan: Uint32Array, earlierParts: number) => Uint32Array | PendingPlan | undefined")]
    pub fn bind_plan<'env>(&self, env: &'env Env, tokenizer: &Tokenizer) -> Result<Bound<'env>> {
        let (planner, buffer) = (Arc::clone(&self.inner), Rc::clone(&self.buffer));
        let tokenizer = Arc::clone(&tokenizer.inner);
        bind(env, "plan", move |call| {
            let env = &*call.env;
            let (space, tenant, block_tokens, texts, descriptors, earlier, earlier_parts): PlanArguments =
                call.args()?;
            let root =
                Root { tokenizer: &tokenizer, space: &space, tenant: &tenant, block_tokens: block_tokens as usize };
            let mut fields = (0..texts.len()).zip(descriptors.iter().copied().map(Descriptor));
            let draft = guard(|| {
                let start = Plan::start_of(earlier, earlier_parts as usize, root.block_tokens)?;
                planner.draft(&root, start, &mut buffer.borrow_mut(), |buffer| {
                    for (index, descriptor) in fields.by_ref() {
                        strings::read_field(*env, &texts, index, descriptor, buffer)?;
                        if descriptor.ends_part() {
                            return Ok(true);
                        }
                    }
                    Ok(false)
                })
            })?;
            match draft {
                Some(draft) if draft.is_quick() => {
                    Uint32ArraySlice::copy_from(env, guard(|| draft.plan())?.to_words())?.into_unknown(env)
                }
                Some(_) => PendingPlan { draft }.into_unknown(env),
                None => ().into_unknown(env),
            }
        })
    }

    /// Renders the template with the context's JSON, and counts the tokens.
    #[napi]
    pub fn count_sync(
        &self,
        tokenizer: &Tokenizer,
        template: &ChatTemplate,
        tenant: String,
        context: String,
    ) -> Result<f64> {
        self.counting(tokenizer, template, tenant, context).compute()
    }

    /// `countSync` on the thread pool.
    #[napi(ts_return_type = "Promise<number>")]
    pub fn count(
        &self,
        tokenizer: &Tokenizer,
        template: &ChatTemplate,
        tenant: String,
        context: String,
    ) -> AsyncTask<Count> {
        AsyncTask::new(self.counting(tokenizer, template, tenant, context))
    }

    #[napi]
    pub fn forget(&self, tenant: Option<String>) -> Result<()> {
        guard(|| {
            self.inner.forget(tenant.as_deref());
            Ok(())
        })
    }

    #[napi]
    pub fn bytes(&self) -> f64 {
        number(self.inner.bytes())
    }

    fn counting(&self, tokenizer: &Tokenizer, template: &ChatTemplate, tenant: String, context: String) -> Count {
        let (tokenizer, template) = (Arc::clone(&tokenizer.inner), Arc::clone(&template.inner));
        Count { planner: Arc::clone(&self.inner), tokenizer, template, tenant, context }
    }
}

/// A prompt with too much unseen text for the event loop.
#[napi]
pub struct PendingPlan {
    draft: Option<Draft>,
}

#[napi]
impl PendingPlan {
    #[napi(ts_return_type = "Promise<Uint32Array>")]
    pub fn finish(&mut self) -> AsyncTask<Finish> {
        AsyncTask::new(Finish(self.draft.take()))
    }
}

pub struct Finish(Option<Draft>);

impl Task for Finish {
    type Output = Vec<u32>;
    type JsValue = Uint32Array;

    fn compute(&mut self) -> Result<Vec<u32>> {
        guard(|| Ok(self.0.take().ok_or(Error::InvalidArgument("the plan was finished before"))?.plan()?.to_words()))
    }

    fn resolve(&mut self, _: Env, words: Vec<u32>) -> Result<Uint32Array> {
        Ok(Uint32Array::new(words))
    }
}

pub struct Count {
    planner: Arc<core::Planner>,
    tokenizer: Arc<tokenizer::Tokenizer>,
    template: Arc<template::ChatTemplate>,
    tenant: String,
    context: String,
}

impl Task for Count {
    type Output = f64;
    type JsValue = f64;

    fn compute(&mut self) -> Result<f64> {
        guard(|| self.planner.count(&self.tokenizer, &self.tenant, &self.template.render(&self.context)?)).map(number)
    }

    fn resolve(&mut self, _: Env, count: f64) -> Result<f64> {
        Ok(count)
    }
}
