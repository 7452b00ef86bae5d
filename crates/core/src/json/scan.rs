//! Finds the structure of JSON without reading it. Nothing here validates: what it says of a text counts only once a
//! parser has accepted that text.

use std::borrow::Cow;

const ESCAPE_BYTES: usize = r"\u0000".len();
const BLOCK_BYTES: usize = 32;

/// How many of the first bytes are equal.
pub fn common_prefix(one: &[u8], other: &[u8]) -> usize {
    // Equal slices are compared by `memcmp`, so each pass narrows the first difference down.
    [4096, 64, 1].into_iter().fold(0, |from, size| {
        let pairs = one[from..].chunks_exact(size).zip(other[from..].chunks_exact(size));
        from + size * pairs.take_while(|(one, other)| one == other).count()
    })
}

/// The offset after the value that starts at `at`. `None` if the text ends first.
pub fn value_end(json: &[u8], mut at: usize) -> Option<usize> {
    let mut depth = 0usize;
    loop {
        let byte = *json.get(at)?;
        at += 1;
        match byte {
            b'"' => at = end_of_string(json, at),
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.checked_sub(1)?,
            _ if depth == 0 => at += json[at..].iter().position(|&next| is_space(next) || b",]}".contains(&next))?,
            _ => {}
        }
        if depth == 0 {
            return Some(at);
        }
    }
}

/// Reads an array on from `at`, which is just after its `[` or one of its items. It writes the offset after each item
/// and then that after the `]`, and gives the number of items. `None` if the text ends first, or `ends` does.
pub fn item_ends(json: &[u8], mut at: usize, ends: &mut [u32]) -> Option<usize> {
    for (count, end) in ends.iter_mut().enumerate() {
        at += json.get(at..)?.iter().position(|&byte| !is_space(byte) && byte != b',')?;
        let closes = json[at] == b']';
        at = if closes { at + 1 } else { value_end(json, at)? };
        *end = at.try_into().ok()?;
        if closes {
            return Some(count);
        }
    }
    None
}

/// Where the longest run of whole items or members from `start` on ends, within `max_bytes`: at the bracket that closes
/// their array or object, or else at a comma. `None` if the first alone is longer, or the text ends.
pub fn run_end(json: &[u8], start: usize, max_bytes: usize) -> Option<usize> {
    let json = &json[..json.len().min(start.saturating_add(max_bytes))];
    let (mut at, mut depth, mut comma) = (start, 0usize, None);
    while let Some(&byte) = json.get(at) {
        match byte {
            b'"' => at = end_of_string(json, at + 1) - 1,
            b'[' | b'{' => depth += 1,
            b']' | b'}' if depth == 0 => return Some(at),
            b']' | b'}' => depth -= 1,
            b',' if depth == 0 => comma = Some(at),
            _ => {}
        }
        at += 1;
    }
    comma
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\n' | b'\r' | b'\t')
}

/// Counts a text's values and how deep they nest, a slice at a time.
#[derive(Default)]
pub struct Stats {
    /// Those within the outermost, arrays and objects among them.
    pub values: usize,
    pub max_depth: usize,
    at: usize,
    depth: usize,
    just_opened: bool,
    in_string: bool,
}

impl Stats {
    /// Reads about `bytes` more, and says whether that was the end.
    pub fn advance(&mut self, json: &[u8], bytes: usize) -> bool {
        let slice = &json[..json.len().min(self.at.saturating_add(bytes))];
        while let Some(&byte) = slice.get(self.at) {
            if self.in_string {
                self.at = string_slice_end(json, self.at, bytes);
                self.in_string = json.get(self.at) != Some(&b'"');
                self.at += usize::from(!self.in_string);
                continue;
            }
            self.at += 1;
            if is_space(byte) {
                continue;
            }
            // A value follows each comma, and each opening bracket that is not closed at once.
            let closes = matches!(byte, b']' | b'}');
            self.values += usize::from(byte == b',' || self.just_opened && !closes);
            self.just_opened = matches!(byte, b'[' | b'{');
            self.in_string = byte == b'"';
            self.depth = (self.depth + usize::from(self.just_opened)).saturating_sub(usize::from(closes));
            self.max_depth = self.max_depth.max(self.depth);
        }
        self.at >= json.len()
    }
}

/// From `start` within a string: its closing quote, or else a place some `bytes` on that is within no escape or character.
pub fn string_slice_end(json: &[u8], start: usize, bytes: usize) -> usize {
    let mut cut = json.len().min(start.saturating_add(bytes));
    if let Some(quote) = closing_quote(&json[..cut], start) {
        return quote;
    }
    let near = cut.saturating_sub(ESCAPE_BYTES - 1).max(start);
    if let Some(last) = json[near..cut].iter().rposition(|&byte| byte == b'\\').map(|found| near + found)
        && !is_escaped(json, start, last)
    {
        cut = cut.max(last + if json.get(last + 1) == Some(&b'u') { ESCAPE_BYTES } else { 2 }).min(json.len());
    }
    cut + json[cut..].iter().take(3).take_while(|&&byte| byte >> 6 == 0b10).count()
}

fn end_of_string(json: &[u8], start: usize) -> usize {
    closing_quote(json, start).map_or(json.len(), |quote| quote + 1)
}

fn closing_quote(json: &[u8], start: usize) -> Option<usize> {
    let mut at = start;
    loop {
        let quote = at + memchr::memchr(b'"', &json[at..])?;
        if !is_escaped(json, start, quote) {
            return Some(quote);
        }
        // JSON within a string has a quote every few bytes, and a search for each would take ten times as long.
        at = quote + 1;
        while json.get(at - 2..).and_then(<[u8]>::first_chunk).is_some_and(has_only_escaped_quotes) {
            at += BLOCK_BYTES;
        }
    }
}

/// Whether each quote after the first two bytes has just one backslash before it. It compiles to vector instructions.
fn has_only_escaped_quotes(block: &[u8; BLOCK_BYTES + 2]) -> bool {
    let may_close =
        |at: usize| u8::from(block[at + 2] == b'"') & (u8::from(block[at + 1] != b'\\') | u8::from(block[at] == b'\\'));
    (0..BLOCK_BYTES).fold(0, |any, at| any | may_close(at)) == 0
}

fn is_escaped(json: &[u8], start: usize, at: usize) -> bool {
    json[start..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1
}

/// Replaces the escape of half a surrogate pair, which JavaScript accepts and Rust's parsers do not.
pub fn without_half_pairs(json: &str) -> Cow<'_, str> {
    let unit_at = |at: usize| u16::from_str_radix(json.get(at..at + ESCAPE_BYTES)?.strip_prefix(r"\u")?, 16).ok();

    let mut mended = Cow::Borrowed(json);
    let mut at = 0;
    while let Some(found) = json.as_bytes().get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += found;
        at += match unit_at(at) {
            Some(0xD800..=0xDBFF) if matches!(unit_at(at + ESCAPE_BYTES), Some(0xDC00..=0xDFFF)) => 2 * ESCAPE_BYTES,
            Some(0xD800..=0xDFFF) => {
                mended.to_mut().replace_range(at..at + ESCAPE_BYTES, r"\ufffd");
                ESCAPE_BYTES
            }
            _ => 2,
        };
    }
    mended
}
