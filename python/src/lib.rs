//! The extension module `markovmesh._native`: arrays in, the GIL released, errors out.

mod arrays;
mod context;
mod emissions;
mod estimates;
mod features;
mod kmeans;
mod mesh;
mod network;
mod outlines;
mod search;
mod threads;
mod tree;
mod video;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("MAX_STATES", markovmesh::mesh::MAX_STATES)?;
    context::register(module)?;
    emissions::register(module)?;
    estimates::register(module)?;
    features::register(module)?;
    kmeans::register(module)?;
    mesh::register(module)?;
    network::register(module)?;
    search::register(module)?;
    outlines::register(module)?;
    tree::register(module)?;
    video::register(module)
}
