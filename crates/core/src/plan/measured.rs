use bytemuck::{Pod, Zeroable};

use super::blocks::Blocks;
use super::draft::end_of;
use super::words::{Reader, push_list};
use crate::{Key, Result};

/// A part in its place in a prompt. `plan.ts` reads this layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct MeasuredPart {
    /// The token position at which it ends.
    pub end: u32,
    /// A hash of the part as sent, alike under every tokenizer but not from one planner to the next.
    pub content_hash: [u32; 2],
    /// Covers the tenant and this part alone.
    pub digest: Key,
    /// Covers the root and all parts up to this one.
    pub prefix: Key,
}

/// A prompt, measured.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub parts: Vec<MeasuredPart>,
    pub blocks: Blocks,
}

impl Plan {
    pub fn tokens(&self) -> usize {
        self.blocks.tokens()
    }

    pub fn write(&self, words: &mut Vec<u32>) {
        push_list(words, &self.parts);
        self.blocks.write(words);
    }

    /// The first `count` parts of a plan that [`Self::write`] wrote, for a prompt that repeats at least `repeated` of
    /// them. `None` if it has dropped tokens that the next block needs.
    pub fn start_of(words: &[u32], count: usize, repeated: usize, block_tokens: usize) -> Result<Option<Self>> {
        if count == 0 {
            return Ok(Some(Self::default()));
        }
        let mut words = Reader(words);
        let (mut parts, blocks) = (words.list::<MeasuredPart>()?, Blocks::read(&mut words)?);
        let Some(last) = parts.get(count - 1).copied() else { return Ok(None) };
        // The settings that follow the last part stand at its end too.
        let dropped_salts = parts[count..].iter().take_while(|part| part.end == last.end).count();
        let salts = blocks.salts_before(last.end as usize) - dropped_salts;
        let (end, repeated_end) = (last.end as usize, end_of(&parts[..repeated.min(parts.len())]));
        let open_block_repeats = end.checked_next_multiple_of(block_tokens).is_some_and(|next| next <= repeated_end);
        let blocks = if open_block_repeats && !blocks.reaches_back_to(end) {
            Some(blocks.truncated_within_block(block_tokens, end, salts))
        } else {
            blocks.truncated(block_tokens, end, salts)
        };
        parts.truncate(count);
        Ok(blocks.map(|blocks| Self { parts, blocks }))
    }
}
