//! A tokenizer on the `tokenizers` crate.

use std::fmt::Display;

use ahash::AHashSet;
use tokenizers::{EncodeOptions, pipeline::PatternMatcher};

use super::bpe::Bpe;
use super::split_points::{self, SplitPoints};
use super::{
    Specials,
    cuts::{Layout, SafeCuts},
    stages::{Split, Stages, as_tokens},
};
use crate::{Error, Result};

/// Long texts go to the library in pieces of about this size. Its buffers then stay small and in the
/// processor's cache.
const WINDOW: usize = 16 * 1024;
/// Merging a run of one character takes some 60 times its bytes, so a longer one is cut all the same.
pub const MAX_UNCUT_BYTES: usize = 1 << 20;

pub fn invalid(cause: impl Display) -> Error {
    Error::InvalidTokenizer(cause.to_string())
}

/// The library sizes tables by the highest id of a vocabulary, so a stray one must not get that far.
pub fn check_id(id: u64) -> Result<()> {
    if id < 1 << 24 { Ok(()) } else { Err(invalid(format!("the token id {id} is not below 2^24"))) }
}

/// What a model does to a word, where the library does not say.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Merging {
    /// BPE that marks neither the start nor the end of a word.
    Plain,
    /// The same, with no unknown character and no shortcut for a word that is a token.
    ByteFallback,
    Other,
}

pub struct Pipeline {
    library: tokenizers::Tokenizer,
    cuts: Option<SafeCuts>,
    split_points: Option<SplitPoints>,
    stages: Stages,
    /// The special tokens that a rendered template may be cut before.
    cut_before: AHashSet<u32>,
    /// Whether [`Self::special_cuts`] finds every special token.
    pub cuts_at_all_specials: bool,
}

impl Pipeline {
    pub fn new(library: tokenizers::Tokenizer, merging: Merging) -> Result<Self> {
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
        let unchanged = library.get_normalizers().is_empty();
        let cuts_at_all_specials = added
            .iter()
            .all(|(id, token)| !token.special || (cut_before.contains(id) && (unchanged || !token.normalized)));
        let cuts = SafeCuts::of(&library, &added, merging == Merging::ByteFallback);
        let split_points = if merging == Merging::Plain { SplitPoints::of(&library) } else { None };
        Ok(Self { library, cuts, split_points, stages: Stages::new(&added), cut_before, cuts_at_all_specials })
    }

    /// Takes now the memory that encoding on one thread needs.
    pub fn prepared(self) -> Self {
        self.stages.prepare(&self.library, 1);
        self
    }

    /// Words are then merged by `bpe`, and not by the library's model.
    pub fn merging_with(mut self, bpe: Bpe) -> Self {
        self.split_points = Some(SplitPoints::from_tokens(bpe.tokens(), |word, out| bpe.encode(word.as_bytes(), out)));
        self.stages.own_model = Some(bpe);
        self
    }

    /// `text` in pieces that encode independently, except in a run of more than [`MAX_UNCUT_BYTES`] with no safe cut.
    fn pieces<'a>(&self, mut text: &'a str) -> impl Iterator<Item = &'a str> {
        std::iter::from_fn(move || {
            let mut end = self.next_safe_cut(text, WINDOW).unwrap_or(text.len());
            if end > WINDOW + MAX_UNCUT_BYTES && self.cuts.is_some() {
                end = (0..=MAX_UNCUT_BYTES).rfind(|&at| text.is_char_boundary(at)).unwrap_or(end);
            }
            let piece;
            (piece, text) = text.split_at(end);
            (!piece.is_empty()).then_some(piece)
        })
    }

    fn encode_piece(&self, piece: &str, specials: Specials, out: &mut Vec<u32>) -> tokenizers::Result<()> {
        if !Stages::can_run(&self.library) {
            let options = EncodeOptions::no_specials().with_encode_special_tokens(specials == Specials::AsText);
            return as_tokens(out, |out| self.library.encode_into(piece, &options, out));
        }
        let splitter: Option<&dyn Split> = match (&self.split_points, &self.cuts) {
            (Some(points), _) if split_points::pays_off(piece) => Some(points),
            (_, Some(cuts)) if cuts.layout == Layout::MarkedSpaces => Some(cuts),
            _ => None,
        };
        self.stages.encode(&self.library, splitter, piece, specials, out)
    }

    /// The added tokens in `text`, as the library itself finds them in one of its two passes.
    fn added_tokens(&self, text: &str, normalized: bool) -> impl Iterator<Item = ((usize, usize), u32)> {
        let find = move |from| self.library.get_added_vocabulary().extract_next(text, from, normalized, false);
        std::iter::successors(find(0), move |((_, end), _)| find(*end))
    }

    pub fn encode(&self, text: &str, specials: Specials, out: &mut Vec<u32>) -> Result<()> {
        // Room for typical text, so that the list does not grow step by step.
        out.reserve(text.len() / 3);
        let encoded = self.pieces(text).try_for_each(|piece| self.encode_piece(piece, specials, out));
        encoded.map_err(|error| Error::Tokenize(error.to_string()))
    }

    pub fn next_safe_cut(&self, text: &str, from: usize) -> Option<usize> {
        self.cuts.as_ref()?.next(text, from)
    }

    /// The library encodes the stretches between added tokens one by one, and treats only the one at offset 0
    /// differently (Metaspace's "first"). A piece that opens with a token, and with the white space that the token
    /// strips, has no such stretch.
    pub fn special_cuts(&self, rendered: &str) -> Vec<usize> {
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

    pub fn bytes_per_millisecond(&self) -> usize {
        match self.cuts.as_ref().map(|cuts| cuts.layout) {
            Some(Layout::Words) => 30_000,
            Some(Layout::MarkedSpaces) => 10_000,
            _ => 4_000,
        }
    }

    pub fn warm_up(&self, threads: usize) {
        self.stages.prepare(&self.library, threads);
    }
}
