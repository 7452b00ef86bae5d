//! A part as JavaScript holds it: its fields in UTF-16, each after a header. Known parts are recognised in this form,
//! because converting a long history to UTF-8 would cost more than everything else together.

use std::mem::MaybeUninit;

use crate::{Error, Result};

/// The descriptor and the length, each as two units.
const HEADER_UNITS: usize = 4;
/// A longer record takes the buffer with it.
const MAX_KEPT_UNITS: usize = 1 << 19;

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
    /// Marks a piece of a long field. The last piece has the field's own descriptor.
    const PIECE: Self = Self(7);
    pub(super) const RENDERED: Self = Self(Self::LAST | 5);
    pub(super) const SALT: Self = Self(Self::LAST | 4);

    pub(super) fn media(weight: u32) -> Self {
        Self(Self::LAST | 3 | weight.min((1 << 20) - 1) << 12)
    }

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
    /// Where the header of a field stands that has more to come.
    open_field: Option<usize>,
}

impl RecordBuffer {
    /// Appends a field or a piece of one, which `write` puts into room for at least `least` units. The room is not cleared first, since
    /// that would take a third of the time for which a long prompt holds the event loop.
    ///
    /// # Safety
    ///
    /// `write` must have initialised as many units as it returns, from the start of the room.
    #[expect(clippy::cast_possible_truncation, reason = "numbers are split into halves, and no string has 2^32 units")]
    pub unsafe fn write_field(
        &mut self,
        descriptor @ Descriptor(bits): Descriptor,
        least: usize,
        write: impl FnOnce(&mut [MaybeUninit<u16>]) -> Result<usize>,
    ) -> Result<()> {
        self.units.reserve(HEADER_UNITS + least);
        let header = self.open_field.take().unwrap_or_else(|| {
            self.units.extend([0; HEADER_UNITS]);
            self.units.len() - HEADER_UNITS
        });
        let written = write(self.units.spare_capacity_mut())?;
        // SAFETY: the caller answers for these units.
        unsafe { self.units.set_len(self.units.len() + written) };
        let length = self.units.len() - header - HEADER_UNITS;
        let words = [bits as u16, (bits >> 16) as u16, length as u16, (length >> 16) as u16];
        self.units[header..header + HEADER_UNITS].copy_from_slice(&words);
        self.open_field = (descriptor == Descriptor::PIECE).then_some(header);
        Ok(())
    }

    pub fn push_field(&mut self, descriptor: Descriptor, text: &str) -> Result<()> {
        let write = |room: &mut [MaybeUninit<u16>]| {
            let room = &mut room[..text.len()];
            room.fill(MaybeUninit::new(0));
            // SAFETY: every unit was just written.
            Ok(encoding_rs::mem::convert_str_to_utf16(text, unsafe { room.assume_init_mut() }))
        };
        // SAFETY: the length is that of what was converted.
        unsafe { self.write_field(descriptor, text.len(), write) }
    }

    pub fn record(&self) -> &[u16] {
        &self.units
    }

    /// The record, to keep. A large one takes the buffer with it and is not copied.
    pub(super) fn take(&mut self) -> Box<[u16]> {
        if self.units.len() <= MAX_KEPT_UNITS { self.record().into() } else { std::mem::take(&mut self.units).into() }
    }

    pub fn clear(&mut self) {
        self.units.clear();
        self.open_field = None;
    }

    /// Gives back the memory that a large part took.
    pub fn trim(&mut self) {
        if self.units.capacity() > 2 * MAX_KEPT_UNITS {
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
