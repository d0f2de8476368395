//! The mesh's kernels, on blocks under light noise, where pruning works, and heavy noise.

use std::hint::black_box;

use criterion::{Criterion, criterion_group};
use markovmesh::kernels::emissions::{Emissions, GaussianParameters, Gaussians};
use markovmesh::kernels::mesh::{self, DecodeOptions, Sizes, Transitions};
use markovmesh::kernels::train::statistics;
use markovmesh::ndarray::{Array2, Array3, Array4, s};
use markovmesh::{Decoding, Label, Labels, Random, Runtime, Sites};

use crate::{SIDE, per_site};

/// A grey image of blocks whose levels are one unit apart, and its true model.
struct Scene {
    labels: Labels,
    values: Array4<f32>,
    emissions: Emissions,
    states: usize,
}

impl Scene {
    fn new(states: usize, noise: f64) -> Self {
        let random = Random::new(0);
        let labels = Array3::from_shape_fn([1, SIDE, SIDE], |(_, row, col)| {
            (random.bits(row / 11 * SIDE + col / 17) % states as u64) as Label
        });
        let values = Array4::from_shape_fn([1, SIDE, SIDE, 1], |(_, row, col, _)| {
            let draws = random.branch(row * SIDE + col);
            let normal = (0..12).map(|draw| draws.uniform(draw)).sum::<f64>() - 6.0;
            f32::from(labels[[0, row, col]]) + (noise * normal) as f32
        });
        let means = Array2::from_shape_fn([states, 1], |(state, _)| state as f64);
        let mut parameters = GaussianParameters::around(means.view(), false);
        parameters.covariances *= noise * noise;
        let gaussians = Gaussians::new(&Runtime::default(), parameters);
        Self { labels, values, emissions: Emissions::Gaussians(gaussians.unwrap()), states }
    }

    fn transitions(&self) -> Transitions {
        let n = self.states;
        let mut logs = mesh::count_triples(&[self.labels.view()], n).unwrap() + 0.01;
        for mut row in logs.rows_mut() {
            let total = row.sum();
            row.mapv_inplace(|count| (count / total).ln());
        }
        let (row, col) = (logs.slice(s![..n, n, ..]), logs.slice(s![n, ..n, ..]));
        Transitions::new(logs.slice(s![..n, ..n, ..]), logs.slice(s![n, n, ..]), row, col).unwrap()
    }

    fn sizes(&self) -> Sizes {
        Sizes::measure(&[self.labels.view()], self.states).unwrap()
    }

    fn decode(&self, transitions: &Transitions, options: DecodeOptions) -> Vec<Decoding> {
        let sites = Sites::new(self.values.view()).unwrap();
        let images = [(sites, sites.whole())];
        mesh::decode(&Runtime::default(), &self.emissions, transitions, &images, options).unwrap()
    }
}

fn decoding(criterion: &mut Criterion) {
    let mut group = per_site(criterion, "decode");
    for (states, noise) in [(4, 0.3), (10, 0.3), (32, 0.3), (10, 1.5)] {
        let scene = Scene::new(states, noise);
        let (plain, sized) = (scene.transitions(), scene.transitions().with_sizes(scene.sizes()));
        let refined = DecodeOptions { refine: true, ..DecodeOptions::default() };
        for (name, transitions, options) in [
            ("published", &plain, DecodeOptions::default()),
            ("refined", &plain, refined),
            ("tiled", &plain, DecodeOptions { tiled: true, ..refined }),
            ("sizes", &sized.unwrap(), DecodeOptions::default()),
        ] {
            let name = format!("{name}/{states} states, noise {noise}");
            group.bench_function(name, |timer| timer.iter(|| scene.decode(transitions, options)));
        }
    }
}

fn training_and_sampling(criterion: &mut Criterion) {
    let (scene, runtime) = (Scene::new(10, 0.3), Runtime::default());
    let (labels, transitions, sizes) = ([scene.labels.view()], scene.transitions(), scene.sizes());
    let sites = [Sites::new(scene.values.view()).unwrap()];
    let mut group = per_site(criterion, "mesh");
    group.bench_function("count triples", |timer| timer.iter(|| mesh::count_triples(&labels, 10)));
    group.bench_function("moments", |timer| {
        timer.iter(|| statistics::moments(&runtime, &scene.emissions, &sites, &labels))
    });
    group.bench_function("measure sizes", |timer| timer.iter(|| Sizes::measure(&labels, 10)));
    group.bench_function("tables of the probability to stay", |timer| {
        let table = |at: usize| black_box(&sizes).log_stay(at / 2, at % 2).take(SIDE);
        timer.iter(|| (0..20).flat_map(table).sum::<f64>())
    });
    let outlines = || mesh::Outlines::fit(&runtime, &labels, 10).unwrap();
    group.bench_function("fit outlines", |timer| timer.iter(outlines));
    group.bench_function("sample outlines", |timer| {
        let outlines = outlines();
        timer.iter(|| outlines.sample(&runtime, [SIDE; 2], Random::new(0)))
    });
    group.bench_function("sample", |timer| {
        timer.iter(|| mesh::sample(&runtime, &transitions, [SIDE; 2], Random::new(0)))
    });
}

criterion_group!(benches, decoding, training_and_sampling);
