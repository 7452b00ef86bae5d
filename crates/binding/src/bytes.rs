use napi::bindgen_prelude::{ClassInstance, Either};
use napi_derive::napi;

/// Bytes that are handed over a slice at a time, since copying megabytes at once would hold the event loop.
#[napi]
pub struct LongBytes(Vec<u8>);

#[napi]
impl LongBytes {
    #[napi(constructor)]
    pub fn new(capacity: u32) -> Self {
        Self(Vec::with_capacity(capacity as usize))
    }

    #[napi]
    pub fn add(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }
}

pub type Bytes<'env> = Either<&'env [u8], ClassInstance<'env, LongBytes>>;

/// Copies short bytes, and takes long ones.
pub fn owned(bytes: Bytes) -> Vec<u8> {
    match bytes {
        Either::A(short) => short.into(),
        Either::B(mut long) => std::mem::take(&mut long.0),
    }
}
