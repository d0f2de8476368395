//! The kernels of semantic segmentation, smoothing, objects, search and video.

use criterion::{Criterion, criterion_group};
use markovmesh::apps::mlp::{self, Batch, Mlp, MlpTrainer};
use markovmesh::apps::video::{
    Background, Illumination, THUMBNAIL_COLS, THUMBNAIL_ROWS, Thumbnail,
};
use markovmesh::apps::{geodesic, objects, retrieval, smooth};
use markovmesh::kernels::features::{self, Layer, Stack, Texture};
use markovmesh::ndarray::{Array1, Array2};
use markovmesh::{Random, Runtime, Sites};

use crate::{SIDE, noise, per_site, time};

const ROWS: usize = 360;
const COLS: usize = 480;

fn semantic(criterion: &mut Criterion) {
    let (runtime, random) = (Runtime::default(), Random::new(0));
    let (inputs, hidden, classes, examples) = (96, 128, 12, 16_384);
    let mut group = criterion.benchmark_group("semantic");
    group.sample_size(10);

    let rgb = noise([1, ROWS, COLS, 3], 0);
    let texture = Texture { block: [1, 4, 4], scales: 4, floor: 0.01, is_volume: false };
    group.bench_function("texture", |b| {
        b.iter(|| texture.measure(&runtime, Sites::new(rgb.view()).unwrap()).unwrap())
    });

    let cells = noise([1, ROWS / 8, COLS / 8, inputs], 1);
    let layer =
        Layer { cells: Sites::new(cells.view()).unwrap(), origin: [-0.25; 3], step: [0.5; 3] };
    let stack = Stack::new(vec![layer]).unwrap();
    let layer = |from, to| (noise([from, to], 2) - 0.5, Array1::zeros(to));
    let layers = vec![layer(inputs, hidden), layer(hidden, classes)];
    let model = Mlp::new(Array1::zeros(inputs), Array1::ones(inputs), layers).unwrap();
    group.bench_function("classify", |b| {
        b.iter(|| model.classify(&runtime, &stack, [1, ROWS / 4, COLS / 4]).unwrap())
    });

    let values = noise([examples, inputs], 3);
    let targets = values.column(0).mapv(|value| (value * classes as f32) as u32);
    let (order, gains) = (Vec::from_iter(0..examples as u32), vec![1.0; inputs]);
    let jitter = 0.1 * noise([examples, inputs], 4);
    let batch = Batch {
        values: values.view(),
        classes: targets.view(),
        order: &order,
        gains: &gains,
        noise: jitter.view(),
        rate: 3e-3,
    };
    let mut trainer = MlpTrainer::new(inputs, hidden, classes, random).unwrap();
    group.bench_function("an epoch", |b| b.iter(|| trainer.learn(&runtime, batch).unwrap()));

    let targets: Vec<u16> = targets.iter().map(|&class| class as u16).collect();
    group.bench_function("feature_importance", |b| {
        b.iter(|| mlp::feature_importance(&runtime, values.view(), &targets, 24, random).unwrap())
    });
}

fn strokes_and_smoothing(criterion: &mut Criterion) {
    let (runtime, values) = (&Runtime::default(), noise([1, SIDE, SIDE, 4], 0));
    let (sites, known) = (Sites::new(values.view()).unwrap(), noise([64, 4], 1));
    let rows = values.view().into_shape_with_order([SIDE * SIDE, 4]).unwrap();
    let regression = smooth::TemperatureScaling::new(runtime, rows, &[1e-3; 4]).unwrap();
    let (own, weights) = (values.as_slice().unwrap(), noise([64, 4], 2));
    let (mut copy, mut group) = (own.to_vec(), per_site(criterion, "4 classes"));
    time!(group,
        "geodesic distances" => geodesic::distances(runtime, sites, [sites; 3], 2),
        "laplace_kernel" => mlp::laplace_kernel(runtime, sites, known.view(), Some(weights.view())),
        "normalise" => smooth::normalise(&mut copy, 4),
        "hedge" => smooth::hedge(&mut copy, own, 0.5),
        "error_power" => smooth::error_power(&[sites], &[sites]),
        "temperature scaling" => regression.moments(runtime, 1.0, &[0.0; 4]),
    );
}

fn objects(criterion: &mut Criterion) {
    let (runtime, values) = (&Runtime::default(), noise([1, SIDE, SIDE], 0));
    let blurred = objects::gaussian_blur(runtime, values.view(), [0.0, 4.0, 4.0]).unwrap();
    let mask = blurred.mapv(|value| value > 0.5);
    let heights: Vec<f32> = blurred.iter().copied().filter(|&value| value > 0.5).collect();
    let mut group = per_site(criterion, "objects");
    time!(group,
        "gaussian_blur" => objects::gaussian_blur(runtime, values.view(), [0.0, 2.0, 2.0]),
        "components" => objects::components(runtime, mask.view(), true),
        "fill_holes" => objects::fill_holes(runtime, mask.view()),
        "distances" => objects::distances(runtime, mask.view(), [1.0; 3]),
        "basins" => objects::basins(runtime, mask.view(), &heights, [1.0; 3]),
    );
}

fn search(criterion: &mut Criterion) {
    let (runtime, rgb) = (Runtime::default(), noise([1, 128, 192, 3], 0));
    let mut group = criterion.benchmark_group("search");
    group.sample_size(10);
    group.bench_function("appearance", |b| {
        b.iter(|| features::appearance(&runtime, rgb.clone(), true).unwrap())
    });
    let bytes = |count| noise([count, 1024], 1).mapv(|value| (254.0 * value - 127.0) as i8);
    let (stored, query) = (bytes(100_000), bytes(1));
    group.bench_function("a query of 100,000", |b| {
        b.iter(|| retrieval::cosine_distances(&runtime, stored.view(), query.view()).unwrap())
    });
}

fn video(criterion: &mut Criterion) {
    let (runtime, level) = (Runtime::default(), 1.0 / 255.0);
    let mut group = criterion.benchmark_group("video");
    group.sample_size(10);

    let [first, second] = [0, 1].map(|seed| noise([THUMBNAIL_ROWS, THUMBNAIL_COLS, 3], seed));
    let before = Thumbnail::new(&runtime, first.view(), level).unwrap();
    group.bench_function("a step between thumbnails", |b| {
        b.iter(|| {
            let thumbnail = Thumbnail::new(&runtime, second.view(), level).unwrap();
            thumbnail.register(&runtime, &before, 8).unwrap()
        })
    });

    let scene = noise([ROWS, COLS, 3], 2);
    let frame = &scene + 0.02 * noise([ROWS, COLS, 3], 3);
    let support = Array2::from_elem([ROWS, COLS], 10.0);
    let mut background = Background::new(scene.view(), support.view()).unwrap();
    let light = Illumination {
        terms: [[1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]; 3],
        white: 1.0,
        level,
        noise: [1e-4; 3],
        contrast: [0.05; 3],
    };
    let unchanged = Array2::zeros([ROWS, COLS]);
    group.bench_function("a frame against its background", |b| {
        b.iter(|| {
            let scores = background.score(&runtime, frame.view(), &light).unwrap();
            background.learn(&runtime, unchanged.view(), &light).unwrap();
            scores
        })
    });
}

criterion_group!(benches, semantic, strokes_and_smoothing, objects, search, video);
