//! The tree's kernels, and the feature and k-means kernels that feed them.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use markovmesh::kernels::emissions::Emissions;
use markovmesh::kernels::features::{self, ColourSpace, Pixels, Scaling};
use markovmesh::kernels::train::kmeans;
use markovmesh::kernels::tree::{EnsembleInput, MeanFieldCrf, Tree, TreeEnsemble, random_parents};
use markovmesh::ndarray::{Array1, Array3, Array4, s};
use markovmesh::{Random, Runtime, Sites};

const SIDE: usize = 512;

/// Noisy scores that favour one state in each block.
fn scores(states: usize) -> Array4<f32> {
    let random = Random::new(0);
    Array4::from_shape_fn([1, SIDE, SIDE, states], |(_, row, col, state)| {
        let truth = random.bits(row / 11 * SIDE + col / 17) as usize % states;
        f32::from(state == truth) + 3.0 * random.branch(row * SIDE + col).uniform(state) as f32
    })
}

fn trees(criterion: &mut Criterion) {
    let (runtime, random) = (Runtime::default(), Random::new(0));
    let parents = random_parents([1, SIDE, SIDE], random).unwrap();
    for n in [3, 10, 32] {
        let mut group = criterion.benchmark_group(format!("tree/{n} states"));
        group.sample_size(10).throughput(Throughput::Elements((SIDE * SIDE) as u64));
        let stay = |(_, a, b)| 0.1 / n as f64 + if a == b { 0.9 } else { 0.0 };
        let tables = Array3::from_shape_fn([3, n, n], stay).ln();
        let start = Array1::from_elem(n, 1.0 / n as f64).ln();
        let (scores, emissions) = (scores(n), Emissions::Given(n));
        let tree = Tree::new(tables.view(), start.view(), parents.view()).unwrap();
        group.bench_function("viterbi", |b| {
            b.iter(|| tree.viterbi(&runtime, scores.view()).unwrap())
        });
        group.bench_function("posteriors", |b| {
            b.iter(|| tree.posteriors(&runtime, scores.view()).unwrap())
        });
        let sites = Sites::new(scores.view()).unwrap();
        let inputs = [EnsembleInput { sites, cuts: None, window: sites.whole() }];
        let plain = TreeEnsemble::new(tables.view(), start.view(), 1.0).unwrap();
        let with_crf = plain.clone().with_crf(MeanFieldCrf::new(&[0.3; 24], false).unwrap());
        let mut nearest = [0.0; 24];
        nearest[..4].fill(1.0);
        nearest[23] = 1.0;
        let local = plain.clone().with_crf(MeanFieldCrf::new(&nearest, false).unwrap());
        let cases = [
            ("8 trees", 8, plain),
            ("8 trees and the CRF", 8, with_crf),
            ("2 trees in small tiles, and the nearest sites", 2, local.with_margin(3)),
        ];
        for (name, trees, ensemble) in cases {
            group.bench_function(name, |b| {
                b.iter(|| {
                    ensemble.predict(&runtime, &emissions, &inputs, trees, random, false).unwrap()
                })
            });
        }
    }
}

fn inputs(criterion: &mut Criterion) {
    let (runtime, rgb) = (Runtime::default(), scores(3) / 4.0);
    let (sites, bytes) = (Sites::new(rgb.view()).unwrap(), rgb.mapv(|value| (255.0 * value) as u8));
    let pixels = Pixels { values: bytes.view(), valid: None };
    let ones = Array1::ones(3);
    let scaling =
        Scaling { offset: &ones * 128.0, step: ones.clone(), unit: ones, projection: None };
    let mut group = criterion.benchmark_group("features");
    group.sample_size(10);
    group.bench_function("scale", |b| b.iter(|| scaling.apply(&runtime, pixels).unwrap()));
    group.bench_function("tile_stats", |b| {
        b.iter(|| features::tile_stats(&runtime, pixels, [1, 24, 24]).unwrap())
    });
    group.bench_function("lab", |b| {
        b.iter(|| features::convert_colour(&runtime, sites, ColourSpace::Lab).unwrap())
    });
    group.bench_function("dct", |b| b.iter(|| features::block_dct(&runtime, sites, 8, 6).unwrap()));
    let points = rgb.slice(s![0, ..8, .., ..]).into_shape_with_order([8 * SIDE, 3]).unwrap();
    group.bench_function("k-means", |b| {
        b.iter(|| kmeans::fit(&runtime, points, 10, 2, Random::new(0)).unwrap())
    });
}

criterion_group!(benches, trees, inputs);
criterion_main!(benches);
