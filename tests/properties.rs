//! Over shapes, windows and gaps, the kernels give the right answer or an error, and never panic.

use markovmesh::kernels::emissions::Emissions;
use markovmesh::kernels::features::{Pixels, tile_stats};
use markovmesh::kernels::mesh::{self, DecodeOptions, Transitions};
use markovmesh::kernels::tree::{EnsembleInput, TreeEnsemble};
use markovmesh::ndarray::{Array, Array1, Array3, Array4, Axis, s};
use markovmesh::{Label, Labels, MISSING, Random, Result, Runtime, Shape, Sites, Window};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// A number below `below` that looks random.
fn scatter(seed: u64, at: (usize, usize, usize), below: usize) -> usize {
    let mix = |hash: u64, n: usize| (hash ^ n as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (mix(mix(mix(seed, at.0), at.1 << 20), at.2 << 8) >> 33) as usize % below
}

/// Labels with gaps, and scores that leave no doubt about them.
fn plain_scene(shape: Shape, states: usize, seed: u64) -> (Labels, Array4<f32>) {
    let truth = Array3::from_shape_fn(shape, |at| scatter(seed, at, states + 1) as Label - 1);
    let [depth, rows, cols] = shape;
    let score = |(z, y, x, state): (usize, usize, usize, usize)| match truth[[z, y, x]] {
        MISSING => f32::NAN,
        label if label as usize == state => 0.0,
        _ => -40.0,
    };
    let scores = Array4::from_shape_fn([depth, rows, cols, states], score);
    (truth, scores)
}

fn log_transition(from: usize, to: usize, states: usize) -> f64 {
    (if from == to { 3.0 } else { 1.0 } / (states + 2) as f64).ln()
}

fn tree_labels(scores: &Array4<f32>, window: Window) -> Result<Labels> {
    let n = scores.dim().3;
    let tables = Array::from_shape_fn([3, n, n], |(_, from, to)| log_transition(from, to, n));
    let ensemble =
        TreeEnsemble::new(tables.view(), Array1::from_elem(n, -(n as f64).ln()).view(), 1.0)?;
    let inputs = [EnsembleInput { sites: Sites::new(scores.view())?, cuts: None, window }];
    let (runtime, emissions) = (Runtime::default(), Emissions::Given(n));
    Ok(ensemble.predict(&runtime, &emissions, &inputs, 2, Random::new(0), false)?.remove(0).labels)
}

fn mesh_labels(scores: &Array4<f32>, window: Window, options: DecodeOptions) -> Result<Labels> {
    let n = scores.dim().3;
    let table = Array::from_shape_fn([n, n, n], |(left, _, to)| log_transition(left, to, n));
    let border = table.index_axis(Axis(1), 0);
    let transitions = Transitions::new(table.view(), border.row(0), border, border)?;
    let (images, runtime) = ([(Sites::new(scores.view())?, window)], Runtime::default());
    Ok(mesh::decode(&runtime, &Emissions::Given(n), &transitions, &images, options)?
        .remove(0)
        .labels)
}

/// The part of `labels` in a window, or `None` if it is empty or overhangs.
fn part(labels: &Labels, Window { start, shape }: Window) -> Option<Labels> {
    let [z, y, x] = std::array::from_fn(|a| start[a]..start[a] + shape[a] as isize);
    let fits = |(span, &n): (&std::ops::Range<isize>, &usize)| {
        0 <= span.start && span.start < span.end && span.end <= n as isize
    };
    let is_inside = [&z, &y, &x].into_iter().zip(labels.shape()).all(fits);
    is_inside.then(|| labels.slice(s![z, y, x]).to_owned())
}

/// A shape up to `most`, and a window that usually lies inside it.
fn windows(most: Shape) -> impl Strategy<Value = (Shape, Window)> {
    let axis = |most: usize| {
        (1..=most).prop_flat_map(|n| (Just(n), 0..n)).prop_flat_map(|(n, start)| {
            let inside = (Just(start as isize), 1..=n - start);
            (Just(n), prop_oneof![9 => inside, 1 => (-2..=n as isize, 0..=n + 1)])
        })
    };
    most.map(axis).prop_map(|axes| {
        let window = Window { start: axes.map(|axis| axis.1.0), shape: axes.map(|axis| axis.1.1) };
        (axes.map(|axis| axis.0), window)
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn trees_label_any_window(
        (shape, window) in prop_oneof![3 => windows([1, 150, 150]), 1 => windows([45, 12, 45])],
        states in 1..10usize,
        seed in any::<u64>(),
    ) {
        let (truth, scores) = plain_scene(shape, states, seed);
        prop_assert_eq!(tree_labels(&scores, window).ok(), part(&truth, window));
    }

    #[test]
    fn the_mesh_labels_any_window(
        (shape, window) in windows([1, 150, 150]),
        states in 1..20usize,
        (tiled, refine, ambiguity, seed) in any::<(bool, bool, bool, u64)>(),
    ) {
        let (truth, scores) = plain_scene(shape, states, seed);
        let labels = mesh_labels(&scores, window, DecodeOptions { tiled, refine, ambiguity });
        prop_assert_eq!(labels.ok(), part(&truth, window));
    }

    #[test]
    fn tile_stats_count_each_valid_pixel_in_its_tile(
        shape in [1..4usize, 1..30, 1..30],
        tile in [1..3usize, 0..12, 1..40],
        channels in 1..4usize,
        seed in any::<u64>(),
    ) {
        let valid = Array3::from_shape_fn(shape, |at| scatter(seed, at, 3) > 0);
        let values = Array4::<u16>::ones([shape[0], shape[1], shape[2], channels]);
        let pixels = Pixels { values: values.view(), valid: Some(valid.view()) };
        let expected = (tile[1] > 0).then(|| {
            let grid: Shape = std::array::from_fn(|a| shape[a].div_ceil(tile[a]));
            let mut counts = Array3::<u32>::zeros(grid);
            for ((z, y, x), &is_valid) in valid.indexed_iter() {
                counts[[z / tile[0], y / tile[1], x / tile[2]]] += u32::from(is_valid);
            }
            counts.into_flat()
        });
        let found = tile_stats(&Runtime::default(), pixels, tile);
        prop_assert_eq!(found.ok().map(|stats| stats.counts), expected);
    }
}
