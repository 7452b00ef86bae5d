//! The o200k vocabulary, as `build.rs` lays it out.

use super::{pipeline::Pipeline, ranks};
use crate::Result;

const TABLE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/o200k.table"));
pub const DIGEST: &[u8; 32] = include_bytes!(concat!(env!("OUT_DIR"), "/o200k.digest"));

/// Each token in rank order, with the length of the left half of its merge, or 0.
fn tokens() -> impl Iterator<Item = (&'static [u8], usize)> {
    let mut rest = TABLE;
    std::iter::from_fn(move || {
        let ([length, left], tail) = rest.split_first_chunk()?;
        let token;
        (token, rest) = tail.split_at(usize::from(*length));
        Some((token, usize::from(*left)))
    })
}

pub fn load() -> Result<Pipeline> {
    let merges = tokens().filter(|(_, left)| *left > 0).map(|(token, left)| token.split_at(left));
    let specials = [("<|endoftext|>".to_owned(), 199_999), ("<|endofprompt|>".to_owned(), 200_018)];
    ranks::assemble(tokens().map(|(token, _)| token).zip(0..), merges, bitcannon::regexes::O200K, &specials)
}
