//! What has been tokenized already. Losing any of it costs time and never changes a result.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use ahash::RandomState;
use hashlink::LruCache;

use super::part::{Owner, Part};
use crate::Key;

/// How much of each end of a long field finds an earlier field like it.
const END_UNITS: usize = 128;

/// A least-recently-used map that is bounded in bytes.
struct Bounded<K, V> {
    map: LruCache<K, V, RandomState>,
    weigh: fn(&V) -> usize,
    bytes: usize,
    max_bytes: usize,
}

impl<K: Eq + Hash, V> Bounded<K, V> {
    fn new(max_bytes: usize, weigh: fn(&V) -> usize) -> Self {
        Self { map: LruCache::with_hasher(usize::MAX, RandomState::new()), weigh, bytes: 0, max_bytes }
    }

    /// A value that would push out most of the others is not kept.
    fn insert(&mut self, key: K, value: V) {
        let weight = (self.weigh)(&value);
        if weight > self.max_bytes / 2 {
            return;
        }
        self.bytes += weight;
        self.bytes -= self.map.insert(key, value).as_ref().map_or(0, self.weigh);
        while self.bytes > self.max_bytes
            && let Some((_, oldest)) = self.map.remove_lru()
        {
            self.bytes -= (self.weigh)(&oldest);
        }
    }

    fn retain(&mut self, keep: impl Fn(&V) -> bool) {
        self.map.retain(|_, value| keep(value));
        self.bytes = self.map.iter().map(|(_, value)| (self.weigh)(value)).sum();
    }
}

pub struct TextStore {
    hasher: RandomState,
    parts: Bounded<u64, Arc<Part>>,
    /// From the hash of either end of a long field to its part's hash.
    ends: Bounded<u64, u64>,
}

impl TextStore {
    pub fn new(max_bytes: usize) -> Self {
        let share = max_bytes / 32;
        Self {
            hasher: RandomState::new(),
            parts: Bounded::new(31 * share, |part| part.bytes()),
            ends: Bounded::new(share, |_| 96),
        }
    }

    pub fn bytes(&self) -> usize {
        self.parts.bytes + self.ends.bytes
    }

    pub fn hash(&self, owner: &Owner, units: &[u16]) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(&owner.tenant.0);
        hasher.write(bytemuck::cast_slice(units));
        hasher.finish() ^ owner.tokenizer_bits()
    }

    pub fn find(&mut self, hash: u64, owner: &Owner, record: &[u16]) -> Option<Arc<Part>> {
        self.parts.map.get(&hash).filter(|part| part.is(owner, record)).cloned()
    }

    /// The part that most likely has this hash. The caller must compare its text.
    pub fn peek(&self, hash: u64, owner: &Owner) -> Option<Arc<Part>> {
        self.parts.map.peek(&hash).filter(|part| part.owner == *owner).cloned()
    }

    /// An earlier part whose last field begins or ends as `field` does, and has marks to take tokens from.
    pub fn find_similar(&self, owner: &Owner, field: &[u16]) -> Option<Arc<Part>> {
        self.end_hashes(owner, field)?.into_iter().find_map(|end| self.peek(*self.ends.map.peek(&end)?, owner))
    }

    pub fn add_part(&mut self, part: Arc<Part>) {
        if !part.marks.is_empty() {
            for end in
                part.last_field().and_then(|(_, field)| self.end_hashes(&part.owner, field)).into_iter().flatten()
            {
                self.ends.insert(end, part.hash);
            }
        }
        self.parts.insert(part.hash, part);
    }

    /// Drops a tenant's text, or everything. `ends` holds only hashes, which are harmless without their parts.
    pub fn forget(&mut self, tenant: Option<Key>) {
        self.parts.retain(|part| tenant.is_some_and(|tenant| part.owner.tenant != tenant));
        if tenant.is_none() {
            self.ends.retain(|_| false);
        }
    }

    fn end_hashes(&self, owner: &Owner, field: &[u16]) -> Option<[u64; 2]> {
        Some([field.first_chunk::<END_UNITS>()?, field.last_chunk()?].map(|end| self.hash(owner, end)))
    }
}
