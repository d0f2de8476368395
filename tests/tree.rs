//! Both tree kernels against a list of every labelling, on each instruction set.

mod common;

use common::{random_array, runtimes};
use markovmesh::kernels::emissions::{Emissions, GaussianParameters, Gaussians};
use markovmesh::kernels::tree::{EnsembleInput, MeanFieldCrf, Tree, TreeEnsemble, random_parents};
use markovmesh::ndarray::{Array1, Array2, Array3, Array4, ArrayView4, Axis, indices, s};
use markovmesh::{Random, Runtime, Shape, Sites};

/// The kernels work in single precision.
const TOLERANCE: f64 = 2e-5;

struct Problem {
    log_emissions: Array4<f64>,
    tables: Array3<f64>,
    start: Array1<f64>,
    parents: Array3<u8>,
    /// `[depth, row, col, axis]`
    cuts: Array4<f64>,
}

struct Exact {
    best: (f64, Vec<usize>),
    log_likelihood: f64,
    posteriors: Array4<f64>,
    /// `[axis, parent, state]`, over the links that are not cut.
    pairs: Array3<f64>,
}

impl Problem {
    fn new([depth, rows, cols]: Shape, n: usize, random: Random) -> Self {
        let mut tables = random_array([3, n, n], random.branch(1), |x| x + 0.02);
        tables /= &tables.sum_axis(Axis(2)).insert_axis(Axis(2));
        let start = random_array([n], random.branch(2), |x| x + 0.1);
        Self {
            log_emissions: random_array([depth, rows, cols, n], random.branch(3), |x| -4.0 * x),
            tables,
            start: &start / start.sum(),
            parents: random_parents([depth, rows, cols], random.branch(0)).unwrap(),
            cuts: Array4::zeros([depth, rows, cols, 3]),
        }
    }

    fn enumerate(&self) -> Exact {
        let (shape, n) = (self.parents.dim(), self.start.len());
        let (sites, strides) = (self.parents.len(), [shape.1 * shape.2, shape.2, 1]);
        let mut posteriors = Array4::zeros(self.log_emissions.dim());
        let (mut pairs, mut total, mut best) = (Array3::zeros([3, n, n]), 0.0, (0.0, Vec::new()));
        for code in 0..n.pow(sites as u32) {
            let labels: Vec<usize> = (0..sites).map(|at| code / n.pow(at as u32) % n).collect();
            let (mut probability, mut links) = (self.start[labels[0]], Vec::new());
            for (site, ((z, y, x), &axis)) in self.parents.indexed_iter().enumerate() {
                probability *= self.log_emissions[[z, y, x, labels[site]]].exp();
                if site > 0 {
                    let axis = usize::from(axis);
                    let link = [axis, labels[site - strides[axis]], labels[site]];
                    let cut = self.cuts[[z, y, x, axis]];
                    let (kept, fresh) =
                        ((1.0 - cut) * self.tables[link], cut * self.start[link[2]]);
                    probability *= kept + fresh;
                    links.push((link, kept / (kept + fresh)));
                }
            }
            for (site, (z, y, x)) in indices(shape).into_iter().enumerate() {
                posteriors[[z, y, x, labels[site]]] += probability;
            }
            links.into_iter().for_each(|(link, share)| pairs[link] += probability * share);
            total += probability;
            best = if probability > best.0 { (probability, labels) } else { best };
        }
        let (posteriors, pairs) = (posteriors / total, pairs / total);
        Exact { best, log_likelihood: total.ln(), posteriors, pairs }
    }

    fn ensemble(&self) -> TreeEnsemble {
        TreeEnsemble::new(self.tables.ln().view(), self.start.ln().view(), 1.0).unwrap()
    }
}

fn narrow(values: &Array4<f64>) -> Array4<f32> {
    values.mapv(|value| value as f32)
}

fn input<'a>(values: &'a Array4<f32>, cuts: Option<&'a Array4<f32>>) -> EnsembleInput<'a> {
    let sites = Sites::new(values.view()).unwrap();
    EnsembleInput {
        sites,
        cuts: cuts.map(|cuts| Sites::new(cuts.view()).unwrap()),
        window: sites.whole(),
    }
}

fn assert_close(found: ArrayView4<f32>, expected: &Array4<f64>, tolerance: f64) {
    let gap = (found.mapv(f64::from) - expected).abs().fold(0.0, |a: f64, &b| a.max(b));
    assert!(gap < tolerance && !found.sum().is_nan(), "off by {gap}");
}

const CASES: [(Shape, usize); 8] = [
    ([1, 1, 1], 3),
    ([1, 1, 6], 2),
    ([1, 5, 1], 4),
    ([1, 2, 3], 3),
    ([1, 3, 4], 2),
    ([2, 2, 3], 2),
    ([1, 2, 2], 5),
    ([1, 2, 2], 9),
];

#[test]
fn one_tree_is_exact() {
    for (seed, (shape, n)) in CASES.into_iter().enumerate() {
        let problem = Problem::new(shape, n, Random::new(seed as u64));
        let (exact, scores) = (problem.enumerate(), problem.log_emissions.view());
        let (tables, start) = (problem.tables.ln(), problem.start.ln());
        let tree = Tree::new(tables.view(), start.view(), problem.parents.view()).unwrap();
        for runtime in runtimes() {
            let (labels, log_prob) = tree.viterbi(&runtime, scores).unwrap();
            assert!(labels.iter().map(|&label| label as usize).eq(exact.best.1.iter().copied()));
            assert!((log_prob - exact.best.0.ln()).abs() < TOLERANCE);
            let (posteriors, log_likelihood) = tree.posteriors(&runtime, scores).unwrap();
            assert!((log_likelihood - exact.log_likelihood).abs() < TOLERANCE);
            assert_close(posteriors.view(), &exact.posteriors, TOLERANCE);
        }
    }
}

#[test]
fn an_ensemble_of_one_tree_is_exact_with_and_without_cuts() {
    for (seed, (shape, n)) in CASES.into_iter().chain(CASES).enumerate() {
        let random = Random::new(seed as u64);
        let mut problem = Problem::new(shape, n, random);
        let has_cuts = seed >= CASES.len();
        if has_cuts {
            problem.cuts = random_array(problem.cuts.dim(), random.branch(4), |x| x);
        }
        let (exact, ensemble) = (problem.enumerate(), problem.ensemble());
        let (values, cuts) = (narrow(&problem.log_emissions), narrow(&problem.cuts));
        let patches = [input(&values, has_cuts.then_some(&cuts)); 3];
        for runtime in runtimes() {
            let found =
                ensemble.e_step(&runtime, &Emissions::Given(n), &patches, 1, random, true).unwrap();
            assert_close(found.posteriors[2].view(), &exact.posteriors, TOLERANCE);
            assert!((found.statistics.log_likelihood / 3.0 - exact.log_likelihood).abs() < 1e-4);
            assert!((found.statistics.pairs / 3.0 - &exact.pairs).abs().sum() < 1e-4);
        }
    }
}

#[test]
fn every_corner_gives_the_same_answer_on_a_stationary_chain() {
    for (axis, shape) in [[5, 1, 1], [1, 5, 1], [1, 1, 5]].into_iter().enumerate() {
        let mut problem = Problem::new(shape, 3, Random::new(9));
        for _ in 0..200 {
            problem.start = problem.start.dot(&problem.tables.index_axis(Axis(0), axis));
        }
        let (exact, values) = (problem.enumerate(), narrow(&problem.log_emissions));
        // Each group of eight patches has its root at the next corner.
        let (runtime, patches) = (Runtime::default(), [input(&values, None); 64]);
        let found = problem
            .ensemble()
            .e_step(&runtime, &Emissions::Given(3), &patches, 1, Random::new(0), true)
            .unwrap();
        for posteriors in &found.posteriors {
            assert_close(posteriors.view(), &exact.posteriors, TOLERANCE);
        }
        assert!((found.statistics.pairs / 64.0 - &exact.pairs).abs().sum() < 1e-4);
    }
}

#[test]
fn an_ensemble_is_exact_with_every_kernel_for_the_number_of_states() {
    for n in (1..=14).chain([16, 17, 21]) {
        let (random, runtime) = (Random::new(n as u64), Runtime::default());
        let problem = Problem::new([1, 2, 2], n, random);
        let (exact, values) = (problem.enumerate(), narrow(&problem.log_emissions));
        let patches = [input(&values, None)];
        let found = problem
            .ensemble()
            .e_step(&runtime, &Emissions::Given(n), &patches, 1, random, true)
            .unwrap();
        assert_close(found.posteriors[0].view(), &exact.posteriors, TOLERANCE);
        assert!((found.statistics.pairs - &exact.pairs).abs().sum() < 1e-4);
    }
}

#[test]
fn the_short_cut_for_potts_tables_is_exact() {
    for n in [6, 11] {
        let random = Random::new(n as u64);
        let mut problem = Problem::new([1, 2, 2], n, random);
        problem.tables = Array3::from_shape_fn([3, n, n], |(axis, parent, state)| {
            let stay = 0.5 + 0.2 * axis as f64;
            (1.0 - stay) * problem.start[state] + if parent == state { stay } else { 0.0 }
        });
        problem.cuts = random_array(problem.cuts.dim(), random.branch(4), |x| x);
        let (exact, ensemble) = (problem.enumerate(), problem.ensemble());
        let (values, cuts) = (narrow(&problem.log_emissions), narrow(&problem.cuts));
        for runtime in runtimes() {
            let patches = [input(&values, Some(&cuts))];
            let found =
                ensemble.e_step(&runtime, &Emissions::Given(n), &patches, 1, random, true).unwrap();
            assert_close(found.posteriors[0].view(), &exact.posteriors, TOLERANCE);
            assert!((found.statistics.pairs - &exact.pairs).abs().sum() < 1e-4);
        }
    }
}

/// Under these tables a site's posterior is its evidence, whatever the trees and the tiles.
fn independent(n: usize) -> TreeEnsemble {
    TreeEnsemble::new(Array3::zeros([3, n, n]).view(), Array1::zeros(n).view(), 1.0).unwrap()
}

fn softmax(scores: Array4<f64>) -> Array4<f64> {
    let top = scores.fold_axis(Axis(3), f64::MIN, |&a, &b| a.max(b)).insert_axis(Axis(3));
    let odds = (scores - top).exp();
    &odds / &odds.sum_axis(Axis(3)).insert_axis(Axis(3))
}

#[test]
fn every_site_comes_back_in_its_place_from_any_tiles() {
    let cases = [([1, 3, 131], 1), ([1, 97, 70], 3), ([1, 50, 33], 9), ([45, 21, 35], 2)];
    for ((shape, n), margin) in cases.into_iter().flat_map(|c| [(c, None), (c, Some(3))]) {
        let scores = Problem::new(shape, n, Random::new(5)).log_emissions;
        let (values, expected) = (narrow(&scores), softmax(scores));
        let ensemble = margin.into_iter().fold(independent(n), TreeEnsemble::with_margin);
        for runtime in runtimes() {
            let (inputs, emissions) = ([input(&values, None)], Emissions::Given(n));
            let found = ensemble.predict(&runtime, &emissions, &inputs, 2, Random::new(0), true);
            let found = found.unwrap().remove(0);
            assert_close(found.probabilities.unwrap().view(), &expected, TOLERANCE);
            for (site, &label) in expected.rows().into_iter().zip(&found.labels) {
                assert!(site.iter().all(|&other| other < site[label as usize] + TOLERANCE));
            }
        }
    }
}

#[test]
fn grey_levels_get_their_evidence_whether_or_not_a_table_can_hold_it() {
    // The last means are too far apart for a table to see the boundary between the first two.
    for means in [&[-1.0, 2.0][..], &[0.0, 1.0, 2.5, 3.0], &[0.0, 3.0, 9000.0]] {
        let means = Array2::from_shape_fn([means.len(), 1], |(state, _)| means[state]);
        let mut values = narrow(&random_array([1, 40, 50, 1], Random::new(6), |x| 9.0 * x - 3.0));
        (values[[0, 3, 4, 0]], values[[0, 5, 6, 0]]) = (f32::NAN, -60.0);
        let expected = softmax(Array4::from_shape_fn([1, 40, 50, means.len()], |(_, y, x, k)| {
            let deviation = f64::from(values[[0, y, x, 0]]) - means[[k, 0]];
            if deviation.is_nan() { 0.0 } else { -0.5 * deviation * deviation }
        }));
        let mut parameters = GaussianParameters::around(means.view(), false);
        parameters.outlier_level = Some(-8.0);
        let emissions =
            Emissions::Gaussians(Gaussians::new(&Runtime::default(), parameters).unwrap());
        for runtime in runtimes() {
            let (ensemble, inputs) =
                (independent(means.len()).with_margin(3), [input(&values, None)]);
            let found = ensemble.predict(&runtime, &emissions, &inputs, 1, Random::new(0), true);
            // The heavy tails and the interpolation each move a probability by less than this.
            assert_close(found.unwrap()[0].probabilities.as_ref().unwrap().view(), &expected, 2e-4);
        }
    }
}

#[test]
fn several_trees_give_the_mean_of_their_posteriors() {
    let problem = Problem::new([2, 5, 7], 3, Random::new(4));
    let (ensemble, values) = (problem.ensemble(), narrow(&problem.log_emissions));
    let e_step = |patches, trees| {
        let (patches, emissions) = (vec![input(&values, None); patches], Emissions::Given(3));
        ensemble
            .e_step(&Runtime::default(), &emissions, &patches, trees, Random::new(0), true)
            .unwrap()
    };
    let each = e_step(24, 1).posteriors;
    let mean = (&each[0] + &each[8] + &each[16]) / 3.0;
    assert_close(e_step(1, 3).posteriors[0].view(), &mean.mapv(f64::from), TOLERANCE);
}

#[test]
fn tiles_agree_wherever_the_window_starts_on_their_grid() {
    let problem = Problem::new([1, 150, 200], 3, Random::new(1));
    let values = narrow(&problem.log_emissions);
    for ensemble in [problem.ensemble(), problem.ensemble().with_margin(3)] {
        let predict = |input| {
            let (runtime, emissions) = (Runtime::default(), Emissions::Given(3));
            let found = ensemble.predict(&runtime, &emissions, &[input], 4, Random::new(0), true);
            found.unwrap().remove(0).probabilities.unwrap()
        };
        let whole = input(&values, None);
        let window = markovmesh::Window { start: [0, 64, 128], shape: [1, 70, 72] };
        assert_eq!(
            predict(EnsembleInput { window, ..whole }),
            predict(whole).slice(s![.., 64..134, 128.., ..])
        );
    }
}

#[test]
fn a_margin_of_three_holds_all_that_a_crf_on_the_nearest_sites_reads() {
    let values = narrow(&Problem::new([1, 70, 80], 2, Random::new(7)).log_emissions);
    let mut weights = [0.0; 24];
    weights[..4].fill(0.9);
    weights[23] = 1.0;
    let ensemble = independent(2).with_crf(MeanFieldCrf::new(&weights, false).unwrap());
    let [whole, tiled] = [ensemble.clone(), ensemble.with_margin(3)].map(|ensemble| {
        let (runtime, inputs) = (Runtime::default(), [input(&values, None)]);
        let found =
            ensemble.predict(&runtime, &Emissions::Given(2), &inputs, 1, Random::new(0), true);
        // Beyond the image's edges, only tiles have sites.
        found.unwrap().remove(0).probabilities.unwrap().slice_move(s![.., 3..67, 3..77, ..])
    });
    assert_close(tiled.view(), &whole.mapv(f64::from), 1e-4);
}

fn widened(weights: &[f32]) -> Array1<f64> {
    weights.iter().map(|&weight| f64::from(weight)).collect()
}

/// What each of the CRF's weights multiplies, for one state at one site of a flat image.
fn crf_terms(
    probabilities: &Array4<f64>,
    cuts: Option<&Array4<f32>>,
    evidence: f64,
    [row, col, state]: [usize; 3],
) -> Array1<f64> {
    let mut offsets: Vec<(isize, isize)> =
        (-3..=3).flat_map(|y| (-3..=3).map(move |x| (y, x))).collect();
    offsets.retain(|&(y, x)| (y, x) > (0, 0) && y * y + x * x <= 10);
    offsets.sort_by_key(|(y, x)| y * y + x * x);
    let (_, rows, cols, _) = probabilities.dim();
    let near = |at: usize, step: isize, end: usize| at.saturating_add_signed(step).min(end - 1);
    let at = |y, x| probabilities[[0, near(row, y, rows), near(col, x, cols), state]];
    let mut terms = Array1::zeros(24);
    for (term, &(y, x)) in terms.iter_mut().zip(&offsets) {
        *term = at(y, x) + at(-y, -x);
    }
    // The cut between two neighbours is kept at the later one.
    for (y, x, axis) in [(-1, 0, 0), (1, 0, 0), (0, -1, 1), (0, 1, 1)] {
        let other = (near(row, y, rows), near(col, x, cols));
        if let Some(cuts) = cuts.filter(|_| other != (row, col)) {
            terms[22] += f64::from(cuts[[0, row.max(other.0), col.max(other.1), axis]]) * at(y, x);
        }
    }
    terms[23] = evidence;
    terms
}

/// The loss is convex, so weights at which its gradient vanishes are its one minimum.
#[test]
fn the_crfs_weights_minimise_the_loss_of_the_regression() {
    let (side, random) = (24, Random::new(0));
    let mut prior = Array1::zeros(24);
    [0, 1, 2, 3, 23].into_iter().for_each(|term| prior[term] = 1.0);
    let cuts = narrow(&random_array([1, side, side, 2], Random::new(4), |x| x * x));
    for (runtime, n) in runtimes().iter().flat_map(|runtime| [(runtime, 2), (runtime, 5)]) {
        let truth =
            Array4::from_shape_fn([1, side, side, 1], |(_, y, x, _)| ((y / 3 + x / 5) % n) as f32);
        let mut problem = Problem::new([1, side, side], n, Random::new(1));
        for ((_, y, x, state), score) in problem.log_emissions.indexed_iter_mut() {
            *score += 1.5 * f64::from(truth[[0, y, x, 0]] == state as f32);
        }
        let (values, ensemble) = (narrow(&problem.log_emissions), problem.ensemble());
        let (emissions, inputs) = (Emissions::Given(n), [input(&values, Some(&cuts))]);
        let found = ensemble.e_step(runtime, &emissions, &inputs, 2, random, true).unwrap();
        let beliefs = found.posteriors[0].mapv(f64::from);

        // At each site away from the border: the terms of the true state's two closest rivals,
        // less its own, unless it leads them by 7 nats under the prior.
        let mut examples = Vec::new();
        for (row, col) in (2..side - 2).flat_map(|row| (2..side - 2).map(move |col| (row, col))) {
            let terms = |k| {
                crf_terms(
                    &beliefs,
                    Some(&cuts),
                    problem.log_emissions[[0, row, col, k]],
                    [row, col, k],
                )
            };
            let target = truth[[0, row, col, 0]] as usize;
            let mut rivals: Vec<_> =
                (0..n).filter(|&k| k != target).map(|k| terms(k) - terms(target)).collect();
            rivals.sort_by(|a, b| b.dot(&prior).total_cmp(&a.dot(&prior)));
            rivals.truncate(2);
            examples.extend((rivals[0].dot(&prior) > -7.0).then_some(rivals));
        }
        let steepness = |weights: &Array1<f64>| {
            let mut gradient = 2.0 * (weights - &prior);
            for rivals in &examples {
                let total = 1.0 + rivals.iter().map(|it| it.dot(weights).exp()).sum::<f64>();
                rivals.iter().for_each(|it| gradient.scaled_add(it.dot(weights).exp() / total, it));
            }
            gradient.dot(&gradient).sqrt()
        };
        let targets = [Sites::new(truth.view()).unwrap()];
        let crf = ensemble.fit_crf(runtime, &emissions, &inputs, &targets, 2, random).unwrap();
        let (before, after) = (steepness(&prior), steepness(&widened(crf.weights())));
        assert!(after < 1e-3 * before, "{n} states: from {before} to {after}");
    }
}

#[test]
fn the_crf_agrees_with_plain_loops() {
    [2, 3, 4, 5, 7, 9, 15].into_iter().for_each(check_the_crf);
}

fn check_the_crf(n: usize) {
    let shape @ [_, rows, cols] = [1, 11, 13];
    let problem = Problem::new(shape, n, Random::new(2));
    let values = narrow(&problem.log_emissions);
    let mut weights: Vec<f32> = (0..24).map(|at| Random::new(3).uniform(at) as f32 - 0.4).collect();
    (weights[2], weights[23]) = (0.0, 0.8);
    let cuts = narrow(&random_array([1, rows, cols, 2], Random::new(4), |x| x));
    let cases = [None, Some(&cuts)].map(|cuts| runtimes().into_iter().map(move |r| (r, cuts)));
    for (runtime, cuts) in cases.into_iter().flatten() {
        let predict = |ensemble: TreeEnsemble| {
            let found = ensemble.predict(
                &runtime,
                &Emissions::Given(n),
                &[input(&values, cuts)],
                2,
                Random::new(0),
                true,
            );
            found.unwrap().remove(0).probabilities.unwrap()
        };
        let mut probabilities = predict(problem.ensemble()).mapv(f64::from);
        let tops = probabilities.fold_axis(Axis(3), 0.0, |&a: &f64, &b| a.max(b));
        for _ in 0..3 {
            let odds = Array4::from_shape_fn(probabilities.dim(), |(_, row, col, k)| {
                let evidence = problem.log_emissions[[0, row, col, k]];
                crf_terms(&probabilities, cuts, evidence, [row, col, k])
                    .dot(&widened(&weights))
                    .exp()
            });
            let updated = &odds / &odds.sum_axis(Axis(3)).insert_axis(Axis(3));
            for (at @ (_, row, col, _), probability) in probabilities.indexed_iter_mut() {
                // Sites of which the trees are sure keep their probabilities.
                *probability = if tops[[0, row, col]] < 0.995 { updated[at] } else { *probability };
            }
        }
        let found =
            predict(problem.ensemble().with_crf(MeanFieldCrf::new(&weights, false).unwrap()));
        assert_close(found.view(), &probabilities, 1e-4);
    }
}

#[test]
fn a_fitted_crf_improves_on_the_trees_in_scenes_that_it_has_not_seen() {
    let (runtime, emissions) = (Runtime::default(), Emissions::Given(2));
    let truth = Array4::from_shape_fn([1, 64, 64, 1], |(_, y, x, _)| ((y / 9 + x / 13) % 2) as f32);
    let scores = |seed| {
        let noise = random_array([1, 64, 64, 2], Random::new(seed), |x| 4.0 * x);
        Array4::from_shape_fn(noise.dim(), |at @ (_, y, x, state)| {
            noise[at] as f32 + 1.5 * f32::from(truth[[0, y, x, 0]] == state as f32)
        })
    };
    let tables = Array3::from_shape_fn([3, 2, 2], |(_, a, b)| if a == b { 0.9f64 } else { 0.1 });
    let ensemble =
        TreeEnsemble::new(tables.ln().view(), Array1::from_elem(2, 0.5).ln().view(), 1.0).unwrap();
    let (seen, unseen) = (scores(0), scores(1));
    let targets = [Sites::new(truth.view()).unwrap()];
    let crf = ensemble
        .fit_crf(&runtime, &emissions, &[input(&seen, None)], &targets, 4, Random::new(0))
        .unwrap();
    let errors = |ensemble: TreeEnsemble| {
        let found = ensemble.predict(
            &runtime,
            &emissions,
            &[input(&unseen, None)],
            4,
            Random::new(0),
            false,
        );
        let labels = found.unwrap().remove(0).labels;
        labels.iter().zip(&truth).filter(|&(&label, &state)| f32::from(label) != state).count()
    };
    let (with, without) = (errors(ensemble.clone().with_crf(crf)), errors(ensemble));
    assert!(5 * with < 4 * without, "{with} errors, against {without}");
}

#[test]
fn parents_are_a_fair_choice() {
    let parents = random_parents([40, 40, 40], Random::new(0)).unwrap();
    let inner = parents.slice(s![1.., 1.., 1..]);
    for axis in 0..3 {
        let share =
            inner.iter().filter(|&&parent| parent == axis).count() as f64 / inner.len() as f64;
        assert!((share - 1.0 / 3.0).abs() < 0.01);
    }
    assert!(parents.slice(s![0, 0, ..]).iter().all(|&parent| parent == 2));
    assert!(parents.slice(s![0, 1.., 0]).iter().all(|&parent| parent == 1));
}
