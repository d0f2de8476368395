//! Covariances that cannot be factorised give errors, whichever channels a site has.

use markovmesh::kernels::emissions::{Emissions, GaussianParameters, Gaussians};
use markovmesh::kernels::train::statistics::moments;
use markovmesh::ndarray::{Array2, Array3, Axis, array};
use markovmesh::{Error, Random, Result, Runtime, Sites};

fn gaussian(covariance: Array2<f64>) -> Result<Emissions> {
    let round = GaussianParameters::around(Array2::zeros([1, covariance.nrows()]).view(), true);
    let covariances = covariance.insert_axis(Axis(0)).insert_axis(Axis(0));
    let parameters = GaussianParameters { covariances, ..round };
    Gaussians::new(&Runtime::default(), parameters).map(Emissions::Gaussians)
}

#[test]
fn proportional_channels_are_refused_however_the_rounding_falls() {
    for seed in 0..200 {
        let draw = |index| 0.1 + Random::new(seed).uniform(index);
        let mut mixing = Array2::from_shape_fn([3, 4], |(row, col)| draw(4 * row + col));
        let copy = &mixing.row(1) * draw(12);
        mixing.row_mut(2).assign(&copy);
        let found = gaussian(mixing.dot(&mixing.t()));
        assert!(matches!(found, Err(Error::Value { .. })), "seed {seed}");
    }
}

#[test]
fn strong_correlation_and_unlike_scales_are_accepted() {
    let (a, b, correlation) = (1e8, 1e-8, 1.0 - 1e-9);
    gaussian(array![[a * a, correlation * a * b], [correlation * a * b, b * b]]).unwrap();
}

#[test]
fn a_marginal_that_cannot_be_factorised_is_an_error() {
    // The second variance is within the limit of 1e30 only given the first channel.
    let emissions = gaussian(array![[1.0, 1e15], [1e15, 1.5e30]]).unwrap();
    let (runtime, values) = (Runtime::default(), array![[[[f32::NAN, 1.0]]]]);
    let (sites, labels) = (Sites::new(values.view()).unwrap(), Array3::zeros([1, 1, 1]));
    assert!(matches!(emissions.dense_scores(&runtime, sites), Err(Error::Value { .. })));
    let found = moments(&runtime, &emissions, &[sites], &[labels.view()]);
    assert!(matches!(found, Err(Error::Value { .. })));
}
