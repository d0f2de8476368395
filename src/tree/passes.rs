//! Passes of a [`Forest`] over many windows: expected statistics, and labels.

use std::sync::Mutex;

use fearless_simd::{dispatch, prelude::*};
use fearless_simd_macros::simd;
use ndarray::Array4;
use rayon::prelude::*;

use super::Forest;
use super::forest::{Cuts, Sweep, Tally};
use super::parents::Links;
use crate::emissions::Emissions;
use crate::error::{check_positive, check_shape};
use crate::grid::{shaped, volume};
use crate::runtime::{filled, resize};
use crate::simd::{LANES, Lanes, or_zero, presence, splat};
use crate::statistics::{Statistics, sum_in_order};
use crate::{Label, Labels, MISSING, Random, Result, Runtime, Shape, Sites, Window};

/// The tile and the margin around it in which a grid of `shape` is labelled.
pub fn tile_shape(shape: Shape) -> (Shape, Shape) {
    let (side, margin) = if shape[0] > 1 { (32, 5) } else { (64, 12) };
    let is_split = shape.map(|extent| extent > side + 2 * margin);
    let tile = std::array::from_fn(|axis| if is_split[axis] { side } else { shape[axis] });
    (tile, is_split.map(|is_split| if is_split { margin } else { 0 }))
}

/// The sites of an image, and what else bears on their states.
#[derive(Debug, Clone, Copy)]
pub struct Scene<'a> {
    /// The observations.
    pub sites: Sites<'a>,
    /// With a channel for each of the last axes: the chance, as at an edge in the picture, that a
    /// site is independent of its predecessor along that axis.
    pub cuts: Option<Sites<'a>>,
    /// The sites to label. The others serve as context.
    pub window: Window,
}

impl Scene<'_> {
    fn check(&self, forest: &Forest, emissions: &Emissions, first: &Scene) -> Result<()> {
        emissions.check(&self.sites, forest.states)?;
        check_shape("the cuts' channel axis", &[self.cut_axes()], &[first.cut_axes().min(3)])?;
        check_shape("the cuts", &self.cuts.unwrap_or(self.sites).shape, &self.sites.shape)?;
        self.window.check_inside(&self.sites)
    }

    fn cut_axes(&self) -> usize {
        self.cuts.map_or(0, |cuts| cuts.channels)
    }
}

/// The result of the expectation step.
#[derive(Debug, Clone)]
pub struct Expectation {
    /// The sums over all patches.
    pub statistics: Statistics,
    /// If asked for, each patch's `[depth, row, col, state]`.
    pub posteriors: Vec<Array4<f32>>,
}

/// The labels of one window.
#[derive(Debug, Clone)]
pub struct Prediction {
    /// Each site's most probable state, or [`MISSING`].
    pub labels: Labels,
    /// If asked for, `[depth, row, col, state]`. Missing sites have what their context implies.
    pub probabilities: Option<Array4<f32>>,
}

/// Up to eight windows of one shape, one to a lane, and one thread's buffers for them.
#[derive(Default)]
struct Group {
    sites: Vec<Lanes>,
    present: Vec<Lanes>,
    cuts: Vec<Lanes>,
    cut_axes: usize,
    evidence: Vec<Lanes>,
    /// The posteriors, averaged over trees.
    mean: Vec<Lanes>,
    tree: Links,
    sweep: Sweep,
}

/// Which trees to average over: see [`Links::draw`].
#[derive(Clone, Copy)]
struct Trees {
    shape: Shape,
    margin: Shape,
    period: Shape,
    first: usize,
    count: usize,
    random: Random,
}

impl Group {
    /// Packs and scores the windows. Returns the log of the factor taken out of the evidence.
    #[simd]
    fn load<'a, S: Simd>(
        &mut self,
        simd: S,
        forest: &Forest,
        emissions: &Emissions,
        shape: Shape,
        windows: impl Iterator<Item = (&'a Scene<'a>, [isize; 3])>,
    ) -> Result<f64> {
        let mut windows = windows.peekable();
        let (len, columns) = (volume(shape), emissions.columns());
        self.cut_axes = windows.peek().map_or(0, |(scene, _)| scene.cut_axes());
        self.sites.clear();
        self.cuts.clear();
        resize(&mut self.sites, Lanes::NAN, len * columns)?;
        resize(&mut self.cuts, Lanes::ZERO, len * self.cut_axes)?;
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
    #[simd]
    fn average<S: Simd>(
        &mut self,
        simd: S,
        runtime: &Runtime,
        forest: &Forest,
        trees: Trees,
        pairs: Option<&mut [Lanes]>,
    ) -> Result<f64> {
        let cuts = (self.cut_axes > 0).then_some(Cuts { chances: &self.cuts, axes: self.cut_axes });
        let mut tally =
            pairs.map(|pairs| Tally { present: &self.present, pairs, log_likelihood: 0.0 });
        for tree in trees.first..trees.first + trees.count {
            runtime.check()?;
            let random = trees.random.branch(tree);
            self.tree.draw(trees.shape, trees.margin, trees.period, tree % 8, random);
            forest.sweep(
                simd,
                &self.tree,
                &self.evidence,
                cuts,
                tally.as_mut(),
                &mut self.sweep,
            )?;
            if tree == trees.first {
                std::mem::swap(&mut self.mean, &mut self.sweep.beliefs);
            } else {
                for (sum, belief) in self.mean.iter_mut().zip(&self.sweep.beliefs) {
                    sum.store(sum.load(simd) + belief.load(simd));
                }
            }
        }
        if trees.count > 1 {
            for sum in &mut self.mean {
                sum.store(sum.load(simd) * (trees.count as f32).recip());
            }
        }
        Ok(tally.map_or(0.0, |tally| tally.log_likelihood))
    }

    /// The most probable state at each site, or -1.
    #[simd]
    fn labels<S: Simd>(&self, simd: S, states: usize) -> Vec<Lanes> {
        let mut labels = vec![Lanes::ZERO; self.present.len()];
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
        labels
    }
}

/// Copies `part` of one lane, which holds `frame`, into `out`, which holds `target`.
fn copy_lane<T>(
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

fn with_states([depth, rows, cols]: Shape, states: usize, values: Vec<f32>) -> Array4<f32> {
    Array4::from_shape_vec([depth, rows, cols, states], values).expect("a value per site and state")
}

impl Forest {
    /// The expectation step of EM over small `patches`, each solved whole on `trees` trees.
    pub fn expect(
        &self,
        runtime: &Runtime,
        emissions: &Emissions,
        patches: &[Scene],
        trees: usize,
        random: Random,
        keep_posteriors: bool,
    ) -> Result<Expectation> {
        check_positive("the number of trees", trees)?;
        patches.iter().try_for_each(|patch| patch.check(self, emissions, &patches[0]))?;
        let n = self.states;
        let groups: Vec<_> = patches.chunks(LANES).enumerate().collect();
        let part = |groups: &[(usize, &[Scene])]| {
            let mut statistics = Statistics::zero(emissions);
            let (mut posteriors, mut group) = (Vec::new(), Group::default());
            for &(index, patches) in groups {
                let longest = |axis| patches.iter().map(|patch| patch.window.shape[axis]).max();
                let shape: Shape = std::array::from_fn(|axis| longest(axis).unwrap_or(1));
                let plan = Trees {
                    shape,
                    margin: [0; 3],
                    period: shape,
                    first: index * trees,
                    count: trees,
                    random,
                };
                let windows = patches.iter().map(|patch| (patch, patch.window.start));
                let mut pairs = filled(Lanes::ZERO, 6 * n * n)?;
                let moments = statistics.moments.as_slice_mut().expect("standard layout");
                statistics.log_likelihood += dispatch!(runtime.level, simd => {
                    let shift = group.load(simd, self, emissions, shape, windows)?;
                    let rest = group.average(simd, runtime, self, plan, Some(&mut pairs))?;
                    emissions.accumulate(simd, &group.sites, &group.mean, moments);
                    Ok(shift + rest / trees as f64)
                })?;
                for (at, sum) in pairs.iter().enumerate() {
                    let (table, state, parent) = (at / (n * n), at / n % n, at % n);
                    let count =
                        sum.sum() * f64::from(self.tables[(table * n + parent) * n + state]);
                    let at =
                        if table < 3 { [table, parent, state] } else { [table - 3, state, parent] };
                    statistics.pairs[at] += count / trees as f64;
                }
                for (lane, patch) in patches.iter().enumerate().filter(|_| keep_posteriors) {
                    let (window, frame) = (patch.window, Window { shape, ..patch.window });
                    let mut values = filled(0.0, volume(window.shape) * n)?;
                    copy_lane(&group.mean, lane, [window, frame, window], &mut values, |p| p);
                    posteriors.push(with_states(window.shape, n, values));
                }
            }
            Ok(Expectation { statistics, posteriors })
        };
        sum_in_order(&groups, groups.len().div_ceil(64).max(1), &part, &|mut first, second| {
            first.posteriors.extend(second.posteriors);
            Expectation { statistics: first.statistics.merge(second.statistics), ..first }
        })
    }

    /// Labels each scene's window by the mean posterior of `trees` trees, in overlapping tiles.
    pub fn predict(
        &self,
        runtime: &Runtime,
        emissions: &Emissions,
        scenes: &[Scene],
        trees: usize,
        random: Random,
        keep_probabilities: bool,
    ) -> Result<Vec<Prediction>> {
        check_positive("the number of trees", trees)?;
        let n = self.states;
        let (mut tiles, mut outputs) = (Vec::new(), Vec::new());
        for (index, scene) in scenes.iter().enumerate() {
            scene.check(self, emissions, &scenes[0])?;
            let (tile, margin) = tile_shape(scene.sites.shape);
            tiles.extend(scene.window.tiles(tile).map(|tile| (index, tile, margin)));
            let sites = volume(scene.window.shape);
            let probabilities = filled(0.0, if keep_probabilities { sites * n } else { 0 })?;
            outputs.push(Mutex::new((filled(MISSING, sites)?, probabilities)));
        }
        // Lanes are independent, so tiles of one shape may share a group whatever their image.
        let layout = |&(_, tile, margin): &(usize, Window, Shape)| (tile.shape, margin);
        tiles.sort_by_key(layout);
        let alike = tiles.chunk_by(|a, b| layout(a) == layout(b));
        let groups: Vec<_> = alike.flat_map(|tiles| tiles.chunks(LANES)).collect();
        groups.par_iter().try_for_each_init(Group::default, |group, tiles| {
            let (_, first, margin) = tiles[0];
            let shape = first.grow(margin).shape;
            let plan = Trees { shape, margin, period: first.shape, first: 0, count: trees, random };
            let windows =
                tiles.iter().map(|(index, tile, _)| (&scenes[*index], tile.grow(margin).start));
            let best = dispatch!(runtime.level, simd => {
                group.load(simd, self, emissions, shape, windows)?;
                group.average(simd, runtime, self, plan, None)?;
                Ok(group.labels(simd, n))
            })?;
            for (lane, &(index, tile, _)) in tiles.iter().enumerate() {
                let target = scenes[index].window;
                let windows = [tile.clip(target), tile.grow(margin), target];
                let (labels, probabilities) =
                    &mut *outputs[index].lock().expect("no holder panics");
                copy_lane(&best, lane, windows, labels, |label| label as Label);
                if keep_probabilities {
                    copy_lane(&group.mean, lane, windows, probabilities, |p| p);
                }
            }
            Ok(())
        })?;
        let finish = |(output, scene): (Mutex<_>, &Scene)| {
            let ((labels, probabilities), shape) =
                (output.into_inner().expect("no holder panics"), scene.window.shape);
            let probabilities = keep_probabilities.then(|| with_states(shape, n, probabilities));
            Prediction { labels: shaped(shape, labels), probabilities }
        };
        Ok(outputs.into_iter().zip(scenes).map(finish).collect())
    }
}
