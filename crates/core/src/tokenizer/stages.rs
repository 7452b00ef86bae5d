//! Runs the library's stages in its own order, with one more split and a memo before the last.

use tokenizers::{
    Result, Token,
    models::bpe::BPE,
    pipeline::{
        Model, PreTokenize, PreTokenizerScratch, Segment, Span, SpecialSegmentIterator, Tokenize, normalize_all,
    },
    vocab::AddedToken,
};

use super::{Specials, bpe::Bpe, memo::Memo, pool::Pool};

/// Splits a word where no merge could join it.
pub trait Split {
    /// Appends the pieces of the word that lies at `word` in `text`.
    fn split(&self, text: &str, word: Span, pieces: &mut Vec<Span>);
}

/// Buffers grow to tens of bytes for each byte of a word. After a longer text than this they are freed, not kept.
const MAX_KEPT: usize = 256 * 1024;

struct Scratch {
    model: <BPE as Tokenize>::Scratch,
    split: PreTokenizerScratch,
    words: Vec<Span>,
    pieces: Vec<Span>,
    memo: Memo,
}

impl Scratch {
    fn new(bpe: &BPE) -> Self {
        let (split, words, pieces, memo) = Default::default();
        Self { model: bpe.init_scratch(), split, words, pieces, memo }
    }
}

pub struct Stages {
    scratches: Pool<Scratch>,
    /// Whether every added token is special, so that none can match in plain text.
    only_special: bool,
    pub own_model: Option<Bpe>,
}

impl Stages {
    pub fn new(added: &[(u32, AddedToken)]) -> Self {
        let only_special = added.iter().all(|(_, token)| token.special);
        Self { scratches: Pool::default(), only_special, own_model: None }
    }

    pub fn can_run(library: &tokenizers::Tokenizer) -> bool {
        matches!(library.get_model(), Model::BPE(_)) && library.get_piece_normalizer().is_none()
    }

    /// Makes the scratches of so many threads. Each takes a few milliseconds that a call should not.
    pub fn prepare(&self, library: &tokenizers::Tokenizer, threads: usize) {
        if let Model::BPE(bpe) = library.get_model()
            && Self::can_run(library)
        {
            self.scratches.fill(threads, || Scratch::new(bpe));
        }
    }

    pub fn encode(
        &self,
        library: &tokenizers::Tokenizer,
        splitter: Option<&dyn Split>,
        text: &str,
        specials: Specials,
        out: &mut Vec<u32>,
    ) -> Result<()> {
        let Model::BPE(bpe) = library.get_model() else { return Err("only BPE runs in stages".into()) };
        let mut scratch = self.scratches.take(|| Scratch::new(bpe));
        let Scratch { model, split, words, pieces, memo } = &mut scratch;
        let specials = (specials == Specials::Parsed || !self.only_special).then_some(specials);
        around_added(library, text, false, specials, out, |text, out| {
            let text = normalize_all(library.get_normalizers(), text)?;
            around_added(library, &text, true, specials, out, |text, out| {
                if u32::try_from(text.len()).is_err() {
                    return Err("the text is 4 GiB or more once it is normalized".into());
                }
                words.clear();
                library.get_pre_tokenizer().pre_tokenize(text, split, words)?;
                let words = splitter.map_or(&*words, |splitter| {
                    pieces.clear();
                    for &word in &*words {
                        splitter.split(text, word, pieces);
                    }
                    pieces
                });
                memo.encode(text, words, out, |word, out| match &self.own_model {
                    Some(own) => {
                        own.encode(word.as_bytes(), out);
                        Ok(())
                    }
                    None => as_tokens(out, |out| bpe.tokenize(word, model, out)),
                })
            })
        })?;
        if text.len() <= MAX_KEPT {
            self.scratches.put_back(scratch);
        }
        Ok(())
    }
}

/// Appends the added tokens that one of the library's two passes finds, and hands the text between them to `each`.
/// Without `specials` it looks for none.
fn around_added(
    library: &tokenizers::Tokenizer,
    text: &str,
    normalized: bool,
    specials: Option<Specials>,
    out: &mut Vec<u32>,
    mut each: impl FnMut(&str, &mut Vec<u32>) -> Result<()>,
) -> Result<()> {
    let Some(specials) = specials else { return each(text, out) };
    for segment in
        SpecialSegmentIterator::new(text, library.get_added_vocabulary(), normalized, specials == Specials::AsText)
    {
        match segment {
            Segment::SpecialToken(id) => out.push(id),
            Segment::Text { text, .. } => each(text, out)?,
        }
    }
    Ok(())
}

/// Lends a list of ids to the library, which appends to nothing but a list of its own type.
pub fn as_tokens<T>(ids: &mut Vec<u32>, job: impl FnOnce(&mut Vec<Token>) -> T) -> T {
    let (start, length, capacity) = std::mem::take(ids).into_raw_parts();
    // SAFETY: `Token` is `repr(transparent)` over `u32`, and the parts are those of a list that was just given up.
    let mut tokens = unsafe { Vec::from_raw_parts(start.cast::<Token>(), length, capacity) };
    let result = job(&mut tokens);
    let (start, length, capacity) = tokens.into_raw_parts();
    // SAFETY: as above.
    *ids = unsafe { Vec::from_raw_parts(start.cast::<u32>(), length, capacity) };
    result
}
