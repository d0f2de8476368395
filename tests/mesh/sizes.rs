//! The semi-Markov mesh, against the paper's five cases written out with their corrections.

use markovmesh::kernels::mesh::{self, DecodeOptions, Gamma, Sizes, Transitions};
use markovmesh::ndarray::{Array2, Array3, Axis, array, s};

use markovmesh::{Label, Random, Runtime};

use crate::common::random_array;
use crate::oracle::{self, Model, Parent, Table};
use crate::{assert_agrees, decode, labels_of};

struct SemiMarkov {
    plain: Array3<f64>,
    sizes: Sizes,
    /// `[state, axis][size - 1]`
    stay: Array2<Vec<f64>>,
}

impl SemiMarkov {
    fn random(n: usize, seed: usize) -> Self {
        let random = Random::new(seed as u64);
        let weights = random_array([n + 1, n + 1, n], random.branch(0), |u| 1e-3 + u.powi(4));
        let means = random_array([n, 2], random.branch(1), |u| 1.5 + 5.0 * u);
        let variances = random_array([n, 2], random.branch(2), |u| 3.0 + 6.0 * u);
        let sizes = Sizes::new(means.view(), variances.view(), [0.0, 0.01][seed % 2]).unwrap();
        let stay = |(state, axis)| sizes.log_stay(state, axis).take(64).map(f64::exp).collect();
        let plain = &weights / &weights.sum_axis(Axis(2)).insert_axis(Axis(2));
        Self { plain, stay: Array2::from_shape_fn([n, 2], stay), sizes }
    }

    fn transitions(&self) -> Transitions {
        Table(self.plain.mapv(f64::ln)).transitions().with_sizes(self.sizes.clone()).unwrap()
    }
}

impl Model for SemiMarkov {
    fn log_transition(&self, at: (usize, usize), left: Parent, up: Parent, k: usize) -> f64 {
        let (i, j, n) = (left.state, up.state, self.plain.dim().2);
        let a = |state| if state < n { self.plain[[i, j, state]] } else { 0.0 };
        let s_h = if i < n { self.stay[(i, 1)][at.1 - left.origin.1 - 1] } else { 0.0 };
        let s_v = if j < n { self.stay[(j, 0)][at.0 - up.origin.0 - 1] } else { 0.0 };
        let (l_h, l_v) = (1.0 - s_h, 1.0 - s_v);
        let leave_both = if (0..n).any(|state| state != i && state != j) { l_h * l_v } else { 0.0 };
        let probability = if i == j {
            let total = s_h * s_v + leave_both;
            if k == i { s_h * s_v / total } else { leave_both / total * a(k) / (1.0 - a(i)) }
        } else {
            let total = s_h * l_v + l_h * s_v + leave_both;
            match k {
                _ if k == i => s_h * l_v / total,
                _ if k == j => l_h * s_v / total,
                _ => leave_both / total * a(k) / (1.0 - a(i) - a(j)),
            }
        };
        probability.ln()
    }
}

fn emissions(shape: [usize; 3], seed: usize) -> Array3<f64> {
    let range = [3.0, 10.0, 80.0][seed % 3];
    random_array(shape, Random::new(seed as u64).branch(9), |u| f64::from((-range * u) as f32))
}

#[test]
fn agrees_with_plain_loops() {
    let shapes = [[1, 1], [1, 30], [30, 1], [2, 2], [9, 14], [13, 6]];
    for (seed, n) in [1, 2, 3, 4, 7, 8, 9, 16, 17, 33].into_iter().enumerate() {
        for (step, [rows, cols]) in shapes.into_iter().enumerate() {
            let (model, scores) =
                (SemiMarkov::random(n, seed + step), emissions([rows, cols, n], seed + step));
            assert!(assert_agrees(&model, &model.transitions(), &scores));
        }
    }
}

/// The probabilities of all labellings then sum to one too.
#[test]
fn every_modified_row_sums_to_one() {
    for n in 1..=4usize {
        let transitions = SemiMarkov::random(n, n).transitions();
        for [rows, cols] in [[1, 1], [1, 4], [4, 1], [2, 3], [3, 2]] {
            let sites = (rows * cols) as u32;
            let probability = |code: usize| {
                let forced = Array3::from_shape_fn([rows, cols, n], |(row, col, state)| {
                    let label = code / n.pow((row * cols + col) as u32) % n;
                    if state == label { 0.0 } else { f64::NEG_INFINITY }
                });
                decode(&Runtime::default(), &transitions, &forced, DecodeOptions::default())
                    .log_prob
                    .exp()
            };
            let total: f64 = (0..n.pow(sites)).map(probability).sum();
            assert!((total - 1.0).abs() < 1e-12, "{n} states on {rows} by {cols}: {total}");
        }
    }
}

#[test]
fn refinement_never_lowers_the_joint_probability() {
    for seed in 0..30 {
        let (model, scores) = (SemiMarkov::random(4, seed), emissions([8, 11, 4], seed));
        let [before, after] = [false, true].map(|refine| {
            let options = DecodeOptions { refine, ..DecodeOptions::default() };
            decode(&Runtime::default(), &model.transitions(), &scores, options)
        });
        assert!(after.log_prob >= before.log_prob);
        assert!(
            (after.log_prob - oracle::log_prob(&model, &scores, &labels_of(&after))).abs() < 1e-4
        );
    }
}

#[test]
fn sizes_are_measured_from_the_top_left_corner() {
    let labels: Array3<Label> =
        array![[[0, 0, 1, 0, 2, 2], [0, 1, 1, 0, 2, 2], [0, 1, 1, 0, -1, 2], [0, 0, 0, 0, 2, 2],]];
    let sizes = Sizes::measure(&[labels.view()], 4).unwrap();
    // State 1 ends below at heights 2 and 3, and to the right at widths 1, 2 and 2.
    assert_eq!(sizes.means().row(1), array![2.5, 5.0 / 3.0]);
    assert_eq!(sizes.variances()[(1, 0)], 0.25);
    // State 2 meets only the border and a missing site, and state 3 is unused.
    assert_eq!(sizes.means().slice(s![2.., ..]), array![[4.0, 2.0], [1.0, 1.0]]);
    assert_eq!(Gamma::of_whole_sizes(4.0, sizes.variances()[(2, 0)]).shape, 1.0);
}

#[test]
fn runs_drawn_along_one_row_have_the_given_sizes() {
    let (means, variances) = (array![[1.0, 12.0], [1.0, 5.0]], array![[1.0, 9.0], [1.0, 16.0]]);
    let sizes = Sizes::new(means.view(), variances.view(), 0.0).unwrap();
    let table = Table(Array3::from_elem([3, 3, 2], 0.5f64.ln())).transitions();
    let table = table.with_sizes(sizes).unwrap();
    let drawn = mesh::sample(&Runtime::default(), &table, [1, 200_000], Random::new(0)).unwrap();
    let found = Sizes::measure(&[drawn.view()], 2).unwrap();
    for at in [(0, 1), (1, 1)] {
        // About four standard errors, from some 12,000 runs.
        assert!((found.means()[at] - means[at]).abs() < 0.15);
        assert!((found.variances()[at] / variances[at] - 1.0).abs() < 0.1);
    }
}
