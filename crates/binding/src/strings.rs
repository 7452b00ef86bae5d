//! Reads an array of strings straight into a reused buffer. napi's own conversions allocate for each string.

use std::ptr;

use cachemeter_core::plan::{Descriptor, RecordBuffer};
use cachemeter_core::{Error, Result};
use napi::bindgen_prelude::{Array, Env, JsValue};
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

fn check(status: sys::napi_status) -> Result<()> {
    if status == sys::Status::napi_ok { Ok(()) } else { Err(Error::InvalidArgument("every field must be a string")) }
}
