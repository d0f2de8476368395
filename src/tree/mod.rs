//! The dependency-tree HMM of Jiten and Merialdo: each site's state depends on one neighbour,
//! chosen at random, which makes inference exact.
//!
//! [`Tree`] solves one tree in logarithms, so it copes with hard zeros. [`TreeEnsemble`] averages
//! many trees in scaled probabilities, eight windows at a time, and [`MeanFieldCrf`] refines their
//! mean. Flat images and volumes share all code.

mod crf;
mod ensemble;
#[expect(unsafe_code, reason = "threads write to disjoint sites of one array along a wavefront")]
mod exact;
mod parents;
mod transitions;

pub use crf::MeanFieldCrf;
pub use ensemble::{
    EnsembleInput, Expectation, Prediction, SufficientStats, TREE_MARGIN, TREE_TILE, TreeEnsemble,
};
pub use exact::Tree;
pub use parents::random_parents;
