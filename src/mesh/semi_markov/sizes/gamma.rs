//! The Gamma distribution's tail, in logs, because it underflows long before an image ends.

/// The series and the continued fraction stop at this relative change.
const PRECISION: f64 = 1e-15;
/// Near the mean, both need a few times the root of the shape in terms.
const MAX_TERMS: u32 = 1 << 20;

/// DeMenthon et al. (2000), eq. 13.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Gamma {
    /// The paper's `p`.
    pub shape: f64,
    /// The paper's `alpha`.
    pub rate: f64,
}

impl Gamma {
    /// Fits, by moments, the lengths that round up to sizes of this mean and variance. The paper
    /// prints the shape upside down, and leaves the rounding out.
    pub fn of_whole_sizes(mean: f64, variance: f64) -> Self {
        let (mean, variance) = (mean - 0.5, variance.max(1.0 / 12.0));
        Self { shape: mean * mean / variance, rate: mean / variance }
    }

    /// `ln Q(shape, rate * length)`: the log of the probability to exceed `length`.
    pub fn log_survival(self, length: f64) -> f64 {
        let (p, x) = (self.shape, self.rate * length);
        let log_front = p * x.ln() - x - libm::lgamma(p);
        if x < p + 1.0 {
            let below = if log_front < -750.0 { 0.0 } else { log_front.exp() * series(p, x) };
            (-below.min(1.0 - f64::EPSILON)).ln_1p()
        } else {
            log_front - continued_fraction(p, x).ln()
        }
    }
}

/// The sum over `n` of `x^n / (p (p + 1) ... (p + n))`.
fn series(p: f64, x: f64) -> f64 {
    let (mut term, mut sum) = (1.0 / p, 1.0 / p);
    for n in 1..MAX_TERMS {
        term *= x / (p + f64::from(n));
        sum += term;
        if term < sum * PRECISION {
            break;
        }
    }
    sum
}

/// Legendre's `x + 1 - p + 1 (p - 1) / (x + 3 - p + 2 (p - 2) / ...)`, by Lentz's method.
fn continued_fraction(p: f64, x: f64) -> f64 {
    let mut value = x + 1.0 - p;
    let (mut numerators, mut denominators) = (value, 0.0);
    for n in (1..MAX_TERMS).map(f64::from) {
        let (a, b) = (n * (p - n), x + 2.0 * n + 1.0 - p);
        (numerators, denominators) = (b + a / numerators, 1.0 / (b + a * denominators));
        value *= numerators * denominators;
        if (numerators * denominators - 1.0).abs() < PRECISION {
            break;
        }
    }
    value
}
