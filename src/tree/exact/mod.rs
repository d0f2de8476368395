//! Exact Viterbi and exact posteriors on one tree, with vectors across states.
//!
//! Parents precede their children in raster order. In belief propagation, max-product or
//! sum-product, a backward sweep folds each subtree into a message to its parent, and a forward
//! sweep reads off the answer.

mod log_matrix;
mod wavefront;

use fearless_simd::{dispatch, prelude::*};
use fearless_simd_macros::simd;
use ndarray::{Array4, ArrayView1, ArrayView3, ArrayView4, Axis};

use self::log_matrix::LogMatrix;
use self::wavefront::{PerSite, for_each_block, sites_of};
use super::transitions::check_tables;
use crate::base::error::{check_shape, check_values};
use crate::base::grid::{shaped, strides, volume};
use crate::base::runtime::filled;
use crate::base::scores::{Scores, impossible};
use crate::base::simd::{Lanes, arg_max, exp, flat, splat};
use crate::emissions::Emissions;
use crate::{Decoding, Label, Labels, MISSING, Random, Result, Runtime, Shape, Sites, Window};

#[inline(always)]
fn add<S: Simd>(simd: S, sum: &mut [Lanes], term: &[Lanes]) {
    for (sum, term) in sum.iter_mut().zip(term) {
        sum.store(sum.load(simd) + term.load(simd));
    }
}

/// Shifts `logs` to a maximum of 0, and returns the old maximum.
#[inline(always)]
fn shift_to_zero<S: Simd>(simd: S, logs: &mut [Lanes]) -> f32 {
    let top = arg_max(simd, logs).0;
    for vector in logs {
        vector.store(vector.load(simd) - top);
    }
    top
}

/// A dependency tree with its transition tables.
pub struct Tree {
    shape: Shape,
    /// For each site, the axis along which its parent lies.
    axes: Vec<u8>,
    /// `[axis][parent, state]`
    down: [LogMatrix; 3],
    /// `[axis][state, parent]`
    up: [LogMatrix; 3],
    start: LogMatrix,
}

impl Tree {
    /// Takes `log_transitions[axis, parent, state]` for the depth, row and column axes, and for
    /// each site the axis of its parent. A site with no predecessor on that axis takes the last
    /// axis on which it has one, so the first row hangs left and the first column up.
    pub fn new(
        log_transitions: ArrayView3<f64>,
        log_start: ArrayView1<f64>,
        parents: ArrayView3<u8>,
    ) -> Result<Self> {
        check_tables(log_transitions, log_start)?;
        let highest = parents.fold(0, |highest: u8, &axis| highest.max(axis));
        check_values("a parent's axis", [highest.into()], "0, 1 or 2", |axis| axis < 3.0)?;
        let mut axes = filled(0, parents.len())?;
        for (out, (at, &axis)) in axes.iter_mut().zip(parents.indexed_iter()) {
            let at: Shape = at.into();
            let last_open = || at.iter().rposition(|&coordinate| coordinate > 0).unwrap_or(2) as u8;
            *out = if at[usize::from(axis)] > 0 { axis } else { last_open() };
        }
        let table = |axis| log_transitions.index_axis(Axis(0), axis);
        Ok(Self {
            shape: parents.dim().into(),
            axes,
            down: std::array::from_fn(|axis| LogMatrix::new(table(axis))),
            up: std::array::from_fn(|axis| LogMatrix::new(table(axis).t())),
            start: LogMatrix::new(log_start.insert_axis(Axis(0))),
        })
    }

    /// The most probable labels and their joint log-probability, given
    /// `log_emissions[depth, row, col, state]`.
    pub fn viterbi<T: Copy + Into<f64> + Sync>(
        &self,
        runtime: &Runtime,
        log_emissions: ArrayView4<T>,
    ) -> Result<(Labels, f64)> {
        let (scores, shift) = self.shifted(log_emissions)?;
        let (labels, log_prob) = self.best_labels(runtime, scores)?;
        Ok((shaped(self.shape, labels), log_prob + shift))
    }

    /// Each site's posterior `[depth, row, col, state]`, and the log-likelihood of all the sites.
    pub fn posteriors<T: Copy + Into<f64> + Sync>(
        &self,
        runtime: &Runtime,
        log_emissions: ArrayView4<T>,
    ) -> Result<(Array4<f32>, f64)> {
        let (scores, shift) = self.shifted(log_emissions)?;
        let (probabilities, log_likelihood) = self.probabilities(runtime, scores)?;
        let probabilities = Array4::from_shape_vec(log_emissions.dim(), probabilities);
        Ok((probabilities.expect("one value per site and state"), log_likelihood + shift))
    }

    /// Scores and decodes an image. Missing sites get [`MISSING`], and add nothing to the
    /// log-probability.
    pub fn decode(
        &self,
        runtime: &Runtime,
        emissions: &Emissions,
        sites: Sites,
        ambiguity: bool,
    ) -> Result<Decoding> {
        emissions.check(&sites, self.start.states)?;
        check_shape("the image", &sites.shape, &self.shape)?;
        let score = || {
            let mut scores = Scores::default();
            scores
                .compute(runtime, emissions, sites.values, self.shape, self.start.width)
                .map(|()| scores)
        };
        let (mut labels, mut log_prob) = self.best_labels(runtime, score()?)?;
        let mut entropies = filled(0.0, if ambiguity { labels.len() } else { 0 })?;
        if ambiguity {
            let (probabilities, _) = self.probabilities(runtime, score()?)?;
            for (entropy, site) in entropies.iter_mut().zip(probabilities.chunks(self.start.states))
            {
                let terms = site.iter().filter(|&&p| p > 1e-9).map(|p| -p * p.ln());
                *entropy = terms.sum::<f32>().max(0.0);
            }
        }
        // Children first, so that a parent still has its hidden label when it is needed.
        for (site, values) in sites.values.chunks_exact(sites.channels).enumerate().rev() {
            if !emissions.is_present(values) {
                log_prob -= f64::from(
                    flat(self.prior(site, |parent| labels[parent]))[labels[site] as usize],
                );
                labels[site] = MISSING;
                if ambiguity {
                    entropies[site] = 0.0;
                }
            }
        }
        let ambiguity = ambiguity.then(|| shaped(self.shape, entropies));
        Ok(Decoding { labels: shaped(self.shape, labels), log_prob, ambiguity })
    }

    /// Draws a state for every site.
    pub fn sample(&self, runtime: &Runtime, random: Random) -> Result<Labels> {
        let mut labels = filled(0, self.axes.len())?;
        for site in 0..labels.len() {
            runtime.check()?;
            let logs = &flat(self.prior(site, |parent| labels[parent]))[..self.start.states];
            labels[site] = random.choose(site, logs.iter().map(|log| log.exp().into())) as Label;
        }
        Ok(shaped(self.shape, labels))
    }

    #[inline(always)]
    fn parent(&self, site: usize) -> (usize, usize) {
        let axis = usize::from(self.axes[site]);
        (site - strides(self.shape)[axis], axis)
    }

    /// The log-probability of each state at `site`, given its parent's label.
    #[inline(always)]
    fn prior(&self, site: usize, label_of: impl FnOnce(usize) -> Label) -> &[Lanes] {
        if site == 0 {
            return self.start.row(0);
        }
        let (parent, axis) = self.parent(site);
        self.down[axis].row(label_of(parent) as usize)
    }

    #[inline(always)]
    fn index(&self, [slice, row, col]: Shape) -> usize {
        (slice * self.shape[1] + row) * self.shape[2] + col
    }

    fn shifted<T: Copy + Into<f64> + Sync>(
        &self,
        log_emissions: ArrayView4<T>,
    ) -> Result<(Scores, f64)> {
        let [depth, rows, cols] = self.shape;
        check_shape(
            "log_emissions",
            log_emissions.shape(),
            &[depth, rows, cols, self.start.states],
        )?;
        Scores::shifted(log_emissions, self.start.width)
    }

    /// Turns each site's scores into those of its whole subtree, shifted to a maximum of 0.
    /// Returns the messages to the parents and the sum of the shifts.
    fn gather(
        &self,
        runtime: &Runtime,
        scores: &mut Scores,
        sum: bool,
    ) -> Result<(Vec<Lanes>, f64)> {
        let width = scores.width;
        let mut messages = filled(Lanes::ZERO, scores.values.len())?;
        let shared = (PerSite::new(&mut scores.values, width), PerSite::new(&mut messages, width));
        let shift = for_each_block(
            runtime,
            self.shape,
            true,
            |block| dispatch!(runtime.level, simd => self.gather_block(simd, block, &shared.0, &shared.1, sum)),
        )?;
        Ok((messages, shift))
    }

    #[simd]
    fn gather_block<S: Simd>(
        &self,
        simd: S,
        block: Window,
        scores: &PerSite<Lanes>,
        messages: &PerSite<Lanes>,
        sum: bool,
    ) -> Result<f64> {
        let (strides, mut spare) = (strides(self.shape), vec![Lanes::ZERO; self.start.width]);
        let mut shift = 0.0;
        for at in sites_of(block).rev() {
            let site = self.index(at);
            // SAFETY: the site is in this block, and each array is borrowed once.
            let (own, message) = unsafe { (scores.get_mut(site), messages.get_mut(site)) };
            for axis in 0..3 {
                let child = site + strides[axis];
                if at[axis] + 1 < self.shape[axis] && usize::from(self.axes[child]) == axis {
                    // SAFETY: a child is another site of this block or of an earlier wave.
                    add(simd, own, unsafe { messages.get(child) });
                }
            }
            if site == 0 {
                add(simd, own, self.start.row(0));
            }
            let top = shift_to_zero(simd, own);
            if top == f32::NEG_INFINITY {
                return Err(impossible(self.shape, site));
            }
            shift += f64::from(top);
            let table = &self.up[usize::from(self.axes[site])];
            if sum {
                table.sum_product(simd, own, &mut spare, message);
            } else {
                table.max_product(simd, own, message);
            }
        }
        Ok(shift)
    }

    fn best_labels(&self, runtime: &Runtime, mut scores: Scores) -> Result<(Vec<Label>, f64)> {
        let (_, log_prob) = self.gather(runtime, &mut scores, false)?;
        let mut labels = filled(0, volume(self.shape))?;
        let shared = PerSite::new(&mut labels, 1);
        for_each_block(runtime, self.shape, false, |block| {
            dispatch!(runtime.level, simd => self.label_block(simd, block, &scores, &shared));
            Ok(0.0)
        })?;
        Ok((labels, log_prob))
    }

    #[simd]
    fn label_block<S: Simd>(
        &self,
        simd: S,
        block: Window,
        scores: &Scores,
        labels: &PerSite<Label>,
    ) {
        let mut sums = vec![Lanes::ZERO; scores.width];
        for at in sites_of(block) {
            let site = self.index(at);
            sums.copy_from_slice(scores.site(site));
            if site > 0 {
                // SAFETY: a parent is in this block or in an earlier wave.
                add(simd, &mut sums, self.prior(site, |parent| unsafe { labels.get(parent)[0] }));
            }
            // SAFETY: the site is in this block.
            unsafe { labels.get_mut(site)[0] = arg_max(simd, &sums).1 as Label };
        }
    }

    fn probabilities(&self, runtime: &Runtime, mut scores: Scores) -> Result<(Vec<f32>, f64)> {
        let (messages, shift) = self.gather(runtime, &mut scores, true)?;
        let root: f64 = flat(scores.site(0)).iter().map(|&log| f64::from(log).exp()).sum();
        let mut probabilities = filled(0.0, volume(self.shape) * self.start.states)?;
        let out = PerSite::new(&mut probabilities, self.start.states);
        let logs = PerSite::new(&mut scores.values, self.start.width);
        for_each_block(runtime, self.shape, false, |block| {
            dispatch!(runtime.level, simd => self.spread_block(simd, block, &messages, &logs, &out));
            Ok(0.0)
        })?;
        Ok((probabilities, shift + root.ln()))
    }

    /// Turns each subtree's scores into the site's log-posterior, up to a constant.
    #[simd]
    fn spread_block<S: Simd>(
        &self,
        simd: S,
        block: Window,
        messages: &[Lanes],
        logs: &PerSite<Lanes>,
        probabilities: &PerSite<f32>,
    ) {
        let width = self.start.width;
        let [mut rest, mut spare, mut prior] = std::array::from_fn(|_| vec![Lanes::ZERO; width]);
        for at in sites_of(block) {
            let site = self.index(at);
            // SAFETY: the site is in this block, and each array is borrowed once.
            let (own, out) = unsafe { (logs.get_mut(site), probabilities.get_mut(site)) };
            if site > 0 {
                let (parent, axis) = self.parent(site);
                // SAFETY: a parent is another site of this block or of an earlier wave.
                let parent = unsafe { logs.get(parent) };
                // What the parent believes without this subtree.
                for (w, rest) in rest.iter_mut().enumerate() {
                    let message = messages[site * width + w].load(simd);
                    rest.store(parent[w].load(simd) - message.max(f32::MIN));
                }
                shift_to_zero(simd, &mut rest);
                self.down[axis].sum_product(simd, &rest, &mut spare, &mut prior);
                add(simd, own, &prior);
                shift_to_zero(simd, own);
            }
            let mut total = splat(simd, 0.0);
            for (weight, log) in spare.iter_mut().zip(own.iter()) {
                weight.store(exp(simd, log.load(simd)));
                total += weight.load(simd);
            }
            let scale = total.reduce_sum().recip();
            for (out, weight) in out.iter_mut().zip(flat(&spare)) {
                *out = weight * scale;
            }
        }
    }
}
