//! The mesh decoder in plain loops, as the paper gives it, with paths counted in whole numbers.

use markovmesh::kernels::mesh::Transitions;
use markovmesh::ndarray::{Array2, Array3, s};
use num_bigint::BigUint;
use num_traits::{ToPrimitive, Zero};

/// A neighbour's state, and the row and column at which its region began.
#[derive(Clone, Copy)]
pub struct Parent {
    pub state: usize,
    pub origin: (usize, usize),
}

/// `[left, up, state]`, where a neighbour outside the image is one more state.
pub struct Table(pub Array3<f64>);

impl Table {
    pub fn transitions(&self) -> Transitions {
        let (table, n) = (&self.0, self.0.dim().2);
        let (row, col) = (table.slice(s![..n, n, ..]), table.slice(s![n, ..n, ..]));
        Transitions::new(table.slice(s![..n, ..n, ..]), table.slice(s![n, n, ..]), row, col)
            .unwrap()
    }
}

pub trait Model {
    fn log_transition(&self, at: (usize, usize), left: Parent, up: Parent, state: usize) -> f64;
}

impl Model for Table {
    fn log_transition(&self, _: (usize, usize), left: Parent, up: Parent, state: usize) -> f64 {
        self.0[[left.state, up.state, state]]
    }
}

fn origin(at: (usize, usize), left: Parent, up: Parent, state: usize) -> (usize, usize) {
    let same = [left, up].into_iter().filter(|parent| parent.state == state);
    same.fold(at, |(row, col), parent| (row.min(parent.origin.0), col.min(parent.origin.1)))
}

fn first_best<T: PartialOrd>(values: &[T]) -> usize {
    (0..values.len()).fold(0, |best, k| if values[k] > values[best] { k } else { best })
}

#[derive(Clone, Default)]
struct Site {
    scores: Vec<f64>,
    origins: Vec<(usize, usize)>,
    parents: Vec<(usize, usize)>,
}

/// A neighbour's states with their scores, and the place of the first best among them.
fn candidates(site: Option<&Site>, states: usize) -> (Vec<(Parent, f64)>, usize) {
    let Some(site) = site else {
        return (vec![(Parent { state: states, origin: (0, 0) }, 0.0)], 0);
    };
    let each = |state| (Parent { state, origin: site.origins[state] }, site.scores[state]);
    ((0..states).map(each).collect(), first_best(&site.scores))
}

/// Ties go to the pair of the neighbours' best states, and then to the lowest pair.
fn forward(model: &impl Model, emissions: &Array3<f64>) -> Option<Array2<Site>> {
    let (rows, cols, states) = emissions.dim();
    let mut sites = Array2::<Site>::default((rows, cols));
    for at @ (row, col) in markovmesh::ndarray::indices((rows, cols)) {
        let (lefts, i) = candidates(sites.get((row, col.wrapping_sub(1))), states);
        let (ups, j) = candidates(sites.get((row.wrapping_sub(1), col)), states);
        let mut site = Site::default();
        for state in 0..states {
            let sum = |left: (Parent, f64), up: (Parent, f64)| {
                (left.1 + up.1 + model.log_transition(at, left.0, up.0, state), left.0, up.0)
            };
            let mut best = sum(lefts[i], ups[j]);
            for &left in &lefts {
                for &up in &ups {
                    let rival = sum(left, up);
                    best = if rival.0 > best.0 { rival } else { best };
                }
            }
            site.scores.push(best.0 + emissions[[row, col, state]]);
            site.origins.push(origin(at, best.1, best.2, state));
            site.parents.push((best.1.state, best.2.state));
        }
        let top = Some(site.scores[first_best(&site.scores)]).filter(|top| top.is_finite())?;
        site.scores.iter_mut().for_each(|score| *score -= top);
        sites[at] = site;
    }
    Some(sites)
}

/// The labels and their ambiguity, or nothing if some site has no possible state.
pub fn decode(model: &impl Model, emissions: &Array3<f64>) -> Option<(Array2<usize>, Array2<f64>)> {
    let (rows, cols, states) = emissions.dim();
    let sites = forward(model, emissions)?;
    let (mut labels, mut ambiguity) = (Array2::zeros((rows, cols)), Array2::zeros((rows, cols)));
    let mut paths = vec![vec![BigUint::zero(); states]; cols];
    paths[cols - 1][first_best(&sites[(rows - 1, cols - 1)].scores)] = 1u8.into();
    for row in (0..rows).rev() {
        for col in (0..cols).rev() {
            let here = std::mem::replace(&mut paths[col], vec![BigUint::zero(); states]);
            labels[(row, col)] = first_best(&here);
            let total: BigUint = here.iter().sum();
            let excess = total.bits().saturating_sub(100);
            let rounded = |count: &BigUint| (count >> excess).to_f64().unwrap();
            for (state, count) in here.iter().enumerate().filter(|(_, count)| !count.is_zero()) {
                let share = rounded(count) / rounded(&total);
                ambiguity[(row, col)] -= share * share.max(1e-300).ln();
                let (left, up) = sites[(row, col)].parents[state];
                if col > 0 {
                    paths[col - 1][left] += count;
                }
                if row > 0 {
                    paths[col][up] += count;
                }
            }
        }
    }
    Some((labels, ambiguity))
}

/// Eq. 5: the joint log-probability of the labels and the sites.
pub fn log_prob(model: &impl Model, emissions: &Array3<f64>, labels: &Array2<usize>) -> f64 {
    let outside = Parent { state: emissions.dim().2, origin: (0, 0) };
    let (mut sites, mut total) = (Array2::from_elem(labels.dim(), outside), 0.0);
    for (at @ (row, col), &state) in labels.indexed_iter() {
        let left = *sites.get((row, col.wrapping_sub(1))).unwrap_or(&outside);
        let up = *sites.get((row.wrapping_sub(1), col)).unwrap_or(&outside);
        total += emissions[[row, col, state]] + model.log_transition(at, left, up, state);
        sites[at] = Parent { state, origin: origin(at, left, up, state) };
    }
    total
}
