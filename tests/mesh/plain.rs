//! The plain mesh. Scores are multiples of 1/4, so single precision is exact and ties are common.

use markovmesh::kernels::mesh::{self, DecodeOptions};
use markovmesh::ndarray::{Array2, Array3, Axis, array, s};
use markovmesh::{Error, Random, Runtime};

use crate::common::{random_array, runtimes};
use crate::oracle::{self, Table};
use crate::{assert_agrees, decode, labels_of};

const NEVER: f64 = f64::NEG_INFINITY;
const REFINED: DecodeOptions = DecodeOptions { tiled: false, refine: true, ambiguity: false };

fn scores(shape: [usize; 3], range: f64, zeros: f64, random: Random) -> Array3<f64> {
    random_array(shape, random, |u| match (u - zeros) / (1.0 - zeros) {
        ..0.0 => NEVER,
        u => -(u * range * 4.0).floor() / 4.0,
    })
}

/// An asymmetric table and emissions. Odd seeds favour the neighbours' states, as images do.
fn problem([rows, cols, n]: [usize; 3], zeros: f64, seed: usize) -> (Table, Array3<f64>) {
    let random = Random::new(seed as u64);
    let mut table = scores([n + 1, n + 1, n], 6.0, zeros, random.branch(0));
    for ((left, up, state), log) in table.indexed_iter_mut() {
        *log -= if seed % 2 == 1 && state != left && state != up { 5.0 } else { 0.0 };
    }
    let range = [1.0, 8.0, 60.0][seed % 3];
    (Table(table), scores([rows, cols, n], range, zeros / 4.0, random.branch(1)))
}

fn agrees(shape: [usize; 3], zeros: f64, seed: usize) -> bool {
    let (table, emissions) = problem(shape, zeros, seed);
    assert_agrees(&table, &table.transitions(), &emissions)
}

#[test]
fn agrees_with_plain_loops_for_every_number_of_states() {
    for states in 1..=40 {
        assert!(agrees([7, 10, states], 0.0, states) && agrees([6, 3, states], 0.0, states + 1));
    }
    for states in [64, 65, 128] {
        assert!(agrees([3, 4, states], 0.0, states));
    }
}

#[test]
fn agrees_with_plain_loops_for_every_small_shape() {
    for (rows, cols) in markovmesh::ndarray::indices((9, 9)) {
        for seed in 0..6 {
            assert!(agrees([rows + 1, cols + 1, 3 + seed], 0.0, seed + 6 * (rows + 9 * cols)));
        }
    }
}

#[test]
fn agrees_where_the_counts_of_paths_overflow_a_float() {
    assert!(agrees([523, 530, 3], 0.0, 0));
}

#[test]
fn agrees_when_transitions_are_impossible() {
    let shape = |seed: usize| [5 + seed % 4, 9, [2, 3, 5, 9, 17, 33][seed / 6 % 6]];
    let possible = (0..72).filter(|&seed| agrees(shape(seed), [0.2, 0.7][seed / 36], seed)).count();
    assert!((30..72).contains(&possible), "both outcomes must be met, not {possible} of 72");
}

#[test]
fn a_site_with_no_state_is_named() {
    let (table, mut emissions) = problem([4, 5, 3], 0.0, 0);
    emissions.slice_mut(s![2, 3, ..]).fill(NEVER);
    let found = mesh::viterbi(&Runtime::default(), emissions.view(), &table.transitions());
    assert_eq!(found.unwrap_err(), Error::ImpossibleSite(vec![2, 3]));
}

#[test]
fn one_row_or_column_is_ordinary_viterbi() {
    for seed in 0..40 {
        let (n, is_row) = (1 + seed, seed % 4 < 2);
        let (table, emissions) = problem(if is_row { [1, 50, n] } else { [50, 1, n] }, 0.0, seed);
        let steps = table.0.slice(if is_row { s![..n, n, ..] } else { s![n, ..n, ..] });
        let mut sites = emissions.rows().into_iter();
        let mut best = &table.0.slice(s![n, n, ..]) + &sites.next().unwrap();
        for site in sites {
            let sums = &steps + &best.insert_axis(Axis(1));
            best = sums.fold_axis(Axis(0), NEVER, |a, &b| a.max(b)) + site;
        }
        for runtime in runtimes() {
            let found = mesh::viterbi(&runtime, emissions.view(), &table.transitions()).unwrap();
            assert_eq!(found.log_prob, best.fold(NEVER, |a, &b| a.max(b)));
            assert!(found.ambiguity.unwrap().iter().all(|&entropy| entropy == 0.0));
        }
    }
}

/// DeMenthon et al. (2000), section 6: from the last of 2 by 3 sites, the paths H-H-V, V-H-H and
/// H-V-H lead to the first. Here two of them reach state 1, and the other state 0.
#[test]
fn the_papers_three_paths_vote_two_to_one() {
    let mut table = Array3::zeros([3, 3, 2]);
    table.slice_mut(s![..2, 2, 0]).assign(&array![-1.0, 0.0]);
    table.slice_mut(s![2, ..2, 0]).assign(&array![0.0, -1.0]);
    let mut emissions = Array3::from_shape_fn([2, 3, 2], |(_, _, state)| [0.0, NEVER][state]);
    emissions[[0, 0, 1]] = 0.0;
    let (table, runtime) = (Table(table), Runtime::default());
    let found = mesh::viterbi(&runtime, emissions.view(), &table.transitions()).unwrap();
    assert_eq!(labels_of(&found), array![[1, 0, 0], [0, 0, 0]]);
    let entropy = 3f32.ln() - 2.0 / 3.0 * 2f32.ln();
    assert!((found.ambiguity.unwrap()[[0, 0, 0]] - entropy).abs() < 1e-6);
    assert_agrees(&table, &table.transitions(), &emissions);
}

#[test]
fn refinement_never_lowers_the_joint_probability() {
    let mut raised = 0;
    for seed in 0..120 {
        let shape = [1 + seed % 11, 1 + seed % 13, [2, 5, 8, 9, 20, 40][seed / 6 % 6]];
        let (table, mut emissions) = problem(shape, if seed % 5 == 4 { 0.1 } else { 0.0 }, seed);
        // Every seventh is far too unlikely for scores to be measured from the old labels.
        emissions -= if seed % 7 == 0 { 1000.0 } else { 0.0 };
        let transitions = table.transitions();
        let Ok(before) = mesh::viterbi(&Runtime::default(), emissions.view(), &transitions) else {
            continue;
        };
        for runtime in runtimes() {
            let after = decode(&runtime, &transitions, &emissions, REFINED);
            assert_eq!(after.log_prob, oracle::log_prob(&table, &emissions, &labels_of(&after)));
            assert!(after.log_prob >= before.log_prob, "seed {seed}");
            raised += usize::from(after.log_prob > before.log_prob);
        }
    }
    assert!(raised > 40 * runtimes().len());
}

#[test]
fn refinement_leaves_the_last_column_the_best_of_all() {
    for seed in 0..30 {
        let (table, emissions) = problem([5, 4, 3], 0.0, seed);
        let found = decode(&Runtime::default(), &table.transitions(), &emissions, REFINED);
        let mut labels = labels_of(&found);
        for code in 0..3usize.pow(5) {
            (0..5).for_each(|row| labels[(row, 3)] = code / 3usize.pow(row as u32) % 3);
            assert!(oracle::log_prob(&table, &emissions, &labels) <= found.log_prob);
        }
    }
}

#[test]
fn a_tile_is_decoded_with_its_margins_and_nothing_else() {
    let (table, emissions) = problem([150, 270, 4], 0.0, 4);
    let (runtime, transitions) = (Runtime::default(), table.transitions());
    let tiled =
        decode(&runtime, &transitions, &emissions, DecodeOptions { tiled: true, ..REFINED });
    for (with_halo, core, place) in [
        (s![..136, ..136, ..], s![..128, ..128], s![..128, ..128]),
        (s![120.., 120..264, ..], s![8.., 8..136], s![128.., 128..256]),
    ] {
        let alone = decode(&runtime, &transitions, &emissions.slice(with_halo).to_owned(), REFINED);
        assert_eq!(labels_of(&alone).slice(core), labels_of(&tiled).slice(place));
    }
}

#[test]
fn samples_follow_the_table() {
    let weights = random_array([4, 4, 3], Random::new(1), |u| 0.1 + u);
    let probabilities = &weights / &weights.sum_axis(Axis(2)).insert_axis(Axis(2));
    let transitions = Table(probabilities.mapv(f64::ln)).transitions();
    let drawn =
        mesh::sample(&Runtime::default(), &transitions, [300, 400], Random::new(2)).unwrap();
    let counts = mesh::count_triples(&[drawn.view()], 3).unwrap();
    let totals: Array2<f64> = counts.sum_axis(Axis(2));
    assert_eq!((totals.sum(), totals[(3, 3)], totals.column(3).sum()), (120_000.0, 1.0, 400.0));
    for ((left, up, state), count) in counts.indexed_iter() {
        // Four standard errors, at their largest.
        let (total, probability) = (totals[(left, up)], probabilities[[left, up, state]]);
        assert!((count / total - probability).abs() < 2.0 / total.sqrt());
    }
}
