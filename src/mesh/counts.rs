//! What training counts in a labelling.

use ndarray::{Array3, ArrayView3};

use super::{Plan, Transitions, decode};
use crate::emissions::Emissions;
use crate::sizes::Sizes;
use crate::statistics::{check_labels, moments};
use crate::{Label, Result, Runtime, Sites};

/// The sums from which segmental k-means makes its next estimate.
#[derive(Debug, Clone)]
pub struct Tally {
    /// As from [`moments`].
    pub moments: Array3<f64>,
    /// As from [`count_triples`].
    pub triples: Array3<f64>,
    /// As from [`Sizes::measure`], if the transitions have sizes.
    pub sizes: Option<Sizes>,
    /// The joint log-probability of the sites and their labels.
    pub log_prob: f64,
}

/// Decodes the images, and adds up what their labels show.
pub fn tally(
    runtime: &Runtime,
    emissions: &Emissions,
    transitions: &Transitions,
    images: &[Sites],
    plan: Plan,
) -> Result<Tally> {
    let windows: Vec<_> = images.iter().map(|sites| (*sites, sites.whole())).collect();
    let decodings = decode(runtime, emissions, transitions, &windows, plan)?;
    let labels: Vec<_> = decodings.iter().map(|decoding| decoding.labels.view()).collect();
    let (triples, moments) = rayon::join(
        || count_triples(&labels, transitions.states),
        || moments(runtime, emissions, images, &labels),
    );
    let measure = |_| Sizes::measure(&labels, transitions.states);
    let sizes = transitions.semi_markov.as_ref().map(measure).transpose()?;
    let log_prob = decodings.iter().map(|decoding| decoding.log_prob).sum();
    Ok(Tally { moments: moments?, triples: triples?, sizes, log_prob })
}

/// Counts `[left, up, state]`, with a neighbour outside the image numbered `states`. Triples that
/// hold a negative label are skipped.
pub fn count_triples(labels: &[ArrayView3<Label>], states: usize) -> Result<Array3<f64>> {
    check_labels(labels, states)?;
    // Whole numbers add faster than floats when one count is raised over and over.
    let mut triples = Array3::<u64>::zeros([states + 1, states + 1, states]);
    let counts = triples.as_slice_mut().expect("standard layout");
    let outside = states as Label;
    for image in labels.iter().flat_map(|labels| labels.outer_iter()).filter(|i| !i.is_empty()) {
        let (cols, image) = (image.ncols(), image.as_standard_layout());
        let first = vec![outside; cols];
        let mut above = first.as_slice();
        for row in image.as_slice().expect("standard layout").chunks_exact(cols) {
            let mut left = outside;
            for (&up, &state) in above.iter().zip(row) {
                if (left | up | state) >= 0 {
                    let pair = left as usize * (states + 1) + up as usize;
                    counts[pair * states + state as usize] += 1;
                }
                left = state;
            }
            above = row;
        }
    }
    Ok(triples.mapv(|count| count as f64))
}
