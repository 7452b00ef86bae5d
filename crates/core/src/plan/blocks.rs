//! Chained block keys.
//!
//! A block's key is the keyed BLAKE3 hash of its parent's key and its tokens, four bytes each with the lowest first.
//! The first block's parent is the root key. A part without tokens, which is a setting, adds its digest where it stands.

use super::part::{PADDING, Part, token_bytes};
use crate::Key;

/// Takes a prompt's tokens in order, and makes the keys that it was not given.
pub struct Blocks<'a> {
    secret: &'a [u8; 32],
    /// Zero for no blocks.
    size: usize,
    keys: Vec<Key>,
    /// How many tokens have been added. It may lag behind `keys`.
    position: usize,
    /// The input of the next key so far. BLAKE3 hashes many chunks side by side only when it is given them at once.
    open: Vec<u8>,
}

impl<'a> Blocks<'a> {
    /// The tokens that are added first stand at `position`, which `keys` must reach.
    pub fn new(secret: &'a [u8; 32], size: usize, root: Key, keys: Vec<Key>, position: usize) -> Self {
        let mut open = Vec::with_capacity(Key::BYTES + size.min(4096) * size_of::<u32>());
        open.extend(keys.last().unwrap_or(&root).0);
        Self { secret, size, keys, position, open }
    }

    pub fn keys(&self) -> &[Key] {
        &self.keys
    }

    pub fn into_keys(self) -> Vec<Key> {
        self.keys
    }

    /// Takes the next keys as known, so that their tokens are skipped when they come.
    pub fn adopt(&mut self, keys: &[Key]) {
        for &key in keys {
            self.push(key);
        }
    }

    pub fn add_tokens(&mut self, tokens: &[u32]) {
        if self.size == 0 {
            return;
        }
        let skipped = (self.keys.len() * self.size).saturating_sub(self.position).min(tokens.len());
        let mut rest = &tokens[skipped..];
        self.position += skipped;
        while !rest.is_empty() {
            let room = (self.keys.len() + 1) * self.size - self.position;
            let taken;
            (taken, rest) = rest.split_at(room.min(rest.len()));
            self.open.extend_from_slice(token_bytes(taken));
            self.position += taken.len();
            if taken.len() == room {
                self.push(blake3::keyed_hash(self.secret, &self.open).into());
            }
        }
    }

    /// Adds what follows the spelled tokens of a part that is `length` long in all.
    pub fn end_part(&mut self, length: usize, padding: u32, digest: Key) {
        static PADDINGS: [u32; 256] = [PADDING; 256];
        for added in (0..padding as usize).step_by(PADDINGS.len()) {
            self.add_tokens(&PADDINGS[..PADDINGS.len().min(padding as usize - added)]);
        }
        if length == 0 && self.size > 0 {
            self.open.extend(digest.0);
        }
    }

    pub fn add_part(&mut self, part: &Part) {
        self.add_tokens(&part.tokens);
        self.end_part(part.len(), part.padding, part.digest);
    }

    fn push(&mut self, key: Key) {
        self.keys.push(key);
        self.open.clear();
        self.open.extend(key.0);
    }
}
