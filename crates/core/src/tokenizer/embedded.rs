//! The o200k vocabulary, which is part of the binary and must be ready at once.
//!
//! `tokenizers` needs about 400 ms to build its tables, and cannot save them. tiktoken's merge function needs only a
//! map of ranks, which takes a fifteenth of that, but it is slower. So it serves first, and a process that turns out
//! to have real work builds the tables on a thread of its own and then moves over. The ids are the same throughout.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use tiktoken_rs::byte_pair_split;
use tokenizers::pipeline::{PreTokenize, PreTokenizerScratch};

use super::memo::Memo;
use super::merges::Ranks;
use super::pipeline::{Pipeline, invalid};
use super::pool::Pool;
use super::{Backend, Specials, ranks};
use crate::utf16::WIDEST_UNIT;
use crate::{Error, Result};

const TABLE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/o200k.table"));
pub const DIGEST: &[u8; 32] = include_bytes!(concat!(env!("OUT_DIR"), "/o200k.digest"));

/// How much text makes the tables worth building.
const BUILD_AFTER_BYTES: usize = 1 << 20;
/// tiktoken's merge function is quadratic in a word's length, so a longer word waits for the tables.
const LONGEST_EARLY_WORD: usize = 2048;

type Tables = OnceLock<std::result::Result<Pipeline, String>>;

pub struct Embedded {
    /// The pipeline without its merges: it finds special tokens, words and cuts.
    outline: Pipeline,
    ranks: Ranks,
    memos: Pool<Memo>,
    bytes_seen: AtomicUsize,
    tables: Arc<Tables>,
    builder: OnceLock<Option<JoinHandle<()>>>,
}

/// Each token in rank order, with the length of the left half of its merge, or 0.
fn tokens() -> impl Iterator<Item = (&'static [u8], usize)> {
    let mut rest = TABLE;
    std::iter::from_fn(move || {
        let ([length, left], tail) = rest.split_first_chunk()?;
        let token;
        (token, rest) = tail.split_at(usize::from(*length));
        Some((token, usize::from(*left)))
    })
}

/// A pipeline of the first `count` tokens.
fn assemble(count: usize) -> Result<Pipeline> {
    let merges = tokens().take(count).filter(|(_, left)| *left > 0).map(|(token, left)| token.split_at(left));
    let specials = [("<|endoftext|>".to_owned(), 199_999), ("<|endofprompt|>".to_owned(), 200_018)];
    ranks::assemble(tokens().take(count).map(|(token, _)| token).zip(0..), merges, bitcannon::regexes::O200K, &specials)
}

fn build(tables: &Tables) -> Result<&Pipeline> {
    let assembled = || assemble(usize::MAX).map(Pipeline::prepared).map_err(|error| error.to_string());
    tables.get_or_init(assembled).as_ref().map_err(invalid)
}

impl Embedded {
    pub fn load() -> Result<Self> {
        let mut ranks = Ranks::default();
        ranks.reserve(tokens().count());
        ranks.extend(tokens().map(|(token, _)| token.to_vec()).zip(0..));
        let (memos, bytes_seen, tables, builder) = Default::default();
        Ok(Self { outline: assemble(256)?, ranks, memos, bytes_seen, tables, builder })
    }

    fn note(&self, bytes: usize) {
        if self.bytes_seen.fetch_add(bytes, Ordering::Relaxed) + bytes >= BUILD_AFTER_BYTES {
            self.builder.get_or_init(|| {
                let tables = Arc::clone(&self.tables);
                // Where no thread can be started, the early path goes on serving.
                thread::Builder::new().name("cachemeter-o200k".into()).spawn(move || drop(build(&tables))).ok()
            });
        }
    }

    fn encode_early(&self, text: &str, specials: Specials, out: &mut Vec<u32>) -> Result<()> {
        self.note(text.len());
        let mut from = 0;
        if specials == Specials::Parsed {
            for ((start, end), id) in self.outline.added_tokens(text, false) {
                self.merge_words(&text[from..start], out)?;
                out.push(id);
                from = end;
            }
        }
        self.merge_words(&text[from..], out)
    }

    fn merge_words(&self, text: &str, out: &mut Vec<u32>) -> Result<()> {
        let mut words = Vec::new();
        let split = self.outline.pre_tokenizer().pre_tokenize(text, &mut PreTokenizerScratch::default(), &mut words);
        split.map_err(|error| Error::Tokenize(error.to_string()))?;
        if words.iter().any(|word| word.range().len() > LONGEST_EARLY_WORD) {
            return build(&self.tables)?.encode(text, Specials::AsText, out);
        }
        let mut memo = self.memos.take(Memo::default);
        let merged = memo.encode(text, &words, out, |word, out| {
            match self.ranks.get(word.as_bytes()) {
                Some(rank) => out.push(*rank),
                None => out.extend(byte_pair_split(word.as_bytes(), &self.ranks).iter().map(|part| self.ranks[*part])),
            }
            Ok(())
        });
        self.memos.put_back(memo);
        merged
    }
}

impl Backend for Embedded {
    fn encode(&self, text: &str, specials: Specials, out: &mut Vec<u32>) -> Result<()> {
        self.outline.pieces(text).try_for_each(|piece| match self.tables.get() {
            Some(Ok(pipeline)) => pipeline.encode(piece, specials, out),
            _ => self.encode_early(piece, specials, out),
        })
    }

    fn next_safe_cut(&self, text: &str, from: usize) -> Option<usize> {
        self.outline.next_safe_cut(text, from)
    }

    fn special_cuts(&self, rendered: &str) -> Vec<usize> {
        self.outline.special_cuts(rendered)
    }

    fn bytes_per_millisecond(&self) -> usize {
        self.outline.bytes_per_millisecond()
    }

    /// Until the tables stand, a longer text could hold a word that waits for them.
    fn inline_units(&self) -> usize {
        if self.tables.get().is_some() { self.outline.inline_units() } else { LONGEST_EARLY_WORD / WIDEST_UNIT }
    }

    fn warm_up(&self, threads: usize) -> Result<()> {
        build(&self.tables)?.warm_up(threads)
    }
}

impl Drop for Embedded {
    /// Node unloads the binary when a worker thread ends, so no thread of ours may outlive its tokenizer.
    fn drop(&mut self) {
        drop(self.builder.take().flatten().map(JoinHandle::join));
    }
}
