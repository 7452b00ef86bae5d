use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

/// Numbers ids from 0 in the order in which they first come. Each takes some 20 bytes beyond its own, since a log may
/// have millions.
#[derive(Default)]
pub struct Ids {
    bytes: Vec<u8>,
    /// Where each id ends in `bytes`.
    ends: Vec<usize>,
    /// With part of its hash, so that neither growing nor a search for another id has to read its bytes.
    table: HashTable<(u32, u32)>,
    hasher: ahash::RandomState,
}

impl Ids {
    /// An id is the parts, one after another.
    #[expect(clippy::cast_possible_truncation, reason = "part of the hash is enough, and no log has 2^32 calls")]
    pub fn number_of(&mut self, parts: [&[u8]; 2]) -> u32 {
        let Self { bytes, ends, table, hasher } = self;
        let start = bytes.len();
        for part in parts {
            bytes.extend_from_slice(part);
        }
        let id = &bytes[start..];
        let hash = hasher.hash_one(id) as u32;
        let widened = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        let bytes_of = |number: usize| &bytes[number.checked_sub(1).map_or(0, |before| ends[before])..ends[number]];
        let is_same = |known: &(u32, u32)| known.0 == hash && bytes_of(known.1 as usize) == id;
        match table.entry(widened(hash), is_same, |known| widened(known.0)) {
            Entry::Occupied(known) => {
                bytes.truncate(start);
                known.get().1
            }
            Entry::Vacant(room) => {
                let number = ends.len() as u32;
                room.insert((hash, number));
                ends.push(bytes.len());
                number
            }
        }
    }
}
