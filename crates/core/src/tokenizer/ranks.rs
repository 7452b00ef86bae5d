//! tiktoken rank files, restated as the vocabulary and merges that `tokenizers` runs.

use std::collections::BTreeMap;

use ahash::AHashMap;
use base64::{Engine, prelude::BASE64_STANDARD};
use tokenizers::{
    SplitDelimiterBehavior,
    models::bpe::{BPE, BpeConfig},
    pipeline::{Model, Normalizer, PostProcessor, PreTokenizer},
    pre_tokenizers::{Split, SplitPattern},
    vocab::{AddedToken, AddedVocabulary},
};

use super::cuts::is_word_pattern;
use super::pipeline::{Pipeline, invalid};
use crate::Result;

pub fn load(file: &[u8], pattern: &str, specials: &[(String, u32)]) -> Result<Pipeline> {
    let tokens = parse(file)?;
    let ranks: AHashMap<&[u8], u32> = tokens.iter().map(|(token, rank)| (&token[..], *rank)).collect();
    // tiktoken joins any two neighbours that spell a token, lowest rank first.
    let merges = tokens.iter().flat_map(|(token, _)| {
        let halves = (1..token.len()).map(|at| token.split_at(at));
        halves.filter(|(left, right)| ranks.contains_key(left) && ranks.contains_key(right))
    });
    assemble(tokens.iter().map(|(token, rank)| (&token[..], *rank)), merges, pattern, specials)
}

/// The file's tokens in rank order.
fn parse(file: &[u8]) -> Result<Vec<(Vec<u8>, u32)>> {
    let text = str::from_utf8(file).map_err(invalid)?;
    let mut tokens = Vec::new();
    for (line, number) in text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
        let entry = line
            .trim()
            .split_once(char::is_whitespace)
            .and_then(|(token, rank)| Some((BASE64_STANDARD.decode(token).ok()?, rank.trim().parse().ok()?)));
        tokens.push(entry.ok_or_else(|| invalid(format!("line {number} is not a base64 token and its rank")))?);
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
    let alphabet = alphabet();
    let spell = |bytes: &[u8]| bytes.iter().map(|&byte| alphabet[usize::from(byte)]).collect::<String>();
    let mut config = BpeConfig::default();
    config.vocab = tokens.map(|(token, id)| (spell(token), id)).collect();
    config.merges = merges.map(|(left, right)| (spell(left), spell(right))).collect();
    config.byte_level = true;
    config.ignore_merges = true;
    let model = Model::BPE(BPE::from_config(config).map_err(invalid)?);

    let ids: AHashMap<&str, u32> = specials.iter().map(|(text, id)| (text.as_str(), *id)).collect();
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
    Pipeline::new(tokenizers::Tokenizer::from_parts(added, vec![], None, split, model, post, None, roles, None, None))
}

/// GPT-2's printable stand-in for each byte, in which byte-level vocabularies are written.
fn alphabet() -> [char; 256] {
    let mut stand_ins = '\u{100}'..;
    let mut alphabet = ['\0'; 256];
    for (letter, byte) in alphabet.iter_mut().zip(0..=u8::MAX) {
        let printable = matches!(byte, b'!'..=b'~' | 0xA1..=0xAC | 0xAE..=0xFF);
        *letter = if printable { char::from(byte) } else { stand_ins.next().unwrap_or_default() };
    }
    alphabet
}
