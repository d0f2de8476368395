//! The crate's one error type.

/// What can go wrong in a kernel.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Error {
    /// An array does not have the shape that the other arguments imply.
    #[error("{name} has shape {found:?}, but {expected:?} is needed")]
    Shape {
        /// The argument.
        name: &'static str,
        /// Its shape.
        found: Vec<usize>,
        /// The shape that would fit.
        expected: Vec<usize>,
    },
    /// A number is outside the range in which it has a meaning.
    #[error("{name} is {value}, but must be {allowed}")]
    Value {
        /// The argument.
        name: &'static str,
        /// The offending number.
        value: f64,
        /// What it may be.
        allowed: &'static str,
    },
    /// Hard zeros in the scores and transitions leave a site with no state.
    #[error("no state is possible at site {0:?}: its scores and transitions rule them all out")]
    ImpossibleSite(Vec<usize>),
    /// An array as large as the image could not be allocated.
    #[error("cannot allocate {0} bytes")]
    OutOfMemory(usize),
    /// [`crate::Runtime::stop`] was called.
    #[error("stopped on request")]
    Stopped,
}

/// A result with this crate's [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

pub(crate) fn check_shape(name: &'static str, found: &[usize], expected: &[usize]) -> Result<()> {
    if found == expected {
        return Ok(());
    }
    Err(Error::Shape { name, found: found.to_vec(), expected: expected.to_vec() })
}

pub(crate) fn check_values(
    name: &'static str,
    values: impl IntoIterator<Item = f64>,
    allowed: &'static str,
    is_allowed: impl Fn(f64) -> bool,
) -> Result<()> {
    match values.into_iter().find(|&value| !is_allowed(value)) {
        Some(value) => Err(Error::Value { name, value, allowed }),
        None => Ok(()),
    }
}

pub(crate) fn check_finite(
    name: &'static str,
    values: impl IntoIterator<Item = f64>,
) -> Result<()> {
    check_values(name, values, "finite", f64::is_finite)
}

pub(crate) fn check_logs(name: &'static str, values: impl IntoIterator<Item = f64>) -> Result<()> {
    check_values(name, values, "a logarithm: finite, or minus infinity", |x| x < f64::INFINITY)
}

pub(crate) fn check_positive(name: &'static str, count: usize) -> Result<()> {
    check_values(name, [count as f64], "at least 1", |count| count >= 1.0)
}
