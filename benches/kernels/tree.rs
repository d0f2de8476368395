//! The tree's kernels.

use criterion::{Criterion, criterion_group};
use markovmesh::kernels::emissions::Emissions;
use markovmesh::kernels::tree::{EnsembleInput, MeanFieldCrf, Tree, TreeEnsemble, random_parents};
use markovmesh::ndarray::{Array1, Array3, Array4};
use markovmesh::{Random, Runtime, Sites, Window};

use crate::{SIDE, per_site};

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
        let mut group = per_site(criterion, &format!("tree/{n} states"));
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
        let truth = Array4::zeros([1, SIDE, SIDE, 1]);
        let targets = [Sites::new(truth.view()).unwrap()];
        let window = Window { start: [0; 3], shape: [1, 64, 64] };
        let patches = [EnsembleInput { window, ..inputs[0] }];
        group.bench_function("fit the CRF to 64 by 64", |b| {
            b.iter(|| plain.fit_crf(&runtime, &emissions, &patches, &targets, 2, random).unwrap())
        });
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

criterion_group!(benches, trees);
