//! The kernels of training: initial labels, and the statistics of a labelling.

mod increments;
pub mod kmeans;
mod merge_regions;
mod merge_states;
pub mod residuals;
pub mod statistics;

pub use increments::{Grouping, IncrementSums};
pub use merge_regions::merge_regions;
pub use merge_states::merge_states;
