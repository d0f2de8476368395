//! The mesh's kernels against plain loops, on every instruction set that the machine has.

#[path = "../common/mod.rs"]
mod common;
mod oracle;
mod plain;
mod sizes;

use markovmesh::kernels::emissions::Emissions;
use markovmesh::kernels::mesh::{self, DecodeOptions, Transitions};
use markovmesh::ndarray::{Array2, Array3, Axis};
use markovmesh::{Decoding, Runtime, Sites};

fn labels_of(decoding: &Decoding) -> Array2<usize> {
    decoding.labels.index_axis(Axis(0), 0).mapv(|label| label as usize)
}

/// Decodes by the path that models take, with the scores as a classifier's.
fn decode(
    runtime: &Runtime,
    table: &Transitions,
    scores: &Array3<f64>,
    options: DecodeOptions,
) -> Decoding {
    let values = scores.mapv(|score| score as f32).insert_axis(Axis(0));
    let (sites, emissions) = (Sites::new(values.view()).unwrap(), Emissions::Given(scores.dim().2));
    mesh::decode(runtime, &emissions, table, &[(sites, sites.whole())], options).unwrap().remove(0)
}

/// Checks labels, ambiguity and probability, and says whether any labelling was possible.
fn assert_agrees(model: &impl oracle::Model, table: &Transitions, scores: &Array3<f64>) -> bool {
    let expected = oracle::decode(model, scores);
    for runtime in common::runtimes() {
        let found = mesh::viterbi(&runtime, scores.view(), table);
        let case = format!("{:?} on {runtime:?}", scores.dim());
        let Some((labels, ambiguity)) = &expected else {
            assert!(matches!(found, Err(markovmesh::Error::ImpossibleSite(_))), "{case}");
            continue;
        };
        let found = found.unwrap();
        assert_eq!(labels_of(&found), labels, "{case}");
        // The ambiguity, and the odds of region sizes, are kept in single precision.
        let log_prob = oracle::log_prob(model, scores, labels);
        let gap = (found.log_prob - log_prob).abs();
        assert!(found.log_prob == log_prob || gap < 1e-6 * labels.len() as f64, "{case}");
        for (&found, expected) in found.ambiguity.unwrap().iter().zip(ambiguity) {
            assert!((f64::from(found) - expected).abs() < 1e-6, "{case}");
        }
    }
    expected.is_some()
}
