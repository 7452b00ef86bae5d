use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

/// Maps the items on up to `threads` threads, this one included, which end before it returns. On one
/// thread each result is made only when it is taken, so that they are never all held at once.
pub fn map<'a, T: Sync, R: Send + 'a>(
    items: &'a [T],
    threads: usize,
    job: impl Fn(&T) -> R + Sync + 'a,
) -> Box<dyn Iterator<Item = R> + 'a> {
    let helpers = threads.min(items.len()).saturating_sub(1);
    if helpers == 0 {
        return Box::new(items.iter().map(job));
    }
    let next = AtomicUsize::new(0);
    let work = || {
        let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < items.len());
        std::iter::from_fn(take).map(|index| (index, job(&items[index]))).collect::<Vec<_>>()
    };
    let mut done = thread::scope(|scope| {
        // A thread that cannot be started leaves its share to the others.
        let started: Vec<_> =
            (0..helpers).filter_map(|_| thread::Builder::new().spawn_scoped(scope, work).ok()).collect();
        let mut done = work();
        for helper in started {
            done.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        done
    });
    done.sort_unstable_by_key(|&(index, _)| index);
    Box::new(done.into_iter().map(|(_, result)| result))
}
