//! The dependency-tree HMM of Jiten and Merialdo: each site's state depends on one neighbour,
//! chosen at random, which makes inference exact.
//!
//! [`Tree`] solves one tree in logarithms, so it copes with hard zeros. [`Forest`] averages many
//! trees in scaled probabilities, eight windows at a time. Flat images and volumes share all code.

mod context;
mod exact;
mod forest;
mod group;
mod log_matrix;
mod parents;
mod passes;
mod rehearsal;
mod sweep;
mod wavefront;

pub use context::Context;
pub use exact::{Tree, TreeDecoding};
pub use forest::Forest;
pub use parents::random_parents;
pub use passes::{Expectation, Prediction, Scene};

use ndarray::{ArrayView1, ArrayView3};

use crate::Result;
use crate::error::{check_logs, check_shape, check_values};

/// Checks `log_transitions[axis, parent, state]` and `log_start[state]`; gives the state count.
fn check_tables(log_transitions: ArrayView3<f64>, log_start: ArrayView1<f64>) -> Result<usize> {
    let n = log_start.len();
    check_values("the number of states", [n as f64], "from 1 to 4096", |n| {
        (1.0..=4096.0).contains(&n)
    })?;
    check_shape("log_transitions", log_transitions.shape(), &[3, n, n])?;
    check_logs("a log-transition", log_transitions.iter().copied())?;
    check_logs("a value of log_start", log_start.iter().copied())?;
    Ok(n)
}
