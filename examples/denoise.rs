//! Fits a tree HMM to a noisy disc, and draws a threshold's labels beside the model's.

use markovmesh::ndarray::{Array4, array};
use markovmesh::{Random, Runtime, Sites, TrainingSet, TreeHmm};

fn main() -> markovmesh::Result<()> {
    let (rows, cols, random, runtime) = (24, 60, Random::new(0), Runtime::default());
    let image = Array4::from_shape_fn([1, rows, cols, 1], |(_, row, col, _)| {
        let is_inside = (row as f64 - 12.0).hypot((col as f64 - 30.0) / 2.0) < 9.0;
        let draws = random.branch(row * cols + col);
        let normal = (0..12).map(|draw| draws.uniform(draw)).sum::<f64>() - 6.0;
        (f64::from(is_inside) + 0.6 * normal) as f32
    });
    let sites = Sites::new(image.view())?;

    let set = TrainingSet::new(&[sites], array![1e-4].view())?;
    let mut model = TreeHmm::from_kmeans(&runtime, &set, 2, random)?.with_trees(16, random);
    for iteration in 1..=200 {
        let (next, score) = model.em_step(&runtime, &set)?;
        let has_converged = next.is_within(1e-3, &model);
        model = next;
        if has_converged {
            println!("{score:.3} nats per site after {iteration} iterations");
            break;
        }
    }

    let posteriors = model.posteriors(&runtime, sites)?;
    let inside = usize::from(posteriors[[0, 12, 30, 1]] > 0.5);
    for row in 0..rows {
        let draw = |value: f32| if value > 0.5 { '#' } else { '.' };
        let before: String = (0..cols).map(|col| draw(image[[0, row, col, 0]])).collect();
        let after: String = (0..cols).map(|col| draw(posteriors[[0, row, col, inside]])).collect();
        println!("{before}  {after}");
    }
    Ok(())
}
