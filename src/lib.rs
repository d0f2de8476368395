//! Hidden Markov models for images.
//!
//! Data flows one way. [`features`] turn pixels into one vector per site, [`emissions`] score
//! each site under each state, [`mesh`] or [`tree`] inference turns scores and transitions into
//! labels or posteriors, and [`statistics`] add up what the next estimate needs.
//!
//! Every kernel runs on the current rayon pool, picks its instruction set at run time, and gives
//! the same result on any number of threads.

#![warn(missing_docs)]
// A kernel's index usually addresses several arrays, and reads best as it does in the equation.
#![allow(clippy::needless_range_loop)]

mod cholesky;
pub mod codes;
pub mod emissions;
mod error;
pub mod features;
mod grid;
pub mod kmeans;
pub mod mesh;
pub mod network;
mod random;
pub mod regions;
pub mod residuals;
mod runtime;
mod scores;
pub mod shading;
mod simd;
pub mod sizes;
pub mod statistics;
pub mod tree;
pub mod video;

pub use error::{Error, Result};
pub use grid::{Label, Labels, MISSING, Shape, Sites, Window};
pub use ndarray;
pub use random::Random;
pub use runtime::Runtime;
