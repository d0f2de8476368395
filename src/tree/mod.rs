//! The dependency-tree HMM of Jiten and Merialdo: each site's state depends on one neighbour,
//! chosen at random, which makes inference exact.
//!
//! [`Tree`] solves one tree in logarithms, so it copes with hard zeros. [`Forest`] averages many
//! trees in scaled probabilities, eight windows at a time. Flat images and volumes share all code.

mod crf;
mod ensemble;
mod exact;
mod parents;
mod transitions;

pub use crf::Context;
pub use ensemble::{Expectation, Forest, Prediction, Scene, Statistics, TREE_MARGIN, TREE_TILE};
pub use exact::Tree;
pub use parents::random_parents;
