//! Counter-based random numbers, which are the same in every version and on every thread.
//!
//! Part of the model format: a saved seed stands for the trees that it draws.

/// A SplitMix64 stream (Steele, Lea and Flood, 2014) that can be read at any position.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Random(u64);

impl Random {
    /// The stream of `seed`.
    pub fn new(seed: u64) -> Self {
        Self(Self(seed).bits(0))
    }

    /// An independent stream for each `index`.
    pub fn branch(self, index: usize) -> Self {
        Self(self.bits(index))
    }

    /// The 64 bits at position `index`.
    #[inline]
    pub fn bits(self, index: usize) -> u64 {
        let mut x = self.0.wrapping_add((index as u64 + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15));
        x = (x ^ (x >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        x = (x ^ (x >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        x ^ (x >> 31)
    }

    /// The number in `[0, 1)` at position `index`.
    #[inline]
    pub fn uniform(self, index: usize) -> f64 {
        (self.bits(index) >> 11) as f64 / (1u64 << 53) as f64
    }

    /// Picks a place in `weights` in proportion to them, or the first if all are zero.
    pub(crate) fn choose(self, index: usize, weights: impl Iterator<Item = f64> + Clone) -> usize {
        let mut remaining = self.uniform(index) * weights.clone().sum::<f64>();
        let mut chosen = 0;
        for (place, weight) in weights.enumerate().filter(|&(_, weight)| weight > 0.0) {
            chosen = place;
            remaining -= weight;
            if remaining < 0.0 {
                break;
            }
        }
        chosen
    }
}
