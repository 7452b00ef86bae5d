//! Chained block keys.
//!
//! A block's key is the keyed BLAKE3 hash of its tokens, four bytes each with the lowest first, then its parent's key,
//! then each salt that stands within it. The first block's parent is the root key.

use bytemuck::{Pod, Zeroable};

use super::part::{PADDING, token_bytes};
use super::words::{Reader, push_list};
use crate::{Error, Key, Result};

/// Twice what the largest body can spell. Only the weights of media reach it.
const MAX_TOKENS: usize = 1 << 26;
/// A prompt that is rewritten further back than this is hashed again from its start.
const MAX_RECENT_TOKENS: usize = 1 << 18;

/// A setting: it takes no tokens, and changes the key of every block from its position on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
struct Salt {
    position: u32,
    digest: Key,
}

/// The keys of a run of tokens, and enough of its end to go on from it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Blocks {
    pub keys: Vec<Key>,
    length: usize,
    salts: Vec<Salt>,
    /// The last tokens, from the start of a block.
    recent: Vec<u32>,
}

impl Blocks {
    pub fn tokens(&self) -> usize {
        self.length
    }

    pub(super) fn ends_with(&self, tokens: &[u32]) -> bool {
        self.recent.ends_with(tokens)
    }

    /// The first `length` tokens with the first `salts` salts. `None` if the block that is then open is not held.
    pub(super) fn truncated(mut self, size: usize, length: usize, salts: usize) -> Option<Self> {
        let dropped = self.length.checked_sub(length)?;
        if let Some(blocks) = length.checked_div(size) {
            self.recent.truncate(self.recent.len().checked_sub(dropped)?);
            self.keys.truncate(blocks);
        }
        self.salts.truncate(salts);
        Some(Self { length, ..self })
    }

    /// As [`Self::truncated`], for a prompt that is known to repeat this one to the end of the block that is then open.
    /// That block keeps its key, and its remaining tokens are passed over as they are added again.
    pub(super) fn truncated_within_block(mut self, size: usize, length: usize, salts: usize) -> Self {
        self.keys.truncate(length.div_ceil(size));
        self.salts.truncate(salts);
        self.recent.clear();
        Self { length, ..self }
    }

    /// Whether [`Self::truncated`] can go back to `length`.
    pub(super) fn reaches_back_to(&self, length: usize) -> bool {
        self.length.saturating_sub(length) <= self.recent.len()
    }

    pub(super) fn salts_before(&self, position: usize) -> usize {
        self.salts.partition_point(|salt| salt.position as usize <= position)
    }

    pub(super) fn write(&self, words: &mut Vec<u32>) {
        words.push(position(self.length));
        push_list(words, &self.keys);
        push_list(words, &self.salts);
        push_list(words, &self.recent);
    }

    pub(super) fn read(words: &mut Reader) -> Result<Self> {
        Ok(Self { length: words.word()? as usize, keys: words.list()?, salts: words.list()?, recent: words.list()? })
    }
}

/// Positions are held to [`MAX_TOKENS`].
pub fn position(tokens: usize) -> u32 {
    u32::try_from(tokens).unwrap_or(u32::MAX)
}

/// Takes a prompt's tokens in order, and makes the key of each block that they fill.
pub struct BlockHasher<'a> {
    secret: &'a [u8; 32],
    root: Key,
    /// Zero for no blocks.
    size: usize,
    blocks: Blocks,
    /// Tokens are kept from the block in which this position stands.
    keep_from: usize,
}

impl<'a> BlockHasher<'a> {
    pub fn new(secret: &'a [u8; 32], root: Key, size: usize, blocks: Blocks) -> Self {
        Self { secret, root, size, blocks, keep_from: usize::MAX }
    }

    pub fn length(&self) -> usize {
        self.blocks.length
    }

    /// Says that the next request may rewrite the prompt from this position on.
    pub fn keep_from(&mut self, position: usize) {
        self.keep_from = position;
    }

    pub fn finish(mut self) -> Blocks {
        self.drop_hashed_tokens();
        self.blocks
    }

    pub fn add_tokens(&mut self, tokens: &[u32]) {
        self.blocks.length += tokens.len();
        if self.size == 0 {
            return;
        }
        let Blocks { keys, length, salts, recent } = &mut self.blocks;
        let keyed_tokens = (keys.len() * self.size).saturating_sub(*length - tokens.len());
        recent.extend_from_slice(tokens.get(keyed_tokens..).unwrap_or_default());
        let recent_start = *length - recent.len();
        for start in (keys.len()..*length / self.size).map(|block| block * self.size) {
            let mut hasher = blake3::Hasher::new_keyed(self.secret);
            hasher.update(token_bytes(&recent[start - recent_start..][..self.size]));
            hasher.update(&keys.last().unwrap_or(&self.root).0);
            for salt in salts.iter().filter(|salt| (start..start + self.size).contains(&(salt.position as usize))) {
                hasher.update(bytemuck::bytes_of(salt));
            }
            keys.push(hasher.finalize().into());
        }
        if self.keep_from == usize::MAX || recent.len() > 2 * MAX_RECENT_TOKENS.max(self.size) {
            self.drop_hashed_tokens();
        }
    }

    /// Adds what follows the spelled tokens of a part that is `length` long in all. A part of no length is a salt.
    pub fn end_part(&mut self, length: usize, padding: u32, digest: Key) -> Result<()> {
        static PADDINGS: [u32; 256] = [PADDING; 256];
        if self.blocks.length + padding as usize > MAX_TOKENS {
            return Err(Error::TooManyTokens(MAX_TOKENS));
        }
        for added in (0..padding as usize).step_by(PADDINGS.len()) {
            self.add_tokens(&PADDINGS[..PADDINGS.len().min(padding as usize - added)]);
        }
        if length == 0 {
            self.blocks.salts.push(Salt { position: position(self.blocks.length), digest });
        }
        Ok(())
    }

    fn drop_hashed_tokens(&mut self) {
        let Blocks { length, recent, .. } = &mut self.blocks;
        let from = self.keep_from.clamp(length.saturating_sub(MAX_RECENT_TOKENS), *length);
        let kept = *length - from + from.checked_rem(self.size).unwrap_or(0);
        recent.drain(..recent.len().saturating_sub(kept));
    }
}
