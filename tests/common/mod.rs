//! What the integration tests share.

use fearless_simd::Level;
use markovmesh::ndarray::{Array, Dimension, ShapeBuilder};
use markovmesh::{Random, Runtime};

/// One runtime for each instruction set that this machine has.
pub fn runtimes() -> Vec<Runtime> {
    let best = Level::new();
    let mut levels = Vec::new();
    #[cfg(feature = "scalar")]
    levels.push(Level::fallback());
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    {
        levels.extend(best.as_sse2().map(Level::Sse2));
        levels.extend(best.as_avx2().map(Level::Avx2));
        levels.extend(best.as_avx512().map(Level::Avx512));
    }
    #[cfg(not(any(target_arch = "x86", target_arch = "x86_64")))]
    levels.push(best);
    levels.into_iter().map(Runtime::with_level).collect()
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
