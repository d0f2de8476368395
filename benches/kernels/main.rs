//! Times every kernel, and the machine's limits to set them against.

mod apps;
mod emissions;
mod features;
mod limits;
mod mesh;
mod tree;

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, Throughput, criterion_main};
use markovmesh::Random;
use markovmesh::ndarray::{Array, Dimension, ShapeBuilder};

const SIDE: usize = 512;

/// Uniform in 0 to 1.
fn noise<D: Dimension>(shape: impl ShapeBuilder<Dim = D>, seed: u64) -> Array<f32, D> {
    let mut values = Array::zeros(shape);
    for (at, value) in values.iter_mut().enumerate() {
        *value = Random::new(seed).uniform(at) as f32;
    }
    values
}

/// Times each of some calls that can fail.
macro_rules! time {
    ($group:expr, $($name:literal => $call:expr,)*) => {
        $($group.bench_function($name, |b| b.iter(|| $call.unwrap()));)*
    };
}
use time;

/// A group whose work is done on a square of [`SIDE`].
fn per_site<'a>(criterion: &'a mut Criterion, name: &str) -> BenchmarkGroup<'a, WallTime> {
    let mut group = criterion.benchmark_group(name);
    group.sample_size(10).throughput(Throughput::Elements((SIDE * SIDE) as u64));
    group
}

criterion_main!(
    limits::benches,
    features::benches,
    emissions::benches,
    mesh::benches,
    tree::benches,
    apps::benches
);
