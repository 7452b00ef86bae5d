#![expect(clippy::too_many_arguments, reason = "reading an object's properties would cost more than the call")]

use std::sync::Arc;

use cachemeter_core::plan::{self as core, Descriptor, Draft, Plan, RecordBuffer, Root};
use cachemeter_core::{Error, template, tokenizer};
use napi::bindgen_prelude::{Array, AsyncTask, Either, Env, Result, Task, Uint32Array, Uint32ArraySlice};
use napi_derive::napi;

use crate::guard::guard;
use crate::template::ChatTemplate;
use crate::tokenizer::Tokenizer;
use crate::{number, size, strings};

#[napi]
pub struct Planner {
    inner: Arc<core::Planner>,
    buffer: RecordBuffer,
}

#[napi]
#[expect(clippy::needless_pass_by_value, reason = "napi hands over arguments by value")]
impl Planner {
    #[napi(constructor)]
    pub fn new(secret: String, max_bytes: f64, max_threads: u32) -> Self {
        Self {
            inner: core::Planner::new(&secret, size(max_bytes), max_threads as usize),
            buffer: RecordBuffer::default(),
        }
    }

    /// Gives the plan's words if they take under a millisecond, and else the work that is left. The texts are those of
    /// the parts after the ones taken from an earlier plan.
    #[napi(ts_return_type = "Uint32Array | PendingPlan")]
    pub fn plan<'env>(
        &mut self,
        env: &'env Env,
        tokenizer: &Tokenizer,
        space: String,
        tenant: String,
        block_tokens: u32,
        #[napi(ts_arg_type = "readonly string[]")] texts: Array,
        descriptors: &[u32],
        earlier_plan: &[u32],
        earlier_parts: u32,
        earlier_blocks: u32,
    ) -> Result<Either<Uint32ArraySlice<'env>, PendingPlan>> {
        let root =
            Root { tokenizer: &tokenizer.inner, space: &space, tenant: &tenant, block_tokens: block_tokens as usize };
        let mut fields = (0..texts.len()).zip(descriptors.iter().copied().map(Descriptor));
        let draft = guard(|| {
            let start = Plan::start_of(earlier_plan, earlier_parts as usize, earlier_blocks as usize)?;
            self.inner.draft(&root, start, &mut self.buffer, |buffer| {
                for (index, descriptor) in fields.by_ref() {
                    strings::read_field(*env, &texts, index, descriptor, buffer)?;
                    if descriptor.ends_part() {
                        return Ok(true);
                    }
                }
                Ok(false)
            })
        })?;
        if draft.milliseconds() > 0 {
            return Ok(Either::B(PendingPlan { draft: Some(draft) }));
        }
        Ok(Either::A(Uint32ArraySlice::copy_from(env, guard(|| draft.plan())?.to_words())?))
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
