//! Counts of each state with its two parents.

use ndarray::{Array3, ArrayView3};

use crate::statistics::check_labels;
use crate::{Label, Result};

/// Counts `[left, up, state]`, with a neighbour outside the image numbered `states`. Triples that
/// hold a negative label are skipped.
pub fn count_triples(labels: &[ArrayView3<Label>], states: usize) -> Result<Array3<f64>> {
    check_labels(labels, states)?;
    let mut triples = Array3::zeros([states + 1, states + 1, states]);
    let counts = triples.as_slice_mut().expect("standard layout");
    let outside = states as Label;
    for image in labels.iter().flat_map(|labels| labels.outer_iter()) {
        let mut above = vec![outside; image.ncols()];
        for row in image.rows() {
            let mut left = outside;
            for (up, &state) in above.iter_mut().zip(row) {
                if (left | *up | state) >= 0 {
                    counts[(left as usize * (states + 1) + *up as usize) * states
                        + state as usize] += 1.0;
                }
                (left, *up) = (state, state);
            }
        }
    }
    Ok(triples)
}
