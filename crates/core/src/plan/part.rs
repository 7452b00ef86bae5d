use super::record;
use crate::Key;

/// Whose tokens these are. Tenants share no text, or the time that a request takes would tell what others had sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Owner {
    pub tenant: Key,
    pub tokenizer: Key,
}

impl Owner {
    /// What sets apart, in the store, the hashes of one text under two tokenizers.
    pub fn tokenizer_bits(&self) -> u64 {
        self.tokenizer.words().next().unwrap_or_default().into()
    }

    /// A part's hash in the store, without what the tokenizer added.
    pub fn content_hash(&self, store_hash: u64) -> [u32; 2] {
        bytemuck::cast(store_hash ^ self.tokenizer_bits())
    }

    pub fn store_hash(&self, content_hash: [u32; 2]) -> u64 {
        bytemuck::cast::<_, u64>(content_hash) ^ self.tokenizer_bits()
    }
}

/// A safe cut in a part's last field: the field's UTF-16 units, and the part's tokens, before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    pub units: usize,
    pub tokens: usize,
}

/// A part with its tokens.
pub struct Part {
    pub owner: Owner,
    /// Finds the part in the store. The record itself decides whether it is the same.
    pub hash: u64,
    pub record: Box<[u16]>,
    pub tokens: Box<[u32]>,
    /// Tokens that follow `tokens` and are all [`PADDING`], as the bulk of an image is.
    pub padding: u32,
    pub marks: Box<[Mark]>,
    pub digest: Key,
}

/// Real ids are below 2^31, so no text can spell a token with this bit.
pub const RESERVED: u32 = 1 << 31;
pub const PADDING: u32 = u32::MAX;

impl Part {
    /// The part itself, its four allocations, and its entries in the store's maps at their sparsest.
    const OVERHEAD_BYTES: usize = size_of::<Self>() + 4 * 24 + 120;

    pub fn len(&self) -> usize {
        self.tokens.len() + self.padding as usize
    }

    pub fn bytes(&self) -> usize {
        Self::OVERHEAD_BYTES + size_of_val(&*self.record) + size_of_val(&*self.tokens) + size_of_val(&*self.marks)
    }

    pub fn is(&self, owner: &Owner, record: &[u16]) -> bool {
        self.owner == *owner && *self.record == *record
    }

    pub fn last_field(&self) -> Option<(record::Descriptor, &[u16])> {
        record::fields(&self.record).last()
    }
}

/// Tokens as the bytes that are hashed: four each, the lowest first.
pub fn token_bytes(tokens: &[u32]) -> &[u8] {
    const { assert!(cfg!(target_endian = "little"), "keys would differ from those of other platforms") };
    bytemuck::cast_slice(tokens)
}
