//! Turns the records of unseen parts into tokens and digests.

use super::blocks::BlockHasher;
use super::parallel;
use super::part::{Mark, Owner, Part, RESERVED, token_bytes};
use super::record::{self, Encoding};
use super::runs::{Run, Text, Unseen, runs_of};
use crate::json::Json;
use crate::tokenizer::{Specials, Tokenizer};
use crate::utf16::to_utf8;
use crate::{Key, Result};

/// A digest as tokens: 31 bits each.
const DIGEST_TOKENS: u32 = 8;
/// A long part's tokens are hashed this many at a time: a size at which BLAKE3 is at full speed, while they are still
/// in the processor's cache and other threads are still tokenizing.
const TOKENS_HASHED_AT_ONCE: usize = 16 * 1024;

/// All of a part but its record.
pub struct Encoded {
    tokens: Vec<u32>,
    marks: Vec<Mark>,
    padding: u32,
    pub digest: Key,
}

impl Encoded {
    pub fn len(&self) -> usize {
        self.tokens.len() + self.padding as usize
    }

    pub fn into_part(self, owner: Owner, Unseen { hash, record, .. }: Unseen) -> Part {
        let Self { tokens, marks, padding, digest } = self;
        Part { owner, hash, record, tokens: tokens.into(), padding, marks: marks.into(), digest }
    }
}

/// Encodes the next unseen part, and adds it to the blocks.
pub type EncodeNext<'a> = dyn FnMut(&mut BlockHasher) -> Result<Encoded> + 'a;
type AppendTokens<'a> = dyn FnMut(&Text, &mut Vec<u32>) -> Result<()> + 'a;

pub struct Encoder<'a> {
    pub tokenizer: &'a Tokenizer,
    pub secret: &'a [u8; 32],
    pub owner: Owner,
    pub threads: usize,
}

impl Encoder<'_> {
    /// Lets `consume` take the parts one by one. With several threads, the others tokenize ahead of it.
    pub fn encode<T>(&self, unseen: &[Unseen], consume: impl FnOnce(&mut EncodeNext) -> Result<T>) -> Result<T> {
        let runs = unseen.iter().map(|part| runs_of(self.tokenizer, part)).collect::<Result<Vec<_>>>()?;
        let consume_with = |append: &mut AppendTokens| {
            let mut parts = unseen.iter().zip(&runs);
            consume(&mut |blocks| {
                let (part, runs) = parts.next().expect("no more parts are taken than were given");
                self.encode_part(&part.record, runs, append, blocks)
            })
        };
        if self.threads == 1 {
            return consume_with(&mut |text, tokens| self.tokenize(text, tokens));
        }
        let texts: Vec<_> =
            runs.iter().flatten().filter_map(|run| if let Run::Text(text) = run { Some(text) } else { None }).collect();
        let tokenize = |text: &&Text| {
            let mut tokens = Vec::new();
            self.tokenize(text, &mut tokens).map(|()| tokens)
        };
        parallel::map_ahead(&texts, self.threads - 1, tokenize, |made| {
            consume_with(&mut |_, tokens| made.next().expect("each text is tokenized").map(|made| tokens.extend(made)))
        })
    }

    fn tokenize(&self, &Text { units, encoding, .. }: &Text, tokens: &mut Vec<u32>) -> Result<()> {
        let sent = to_utf8(units);
        let text = match encoding {
            Encoding::JsonValue => Json::parse(&sent).map_or(sent, |json| json.canonical()),
            Encoding::OpaqueJson => Json::parse(&sent)?.opaque(),
            _ => sent,
        };
        let specials = if encoding == Encoding::Rendered { Specials::Parsed } else { Specials::AsText };
        self.tokenizer.encode(&text, specials, tokens)
    }

    fn encode_part(
        &self,
        record: &[u16],
        runs: &[Run],
        append: &mut AppendTokens,
        blocks: &mut BlockHasher,
    ) -> Result<Encoded> {
        let (mut tokens, mut marks) = (Vec::with_capacity(record.len() / 3 + 8), Vec::new());
        let mut hasher = blake3::Hasher::new_keyed(self.secret);
        let mut hash = |tokens: &[u32]| {
            hasher.update(token_bytes(tokens));
            blocks.add_tokens(tokens);
        };
        let (mut units_before, mut fed) = (0, 0);
        for run in runs {
            let place = |mark: &Mark| Mark { units: units_before + mark.units, tokens: tokens.len() + mark.tokens };
            match run {
                &Run::Boundary { token, count } => tokens.extend(std::iter::repeat_n(token, count)),
                Run::Digest(units) => tokens.extend(digest_tokens(units)),
                Run::Reused(reused) => {
                    marks.extend(reused.marks.iter().map(place));
                    tokens.extend(reused.tokens);
                    units_before += reused.units;
                }
                Run::Text(text) => {
                    if text.marked {
                        marks.push(place(&Mark { units: 0, tokens: 0 }));
                        units_before += text.units.len();
                    }
                    append(text, &mut tokens)?;
                }
            }
            for batch in tokens[fed..].chunks_exact(TOKENS_HASHED_AT_ONCE) {
                hash(batch);
                fed += batch.len();
            }
        }
        hash(&tokens[fed..]);

        hasher.update(&self.owner.tenant.0);
        let mut padding = 0;
        for (descriptor, units) in record::fields(record) {
            match descriptor.encoding()? {
                Encoding::Digest => padding = descriptor.weight().saturating_sub(DIGEST_TOKENS),
                Encoding::Salt => _ = hasher.update(Json::parse(&to_utf8(units))?.canonical().as_bytes()),
                _ => {}
            }
        }
        let digest = Key::from(hasher.update(&padding.to_le_bytes()).finalize());
        let encoded = Encoded { tokens, marks, padding, digest };
        blocks.end_part(encoded.len(), padding, digest)?;
        Ok(encoded)
    }
}

fn digest_tokens(units: &[u16]) -> [u32; DIGEST_TOKENS as usize] {
    let digest = blake3::hash(to_utf8(units).as_bytes());
    std::array::from_fn(|index| RESERVED | u32::from_le_bytes(digest.as_bytes().as_chunks().0[index]))
}
