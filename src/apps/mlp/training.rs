//! Trains a network with one hidden layer, by Adam (Kingma and Ba, 2015) on the cross-entropy.

use fearless_simd::dispatch;
use ndarray::linalg::general_mat_mul;
use ndarray::{Array2, ArrayView1, ArrayView2, Axis, s};
use rayon::prelude::*;

use super::values_of;
use crate::base::error::{check_positive, check_shape, check_values};
use crate::{Random, Result, Runtime};

/// A step's rows are cut into this many shards of this size, whatever the number of threads.
const SHARDS: usize = 2;
const SHARD: usize = 128;
const LEARNING_RATE: f32 = 3e-3;
/// The L2 penalty on half of each squared weight, beside the loss of a whole step's rows.
const PENALTY: f32 = 1e-3;
/// Adam's decay rates for the gradient's first and second moments.
const BETA1: f32 = 0.9;
const BETA2: f32 = 0.999;

/// The hidden and the output layer as `[input, output]`, with the biases as a last input.
pub type MlpWeights = [Array2<f32>; 2];

/// The rows to learn from, in order. The network is shown `values * gains + noise`.
#[derive(Debug, Clone, Copy)]
pub struct Batch<'a> {
    /// `[row, feature]`, of which the network sees the first features.
    pub values: ArrayView2<'a, f32>,
    /// `[row]`
    pub classes: ArrayView1<'a, u32>,
    /// The rows in the order of learning. Those past the last whole step are left out.
    pub order: &'a [u32],
    /// `[input]`
    pub gains: &'a [f32],
    /// `[place in the order, input]`
    pub noise: ArrayView2<'a, f32>,
}

/// A network that is being trained.
#[derive(Debug, Clone)]
pub struct MlpTrainer {
    layers: MlpWeights,
    /// Running means of the gradient and of its square.
    means: MlpWeights,
    squares: MlpWeights,
    steps: i32,
}

/// One shard's rows at each layer, and the gradient that they give.
struct Shard {
    inputs: Array2<f32>,
    hidden: Array2<f32>,
    errors: Array2<f32>,
    hidden_errors: Array2<f32>,
    gradient: MlpWeights,
}

impl MlpTrainer {
    /// Starts from the uniform weights of Glorot and Bengio (2010).
    pub fn new(inputs: usize, hidden: usize, classes: usize, random: Random) -> Result<Self> {
        check_positive("a layer's size", inputs.min(hidden).min(classes))?;
        let layer = |number, from: usize, to: usize| {
            let (bound, random) = ((6.0 / (from + to) as f64).sqrt(), random.branch(number));
            let draw = |(i, j)| (bound * (2.0 * random.uniform(i * to + j) - 1.0)) as f32;
            Array2::from_shape_fn([from + 1, to], draw)
        };
        let layers = [layer(0, inputs, hidden), layer(1, hidden, classes)];
        let zeros = layers.each_ref().map(|layer| Array2::zeros(layer.raw_dim()));
        Ok(Self { layers, means: zeros.clone(), squares: zeros, steps: 0 })
    }

    /// The weights so far.
    pub fn layers(&self) -> &MlpWeights {
        &self.layers
    }

    /// Takes a step for each 256 rows.
    pub fn learn(&mut self, runtime: &Runtime, batch: Batch) -> Result<()> {
        let ((inputs, hidden), classes) = (self.layers[0].dim(), self.layers[1].ncols());
        let (rows, features) = batch.values.dim();
        check_shape("the gains", &[batch.gains.len()], &[features.min(inputs - 1)])?;
        check_shape("the noise", batch.noise.shape(), &[batch.order.len(), inputs - 1])?;
        check_shape("the classes", batch.classes.shape(), &[rows])?;
        let order = batch.order.iter().map(|&row| f64::from(row));
        check_values("a row", order, "among the values", |row| row < rows as f64)?;
        let targets = batch.order.iter().map(|&row| f64::from(batch.classes[row as usize]));
        check_values("a class", targets, "below the number of outputs", |k| k < classes as f64)?;
        let mut shards: [Shard; SHARDS] = std::array::from_fn(|_| Shard {
            inputs: Array2::ones([SHARD, inputs]),
            hidden: Array2::ones([SHARD, hidden + 1]),
            errors: Array2::zeros([SHARD, classes]),
            hidden_errors: Array2::zeros([SHARD, hidden]),
            gradient: self.layers.clone(),
        });
        for step in 0..batch.order.len() / (SHARDS * SHARD) {
            runtime.check()?;
            shards.par_iter_mut().enumerate().for_each(|(shard, buffers)| {
                let first = (step * SHARDS + shard) * SHARD;
                dispatch!(runtime.level, _ => buffers.differentiate(&self.layers, &batch, first));
            });
            dispatch!(runtime.level, _ => self.step(&mut shards));
        }
        Ok(())
    }

    #[inline(always)]
    fn step(&mut self, shards: &mut [Shard; SHARDS]) {
        self.steps = self.steps.saturating_add(1);
        let rate =
            LEARNING_RATE * (1.0 - BETA2.powi(self.steps)).sqrt() / (1.0 - BETA1.powi(self.steps));
        for layer in 0..2 {
            let weights = values_of(&mut self.layers[layer]);
            let len = weights.len();
            let means = &mut values_of(&mut self.means[layer])[..len];
            let squares = &mut values_of(&mut self.squares[layer])[..len];
            let [first, second] =
                shards.each_mut().map(|it| &values_of(&mut it.gradient[layer])[..len]);
            for at in 0..len {
                let slope =
                    (first[at] + second[at] + PENALTY * weights[at]) / (SHARDS * SHARD) as f32;
                means[at] = flushed(BETA1 * means[at] + (1.0 - BETA1) * slope);
                squares[at] = flushed(BETA2 * squares[at] + (1.0 - BETA2) * slope * slope);
                weights[at] = flushed(weights[at] - rate * means[at] / (squares[at].sqrt() + 1e-8));
            }
        }
    }
}

/// A dead unit's weights decay for ever, and subnormal numbers are slow.
#[inline(always)]
fn flushed(value: f32) -> f32 {
    if value.abs() < 1e-18 { 0.0 } else { value }
}

impl Shard {
    /// The gradient of the summed loss over the rows from `first` on in the batch's order.
    #[inline(always)]
    fn differentiate(&mut self, [lower, upper]: &MlpWeights, batch: &Batch, first: usize) {
        let (order, width) = (&batch.order[first..first + SHARD], batch.gains.len());
        for (place, mut input) in self.inputs.rows_mut().into_iter().enumerate() {
            let values = batch.values.slice(s![order[place] as usize, ..width]);
            let (input, noise) = (input.slice_mut(s![..width]), batch.noise.row(first + place));
            ndarray::azip!((out in input, &x in values, &gain in batch.gains, &noise in noise) {
                *out = x * gain + noise;
            });
        }
        general_mat_mul(1.0, &self.inputs, lower, 0.0, &mut self.hidden.slice_mut(s![.., ..-1]));
        values_of(&mut self.hidden).iter_mut().for_each(|x| *x = if *x > 0.0 { *x } else { 0.0 });
        general_mat_mul(1.0, &self.hidden, upper, 0.0, &mut self.errors);
        for (mut scores, &row) in self.errors.rows_mut().into_iter().zip(order) {
            let top = scores.fold(f32::MIN, |top, &score| top.max(score));
            scores.mapv_inplace(|score| (score - top).max(-30.0).exp());
            scores /= scores.sum();
            scores[batch.classes[row as usize] as usize] -= 1.0;
        }
        general_mat_mul(1.0, &self.hidden.t(), &self.errors, 0.0, &mut self.gradient[1]);
        let weights = upper.slice_axis(Axis(0), (..-1).into());
        general_mat_mul(1.0, &self.errors, &weights.t(), 0.0, &mut self.hidden_errors);
        let units = weights.nrows();
        let rows = values_of(&mut self.hidden_errors).chunks_exact_mut(units);
        for (errors, hidden) in rows.zip(values_of(&mut self.hidden).chunks_exact(units + 1)) {
            for (error, &value) in errors.iter_mut().zip(hidden) {
                *error = if value > 0.0 { *error } else { 0.0 };
            }
        }
        general_mat_mul(1.0, &self.inputs.t(), &self.hidden_errors, 0.0, &mut self.gradient[0]);
    }
}
