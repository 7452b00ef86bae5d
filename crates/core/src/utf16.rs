/// The most bytes of UTF-8 that one unit of UTF-16 becomes.
pub const WIDEST_UNIT: usize = 3;

/// [`to_utf8`] into a buffer of [`WIDEST_UNIT`] bytes for each unit.
pub fn write_utf8<'a>(units: &[u16], buffer: &'a mut str) -> &'a str {
    let length = encoding_rs::mem::convert_utf16_to_str(units, buffer);
    &buffer[..length]
}

/// A JavaScript string as Rust's. Half a surrogate pair becomes U+FFFD.
pub fn to_utf8(units: &[u16]) -> String {
    let mut bytes = vec![0; units.len() * WIDEST_UNIT];
    let length = encoding_rs::mem::convert_utf16_to_utf8(units, &mut bytes);
    bytes.truncate(length);
    // SAFETY: `convert_utf16_to_utf8` writes well-formed UTF-8 for any input.
    unsafe { String::from_utf8_unchecked(bytes) }
}
