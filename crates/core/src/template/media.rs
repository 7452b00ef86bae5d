//! Placeholders for images, sounds and other blocks, which carry each one's identity through a template.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use crate::Result;
use crate::json::Json;

const DIGEST_DIGITS: usize = 32;
const WEIGHT_DIGITS: usize = 8;
/// A digest takes this many tokens.
const MIN_WEIGHT: usize = 8;
const BYTES_PER_TOKEN: usize = 4;

/// Letters and digits alone, which no filter of a template changes. It is random, so that no text spells it.
static MARK: LazyLock<String> = LazyLock::new(|| format!("media{:016x}", std::hash::RandomState::new().hash_one(0)));

pub enum Piece<'a> {
    Text(&'a str),
    Media { digest: &'a str, weight: u32 },
}

/// The text of a content block, or its placeholder.
pub fn text_of(block: &[u8], [image, audio, file]: [u32; 3]) -> Result<String> {
    let parsed = Json::parse(&String::from_utf8_lossy(block))?;
    let string = |key: &str| match parsed.at(&[key.into()]) {
        Some(Json::String(text)) => &**text,
        _ => "",
    };
    let weight = match string("type") {
        "text" => return Ok(string("text").to_owned()),
        "image_url" => image as usize,
        "input_audio" | "audio_url" => audio as usize,
        "file_url" => file as usize,
        _ => parsed.opaque().len() / BYTES_PER_TOKEN,
    };
    let digest = blake3::hash(block).to_hex();
    Ok(format!("{}{}{:0WEIGHT_DIGITS$}", *MARK, &digest[..DIGEST_DIGITS], weight.max(MIN_WEIGHT)))
}

/// The stretches of text in a rendered template, and the media between them.
pub fn pieces(rendered: &str) -> impl Iterator<Item = Piece<'_>> {
    let stretches = rendered.split(MARK.as_str()).enumerate().flat_map(|(index, stretch)| {
        let read = || {
            let (digest, rest) = stretch.split_at_checked(DIGEST_DIGITS)?;
            let (weight, text) = rest.split_at_checked(WEIGHT_DIGITS)?;
            Some([Some(Piece::Media { digest, weight: weight.parse().ok()? }), Some(Piece::Text(text))])
        };
        (index > 0).then(read).flatten().unwrap_or([None, Some(Piece::Text(stretch))])
    });
    stretches.flatten().filter(|piece| !matches!(piece, Piece::Text("")))
}
