//! Reads strings straight into reused buffers. napi's own conversions allocate for each string.

use std::ptr;

use cachemeter_core::plan::{Descriptor, RecordBuffer};
use cachemeter_core::{Error, Result, utf16};
use napi::bindgen_prelude::{Array, Env, JsValue, Unknown};
use napi::sys;

/// Appends the array's string at `index` to the record as a field.
pub fn read_field(
    env: Env,
    texts: &Array,
    index: u32,
    descriptor: Descriptor,
    buffer: &mut RecordBuffer,
) -> Result<()> {
    let mut text = ptr::null_mut();
    // SAFETY: the environment and the array are those of the call in progress.
    check(unsafe { sys::napi_get_element(env.raw(), texts.raw(), index, &raw mut text) })?;

    let copy = |into: *mut u16, room: usize| {
        let mut length = 0;
        // SAFETY: `into` is null, which asks for the length alone, or has `room` units, of which Node writes no more.
        check(unsafe { sys::napi_get_value_string_utf16(env.raw(), text, into, room, &raw mut length) })
            .map(|()| length)
    };
    // Node ends what it writes with a NUL.
    let least = copy(ptr::null_mut(), 0)? + 1;
    // SAFETY: Node gives the number of units that it wrote.
    unsafe { buffer.write_field(descriptor, least, |room| copy(room.as_mut_ptr().cast(), room.len())) }
}

/// Room for one short string, in UTF-16 and in UTF-8.
pub struct TextBuffer {
    units: Box<[u16]>,
    bytes: Box<str>,
}

impl TextBuffer {
    pub fn new(max_units: usize) -> Self {
        // Node ends what it writes with a NUL, and one unit more shows a string that is too long.
        Self { units: vec![0; max_units + 2].into(), bytes: "\0".repeat(max_units * utf16::WIDEST_UNIT).into() }
    }

    pub fn read(&mut self, env: Env, text: Unknown) -> Result<&str> {
        let (into, room, mut length) = (self.units.as_mut_ptr(), self.units.len(), 0);
        // SAFETY: the environment and the value are those of the call in progress, and Node writes no more than `room`.
        check(unsafe { sys::napi_get_value_string_utf16(env.raw(), text.raw(), into, room, &raw mut length) })?;
        if length + 2 > room {
            return Err(Error::InvalidArgument("the text is too long for the event loop"));
        }
        Ok(utf16::write_utf8(&self.units[..length], &mut self.bytes))
    }
}

fn check(status: sys::napi_status) -> Result<()> {
    if status == sys::Status::napi_ok { Ok(()) } else { Err(Error::InvalidArgument("every field must be a string")) }
}
