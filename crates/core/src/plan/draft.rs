use std::ops::Range;
use std::sync::Arc;

use super::blocks::Blocks;
use super::encode::{EncodeNext, Encoded, Encoder};
use super::part::{Owner, Part};
use super::record::{self, RecordBuffer};
use super::runs::{STRETCH_UNITS, Unseen};
use super::store::{Link, TextStore};
use super::{MeasuredPart, Plan, Planner, Root};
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
    /// The last parts of `start`, from the one in which its open block begins.
    open_parts: Vec<Arc<Part>>,
    slots: Vec<Slot>,
    linked_blocks: Vec<Key>,
    unseen: Vec<Unseen>,
    unseen_units: usize,
    unhashed_tokens: usize,
    unlinked_parts: usize,
}

impl Draft {
    pub(super) fn new(planner: Arc<Planner>, root: &Root, owner: Owner, root_key: Key) -> Self {
        Self {
            planner,
            tokenizer: Arc::clone(root.tokenizer),
            owner,
            root: root_key,
            block_tokens: root.block_tokens,
            start: Plan::default(),
            open_parts: Vec::new(),
            slots: Vec::new(),
            linked_blocks: Vec::new(),
            unseen: Vec::new(),
            unseen_units: 0,
            unhashed_tokens: 0,
            unlinked_parts: 0,
        }
    }

    /// Goes on from the start of an earlier plan with the same root. It does nothing, and says false, if the store has
    /// dropped a part whose tokens the next block needs.
    pub(super) fn follow(&mut self, start: Plan) -> bool {
        let filled = if self.block_tokens == 0 { usize::MAX } else { start.blocks.len() * self.block_tokens };
        let open = start.parts.iter().rev().take_while(|part| part.end as usize >= filled);
        let mut store = self.planner.store.lock();
        let Some(mut parts) = open.map(|part| store.find_measured(&self.owner, part)).collect::<Option<Vec<_>>>()
        else {
            return false;
        };
        parts.reverse();
        (self.start, self.open_parts) = (start, parts);
        true
    }

    pub(super) fn read(
        &mut self,
        buffer: &mut RecordBuffer,
        mut next_part: impl FnMut(&mut RecordBuffer) -> Result<bool>,
    ) -> Result<()> {
        // Unknown from the first unseen part on.
        let mut prefix = Some(self.start.parts.last().map_or(self.root, |part| part.prefix));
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
            let next = prefix.map(|prefix| self.chain(prefix, part.digest));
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

    /// Whether [`Self::plan`] may run on an event loop.
    pub fn is_quick(&self) -> bool {
        self.milliseconds() == 0 && self.unseen_units <= self.tokenizer.inline_units()
    }

    /// About how long [`Self::plan`] will take on one thread, rounded down.
    fn milliseconds(&self) -> usize {
        let new_blocks = self.blocks_before(self.unhashed_tokens);
        self.unseen_units / self.tokenizer.bytes_per_millisecond().max(1)
            + self.unhashed_tokens / TOKENS_HASHED_PER_MILLISECOND
            + (self.unlinked_parts + new_blocks) / KEYS_MADE_PER_MILLISECOND
    }

    /// Tokenizes and hashes what was not recognised.
    pub fn plan(mut self) -> Result<Plan> {
        let (start, unseen) = (std::mem::take(&mut self.start), std::mem::take(&mut self.unseen));
        let threads = (self.milliseconds() / MILLISECONDS_PER_THREAD).clamp(1, self.planner.max_threads.max(1));
        let encoder = Encoder { tokenizer: &self.tokenizer, secret: &self.planner.secret, owner: self.owner, threads };
        let (plan, new_parts) = encoder.encode(&unseen, |encode_next| self.measure(start, &unseen, encode_next))?;
        for (encoded, unseen) in new_parts.into_iter().zip(unseen) {
            let part = Arc::new(encoded.into_part(self.owner, unseen));
            self.planner.store.lock().add_part(part);
        }
        Ok(plan)
    }

    /// Adds each slot to the plan, and keeps the keys that it completes for the next turn.
    fn measure(&self, start: Plan, unseen: &[Unseen], encode_next: &mut EncodeNext) -> Result<(Plan, Vec<Encoded>)> {
        let mut end = start.tokens();
        let Plan { mut parts, blocks } = start;
        let mut prefix = parts.last().map_or(self.root, |part| part.prefix);
        let open_from = end - self.open_parts.iter().map(|part| part.len()).sum::<usize>();
        let mut blocks = Blocks::new(&self.planner.secret, self.block_tokens, self.root, blocks, open_from);
        self.open_parts.iter().for_each(|part| blocks.add_part(part));
        let mut encoded = Vec::with_capacity(unseen.len());
        parts.reserve_exact(self.slots.len());

        for slot in &self.slots {
            let first_block = blocks.keys().len();
            if let Slot::Linked { blocks: known, .. } = slot {
                blocks.adopt(&self.linked_blocks[known.clone()]);
            }
            let (hash, length, digest) = match slot {
                Slot::Linked { part, .. } | Slot::Known(part) => {
                    blocks.add_part(part);
                    (part.hash, part.len(), part.digest)
                }
                Slot::Unseen => {
                    let (hash, part) = (unseen[encoded.len()].hash, encode_next(&mut blocks)?);
                    let found = (hash, part.len(), part.digest);
                    encoded.push(part);
                    found
                }
            };
            end += length;
            let end = u32::try_from(end).ok().filter(|_| end <= MAX_TOKENS).ok_or(Error::TooManyTokens(MAX_TOKENS))?;
            prefix = if let Slot::Linked { prefix, .. } = slot {
                *prefix
            } else {
                let next = self.chain(prefix, digest);
                let link =
                    Link { part_hash: hash, part_digest: digest, next, blocks: blocks.keys()[first_block..].into() };
                self.planner.store.lock().add_link(prefix, link);
                next
            };
            parts.push(MeasuredPart { end, content_hash: self.owner.content_hash(hash), digest, prefix });
        }
        Ok((Plan { parts, blocks: blocks.into_keys() }, encoded))
    }

    fn blocks_before(&self, position: usize) -> usize {
        position.checked_div(self.block_tokens).unwrap_or(0)
    }

    /// The extra byte keeps it apart from any block's key, whose input is a whole number of tokens.
    fn chain(&self, prefix: Key, digest: Key) -> Key {
        let mut input = [0; 2 * Key::BYTES + 1];
        input[..Key::BYTES].copy_from_slice(&prefix.0);
        input[Key::BYTES..2 * Key::BYTES].copy_from_slice(&digest.0);
        blake3::keyed_hash(&self.planner.secret, &input).into()
    }
}
