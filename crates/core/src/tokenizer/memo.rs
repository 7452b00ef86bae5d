//! The ids of short words that were merged before.
//!
//! The library finds a word with two dependent loads and two branches that no processor can predict. Here a word's
//! bytes are its key, a hit is one load and one store, and the slots of a batch are fetched side by side.
//!
//! Invariant: a model's ids for a word depend on that word alone. Keys are compared whole, so no hash decides a result.

use bytemuck::Zeroable;
use prefetch_index::prefetch_index;
use tokenizers::pipeline::Span;

const SLOTS: usize = 1 << u16::BITS;
const BATCH: usize = 128;
const MAX_IDS: usize = 4;
/// A key's last byte holds the word's length in its lower half. In a slot, its upper half counts the ids.
const MAX_WORD: usize = 15;
const COUNT_SHIFT: u32 = 124;
/// Stands for a longer word. No slot holds it, since a key of no length has no bytes.
const TOO_LONG: u128 = 1;

/// For each length, and then for any longer word: the bits of the text that the key keeps, and those that it adds.
static KEY_BITS: [(u128, u128); MAX_WORD + 2] = {
    let mut bits = [(0, TOO_LONG); MAX_WORD + 2];
    let mut length = 0;
    while length <= MAX_WORD {
        bits[length] = ((1 << (8 * length)) - 1, (length as u128) << (8 * MAX_WORD));
        length += 1;
    }
    bits
};

/// Half a cache line. All zeros is the empty word, which has no ids.
#[derive(Clone, Copy, Zeroable)]
#[repr(C, align(32))]
struct Slot {
    key_and_count: u128,
    ids: [u32; MAX_IDS],
}

impl Slot {
    fn keep(&mut self, key: u128, ids: &[u32]) {
        if key != TOO_LONG && ids.len() <= MAX_IDS {
            self.key_and_count = key | (ids.len() as u128) << COUNT_SHIFT;
            self.ids = std::array::from_fn(|index| ids.get(index).copied().unwrap_or_default());
        }
    }
}

/// 2 MiB. A word takes its slot from whichever word had it.
pub struct Memo(Box<[Slot; SLOTS]>);

impl Default for Memo {
    /// Every page is written now, so that no later call waits for the kernel.
    fn default() -> Self {
        let mut slots = bytemuck::zeroed_box::<[Slot; SLOTS]>();
        std::hint::black_box(&mut *slots).fill(Slot::zeroed());
        Self(slots)
    }
}

impl Memo {
    /// Appends the ids of each word of `text`. `merge` appends those of a word that is not held.
    pub fn encode<E>(
        &mut self,
        text: &str,
        words: &[Span],
        out: &mut Vec<u32>,
        mut merge: impl FnMut(&str, &mut Vec<u32>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut keys = [(0, 0); BATCH];
        let mut hits = [0; BATCH * MAX_IDS];
        for batch in words.chunks(BATCH) {
            for ((key, place), &word) in keys.iter_mut().zip(batch) {
                *key = key_of(text.as_bytes(), word);
                *place = place_of(*key);
                prefetch_index(self.0.as_slice(), usize::from(*place));
            }
            let mut held = 0;
            for (&(key, place), word) in keys.iter().zip(batch) {
                let slot = &mut self.0[usize::from(place)];
                if (slot.key_and_count ^ key) << (u128::BITS - COUNT_SHIFT) == 0 {
                    // Copying all the ids and counting some takes no branch.
                    hits[held..held + MAX_IDS].copy_from_slice(&slot.ids);
                    held += (slot.key_and_count >> COUNT_SHIFT) as usize;
                } else {
                    out.extend_from_slice(&hits[..std::mem::take(&mut held)]);
                    let start = out.len();
                    merge(&text[word.range()], out)?;
                    slot.keep(key, &out[start..]);
                }
            }
            out.extend_from_slice(&hits[..held]);
        }
        Ok(())
    }
}

fn key_of(text: &[u8], word: Span) -> u128 {
    let rest = &text[word.range().start..];
    let bytes = rest.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; 16];
        padded[..rest.len()].copy_from_slice(rest);
        padded
    });
    let (kept, added) = KEY_BITS[((word.end - word.start) as usize).min(MAX_WORD + 1)];
    u128::from_le_bytes(bytes) & kept | added
}

/// Words that are made to collide only miss, so the hash needs no secret.
#[expect(clippy::cast_possible_truncation, reason = "the key is split into halves")]
fn place_of(key: u128) -> u16 {
    let mixed =
        (key as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) ^ ((key >> 64) as u64).wrapping_mul(0xD6E8_FEB8_6659_FD93);
    (mixed >> (u64::BITS - u16::BITS)) as u16
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every byte and the length show in the ids, of which there are from none to six.
    fn merge(word: &str, out: &mut Vec<u32>) {
        let hash = blake3::hash(word.as_bytes());
        let ids = hash.as_bytes().as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes));
        out.extend(ids.take(if word.is_empty() { 0 } else { usize::from(hash.as_bytes()[31] % 7) }));
    }

    #[test]
    fn a_remembered_word_has_the_ids_of_a_merged_one() {
        let mut random = blake3::Hasher::new().finalize_xof();
        let (mut memo, mut words_seen, mut merged) = (Memo::default(), 0, 0);
        for _ in 0..2000 {
            let mut bytes = [0; 2000];
            random.fill(&mut bytes);
            // A NUL looks like a key's padding, and U+0001 like the key of a long word.
            let text: String = bytes.iter().map(|&byte| ['\0', '\u{1}', 'a'][usize::from(byte % 3)]).collect();
            let next = |start: &mut u32, &byte: &u8| {
                let end = (*start + u32::from(byte % 19)).min(2000);
                (*start < 2000).then(|| Span::new(std::mem::replace(start, end), end))
            };
            let words: Vec<_> = bytes.iter().scan(0, next).collect();
            let (mut got, mut wanted) = (vec![7], vec![7]);
            let counting = |word: &str, out: &mut Vec<u32>| {
                merged += 1;
                merge(word, out);
                Ok::<(), ()>(())
            };
            memo.encode(&text, &words, &mut got, counting).unwrap();
            for word in &words {
                merge(&text[word.range()], &mut wanted);
            }
            assert_eq!(got, wanted);
            words_seen += words.len();
        }
        assert!(merged < words_seen * 3 / 4);
    }
}
