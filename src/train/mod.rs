//! The kernels of training: initial labels, and the statistics of a labelling.

mod clustering;
mod grouping;
mod increments;
pub mod kmeans;
mod merge_regions;
mod merge_states;
pub mod residuals;
pub mod statistics;

pub use clustering::{Clustering, EdgeCriterion, View};
pub use grouping::{Dendrogram, Grouping};
pub use increments::Lags;
pub use merge_regions::merge_regions;
pub use merge_states::merge_states;
