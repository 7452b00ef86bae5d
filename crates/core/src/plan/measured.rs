use crate::{Error, Key, Result};

/// A prompt, measured. The four lists of parts are equally long.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// The token position at which each part ends.
    pub ends: Vec<u32>,
    /// Short hashes of the parts as sent, alike under every tokenizer but not from one planner to the next.
    pub content_hashes: Vec<u32>,
    /// Each covers the tenant and its part alone.
    pub digests: Vec<Key>,
    /// Each covers the root and all parts up to its own.
    pub prefixes: Vec<Key>,
    pub blocks: Vec<Key>,
}

impl Plan {
    /// The number of parts, then each list.
    pub fn to_words(&self) -> Vec<u32> {
        let keys = [&self.digests, &self.prefixes, &self.blocks];
        let mut words =
            Vec::with_capacity(1 + 2 * self.ends.len() + keys.iter().map(|keys| keys.len() * 4).sum::<usize>());
        words.push(u32::try_from(self.ends.len()).unwrap_or(u32::MAX));
        words.extend(&self.ends);
        words.extend(&self.content_hashes);
        keys.into_iter().flatten().for_each(|key| words.extend(key.words()));
        words
    }

    /// The first `parts` parts and `blocks` blocks of the plan that [`Self::to_words`] wrote.
    pub fn start_of(words: &[u32], parts: usize, blocks: usize) -> Result<Self> {
        const KEY_WORDS: usize = Key::BYTES / 4;
        let read = || {
            let (&all_parts, mut rest) = words.split_first()?;
            let mut list = |width: usize| rest.split_off(..all_parts as usize * width)?.get(..parts * width);
            let keys = |words: &[u32]| words.as_chunks::<KEY_WORDS>().0.iter().map(Key::from_words).collect();
            Some(Self {
                ends: list(1)?.into(),
                content_hashes: list(1)?.into(),
                digests: keys(list(KEY_WORDS)?),
                prefixes: keys(list(KEY_WORDS)?),
                blocks: keys(rest.get(..blocks * KEY_WORDS)?),
            })
        };
        read().ok_or(Error::InvalidArgument("the earlier plan is shorter than what is taken from it"))
    }
}
