//! The kernels that make features from pixels, and those that give training its first labels.

use criterion::{Criterion, criterion_group};
use markovmesh::kernels::features::{
    self, ColourSpace, Layer, Pixels, Projection, Scaling, Stack, Units, Upsampler,
};
use markovmesh::kernels::mesh::count_triples;
use markovmesh::kernels::train::residuals::ResidualPower;
use markovmesh::kernels::train::{self, EdgeCriterion, Lags, View, kmeans, statistics};
use markovmesh::ndarray::{Array1, Array3, s};
use markovmesh::{Label, Random, Runtime, Sites};

use crate::{SIDE, noise, per_site, time};

fn images(criterion: &mut Criterion) {
    let (runtime, rgb) = (&Runtime::default(), noise([1, SIDE, SIDE, 3], 0));
    let (sites, bytes) = (Sites::new(rgb.view()).unwrap(), rgb.mapv(|value| (255.0 * value) as u8));
    let (pixels, ones) = (Pixels { values: bytes.view(), valid: None }, Array1::ones(3));
    let scaling =
        Scaling { offset: &ones * 128.0, step: ones.clone(), unit: ones.clone(), projection: None };
    let projection = Projection { basis: noise([3, 2], 1).mapv(f64::from), weights: ones };
    let projecting = Scaling { projection: Some(projection), ..scaling.clone() };
    let blocks = noise([1, SIDE / 4, SIDE / 4, 10], 2);
    let blocks = Sites::new(blocks.view()).unwrap();
    let stack =
        Stack::new(vec![Layer { cells: blocks, origin: [0.0; 3], step: [0.25; 3] }]).unwrap();
    let along = Vec::from_iter((0..SIDE).map(|at| at as f64 / 4.1));
    let mut group = per_site(criterion, "features");
    time!(group,
        "scale" => scaling.apply(runtime, pixels),
        "project" => projecting.apply(runtime, pixels),
        "tile_stats" => features::tile_stats(runtime, pixels, [1, 24, 24]),
        "resize" => features::resize(runtime, pixels, [0.0, 255.0], [128, 128]),
        "lab" => features::convert_colour(runtime, sites, ColourSpace::Lab),
        "dct" => features::block_dct(runtime, sites, 8, 6),
        "blur" => features::blur(sites, 1),
        "despeckle" => features::despeckle(sites),
        "find_spikes" => features::find_spikes(sites, &[5.0; 3]),
        "opening" => features::opening(sites, 8, false),
        "local_mean" => features::local_mean(sites, 8),
        "halve" => features::halve(runtime, sites),
        "block_means" => features::block_means(runtime, sites, [1, 4, 4]),
        "interpolate" => features::interpolate(runtime, blocks, [&[0.0], &along, &along]),
        "derivatives" => features::derivatives(runtime, sites, false),
        "resample" => stack.resample(runtime, [1, SIDE, SIDE]),
        "edge_steps" => features::edge_steps(runtime, sites, false),
        "edge_cuts" => features::edge_cuts(runtime, sites, false, 0.5, 0.9),
        "upsample" => Upsampler::new(runtime, blocks, sites, [1, 4, 4], 0.5).unwrap().labels(runtime),
    );
}

fn labels(criterion: &mut Criterion) {
    let (runtime, rgb) = (&Runtime::default(), noise([1, SIDE, SIDE, 3], 0));
    let (sites, centres) = (Sites::new(rgb.view()).unwrap(), noise([10, 3], 1));
    let labels = kmeans::assign(runtime, sites, centres.view(), None).unwrap();
    let mut group = per_site(criterion, "labels");
    time!(group,
        "nearest of 10 centres" => kmeans::assign(runtime, sites, centres.view(), None),
        "count_pairs" => statistics::count_pairs(&[labels.view()], 10),
        "residual power" => ResidualPower::of(sites, labels.view()),
    );
}

/// Kernels whose input is a sample of a bounded size.
fn samples(criterion: &mut Criterion) {
    let (runtime, rgb) = (&Runtime::default(), noise([1, 64, 64, 3], 0));
    let sites = Sites::new(rgb.view()).unwrap();
    let points = rgb.view().into_shape_with_order([64 * 64, 3]).unwrap();
    let (wide, strengths) = (points.mapv(f64::from), noise([1, 64, 64, 2], 1));
    let strengths = Sites::new(strengths.view()).unwrap();
    let labels = noise([1, 64, 64], 2).mapv(|x| (24.0 * x) as Label);
    let triples = count_triples(&[labels.view()], 24).unwrap();
    let moments =
        Array3::from_shape_fn([24, 3, 3], |(k, _, at)| (k as f64).powi(at as i32) + at as f64);
    let (floor, heights) = (Array1::from_elem(3, 1e-4), noise([3, 1, 64, 64], 3));
    let criterion_of_edges = EdgeCriterion {
        heights: vec![heights.view()],
        lags: vec![Lags { distances: vec![1, 4], weight: 1.0 }],
        units: vec![1.0; 3],
        clusters: 24,
        potts: 1.0,
        ridge: 1e-3,
    };
    let [below, beside] = [4, 5].map(|seed| &rgb + 0.1 * noise(rgb.dim(), seed));
    let next = [None, Sites::new(below.view()).ok(), Sites::new(beside.view()).ok()];
    let view = View { values: vec![(sites, next)], levelled: None };
    let mut group = criterion.benchmark_group("4096 sites");
    group.sample_size(10);
    time!(group,
        "units" => Units::of_channels(wide.slice(s![1.., ..]), wide.slice(s![..-1, ..])),
        "k-means" => kmeans::fit(runtime, points, 10, 2, Random::new(0)),
        "farthest" => kmeans::farthest(runtime, points, 64, 8),
        "merge_regions" => train::merge_regions(runtime, sites, strengths, 10, 1.0),
        "merge_states" => train::merge_states(runtime, moments.view(), triples.view(), floor.view(), 10),
        "cluster by edges" => criterion_of_edges.cluster(runtime, &view),
    );
}

criterion_group!(benches, images, labels, samples);
