//! A multilayer perceptron that turns each site's features into class probabilities.

mod importance;
mod laplace;
mod product;
mod training;

use bytemuck::cast_slice_mut;
use fearless_simd::{dispatch, f32x16, prelude::*};
use fearless_simd_macros::simd;
use ndarray::{Array1, Array2};

pub use importance::feature_importance;
pub use laplace::laplace_kernel;
pub use training::{Batch, MlpTrainer, MlpWeights};

use crate::base::error::{check_finite, check_positive, check_shape};
use crate::base::simd::{Lanes, Wide, exp_above, splat};
use crate::features::Stack;
use crate::{Features, Result, Runtime, Shape};
use product::Dense;

/// Standardised features are cut off here: the network knows nothing of what lies further out.
/// Part of the model format: saved weights were trained on inputs clipped here.
const MAX_INPUT: f32 = 8.0;

/// Dense layers with ReLUs between them and a softmax at the end.
#[derive(Debug, Clone)]
pub struct Mlp {
    centre: Vec<f32>,
    per_unit: Vec<f32>,
    layers: Vec<Dense>,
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
        let layers =
            layers.iter().map(|(weights, biases)| Dense::new(weights.view(), biases.view()));
        Ok(Self { centre: centre.to_vec(), per_unit: per_unit.to_vec(), layers: layers.collect() })
    }

    /// The probability of each class at every site of a grid.
    pub fn classify(&self, runtime: &Runtime, stack: &Stack, shape: Shape) -> Result<Features> {
        check_shape("a site's features", &[stack.width()], &[self.centre.len()])?;
        let classes = self.layers[self.layers.len() - 1].outputs;
        let scratch = self.layers.iter().map(Dense::room).sum();
        stack.map_strips(runtime, shape, [classes, scratch], |strip, scratch, out| {
            dispatch!(runtime.level, simd => self.forward(simd, strip, scratch, out));
        })
    }

    #[simd]
    fn forward<S: Simd>(
        &self,
        simd: S,
        strip: &mut [Wide],
        scratch: &mut [Wide],
        out: &mut [Wide],
    ) {
        for ((value, &centre), &per_unit) in strip.iter_mut().zip(&self.centre).zip(&self.per_unit)
        {
            let standard = (value.load(simd) - centre) * per_unit;
            let clipped = standard.max(-MAX_INPUT).min(MAX_INPUT);
            value.store(standard.is_nan().select(f32x16::splat(simd, 0.0), clipped));
        }
        let (mut values, mut scratch) = (strip, scratch);
        for (index, layer) in self.layers.iter().enumerate() {
            (values, scratch) = layer.apply(simd, values, scratch);
            let least = if index + 1 < self.layers.len() { 0.0 } else { f32::MIN };
            rectify(simd, values, least);
        }
        out.copy_from_slice(values);
        softmax(simd, cast_slice_mut(out), 2);
    }
}

/// Keeps values finite and at least `least`, which also replaces NaN.
#[inline(always)]
fn rectify<S: Simd>(simd: S, values: &mut [Wide], least: f32) {
    for value in values {
        let x = value.load(simd);
        value.store(x.simd_gt(least).select(x.min(f32::MAX), f32x16::splat(simd, least)));
    }
}

/// Over the classes of `scores[class, group]`.
#[inline(always)]
fn softmax<S: Simd>(simd: S, scores: &mut [Lanes], groups: usize) {
    for group in 0..groups {
        let (mut top, mut total) = (splat(simd, f32::MIN), splat(simd, 0.0));
        for class in scores.chunks_exact(groups) {
            top = top.max(class[group].load(simd));
        }
        for class in scores.chunks_exact_mut(groups) {
            let power = exp_above(simd, class[group].load(simd) - top, -40.0);
            class[group].store(power);
            total += power;
        }
        let share = splat(simd, 1.0) / total;
        for class in scores.chunks_exact_mut(groups) {
            let power = class[group].load(simd);
            class[group].store(power * share);
        }
    }
}
