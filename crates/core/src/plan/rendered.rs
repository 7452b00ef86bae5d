//! Block keys from the ids of a rendered chat template, which are the ids that the engine caches.
//!
//! A follow-up renders only a window: the last few messages behind a stand-in for the rest, once as they were and once
//! as they are. Where the two texts diverge, the old ids are taken off the earlier rendering and the new ones put on.
//! The caller answers for the template being one on which that equals the whole render. It is checked here that the
//! ids that come off are the ones that were there.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::blocks::{Blocks, position};
use super::draft::{Draft, end_of};
use super::quoted::{Quote, find_quotes};
use super::record::{Descriptor, RecordBuffer};
use super::words::{Reader, push_list};
use super::{MeasuredPart, Plan, Planner, Root};
use crate::json::common_prefix;
use crate::template::{ChatTemplate, Effort, Piece, Rendered, STAND_IN, pieces};
use crate::tokenizer::{Specials, Tokenizer};
use crate::{Key, Result};

/// A character on either side decides a cut, and takes at most this many bytes.
const WIDEST_CHAR: usize = 4;
/// How far before a divergence to look for a cut.
const CUT_SEARCH_BYTES: usize = 512;
/// Few texts spell more tokens than one for this many bytes. One that does is rendered whole when it is rewritten.
const BYTES_PER_TOKEN: usize = 2;
/// A shorter piece is tokenized as quickly as it is kept in the store.
const MIN_STORED_BYTES: usize = 256;

/// An image, a sound or another block that the template cannot show. `rendering.ts` reads this layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
struct MediaSpan {
    start: u32,
    end: u32,
    /// Covers the root and all media up to this one.
    key: Key,
}

/// A request as its template renders it.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Rendering {
    media: Vec<MediaSpan>,
    pub blocks: Blocks,
    /// A digest of what the template was told of the time.
    clock: Key,
}

impl Rendering {
    pub fn write(&self, words: &mut Vec<u32>) {
        push_list(words, &self.media);
        self.blocks.write(words);
        push_list(words, &[self.clock]);
    }

    pub fn read(words: &[u32]) -> Result<Self> {
        let mut words = Reader(words);
        let (media, blocks) = (words.list()?, Blocks::read(&mut words)?);
        Ok(Self { media, blocks, clock: words.list()?.pop().unwrap_or_default() })
    }
}

/// How much of the conversation a job's request holds.
pub enum Extent {
    Whole,
    /// All of it, with a setting in JSON that takes effect where the rendering diverges from that of `without`.
    Salted {
        setting: String,
        without: Vec<u8>,
    },
    /// A window, with the same window of an earlier request that was not salted.
    Window {
        earlier: Rendering,
        earlier_request: Vec<u8>,
    },
}

pub struct RenderJob {
    pub planner: Arc<Planner>,
    pub root: Root,
    pub template: Arc<ChatTemplate>,
    /// The JSON of the engine's messages and tools, and of the template's variables.
    pub request: Vec<u8>,
    pub extent: Extent,
    /// The planned parts whose text the template may repeat, in order.
    pub parts: Vec<MeasuredPart>,
    /// Epoch milliseconds.
    pub now: i64,
    /// About how many of the last bytes the next request may rewrite.
    pub open_bytes: usize,
}

impl RenderJob {
    /// Whether it is worth trying on an event loop.
    pub fn is_short(&self) -> bool {
        self.request.len() <= self.root.tokenizer.bytes_per_millisecond()
    }

    /// `None` says that the window does not join the earlier rendering. After running out of fuel, it can run again.
    pub fn run(&mut self, effort: Effort) -> Result<Option<Rendering>> {
        let render = |request: &[u8]| self.template.render_request(request, self.now, effort);
        let rendered = render(&self.request)?;
        let empty = Rendering { clock: rendered.clock, ..Rendering::default() };
        match &mut self.extent {
            Extent::Whole => {
                self.request = Vec::new();
                self.extend(empty, &rendered.text, None).map(Some)
            }
            Extent::Salted { setting, without } => {
                let (setting, without) = (setting.clone(), render(without)?);
                let cut = shared_cut(&self.root.tokenizer, &rendered.text, &without.text);
                self.extend(empty, &rendered.text, Some((cut, &setting))).map(Some)
            }
            Extent::Window { earlier, earlier_request } => {
                let (before, earlier) = (render(earlier_request)?, std::mem::take(earlier));
                let cut = shared_cut(&self.root.tokenizer, &rendered.text, &before.text);
                let added = &rendered.text[cut..];
                if cut == 0 || added.contains(STAND_IN) || rendered.clock != earlier.clock {
                    return Ok(None);
                }
                self.rewind(earlier, &before, cut)?.map(|start| self.extend(start, added, None)).transpose()
            }
        }
    }

    /// Takes the ids of `before` from `cut` on off the end of the earlier rendering.
    fn rewind(&self, mut earlier: Rendering, before: &Rendered, cut: usize) -> Result<Option<Rendering>> {
        let mut removed = Vec::new();
        self.root.tokenizer.encode(&before.text[cut..], Specials::Parsed, &mut removed)?;
        if !earlier.blocks.ends_with(&removed) {
            return Ok(None);
        }
        let length = earlier.blocks.tokens() - removed.len();
        let blocks = std::mem::take(&mut earlier.blocks).truncated(self.root.block_tokens, length, 0);
        Ok(blocks.map(|blocks| Rendering { blocks, ..earlier }))
    }

    /// Text is added in pieces that end at special tokens, so that the store knows a piece that it has seen before.
    fn extend(&self, start: Rendering, text: &str, salt: Option<(usize, &str)>) -> Result<Rendering> {
        let Rendering { mut media, blocks, clock } = start;
        let (first, tokenizer) = (blocks.tokens(), &*self.root.tokenizer);
        let draft = Draft::new(&self.planner, self.root.clone(), Plan { parts: Vec::new(), blocks });
        let quotes = self.quotes_in(text)?;
        let mut added = RenderedDraft { draft, buffer: RecordBuffer::default(), tokenizer, text, quotes: &quotes };
        let (mut media_parts, mut left, mut first_open) = (Vec::new(), text.len(), 0);

        let (head, rest) = text.split_at(salt.map_or(0, |(cut, _)| cut));
        for (stretch, setting) in [(head, salt.map(|(_, setting)| setting)), (rest, None)] {
            for piece in pieces(stretch) {
                match piece {
                    Piece::Media { digest, weight } => {
                        media_parts.push(added.draft.parts());
                        added.add_field(Descriptor::media(weight), digest)?;
                    }
                    Piece::Text(piece) => {
                        let offset = piece.as_ptr().addr() - text.as_ptr().addr();
                        let mut from = 0;
                        for end in tokenizer.special_cuts(piece).into_iter().chain([piece.len()]) {
                            first_open = if left >= self.open_bytes { added.draft.parts() } else { first_open };
                            left -= end - from;
                            added.add_piece(offset + std::mem::replace(&mut from, end)..offset + end)?;
                        }
                    }
                }
            }
            setting.map(|setting| added.add_field(Descriptor::SALT, setting)).transpose()?;
        }

        // What is open may begin before this text.
        let earlier_open = self.open_bytes.saturating_sub(text.len()) / BYTES_PER_TOKEN;
        let plan = added.draft.plan_keeping(|parts| {
            (parts.len() == first_open).then(|| end_of(parts).max(first).saturating_sub(earlier_open))
        })?;
        for index in media_parts {
            let (start, part) = (position(end_of(&plan.parts[..index]).max(first)), &plan.parts[index]);
            let key = self.planner.chain(media.last().map_or(self.root.key, |span| span.key), part.digest);
            media.push(MediaSpan { start, end: part.end, key });
        }
        Ok(Rendering { media, blocks: plan.blocks, clock })
    }

    fn quotes_in(&self, text: &str) -> Result<Vec<Quote>> {
        let Root { tokenizer, owner, .. } = &self.root;
        if !tokenizer.cuts_at_all_specials() {
            return Ok(Vec::new());
        }
        let stored = |part: &MeasuredPart| self.planner.store.lock().peek(owner.store_hash(part.content_hash), owner);
        find_quotes(tokenizer, self.parts.iter().filter_map(stored), text)
    }
}

/// A draft of rendered text, which is added from start to end.
struct RenderedDraft<'a> {
    draft: Draft,
    buffer: RecordBuffer,
    tokenizer: &'a Tokenizer,
    text: &'a str,
    /// Those that are still ahead.
    quotes: &'a [Quote],
}

impl RenderedDraft<'_> {
    fn add_field(&mut self, descriptor: Descriptor, field: &str) -> Result<()> {
        self.buffer.push_field(descriptor, field).map(|()| self.draft.add(&mut self.buffer))
    }

    /// A quote that is not wholly inside a piece holds a special token, and is passed over.
    fn add_piece(&mut self, Range { mut start, end }: Range<usize>) -> Result<()> {
        while let [quote, later @ ..] = self.quotes
            && quote.bytes.start < end
        {
            self.quotes = later;
            if quote.bytes.start > start && quote.bytes.end < end {
                self.add_text(&self.text[start..quote.bytes.start])?;
                self.draft.add_tokens(quote.tokens().to_vec());
                start = quote.bytes.end;
            }
        }
        self.add_text(&self.text[start..end])
    }

    fn add_text(&mut self, text: &str) -> Result<()> {
        if text.len() >= MIN_STORED_BYTES {
            return self.add_field(Descriptor::RENDERED, text);
        }
        let mut tokens = Vec::new();
        self.tokenizer.encode(text, Specials::Parsed, &mut tokens).map(|()| self.draft.add_tokens(tokens))
    }
}

/// A late offset at which both texts can be cut, with all before it equal. 0 if there is none.
fn shared_cut(tokenizer: &Tokenizer, one: &str, other: &str) -> usize {
    let shared = one.floor_char_boundary(common_prefix(one.as_bytes(), other.as_bytes()));
    let theirs = tokenizer.special_cuts(other);
    let is_shared = |cut: &usize| *cut <= shared && theirs.binary_search(cut).is_ok();
    let special = tokenizer.special_cuts(one).into_iter().rfind(is_shared).unwrap_or(0);
    if shared - special < CUT_SEARCH_BYTES && special > 0 {
        return special;
    }
    let next = |from: usize| tokenizer.next_safe_cut(&one[..shared], from).filter(|cut| cut + WIDEST_CHAR <= shared);
    let first = next(shared.saturating_sub(CUT_SEARCH_BYTES));
    std::iter::successors(first, |cut| next(cut + 1)).last().unwrap_or(special)
}
