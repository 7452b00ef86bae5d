use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use cachemeter_core::Error;
use cachemeter_core::plan::{self as core, Descriptor, Draft, Extent, Plan, RecordBuffer, RenderJob, Rendering};
use cachemeter_core::template::Effort;
use napi::bindgen_prelude::{Array, AsyncTask, Env, Result, Task, ToNapiValue, Uint32Array, Uint32ArraySlice, Unknown};
use napi_derive::napi;

use crate::bound::{Bound, bind};
use crate::bytes::{Bytes, owned};
use crate::guard::guard;
use crate::template::ChatTemplate;
use crate::tokenizer::Tokenizer;
use crate::{milliseconds, number, size, strings};

type PlanArguments<'a> = (String, String, u32, Array<'a>, &'a [u32], &'a [u32], u32, u32, u32);
type RenderArguments<'a> = (String, String, u32, f64, u32, Bytes<'a>, Bytes<'a>, &'a [u32], Option<String>, &'a [u32]);

/// Buffers that every call on the event loop uses again.
#[derive(Default)]
struct Scratch {
    record: RecordBuffer,
    words: Vec<u32>,
}

impl Scratch {
    const MAX_KEPT_WORDS: usize = 1 << 18;

    fn answer<'env>(&mut self, env: &'env Env, write: impl FnOnce(&mut Vec<u32>)) -> Result<Unknown<'env>> {
        self.words.clear();
        write(&mut self.words);
        let words = Uint32ArraySlice::copy_from(env, &self.words)?.into_unknown(env);
        self.words.clear();
        self.words.shrink_to(Self::MAX_KEPT_WORDS);
        words
    }
}

#[napi]
pub struct Planner {
    inner: Arc<core::Planner>,
    scratch: Rc<RefCell<Scratch>>,
}

#[napi]
#[expect(clippy::needless_pass_by_value, reason = "napi hands over arguments by value")]
impl Planner {
    #[napi(constructor)]
    pub fn new(secret: String, max_bytes: f64, max_threads: u32) -> Self {
        Self { inner: core::Planner::new(&secret, size(max_bytes), max_threads as usize), scratch: Rc::default() }
    }

    /// The function gives the plan's words if they take under a millisecond, and else the work that is left. The texts
    /// are those of the parts after the ones taken from an earlier plan. Undefined asks for the texts of those too.
    #[napi(ts_return_type = "(space: string, tenant: string, blockTokens: number, texts: readonly string[], \
        descriptors: Uint32Array, earlierPlan: Uint32Array, earlierParts: number, repeatedParts: number, \
        keepFrom: number) => Uint32Array | PendingWords | undefined")]
    pub fn bind_plan<'env>(&self, env: &'env Env, tokenizer: &Tokenizer) -> Result<Bound<'env>> {
        let (planner, scratch) = (Arc::clone(&self.inner), Rc::clone(&self.scratch));
        let tokenizer = Arc::clone(&tokenizer.inner);
        bind(env, "plan", move |call| {
            let (env, scratch) = (&*call.env, &mut *scratch.borrow_mut());
            let (space, tenant, block_tokens, texts, descriptors, earlier, parts, repeated, keep_from): PlanArguments =
                call.args()?;
            let (block_tokens, keep_from) = (block_tokens as usize, keep_from as usize);
            let draft = guard(|| {
                let Some(start) = Plan::start_of(earlier, parts as usize, repeated as usize, block_tokens)? else {
                    return Ok(None);
                };
                let mut draft = Draft::new(&planner, planner.root(&tokenizer, &space, &tenant, block_tokens), start);
                scratch.record.clear();
                add_fields(*env, &mut draft, &mut scratch.record, &texts, descriptors)?;
                Ok(Some(draft))
            });
            scratch.record.trim();
            match draft? {
                Some(draft) if draft.is_quick() => {
                    let plan = guard(|| draft.plan(keep_from))?;
                    scratch.answer(env, |words| plan.write(words))
                }
                Some(draft) => PendingWords::planning(draft, keep_from).into_unknown(env),
                None => ().into_unknown(env),
            }
        })
    }

    /// For a prompt that is too long to hand over in one call. The arguments are those of `bindPlan`'s function.
    #[napi]
    pub fn open_draft(
        &self,
        tokenizer: &Tokenizer,
        space: String,
        tenant: String,
        block_tokens: u32,
        earlier_plan: &[u32],
        earlier_parts: u32,
    ) -> Result<Option<OpenDraft>> {
        guard(|| {
            let root = self.inner.root(&tokenizer.inner, &space, &tenant, block_tokens as usize);
            let start = Plan::start_of(earlier_plan, earlier_parts as usize, 0, block_tokens as usize)?;
            Ok(start
                .map(|start| OpenDraft { open: Some((Draft::new(&self.inner, root, start), RecordBuffer::default())) }))
        })
    }

    /// The function gives a rendering's words, as `bindPlan`'s does a plan's. With an earlier rendering, `other` is that
    /// one's window, and no words say that the two do not join. With a setting, it is the request without its tools.
    #[napi(ts_return_type = "(space: string, tenant: string, blockTokens: number, now: number, openBytes: number, \
        request: Uint8Array | LongBytes, other: Uint8Array | LongBytes, earlier: Uint32Array, \
        setting: string | undefined, parts: Uint32Array) => Uint32Array | PendingWords")]
    pub fn bind_render<'env>(
        &self,
        env: &'env Env,
        tokenizer: &Tokenizer,
        template: &ChatTemplate,
    ) -> Result<Bound<'env>> {
        let (planner, scratch) = (Arc::clone(&self.inner), Rc::clone(&self.scratch));
        let (tokenizer, template) = (Arc::clone(&tokenizer.inner), Arc::clone(&template.inner));
        bind(env, "render", move |call| {
            let (space, tenant, block_tokens, now, open_bytes, request, other, earlier, setting, parts): RenderArguments =
                call.args()?;
            let extent = match setting {
                _ if !earlier.is_empty() => {
                    Extent::Window { earlier: guard(|| Rendering::read(earlier))?, earlier_request: owned(other) }
                }
                Some(setting) => Extent::Salted { setting, without: owned(other) },
                None => Extent::Whole,
            };
            let mut job = RenderJob {
                planner: Arc::clone(&planner),
                root: planner.root(&tokenizer, &space, &tenant, block_tokens as usize),
                template: Arc::clone(&template),
                request: owned(request),
                extent,
                parts: bytemuck::pod_collect_to_vec(parts),
                now: milliseconds(now),
                open_bytes: open_bytes as usize,
            };
            let write = |rendering: Option<Rendering>, words: &mut Vec<u32>| {
                rendering.inspect(|rendering| rendering.write(words));
            };
            let tried = guard(|| match job.is_short().then(|| job.run(Effort::Brief)) {
                None | Some(Err(Error::OutOfFuel)) => Ok(None),
                Some(done) => done.map(Some),
            })?;
            match tried {
                Some(rendering) => scratch.borrow_mut().answer(call.env, |words| write(rendering, words)),
                None => PendingWords::of(move |words| job.run(Effort::Full).map(|done| write(done, words)))
                    .into_unknown(call.env),
            }
        })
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
}

fn add_fields(
    env: Env,
    draft: &mut Draft,
    record: &mut RecordBuffer,
    texts: &Array,
    descriptors: &[u32],
) -> cachemeter_core::Result<()> {
    for (index, descriptor) in (0..texts.len()).zip(descriptors.iter().copied().map(Descriptor)) {
        strings::read_field(env, texts, index, descriptor, record)?;
        if descriptor.ends_part() {
            draft.add(record);
        }
    }
    Ok(())
}

const CLOSED: Error = Error::InvalidArgument("the draft was closed before");

#[napi]
pub struct OpenDraft {
    open: Option<(Draft, RecordBuffer)>,
}

#[napi]
impl OpenDraft {
    #[napi(ts_args_type = "texts: readonly string[], descriptors: Uint32Array")]
    pub fn add(&mut self, env: Env, texts: Array, descriptors: &[u32]) -> Result<()> {
        guard(|| {
            let (draft, record) = self.open.as_mut().ok_or(CLOSED)?;
            add_fields(env, draft, record, &texts, descriptors)
        })
    }

    #[napi]
    pub fn close(&mut self, keep_from: u32) -> Result<PendingWords> {
        guard(|| Ok(PendingWords::planning(self.open.take().ok_or(CLOSED)?.0, keep_from as usize)))
    }
}

type Job = Box<dyn FnOnce(&mut Vec<u32>) -> cachemeter_core::Result<()> + Send>;

/// Work that is too long for the event loop.
#[napi]
pub struct PendingWords {
    job: Option<Job>,
}

#[napi]
impl PendingWords {
    fn of(job: impl FnOnce(&mut Vec<u32>) -> cachemeter_core::Result<()> + Send + 'static) -> Self {
        Self { job: Some(Box::new(job)) }
    }

    fn planning(draft: Draft, keep_from: usize) -> Self {
        Self::of(move |words| draft.plan(keep_from).map(|plan| plan.write(words)))
    }

    #[napi(ts_return_type = "Promise<Uint32Array>")]
    pub fn finish(&mut self) -> AsyncTask<Finish> {
        AsyncTask::new(Finish(self.job.take()))
    }
}

pub struct Finish(Option<Job>);

impl Task for Finish {
    type Output = Vec<u32>;
    type JsValue = Uint32Array;

    fn compute(&mut self) -> Result<Vec<u32>> {
        let mut words = Vec::new();
        guard(|| self.0.take().ok_or(Error::InvalidArgument("the work was finished before"))?(&mut words))?;
        words.shrink_to_fit();
        Ok(words)
    }

    fn resolve(&mut self, _: Env, words: Vec<u32>) -> Result<Uint32Array> {
        Ok(Uint32Array::new(words))
    }
}
