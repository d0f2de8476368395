//! The extension module `markovmesh._native`: arrays in, the GIL released, errors out. Each file
//! binds the core's folder of the same name.

mod apps;
mod base;
mod emissions;
mod features;
mod mesh;
mod train;
mod tree;

#[pyo3::pymodule]
mod _native {
    use markovmesh::{mesh, tree};
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::apps::{Background, Network, Thumbnail, Trainer, cosine_distances, relevance};
    #[pymodule_export]
    use crate::base::set_thread_source;
    #[pymodule_export]
    use crate::emissions::{Emissions, estimate_gaussians, field_pulls, fit_fields, reload};
    #[pymodule_export]
    use crate::features::{
        appearance, block_dct, block_means, blur, convert_colour, despeckle, edge_cuts, edge_steps,
        find_spikes, find_units, gather, halve, scale, survey, texture, upsample_labels,
        upsample_probabilities,
    };
    #[pymodule_export]
    use crate::mesh::{
        Mesh, count_triples, fit_outlines, log_stay, measure_sizes, mesh_frequencies,
        sample_outlines,
    };
    #[pymodule_export]
    use crate::train::{
        count_pairs, farthest, kmeans_assign, kmeans_fit, merge_regions, merge_states,
        residual_power, sign_agreement,
    };
    #[pymodule_export]
    use crate::tree::{Forest, Tree};

    #[pymodule_init]
    fn add_constants(module: &Bound<PyModule>) -> PyResult<()> {
        module.add("__version__", env!("CARGO_PKG_VERSION"))?;
        module.add("MAX_STATES", mesh::MAX_STATES)?;
        module.add("MESH_TILE", mesh::MESH_TILE)?;
        module.add("MESH_MARGIN", mesh::MESH_MARGIN)?;
        module.add("TREE_TILE", tree::TREE_TILE)?;
        module.add("TREE_MARGIN", tree::TREE_MARGIN)
    }
}
