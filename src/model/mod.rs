//! The two models, each a family of emissions and a spatial prior, and what they are fitted to.

mod mesh;
mod training_set;
mod tree;

pub use mesh::{MeshHmm, MeshPrior, ViterbiStatistics};
pub use training_set::TrainingSet;
pub use tree::{TreeHmm, TreePrior};

use ndarray::Array3;

fn are_within(tolerance: f64, a: Array3<f64>, b: Array3<f64>) -> bool {
    a.shape() == b.shape() && a.iter().zip(&b).all(|(a, b)| (a - b).abs() <= tolerance)
}
