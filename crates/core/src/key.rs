/// The first 128 bits of a BLAKE3 hash.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Key(pub [u8; Key::BYTES]);

impl Key {
    pub const BYTES: usize = 16;

    /// Splits bytes that hold keys end to end.
    pub fn list(bytes: &[u8]) -> crate::Result<&[[u8; Self::BYTES]]> {
        match bytes.as_chunks() {
            (keys, []) => Ok(keys),
            _ => Err(crate::Error::InvalidArgument("keys must be 16 bytes each")),
        }
    }

    /// Each field follows its length, so that no two lists of fields hash alike.
    pub(crate) fn of_fields(secret: &[u8; 32], fields: &[&[u8]]) -> Self {
        let mut hasher = blake3::Hasher::new_keyed(secret);
        for field in fields {
            hasher.update(&(field.len() as u64).to_le_bytes()).update(field);
        }
        hasher.finalize().into()
    }

    /// Words whose bytes in memory are the key's.
    pub(crate) fn words(&self) -> impl Iterator<Item = u32> {
        self.0.as_chunks().0.iter().map(|&bytes| u32::from_ne_bytes(bytes))
    }
}

impl From<blake3::Hash> for Key {
    fn from(hash: blake3::Hash) -> Self {
        Self(std::array::from_fn(|index| hash.as_bytes()[index]))
    }
}
