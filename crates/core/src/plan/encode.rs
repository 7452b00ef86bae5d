//! Turns the records of unseen parts into tokens.

use std::sync::Arc;

use super::parallel;
use super::part::{Mark, Owner, Part, RESERVED, token_bytes};
use super::record::{self, Descriptor, Encoding};
use super::reuse::{self, Reused};
use crate::json::Json;
use crate::tokenizer::{Specials, Tokenizer};
use crate::utf16::to_utf8;
use crate::{Key, Result};

/// Each part has this many reserved tokens: one between each two fields, and the rest before the first.
const BOUNDARY_TOKENS: usize = 4;
const FIELD_SEPARATOR: u32 = RESERVED | 0x100;
/// A digest as tokens: 31 bits each.
const DIGEST_TOKENS: u32 = 8;
/// Long text is tokenized in stretches of about this many units, each ending at a safe cut.
pub const STRETCH_UNITS: usize = 4096;
/// How far to look for a safe cut before trying again a stretch further on.
const SEARCH_UNITS: usize = 256;

/// A part that the store does not hold.
pub struct Unseen {
    pub hash: u64,
    pub record: Box<[u16]>,
    pub similar: Option<Arc<Part>>,
}

/// A run of a part's tokens, before they are made.
enum Run<'a> {
    Fixed(Vec<u32>),
    Reused(Reused<'a>),
    /// A field, or a stretch of one. `marked` says that later parts may take tokens from it.
    Text {
        units: &'a [u16],
        encoding: Encoding,
        marked: bool,
    },
}

pub struct Encoder<'a> {
    pub tokenizer: &'a Tokenizer,
    pub secret: &'a [u8; 32],
    pub owner: Owner,
    pub threads: usize,
}

impl Encoder<'_> {
    pub fn encode(&self, unseen: Vec<Unseen>) -> Result<Vec<Part>> {
        let runs = unseen.iter().map(|part| self.runs_of(part)).collect::<Result<Vec<_>>>()?;
        let texts: Vec<_> = (runs.iter().flatten())
            .filter_map(
                |run| if let Run::Text { units, encoding, .. } = run { Some((*units, *encoding)) } else { None },
            )
            .collect();
        let mut made = parallel::map(&texts, self.threads, |&(units, encoding)| self.tokenize(units, encoding));
        let joined = runs.into_iter().map(|runs| join(runs, &mut made)).collect::<Result<Vec<_>>>()?;
        drop(made);
        unseen.into_iter().zip(joined).map(|(part, (tokens, marks))| self.finish(part, tokens, marks)).collect()
    }

    fn runs_of<'a>(&self, part: &'a Unseen) -> Result<Vec<Run<'a>>> {
        let fields: Vec<_> = record::fields(&part.record).collect();
        let tag = fields.last().map_or(0, |(descriptor, _)| descriptor.tag());
        let mut runs = Vec::with_capacity(2 * fields.len());
        for (index, &(descriptor, units)) in fields.iter().enumerate() {
            let encoding = descriptor.encoding()?;
            match (encoding, index) {
                (Encoding::Salt, _) => continue,
                (Encoding::Rendered, _) => {}
                (_, 0) => {
                    runs.push(Run::Fixed(vec![RESERVED | tag; (BOUNDARY_TOKENS + 1).saturating_sub(fields.len())]));
                }
                _ => runs.push(Run::Fixed(vec![FIELD_SEPARATOR])),
            }
            match encoding {
                Encoding::Digest => runs.push(Run::Fixed(digest_tokens(units))),
                Encoding::Text | Encoding::Rendered if descriptor.ends_part() && units.len() > STRETCH_UNITS => {
                    self.add_long_text(&mut runs, descriptor, encoding, units, part.similar.as_deref());
                }
                _ => runs.push(Run::Text { units, encoding, marked: false }),
            }
        }
        Ok(runs)
    }

    fn add_long_text<'a>(
        &self,
        runs: &mut Vec<Run<'a>>,
        descriptor: Descriptor,
        encoding: Encoding,
        field: &'a [u16],
        similar: Option<&'a Part>,
    ) {
        let [head, tail] = similar.map(|part| reuse::shared_ends(descriptor, field, part)).unwrap_or_default();
        let mut rest = &field[head.units..field.len() - tail.units];
        runs.push(Run::Reused(head));
        while !rest.is_empty() {
            let (units, later) = rest.split_at(self.next_cut(rest));
            runs.push(Run::Text { units, encoding, marked: true });
            rest = later;
        }
        runs.push(Run::Reused(tail));
    }

    /// The first safe cut found at least a stretch into `text`, or its end.
    fn next_cut(&self, text: &[u16]) -> usize {
        let cut_near = |from: usize| {
            let window = to_utf8(&text[from..from + SEARCH_UNITS]);
            // The window may have halved a surrogate pair at either end, so its first and last characters do not count.
            let cut = self.tokenizer.next_safe_cut(&window, 8).filter(|cut| cut + 8 < window.len())?;
            Some(from + window[..cut].encode_utf16().count())
        };
        let last_start = text.len().saturating_sub(SEARCH_UNITS);
        (STRETCH_UNITS..last_start).step_by(STRETCH_UNITS).find_map(cut_near).unwrap_or(text.len())
    }

    fn tokenize(&self, units: &[u16], encoding: Encoding) -> Result<Vec<u32>> {
        let sent = to_utf8(units);
        let text = match encoding {
            Encoding::JsonValue => Json::parse(&sent).map_or(sent, |json| json.canonical()),
            Encoding::OpaqueJson => Json::parse(&sent)?.opaque(),
            _ => sent,
        };
        let specials = if encoding == Encoding::Rendered { Specials::Parsed } else { Specials::AsText };
        let mut tokens = Vec::with_capacity(text.len() / 3);
        self.tokenizer.encode(&text, specials, &mut tokens)?;
        tokens.shrink_to_fit();
        Ok(tokens)
    }

    fn finish(&self, Unseen { hash, record, .. }: Unseen, tokens: Vec<u32>, marks: Vec<Mark>) -> Result<Part> {
        let mut hasher = blake3::Hasher::new_keyed(self.secret);
        hasher.update(token_bytes(&tokens)).update(&self.owner.tenant.0);
        let mut padding = 0;
        for (descriptor, units) in record::fields(&record) {
            match descriptor.encoding()? {
                Encoding::Digest => padding = descriptor.weight().saturating_sub(DIGEST_TOKENS),
                Encoding::Salt => _ = hasher.update(Json::parse(&to_utf8(units))?.canonical().as_bytes()),
                _ => {}
            }
        }
        let digest = Key::from(hasher.update(&padding.to_le_bytes()).finalize());
        Ok(Part { owner: self.owner, hash, record, tokens: tokens.into(), padding, marks: marks.into(), digest })
    }
}

/// A part's tokens and marks, taking the tokens of each of its texts from `made`.
fn join(runs: Vec<Run>, made: &mut impl Iterator<Item = Result<Vec<u32>>>) -> Result<(Vec<u32>, Vec<Mark>)> {
    let guess = |run: &Run| if let Run::Text { units, .. } = run { units.len() / 3 } else { BOUNDARY_TOKENS };
    let (mut tokens, mut marks, mut units_before) = (Vec::with_capacity(runs.iter().map(guess).sum()), Vec::new(), 0);
    for run in runs {
        let place = |mark: &Mark| Mark { units: units_before + mark.units, tokens: tokens.len() + mark.tokens };
        match run {
            Run::Fixed(fixed) => tokens.extend(fixed),
            Run::Reused(reused) => {
                marks.extend(reused.marks.iter().map(place));
                tokens.extend(reused.tokens);
                units_before += reused.units;
            }
            Run::Text { units, marked, .. } => {
                if marked {
                    marks.push(place(&Mark { units: 0, tokens: 0 }));
                    units_before += units.len();
                }
                tokens.extend(made.next().transpose()?.unwrap_or_default());
            }
        }
    }
    Ok((tokens, marks))
}

fn digest_tokens(units: &[u16]) -> Vec<u32> {
    let digest = blake3::hash(to_utf8(units).as_bytes());
    digest.as_bytes().as_chunks().0.iter().map(|&bytes| RESERVED | u32::from_le_bytes(bytes)).collect()
}
