//! Converts arguments, results and errors between Node and `cachemeter-core`.

mod bound;
pub mod bytes;
mod guard;
pub mod index;
pub mod json;
pub mod log;
pub mod planner;
mod strings;
pub mod template;
pub mod tokenizer;

/// JavaScript's numbers are doubles. The cast saturates, and takes NaN as zero.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "fractions and signs mean nothing here")]
fn whole(number: f64) -> u64 {
    number as u64
}

fn milliseconds(time: f64) -> i64 {
    i64::try_from(whole(time)).unwrap_or(i64::MAX)
}

fn size(number: f64) -> usize {
    usize::try_from(whole(number)).unwrap_or(usize::MAX)
}

#[expect(clippy::cast_precision_loss, reason = "counts and sizes stay below 2^53")]
fn number(size: usize) -> f64 {
    size as f64
}
