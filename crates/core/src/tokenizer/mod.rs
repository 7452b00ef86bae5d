//! Text to token ids, exactly as the model's own tokenizer gives them.

mod alphabet;
mod bpe;
mod cuts;
mod embedded;
mod json;
mod memo;
mod merges;
mod pipeline;
mod pool;
mod ranks;
mod split_points;
mod stages;

use crate::Result;
pub(crate) use pipeline::MAX_UNCUT_BYTES;
use pipeline::Pipeline;

/// What the spelling of a special token, such as `<|endoftext|>`, means in a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Specials {
    /// Ordinary text. Added tokens that are not special still match.
    AsText,
    /// The token, as in a rendered chat template.
    Parsed,
}

/// A loaded tokenizer, usable from several threads at once.
///
/// ```
/// use cachemeter_core::tokenizer::{Specials, Tokenizer};
///
/// let mut ids = Vec::new();
/// Tokenizer::embedded()?.encode("Hello world", Specials::AsText, &mut ids)?;
/// assert_eq!(ids, [13225, 2375]);
/// # Ok::<(), cachemeter_core::Error>(())
/// ```
pub struct Tokenizer {
    pipeline: Pipeline,
    fingerprint: [u8; 32],
}

impl Tokenizer {
    /// The o200k vocabulary, which is part of the binary.
    pub fn embedded() -> Result<Self> {
        Ok(Self { pipeline: embedded::load()?.prepared(), fingerprint: *embedded::DIGEST })
    }

    /// Reads a `tokenizer.json`. Its truncation and padding are ignored.
    pub fn from_json(json: &[u8]) -> Result<Self> {
        Self::from_json_with_added(json, "[]")
    }

    /// Like [`Self::from_json`], with a JSON array of the added tokens that `tokenizer_config.json` declares, in id
    /// order. transformers applies those on top of the file's own.
    pub fn from_json_with_added(json: &[u8], added: &str) -> Result<Self> {
        let (pipeline, fingerprint) = json::load(&decode(json), added)?;
        Ok(Self { pipeline: pipeline.prepared(), fingerprint })
    }

    /// Reads a tiktoken rank file: a token in base64 and its rank on each line.
    pub fn from_tiktoken(ranks: &[u8], pattern: &str, specials: &[(String, u32)]) -> Result<Self> {
        let (pipeline, fingerprint) = ranks::load(&decode(ranks), pattern, specials)?;
        Ok(Self { pipeline: pipeline.prepared(), fingerprint })
    }

    /// Takes now the memory that tokenizing on so many threads needs. Each thread otherwise does so at its first text.
    pub fn warm_up(&self, threads: usize) {
        self.pipeline.warm_up(threads);
    }

    /// BLAKE3 of what defines the tokenizer, equal on every platform.
    pub fn fingerprint(&self) -> [u8; 32] {
        self.fingerprint
    }

    /// Appends the ids of `text`, each below 2^31, in near-linear time. Never adds BOS or EOS.
    pub fn encode(&self, text: &str, specials: Specials, out: &mut Vec<u32>) -> Result<()> {
        self.pipeline.encode(text, specials, out)
    }

    /// [`Self::encode`] for a JavaScript string. Half a surrogate pair reads as U+FFFD.
    pub fn encode_utf16(&self, units: &[u16], specials: Specials, out: &mut Vec<u32>) -> Result<()> {
        self.encode(&crate::utf16::to_utf8(units), specials, out)
    }

    /// The first offset at or after `from`, strictly inside `text`, where the encodings of the two sides join to
    /// that of the whole, in both modes. Only the character on each side of the offset decides.
    ///
    /// `from` need not be a character boundary. A pipeline not known to have such points gives `None`.
    pub fn next_safe_cut(&self, text: &str, from: usize) -> Option<usize> {
        self.pipeline.next_safe_cut(text, from)
    }

    /// Ascending offsets, each just before a special token and strictly inside `rendered`, where it can be cut so
    /// that the [`Specials::Parsed`] encodings of the pieces join to that of the whole.
    pub fn special_cuts(&self, rendered: &str) -> Vec<usize> {
        self.pipeline.special_cuts(rendered)
    }

    /// Whether the pieces between [`Self::special_cuts`] hold no special token but at their start.
    pub fn cuts_at_all_specials(&self) -> bool {
        self.pipeline.cuts_at_all_specials
    }

    /// About how many bytes of unseen text take a millisecond.
    pub fn bytes_per_millisecond(&self) -> usize {
        self.pipeline.bytes_per_millisecond()
    }
}

fn decode(file: &[u8]) -> std::borrow::Cow<'_, str> {
    encoding_rs::UTF_8.decode(file).0
}
