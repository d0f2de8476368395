//! A batch of eight windows in the lanes of a vector, from their sites to their posteriors.

use std::cell::Cell;

use fearless_simd::{f32x8, i32x8, prelude::*};
use fearless_simd_macros::simd;

use super::lookup::EvidenceTable;
use super::packing::{LaneSources, Unpacked};
use super::sweep::{Sweep, SweepSums};
use super::{EnsembleInput, TreeEnsemble};
use crate::base::grid::volume;
use crate::base::runtime::resize;
use crate::base::simd::{Lanes, or_zero, presence, splat};
use crate::emissions::Emissions;
use crate::tree::crf::{CrfInputs, MeanFieldCrf};
use crate::tree::parents::{DrawnTrees, TreeSet};
use crate::tree::transitions::Cuts;
use crate::{Label, MISSING, Random, Result, Runtime, Shape, Window};

/// The most bytes of each buffer that a thread keeps from one pass to the next.
const KEPT_BYTES: usize = 6 << 20;
/// About this many vectors of evidence are made at a time, so that they stay in the fastest cache.
const BAND: usize = 512;

/// What turns sites into evidence.
#[derive(Clone, Copy)]
pub(super) struct Scoring<'a> {
    pub ensemble: &'a TreeEnsemble,
    pub emissions: &'a Emissions,
    /// Stands in for both, where the likelihood is not wanted.
    pub table: Option<&'a EvidenceTable>,
}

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
    trees: DrawnTrees,
    unpacked: Unpacked,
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
        let largest = batch.evidence.capacity().max(batch.sites.capacity()) * size_of::<Lanes>();
        if largest.max(batch.trees.bytes()) <= KEPT_BYTES {
            KEPT.set(batch);
        }
        result
    }

    /// Packs and scores the windows. Returns the log of the factor taken out of the evidence.
    /// Afterwards `sites` holds the windows only with `keep_sites`.
    #[simd]
    pub fn load<S: Simd>(
        &mut self,
        simd: S,
        Scoring { ensemble, emissions, table }: Scoring,
        shape: Shape,
        windows: &[(&EnsembleInput, [isize; 3])],
        keep_sites: bool,
    ) -> Result<f64> {
        let (len, columns, n) = (volume(shape), emissions.columns(), ensemble.states);
        resize(&mut self.cuts, Lanes::ZERO, len * windows[0].0.cut_axes())?;
        if !self.cuts.is_empty() {
            let windows = windows.iter().filter_map(|(input, start)| Some((input.cuts?, *start)));
            LaneSources { shape, windows: windows.collect() }.pack(simd, 0, &mut self.cuts);
            for cut in &mut self.cuts {
                cut.store(or_zero(simd, cut.load(simd)).max(0.0).min(1.0));
            }
        }
        let windows = windows.iter().map(|(input, start)| (input.sites, *start)).collect();
        let sources = LaneSources { shape, windows };
        let band = (BAND / n).max(128).next_multiple_of(shape[2]).min(len);
        resize(&mut self.sites, Lanes::ZERO, if keep_sites { len } else { band } * columns)?;
        resize(&mut self.present, Lanes::ZERO, len)?;
        resize(&mut self.evidence, Lanes::ZERO, len * n)?;
        let bands = self.present.chunks_mut(band).zip(self.evidence.chunks_mut(band * n));
        let (mut shift, channels) = (0.0, emissions.channels());
        for (first, (present, evidence)) in (0..).step_by(band).zip(bands) {
            let sites = &mut self.sites[if keep_sites { first * columns } else { 0 }..];
            let sites = &mut sites[..present.len() * columns];
            sources.pack(simd, first / shape[2], sites);
            for (present, site) in present.iter_mut().zip(sites.chunks_exact(columns)) {
                present.store(presence(simd, &site[..channels]));
            }
            if let Some(table) = table {
                table.look_up(simd, sites, evidence);
            } else {
                emissions.score(simd, sites, evidence)?;
                shift += ensemble.evidence(simd, evidence);
            }
        }
        Ok(shift)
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
        let cuts = crf_inputs(trees.shape, ensemble.states, &self.present, &self.cuts).cuts;
        let mut sums =
            pairs.map(|pairs| SweepSums { present: &self.present, pairs, log_likelihood: 0.0 });
        // Narrow margins go with few trees, so the second is rooted opposite the first.
        let step = if ensemble.margin.is_some() { 7 } else { 1 };
        for done in 0..trees.count {
            runtime.check()?;
            let links = self.trees.links(trees, trees.first + step * done)?;
            let (beliefs, mean) = match done {
                0 => (&mut self.mean, None),
                _ => (&mut self.spare, Some((&mut self.mean[..], 1.0 / (done + 1) as f32))),
            };
            let (evidence, is_volume) = (&self.evidence, trees.shape[0] > 1);
            Sweep { ensemble, links, is_volume, evidence, cuts, sums: sums.as_mut(), mean }
                .run(simd, beliefs)?;
        }
        Ok(sums.map_or(0.0, |sums| sums.log_likelihood))
    }

    /// What the CRF reads beside `mean`, and the evidence.
    pub fn crf_inputs(&self, shape: Shape) -> (CrfInputs<'_>, &[Lanes]) {
        let states = self.evidence.len() / self.present.len();
        (crf_inputs(shape, states, &self.present, &self.cuts), &self.evidence)
    }

    /// Applies the CRF to `mean`, which uses up the evidence.
    pub fn apply_crf<S: Simd>(
        &mut self,
        simd: S,
        crf: &MeanFieldCrf,
        trees: TreeSet,
    ) -> Result<()> {
        let states = self.evidence.len() / self.present.len();
        let around = crf_inputs(trees.shape, states, &self.present, &self.cuts);
        crf.apply(simd, around, trees.margin, &mut self.evidence, &mut self.mean, &mut self.spare)
    }

    /// The probabilities inside the windows' margins.
    pub fn probabilities<S: Simd>(&mut self, simd: S, trees: TreeSet) -> Result<&Unpacked> {
        self.unpacked.fill(simd, &self.mean, trees.shape, trees.margin)?;
        Ok(&self.unpacked)
    }

    /// The most probable state at each site inside the margins, to be read by [`as_label`].
    #[simd]
    pub fn labels<S: Simd>(&mut self, simd: S, trees: TreeSet) -> Result<&Unpacked> {
        let (frame, n) =
            (Window { start: [0; 3], shape: trees.shape }, self.mean.len() / self.present.len());
        let core = frame.shrink(trees.margin);
        if self.spare.len() < volume(core.shape) {
            resize(&mut self.spare, Lanes::ZERO, volume(core.shape))?;
        }
        let labels = &mut self.spare[..volume(core.shape)];
        for run in core.runs_in(frame, core) {
            let sites = self.mean[run.from * n..].chunks_exact(n).zip(&self.present[run.from..]);
            for (label, (site, present)) in labels[run.to..][..run.len].iter_mut().zip(sites) {
                let (mut top, mut best) = (splat(simd, -1.0), i32x8::splat(simd, 0));
                for (state, probability) in site.iter().enumerate() {
                    let state = i32x8::splat(simd, state as i32);
                    best = probability.load(simd).simd_gt(top).select(state, best);
                    top = top.max(probability.load(simd));
                }
                let missing = i32x8::splat(simd, i32::from(MISSING));
                let best = present.load(simd).simd_gt(0.0).select(best, missing);
                label.store(best.bitcast::<f32x8<S>>());
            }
        }
        self.unpacked.fill(simd, labels, core.shape, [0; 3])?;
        Ok(&self.unpacked)
    }
}

/// Labels travel in the bits of floats.
pub(super) fn as_label(lane: f32) -> Label {
    lane.to_bits() as Label
}

fn crf_inputs<'a>(
    shape: Shape,
    states: usize,
    present: &'a [Lanes],
    cuts: &'a [Lanes],
) -> CrfInputs<'a> {
    let cuts = (!cuts.is_empty())
        .then_some(Cuts { probabilities: cuts, axes: cuts.len() / present.len() });
    CrfInputs { shape, states, present, cuts }
}
