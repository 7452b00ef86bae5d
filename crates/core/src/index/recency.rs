use super::table::{NO_SLOT, Slot, Table};

#[derive(Clone, Copy)]
pub struct Links {
    newer: Slot,
    older: Slot,
}

impl Links {
    pub const NONE: Self = Self { newer: NO_SLOT, older: NO_SLOT };
}

/// Entries in order of use, linked through their `LIST`th pair of links. Every operation takes constant time.
pub struct Recency<const LIST: usize> {
    newest: Slot,
    oldest: Slot,
}

impl<const LIST: usize> Default for Recency<LIST> {
    fn default() -> Self {
        Self { newest: NO_SLOT, oldest: NO_SLOT }
    }
}

impl<const LIST: usize> Recency<LIST> {
    pub fn oldest(&self) -> Option<Slot> {
        (self.oldest != NO_SLOT).then_some(self.oldest)
    }

    pub fn newer_than(table: &Table, slot: Slot) -> Option<Slot> {
        Some(table[slot].links[LIST].newer).filter(|&newer| newer != NO_SLOT)
    }

    pub fn push_newest(&mut self, table: &mut Table, slot: Slot) {
        table[slot].links[LIST] = Links { newer: NO_SLOT, older: self.newest };
        match std::mem::replace(&mut self.newest, slot) {
            NO_SLOT => self.oldest = slot,
            older => table[older].links[LIST].newer = slot,
        }
    }

    pub fn unlink(&mut self, table: &mut Table, slot: Slot) {
        let Links { newer, older } = table[slot].links[LIST];
        match newer {
            NO_SLOT => self.newest = older,
            _ => table[newer].links[LIST].older = older,
        }
        match older {
            NO_SLOT => self.oldest = newer,
            _ => table[older].links[LIST].newer = newer,
        }
    }
}
