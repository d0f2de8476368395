//! What the integration tests share.

use markovmesh::ndarray::{Array, Dimension, ShapeBuilder};
use markovmesh::{Random, Runtime};

/// One runtime for each instruction set that this machine has.
pub fn runtimes() -> Vec<Runtime> {
    Runtime::available().into_iter().map(|(_, runtime)| runtime).collect()
}

/// An array whose values `shape_value` makes from uniform numbers.
pub fn random_array<D: Dimension>(
    shape: impl ShapeBuilder<Dim = D>,
    random: Random,
    shape_value: impl Fn(f64) -> f64,
) -> Array<f64, D> {
    let mut draws = (0..).map(|index| shape_value(random.uniform(index)));
    Array::from_shape_simple_fn(shape, || draws.next().expect("endless"))
}
