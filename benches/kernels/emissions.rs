//! The scores and the moments of each family of emissions, and whole steps of training.

use criterion::{Criterion, criterion_group};
use markovmesh::kernels::train::statistics;
use markovmesh::ndarray::{Array1, Array2, Array3, Array4};
use markovmesh::{
    DecodeOptions, Emissions, GaussianParameters, Gaussians, HistogramParameters, Histograms,
    Label, MeshHmm, Random, Runtime, Sites, TrainingSet, TreeHmm,
};

use crate::{SIDE, noise, per_site};

fn gaussians(states: usize, components: usize, channels: usize) -> Emissions {
    let shape = [states, components, channels, channels];
    let parameters = GaussianParameters {
        weights: Array2::from_elem([states, components], 1.0 / components as f64),
        means: noise([states, components, channels], 1).mapv(f64::from),
        covariances: Array4::from_shape_fn(shape, |(.., a, b)| if a == b { 0.02 } else { 0.01 }),
        pooled: true,
        loadings: None,
        outlier_level: Some(-6.0),
        log_biases: None,
    };
    Emissions::Gaussians(Gaussians::new(&Runtime::default(), parameters).unwrap())
}

fn families(criterion: &mut Criterion) {
    let (runtime, mut group) = (Runtime::default(), per_site(criterion, "emissions"));
    let histograms = Histograms::new(HistogramParameters {
        probabilities: Array3::from_elem([10, 3, 256], 1.0 / 256.0),
        low: Array1::zeros(3),
        high: Array1::ones(3),
        smoothed: true,
    });
    for (name, emissions) in [
        ("grey, 2 states", gaussians(2, 1, 1)),
        ("colour, 10 states", gaussians(10, 1, 3)),
        ("colour, 10 mixtures of 3", gaussians(10, 3, 3)),
        ("12 channels, 10 states", gaussians(10, 1, 12)),
        ("colour, 10 histograms", Emissions::Histograms(histograms.unwrap())),
    ] {
        let values = noise([1, SIDE, SIDE, emissions.channels()], 0);
        let sites = Sites::new(values.view()).unwrap();
        let labels = noise([1, SIDE, SIDE], 2).mapv(|x| (x * emissions.states() as f32) as Label);
        group.bench_function(format!("scores/{name}"), |b| {
            b.iter(|| emissions.dense_scores(&runtime, sites).unwrap())
        });
        group.bench_function(format!("moments/{name}"), |b| {
            b.iter(|| {
                statistics::moments(&runtime, &emissions, &[sites], &[labels.view()]).unwrap()
            })
        });
    }
}

fn steps(criterion: &mut Criterion) {
    let (runtime, random) = (Runtime::default(), Random::new(0));
    // Patches of 16 by 16, each of one colour under noise.
    let count = SIDE * SIDE / 256;
    let values = 0.3 * noise([count, 1, 16, 16, 3], 0) + noise([count, 1, 1, 1, 3], 1);
    let patches: Vec<_> = values.outer_iter().map(|patch| Sites::new(patch).unwrap()).collect();
    let set = TrainingSet::new(&patches, Array1::from_elem(3, 1e-4).view()).unwrap();
    let tree = TreeHmm::from_kmeans(&runtime, &set, 10, random).unwrap();
    let mesh = MeshHmm::from_kmeans(&runtime, &set, 10, random).unwrap();
    let mut group = per_site(criterion, "em_step");
    group.bench_function("tree", |b| b.iter(|| tree.em_step(&runtime, &set).unwrap()));
    group.bench_function("mesh", |b| {
        b.iter(|| mesh.em_step(&runtime, &set, DecodeOptions::default()).unwrap())
    });
}

criterion_group!(benches, families, steps);
