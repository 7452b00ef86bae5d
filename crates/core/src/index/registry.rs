use std::hash::Hash;
use std::ops::{Index, IndexMut};

use ahash::AHashMap;

/// Gives each name a small number, which is used again once the name is removed.
pub struct Registry<Name, Value> {
    numbers: AHashMap<Name, u32>,
    values: Vec<(Name, Value)>,
    free: Vec<u32>,
}

impl<Name, Value> Default for Registry<Name, Value> {
    fn default() -> Self {
        Self { numbers: AHashMap::new(), values: Vec::new(), free: Vec::new() }
    }
}

impl<Name: Copy + Eq + Hash, Value> Registry<Name, Value> {
    pub fn len(&self) -> usize {
        self.numbers.len()
    }

    /// Every number that has been given is below this. A removed name's number keeps its last value.
    pub fn numbers_given(&self) -> u32 {
        u32::try_from(self.values.len()).expect("there are fewer names than entries")
    }

    pub fn find(&self, name: &Name) -> Option<u32> {
        self.numbers.get(name).copied()
    }

    pub fn name(&self, number: u32) -> Name {
        self.values[number as usize].0
    }

    pub fn find_or_add(&mut self, name: Name, value: impl FnOnce() -> Value) -> u32 {
        *self.numbers.entry(name).or_insert_with(|| {
            if let Some(number) = self.free.pop() {
                self.values[number as usize] = (name, value());
                return number;
            }
            self.values.push((name, value()));
            u32::try_from(self.values.len() - 1).expect("there are fewer names than entries")
        })
    }

    pub fn remove(&mut self, number: u32) {
        self.numbers.remove(&self.values[number as usize].0);
        self.free.push(number);
    }
}

impl<Name, Value> Index<u32> for Registry<Name, Value> {
    type Output = Value;

    fn index(&self, number: u32) -> &Value {
        &self.values[number as usize].1
    }
}

impl<Name, Value> IndexMut<u32> for Registry<Name, Value> {
    fn index_mut(&mut self, number: u32) -> &mut Value {
        &mut self.values[number as usize].1
    }
}
