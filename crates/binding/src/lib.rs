//! Converts arguments, results and errors between Node and `cachemeter-core`.

mod guard;
pub mod tokenizer;
