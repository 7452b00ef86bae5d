//! The o200k vocabulary, which is part of the binary and must be at full speed at once.
//!
//! `tokenizers` needs about 400 ms to build its tables, and cannot save them. So it only finds special tokens and
//! splits words here, and [`Bpe`] merges them.

use super::bpe::Bpe;
use super::pipeline::Pipeline;
use super::ranks;
use crate::Result;

const TABLE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/o200k.table"));
pub const DIGEST: &[u8; 32] = include_bytes!(concat!(env!("OUT_DIR"), "/o200k.digest"));

/// Each token in rank order, with the two ids that merge into it.
fn tokens() -> impl Iterator<Item = (&'static [u8], [u32; 2])> {
    let mut rest = TABLE;
    std::iter::from_fn(move || {
        let (&[length, ref ids @ ..], tail) = rest.split_first_chunk::<7>()?;
        let token;
        (token, rest) = tail.split_at(usize::from(length));
        Some((token, [0, 3].map(|at| u32::from_le_bytes([ids[at], ids[at + 1], ids[at + 2], 0]))))
    })
}

pub fn load() -> Result<Pipeline> {
    let specials = [("<|endoftext|>".to_owned(), 199_999), ("<|endofprompt|>".to_owned(), 200_018)];
    let bytes = tokens().take(256).map(|(token, _)| token).zip(0..);
    let pipeline = ranks::assemble(bytes, std::iter::empty(), bitcannon::regexes::O200K, &specials)?;
    Ok(pipeline.merging_with(Bpe::new(tokens())))
}
