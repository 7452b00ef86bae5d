//! From a prompt's parts to their positions and keys, doing work only for what is new.
//!
//! A [`Draft`] first recognises the parts that are known, which takes a comparison each. [`Draft::plan`] then tokenizes
//! and hashes the rest, on any thread. A follow-up turn can go on from the plan of the turn before, and then needs
//! none of the history's text.

mod blocks;
mod draft;
mod encode;
mod measured;
mod parallel;
mod part;
mod record;
mod reuse;
mod runs;
mod store;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use parking_lot::Mutex;

use crate::Key;
use crate::Result;
use crate::tokenizer::Tokenizer;
pub use draft::Draft;
pub use measured::{MeasuredPart, Plan};
use part::Owner;
pub use record::{Descriptor, RecordBuffer};
use store::TextStore;

/// Changes whenever the same prompt would get other tokens or keys, so that no shared store gives a false hit.
const KEY_FORMAT: &str = "cachemeter keys 1";

/// What a prompt's keys are rooted in, beside the secret and the key format.
pub struct Root<'a> {
    pub tokenizer: &'a Arc<Tokenizer>,
    /// The model and its policy.
    pub space: &'a str,
    pub tenant: &'a str,
    /// Zero for no blocks.
    pub block_tokens: usize,
}

pub struct Planner {
    secret: [u8; 32],
    max_threads: usize,
    store: Mutex<TextStore>,
}

impl Planner {
    pub fn new(secret: &str, max_bytes: usize, max_threads: usize) -> Arc<Self> {
        let secret = blake3::derive_key(KEY_FORMAT, secret.as_bytes());
        Arc::new(Self { secret, max_threads, store: Mutex::new(TextStore::new(max_bytes)) })
    }

    /// Reads a prompt: `next_part` fills the buffer with each part in turn, and says false when there is none left.
    ///
    /// The parts follow those of `start`, which an earlier plan with the same root began with. `None`, which an empty
    /// `start` never gives, says that too little of it is still held to go on from it.
    pub fn draft(
        self: &Arc<Self>,
        root: &Root,
        start: Plan,
        buffer: &mut RecordBuffer,
        next_part: impl FnMut(&mut RecordBuffer) -> Result<bool>,
    ) -> Result<Option<Draft>> {
        let fingerprint = root.tokenizer.fingerprint();
        let size = (root.block_tokens as u64).to_le_bytes();
        let owner = Owner { tenant: self.tenant_key(root.tenant), tokenizer: blake3::Hash::from(fingerprint).into() };
        let key = Key::of_fields(&self.secret, &[&fingerprint, &size, root.space.as_bytes(), &owner.tenant.0]);
        let mut draft = Draft::new(Arc::clone(self), root, owner, key);
        if !draft.follow(start) {
            return Ok(None);
        }
        let read = draft.read(buffer, next_part);
        buffer.trim();
        read.map(|()| Some(draft))
    }

    /// The number of tokens in a rendered template. Its pieces between special tokens go through the store.
    pub fn count(self: &Arc<Self>, tokenizer: &Arc<Tokenizer>, tenant: &str, rendered: &str) -> Result<usize> {
        let mut ends = tokenizer.special_cuts(rendered).into_iter().chain([rendered.len()]);
        let mut start = 0;
        let root = Root { tokenizer, space: "", tenant, block_tokens: 0 };
        let draft = self.draft(&root, Plan::default(), &mut RecordBuffer::default(), |buffer| {
            let Some(end) = ends.next() else { return Ok(false) };
            buffer.push_field(Descriptor::RENDERED, &rendered[std::mem::replace(&mut start, end)..end])?;
            Ok(true)
        })?;
        Ok(draft.map(Draft::plan).transpose()?.map_or(0, |plan| plan.tokens()))
    }

    /// Drops a tenant's tokenized text, or everyone's.
    pub fn forget(&self, tenant: Option<&str>) {
        self.store.lock().forget(tenant.map(|tenant| self.tenant_key(tenant)));
    }

    pub fn bytes(&self) -> usize {
        self.store.lock().bytes()
    }

    fn tenant_key(&self, tenant: &str) -> Key {
        blake3::keyed_hash(&self.secret, tenant.as_bytes()).into()
    }
}
