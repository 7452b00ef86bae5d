//! The entries, found by key.
//!
//! Keys are keyed hashes already, so their own bits choose the bucket. The table grows by linear hashing, one bucket
//! for each new entry: it never stops the event loop to rehash, and costs 8 bytes an entry however much it churns. An
//! open-addressed table under steady eviction settles at up to 23.

use std::ops::{Index, IndexMut};

use super::chunked::Chunked;
use super::recency::Links;
use crate::Key;

/// An entry's place in the table. It stays the same for the entry's life.
pub type Slot = u32;
pub const NO_SLOT: Slot = Slot::MAX;

#[derive(Clone, Copy)]
pub struct Entry {
    pub key: Key,
    /// Epoch milliseconds.
    pub expires: u64,
    pub ttl_seconds: u32,
    pub tokens: u32,
    pub scope: u32,
    /// Its place in the order of its tenant's entries, and of its model's.
    pub links: [Links; 2],
    /// The next in its bucket, or among the free slots.
    chain: Slot,
}

pub struct Table {
    entries: Chunked<Entry, { 1 << 19 }>,
    buckets: Chunked<Slot, { 1 << 21 }>,
    free: Slot,
    len: usize,
}

impl Default for Table {
    fn default() -> Self {
        let mut buckets = Chunked::new();
        buckets.push(NO_SLOT);
        Self { entries: Chunked::new(), buckets, free: NO_SLOT, len: 0 }
    }
}

impl Table {
    pub const BYTES_PER_ENTRY: usize = size_of::<Entry>() + size_of::<Slot>();

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        self.entries.len() * Self::BYTES_PER_ENTRY
    }

    pub fn find(&self, key: Key) -> Option<Slot> {
        let mut slot = self.buckets[self.bucket_of(key)];
        while slot != NO_SLOT && self[slot].key != key {
            slot = self[slot].chain;
        }
        (slot != NO_SLOT).then_some(slot)
    }

    /// Starts to load what finding these keys will read. In a large table each find waits twice on main memory, and
    /// this way they wait together.
    pub fn prefetch(&self, keys: [Key; 2]) {
        let heads = keys.map(|key| self.buckets[self.bucket_of(key)]);
        std::hint::black_box(heads.map(|slot| self.entries.get(slot as usize).map(|entry| (entry.key, entry.chain))));
    }

    /// Adds an entry that is expired and in no list. The key must be absent.
    pub fn insert(&mut self, key: Key, scope: u32, tokens: u32) -> Slot {
        let entry = Entry { key, expires: 0, ttl_seconds: 0, tokens, scope, links: [Links::NONE; 2], chain: NO_SLOT };
        let slot = if self.free == NO_SLOT {
            self.split_bucket();
            self.entries.push(entry);
            Slot::try_from(self.entries.len() - 1).expect("the index holds fewer than 2^32 entries")
        } else {
            let slot = self.free;
            self.free = std::mem::replace(&mut self[slot], entry).chain;
            slot
        };
        self.len += 1;
        self.attach(slot);
        slot
    }

    pub fn remove(&mut self, slot: Slot) {
        let Entry { key, chain, .. } = self[slot];
        let bucket = self.bucket_of(key);
        let mut before = self.buckets[bucket];
        if before == slot {
            self.buckets[bucket] = chain;
        } else {
            while self[before].chain != slot {
                before = self[before].chain;
            }
            self[before].chain = chain;
        }
        self[slot].chain = std::mem::replace(&mut self.free, slot);
        self.len -= 1;
    }

    fn bucket_of(&self, key: Key) -> usize {
        let bits = key.words().next().unwrap_or_default() as usize;
        let span = self.buckets.len().next_power_of_two();
        let bucket = bits & (span - 1);
        if bucket < self.buckets.len() { bucket } else { bucket - span / 2 }
    }

    fn attach(&mut self, slot: Slot) {
        let bucket = self.bucket_of(self[slot].key);
        self[slot].chain = std::mem::replace(&mut self.buckets[bucket], slot);
    }

    /// Adds a bucket, and shares with it the entries of the one bucket that stood in for it.
    fn split_bucket(&mut self) {
        let added = self.buckets.len();
        self.buckets.push(NO_SLOT);
        let mut slot = std::mem::replace(&mut self.buckets[added - (1 << added.ilog2())], NO_SLOT);
        while slot != NO_SLOT {
            let next = self[slot].chain;
            self.attach(slot);
            slot = next;
        }
    }
}

impl Index<Slot> for Table {
    type Output = Entry;

    fn index(&self, slot: Slot) -> &Entry {
        &self.entries[slot as usize]
    }
}

impl IndexMut<Slot> for Table {
    fn index_mut(&mut self, slot: Slot) -> &mut Entry {
        &mut self.entries[slot as usize]
    }
}
