//! The backend on the `tokenizers` crate.

use std::fmt::Display;

use ahash::AHashSet;
use tokenizers::{
    EncodeOptions,
    pipeline::{PatternMatcher, PreTokenizer},
};

use super::{Backend, Specials, cuts::SafeCuts};
use crate::{Error, Result};

/// Long texts go to the library in pieces of about this size. Its scratch buffers take nine bytes for each byte of
/// a piece and are never given back.
const WINDOW: usize = 16 * 1024;

pub fn invalid(cause: impl Display) -> Error {
    Error::InvalidTokenizer(cause.to_string())
}

/// The library sizes tables by the highest id of a vocabulary, so a stray one must not get that far.
pub fn check_id(id: u64) -> Result<()> {
    if id < 1 << 24 { Ok(()) } else { Err(invalid(format!("the token id {id} is not below 2^24"))) }
}

pub struct Pipeline {
    library: tokenizers::Tokenizer,
    cuts: Option<SafeCuts>,
    /// The special tokens that a rendered template may be cut before.
    cut_before: AHashSet<u32>,
}

impl Pipeline {
    /// `plain_bpe` says that the model is BPE with byte fallback and no rule that looks at a word as a whole.
    pub fn new(library: tokenizers::Tokenizer, plain_bpe: bool) -> Result<Self> {
        let added: Vec<_> = library.get_added_vocabulary().get_added_tokens_decoder().collect();
        if let Some((id, token)) = added.iter().find(|(id, _)| *id >= 1 << 31) {
            return Err(invalid(format!("the id {id} of {:?} is not below 2^31", token.content)));
        }
        // Whether a single-word token matches depends on its neighbours, which a cut would hide.
        let cut_before = if added.iter().any(|(_, token)| token.single_word) {
            AHashSet::new()
        } else {
            added.iter().filter(|(_, token)| token.special).map(|(id, _)| *id).collect()
        };
        Ok(Self { cuts: SafeCuts::of(&library, &added, plain_bpe), cut_before, library })
    }

    pub fn pre_tokenizer(&self) -> &PreTokenizer {
        self.library.get_pre_tokenizer()
    }

    /// `text` in pieces that encode independently.
    pub fn pieces<'a>(&self, mut text: &'a str) -> impl Iterator<Item = &'a str> {
        // Where nothing else splits the text into words, doing so lets the library's word cache work.
        let size = if self.cuts.as_ref().is_some_and(SafeCuts::splits_words) { WINDOW } else { 1 };
        std::iter::from_fn(move || {
            let piece;
            (piece, text) = text.split_at(self.next_safe_cut(text, size).unwrap_or(text.len()));
            (!piece.is_empty()).then_some(piece)
        })
    }

    /// The added tokens in `text`, as the library itself finds them in one of its two passes.
    pub fn added_tokens(&self, text: &str, normalized: bool) -> impl Iterator<Item = ((usize, usize), u32)> {
        let find = move |from| self.library.get_added_vocabulary().extract_next(text, from, normalized, false);
        std::iter::successors(find(0), move |((_, end), _)| find(*end))
    }
}

impl Backend for Pipeline {
    fn encode(&self, text: &str, specials: Specials, out: &mut Vec<u32>) -> Result<()> {
        let options = EncodeOptions::no_specials()
            .with_encode_special_tokens(specials == Specials::AsText)
            .without_padding()
            .without_truncation();
        let mut tokens = Vec::with_capacity(text.len().min(WINDOW) / 2);
        for piece in self.pieces(text) {
            self.library
                .encode_into(piece, &options, &mut tokens)
                .map_err(|error| Error::Tokenize(error.to_string()))?;
            out.extend(tokens.drain(..).map(u32::from));
        }
        Ok(())
    }

    fn next_safe_cut(&self, text: &str, from: usize) -> Option<usize> {
        self.cuts.as_ref()?.next(text, from)
    }

    /// The library encodes the stretches between added tokens one by one, and treats only the one at offset 0
    /// differently (Metaspace's "first"). A piece that opens with a token, and with the white space that the token
    /// strips, has no such stretch.
    fn special_cuts(&self, rendered: &str) -> Vec<usize> {
        let mut cuts = Vec::new();
        let mut keep = |offset: usize, id: u32| {
            if offset > 0 && self.cut_before.contains(&id) {
                cuts.push(offset);
            }
        };
        // With no normalizer, the second pass also sees the text as it was written.
        let unchanged = self.library.get_normalizers().is_empty();
        let mut from = 0;
        let end_of_text = ((rendered.len(), rendered.len()), u32::MAX);
        for ((start, end), id) in self.added_tokens(rendered, false).chain([end_of_text]) {
            if unchanged {
                self.added_tokens(&rendered[from..start], true).for_each(|((at, _), id)| keep(from + at, id));
            }
            keep(start, id);
            from = end;
        }
        cuts
    }

    fn bytes_per_millisecond(&self) -> usize {
        match &self.cuts {
            Some(cuts) if cuts.splits_words() => 30_000,
            _ => 4_000,
        }
    }
}
