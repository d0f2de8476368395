//! Hidden Markov models for images.
//!
//! [`TreeHmm`] and [`MeshHmm`] each join [`Emissions`], which say how sites look in each state, to
//! a prior on how states follow each other. Both are fitted to a [`TrainingSet`] by repeating
//! `em_step`, and their pages show how. Images are [`Sites`]: arrays `[depth, rows, cols, channels]`
//! with NaN where a value is missing. The stages under the models are in [`kernels`].
//!
//! Every kernel runs on the current rayon pool, picks its instruction set at run time, and gives
//! the same result on any number of threads.

#![warn(missing_docs)]
#![deny(unsafe_code)]
// A kernel's index usually addresses several arrays, and reads best as it does in the equation.
#![allow(clippy::needless_range_loop)]

#[cfg(feature = "apps")]
pub mod apps;
mod base;
mod emissions;
mod features;
mod mesh;
mod model;
mod train;
mod tree;

/// The stages under the models, for those who bring their own scores or their own training loop.
///
/// Data flows one way, and a stage imports only from those before it: features, emissions, mesh or
/// tree inference, and the statistics of training.
pub mod kernels {
    /// From pixels to one vector per site.
    pub mod features {
        pub use crate::features::*;
    }
    /// How likely each site's features are under each state.
    pub mod emissions {
        pub use crate::emissions::*;
    }
    /// Inference in the Markov mesh.
    pub mod mesh {
        pub use crate::mesh::*;
    }
    /// Inference on dependency trees, and the CRF that refines it.
    pub mod tree {
        pub use crate::tree::*;
    }
    /// Initial labels, and the statistics of a labelling.
    pub mod train {
        pub use crate::train::*;
    }
}

pub use base::error::{Error, Result};
pub use base::grid::{Decoding, Features, Label, Labels, MISSING, Shape, Sites, Window};
pub use base::random::Random;
pub use base::runtime::Runtime;
pub use emissions::{Emissions, GaussianParameters, Gaussians, HistogramParameters, Histograms};
pub use mesh::{DecodeOptions, MeshTables};
pub use model::{MeshHmm, MeshPrior, TrainingSet, TreeHmm, TreePrior, ViterbiStatistics};
pub use ndarray;
