//! A multilayer perceptron that turns each site's features into class probabilities.

mod importance;
mod training;

use fearless_simd::{dispatch, prelude::*};
use fearless_simd_macros::simd;
use ndarray::linalg::general_mat_mul;
use ndarray::{Array1, Array2};
use rayon::prelude::*;

pub use importance::feature_importance;
pub use training::{Batch, MlpTrainer, MlpWeights};

use crate::base::error::{check_finite, check_positive, check_shape};
use crate::base::grid::{Features, features, pack};
use crate::base::runtime::filled;
use crate::base::simd::{LANES, Lanes, exp_above, splat};
use crate::features::Stack;
use crate::{Result, Runtime, Shape};

/// Sites that pass through the layers together, so that their values stay in the cache.
const RUN: usize = 256;
/// Standardised features are cut off here: the network knows nothing of what lies further out.
/// Part of the model format: saved weights were trained on inputs clipped here.
const MAX_INPUT: f32 = 8.0;

/// Dense layers with ReLUs between them and a softmax at the end.
#[derive(Debug, Clone)]
pub struct Mlp {
    centre: Vec<f32>,
    per_unit: Vec<f32>,
    layers: Vec<(Array2<f32>, Array1<f32>)>,
}

impl Mlp {
    /// The input is `(feature - centre) / spread`, within 8 of zero, and 0 for a missing feature.
    /// Each layer is `weights[input, output]` and `biases[output]`.
    pub fn new(
        centre: Array1<f32>,
        spread: Array1<f32>,
        layers: Vec<(Array2<f32>, Array1<f32>)>,
    ) -> Result<Self> {
        check_positive("the number of layers", layers.len())?;
        check_shape("the spread", spread.shape(), centre.shape())?;
        let (per_unit, mut width) = (1.0 / spread, centre.len());
        for (weights, biases) in &layers {
            check_positive("a layer's size", weights.len())?;
            check_shape("a layer's weights", weights.shape(), &[width, biases.len()])?;
            check_finite("a weight", weights.iter().chain(biases).map(|&x| x.into()))?;
            width = biases.len();
        }
        check_finite("the standardisation", centre.iter().chain(&per_unit).map(|&x| x.into()))?;
        Ok(Self { centre: centre.to_vec(), per_unit: per_unit.to_vec(), layers })
    }

    /// The probability of each class at every site of a grid.
    pub fn classify(&self, runtime: &Runtime, stack: &Stack, shape: Shape) -> Result<Features> {
        check_shape("a site's features", &[stack.width()], &[self.centre.len()])?;
        let classes = self.layers[self.layers.len() - 1].1.len();
        let len = shape.iter().fold(classes, |len, &extent| len.saturating_mul(extent));
        let mut values = filled(0.0, len)?;
        let buffers = || {
            let widths = self.layers.iter().map(|(_, biases)| biases.len());
            let widths = std::iter::once(stack.width()).chain(widths);
            widths.map(|width| Array2::zeros([RUN, width])).collect::<Vec<_>>()
        };
        let runs = values.par_chunks_mut(RUN * classes).enumerate().with_min_len(4);
        runs.try_for_each_init(buffers, |buffers, (run, out)| {
            let input = &mut values_of(&mut buffers[0])[..out.len() / classes * stack.width()];
            stack.read_run(runtime, shape, run * RUN, input);
            dispatch!(runtime.level, simd => self.forward(simd, buffers, out));
            runtime.check()
        })?;
        Ok(features(shape, classes, values))
    }

    #[simd]
    fn forward<S: Simd>(&self, simd: S, buffers: &mut [Array2<f32>], out: &mut [f32]) {
        for site in values_of(&mut buffers[0]).chunks_exact_mut(self.centre.len()) {
            for ((value, centre), per_unit) in site.iter_mut().zip(&self.centre).zip(&self.per_unit)
            {
                let standard = (*value - centre) * per_unit;
                *value =
                    if standard.is_nan() { 0.0 } else { standard.clamp(-MAX_INPUT, MAX_INPUT) };
            }
        }
        for (index, (weights, biases)) in self.layers.iter().enumerate() {
            let [input, output] =
                buffers.get_disjoint_mut([index, index + 1]).expect("a buffer each");
            general_mat_mul(1.0, input, weights, 0.0, output);
            let least = if index + 1 < self.layers.len() { 0.0 } else { f32::MIN };
            let biases = biases.as_slice().expect("standard layout");
            for site in values_of(output).chunks_exact_mut(biases.len()) {
                for (value, bias) in site.iter_mut().zip(biases) {
                    *value =
                        if *value + bias > least { (*value + bias).min(f32::MAX) } else { least };
                }
            }
        }
        let scores = &mut buffers[self.layers.len()];
        let classes = scores.ncols();
        let mut packed = vec![Lanes::ZERO; classes];
        let groups = values_of(scores).chunks(LANES * classes).zip(out.chunks_mut(LANES * classes));
        for (scores, out) in groups {
            pack(scores, classes, &mut packed);
            let (mut top, mut total) = (splat(simd, f32::MIN), splat(simd, 0.0));
            for score in &packed {
                top = top.max(score.load(simd));
            }
            for score in &mut packed {
                score.store(exp_above(simd, score.load(simd) - top, -40.0));
                total += score.load(simd);
            }
            let shares = splat(simd, 1.0) / total;
            for (lane, out) in out.chunks_exact_mut(classes).enumerate() {
                let share = shares[lane];
                out.iter_mut().zip(&packed).for_each(|(out, power)| *out = power.0[lane] * share);
            }
        }
    }
}

#[inline(always)]
fn values_of(array: &mut Array2<f32>) -> &mut [f32] {
    array.as_slice_mut().expect("standard layout")
}
