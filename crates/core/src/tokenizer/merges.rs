//! Recovers merges from tiktoken ranks, which list only tokens. `build.rs` uses this too.

pub type Ranks = rustc_hash::FxHashMap<Vec<u8>, u32>;

/// The length of the left half of the merge that makes `token`, or `None` if no merge can.
///
/// tiktoken joins any two neighbours that spell a token. But wherever a token forms, the merges inside it run as they
/// do when it stands alone, so only the last of those ever makes it. For o200k that keeps 200,000 of 446,189 splits.
pub fn left_half(ranks: &mut Ranks, token: &[u8]) -> Option<usize> {
    if token.len() < 2 {
        return None;
    }
    let (key, rank) = ranks.remove_entry(token)?;
    let halves = tiktoken_rs::byte_pair_split(token, ranks);
    ranks.insert(key, rank);
    (halves.len() == 2).then(|| halves[0].len())
}
