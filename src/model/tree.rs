//! The dependency-tree HMM.

use std::sync::Arc;

use ndarray::{Array1, Array2, Array3, Array4, ArrayView1, ArrayView3, Axis};
use rayon::prelude::*;

use super::{TrainingSet, are_within};
use crate::base::error::check_shape;
use crate::base::grid::{shaped, volume};
use crate::base::linalg::normalised;
use crate::emissions::{Emissions, Gaussians};
use crate::train::statistics::{count_bridged_pairs, count_pairs};
use crate::tree::{
    EnsembleInput, Expectation, MeanFieldCrf, Prediction, Tree, TreeEnsemble, random_parents,
};
use crate::{Decoding, Label, Labels, MISSING, Random, Result, Runtime, Shape, Sites};

/// How a site's state depends on its parent's.
#[derive(Debug, Clone)]
pub struct TreePrior {
    /// `[axis, earlier state, later state]`, for depth, rows and columns.
    pub tables: Array3<f64>,
    /// `[state]`: its share of the sites, and its probability at a root.
    pub shares: Array1<f64>,
    /// Multiplies the log-emissions when trees are averaged. Below 1 it allows for correlated noise.
    pub emission_weight: f64,
}

impl TreePrior {
    /// From counts of neighbours, `pairs[axis, earlier, later]`, lightly smoothed.
    ///
    /// `sizes` counts each state's sites, which matters when few of them have neighbours. An axis
    /// along which there were no neighbours borrows the other axes' counts.
    pub fn counted(pairs: ArrayView3<f64>, sizes: Option<ArrayView1<f64>>) -> Result<Self> {
        let states = sizes.map_or(pairs.dim().1, |sizes| sizes.len());
        check_shape("the pairs", pairs.shape(), &[3, states, states])?;
        let all = pairs.sum_axis(Axis(0));
        let ends = || all.sum_axis(Axis(0)) + all.sum_axis(Axis(1));
        let shares = normalised(sizes.map_or_else(ends, |sizes| sizes.to_owned()) + 1e-3);
        let mut pairs = pairs.to_owned();
        for mut table in pairs.outer_iter_mut().filter(|table| table.iter().all(|&n| n == 0.0)) {
            table.assign(&all);
        }
        Ok(Self {
            tables: normalised(pairs + (0.5 * &shares + 1e-4)),
            shares,
            emission_weight: 1.0,
        })
    }

    fn frequencies(&self) -> Array3<f64> {
        &self.tables * &self.shares.view().insert_axis(Axis(1))
    }
}

/// The dependency-tree HMM of Jiten and Merialdo, for flat images and volumes.
///
/// Each site's state depends on one neighbour, chosen at random, which makes inference exact.
/// Posteriors are averaged over several such trees.
///
/// ```
/// use markovmesh::ndarray::{Array4, array};
/// use markovmesh::{Random, Runtime, Sites, TrainingSet, TreeHmm};
///
/// // The right half is brighter, by less than the noise's range.
/// let (runtime, random) = (Runtime::default(), Random::new(0));
/// let image = Array4::from_shape_fn([1, 32, 32, 1], |(_, row, col, _)| {
///     (col / 16) as f32 + 1.5 * random.uniform(32 * row + col) as f32
/// });
/// let sites = Sites::new(image.view())?;
/// let set = TrainingSet::new(&[sites], array![1e-4].view())?;
/// let mut model = TreeHmm::from_kmeans(&runtime, &set, 2, random)?;
/// for _ in 0..10 {
///     (model, _) = model.em_step(&runtime, &set)?;
/// }
/// let posteriors = model.with_trees(16, random).posteriors(&runtime, sites)?;
/// let dark = usize::from(posteriors[[0, 0, 0, 1]] > 0.5);
/// assert!((0..32).all(|row| posteriors[[0, row, 8, dark]] > 0.5));
/// assert!((0..32).all(|row| posteriors[[0, row, 24, dark]] < 0.5));
/// # Ok::<(), markovmesh::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct TreeHmm {
    emissions: Arc<Emissions>,
    prior: TreePrior,
    ensemble: TreeEnsemble,
    trees: usize,
    random: Random,
    fields: Option<Array2<f64>>,
    has_quadratic_fields: bool,
}

impl TreeHmm {
    /// A model with one tree, which on average serves EM as well as many.
    pub fn new(emissions: impl Into<Arc<Emissions>>, prior: TreePrior) -> Result<Self> {
        let emissions = emissions.into();
        check_shape("the emissions' state axis", &[emissions.states()], prior.shares.shape())?;
        let (tables, start) = (prior.tables.ln(), prior.shares.ln());
        let ensemble = TreeEnsemble::new(tables.view(), start.view(), prior.emission_weight)?;
        let random = Random::new(0);
        Ok(Self {
            emissions,
            prior,
            ensemble,
            trees: 1,
            random,
            fields: None,
            has_quadratic_fields: false,
        })
    }

    /// A start for EM: a Gaussian with a full covariance for each of up to `states` clusters.
    pub fn from_kmeans(
        runtime: &Runtime,
        set: &TrainingSet,
        states: usize,
        random: Random,
    ) -> Result<Self> {
        let (emissions, labels) = set.kmeans(runtime, states, true, random)?;
        let labels: Vec<_> = labels.iter().map(|labels| labels.view()).collect();
        let count = if set.bridges_gaps { count_bridged_pairs } else { count_pairs };
        let prior = TreePrior::counted(count(&labels, emissions.states())?.view(), None)?;
        Self::new(emissions, prior)
    }

    /// The same model, averaged over `trees` trees that `random` draws.
    pub fn with_trees(self, trees: usize, random: Random) -> Self {
        Self { trees, random, ..self }
    }

    /// The same model, whose predictions `crf` refines. EM drops it, as it suits these parameters.
    pub fn with_crf(self, crf: MeanFieldCrf) -> Self {
        Self { ensemble: self.ensemble.with_crf(crf), ..self }
    }

    /// The same model, for evidence so strong that a state hardly depends on sites more than
    /// `margin` away. It then predicts in smaller tiles, which is quicker. EM drops this too.
    pub fn with_margin(self, margin: usize) -> Self {
        Self { ensemble: self.ensemble.with_margin(margin), ..self }
    }

    /// For Gaussians with loadings: the bias fields `[image, term]` of the training set. While they
    /// are held `quadratic`, they cannot bend to wrong labels.
    pub fn with_bias_fields(self, fields: Array2<f64>, quadratic: bool) -> Self {
        Self { fields: Some(fields), has_quadratic_fields: quadratic, ..self }
    }

    /// How sites look in each state.
    pub fn emissions(&self) -> &Arc<Emissions> {
        &self.emissions
    }

    /// How states follow each other.
    pub fn prior(&self) -> &TreePrior {
        &self.prior
    }

    /// How many trees are averaged.
    pub fn trees(&self) -> usize {
        self.trees
    }

    /// The bias fields of the training set, if there are any.
    pub fn bias_fields(&self) -> Option<&Array2<f64>> {
        self.fields.as_ref()
    }

    fn tree(&self, shape: Shape, index: usize) -> Result<Tree> {
        let parents = random_parents(shape, self.random.branch(index))?;
        Tree::new(self.prior.tables.ln().view(), self.prior.shares.ln().view(), parents.view())
    }

    /// The most probable labels of each image, exactly, on one tree of its own.
    pub fn decode(
        &self,
        runtime: &Runtime,
        images: &[Sites],
        ambiguity: bool,
    ) -> Result<Vec<Decoding>> {
        let decode = |(index, &sites): (usize, &Sites)| {
            self.tree(sites.shape, index)?.decode(runtime, &self.emissions, sites, ambiguity)
        };
        images.par_iter().enumerate().map(decode).collect()
    }

    /// Each state's probability at each site, as `[depth, row, col, state]`.
    pub fn posteriors(&self, runtime: &Runtime, sites: Sites) -> Result<Array4<f32>> {
        let found = self.predict(runtime, &[whole(sites)], true)?.pop();
        Ok(found.and_then(|prediction| prediction.probabilities).expect("they were asked for"))
    }

    /// The most probable state at each site of each input's window, and with `probabilities` the
    /// posteriors too. This makes fewer errors than [`Self::decode`].
    pub fn predict(
        &self,
        runtime: &Runtime,
        inputs: &[EnsembleInput],
        probabilities: bool,
    ) -> Result<Vec<Prediction>> {
        self.ensemble.predict(
            runtime,
            &self.emissions,
            inputs,
            self.trees,
            self.random,
            probabilities,
        )
    }

    /// Draws states on the tree that [`Self::decode`] uses for its first image.
    pub fn sample(&self, runtime: &Runtime, shape: Shape, random: Random) -> Result<Labels> {
        self.tree(shape, 0)?.sample(runtime, random)
    }

    /// The CRF that best recovers the patches' true states, which `targets` has in one channel.
    pub fn fit_crf(
        &self,
        runtime: &Runtime,
        patches: &[EnsembleInput],
        targets: &[Sites],
    ) -> Result<MeanFieldCrf> {
        self.ensemble.fit_crf(runtime, &self.emissions, patches, targets, self.trees, self.random)
    }

    /// The expected statistics of `patches`, without the CRF. `bridge_gaps` is as for
    /// [`TrainingSet::with_bridged_gaps`], and implies `posteriors`.
    pub fn e_step(
        &self,
        runtime: &Runtime,
        patches: &[EnsembleInput],
        posteriors: bool,
        bridge_gaps: bool,
    ) -> Result<Expectation> {
        let Self { emissions, ensemble, trees, random, .. } = self;
        let mut found = ensemble.e_step(
            runtime,
            emissions,
            patches,
            *trees,
            *random,
            posteriors || bridge_gaps,
        )?;
        if bridge_gaps {
            let label =
                |(patch, posteriors): (&EnsembleInput, _)| self.likeliest(patch.sites, posteriors);
            let labels: Vec<_> =
                patches.iter().zip(&found.posteriors).map(label).collect::<Result<_>>()?;
            let labels: Vec<_> = labels.iter().map(|labels| labels.view()).collect();
            found.statistics.pairs = count_bridged_pairs(&labels, emissions.states())?;
        }
        Ok(found)
    }

    fn likeliest(&self, sites: Sites, posteriors: &Array4<f32>) -> Result<Labels> {
        check_shape("a window whose gaps are bridged", &posteriors.shape()[..3], &sites.shape)?;
        let mut labels = Vec::with_capacity(volume(sites.shape));
        for (site, own) in sites.values.chunks_exact(sites.channels).zip(posteriors.rows()) {
            let best = (1..own.len()).fold(0, |best, k| if own[k] > own[best] { k } else { best });
            labels.push(if self.emissions.is_present(site) { best as Label } else { MISSING });
        }
        Ok(shaped(sites.shape, labels))
    }

    /// [`Self::e_step`] on a training set.
    pub fn expectation(
        &self,
        runtime: &Runtime,
        set: &TrainingSet,
        posteriors: bool,
    ) -> Result<Expectation> {
        set.under(self.fields.as_ref().map(|fields| fields.view()), |patches| {
            let inputs: Vec<_> = patches.into_iter().map(whole).collect();
            self.e_step(runtime, &inputs, posteriors, set.bridges_gaps)
        })
    }

    /// One iteration of EM: the next model, and this one's log-likelihood per site. The trees stay
    /// the same, so the likelihood rises.
    pub fn em_step(&self, runtime: &Runtime, set: &TrainingSet) -> Result<(Self, f64)> {
        let Expectation { statistics, posteriors } =
            self.expectation(runtime, set, self.fields.is_some())?;
        let (moments, floor) = (statistics.moments.view(), set.floor.view());
        let (emissions, fields) = match (&*self.emissions, &self.fields, &set.fitter) {
            (Emissions::Gaussians(old), Some(fields), Some(fitter)) => {
                let next =
                    old.parameters().updated(moments, floor)?.with_updated_loadings(moments)?;
                let used = rows_at(&posteriors, fitter.used(), self.emissions.states());
                let fields = fitter.refit(
                    &next,
                    Some(fields.view()),
                    used.view(),
                    self.has_quadratic_fields,
                )?;
                let (next, fields) = fitter.standardised(next, fields)?;
                (Emissions::Gaussians(Gaussians::new(runtime, next)?), Some(fields))
            }
            _ => (self.emissions.updated(runtime, moments, floor)?, None),
        };
        let sizes = self.emissions.sizes(moments);
        let counted =
            TreePrior::counted(statistics.pairs.view(), sizes.as_ref().map(|sizes| sizes.view()))?;
        let prior = TreePrior { emission_weight: self.prior.emission_weight, ..counted };
        let Self { emissions, prior, ensemble, .. } = Self::new(emissions, prior)?;
        let next = Self { emissions, prior, ensemble, fields, ..*self };
        Ok((next, statistics.log_likelihood / set.size as f64))
    }

    /// Whether no mean, deviation or frequency of a transition is over `tolerance` from `other`'s.
    pub fn is_within(&self, tolerance: f64, other: &Self) -> bool {
        self.emissions.is_within(tolerance, &other.emissions)
            && are_within(tolerance, self.prior.frequencies(), other.prior.frequencies())
    }
}

fn whole(sites: Sites) -> EnsembleInput {
    EnsembleInput { sites, cuts: None, window: sites.whole() }
}

/// The posteriors at some `sites`, which are in order and numbered through all the patches.
fn rows_at(patches: &[Array4<f32>], sites: &[usize], states: usize) -> Array2<f32> {
    let (mut rows, mut first, mut sites) = (Vec::new(), 0, sites.iter().peekable());
    for values in patches.iter().map(|patch| patch.as_slice().expect("standard layout")) {
        let end = first + values.len() / states;
        while let Some(site) = sites.next_if(|&&site| site < end) {
            rows.extend_from_slice(&values[(site - first) * states..][..states]);
        }
        first = end;
    }
    Array2::from_shape_vec([rows.len() / states, states], rows).expect("whole rows")
}
