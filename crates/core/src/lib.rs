//! The hot path of cachemeter, free of Node: text to tokens, tokens to block keys, keys to a cached prefix.

mod error;
pub mod index;
pub mod json;
mod key;
pub mod log;
pub mod plan;
pub mod template;
pub mod tokenizer;
pub mod utf16;

pub use error::{Error, Result};
pub use key::Key;
