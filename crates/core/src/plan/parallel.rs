use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use parking_lot::Mutex;

/// Hands `consume` the results of `job` in the order of the items, while `helpers` threads work ahead. This thread makes
/// results too whenever the next is not ready, so the time of `consume` is shared like the rest. The helpers end
/// before this returns.
pub fn map_ahead<T: Sync, R: Send, Consumed>(
    items: &[T],
    helpers: usize,
    job: impl Fn(&T) -> R + Sync,
    consume: impl FnOnce(&mut dyn Iterator<Item = R>) -> Consumed,
) -> Consumed {
    let results: Vec<_> = items.iter().map(|_| OnceLock::new()).collect();
    // Waits for a thread that is making it. If that one panics, this one makes it, and so panics too.
    let result = |index: usize| results[index].get_or_init(|| Mutex::new(Some(job(&items[index]))));
    let unclaimed = AtomicUsize::new(0);
    let make_one = || {
        let index = unclaimed.fetch_add(1, Ordering::Relaxed);
        (index < items.len()).then(|| result(index)).is_some()
    };
    thread::scope(|scope| {
        for _ in 0..helpers.min(items.len().saturating_sub(1)) {
            // A thread that cannot be started leaves its share to the others.
            _ = thread::Builder::new().spawn_scoped(scope, || while make_one() {});
        }
        let consumed = consume(&mut (0..items.len()).filter_map(|index| {
            while results[index].get().is_none() && make_one() {}
            result(index).lock().take()
        }));
        unclaimed.store(items.len(), Ordering::Relaxed);
        consumed
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_come_in_order_and_each_is_made_once() {
        let (items, made) = ((0..5000).collect::<Vec<usize>>(), AtomicUsize::new(0));
        let job = |&item: &usize| {
            made.fetch_add(1, Ordering::Relaxed);
            item
        };
        assert_eq!(map_ahead(&items, 3, job, |results| results.collect::<Vec<_>>()), items);
        assert_eq!(made.into_inner(), items.len());
    }

    #[test]
    #[should_panic(expected = "a bad item")]
    fn a_panic_on_any_thread_reaches_the_caller() {
        let items: Vec<usize> = (0..5000).collect();
        map_ahead(&items, 3, |&item| assert_ne!(item, 4000, "a bad item"), |results| results.count());
    }
}
