//! Takes the o200k vocabulary from `tiktoken-rs` and lays it out so that loading it parses nothing.

use std::{env, fs, path::PathBuf};

const O200K_TOKENS: u32 = 199_998;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let o200k = tiktoken_rs::o200k_base()?;
    let tokens = (0..O200K_TOKENS).map(|id| o200k.decode_bytes(&[id])).collect::<Result<Vec<_>, _>>()?;
    let mut ranks = tokens.iter().cloned().zip(0..).collect();

    // For each token in rank order: its length, the length of the left half of its merge, and its bytes.
    let mut table = Vec::new();
    for (token, rank) in tokens.iter().zip(0..) {
        // Wherever a token forms, the merges inside it run as they do when it stands alone, so only the last
        // of those can ever produce it. That keeps 200,000 of the 446,189 ways to split a token in two.
        let mut left = 0;
        if token.len() > 1 {
            std::collections::HashMap::remove(&mut ranks, token);
            if let [first, _] = tiktoken_rs::byte_pair_split(token, &ranks)[..] {
                left = first.len();
            }
            ranks.insert(token.clone(), rank);
        }
        table.extend([u8::try_from(token.len())?, u8::try_from(left)?]);
        table.extend(token);
    }

    let folder = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(folder.join("o200k.digest"), blake3::hash(&table).as_bytes())?;
    fs::write(folder.join("o200k.table"), table)?;
    Ok(())
}
