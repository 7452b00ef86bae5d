//! Takes from an earlier part the tokens of whatever a long field shares with it at either end.
//!
//! Invariant: only the character on each side of a safe cut decides that it is one. So a mark that lies further than
//! that inside the shared text is a safe cut of the new field too, with the same tokens beyond it.

use super::part::{Mark, Part};
use super::record::Descriptor;

/// One character, which may be a surrogate pair.
const MARGIN_UNITS: usize = 2;

/// Tokens that need not be made again. Marks count from the start of `tokens` and of their text.
#[derive(Default)]
pub struct Reused<'a> {
    pub units: usize,
    pub tokens: &'a [u32],
    pub marks: Vec<Mark>,
}

/// The reusable head and tail of `field`. They never overlap.
pub fn shared_ends<'a>(descriptor: Descriptor, field: &[u16], earlier: &'a Part) -> [Reused<'a>; 2] {
    let (Some((_, old)), Some(start)) =
        (earlier.last_field().filter(|(kind, _)| *kind == descriptor), earlier.marks.first())
    else {
        return Default::default();
    };
    let head = matching_length(field.chunks(CHUNK), old.chunks(CHUNK));
    let tail = matching_length(field[head..].rchunks(CHUNK), old[head..].rchunks(CHUNK));

    let within = |from: Mark, to: Mark| Reused {
        units: to.units - from.units,
        tokens: &earlier.tokens[from.tokens..to.tokens],
        marks: (earlier.marks.iter().filter(|mark| (from.units..to.units).contains(&mark.units)))
            .map(|mark| Mark { units: mark.units - from.units, tokens: mark.tokens - from.tokens })
            .collect(),
    };
    let end = Mark { units: old.len(), tokens: earlier.tokens.len() };
    let head_end = earlier.marks.iter().rfind(|mark| mark.units + MARGIN_UNITS <= head);
    let tail_start = earlier.marks.iter().find(|mark| old.len() - mark.units + MARGIN_UNITS <= tail);
    [within(*start, *head_end.unwrap_or(start)), within(*tail_start.unwrap_or(&end), end)]
}

const CHUNK: usize = 64;

/// The units in the chunks that are equal, up to the first that is not.
fn matching_length<'a>(new: impl Iterator<Item = &'a [u16]>, old: impl Iterator<Item = &'a [u16]>) -> usize {
    new.zip(old).take_while(|(new, old)| new == old).map(|(new, _)| new.len()).sum()
}
