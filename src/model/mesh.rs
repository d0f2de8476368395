//! The Markov mesh HMM.

use std::sync::Arc;

use ndarray::{Array3, Array4, Axis};

use super::{TrainingSet, are_within};
use crate::base::error::check_shape;
use crate::emissions::Emissions;
use crate::mesh::{self, DecodeOptions, MeshTables, Sizes, Transitions, count_triples};
use crate::train::statistics::moments;
use crate::{Decoding, Labels, Random, Result, Runtime, Sites, Window};

/// How a site's state depends on those to its left and above it.
#[derive(Debug)]
pub struct MeshPrior {
    tables: MeshTables,
    sizes: Option<Sizes>,
    transitions: Transitions,
}

impl MeshPrior {
    /// With `sizes` the mesh is semi-Markov: they decide whether a neighbour's region goes on.
    pub fn new(tables: MeshTables, sizes: Option<Sizes>) -> Result<Self> {
        let (table, start) = (tables.table.ln(), tables.start.ln());
        let (row, col) = (tables.first_row.ln(), tables.first_col.ln());
        let mut transitions = Transitions::new(table.view(), start.view(), row.view(), col.view())?;
        check_shape("pair_frequencies", tables.pair_frequencies.shape(), row.shape())?;
        if let Some(sizes) = &sizes {
            transitions = transitions.with_sizes(sizes.clone())?;
        }
        Ok(Self { tables, sizes, transitions })
    }

    /// The probabilities of the plain mesh.
    pub fn tables(&self) -> &MeshTables {
        &self.tables
    }

    /// The sizes of regions, if the mesh is semi-Markov.
    pub fn sizes(&self) -> Option<&Sizes> {
        self.sizes.as_ref()
    }

    /// Draws `[rows, cols]` states in raster order, each given its two parents.
    pub fn sample(&self, runtime: &Runtime, shape: [usize; 2], random: Random) -> Result<Labels> {
        mesh::sample(runtime, &self.transitions, shape, random)
    }

    fn frequencies(&self) -> Array3<f64> {
        &self.tables.table * &self.tables.pair_frequencies.view().insert_axis(Axis(2))
    }
}

/// The sums from which Viterbi training makes its next estimate.
#[derive(Debug, Clone)]
pub struct ViterbiStatistics {
    /// The emissions' sums; see [`Emissions::moments_shape`].
    pub moments: Array3<f64>,
    /// As from [`count_triples`].
    pub triples: Array3<f64>,
    /// The regions' sizes, if the mesh is semi-Markov.
    pub sizes: Option<Sizes>,
    /// The joint log-probability of the sites and their labels.
    pub log_prob: f64,
}

/// The second-order Markov mesh HMM of DeMenthon, Vuilleumier and Doermann (2000), for flat images.
///
/// ```
/// use markovmesh::ndarray::{Array4, array};
/// use markovmesh::{DecodeOptions, MeshHmm, Random, Runtime, Sites, TrainingSet};
///
/// let (runtime, random) = (Runtime::default(), Random::new(0));
/// let stripes = Array4::from_shape_fn([1, 32, 32, 1], |(_, row, col, _)| {
///     (col / 8 % 2) as f32 + 0.8 * random.uniform(32 * row + col) as f32
/// });
/// let (sites, options) = (Sites::new(stripes.view())?, DecodeOptions::default());
/// let set = TrainingSet::new(&[sites], array![1e-4].view())?;
/// let start = MeshHmm::from_kmeans(&runtime, &set, 2, random)?;
/// let (model, _) = start.em_step(&runtime, &set, options)?;
/// let labels = &model.decode(&runtime, &[(sites, sites.whole())], options)?[0].labels;
/// assert_eq!(labels[[0, 5, 4]], labels[[0, 20, 20]]);
/// assert_ne!(labels[[0, 5, 4]], labels[[0, 5, 12]]);
/// # Ok::<(), markovmesh::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct MeshHmm {
    emissions: Arc<Emissions>,
    prior: Arc<MeshPrior>,
}

impl MeshHmm {
    /// The two parts must have the same number of states.
    pub fn new(
        emissions: impl Into<Arc<Emissions>>,
        prior: impl Into<Arc<MeshPrior>>,
    ) -> Result<Self> {
        let (emissions, prior) = (emissions.into(), prior.into());
        check_shape(
            "the emissions' state axis",
            &[emissions.states()],
            &[prior.transitions.states],
        )?;
        Ok(Self { emissions, prior })
    }

    /// A start for training: a diagonal Gaussian for each of up to `states` clusters.
    pub fn from_kmeans(
        runtime: &Runtime,
        set: &TrainingSet,
        states: usize,
        random: Random,
    ) -> Result<Self> {
        let (emissions, labels) = set.kmeans(runtime, states, false, random)?;
        let labels: Vec<_> = labels.iter().map(|labels| labels.view()).collect();
        let tables = MeshTables::counted(count_triples(&labels, emissions.states())?.view())?;
        Self::new(emissions, MeshPrior::new(tables, None)?)
    }

    /// How sites look in each state.
    pub fn emissions(&self) -> &Arc<Emissions> {
        &self.emissions
    }

    /// How states follow each other.
    pub fn prior(&self) -> &Arc<MeshPrior> {
        &self.prior
    }

    /// Approximately the most probable labels in a window of each image. Sites outside the window
    /// are its halo.
    pub fn decode(
        &self,
        runtime: &Runtime,
        images: &[(Sites, Window)],
        options: DecodeOptions,
    ) -> Result<Vec<Decoding>> {
        mesh::decode(runtime, &self.emissions, &self.prior.transitions, images, options)
    }

    /// `[1, row, col, state]`: each state's probability, given the site and the decoded labels of
    /// all the others, under the plain tables. A mesh's exact marginals are intractable.
    pub fn posteriors(
        &self,
        runtime: &Runtime,
        sites: Sites,
        options: DecodeOptions,
    ) -> Result<Array4<f32>> {
        let labels = self.decode(runtime, &[(sites, sites.whole())], options)?.remove(0).labels;
        let mut scores = self.emissions.dense_scores(runtime, sites)?;
        let Transitions { states, log_table, .. } = &self.prior.transitions;
        // A missing site is taken for the image's border.
        let label = |row: usize, col: usize| {
            labels.get([0, row, col]).and_then(|&label| usize::try_from(label).ok())
        };
        let parent = |row, col| label(row, col).unwrap_or(*states);
        for (site, mut own) in scores.rows_mut().into_iter().enumerate() {
            runtime.check()?;
            let (row, col) = (site / sites.shape[2], site % sites.shape[2]);
            let (above, before) = (row.wrapping_sub(1), col.wrapping_sub(1));
            for (state, score) in own.iter_mut().enumerate() {
                let right =
                    label(row, col + 1).map(|it| log_table[[state, parent(above, col + 1), it]]);
                let below =
                    label(row + 1, col).map(|it| log_table[[parent(row + 1, before), state, it]]);
                let logs = [
                    Some(log_table[[parent(row, before), parent(above, col), state]]),
                    right,
                    below,
                ];
                *score += logs.into_iter().flatten().sum::<f64>().max(-1e30) as f32;
            }
            let best = own.fold(f32::MIN, |best, &score| best.max(score));
            own.mapv_inplace(|score| (score - best).exp());
            own /= own.sum();
        }
        Ok(scores)
    }

    /// Draws `[rows, cols]` states.
    pub fn sample(&self, runtime: &Runtime, shape: [usize; 2], random: Random) -> Result<Labels> {
        self.prior.sample(runtime, shape, random)
    }

    /// Decodes the patches, and adds up what their labels show.
    pub fn e_step(
        &self,
        runtime: &Runtime,
        set: &TrainingSet,
        options: DecodeOptions,
    ) -> Result<ViterbiStatistics> {
        let (patches, states) = (set.patches(), self.emissions.states());
        let windows: Vec<_> = patches.iter().map(|sites| (*sites, sites.whole())).collect();
        let decodings = self.decode(runtime, &windows, options)?;
        let labels: Vec<_> = decodings.iter().map(|decoding| decoding.labels.view()).collect();
        let (triples, moments) = rayon::join(
            || count_triples(&labels, states),
            || moments(runtime, &self.emissions, &patches, &labels),
        );
        let measure = |old: &Sizes| {
            let found = Sizes::measure(&labels, states)?;
            Sizes::new(found.means(), found.variances(), old.outlier_fraction())
        };
        let sizes = self.prior.sizes().map(measure).transpose()?;
        let log_prob = decodings.iter().map(|decoding| decoding.log_prob).sum();
        Ok(ViterbiStatistics { moments: moments?, triples: triples?, sizes, log_prob })
    }

    /// One iteration of Viterbi training, which is EM on the best labels alone: the next model,
    /// and this one's joint log-probability per site.
    pub fn em_step(
        &self,
        runtime: &Runtime,
        set: &TrainingSet,
        options: DecodeOptions,
    ) -> Result<(Self, f64)> {
        let ViterbiStatistics { moments, triples, sizes, log_prob } =
            self.e_step(runtime, set, options)?;
        let emissions = self.emissions.updated(runtime, moments.view(), set.floor.view())?;
        let prior = MeshPrior::new(MeshTables::counted(triples.view())?, sizes)?;
        Ok((Self::new(emissions, prior)?, log_prob / set.size as f64))
    }

    /// Whether no mean, deviation or frequency of a triple is over `tolerance` from `other`'s.
    pub fn is_within(&self, tolerance: f64, other: &Self) -> bool {
        self.emissions.is_within(tolerance, &other.emissions)
            && are_within(tolerance, self.prior.frequencies(), other.prior.frequencies())
    }
}
