use std::sync::Arc;

use super::blocks::{BlockHasher, position};
use super::encode::{EncodeNext, Encoded, Encoder};
use super::part::Part;
use super::record::{self, RecordBuffer};
use super::runs::{STRETCH_UNITS, Unseen};
use super::{MeasuredPart, Plan, Planner, Root};
use crate::Result;

/// Roughly what hashing gets through in a millisecond, on a slow core.
const TOKENS_HASHED_PER_MILLISECOND: usize = 100_000;
const KEYS_MADE_PER_MILLISECOND: usize = 2000;
/// Starting a thread takes some tens of microseconds; below this much work it does not pay.
const MILLISECONDS_PER_THREAD: usize = 2;

enum Slot {
    Known(Arc<Part>),
    /// The next of `Draft::unseen`.
    Unseen,
    /// Rendered text that is not worth keeping in the store. It needs no digest.
    Tokens(Vec<u32>),
}

/// A prompt whose known parts have been recognised.
pub struct Draft {
    planner: Arc<Planner>,
    root: Root,
    /// What is known before the first slot.
    start: Plan,
    slots: Vec<Slot>,
    unseen: Vec<Unseen>,
    unseen_units: usize,
    unhashed_tokens: usize,
}

impl Draft {
    /// The parts that are added follow those of `start`, which an earlier plan with the same root began with.
    pub fn new(planner: &Arc<Planner>, root: Root, start: Plan) -> Self {
        let (slots, unseen, unseen_units, unhashed_tokens) = Default::default();
        Self { planner: Arc::clone(planner), root, start, slots, unseen, unseen_units, unhashed_tokens }
    }

    /// Adds the part in the buffer, and empties that.
    pub fn add(&mut self, buffer: &mut RecordBuffer) {
        let (owner, record) = (&self.root.owner, buffer.record());
        // Locked part by part, so that a long job on another thread never holds up the event loop.
        let mut store = self.planner.store.lock();
        let hash = store.hash(owner, record);
        let known = store.find(hash, owner, record);
        if let Some(part) = &known {
            self.unhashed_tokens += part.len();
        } else {
            let (weight, field) = record::fields(record)
                .last()
                .map(|(descriptor, field)| (descriptor.weight(), field))
                .unwrap_or_default();
            let similar = (field.len() > STRETCH_UNITS).then(|| store.find_similar(owner, field)).flatten();
            drop(store);
            self.unseen_units += record.len();
            self.unhashed_tokens += record.len() / 3 + weight as usize;
            self.unseen.push(Unseen { hash, record: buffer.take(), similar });
        }
        self.slots.push(known.map_or(Slot::Unseen, Slot::Known));
        buffer.clear();
    }

    pub(super) fn add_tokens(&mut self, tokens: Vec<u32>) {
        self.unhashed_tokens += tokens.len();
        self.slots.push(Slot::Tokens(tokens));
    }

    /// How many parts the plan will have.
    pub(super) fn parts(&self) -> usize {
        self.start.parts.len() + self.slots.len()
    }

    /// Whether [`Self::plan`] may run on an event loop.
    pub fn is_quick(&self) -> bool {
        self.milliseconds() == 0
    }

    /// About how long [`Self::plan`] will take on one thread, rounded down.
    fn milliseconds(&self) -> usize {
        let new_blocks = self.unhashed_tokens.checked_div(self.root.block_tokens).unwrap_or(0);
        self.unseen_units / self.root.tokenizer.bytes_per_millisecond().max(1)
            + self.unhashed_tokens / TOKENS_HASHED_PER_MILLISECOND
            + (self.slots.len() + new_blocks) / KEYS_MADE_PER_MILLISECOND
    }

    /// Tokenizes what was not recognised, and hashes what is new. A later plan can go on from part `keep_from` or any
    /// after it.
    pub fn plan(self, keep_from: usize) -> Result<Plan> {
        self.plan_keeping(|parts| (parts.len() >= keep_from).then(|| end_of(&parts[..keep_from])))
    }

    /// `keep_from` is asked before each part, until it gives the position from which tokens are kept.
    pub(super) fn plan_keeping(mut self, keep_from: impl Fn(&[MeasuredPart]) -> Option<usize>) -> Result<Plan> {
        let (start, unseen) = (std::mem::take(&mut self.start), std::mem::take(&mut self.unseen));
        let threads = (self.milliseconds() / MILLISECONDS_PER_THREAD).clamp(1, self.planner.max_threads.max(1));
        let owner = self.root.owner;
        let encoder = Encoder { tokenizer: &self.root.tokenizer, secret: &self.planner.secret, owner, threads };
        let (plan, new_parts) = encoder.encode(&unseen, |next| self.measure(start, &unseen, next, keep_from))?;
        for (encoded, unseen) in new_parts.into_iter().zip(unseen) {
            let part = Arc::new(encoded.into_part(owner, unseen));
            self.planner.store.lock().add_part(part);
        }
        Ok(plan)
    }

    fn measure(
        &self,
        Plan { mut parts, blocks }: Plan,
        unseen: &[Unseen],
        encode_next: &mut EncodeNext,
        keep_from: impl Fn(&[MeasuredPart]) -> Option<usize>,
    ) -> Result<(Plan, Vec<Encoded>)> {
        let Root { key: root, block_tokens, owner, .. } = self.root;
        let mut hasher = BlockHasher::new(&self.planner.secret, root, block_tokens, blocks);
        let mut encoded = Vec::with_capacity(unseen.len());
        let mut kept = None;
        let mut keep = |parts: &[MeasuredPart], hasher: &mut BlockHasher| {
            kept = kept.or_else(|| keep_from(parts).inspect(|&position| hasher.keep_from(position)));
        };
        parts.reserve(self.slots.len());
        keep(&parts, &mut hasher);
        for slot in &self.slots {
            let (hash, digest) = match slot {
                Slot::Known(part) => {
                    hasher.add_tokens(&part.tokens);
                    hasher.end_part(part.len(), part.padding, part.digest)?;
                    (part.hash, part.digest)
                }
                Slot::Unseen => {
                    let (hash, part) = (unseen[encoded.len()].hash, encode_next(&mut hasher)?);
                    let digest = part.digest;
                    encoded.push(part);
                    (hash, digest)
                }
                Slot::Tokens(tokens) => {
                    hasher.add_tokens(tokens);
                    Default::default()
                }
            };
            let prefix = self.planner.chain(parts.last().map_or(root, |part| part.prefix), digest);
            let content_hash = owner.content_hash(hash);
            parts.push(MeasuredPart { end: position(hasher.length()), content_hash, digest, prefix });
            keep(&parts, &mut hasher);
        }
        Ok((Plan { parts, blocks: hasher.finish() }, encoded))
    }
}

pub fn end_of(parts: &[MeasuredPart]) -> usize {
    parts.last().map_or(0, |part| part.end as usize)
}
