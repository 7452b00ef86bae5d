//! Finds the structure of JSON without reading it. Nothing here validates: what it says of a text counts only once a
//! parser has accepted that text.

use std::borrow::Cow;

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

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\n' | b'\r' | b'\t')
}

/// Whether brackets nest deeper than `limit`. It stops as soon as they do, and validates nothing.
pub fn nests_deeper(json: &[u8], limit: usize) -> bool {
    let (mut at, mut depth) = (0, 0usize);
    while let Some(&byte) = json.get(at) {
        at += 1;
        match byte {
            b'[' | b'{' if depth == limit => return true,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            b'"' => at = end_of_string(json, at),
            _ => {}
        }
    }
    false
}

/// Whether the text holds more than `limit` values, arrays and objects among them. It stops as soon as it does.
pub fn holds_more_values(json: &[u8], limit: usize) -> bool {
    let (mut at, mut values, mut opened) = (0, 1usize, false);
    while let Some(&byte) = json.get(at) {
        at += 1;
        if is_space(byte) {
            continue;
        }
        // A value follows each comma, and each opening bracket that is not closed at once.
        values += usize::from(byte == b',' || opened && !matches!(byte, b']' | b'}'));
        if values > limit {
            return true;
        }
        opened = matches!(byte, b'[' | b'{');
        if byte == b'"' {
            at = end_of_string(json, at);
        }
    }
    false
}

/// A quote ends the string unless an odd number of backslashes stands before it.
fn end_of_string(json: &[u8], start: usize) -> usize {
    let mut quotes = memchr::memchr_iter(b'"', &json[start..]).map(|found| start + found);
    let is_end = |&quote: &usize| json[start..quote].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 0;
    quotes.find(is_end).map_or(json.len(), |quote| quote + 1)
}

/// Replaces the escape of half a surrogate pair, which JavaScript accepts and Rust's parsers do not.
pub fn without_half_pairs(json: &str) -> Cow<'_, str> {
    const ESCAPE: usize = r"\u0000".len();
    let unit_at = |at: usize| u16::from_str_radix(json.get(at..at + ESCAPE)?.strip_prefix(r"\u")?, 16).ok();

    let mut mended = Cow::Borrowed(json);
    let mut at = 0;
    while let Some(found) = json.as_bytes().get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += found;
        at += match unit_at(at) {
            Some(0xD800..=0xDBFF) if matches!(unit_at(at + ESCAPE), Some(0xDC00..=0xDFFF)) => 2 * ESCAPE,
            Some(0xD800..=0xDFFF) => {
                mended.to_mut().replace_range(at..at + ESCAPE, r"\ufffd");
                ESCAPE
            }
            _ => 2,
        };
    }
    mended
}
