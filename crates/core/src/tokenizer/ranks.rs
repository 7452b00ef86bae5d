//! tiktoken rank files, restated as the vocabulary and merges that `tokenizers` runs.

use std::collections::BTreeMap;

use ahash::{AHashMap, AHashSet};
use base64::{Engine, prelude::BASE64_STANDARD};
use tokenizers::{
    SplitDelimiterBehavior,
    models::bpe::{BPE, BpeConfig},
    pipeline::{Model, Normalizer, PostProcessor, PreTokenizer},
    pre_tokenizers::{Split, SplitPattern},
    vocab::{AddedToken, AddedVocabulary},
};

use super::alphabet::Alphabet;
use super::cuts::is_word_pattern;
use super::merges::{Ranks, left_half};
use super::pipeline::{Merging, Pipeline, check_id, invalid};
use crate::Result;

/// Finding a token's merge takes time quadratic in its length. The longest published token has 256 bytes.
const MAX_TOKEN_BYTES: usize = 4096;

/// The pipeline and its fingerprint.
pub fn load(file: &str, pattern: &str, specials: &[(String, u32)]) -> Result<(Pipeline, [u8; 32])> {
    let tokens = parse(file)?;
    let mut ranks: Ranks = tokens.iter().cloned().collect();
    if ranks.len() < tokens.len() || tokens.windows(2).any(|pair| pair[0].1 == pair[1].1) {
        return Err(invalid("a token or a rank is listed twice"));
    }
    if let Some(byte) = (0..=u8::MAX).find(|byte| !ranks.contains_key(&[*byte][..])) {
        return Err(invalid(format!("no token stands for the byte {byte:#04x}")));
    }
    if let Some((text, id)) = specials.iter().find(|(_, id)| tokens.binary_search_by_key(id, |token| token.1).is_ok()) {
        return Err(invalid(format!("the id {id} of the special token {text:?} is also a rank")));
    }

    let entries = || tokens.iter().map(|(token, rank)| (&token[..], *rank));
    let merges = entries().filter_map(|(token, _)| Some(token.split_at(left_half(&mut ranks, token)?)));
    let pipeline = assemble(entries(), merges, pattern, specials)?;

    let mut named: Vec<_> = specials.iter().map(|(text, id)| (text.as_bytes(), *id)).collect();
    named.sort_unstable();
    let mut hasher = blake3::Hasher::new();
    for (bytes, id) in entries().chain([(pattern.as_bytes(), u32::MAX)]).chain(named) {
        hasher.update(&id.to_le_bytes()).update(&(bytes.len() as u64).to_le_bytes()).update(bytes);
    }
    Ok((pipeline, hasher.finalize().into()))
}

/// The file's tokens in rank order.
fn parse(file: &str) -> Result<Vec<(Vec<u8>, u32)>> {
    let mut tokens = Vec::new();
    for (line, number) in file.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty()) {
        let (token, rank) = line
            .split_once(char::is_whitespace)
            .and_then(|(token, rank)| Some((BASE64_STANDARD.decode(token).ok()?, rank.trim().parse::<u32>().ok()?)))
            .filter(|(token, _)| token.len() <= MAX_TOKEN_BYTES)
            .ok_or_else(|| invalid(format!("line {number} is not a base64 token and its rank")))?;
        check_id(rank.into())?;
        tokens.push((token, rank));
    }
    tokens.sort_unstable_by_key(|(_, rank)| *rank);
    Ok(tokens)
}

/// Builds a byte-level pipeline from tokens with their ids, and merges in the order that they apply.
pub fn assemble<'a>(
    tokens: impl Iterator<Item = (&'a [u8], u32)>,
    merges: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    pattern: &str,
    specials: &[(String, u32)],
) -> Result<Pipeline> {
    let alphabet = Alphabet::new();
    let spell = |bytes| alphabet.spell(bytes);
    let mut config = BpeConfig::default();
    config.vocab = tokens.map(|(token, id)| (spell(token), id)).collect();
    config.merges = merges.map(|(left, right)| (spell(left), spell(right))).collect();
    config.byte_level = true;
    config.ignore_merges = true;
    let model = Model::BPE(BPE::from_config(config).map_err(invalid)?);

    let ids: AHashMap<&str, u32> = specials.iter().map(|(text, id)| (text.as_str(), *id)).collect();
    if specials.iter().map(|(_, id)| id).collect::<AHashSet<_>>().len() < specials.len() {
        return Err(invalid("two special tokens have the same id"));
    }
    let mut added = AddedVocabulary::new();
    let declared = specials.iter().map(|(text, _)| AddedToken::from(text, true));
    added.add_tokens::<Normalizer>(declared, 0, |text| ids.get(text).copied(), None).map_err(invalid)?;

    let regex = SplitPattern::Regex(pattern.into());
    let split = if is_word_pattern(pattern) {
        Split::native(regex, SplitDelimiterBehavior::Isolated, false)
    } else {
        // tiktoken drops what its pattern does not match.
        Split::new(regex, SplitDelimiterBehavior::Removed, true)
    };
    let split = PreTokenizer::Split(split.map_err(|error| invalid(format!("its pattern is not valid: {error}")))?);
    let (post, roles) = (PostProcessor::default(), BTreeMap::new());
    let library = tokenizers::Tokenizer::from_parts(added, vec![], None, split, model, post, None, roles, None, None);
    Pipeline::new(library, Merging::Plain)
}
