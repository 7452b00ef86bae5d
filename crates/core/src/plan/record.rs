//! A part as JavaScript holds it: its fields in UTF-16, each after a header. Known parts are recognised in this form,
//! because converting a long history to UTF-8 would cost more than everything else together.

use crate::{Error, Result};

/// The descriptor and the length, each as two units.
const HEADER_UNITS: usize = 4;
/// A buffer that one large part has grown past this is not kept.
const MOST_KEPT_UNITS: usize = 1 << 19;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Text,
    /// Compared by value if it is JSON, else as text.
    JsonValue,
    /// A whole block of JSON: without markers, and with payloads as digests.
    OpaqueJson,
    /// Not tokenized: its digest, padded to its weight.
    Digest,
    /// A setting in JSON: it changes all later keys and takes no tokens.
    Salt,
    /// A piece of a rendered template, in which special tokens count.
    Rendered,
}

/// From the lowest bit: 3 of encoding, 1 set on a part's last field, 8 of tag for role and kind, 20 of weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptor(pub u32);

impl Descriptor {
    const LAST: u32 = 1 << 3;
    pub(super) const RENDERED: Self = Self(Self::LAST | 5);

    pub fn ends_part(self) -> bool {
        self.0 & Self::LAST != 0
    }

    pub(super) fn encoding(self) -> Result<Encoding> {
        use Encoding::{Digest, JsonValue, OpaqueJson, Rendered, Salt, Text};
        let known = [Text, JsonValue, OpaqueJson, Digest, Salt, Rendered];
        known.get((self.0 & 7) as usize).copied().ok_or(Error::InvalidArgument("unknown field encoding"))
    }

    pub(super) fn tag(self) -> u32 {
        self.0 >> 4 & 0xFF
    }

    pub(super) fn weight(self) -> u32 {
        self.0 >> 12
    }
}

/// A reusable buffer in which one part's record is put together.
#[derive(Default)]
pub struct RecordBuffer {
    units: Vec<u16>,
    len: usize,
}

impl RecordBuffer {
    /// Where to write the next field's text: at least `least` units.
    pub fn room(&mut self, least: usize) -> &mut [u16] {
        let start = self.len + HEADER_UNITS;
        if self.units.len() < start + least {
            // Fresh zeroed pages cost nothing until they are written, unlike a resize.
            let mut grown = vec![0; (start + least).next_power_of_two()];
            grown[..self.len].copy_from_slice(self.record());
            self.units = grown;
        }
        &mut self.units[start..]
    }

    /// Takes the first `length` units of the room as a field.
    #[expect(clippy::cast_possible_truncation, reason = "numbers are split into halves, and no string has 2^32 units")]
    pub fn close_field(&mut self, Descriptor(bits): Descriptor, length: usize) {
        let header = [bits as u16, (bits >> 16) as u16, length as u16, (length >> 16) as u16];
        self.units[self.len..self.len + HEADER_UNITS].copy_from_slice(&header);
        self.len += HEADER_UNITS + length;
    }

    pub fn push_field(&mut self, descriptor: Descriptor, text: &str) {
        let length = encoding_rs::mem::convert_str_to_utf16(text, self.room(text.len()));
        self.close_field(descriptor, length);
    }

    pub fn record(&self) -> &[u16] {
        &self.units[..self.len]
    }

    /// The record, to keep. A large one takes the buffer with it and is not copied.
    pub(super) fn take(&mut self) -> Box<[u16]> {
        if self.units.len() <= MOST_KEPT_UNITS {
            return self.record().into();
        }
        let Self { mut units, len } = std::mem::take(self);
        units.truncate(len);
        units.into()
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// Gives back the memory that a large part took.
    pub fn trim(&mut self) {
        if self.units.len() > MOST_KEPT_UNITS {
            *self = Self::default();
        }
    }
}

pub(super) fn fields(mut record: &[u16]) -> impl Iterator<Item = (Descriptor, &[u16])> {
    std::iter::from_fn(move || {
        let (header, rest) = record.split_first_chunk::<HEADER_UNITS>()?;
        let [bits, length] = [0, 2].map(|at| u32::from(header[at]) | u32::from(header[at + 1]) << 16);
        let (text, rest) = rest.split_at(length as usize);
        record = rest;
        Some((Descriptor(bits), text))
    })
}
