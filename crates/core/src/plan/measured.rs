use bytemuck::{Pod, Zeroable};

use crate::{Error, Key, Result};

/// Room for these spares a follow-up a second copy of its history.
const USUAL_NEW_PARTS: usize = 8;

/// A part in its place in a prompt. `plan.ts` reads this layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct MeasuredPart {
    /// The token position at which it ends.
    pub end: u32,
    /// The halves of a hash of the part as sent, alike under every tokenizer but not from one planner to the next.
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
    pub blocks: Vec<Key>,
}

impl Plan {
    pub fn tokens(&self) -> usize {
        self.parts.last().map_or(0, |part| part.end as usize)
    }

    /// The number of parts, the parts, and the blocks.
    pub fn to_words(&self) -> Vec<u32> {
        let mut words = vec![u32::try_from(self.parts.len()).unwrap_or(u32::MAX)];
        words.reserve_exact((size_of_val(&*self.parts) + size_of_val(&*self.blocks)) / size_of::<u32>());
        words.extend_from_slice(bytemuck::cast_slice(&self.parts));
        words.extend(self.blocks.iter().flat_map(|&key| bytemuck::cast::<Key, [u32; 4]>(key)));
        words
    }

    /// The first `parts` parts of the plan that [`Self::to_words`] wrote, with the blocks that they fill.
    pub fn start_of(words: &[u32], parts: usize, block_tokens: usize) -> Result<Self> {
        let read = || {
            let (&count, rest) = words.split_first()?;
            let (all_parts, all_blocks) = rest.split_at_checked(count as usize * size_of::<MeasuredPart>() / 4)?;
            let mut start =
                Self { parts: Vec::with_capacity(parts.min(words.len()) + USUAL_NEW_PARTS), blocks: Vec::new() };
            start.parts.extend_from_slice(bytemuck::cast_slice(all_parts).get(..parts)?);
            let blocks = start.tokens().checked_div(block_tokens).unwrap_or(0);
            start.blocks = bytemuck::try_cast_slice(all_blocks).ok()?.get(..blocks)?.into();
            Some(start)
        };
        read().ok_or(Error::InvalidArgument("the earlier plan is shorter than what is taken from it"))
    }
}
