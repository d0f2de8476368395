//! Eight windows side by side in the lanes of a vector, from their sites to their posteriors.

use std::cell::Cell;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::sweep::{Sweep, Tally};
use super::{Forest, Scene};
use crate::base::grid::volume;
use crate::base::runtime::{filled, resize};
use crate::base::simd::{LANES, Lanes, or_zero, presence, splat};
use crate::emissions::Emissions;
use crate::tree::crf::{Context, Surroundings};
use crate::tree::parents::{Link, Trees};
use crate::tree::transitions::Cuts;
use crate::{MISSING, Random, Result, Runtime, Shape, Window};

/// The most bytes of each buffer that a thread keeps from one pass to the next.
const KEPT_BYTES: usize = 1 << 22;

/// Up to eight windows of one shape, one to a lane, and one thread's buffers for them.
#[derive(Default)]
pub(super) struct Group {
    pub sites: Vec<Lanes>,
    present: Vec<Lanes>,
    cuts: Vec<Lanes>,
    evidence: Vec<Lanes>,
    /// The posteriors, averaged over trees.
    pub mean: Vec<Lanes>,
    spare: Vec<Lanes>,
    /// The links of the last trees, which the next group usually shares.
    links: Vec<Vec<Link>>,
    drawn: Option<Trees>,
}

impl Trees {
    /// For the `index`th group of whole patches, which gets `count` trees of its own.
    pub fn over(patches: &[Scene], index: usize, count: usize, random: Random) -> Self {
        let longest = |axis| patches.iter().map(|patch| patch.window.shape[axis]).max();
        let shape: Shape = std::array::from_fn(|axis| longest(axis).unwrap_or(1));
        Self::new(shape, [0; 3], shape, index * count..(index + 1) * count, random)
    }
}

impl Group {
    /// Lends this thread's buffers. Fresh ones would take a good part of a small pass to map.
    pub fn lend<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        thread_local!(static KEPT: Cell<Group> = Cell::default());
        let mut group = KEPT.take();
        let result = work(&mut group);
        if group.evidence.capacity().max(group.sites.capacity()) * size_of::<Lanes>() <= KEPT_BYTES
        {
            KEPT.set(group);
        }
        result
    }

    /// Packs and scores the windows. Returns the log of the factor taken out of the evidence.
    #[simd]
    pub fn load<'a, S: Simd>(
        &mut self,
        simd: S,
        forest: &Forest,
        emissions: &Emissions,
        shape: Shape,
        windows: impl Iterator<Item = (&'a Scene<'a>, [isize; 3])>,
    ) -> Result<f64> {
        let mut windows = windows.peekable();
        let (len, columns) = (volume(shape), emissions.columns());
        let cut_axes = windows.peek().map_or(0, |(scene, _)| scene.cut_axes());
        self.sites.clear();
        self.cuts.clear();
        resize(&mut self.sites, Lanes::NAN, len * columns)?;
        resize(&mut self.cuts, Lanes::ZERO, len * cut_axes)?;
        for (lane, (scene, start)) in windows.enumerate() {
            scene.sites.fill_lane(Window { start, shape }, lane, &mut self.sites);
            if let Some(cuts) = scene.cuts {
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
        resize(&mut self.evidence, Lanes::ZERO, len * forest.states)?;
        emissions.score(simd, &self.sites, &mut self.evidence);
        Ok(forest.evidence(simd, &mut self.evidence))
    }

    /// Fills `mean`. With `pairs`, also adds up pairs there and returns the summed log-likelihoods.
    pub fn average<S: Simd>(
        &mut self,
        simd: S,
        runtime: &Runtime,
        forest: &Forest,
        trees: Trees,
        pairs: Option<&mut [Lanes]>,
    ) -> Result<f64> {
        let cuts = surroundings(trees.shape, &self.evidence, &self.present, &self.cuts).cuts;
        let mut tally =
            pairs.map(|pairs| Tally { present: &self.present, pairs, log_likelihood: 0.0 });
        let is_kept = trees.count * volume(trees.shape) * size_of::<Link>() <= KEPT_BYTES;
        let is_drawn = self.drawn.take() == Some(trees);
        self.links.resize_with(if is_kept { trees.count } else { 1 }, Vec::new);
        for done in 0..trees.count {
            runtime.check()?;
            let links = &mut self.links[if is_kept { done } else { 0 }];
            if !is_drawn {
                trees.draw(trees.first + done, links)?;
            }
            let (chances, mean) = match done {
                0 => (&mut self.mean, None),
                _ => (&mut self.spare, Some((&mut self.mean[..], 1.0 / (done + 1) as f32))),
            };
            let (evidence, is_volume) = (&self.evidence, trees.shape[0] > 1);
            Sweep { forest, links, is_volume, evidence, cuts, tally: tally.as_mut(), mean }
                .run(simd, chances)?;
        }
        self.drawn = is_kept.then_some(trees);
        Ok(tally.map_or(0.0, |tally| tally.log_likelihood))
    }

    pub fn surroundings(&self, shape: Shape) -> Surroundings<'_> {
        surroundings(shape, &self.evidence, &self.present, &self.cuts)
    }

    /// Applies the last step to `mean`.
    pub fn weigh_context<S: Simd>(
        &mut self,
        simd: S,
        context: &Context,
        trees: Trees,
    ) -> Result<()> {
        let around = surroundings(trees.shape, &self.evidence, &self.present, &self.cuts);
        context.apply(simd, around, trees.margin, &mut self.mean, &mut self.spare)
    }

    /// The most probable state at each site, or -1.
    #[simd]
    pub fn labels<S: Simd>(&self, simd: S, states: usize) -> Result<Vec<Lanes>> {
        let mut labels = filled(Lanes::ZERO, self.present.len())?;
        for ((label, site), present) in
            labels.iter_mut().zip(self.mean.chunks_exact(states)).zip(&self.present)
        {
            let (mut top, mut best) = (splat(simd, -1.0), splat(simd, 0.0));
            for (state, chance) in site.iter().enumerate() {
                best = chance.load(simd).simd_gt(top).select(splat(simd, state as f32), best);
                top = top.max(chance.load(simd));
            }
            label.store(present.load(simd).simd_gt(0.0).select(best, splat(simd, MISSING.into())));
        }
        Ok(labels)
    }
}

fn surroundings<'a>(
    shape: Shape,
    evidence: &'a [Lanes],
    present: &'a [Lanes],
    cuts: &'a [Lanes],
) -> Surroundings<'a> {
    let cuts =
        (!cuts.is_empty()).then_some(Cuts { chances: cuts, axes: cuts.len() / present.len() });
    Surroundings { shape, states: evidence.len() / present.len(), evidence, present, cuts }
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
