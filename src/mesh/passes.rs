//! Whole decodings: scores in, labels out, one window at a time.

use std::sync::Mutex;

use fearless_simd::dispatch;
use ndarray::{ArrayView3, Axis};
use rayon::prelude::*;

use super::backtrack::backtrack;
use super::decoder::{Plain, TransitionSource, Trellis, sweep};
use super::refine::refine;
use super::semi_markov::decode::WithSizes;
use super::{Transitions, with_width};
use crate::base::error::check_shape;
use crate::base::grid::{shaped, volume};
use crate::base::runtime::{filled, resize};
use crate::base::scores::Scores;
use crate::base::simd::{LANES, flat};
use crate::emissions::Emissions;
use crate::{Decoding, Label, MISSING, Result, Runtime, Sites, Window};

/// A tile's side: its trellis stays in the processor's cache.
pub const MESH_TILE: usize = 128;
/// The halo that is decoded with a tile and then dropped, so that its edges have neighbours.
pub const MESH_MARGIN: usize = 8;

/// How to decode.
#[derive(Debug, Clone, Copy, Default)]
pub struct DecodeOptions {
    /// Decode in overlapping tiles, in parallel, instead of as one window.
    pub tiled: bool,
    /// Then decode each row and column again, which never lowers the joint probability.
    pub refine: bool,
    /// Also measure each site's ambiguity.
    pub ambiguity: bool,
}

/// One thread's buffers, which hold the result of its last window.
#[derive(Default)]
struct Decoder {
    scores: Scores,
    trellis: Trellis,
    labels: Vec<Label>,
    ambiguity: Vec<f32>,
    /// `[site]`: the log-probability of the transition into its label.
    log_transitions: Vec<f64>,
}

impl Decoder {
    fn run(
        &mut self,
        runtime: &Runtime,
        table: &Transitions,
        options: DecodeOptions,
    ) -> Result<()> {
        let (shape, sites) = (self.scores.shape, volume(self.scores.shape));
        self.trellis.reset(sites, table.states, table.width)?;
        resize(&mut self.labels, 0, sites)?;
        resize(&mut self.log_transitions, 0.0, sites)?;
        self.ambiguity.clear();
        resize(&mut self.ambiguity, 0.0, if options.ambiguity { sites } else { 0 })?;
        with_width!(table.width, W => match &table.semi_markov {
            Some(model) => self.trace(runtime, WithSizes::<W>::new(model, shape)?),
            None => self.trace(runtime, Plain::<W>::new(table, sites)?),
        })?;
        if options.refine && table.semi_markov.is_some() {
            return self.refine_if_likelier(runtime, table);
        }
        if options.refine {
            self.refine(runtime, table)?;
        }
        self.find_transitions(table)
    }

    fn trace<const W: usize>(
        &mut self,
        runtime: &Runtime,
        mut source: impl TransitionSource<W>,
    ) -> Result<()> {
        let Self { scores, trellis, labels, ambiguity, .. } = self;
        dispatch!(runtime.level, simd => {
            sweep(simd, runtime, &mut source, scores, trellis)?;
            backtrack(simd, runtime, &source, trellis, scores.shape, labels, ambiguity)
        })
    }

    fn refine(&mut self, runtime: &Runtime, table: &Transitions) -> Result<()> {
        with_width!(table.width, W => dispatch!(runtime.level, simd => {
            refine::<_, W, false>(simd, runtime, table, &self.scores, &mut self.labels)?;
            refine::<_, W, true>(simd, runtime, table, &self.scores, &mut self.labels)
        }))
    }

    /// With sizes a line is no chain, so the plain table proposes and the sizes judge.
    fn refine_if_likelier(&mut self, runtime: &Runtime, table: &Transitions) -> Result<()> {
        let (unrefined, before) = (self.labels.clone(), self.log_prob(table)?);
        self.refine(runtime, table)?;
        if self.log_prob(table)? < before {
            self.labels = unrefined;
            self.find_transitions(table)?;
        }
        Ok(())
    }

    fn log_prob(&mut self, table: &Transitions) -> Result<f64> {
        self.find_transitions(table)?;
        Ok(self.sites(0).map(|(_, log_prob)| log_prob).sum())
    }

    /// The label of each site from `first` on, and its part of the log-probability.
    #[inline]
    fn sites(&self, first: usize) -> impl Iterator<Item = (Label, f64)> {
        let stride = self.scores.width * LANES;
        let scores = flat(&self.scores.values)[first * stride..].chunks_exact(stride);
        let sites = self.labels[first..].iter().zip(scores).zip(&self.log_transitions[first..]);
        sites.map(|((&label, scores), log)| (label, f64::from(scores[label as usize]) + log))
    }

    fn find_transitions(&mut self, table: &Transitions) -> Result<()> {
        let (cols, states) = (self.scores.shape[2], table.states);
        if let Some(model) = &table.semi_markov {
            return model.log_transitions(&self.labels, cols, &mut self.log_transitions);
        }
        let logs = table.log_table.as_slice().expect("standard layout");
        let first = filled(states as Label, cols)?;
        let mut above = first.as_slice();
        for (row, out) in self.labels.chunks(cols).zip(self.log_transitions.chunks_mut(cols)) {
            let mut left = states;
            for ((&state, &up), out) in row.iter().zip(above).zip(out) {
                *out = logs[(left * (states + 1) + up as usize) * states + state as usize];
                left = state as usize;
            }
            above = row;
        }
        Ok(())
    }
}

/// Approximately the most probable labels, given `log_emissions[row, col, state]`.
///
/// This is the published algorithm. It is exact on one row or one column.
pub fn viterbi<T: Copy + Into<f64> + Sync>(
    runtime: &Runtime,
    log_emissions: ArrayView3<T>,
    transitions: &Transitions,
) -> Result<Decoding> {
    let (rows, cols, _) = log_emissions.dim();
    check_shape("log_emissions", log_emissions.shape(), &[rows, cols, transitions.states])?;
    let (scores, _) = Scores::shifted(log_emissions.insert_axis(Axis(0)), transitions.width)?;
    let mut decoder = Decoder { scores, ..Decoder::default() };
    decoder.run(
        runtime,
        transitions,
        DecodeOptions { ambiguity: true, ..DecodeOptions::default() },
    )?;
    let mut log_prob = 0.0;
    for row in 0..rows {
        for col in 0..cols {
            let site = row * cols + col;
            let emission: f64 = log_emissions[[row, col, decoder.labels[site] as usize]].into();
            log_prob += emission + decoder.log_transitions[site];
        }
    }
    let shape = [1, rows, cols];
    let ambiguity = Some(shaped(shape, decoder.ambiguity));
    Ok(Decoding { labels: shaped(shape, decoder.labels), log_prob, ambiguity })
}

/// Decodes a window of each flat image; sites outside the window are its halo. Missing sites
/// get [`MISSING`] and add nothing to the log-probability.
pub fn decode(
    runtime: &Runtime,
    emissions: &Emissions,
    transitions: &Transitions,
    images: &[(Sites, Window)],
    options: DecodeOptions,
) -> Result<Vec<Decoding>> {
    let mut tiles = Vec::new();
    let mut outputs = Vec::new();
    for (image, (sites, window)) in images.iter().enumerate() {
        emissions.check(sites, transitions.states)?;
        check_shape("the depth of a mesh", &sites.shape[..1], &[1])?;
        window.check_inside(sites)?;
        let [_, rows, cols] = window.shape;
        // A thin image gets long tiles, so that every tile is worth a task.
        // The last sliver of a large image is not one.
        let across = |axis: usize| match sites.shape[axis] {
            extent if extent == window.shape[axis] => extent.min(MESH_TILE),
            _ => MESH_TILE,
        };
        let tile = [1, MESH_TILE * MESH_TILE / across(2), MESH_TILE * MESH_TILE / across(1)];
        let tile = if options.tiled { tile } else { window.shape };
        tiles.extend(window.tiles(tile).map(|tile| (image, tile.clip(*window))));
        let ambiguity = filled(0.0, if options.ambiguity { rows * cols } else { 0 })?;
        outputs.push(Mutex::new((filled(MISSING, rows * cols)?, ambiguity)));
    }
    let decode_tile = |(decoder, values): &mut (Decoder, Vec<f32>),
                       &(image, tile): &(usize, Window)| {
        let (sites, window) = images[image];
        let with_halo = tile.grow([0, MESH_MARGIN, MESH_MARGIN]).clip(sites.whole());
        sites.crop(with_halo, values)?;
        decoder.scores.compute(runtime, emissions, values, with_halo.shape, transitions.width)?;
        decoder.run(runtime, transitions, options)?;
        let (labels, ambiguity) = &mut *outputs[image].lock().expect("no holder panics");
        let mut log_prob = 0.0;
        for run in tile.runs_in(with_halo, window) {
            let values = values[run.from * sites.channels..].chunks_exact(sites.channels);
            let found = decoder.sites(run.from).zip(values).zip(&mut labels[run.to..][..run.len]);
            for (step, (((label, own), values), out)) in found.enumerate() {
                if emissions.is_present(values) {
                    (*out, log_prob) = (label, log_prob + own);
                    if options.ambiguity {
                        ambiguity[run.to + step] = decoder.ambiguity[run.from + step];
                    }
                }
            }
        }
        Ok(log_prob)
    };
    // Fresh buffers cost more than a small tile does, so they are handed on.
    let spare = Mutex::new(Vec::new());
    let with_buffers = |tile| {
        let mut buffers = spare.lock().expect("no holder panics").pop().unwrap_or_default();
        let log_prob = decode_tile(&mut buffers, tile);
        spare.lock().expect("no holder panics").push(buffers);
        log_prob
    };
    let parts: Vec<f64> =
        tiles.par_iter().with_max_len(1).map(with_buffers).collect::<Result<_>>()?;
    let finish = |(output, (_, window)): (Mutex<_>, &(Sites, Window))| {
        let (labels, ambiguity) = output.into_inner().expect("no holder panics");
        let ambiguity = options.ambiguity.then(|| shaped(window.shape, ambiguity));
        Decoding { labels: shaped(window.shape, labels), log_prob: 0.0, ambiguity }
    };
    let mut decodings: Vec<Decoding> = outputs.into_iter().zip(images).map(finish).collect();
    for ((image, _), part) in tiles.iter().zip(parts) {
        decodings[*image].log_prob += part;
    }
    Ok(decodings)
}
