//! Hidden Markov models for images.
//!
//! Data flows one way. [`features`] turn pixels into one vector per site, [`emissions`] score
//! each site under each state, [`mesh`] or [`tree`] inference turns scores and transitions into
//! labels or posteriors, and [`train`] adds up what the next estimate needs. [`apps`] serve one
//! application each. A module imports only from the stages before its own.
//!
//! Every kernel runs on the current rayon pool, picks its instruction set at run time, and gives
//! the same result on any number of threads.

#![warn(missing_docs)]
// A kernel's index usually addresses several arrays, and reads best as it does in the equation.
#![allow(clippy::needless_range_loop)]

pub mod apps;
mod base;
pub mod emissions;
pub mod features;
pub mod mesh;
pub mod train;
pub mod tree;

pub use base::error::{Error, Result};
pub use base::grid::{Decoding, Features, Label, Labels, MISSING, Shape, Sites, Window};
pub use base::random::Random;
pub use base::runtime::Runtime;
pub use ndarray;
