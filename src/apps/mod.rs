//! The kernels of single applications. Nothing else in the crate uses them.

pub mod geodesic;
pub mod mlp;
pub mod objects;
pub mod retrieval;
pub mod smooth;
pub mod video;
