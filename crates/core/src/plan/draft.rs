use std::ops::Range;
use std::sync::Arc;

use super::encode::{Encoder, STRETCH_UNITS, Unseen};
use super::part::{Owner, Part};
use super::record::{self, RecordBuffer};
use super::store::{Link, TextStore};
use super::{Plan, Planner, Root, blocks};
use crate::tokenizer::Tokenizer;
use crate::{Error, Key, Result};

/// Twice what the largest body can spell. Only the weights of media reach it.
const MAX_TOKENS: usize = 1 << 26;
/// Roughly what hashing gets through in a millisecond, on a slow core.
const TOKENS_HASHED_PER_MILLISECOND: usize = 100_000;
const KEYS_MADE_PER_MILLISECOND: usize = 2000;
/// Starting a thread takes some tens of microseconds; below this much work it does not pay.
const MILLISECONDS_PER_THREAD: usize = 2;

enum Slot {
    /// It followed the same prefix last time, so its keys are known. The range is in `Draft::linked_blocks`.
    Linked {
        part: Arc<Part>,
        prefix: Key,
        blocks: Range<usize>,
    },
    Known(Arc<Part>),
    /// The next of `Draft::unseen`.
    Unseen,
}

/// A prompt whose known parts have been recognised.
pub struct Draft {
    planner: Arc<Planner>,
    tokenizer: Arc<Tokenizer>,
    owner: Owner,
    root: Key,
    block_tokens: usize,
    /// What is known before the first slot.
    start: Plan,
    slots: Vec<Slot>,
    linked_blocks: Vec<Key>,
    unseen: Vec<Unseen>,
    unseen_units: usize,
    unhashed_tokens: usize,
    unlinked_parts: usize,
}

impl Draft {
    pub(super) fn new(planner: Arc<Planner>, root: &Root, owner: Owner, root_key: Key, start: Plan) -> Self {
        Self {
            planner,
            tokenizer: Arc::clone(root.tokenizer),
            owner,
            root: root_key,
            block_tokens: root.block_tokens,
            start,
            slots: Vec::with_capacity(16),
            linked_blocks: Vec::new(),
            unseen: Vec::new(),
            unseen_units: 0,
            unhashed_tokens: 0,
            unlinked_parts: 0,
        }
    }

    pub(super) fn read(
        &mut self,
        buffer: &mut RecordBuffer,
        mut next_part: impl FnMut(&mut RecordBuffer) -> Result<bool>,
    ) -> Result<()> {
        // Unknown from the first unseen part on.
        let mut prefix = Some(*self.start.prefixes.last().unwrap_or(&self.root));
        let planner = Arc::clone(&self.planner);
        loop {
            buffer.clear();
            if !next_part(buffer)? {
                return Ok(());
            }
            // Locked part by part, so that a long job on another thread never holds up the event loop.
            prefix = self.recognise(&mut planner.store.lock(), prefix, buffer);
        }
    }

    fn recognise(&mut self, store: &mut TextStore, prefix: Option<Key>, buffer: &mut RecordBuffer) -> Option<Key> {
        let record = buffer.record();
        if let Some((part, link)) = prefix.and_then(|prefix| store.follow(prefix, &self.owner, record)) {
            let first = self.linked_blocks.len();
            self.linked_blocks.extend(&link.blocks);
            let blocks = first..self.linked_blocks.len();
            self.slots.push(Slot::Linked { part: Arc::clone(part), prefix: link.next, blocks });
            return Some(link.next);
        }

        self.unlinked_parts += 1;
        let hash = store.hash(&self.owner, record);
        if let Some(part) = store.find(hash, &self.owner, record) {
            let next = prefix.map(|prefix| self.chain(prefix, &part));
            self.unhashed_tokens += part.len();
            self.slots.push(Slot::Known(part));
            return next;
        }

        let (descriptor, field) = record::fields(record).last()?;
        let similar = (field.len() > STRETCH_UNITS).then(|| store.find_similar(&self.owner, field)).flatten();
        self.unseen_units += record.len();
        self.unhashed_tokens += record.len() / 3 + descriptor.weight() as usize;
        self.unseen.push(Unseen { hash, record: buffer.take(), similar });
        self.slots.push(Slot::Unseen);
        None
    }

    /// About how long [`Self::plan`] will take on one thread, rounded down.
    pub fn milliseconds(&self) -> usize {
        let new_blocks = self.blocks_before(self.unhashed_tokens);
        self.unseen_units / self.tokenizer.bytes_per_millisecond().max(1)
            + self.unhashed_tokens / TOKENS_HASHED_PER_MILLISECOND
            + (self.unlinked_parts + new_blocks) / KEYS_MADE_PER_MILLISECOND
    }

    /// Tokenizes and hashes what was not recognised.
    #[expect(clippy::missing_panics_doc, reason = "only on a broken invariant")]
    pub fn plan(mut self) -> Result<Plan> {
        let mut encoded = self.encode_unseen()?.into_iter();
        let mut parts = Vec::with_capacity(self.slots.len());
        let mut plan = std::mem::take(&mut self.start);
        let mut prefix = *plan.prefixes.last().unwrap_or(&self.root);
        let mut end = plan.ends.last().map_or(0, |&end| end as usize);

        for slot in std::mem::take(&mut self.slots) {
            let (part, linked) = match slot {
                Slot::Linked { part, prefix, blocks } => (part, Some((prefix, blocks))),
                Slot::Known(part) => (part, None),
                Slot::Unseen => (encoded.next().expect("each unseen part was encoded"), None),
            };
            let first_block = self.blocks_before(end);
            end += part.len();
            plan.ends
                .push(u32::try_from(end).ok().filter(|_| end <= MAX_TOKENS).ok_or(Error::TooManyTokens(MAX_TOKENS))?);
            plan.content_hashes.push(part.content_hash());
            plan.digests.push(part.digest);
            parts.push(part);
            prefix = match linked {
                Some((next, blocks)) => {
                    let held = plan.blocks.len() - first_block;
                    plan.blocks.extend(self.linked_blocks[blocks].iter().skip(held));
                    next
                }
                None => self.link_last(prefix, &parts, &mut plan, first_block..self.blocks_before(end)),
            };
            plan.prefixes.push(prefix);
        }
        Ok(plan)
    }

    fn encode_unseen(&mut self) -> Result<Vec<Arc<Part>>> {
        if self.unseen.is_empty() {
            return Ok(Vec::new());
        }
        let threads = (self.milliseconds() / MILLISECONDS_PER_THREAD).clamp(1, self.planner.max_threads.max(1));
        let encoder = Encoder { tokenizer: &self.tokenizer, secret: &self.planner.secret, owner: self.owner, threads };
        let parts: Vec<_> = encoder.encode(std::mem::take(&mut self.unseen))?.into_iter().map(Arc::new).collect();
        for part in &parts {
            self.planner.store.lock().add_part(Arc::clone(part));
        }
        Ok(parts)
    }

    /// Makes the keys that the last of `parts` completes, and keeps them for the next turn.
    fn link_last(&self, prefix: Key, parts: &[Arc<Part>], plan: &mut Plan, completed: Range<usize>) -> Key {
        let part = &parts[parts.len() - 1];
        if self.block_tokens > 0 {
            let ends = &plan.ends[plan.ends.len() - parts.len()..];
            blocks::extend(&mut plan.blocks, &self.planner.secret, self.root, self.block_tokens, parts, ends);
        }
        let next = self.chain(prefix, part);
        let link = Link { part_hash: part.hash, part_digest: part.digest, next, blocks: plan.blocks[completed].into() };
        self.planner.store.lock().add_link(prefix, link);
        next
    }

    fn blocks_before(&self, position: usize) -> usize {
        position.checked_div(self.block_tokens).unwrap_or(0)
    }

    /// The extra byte keeps it apart from any block's key, whose input is a whole number of tokens.
    fn chain(&self, prefix: Key, part: &Part) -> Key {
        let mut input = [0; 2 * Key::BYTES + 1];
        input[..Key::BYTES].copy_from_slice(&prefix.0);
        input[Key::BYTES..2 * Key::BYTES].copy_from_slice(&part.digest.0);
        blake3::keyed_hash(&self.planner.secret, &input).into()
    }
}
