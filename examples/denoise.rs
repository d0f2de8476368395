//! Recovers a disc from heavy noise by averaging dependency trees, and draws it as text.

use markovmesh::kernels::emissions::Emissions;
use markovmesh::kernels::tree::{EnsembleInput, TreeEnsemble};
use markovmesh::ndarray::{Array3, Array4, array};
use markovmesh::{Random, Runtime, Sites};

fn main() -> markovmesh::Result<()> {
    let (rows, cols, random) = (24, 60, Random::new(0));
    // A quarter of the pixels of a black-and-white disc are flipped.
    let is_white = |row: usize, col: usize| {
        let is_inside = (row as f64 - 12.0).hypot((col as f64 - 30.0) / 2.0) < 9.0;
        is_inside != (random.uniform(row * cols + col) < 0.25)
    };
    let log_emissions = Array4::from_shape_fn([1, rows, cols, 2], |(_, row, col, state)| {
        f32::ln(if is_white(row, col) == (state == 1) { 0.75 } else { 0.25 })
    });
    let transitions =
        Array3::from_shape_fn([3, 2, 2], |(_, a, b)| if a == b { 0.97 } else { 0.03 });
    let ensemble = TreeEnsemble::new(transitions.ln().view(), array![0.5, 0.5].ln().view(), 1.0)?;

    let sites = Sites::new(log_emissions.view())?;
    let inputs = [EnsembleInput { sites, cuts: None, window: sites.whole() }];
    let found =
        ensemble.predict(&Runtime::default(), &Emissions::Given(2), &inputs, 32, random, false)?;
    for row in 0..rows {
        let draw = |is_set: bool| if is_set { '#' } else { '.' };
        let before: String = (0..cols).map(|col| draw(is_white(row, col))).collect();
        let after: String =
            (0..cols).map(|col| draw(found[0].labels[[0, row, col]] == 1)).collect();
        println!("{before}  {after}");
    }
    Ok(())
}
