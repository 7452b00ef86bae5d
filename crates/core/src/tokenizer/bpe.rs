//! Byte-pair encoding as tiktoken defines it, on two flat tables that take a few milliseconds to fill.
//!
//! A word that spells a token is that token. In any other, the neighbours whose merge has the lowest id are merged, the
//! leftmost first, until none can be.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::Hasher;

use rustc_hash::FxHasher;

/// Ids take this many bits, so that a merge fits one word.
const ID_BITS: u32 = 18;
const NO_ID: u32 = (1 << ID_BITS) - 1;
/// Twice as many slots as there can be ids, so that a search ends soon.
const SLOT_BITS: u32 = ID_BITS + 1;
/// Up to this length, scanning a word for its next merge is quicker than keeping a heap.
const MAX_SCANNED_BYTES: usize = 48;

pub struct Bpe {
    /// All tokens end to end, and where each starts.
    spellings: Vec<u8>,
    starts: Vec<u32>,
    byte_ids: [u32; 256],
    /// An id below bits of its token's hash, by open addressing.
    words: Vec<u32>,
    /// An id below the two that merge into it, likewise.
    merges: Vec<u64>,
}

/// The slots to try for a hash, in order.
fn slots(hash: u64) -> impl Iterator<Item = usize> {
    let first = (hash.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (u64::BITS - SLOT_BITS)) as usize;
    (first..).map(|slot| slot % (1 << SLOT_BITS))
}

#[expect(clippy::cast_possible_truncation, reason = "any bits of the hash will do")]
fn hash_and_tag(word: &[u8]) -> (u64, u32) {
    let mut hasher = FxHasher::default();
    hasher.write(word);
    let hash = hasher.finish();
    (hash, hash as u32 & !NO_ID)
}

fn pair(left: u32, right: u32) -> u64 {
    u64::from(left) << ID_BITS | u64::from(right)
}

impl Bpe {
    /// Takes fewer than 2^18 tokens in order of id, every byte among them, each with the ids that merge into it.
    #[expect(clippy::cast_possible_truncation, reason = "the vocabulary takes a few megabytes")]
    pub fn new<'a>(tokens: impl Iterator<Item = (&'a [u8], [u32; 2])>) -> Self {
        let (words, merges) = (vec![u32::MAX; 1 << SLOT_BITS], vec![u64::MAX; 1 << SLOT_BITS]);
        let mut bpe = Self { spellings: Vec::new(), starts: vec![0], byte_ids: [0; 256], words, merges };
        for ((token, [left, right]), id) in tokens.zip(0..NO_ID) {
            bpe.spellings.extend_from_slice(token);
            bpe.starts.push(bpe.spellings.len() as u32);
            let (hash, tag) = hash_and_tag(token);
            let free = slots(hash).find(|&slot| bpe.words[slot] == u32::MAX).unwrap_or_default();
            bpe.words[free] = tag | id;
            if let &[byte] = token {
                bpe.byte_ids[usize::from(byte)] = id;
            } else {
                let free = slots(pair(left, right)).find(|&slot| bpe.merges[slot] == u64::MAX).unwrap_or_default();
                bpe.merges[free] = pair(left, right) << ID_BITS | u64::from(id);
            }
        }
        bpe
    }

    pub fn tokens(&self) -> impl Iterator<Item = (&[u8], u32)> {
        (0..).take(self.starts.len() - 1).map(|id| (self.spelling(id), id))
    }

    pub fn encode(&self, word: &[u8], out: &mut Vec<u32>) {
        match self.find(word) {
            Some(id) => out.push(id),
            None if word.len() <= MAX_SCANNED_BYTES => self.merge_by_scanning(word, out),
            None => self.merge_with_heap(word, out),
        }
    }

    fn spelling(&self, id: u32) -> &[u8] {
        &self.spellings[self.starts[id as usize] as usize..self.starts[id as usize + 1] as usize]
    }

    fn find(&self, word: &[u8]) -> Option<u32> {
        let (hash, tag) = hash_and_tag(word);
        let mut held = slots(hash).map(|slot| self.words[slot]).take_while(|&entry| entry != u32::MAX);
        held.find(|entry| entry & !NO_ID == tag && self.spelling(entry & NO_ID) == word).map(|entry| entry & NO_ID)
    }

    /// [`NO_ID`] where the two do not merge.
    #[expect(clippy::cast_possible_truncation, reason = "the id is in the lowest bits")]
    fn merged(&self, left: u32, right: u32) -> u32 {
        let key = pair(left, right);
        // An empty slot is all ones, and so gives `NO_ID`.
        let found =
            slots(key).map(|slot| self.merges[slot]).find(|&entry| entry >> ID_BITS == key || entry == u64::MAX);
        found.map_or(NO_ID, |entry| entry as u32 & NO_ID)
    }

    fn merge_by_scanning(&self, word: &[u8], out: &mut Vec<u32>) {
        // Each id, and what it merges into with the next.
        let (mut ids, mut merges) = ([0; MAX_SCANNED_BYTES], [NO_ID; MAX_SCANNED_BYTES]);
        let mut length = word.len();
        ids.iter_mut().zip(word).for_each(|(id, &byte)| *id = self.byte_ids[usize::from(byte)]);
        (1..length).for_each(|at| merges[at - 1] = self.merged(ids[at - 1], ids[at]));
        while let Some((at, &id)) = merges[..length].iter().enumerate().min_by_key(|&(_, id)| id)
            && id != NO_ID
        {
            ids.copy_within(at + 1..length, at);
            merges.copy_within(at + 1..length, at);
            length -= 1;
            ids[at] = id;
            if at > 0 {
                merges[at - 1] = self.merged(ids[at - 1], id);
            }
            if at + 1 < length {
                merges[at] = self.merged(id, ids[at + 1]);
            }
        }
        out.extend_from_slice(&ids[..length]);
    }

    /// Each id stands at its token's first byte and at its last, from which its neighbours are found by their lengths.
    #[expect(clippy::cast_possible_truncation, reason = "a text is shorter than 4 GiB")]
    fn merge_with_heap(&self, word: &[u8], out: &mut Vec<u32>) {
        let mut firsts: Vec<u32> = word.iter().map(|&byte| self.byte_ids[usize::from(byte)]).collect();
        let mut lasts = firsts.clone();
        let after = |firsts: &[u32], at: usize| at + self.spelling(firsts[at]).len();
        let merge_at = |firsts: &[u32], at: usize| {
            let id = self.merged(firsts[at], *firsts.get(after(firsts, at))?);
            (id != NO_ID).then_some(Reverse((id, at as u32)))
        };
        let mut heap: BinaryHeap<_> = (0..word.len()).filter_map(|at| merge_at(&firsts, at)).collect();
        while let Some(candidate @ Reverse((id, at))) = heap.pop() {
            let at = at as usize;
            if firsts[at] == NO_ID || merge_at(&firsts, at) != Some(candidate) {
                continue;
            }
            let right = after(&firsts, at);
            (firsts[at], firsts[right]) = (id, NO_ID);
            lasts[after(&firsts, at) - 1] = id;
            let before = at.checked_sub(1).map(|last| at - self.spelling(lasts[last]).len());
            heap.extend(before.into_iter().chain([at]).filter_map(|at| merge_at(&firsts, at)));
        }
        out.extend(firsts.into_iter().filter(|&id| id != NO_ID));
    }
}
