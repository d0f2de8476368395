//! Passes of a [`TreeEnsemble`] over many windows: expected statistics, and labels.

use std::sync::Mutex;

use fearless_simd::dispatch;
use ndarray::{Array3, Array4};
use rayon::prelude::*;

use super::TreeEnsemble;
use super::batch::{Scoring, WindowBatch, as_label};
use super::lookup::EvidenceTable;
use crate::base::error::{check_positive, check_shape};
use crate::base::grid::{features, shaped, volume};
use crate::base::runtime::{filled, reserve, sum_in_order};
use crate::base::simd::{LANES, Lanes};
use crate::emissions::Emissions;
use crate::tree::MeanFieldCrf;
use crate::tree::parents::TreeSet;

use crate::{Labels, MISSING, Random, Result, Runtime, Shape, Sites, Window};

/// The most sites on which the CRF's few weights are fitted.
const EXAMPLES: usize = 6000;

/// The most bytes that the tiles being labelled take together, however many threads there are.
const TILE_BYTES: usize = 1 << 29;

/// The sites of an image, and what else bears on their states.
#[derive(Debug, Clone, Copy)]
pub struct EnsembleInput<'a> {
    /// The observations.
    pub sites: Sites<'a>,
    /// With a channel for each of the last axes: the probability, as at an edge in the picture,
    /// that a site is independent of its predecessor along that axis.
    pub cuts: Option<Sites<'a>>,
    /// The sites to label. The others are the halo.
    pub window: Window,
}

impl EnsembleInput<'_> {
    fn check(
        &self,
        ensemble: &TreeEnsemble,
        emissions: &Emissions,
        first: &EnsembleInput,
    ) -> Result<()> {
        emissions.check(&self.sites, ensemble.states)?;
        check_shape("the cuts' channel axis", &[self.cut_axes()], &[first.cut_axes().min(3)])?;
        check_shape("the cuts", &self.cuts.unwrap_or(self.sites).shape, &self.sites.shape)?;
        self.window.check_inside(&self.sites)
    }

    pub(super) fn cut_axes(&self) -> usize {
        self.cuts.map_or(0, |cuts| cuts.channels)
    }
}

/// What one pass over some sites adds up.
#[derive(Debug, Clone)]
pub struct SufficientStats {
    /// The emissions' sums; see [`Emissions::moments_shape`].
    pub moments: Array3<f64>,
    /// `[axis, earlier state, later state]`: expected neighbours along depth, rows and columns.
    pub pairs: Array3<f64>,
    /// The log-likelihood of the sites.
    pub log_likelihood: f64,
}

impl SufficientStats {
    fn zero(emissions: &Emissions) -> Self {
        Self {
            moments: Array3::zeros(emissions.moments_shape()),
            pairs: Array3::zeros([3, emissions.states(), emissions.states()]),
            log_likelihood: 0.0,
        }
    }

    fn merge(mut self, other: Self) -> Self {
        self.moments += &other.moments;
        self.pairs += &other.pairs;
        self.log_likelihood += other.log_likelihood;
        self
    }
}

/// The result of the expectation step.
#[derive(Debug, Clone)]
pub struct Expectation {
    /// The sums over all patches.
    pub statistics: SufficientStats,
    /// If asked for, each patch's `[depth, row, col, state]`.
    pub posteriors: Vec<Array4<f32>>,
}

/// The labels of one window.
#[derive(Debug, Clone)]
pub struct Prediction {
    /// Each site's most probable state, or [`MISSING`].
    pub labels: Labels,
    /// If asked for, `[depth, row, col, state]`. Missing sites have what their neighbours imply.
    pub probabilities: Option<Array4<f32>>,
}

impl TreeEnsemble {
    /// The expectation step of EM over small `patches`, each solved whole on `trees` trees.
    pub fn e_step(
        &self,
        runtime: &Runtime,
        emissions: &Emissions,
        patches: &[EnsembleInput],
        trees: usize,
        random: Random,
        keep_posteriors: bool,
    ) -> Result<Expectation> {
        check_positive("the number of trees", trees)?;
        patches.iter().try_for_each(|patch| patch.check(self, emissions, &patches[0]))?;
        let n = self.states;
        let scoring = Scoring { ensemble: self, emissions, table: None };
        let batches: Vec<_> = patches.chunks(LANES).enumerate().collect();
        let sum_batches = |batch: &mut WindowBatch, batches: &[(usize, &[EnsembleInput])]| {
            let (mut statistics, mut posteriors) = (SufficientStats::zero(emissions), Vec::new());
            for &(index, patches) in batches {
                let tree_set = TreeSet::over(patches, index, trees, random);
                let shape = tree_set.shape;
                let windows: Vec<_> =
                    patches.iter().map(|patch| (patch, patch.window.start)).collect();
                let mut pairs = filled(Lanes::ZERO, 6 * n * n)?;
                let moments = statistics.moments.as_slice_mut().expect("standard layout");
                statistics.log_likelihood += dispatch!(runtime.level, simd => {
                    let shift = batch.load(simd, scoring, shape, &windows, true)?;
                    let rest = batch.average(simd, runtime, self, tree_set, Some(&mut pairs))?;
                    emissions.accumulate(simd, &batch.sites, &batch.mean, moments)?;
                    Ok(shift + rest / tree_set.count as f64)
                })?;
                for (at, sum) in pairs.iter().enumerate() {
                    let (table, state, parent) = (at / (n * n), at / n % n, at % n);
                    let probability = self.tables.probability(n, [table, parent, state]);
                    let count = sum.sum() * f64::from(probability);
                    let at =
                        if table < 3 { [table, parent, state] } else { [table - 3, state, parent] };
                    statistics.pairs[at] += count / tree_set.count as f64;
                }
                if keep_posteriors {
                    let all =
                        dispatch!(runtime.level, simd => batch.probabilities(simd, tree_set))?;
                    for (lane, &EnsembleInput { window, .. }) in patches.iter().enumerate() {
                        let mut values = filled(0.0, volume(window.shape) * n)?;
                        all.copy_to(lane, window.start, (window, &mut values), |p| p);
                        posteriors.push(features(window.shape, n, values));
                    }
                }
            }
            Ok(Expectation { statistics, posteriors })
        };
        let part = |batches: &[_]| WindowBatch::lend(|batch| sum_batches(batch, batches));
        sum_in_order(&batches, batches.len().div_ceil(64).max(1), &part, &|mut first, second| {
            first.posteriors.extend(second.posteriors);
            Expectation { statistics: first.statistics.merge(second.statistics), ..first }
        })
    }

    /// Fits the CRF to `patches` whose true states are known: `targets` has one channel.
    pub fn fit_crf(
        &self,
        runtime: &Runtime,
        emissions: &Emissions,
        patches: &[EnsembleInput],
        targets: &[Sites],
        trees: usize,
        random: Random,
    ) -> Result<MeanFieldCrf> {
        check_positive("the number of trees", trees)?;
        check_shape("the list of targets", &[targets.len()], &[patches.len()])?;
        for (patch, target) in patches.iter().zip(targets) {
            patch.check(self, emissions, &patches[0])?;
            check_shape("a target's channel axis", &[target.channels], &[1])?;
        }
        let prior = MeanFieldCrf::prior(patches.iter().any(|patch| patch.sites.shape[0] > 1));
        let scoring = Scoring { ensemble: self, emissions, table: None };
        let quota = (2 * EXAMPLES).div_ceil(patches.len().div_ceil(LANES).max(1));
        let batches = patches.par_chunks(LANES).zip(targets.par_chunks(LANES)).enumerate();
        let examples = batches.map(|(index, (patches, targets))| {
            let tree_set = TreeSet::over(patches, index, trees, random);
            let shape = tree_set.shape;
            let mut truth = filled(Lanes::NAN, volume(shape))?;
            for (lane, (target, patch)) in targets.iter().zip(patches).enumerate() {
                target.fill_lane(Window { shape, ..patch.window }, lane, &mut truth);
            }
            let windows: Vec<_> = patches.iter().map(|patch| (patch, patch.window.start)).collect();
            WindowBatch::lend(|batch| {
                dispatch!(runtime.level, simd => {
                    batch.load(simd, scoring, shape, &windows, false)?;
                    batch.average(simd, runtime, self, tree_set, None)?;
                    Ok(prior.examples(simd, batch.crf_inputs(shape), &batch.mean, &truth, quota))
                })
            })
        });
        let examples: Vec<Vec<_>> = examples.collect::<Result<_>>()?;
        let stride = 1 + examples.iter().map(Vec::len).sum::<usize>() / EXAMPLES;
        let examples: Vec<_> = examples.iter().flatten().step_by(stride).copied().collect();
        prior.fitted(runtime, &examples)
    }

    /// Labels each input's window by the mean posterior of `trees` trees, in overlapping tiles,
    /// refined by the CRF if there is one.
    pub fn predict(
        &self,
        runtime: &Runtime,
        emissions: &Emissions,
        inputs: &[EnsembleInput],
        trees: usize,
        random: Random,
        keep_probabilities: bool,
    ) -> Result<Vec<Prediction>> {
        check_positive("the number of trees", trees)?;
        let n = self.states;
        let (mut tiles, mut outputs) = (Vec::new(), Vec::new());
        for (index, input) in inputs.iter().enumerate() {
            input.check(self, emissions, &inputs[0])?;
            let (tile, margin) = self.tile_shape(input);
            let own = input.window.tiles(tile).map(|tile| (index, tile, margin));
            let room = (tiles.len() + own.size_hint().0).next_power_of_two();
            reserve(&mut tiles, room)?;
            tiles.extend(own);
            let sites = volume(input.window.shape);
            let probabilities = filled(0.0, if keep_probabilities { sites * n } else { 0 })?;
            outputs.push(Mutex::new((filled(MISSING, sites)?, probabilities)));
        }
        // Lanes are independent, so tiles of one shape may share a batch whatever their image.
        let layout = |&(_, tile, margin): &(usize, Window, Shape)| (tile.shape, margin);
        tiles.sort_unstable_by_key(|tile| (layout(tile), tile.0, tile.1.start));
        let alike = tiles.chunk_by(|a, b| layout(a) == layout(b));
        let batches: Vec<_> = alike.flat_map(|tiles| tiles.chunks(LANES)).collect();
        // Narrow margins have already traded the last digits for speed.
        let table = match self.margin {
            Some(_) => dispatch!(runtime.level, simd => EvidenceTable::new(simd, self, emissions))?,
            None => None,
        };
        let scoring = Scoring { ensemble: self, emissions, table: table.as_ref() };
        let label = |batch: &mut WindowBatch, tiles: &[(usize, Window, Shape)]| {
            let (_, first, margin) = tiles[0];
            let shape = first.grow(margin).shape;
            let tree_set = TreeSet::new(shape, margin, first.shape, 0..trees, random);
            let windows = tiles.iter().map(|(at, tile, _)| (&inputs[*at], tile.grow(margin).start));
            let windows: Vec<_> = windows.collect();
            let best = dispatch!(runtime.level, simd => {
                batch.load(simd, scoring, shape, &windows, false)?;
                batch.average(simd, runtime, self, tree_set, None)?;
                if let Some(crf) = &self.crf {
                    batch.apply_crf(simd, crf, tree_set)?;
                }
                batch.labels(simd, tree_set)
            })?;
            let output = |index: usize| outputs[index].lock().expect("no holder panics");
            for (lane, &(index, tile, _)) in tiles.iter().enumerate() {
                let target = (inputs[index].window, &mut output(index).0[..]);
                best.copy_to(lane, tile.start, target, as_label);
            }
            if keep_probabilities {
                let all = dispatch!(runtime.level, simd => batch.probabilities(simd, tree_set))?;
                for (lane, &(index, tile, _)) in tiles.iter().enumerate() {
                    let target = (inputs[index].window, &mut output(index).1[..]);
                    all.copy_to(lane, tile.start, target, |p| p);
                }
            }
            Ok(())
        };
        // Each worker keeps one set of buffers, and takes the next batch until none is left.
        let largest = tiles.iter().map(|(_, tile, margin)| volume(tile.grow(*margin).shape)).max();
        let bytes = largest.unwrap_or(1) * (4 * n + 4) * size_of::<Lanes>();
        let workers = (TILE_BYTES / bytes).clamp(1, rayon::current_num_threads());
        let queue = Mutex::new(batches.into_iter());
        let next = || queue.lock().expect("no holder panics").next();
        (0..workers).into_par_iter().with_max_len(1).try_for_each(|_| {
            WindowBatch::lend(|batch| {
                std::iter::from_fn(next).try_for_each(|tiles| label(batch, tiles))
            })
        })?;
        let finish = |(output, input): (Mutex<_>, &EnsembleInput)| {
            let ((labels, probabilities), shape) =
                (output.into_inner().expect("no holder panics"), input.window.shape);
            let probabilities = keep_probabilities.then(|| features(shape, n, probabilities));
            Prediction { labels: shaped(shape, labels), probabilities }
        };
        Ok(outputs.into_iter().zip(inputs).map(finish).collect())
    }
}
