//! Chained block keys.
//!
//! A block's key is the keyed BLAKE3 hash of its parent's key and its tokens, four bytes each with the lowest first.
//! The first block's parent is the root key. A part without tokens, which is a setting, adds its digest where it stands.

use std::sync::Arc;

use super::part::{PADDING, Part, token_bytes};
use crate::Key;

/// Appends the keys of the blocks that follow `keys`, up to the last whole one. `ends` holds each part's end position.
pub fn extend(keys: &mut Vec<Key>, secret: &[u8; 32], root: Key, size: usize, parts: &[Arc<Part>], ends: &[u32]) {
    let total = ends.last().map_or(0, |&end| end as usize);
    let start_of = |part: usize| ends[part] as usize - parts[part].len();
    // BLAKE3 hashes many chunks side by side only when it is given them at once.
    let mut block = Vec::new();

    while (keys.len() + 1) * size <= total {
        let (from, to) = (keys.len() * size, (keys.len() + 1) * size);
        block.clear();
        block.extend(keys.last().unwrap_or(&root).0);
        let first = ends.partition_point(|&end| (end as usize) < from);
        for (index, part) in parts.iter().enumerate().skip(first).take_while(|&(index, _)| start_of(index) < to) {
            let start = start_of(index);
            let [begin, end] = [from, to].map(|position| position.saturating_sub(start).min(part.len()));
            let spelled = &part.tokens[begin.min(part.tokens.len())..end.min(part.tokens.len())];
            block.extend_from_slice(token_bytes(spelled));
            block.extend(std::iter::repeat_n(PADDING.to_le_bytes(), end - begin - spelled.len()).flatten());
            if part.len() == 0 {
                block.extend(part.digest.0);
            }
        }
        keys.push(blake3::keyed_hash(secret, &block).into());
    }
}
