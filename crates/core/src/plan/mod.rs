//! From a prompt to its positions and keys, doing work only for what is new.
//!
//! A [`Draft`] first recognises the parts that are known, which takes a comparison each. [`Draft::plan`] then tokenizes
//! and hashes the rest, on any thread. A follow-up turn can go on from the plan of the turn before, and then needs
//! none of the history's text. A [`RenderJob`] does the same for the text that a chat template makes.

mod blocks;
mod draft;
mod encode;
mod measured;
mod parallel;
mod part;
mod quoted;
mod record;
mod rendered;
mod reuse;
mod runs;
mod store;
#[cfg(test)]
mod tests;
mod words;

use std::sync::Arc;

use parking_lot::Mutex;

use crate::Key;
use crate::tokenizer::Tokenizer;
pub use draft::Draft;
pub use measured::{MeasuredPart, Plan};
use part::Owner;
pub use record::{Descriptor, RecordBuffer};
pub use rendered::{Extent, RenderJob, Rendering};
use store::TextStore;

/// Changes whenever the same prompt would get other tokens or keys, so that no shared store gives a false hit.
const KEY_FORMAT: &str = "cachemeter keys 2";

/// What a prompt's keys are rooted in.
#[derive(Clone)]
pub struct Root {
    tokenizer: Arc<Tokenizer>,
    owner: Owner,
    key: Key,
    /// Zero for no blocks.
    block_tokens: usize,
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

    /// `space` names the model and its policy.
    pub fn root(&self, tokenizer: &Arc<Tokenizer>, space: &str, tenant: &str, block_tokens: usize) -> Root {
        let fingerprint = tokenizer.fingerprint();
        let size = (block_tokens as u64).to_le_bytes();
        let owner = Owner { tenant: self.tenant_key(tenant), tokenizer: blake3::Hash::from(fingerprint).into() };
        let key = Key::of_fields(&self.secret, &[&fingerprint, &size, space.as_bytes(), &owner.tenant.0]);
        Root { tokenizer: Arc::clone(tokenizer), owner, key, block_tokens }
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

    /// The extra byte keeps it apart from any block's key, whose input is a whole number of words.
    fn chain(&self, prefix: Key, digest: Key) -> Key {
        let mut input = [0; 2 * Key::BYTES + 1];
        input[..Key::BYTES].copy_from_slice(&prefix.0);
        input[Key::BYTES..2 * Key::BYTES].copy_from_slice(&digest.0);
        blake3::keyed_hash(&self.secret, &input).into()
    }
}
