//! Results as one array of words, which JavaScript keeps and hands back with the next turn.

use bytemuck::Pod;

use super::blocks::position;
use crate::{Error, Result};

const WORD: usize = size_of::<u32>();
const MALFORMED: Error = Error::InvalidArgument("the earlier plan is shorter than what is taken from it");

/// Appends the number of items, and then the items.
pub fn push_list<T: Pod>(words: &mut Vec<u32>, items: &[T]) {
    words.push(position(items.len()));
    let start = words.len();
    words.resize(start + size_of_val(items) / WORD, 0);
    bytemuck::cast_slice_mut(&mut words[start..]).copy_from_slice(bytemuck::cast_slice::<T, u8>(items));
}

pub struct Reader<'a>(pub &'a [u32]);

impl Reader<'_> {
    pub fn word(&mut self) -> Result<u32> {
        self.0.split_off_first().copied().ok_or(MALFORMED)
    }

    /// With room for the few items that a follow-up adds, which spares it a second copy.
    pub fn list<T: Pod>(&mut self) -> Result<Vec<T>> {
        let count = self.word()? as usize;
        let words = self.0.split_off(..count * size_of::<T>() / WORD).ok_or(MALFORMED)?;
        let mut items = Vec::with_capacity(count + count / 4 + 8);
        items.extend_from_slice(bytemuck::try_cast_slice(words).map_err(|_| MALFORMED)?);
        Ok(items)
    }
}
