//! Finds a prompt's parts in its rendered template, so that their text is tokenized once.
//!
//! Invariant: between two safe cuts, text without a special token has the same tokens wherever it stands. A part that
//! the template drops or rewrites is not found, which costs only time.

use std::ops::Range;
use std::sync::Arc;

use memchr::memmem;

use super::part::{Part, RESERVED};
use super::record::Encoding;
use crate::Result;
use crate::tokenizer::{MAX_UNCUT_BYTES, Specials, Tokenizer};
use crate::utf16::{WIDEST_UNIT, to_utf8};

/// A shorter text is tokenized again as quickly as it is found.
const MIN_UNITS: usize = 384;
/// How far from either end of a part its cuts are looked for, nearest first.
const EDGE_BYTES: [usize; 2] = [32, 192];
const OPENING_BYTES: usize = 64;
/// How far after one part the next is looked for. The template's own text lies between, such as a list of tools.
const REACH_BYTES: usize = 256 * 1024;

/// A stretch of rendered text whose tokens a part holds.
pub struct Quote {
    pub bytes: Range<usize>,
    part: Arc<Part>,
    tokens: Range<usize>,
}

impl Quote {
    pub fn tokens(&self) -> &[u32] {
        &self.part.tokens[self.tokens.clone()]
    }
}

/// In order, and never overlapping. The caller must pass over any that holds a special token.
pub fn find_quotes(
    tokenizer: &Tokenizer,
    parts: impl Iterator<Item = Arc<Part>>,
    rendered: &str,
) -> Result<Vec<Quote>> {
    let mut quotes: Vec<Quote> = Vec::new();
    for part in parts {
        let from = quotes.last().map_or(0, |quote| quote.bytes.end);
        quotes.extend(find_quote(tokenizer, part, rendered, from)?);
    }
    Ok(quotes)
}

fn find_quote(tokenizer: &Tokenizer, part: Arc<Part>, rendered: &str, from: usize) -> Result<Option<Quote>> {
    let Some((descriptor, units)) = part.last_field() else { return Ok(None) };
    if descriptor.encoding()? != Encoding::Text || units.len() < MIN_UNITS || has_forced_cut(&part, units.len()) {
        return Ok(None);
    }
    let text = to_utf8(units);
    let Some(inner) = between_cuts(tokenizer, &text) else { return Ok(None) };
    // The character on the outer side of each cut decides it too.
    let outer = text.floor_char_boundary(inner.start - 1)..text.ceil_char_boundary(inner.end + 1);
    let (wanted, rest) = (&text.as_bytes()[outer.clone()], &rendered.as_bytes()[from..]);
    let found = memmem::find(&rest[..rest.len().min(REACH_BYTES)], &wanted[..wanted.len().min(OPENING_BYTES)]);
    let Some(at) = found.filter(|&at| rest[at..].starts_with(wanted)) else { return Ok(None) };

    let count = |edge: &str| {
        let mut tokens = Vec::new();
        tokenizer.encode(edge, Specials::AsText, &mut tokens).map(|()| tokens.len())
    };
    let field_start = part.tokens.iter().rposition(|token| token & RESERVED != 0).map_or(0, |last| last + 1);
    let tokens = field_start + count(&text[..inner.start])?..part.tokens.len() - count(&text[inner.end..])?;
    let start = from + at + inner.start - outer.start;
    Ok(Some(Quote { bytes: start..start + inner.len(), part, tokens }))
}

/// From a safe cut near the start to one near the end. Templates trim white space, so none is taken from there.
fn between_cuts(tokenizer: &Tokenizer, text: &str) -> Option<Range<usize>> {
    let text = text.trim_end();
    let start = tokenizer.next_safe_cut(&text[..text.floor_char_boundary(EDGE_BYTES[1])], 0)?;
    let end = EDGE_BYTES.iter().find_map(|&edge| tokenizer.next_safe_cut(text, text.len().checked_sub(edge)?))?;
    (start < end).then_some(start..end)
}

/// Whether it may hold a run that is cut by its length, at a place that depends on what stands before it.
fn has_forced_cut(part: &Part, units: usize) -> bool {
    let ends = part.marks.iter().skip(1).map(|mark| mark.units).chain([units]);
    part.marks.iter().zip(ends).any(|(mark, end)| (end - mark.units) * WIDEST_UNIT > MAX_UNCUT_BYTES)
}
