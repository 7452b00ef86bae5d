//! Offsets at which a text can be cut without changing its tokens.
//!
//! # Invariant
//!
//! A cut between two characters is safe when every stage treats the two sides independently:
//!
//! 1. **Added tokens.** None holds the two characters side by side, and none that looks past its own edge
//!    (`rstrip`, `single_word`) ends or starts there. `lstrip` cannot cross, as the left character is never white space.
//! 2. **Normalizer.** There is none, or NFC, or a space becomes `▁`. The right character is always a starter that
//!    composes with nothing before it. Metaspace adds no prefix to a text that starts with a space, so there the
//!    right character must be one.
//! 3. **Model.** Either a known pattern splits the text into words that are merged apart, and ends a word at every
//!    [`is_word_end`] pair. Those patterns never look behind, and look ahead only from white space, so both sides
//!    split as they did in the whole. Or BPE merges the whole text, and no token holds the pair, so no merge joins it.
//!
//! Any other pipeline has no cuts.

use ahash::AHashSet;
use bitcannon::regexes;
use tokenizers::{
    SplitDelimiterBehavior,
    normalizers::{Replace, ReplacePattern},
    piece_normalizers::WhitespaceMatch,
    pipeline::{Normalizer, PieceNormalizer, PreTokenizer, Span},
    pre_tokenizers::SplitPattern,
    vocab::AddedToken,
};

use super::stages::Split;

/// What `SentencePiece` vocabularies write for a space.
const SPACE_MARK: char = '▁';

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Layout {
    /// A known pattern splits the text into words.
    #[default]
    Words,
    /// A normalizer turns spaces into `▁`, and the whole text is merged at once: Gemma.
    MarkedSpaces,
    /// The same, and a `▁` may be put in front.
    Metaspace,
}

#[derive(Default)]
pub struct SafeCuts {
    pub layout: Layout,
    /// Word ends that lie inside some token.
    joined: AHashSet<(char, char)>,
    never_after: AHashSet<char>,
    never_before: AHashSet<char>,
}

impl SafeCuts {
    pub fn of(library: &tokenizers::Tokenizer, added: &[(u32, AddedToken)], byte_fallback: bool) -> Option<Self> {
        let layout = match (library.get_normalizers(), library.get_piece_normalizer()) {
            ([] | [Normalizer::NFC(_)], None) if splits_words(library.get_pre_tokenizer()) => Layout::Words,
            ([Normalizer::Replace(replace)], None) if marks_spaces(replace) => Layout::MarkedSpaces,
            ([], Some(PieceNormalizer::Metaspace(metaspace)))
                if metaspace.delimiter() == SPACE_MARK
                    && metaspace.whitespace_match() == WhitespaceMatch::OnlySpace =>
            {
                Layout::Metaspace
            }
            _ => return None,
        };
        let mut cuts = Self { layout, ..Self::default() };
        if layout != Layout::Words {
            cuts.join_vocabulary(library, byte_fallback)?;
        }
        for (_, token) in added {
            let looks_around = token.rstrip || token.single_word;
            // Such a token is matched after normalizing, where the characters at a cut may be others.
            let moves = token.normalized && !library.get_normalizers().is_empty();
            if moves && (looks_around || !token.content.bytes().all(|byte| byte.is_ascii_graphic())) {
                return None;
            }
            cuts.join(&token.content);
            cuts.never_after.extend(token.content.chars().next_back().filter(|_| looks_around));
            cuts.never_before.extend(token.content.chars().next().filter(|_| token.single_word));
        }
        Some(cuts)
    }

    /// For a model that merges the whole text at once; `None` if this is not one.
    fn join_vocabulary(&mut self, library: &tokenizers::Tokenizer, byte_fallback: bool) -> Option<()> {
        let unsplit = match library.get_pre_tokenizer() {
            PreTokenizer::None => true,
            // No space is left to split at.
            PreTokenizer::Split(split) => split.pattern == " ".into() && !split.invert,
            _ => false,
        };
        (unsplit && byte_fallback).then_some(())?;
        library.get_vocab(false).try_for_each(|(token, _)| {
            self.join(&token);
            // A merge with a fallback byte, `<0xAB>`, joins characters that its spelling does not show.
            (token.len() == "<0xAB>".len() || !token.contains("<0x")).then_some(())
        })
    }

    fn join(&mut self, token: &str) {
        let right = token.chars().skip(1).map(|letter| if letter == SPACE_MARK { ' ' } else { letter });
        self.joined.extend(token.chars().zip(right).filter(|&(left, right)| is_word_end(left, right)));
    }

    pub fn next(&self, text: &str, from: usize) -> Option<usize> {
        let from = text.ceil_char_boundary(from.max(1));
        let mut left = text[..from].chars().next_back()?;
        for (offset, right) in text[from..].char_indices() {
            if is_word_end(left, right)
                && (right == ' ' || self.layout != Layout::Metaspace)
                && !self.joined.contains(&(left, right))
                && !self.never_after.contains(&left)
                && !self.never_before.contains(&right)
            {
                return Some(from + offset);
            }
            left = right;
        }
        None
    }
}

/// For [`Layout::MarkedSpaces`]: splits normalized text into words, which the memo can then hold.
impl Split for SafeCuts {
    fn split(&self, text: &str, word: Span, pieces: &mut Vec<Span>) {
        let (mut start, mut at, mut left) = (word.start, word.start, ' ');
        for right in text[word.range()].chars() {
            if right == SPACE_MARK && is_word_end(left, ' ') && !self.joined.contains(&(left, ' ')) {
                pieces.push(Span::new(start, at));
                start = at;
            }
            at += u32::try_from(right.len_utf8()).unwrap_or_default();
            left = right;
        }
        pieces.push(Span::new(start, word.end));
    }
}

/// Whether every known pattern ends a word between these two characters, whatever surrounds them.
fn is_word_end(left: char, right: char) -> bool {
    match right {
        ' ' => !left.is_whitespace() && left != SPACE_MARK,
        // A contraction belongs to the word before it.
        '\'' => false,
        _ if right.is_ascii_punctuation() || matches!(right, '\n' | '，' | '。' | '、' | '！' | '？' | '；' | '：') => {
            left.is_ascii_alphanumeric() || matches!(left, '一'..='龥' | 'ぁ'..='ゖ' | 'ァ'..='ヺ' | '가'..='힣')
        }
        _ => false,
    }
}

/// Whether `pattern` is one of the GPT family, which the library splits with vector instructions.
pub fn is_word_pattern(pattern: &str) -> bool {
    [regexes::GPT2, regexes::CL100K, regexes::QWEN35, regexes::O200K, regexes::TEKKEN, regexes::KIMI_K2]
        .contains(&pattern)
        || pattern == regexes::CL100K.replace("{1,3}", "")
}

fn splits_words(pre_tokenizer: &PreTokenizer) -> bool {
    let steps = match pre_tokenizer {
        PreTokenizer::Sequence(sequence) => sequence.pre_tokenizers(),
        single => std::slice::from_ref(single),
    };
    // Splitting off digits first only adds boundaries that do not depend on the rest of the text.
    let steps = steps.iter().skip_while(|step| matches!(step, PreTokenizer::Digits(_)));
    let patterns: Option<Vec<&str>> =
        steps.filter(|step| **step != PreTokenizer::None).map(isolating_pattern).collect();
    match patterns.as_deref() {
        Some([pattern]) => is_word_pattern(pattern),
        Some([digits, han, words]) => {
            [*digits, *han, &words.replace('\r', r"\r").replace('\n', r"\n")] == regexes::DEEPSEEK
        }
        _ => false,
    }
}

fn isolating_pattern(step: &PreTokenizer) -> Option<&str> {
    let PreTokenizer::Split(split) = step else { return None };
    let SplitPattern::Regex(regex) = &split.pattern else { return None };
    (split.behavior == SplitDelimiterBehavior::Isolated && !split.invert).then_some(&regex.pattern)
}

fn marks_spaces(replace: &Replace) -> bool {
    *replace.pattern() == ReplacePattern::String(" ".into()) && replace.content.chars().eq([SPACE_MARK])
}
