//! The extension module `markovmesh._native`: arrays in, the GIL released, errors out. Each file
//! binds the core's folder of the same name.

mod apps;
mod base;
mod emissions;
mod features;
mod mesh;
mod model;
mod objects;
mod smooth;
mod threads;
mod train;
mod tree;

#[pyo3::pymodule]
mod _native {
    use markovmesh::kernels::{mesh, tree};
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::apps::{
        Background, Mlp, MlpTrainer, Thumbnail, cosine_distances, feature_importance,
        geodesic_distances, laplace_kernel,
    };
    #[pymodule_export]
    use crate::emissions::{BiasFieldFitter, Emissions};
    #[pymodule_export]
    use crate::features::{
        appearance, block_dct, block_means, blur, convert_colour, derivatives, despeckle,
        edge_cuts, edge_steps, find_spikes, find_units, gather, halve, interpolate, local_mean,
        resample, resize, scale, smoothed_openings, texture, tile_stats, upsample_labels,
        upsample_probabilities,
    };
    #[pymodule_export]
    use crate::mesh::{
        count_triples, estimate_mesh_transitions, fit_outlines, log_stay, measure_sizes,
        mesh_viterbi, sample_outlines,
    };
    #[pymodule_export]
    use crate::model::{MeshHmm, MeshPrior, TrainingSet, TreeHmm, estimate_tree_transitions};
    #[pymodule_export]
    use crate::objects::{basins, components, distances, fill_holes, gaussian_blur};
    #[pymodule_export]
    use crate::smooth::{TemperatureScaling, class_sums, error_power, hedge, normalise};
    #[pymodule_export]
    use crate::threads::{instruction_sets, set_thread_source, use_instruction_set};
    #[pymodule_export]
    use crate::train::{
        Dendrogram, cluster_views, count_pairs, farthest, kmeans_assign, kmeans_fit,
        lagged_products, merge_regions, merge_states, residual_power,
    };
    #[pymodule_export]
    use crate::tree::{tree_posteriors, tree_viterbi};

    #[pymodule_init]
    fn initialise(module: &Bound<PyModule>) -> PyResult<()> {
        crate::threads::note_importer();
        module.add("__version__", env!("CARGO_PKG_VERSION"))?;
        module.add("MAX_STATES", mesh::MAX_STATES)?;
        module.add("MESH_TILE", mesh::MESH_TILE)?;
        module.add("MESH_MARGIN", mesh::MESH_MARGIN)?;
        module.add("TREE_TILE", tree::TREE_TILE)?;
        module.add("TREE_MARGIN", tree::TREE_MARGIN)
    }
}
