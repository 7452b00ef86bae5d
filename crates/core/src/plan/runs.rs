//! Says where each of an unseen part's tokens is to come from.

use std::sync::Arc;

use super::part::{Part, RESERVED};
use super::record::{self, Descriptor, Encoding};
use super::reuse::{self, Reused};
use crate::Result;
use crate::tokenizer::Tokenizer;
use crate::utf16::to_utf8;

/// Each part has this many reserved tokens: one between each two fields, and the rest before the first.
const BOUNDARY_TOKENS: usize = 4;
const FIELD_SEPARATOR: u32 = RESERVED | 0x100;
/// Long text is tokenized in stretches of about this many units, each ending at a safe cut.
pub const STRETCH_UNITS: usize = 4096;
/// The first is shorter, since a prompt often opens with what varies, such as the time.
const FIRST_STRETCH_UNITS: usize = 256;
/// How far to look for a safe cut before trying again a stretch further on.
const SEARCH_UNITS: usize = 256;

/// A part that the store does not hold.
pub struct Unseen {
    pub hash: u64,
    pub record: Box<[u16]>,
    pub similar: Option<Arc<Part>>,
}

/// A field, or a stretch of one.
#[derive(Clone, Copy)]
pub struct Text<'a> {
    pub units: &'a [u16],
    pub encoding: Encoding,
    /// Whether later parts may take tokens from it.
    pub marked: bool,
}

/// A run of a part's tokens, before they are made.
pub enum Run<'a> {
    Boundary { token: u32, count: usize },
    Digest(&'a [u16]),
    Reused(Reused<'a>),
    Text(Text<'a>),
}

pub fn runs_of<'a>(tokenizer: &Tokenizer, part: &'a Unseen) -> Result<Vec<Run<'a>>> {
    let (fields, tag) = record::fields(&part.record).fold((0, 0), |(count, _), (field, _)| (count + 1, field.tag()));
    let mut runs = Vec::with_capacity(2 * fields);
    for (index, (descriptor, units)) in record::fields(&part.record).enumerate() {
        let encoding = descriptor.encoding()?;
        match (encoding, index) {
            (Encoding::Salt, _) => continue,
            (Encoding::Rendered, _) => {}
            (_, 0) => {
                runs.push(Run::Boundary { token: RESERVED | tag, count: (BOUNDARY_TOKENS + 1).saturating_sub(fields) });
            }
            _ => runs.push(Run::Boundary { token: FIELD_SEPARATOR, count: 1 }),
        }
        let text = Text { units, encoding, marked: false };
        match encoding {
            Encoding::Digest => runs.push(Run::Digest(units)),
            Encoding::Text | Encoding::Rendered if descriptor.ends_part() && units.len() > STRETCH_UNITS => {
                add_long_text(&mut runs, tokenizer, descriptor, text, part.similar.as_deref());
            }
            _ => runs.push(Run::Text(text)),
        }
    }
    Ok(runs)
}

fn add_long_text<'a>(
    runs: &mut Vec<Run<'a>>,
    tokenizer: &Tokenizer,
    descriptor: Descriptor,
    Text { units: field, encoding, .. }: Text<'a>,
    similar: Option<&'a Part>,
) {
    let [head, tail] = similar.map(|part| reuse::shared_ends(descriptor, field, part)).unwrap_or_default();
    let mut rest = &field[head.units..field.len() - tail.units];
    let mut at_start = head.units == 0;
    runs.push(Run::Reused(head));
    while !rest.is_empty() {
        let (units, later) =
            rest.split_at(next_cut(tokenizer, rest, if at_start { FIRST_STRETCH_UNITS } else { STRETCH_UNITS }));
        at_start = false;
        runs.push(Run::Text(Text { units, encoding, marked: true }));
        rest = later;
    }
    runs.push(Run::Reused(tail));
}

/// The first safe cut found at least `least` units into `text`, or its end.
fn next_cut(tokenizer: &Tokenizer, text: &[u16], least: usize) -> usize {
    let cut_near = |from: usize| {
        let window = to_utf8(&text[from..from + SEARCH_UNITS]);
        // The window may have halved a surrogate pair at either end, so its first and last characters do not count.
        let cut = tokenizer.next_safe_cut(&window, 8).filter(|cut| cut + 8 < window.len())?;
        Some(from + window[..cut].encode_utf16().count())
    };
    let last_start = text.len().saturating_sub(SEARCH_UNITS);
    (least..last_start).step_by(STRETCH_UNITS).find_map(cut_near).unwrap_or(text.len())
}
