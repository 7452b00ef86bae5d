//! Runs the library's stages in its own order, with one more split before the last.

use parking_lot::Mutex;
use tokenizers::{
    Result, Token,
    models::bpe::BPE,
    pipeline::{
        Model, PreTokenize, PreTokenizerScratch, Segment, Span, SpecialSegmentIterator, Tokenize, normalize_all,
    },
};

use super::Specials;

/// Splits a word where no merge could join it.
pub trait Split {
    fn split(&self, word: &str, each: impl FnMut(&str) -> Result<()>) -> Result<()>;
}

/// Leaves every word whole.
pub struct Whole;

impl Split for Whole {
    fn split(&self, word: &str, mut each: impl FnMut(&str) -> Result<()>) -> Result<()> {
        each(word)
    }
}

/// Buffers grow to tens of bytes for each byte of a word. After a longer text than this they are freed, not kept.
pub const LONGEST_KEPT: usize = 256 * 1024;

struct Scratch {
    model: <BPE as Tokenize>::Scratch,
    split: PreTokenizerScratch,
    words: Vec<Span>,
}

/// Holds a word cache for each thread that is using it at once.
#[derive(Default)]
pub struct Stages {
    scratches: Mutex<Vec<Scratch>>,
}

impl Stages {
    pub fn can_run(library: &tokenizers::Tokenizer) -> bool {
        matches!(library.get_model(), Model::BPE(_)) && library.get_piece_normalizer().is_none()
    }

    pub fn encode(
        &self,
        library: &tokenizers::Tokenizer,
        splitter: &impl Split,
        text: &str,
        specials: Specials,
        out: &mut Vec<Token>,
    ) -> Result<()> {
        let Model::BPE(bpe) = library.get_model() else { return Err("only BPE can be split further".into()) };
        let spare = self.scratches.lock().pop();
        let mut scratch = spare.unwrap_or_else(|| Scratch {
            model: bpe.init_scratch(),
            split: PreTokenizerScratch::default(),
            words: Vec::new(),
        });
        let Scratch { model, split, words } = &mut scratch;
        around_added(library, text, false, specials, out, |text, out| {
            let text = normalize_all(library.get_normalizers(), text)?;
            around_added(library, &text, true, specials, out, |text, out| {
                words.clear();
                library.get_pre_tokenizer().pre_tokenize(text, split, words)?;
                let mut words = words.iter().map(|word| &text[word.range()]);
                words.try_for_each(|word| splitter.split(word, |piece| bpe.tokenize(piece, model, out)))
            })
        })?;
        if text.len() <= LONGEST_KEPT {
            self.scratches.lock().push(scratch);
        }
        Ok(())
    }
}

/// Appends the added tokens that one of the library's two passes finds, and hands the text between them to `each`.
fn around_added(
    library: &tokenizers::Tokenizer,
    text: &str,
    normalized: bool,
    specials: Specials,
    out: &mut Vec<Token>,
    mut each: impl FnMut(&str, &mut Vec<Token>) -> Result<()>,
) -> Result<()> {
    for segment in
        SpecialSegmentIterator::new(text, library.get_added_vocabulary(), normalized, specials == Specials::AsText)
    {
        match segment {
            Segment::SpecialToken(id) => out.push(id.into()),
            Segment::Text { text, .. } => each(text, out)?,
        }
    }
    Ok(())
}
