//! Takes the o200k vocabulary from `tiktoken-rs` and lays it out so that loading it parses nothing.

use std::{env, fs, path::PathBuf};

#[path = "src/tokenizer/merges.rs"]
mod merges;

const O200K_TOKENS: u32 = 199_998;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let o200k = tiktoken_rs::o200k_base()?;
    let tokens = (0..O200K_TOKENS).map(|id| o200k.decode_bytes(&[id])).collect::<Result<Vec<_>, _>>()?;
    let mut ranks: merges::Ranks = tokens.iter().cloned().zip(0..).collect();

    // For each token in rank order: its length, the ids that merge into it in three bytes each, and its bytes.
    let mut table = Vec::new();
    for token in &tokens {
        table.push(u8::try_from(token.len())?);
        let halves = merges::left_half(&mut ranks, token).map(|left| token.split_at(left));
        // A token that no merge makes gets ids that no token has.
        let ids = halves.map_or([O200K_TOKENS; 2], |(left, right)| [ranks[left], ranks[right]]);
        table.extend(ids.iter().flat_map(|id| id.to_le_bytes().into_iter().take(3)));
        table.extend(token);
    }

    let folder = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(folder.join("o200k.digest"), blake3::hash(&table).as_bytes())?;
    fs::write(folder.join("o200k.table"), table)?;
    Ok(())
}
