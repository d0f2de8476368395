//! What every layer shares. The crate's root re-exports the public part.

pub mod error;
pub mod grid;
pub mod linalg;
pub mod random;
pub mod runtime;
pub mod scores;
pub mod simd;
