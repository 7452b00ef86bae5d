//! Reads JSON Lines in bulk: splits the lines and picks named fields. What the fields mean is for the caller.

mod ids;
mod pick;

pub use ids::Ids;
pub use pick::{Batch, Picker};

/// The indexes of `times` in rising order. Equal times keep their order.
pub fn sort_order(times: &[f64]) -> Vec<u32> {
    let mut order: Vec<u32> = (0..).take(times.len()).collect();
    order.sort_by(|&a, &b| times[a as usize].total_cmp(&times[b as usize]));
    order
}
