use parking_lot::Mutex;

/// Holds a value for each thread that is using one at once. The latest to be put back, which is the warmest, goes first.
pub struct Pool<T>(Mutex<Vec<T>>);

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Pool<T> {
    pub fn take(&self, make: impl FnOnce() -> T) -> T {
        let spare = self.0.lock().pop();
        spare.unwrap_or_else(make)
    }

    /// Makes values until `count` are spare.
    pub fn fill(&self, count: usize, make: impl Fn() -> T) {
        while self.0.lock().len() < count {
            let value = make();
            self.0.lock().insert(0, value);
        }
    }

    pub fn put_back(&self, value: T) {
        self.0.lock().push(value);
    }
}
