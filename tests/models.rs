//! Fitting and using the two models, through the crate's root alone.

use markovmesh::ndarray::{Array3, Array4, Axis, array};
use markovmesh::{
    DecodeOptions, Emissions, Error, GaussianParameters, Gaussians, Labels, MeshHmm, MeshPrior,
    MeshTables, Random, Runtime, Sites, TrainingSet, TreeHmm, TreePrior,
};

const MEANS: [f64; 2] = [0.0, 2.0];

/// Normal values of unit variance around each label's mean.
fn observed(labels: &Labels) -> Array4<f32> {
    let mut draws = (0..).map(|index| Random::new(7).uniform(index));
    let mut normal = || draws.by_ref().take(12).sum::<f64>() - 6.0;
    labels.mapv(|label| (MEANS[label as usize] + normal()) as f32).insert_axis(Axis(3))
}

fn emissions() -> Emissions {
    let parameters = GaussianParameters::around(array![[MEANS[0]], [MEANS[1]]].view(), false);
    Emissions::Gaussians(Gaussians::new(&Runtime::default(), parameters).unwrap())
}

fn assert_recovered(emissions: &Emissions, tolerance: f64) {
    let Emissions::Gaussians(gaussians) = emissions else { panic!("the family has changed") };
    let GaussianParameters { means, covariances, .. } = gaussians.parameters();
    let mut means: Vec<f64> = means.iter().copied().collect();
    means.sort_by(f64::total_cmp);
    assert!(means.iter().zip(MEANS).all(|(a, b)| (a - b).abs() < tolerance), "{means:?}");
    assert!(covariances.iter().all(|variance| (variance - 1.0).abs() < tolerance), "{covariances}");
}

fn mesh() -> MeshHmm {
    let votes = |(left, up, state)| [left, up].iter().filter(|&&other| other == state).count();
    let triples = Array3::from_shape_fn([3, 3, 2], |at| [10.0, 300.0, 3000.0][votes(at)]);
    let prior = MeshPrior::new(MeshTables::counted(triples.view()).unwrap(), None).unwrap();
    MeshHmm::new(emissions(), prior).unwrap()
}

#[test]
fn em_raises_the_likelihood_and_recovers_the_tree_that_was_sampled() {
    let (runtime, random) = (Runtime::default(), Random::new(0));
    let tables = Array3::from_shape_fn([3, 2, 2], |(_, a, b)| if a == b { 0.95 } else { 0.05 });
    let prior = TreePrior { tables, shares: array![0.5, 0.5], emission_weight: 1.0 };
    let source = TreeHmm::new(emissions(), prior).unwrap();
    // A line of sites has only one tree, so this is the model that EM assumes.
    let labels = source.sample(&runtime, [1, 1, 8000], random).unwrap();
    let image = observed(&labels);
    let sites = Sites::new(image.view()).unwrap();
    let set = TrainingSet::new(&[sites], array![1e-4].view()).unwrap();
    let mut model = TreeHmm::from_kmeans(&runtime, &set, 2, random).unwrap();
    let (start, mut last) = (model.clone(), f64::NEG_INFINITY);
    for _ in 0..30 {
        let score;
        (model, score) = model.em_step(&runtime, &set).unwrap();
        assert!(score > last - 1e-5);
        last = score;
    }
    assert_recovered(model.emissions(), 0.06);
    assert!((0..2).all(|state| (model.prior().tables[[2, state, state]] - 0.95).abs() < 0.015));
    assert!(model.is_within(1e-3, &model.em_step(&runtime, &set).unwrap().0));
    assert!(!model.is_within(1e-3, &start));
    let decoded = source.decode(&runtime, &[sites], false).unwrap().remove(0).labels;
    assert!(decoded.iter().zip(&labels).filter(|(a, b)| a != b).count() < labels.len() / 15);
}

#[test]
fn viterbi_training_recovers_the_mesh_that_was_sampled() {
    let (runtime, options) = (Runtime::default(), DecodeOptions::default());
    let image = observed(&mesh().sample(&runtime, [96, 96], Random::new(0)).unwrap());
    let set = TrainingSet::new(&[Sites::new(image.view()).unwrap()], array![1e-4].view()).unwrap();
    let mut model = MeshHmm::from_kmeans(&runtime, &set, 2, Random::new(0)).unwrap();
    for _ in 0..15 {
        model = model.em_step(&runtime, &set, options).unwrap().0;
    }
    assert_recovered(model.emissions(), 0.12);
}

#[test]
fn a_meshs_posteriors_are_the_joint_probabilities_of_each_single_change() {
    let (runtime, model, options) = (Runtime::default(), mesh(), DecodeOptions::default());
    let image = observed(&Array3::from_shape_fn([1, 4, 5], |(_, row, col)| (row > col).into()));
    let sites = Sites::new(image.view()).unwrap();
    let decoded = model.decode(&runtime, &[(sites, sites.whole())], options).unwrap().remove(0);
    let MeshTables { table, start, first_row, first_col, .. } = model.prior().tables();
    let joint = |labels: &Labels| -> f64 {
        let at = |row, col| labels[[0, row, col]] as usize;
        let factor = |(_, row, col)| {
            let (state, value) = (at(row, col), f64::from(image[[0, row, col, 0]]));
            let transition = match (row, col) {
                (0, 0) => start[state],
                (0, _) => first_row[[at(0, col - 1), state]],
                (_, 0) => first_col[[at(row - 1, 0), state]],
                _ => table[[at(row, col - 1), at(row - 1, col), state]],
            };
            transition * (-0.5 * (value - MEANS[state]).powi(2)).exp()
        };
        labels.indexed_iter().map(|(site, _)| factor(site)).product()
    };
    let posteriors = model.posteriors(&runtime, sites, options).unwrap();
    for ((_, row, col, state), &found) in posteriors.indexed_iter() {
        let each = [0, 1].map(|label| {
            let mut labels = decoded.labels.clone();
            labels[[0, row, col]] = label;
            joint(&labels)
        });
        assert!((f64::from(found) - each[state] / (each[0] + each[1])).abs() < 1e-5);
    }
}

#[test]
fn parts_that_do_not_fit_together_are_errors() {
    let prior = TreePrior::counted(Array3::ones([3, 4, 4]).view(), None).unwrap();
    assert!(matches!(TreeHmm::new(emissions(), prior), Err(Error::Shape { .. })));
    assert!(matches!(
        MeshHmm::new(Emissions::Given(3), mesh().prior().clone()),
        Err(Error::Shape { .. })
    ));
    let (missing, colour) =
        (Array4::from_elem([1, 2, 2, 1], f32::NAN), Array4::zeros([1, 2, 2, 3]));
    let set = |image: &Array4<f32>, floor: &[f64]| {
        TrainingSet::new(&[Sites::new(image.view())?], floor.into())
    };
    assert!(matches!(set(&missing, &[1.0]), Err(Error::Value { .. })));
    assert!(matches!(set(&colour, &[1.0]), Err(Error::Shape { .. })));
    let step = mesh().em_step(
        &Runtime::default(),
        &set(&colour, &[1.0; 3]).unwrap(),
        DecodeOptions::default(),
    );
    assert!(matches!(step, Err(Error::Shape { .. })));
}
