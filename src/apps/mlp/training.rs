//! Trains a network with one hidden layer, by Adam (Kingma and Ba, 2015) on the cross-entropy.

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::{dispatch, f32x16, prelude::*};
use fearless_simd_macros::simd;
use ndarray::{Array2, ArrayView1, ArrayView2};
use rayon::prelude::*;

use super::product::{add_columns, add_rows};
use super::{rectify, softmax};
use crate::base::error::{check_finite, check_positive, check_shape, check_values};
use crate::base::simd::{LANES, Lanes, WIDE, Wide};
use crate::{Random, Result, Runtime};

/// A step's rows are cut into this many shards of this size, whatever the number of threads.
const SHARDS: usize = 2;
const SHARD: usize = 128;
/// With fewer weights, handing a shard to another thread takes longer than its work.
const MIN_SHARED_WEIGHTS: usize = 8192;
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
    /// The learning rate.
    pub rate: f32,
}

/// Where the weights lie in one run of vectors, whose lanes are hidden units: the lower layer as
/// `[strip of units, input]`, the upper as `[strip, class]`, and then the classes' biases.
#[derive(Debug, Clone, Copy)]
struct Layout {
    inputs: usize,
    hidden: usize,
    classes: usize,
}

impl Layout {
    /// Strips of units, inputs with their constant, and classes. The products need even numbers,
    /// and spare weights stay 0.
    fn padded(self) -> [usize; 3] {
        let even = |count: usize| count.next_multiple_of(2);
        [self.hidden.div_ceil(WIDE), even(self.inputs + 1), even(self.classes)]
    }

    /// Where the upper layer and the biases start, and the end.
    fn ends(self) -> [usize; 3] {
        let [strips, inputs, classes] = self.padded();
        let weights = strips * (inputs + classes);
        [strips * inputs, weights, weights + classes.div_ceil(WIDE)]
    }

    /// The place of `layers[layer][[from, to]]`, counted in numbers.
    fn place(self, layer: usize, (from, to): (usize, usize)) -> usize {
        let ([_, inputs, classes], [upper, biases, _]) = (self.padded(), self.ends());
        match layer {
            0 => (to / WIDE * inputs + from) * WIDE + to % WIDE,
            _ if from == self.hidden => biases * WIDE + to,
            _ => (upper + from / WIDE * classes + to) * WIDE + from % WIDE,
        }
    }
}

/// A network that is being trained.
#[derive(Debug, Clone)]
pub struct MlpTrainer {
    layout: Layout,
    weights: Vec<Wide>,
    /// Running means of the gradient and of its square.
    means: Vec<Wide>,
    squares: Vec<Wide>,
    steps: i32,
}

/// One shard's rows at each layer, and the gradient that they give.
struct Shard {
    /// `[row, input]`
    inputs: Vec<f32>,
    /// `[strip of units, row]`
    hidden: Vec<Wide>,
    /// `[class, group of rows]`
    errors: Vec<Lanes>,
    /// `[row]`, for one strip.
    hidden_errors: Vec<Wide>,
    gradient: Vec<Wide>,
}

impl MlpTrainer {
    /// Starts from the uniform weights of Glorot and Bengio (2010).
    pub fn new(inputs: usize, hidden: usize, classes: usize, random: Random) -> Result<Self> {
        let layer = |number, from: usize, to: usize| {
            let (bound, random) = ((6.0 / (from + to) as f64).sqrt(), random.branch(number));
            let draw = |(i, j)| (bound * (2.0 * random.uniform(i * to + j) - 1.0)) as f32;
            Array2::from_shape_fn([from + 1, to], draw)
        };
        Self::resuming(&[layer(0, inputs, hidden), layer(1, hidden, classes)])
    }

    /// Starts from these weights.
    pub fn resuming(layers: &MlpWeights) -> Result<Self> {
        let ((rows, hidden), classes) = (layers[0].dim(), layers[1].ncols());
        let layout = Layout { inputs: rows.saturating_sub(1), hidden, classes };
        check_positive("a layer's size", layout.inputs.min(hidden).min(classes))?;
        check_shape("the output layer", layers[1].shape(), &[hidden + 1, classes])?;
        check_finite("a weight", layers.iter().flatten().map(|&weight| weight.into()))?;
        let zeros = vec![Wide::ZERO; layout.ends()[2]];
        let mut weights = zeros.clone();
        for (number, layer) in layers.iter().enumerate() {
            for (at, &weight) in layer.indexed_iter() {
                cast_slice_mut(&mut weights)[layout.place(number, at)] = weight;
            }
        }
        Ok(Self { layout, weights, means: zeros.clone(), squares: zeros, steps: 0 })
    }

    /// The weights so far.
    pub fn layers(&self) -> MlpWeights {
        let (Layout { inputs, hidden, classes }, weights) =
            (self.layout, cast_slice(&self.weights));
        let layer = |number, shape| {
            Array2::from_shape_fn(shape, |at| weights[self.layout.place(number, at)])
        };
        [layer(0, [inputs + 1, hidden]), layer(1, [hidden + 1, classes])]
    }

    /// Takes a step for each 256 rows.
    pub fn learn(&mut self, runtime: &Runtime, batch: Batch) -> Result<()> {
        let (Layout { inputs, classes, .. }, (rows, features)) = (self.layout, batch.values.dim());
        check_shape("the gains", &[batch.gains.len()], &[inputs])?;
        check_values(
            "the number of features",
            [features as f64],
            "that of the gains or more",
            |n| n >= inputs as f64,
        )?;
        check_shape("the noise", batch.noise.shape(), &[batch.order.len(), inputs])?;
        check_shape("the classes", batch.classes.shape(), &[rows])?;
        let arrays = [batch.values.view(), batch.noise.view()].into_iter();
        let strides =
            arrays.filter(|it| it.ncols() > 1 && it.nrows() > 0).map(|it| it.strides()[1] as f64);
        check_values("the stride along a row", strides, "1", |stride| stride == 1.0)?;
        let order = batch.order.iter().map(|&row| f64::from(row));
        check_values("a row", order, "among the values", |row| row < rows as f64)?;
        let targets = batch.order.iter().map(|&row| f64::from(batch.classes[row as usize]));
        check_values("a class", targets, "below the number of outputs", |k| k < classes as f64)?;
        let [strips, width, outputs] = self.layout.padded();
        let row = || (0..width).map(|input| f32::from(input == inputs));
        let mut shards: [Shard; SHARDS] = std::array::from_fn(|_| Shard {
            inputs: (0..SHARD).flat_map(|_| row()).collect(),
            hidden: vec![Wide::ZERO; strips * SHARD],
            errors: vec![Lanes::ZERO; outputs * SHARD / LANES],
            hidden_errors: vec![Wide::ZERO; SHARD],
            gradient: self.weights.clone(),
        });
        let together = if self.weights.len() * WIDE < MIN_SHARED_WEIGHTS { SHARDS } else { 1 };
        for step in 0..batch.order.len() / (SHARDS * SHARD) {
            runtime.check()?;
            shards.par_iter_mut().enumerate().with_min_len(together).for_each(|(number, shard)| {
                let first = (step * SHARDS + number) * SHARD;
                dispatch!(runtime.level, simd => shard.differentiate(simd, self, &batch, first));
            });
            dispatch!(runtime.level, simd => self.step(simd, &shards, batch.rate));
        }
        Ok(())
    }

    #[simd]
    fn step<S: Simd>(&mut self, simd: S, [first, second]: &[Shard; SHARDS], rate: f32) {
        self.steps = self.steps.saturating_add(1);
        let rate = rate * (1.0 - BETA2.powi(self.steps)).sqrt() / (1.0 - BETA1.powi(self.steps));
        for at in 0..self.weights.len() {
            let weight = self.weights[at].load(simd);
            let total = first.gradient[at].load(simd) + second.gradient[at].load(simd);
            let slope = (total + weight * PENALTY) * (1.0 / (SHARDS * SHARD) as f32);
            let mean = flushed(simd, self.means[at].load(simd) * BETA1 + slope * (1.0 - BETA1));
            let square = self.squares[at].load(simd) * BETA2 + slope * slope * (1.0 - BETA2);
            let square = flushed(simd, square);
            self.means[at].store(mean);
            self.squares[at].store(square);
            self.weights[at].store(flushed(simd, weight - mean * rate / (square.sqrt() + 1e-8)));
        }
    }
}

/// A dead unit's weights decay for ever, and subnormal numbers are slow.
#[inline(always)]
fn flushed<S: Simd>(simd: S, value: f32x16<S>) -> f32x16<S> {
    value.abs().simd_lt(1e-18).select(f32x16::splat(simd, 0.0), value)
}

impl Shard {
    /// The gradient of the summed loss over the rows from `first` on in the batch's order.
    #[simd]
    fn differentiate<S: Simd>(
        &mut self,
        simd: S,
        network: &MlpTrainer,
        batch: &Batch,
        first: usize,
    ) {
        let ([strips, inputs, outputs], ends) = (network.layout.padded(), network.layout.ends());
        let (order, classes) = (&batch.order[first..first + SHARD], network.layout.classes);
        let (lower, upper) = network.weights.split_at(ends[0]);
        let (biases, zero) =
            (cast_slice::<_, f32>(&network.weights[ends[1]..]), f32x16::splat(simd, 0.0));
        for (place, input) in self.inputs.chunks_exact_mut(inputs).enumerate() {
            let values = batch.values.row(order[place] as usize).to_slice().expect("checked");
            let noise = batch.noise.row(first + place).to_slice().expect("checked");
            for (((out, x), gain), noise) in
                input.iter_mut().zip(values).zip(batch.gains).zip(noise)
            {
                *out = x * gain + noise;
            }
        }
        self.hidden.fill(Wide::ZERO);
        for (hidden, weights) in self.hidden.chunks_exact_mut(SHARD).zip(lower.chunks_exact(inputs))
        {
            add_rows(simd, &self.inputs, weights, hidden);
            rectify(simd, hidden, 0.0);
        }
        let errors = &mut self.errors[..classes * SHARD / LANES];
        for (class, scores) in cast_slice_mut::<_, f32>(errors).chunks_exact_mut(SHARD).enumerate()
        {
            self.hidden_errors.fill(Wide::ZERO);
            for (strip, hidden) in self.hidden.chunks_exact(SHARD).enumerate() {
                let weights = upper[strip * outputs + class].load(simd);
                for (sum, units) in self.hidden_errors.iter_mut().zip(hidden) {
                    sum.store(units.load(simd).mul_add(weights, sum.load(simd)));
                }
            }
            for (score, sum) in scores.iter_mut().zip(&self.hidden_errors) {
                *score = sum.load(simd).reduce_sum() + biases[class];
            }
        }
        softmax(simd, errors, SHARD / LANES);
        let errors: &mut [f32] = cast_slice_mut(&mut self.errors);
        for (place, &row) in order.iter().enumerate() {
            errors[batch.classes[row as usize] as usize * SHARD + place] -= 1.0;
        }

        self.gradient.fill(Wide::ZERO);
        for strip in 0..strips {
            let (hidden, at) = (&self.hidden[strip * SHARD..][..SHARD], strip * outputs);
            add_rows(simd, errors, hidden, &mut self.gradient[ends[0] + at..][..outputs]);
            self.hidden_errors.fill(Wide::ZERO);
            add_columns(simd, errors, &upper[at..][..classes], &mut self.hidden_errors);
            for (error, units) in self.hidden_errors.iter_mut().zip(hidden) {
                error.store(units.load(simd).simd_gt(0.0).select(error.load(simd), zero));
            }
            let gradient = &mut self.gradient[strip * inputs..][..inputs];
            add_columns(simd, &self.inputs, &self.hidden_errors, gradient);
        }
        let biases: &mut [f32] = cast_slice_mut(&mut self.gradient[ends[1]..]);
        for (bias, errors) in biases.iter_mut().zip(self.errors.chunks_exact(SHARD / LANES)) {
            let mut sum = errors[0].load(simd);
            for group in &errors[1..] {
                sum += group.load(simd);
            }
            *bias = sum.reduce_sum();
        }
    }
}
