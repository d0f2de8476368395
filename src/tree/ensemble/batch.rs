//! A batch of eight windows in the lanes of a vector, from their sites to their posteriors.

use std::cell::Cell;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::sweep::{Sweep, SweepSums};
use super::{EnsembleInput, TreeEnsemble};
use crate::base::grid::volume;
use crate::base::runtime::{filled, resize};
use crate::base::simd::{LANES, Lanes, or_zero, presence, splat};
use crate::emissions::Emissions;
use crate::tree::crf::{CrfInputs, MeanFieldCrf};
use crate::tree::parents::{Link, TreeSet};
use crate::tree::transitions::Cuts;
use crate::{MISSING, Random, Result, Runtime, Shape, Window};

/// The most bytes of each buffer that a thread keeps from one pass to the next.
const KEPT_BYTES: usize = 1 << 22;

/// Up to eight windows of one shape, one to a lane, and one thread's buffers for them.
#[derive(Default)]
pub(super) struct WindowBatch {
    pub sites: Vec<Lanes>,
    present: Vec<Lanes>,
    cuts: Vec<Lanes>,
    evidence: Vec<Lanes>,
    /// The posteriors, averaged over trees.
    pub mean: Vec<Lanes>,
    spare: Vec<Lanes>,
    /// The links of the last trees, which the next batch usually shares.
    links: Vec<Vec<Link>>,
    drawn: Option<TreeSet>,
}

impl TreeSet {
    /// For the `index`th batch of whole patches, which gets `count` trees of its own.
    pub fn over(patches: &[EnsembleInput], index: usize, count: usize, random: Random) -> Self {
        let longest = |axis| patches.iter().map(|patch| patch.window.shape[axis]).max();
        let shape: Shape = std::array::from_fn(|axis| longest(axis).unwrap_or(1));
        Self::new(shape, [0; 3], shape, index * count..(index + 1) * count, random)
    }
}

impl WindowBatch {
    /// Lends this thread's buffers. Fresh ones would take a good part of a small pass to map.
    pub fn lend<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        thread_local!(static KEPT: Cell<WindowBatch> = Cell::default());
        let mut batch = KEPT.take();
        let result = work(&mut batch);
        if batch.evidence.capacity().max(batch.sites.capacity()) * size_of::<Lanes>() <= KEPT_BYTES
        {
            KEPT.set(batch);
        }
        result
    }

    /// Packs and scores the windows. Returns the log of the factor taken out of the evidence.
    #[simd]
    pub fn load<'a, S: Simd>(
        &mut self,
        simd: S,
        ensemble: &TreeEnsemble,
        emissions: &Emissions,
        shape: Shape,
        windows: impl Iterator<Item = (&'a EnsembleInput<'a>, [isize; 3])>,
    ) -> Result<f64> {
        let mut windows = windows.peekable();
        let (len, columns) = (volume(shape), emissions.columns());
        let cut_axes = windows.peek().map_or(0, |(input, _)| input.cut_axes());
        self.sites.clear();
        self.cuts.clear();
        resize(&mut self.sites, Lanes::NAN, len * columns)?;
        resize(&mut self.cuts, Lanes::ZERO, len * cut_axes)?;
        for (lane, (input, start)) in windows.enumerate() {
            input.sites.fill_lane(Window { start, shape }, lane, &mut self.sites);
            if let Some(cuts) = input.cuts {
                cuts.fill_lane(Window { start, shape }, lane, &mut self.cuts);
            }
        }
        for cut in &mut self.cuts {
            cut.store(or_zero(simd, cut.load(simd)).max(0.0).min(1.0));
        }
        resize(&mut self.present, Lanes::ZERO, len)?;
        for (present, site) in self.present.iter_mut().zip(self.sites.chunks_exact(columns)) {
            present.store(presence(simd, &site[..emissions.channels()]));
        }
        resize(&mut self.evidence, Lanes::ZERO, len * ensemble.states)?;
        emissions.score(simd, &self.sites, &mut self.evidence)?;
        Ok(ensemble.evidence(simd, &mut self.evidence))
    }

    /// Fills `mean`. With `pairs`, also adds up pairs there and returns the summed log-likelihoods.
    pub fn average<S: Simd>(
        &mut self,
        simd: S,
        runtime: &Runtime,
        ensemble: &TreeEnsemble,
        trees: TreeSet,
        pairs: Option<&mut [Lanes]>,
    ) -> Result<f64> {
        let cuts = crf_inputs(trees.shape, &self.evidence, &self.present, &self.cuts).cuts;
        let mut sums =
            pairs.map(|pairs| SweepSums { present: &self.present, pairs, log_likelihood: 0.0 });
        let is_kept = trees.count * volume(trees.shape) * size_of::<Link>() <= KEPT_BYTES;
        let is_drawn = self.drawn.take() == Some(trees);
        self.links.resize_with(if is_kept { trees.count } else { 1 }, Vec::new);
        for done in 0..trees.count {
            runtime.check()?;
            let links = &mut self.links[if is_kept { done } else { 0 }];
            if !is_drawn {
                trees.draw(trees.first + done, links)?;
            }
            let (beliefs, mean) = match done {
                0 => (&mut self.mean, None),
                _ => (&mut self.spare, Some((&mut self.mean[..], 1.0 / (done + 1) as f32))),
            };
            let (evidence, is_volume) = (&self.evidence, trees.shape[0] > 1);
            Sweep { ensemble, links, is_volume, evidence, cuts, sums: sums.as_mut(), mean }
                .run(simd, beliefs)?;
        }
        self.drawn = is_kept.then_some(trees);
        Ok(sums.map_or(0.0, |sums| sums.log_likelihood))
    }

    pub fn crf_inputs(&self, shape: Shape) -> CrfInputs<'_> {
        crf_inputs(shape, &self.evidence, &self.present, &self.cuts)
    }

    /// Applies the CRF to `mean`.
    pub fn apply_crf<S: Simd>(
        &mut self,
        simd: S,
        crf: &MeanFieldCrf,
        trees: TreeSet,
    ) -> Result<()> {
        let around = crf_inputs(trees.shape, &self.evidence, &self.present, &self.cuts);
        crf.apply(simd, around, trees.margin, &mut self.mean, &mut self.spare)
    }

    /// The most probable state at each site, or -1.
    #[simd]
    pub fn labels<S: Simd>(&self, simd: S, states: usize) -> Result<Vec<Lanes>> {
        let mut labels = filled(Lanes::ZERO, self.present.len())?;
        for ((label, site), present) in
            labels.iter_mut().zip(self.mean.chunks_exact(states)).zip(&self.present)
        {
            let (mut top, mut best) = (splat(simd, -1.0), splat(simd, 0.0));
            for (state, probability) in site.iter().enumerate() {
                best = probability.load(simd).simd_gt(top).select(splat(simd, state as f32), best);
                top = top.max(probability.load(simd));
            }
            label.store(present.load(simd).simd_gt(0.0).select(best, splat(simd, MISSING.into())));
        }
        Ok(labels)
    }
}

fn crf_inputs<'a>(
    shape: Shape,
    evidence: &'a [Lanes],
    present: &'a [Lanes],
    cuts: &'a [Lanes],
) -> CrfInputs<'a> {
    let cuts = (!cuts.is_empty())
        .then_some(Cuts { probabilities: cuts, axes: cuts.len() / present.len() });
    CrfInputs { shape, states: evidence.len() / present.len(), evidence, present, cuts }
}

/// Copies `part` of one lane, which holds `frame`, into `out`, which holds `target`.
pub(super) fn copy_lane<T>(
    packed: &[Lanes],
    lane: usize,
    [part, frame, target]: [Window; 3],
    out: &mut [T],
    convert: impl Fn(f32) -> T,
) {
    let width = packed.len() / volume(frame.shape);
    for run in part.runs_in(frame, target) {
        let out = &mut out[run.to * width..][..run.len * width];
        for (out, vector) in out.iter_mut().zip(&packed[run.from * width..]) {
            *out = convert(vector.0[lane % LANES]);
        }
    }
}
