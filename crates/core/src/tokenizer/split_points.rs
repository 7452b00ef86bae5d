//! Splits runs of Chinese, Japanese and Korean characters before they are merged.
//!
//! The split patterns leave a whole clause as one word, which never repeats and goes through the library's slowest
//! merge. Yet most neighbours in it are joined by no token. Split at those split points, it is mostly single tokens.
//!
//! # Invariant
//!
//! No token of the vocabulary can lie across a split point, so no merge crosses one, and each side merges as it would in the
//! whole. One rule looks at a piece as a whole: with `ignore_merges`, a word that spells a token becomes that token
//! even if no merges lead to it. So there is no split point before the first or after the last character of such a token.

use tokenizers::pipeline::{Model, Span, Tokenize};

use super::{
    alphabet::Alphabet,
    stages::{Split, Stages, as_tokens},
};

/// The characters from U+3000 to U+FFFF, all of three bytes, start with these.
fn is_lead(byte: u8) -> bool {
    (0xE3..=0xEF).contains(&byte)
}

/// Whether enough of `text` is such characters. In other text, looking for them costs more than it saves.
pub fn pays_off(text: &str) -> bool {
    // Sums of single bytes become vector instructions.
    let count = |chunk: &[u8]| usize::from(chunk.iter().map(|&byte| u8::from(is_lead(byte))).sum::<u8>());
    !text.is_ascii() && text.as_bytes().chunks(128).map(count).sum::<usize>() * 32 > text.len()
}

/// A set that may claim keys that it was never given, which only costs a split point.
struct Filter<const BITS: u32>(Box<[u64]>);

impl<const BITS: u32> Filter<BITS> {
    fn new() -> Self {
        Self(vec![0; 1 << (BITS - 6)].into())
    }

    /// The word and the bit for up to three bytes on each side of a boundary.
    fn place(left: &[u8], right: &[u8]) -> (usize, u64) {
        let pack = |bytes: &[u8]| bytes.iter().fold(0, |packed, &byte| packed << 8 | u64::from(byte));
        let hash = (pack(left) << 24 | pack(right)).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - BITS);
        ((hash >> 6) as usize, 1 << (hash & 63))
    }

    fn insert(&mut self, left: &[u8], right: &[u8]) {
        let (word, bit) = Self::place(left, right);
        self.0[word] |= bit;
    }

    fn contains(&self, left: &[u8], right: &[u8]) -> bool {
        let (word, bit) = Self::place(left, right);
        self.0[word] & bit != 0
    }
}

pub struct SplitPoints {
    /// Neighbours that some token holds whole.
    joined: Filter<21>,
    /// The few where a token holds part of a character, which is then known by its byte nearest the boundary.
    partly_joined: Filter<17>,
}

impl SplitPoints {
    /// For a model that is plain BPE; `None` unless it is also byte-level.
    pub fn of(library: &tokenizers::Tokenizer) -> Option<Self> {
        let Model::BPE(bpe) = library.get_model() else { return None };
        let alphabet = Alphabet::new();
        // A byte without a token is dropped, and its neighbours meet.
        let is_known = |byte| library.token_to_id(&alphabet.spell(&[byte])).is_some();
        if !bpe.is_byte_level() || !Stages::can_run(library) || !(0x80..=0xBF).chain(0xE3..=0xEF).all(is_known) {
            return None;
        }
        let tokens = library.get_vocab(false).filter_map(|(spelling, id)| Some((alphabet.read(&spelling)?, id)));
        let mut scratch = bpe.init_scratch();
        Some(Self::from_tokens(tokens, |word, out| _ = as_tokens(out, |out| bpe.tokenize(word, &mut scratch, out))))
    }

    /// `merge` appends the ids of a word.
    pub fn from_tokens(
        tokens: impl Iterator<Item = (impl AsRef<[u8]>, u32)>,
        mut merge: impl FnMut(&str, &mut Vec<u32>),
    ) -> Self {
        let (mut points, mut merged) = (Self { joined: Filter::new(), partly_joined: Filter::new() }, Vec::new());
        for (token, id) in tokens.filter(|(token, _)| token.as_ref().iter().copied().any(is_lead)) {
            points.join(token.as_ref());
            if let Ok(text) = str::from_utf8(token.as_ref()) {
                // With a NUL after it, the token is not a whole word and has to be merged.
                merged.clear();
                merge(&format!("{text}\0"), &mut merged);
                if merged.len() != 2 || merged[0] != id {
                    points.fence(token.as_ref());
                }
            }
        }
        points
    }

    fn join(&mut self, token: &[u8]) {
        for at in (1..token.len()).filter(|&at| is_lead(token[at]) && !token[at - 1].is_ascii()) {
            let left = &token[if at < 3 { at - 1 } else { at - 3 }..at];
            let right = token.get(at..at + 3).unwrap_or(&token[at..=at]);
            if left.len() + right.len() == 6 {
                self.joined.insert(left, right);
            } else {
                self.partly_joined.insert(left, right);
            }
        }
    }

    /// Rules out every split point that could make `token`, whole characters, a piece of its own.
    fn fence(&mut self, token: &[u8]) {
        (0x80..=0xBF).for_each(|last| self.partly_joined.insert(&[last], &token[..3]));
        (0xE3..=0xEF).for_each(|lead| self.partly_joined.insert(&token[token.len() - 3..], &[lead]));
    }

    /// `|` and not `||`, since no processor could predict a branch on these.
    fn is_split_point(&self, left: &[u8], right: &[u8]) -> bool {
        let partly = &self.partly_joined;
        !(self.joined.contains(left, right)
            | partly.contains(&left[2..], right)
            | partly.contains(left, &right[..1])
            | partly.contains(&left[2..], &right[..1]))
    }
}

impl Split for SplitPoints {
    fn split(&self, text: &str, word: Span, pieces: &mut Vec<Span>) {
        let text = &text.as_bytes()[..word.range().end];
        let (mut start, mut at, mut count) = (word.start, word.start, pieces.len());
        pieces.resize(count + word.range().len() / 3 + 1, Span::default());
        while let Some(&[a, b, c, d, e, f]) = text[at as usize..].first_chunk() {
            at += if is_lead(a) { 3 } else { 1 };
            if is_lead(a) && is_lead(d) {
                // Writing every piece and counting some needs no branch either.
                let is_split_point = self.is_split_point(&[a, b, c], &[d, e, f]);
                pieces[count] = Span::new(start, at);
                count += usize::from(is_split_point);
                start = std::hint::select_unpredictable(is_split_point, at, start);
            }
        }
        pieces[count] = Span::new(start, word.end);
        pieces.truncate(count + 1);
    }
}
