//! Sum-product belief propagation on one tree, for eight windows at once.
//!
//! Each lane of a vector is its own window and all lanes share the tree, so a message is a plain
//! matrix product with no shuffles. Probabilities are rescaled at every site, which is cheaper
//! than logarithms and safe because no transition is near zero.
//!
//! A window does not fit in the faster caches, so each site keeps only one array: its message on
//! the way to the root, and its posterior on the way back. The likelihood of its subtree is the
//! product of its evidence and its children's messages, and is formed again when it is needed.

use std::f64::consts::LN_2;

use fearless_simd::{f32x8, i32x8, prelude::*};
use fearless_simd_macros::simd;

use super::TreeEnsemble;
use super::tables::{dot, part};
use crate::Result;
use crate::base::runtime::resize;
use crate::base::simd::{LANES, Lanes, ln, splat};
use crate::tree::parents::Link;
use crate::tree::transitions::Cuts;

/// What a training sweep adds up.
pub(super) struct SweepSums<'a> {
    /// `[site]`: 1 where there is an observation.
    pub present: &'a [Lanes],
    /// `[table, state, parent]`, still to be multiplied by the tables.
    pub pairs: &'a mut [Lanes],
    pub log_likelihood: f64,
}

/// One tree over eight windows.
pub(super) struct Sweep<'a, 'b> {
    pub ensemble: &'a TreeEnsemble,
    /// The root first, and parents before their children.
    pub links: &'a [Link],
    pub is_volume: bool,
    /// `[site, state]`
    pub evidence: &'a [Lanes],
    pub cuts: Option<Cuts<'a>>,
    pub sums: Option<&'a mut SweepSums<'b>>,
    /// `[site, state]`: a running mean of posteriors, and the share that this tree has in it.
    pub mean: Option<(&'a mut [Lanes], f32)>,
}

impl Sweep<'_, '_> {
    /// Leaves the posteriors `[site, state]` in `beliefs`.
    pub fn run<S: Simd>(self, simd: S, beliefs: &mut Vec<Lanes>) -> Result<()> {
        let (len, n) = (self.evidence.len(), self.ensemble.states);
        // One site past the end stands for an absent child.
        resize(beliefs, Lanes::ZERO, len + n)?;
        beliefs[len..].fill(Lanes([1.0; LANES]));
        // A known number of states keeps a site in registers.
        match n {
            2 => self.sized::<S, 2>(simd, beliefs),
            3 => self.sized::<S, 3>(simd, beliefs),
            4 => self.sized::<S, 4>(simd, beliefs),
            5 => self.sized::<S, 5>(simd, beliefs),
            6 => self.sized::<S, 6>(simd, beliefs),
            7 => self.sized::<S, 7>(simd, beliefs),
            8 => self.sized::<S, 8>(simd, beliefs),
            9 => self.sized::<S, 9>(simd, beliefs),
            10 => self.sized::<S, 10>(simd, beliefs),
            _ => self.sized::<S, 0>(simd, beliefs),
        }
        beliefs.truncate(len);
        Ok(())
    }

    /// `N` is the number of states, or 0 if that is only known at run time.
    #[simd]
    fn sized<S: Simd, const N: usize>(mut self, simd: S, beliefs: &mut [Lanes]) {
        let n = if N == 0 { self.ensemble.states } else { N };
        let (mut fixed, mut any) = ([[Lanes::ZERO; N]; 2], vec![Lanes::ZERO; 2 * (n - N)]);
        let (own, ratios) =
            if N == 0 { &mut any } else { fixed.as_flattened_mut() }.split_at_mut(n);
        let (root, links) = self.links.split_first().expect("a window has a site");
        self.inward::<S, N>(simd, links, beliefs, own);

        let start = &self.ensemble.start[..n];
        self.subtree(simd, root, beliefs, own);
        let total = dot(simd, start, own);
        if let Some(sums) = &mut self.sums {
            sums.log_likelihood += f64::from(ln(simd, total).reduce_sum());
        }
        for state in 0..n {
            beliefs[root.site as usize * n + state]
                .store(own[state].load(simd) * start[state] / total);
        }
        self.average(simd, root.site, &beliefs[part(root.site, n)]);
        self.outward::<S, N>(simd, links, beliefs, own, ratios);
    }

    /// Writes the likelihood of a site's subtree under each state, and returns their sum.
    #[inline(always)]
    fn subtree<S: Simd>(
        &self,
        simd: S,
        link: &Link,
        beliefs: &[Lanes],
        own: &mut [Lanes],
    ) -> f32x8<S> {
        let n = own.len();
        let evidence = &self.evidence[part(link.site, n)];
        let message = |axis: usize| &beliefs[part(link.children[axis], n)];
        let (below, beside) = (message(1), message(2));
        let mut total = splat(simd, 0.0);
        if self.is_volume {
            let deeper = message(0);
            for state in 0..n {
                let product = evidence[state].load(simd) * below[state].load(simd);
                own[state].store(product * deeper[state].load(simd) * beside[state].load(simd));
                total += own[state].load(simd);
            }
        } else {
            for state in 0..n {
                let product = evidence[state].load(simd) * below[state].load(simd);
                own[state].store(product * beside[state].load(simd));
                total += own[state].load(simd);
            }
        }
        total
    }

    /// From the leaves to the root: each site's message to its parent.
    #[inline(always)]
    fn inward<S: Simd, const N: usize>(
        &mut self,
        simd: S,
        links: &[Link],
        beliefs: &mut [Lanes],
        own: &mut [Lanes],
    ) {
        let n = own.len();
        let (tables, start) = (self.ensemble.tables.view(), &self.ensemble.start[..n]);
        for links in links.rchunks(64) {
            // The product of the totals, with its exponent apart so that it cannot underflow.
            let (mut scale, mut exponent) = (splat(simd, 1.0), i32x8::splat(simd, 0));
            for link in links.iter().rev() {
                let total = self.subtree(simd, link, beliefs, own);
                let (mut kept, mut fresh) = (splat(simd, 1.0) / total, splat(simd, 0.0));
                if let Some(cuts) = &self.cuts {
                    let cut = cuts.of(simd, link) * kept;
                    (kept, fresh) = (kept - cut, cut * dot(simd, start, own));
                }
                let message = &mut beliefs[part(link.site, n)];
                tables.for_parents::<S, N>(
                    simd,
                    link.table,
                    own,
                    #[inline(always)]
                    |parent, sum| message[parent].store(sum.mul_add(kept, fresh)),
                );
                if self.sums.is_some() {
                    let bits: i32x8<S> = (scale * total).bitcast();
                    let shift = (bits >> 23) - 127;
                    (scale, exponent) = ((bits - (shift << 23)).bitcast(), exponent + shift);
                }
            }
            if let Some(sums) = &mut self.sums {
                let powers = f64::from(exponent.to_float::<f32x8<S>>().reduce_sum());
                sums.log_likelihood += f64::from(ln(simd, scale).reduce_sum()) + powers * LN_2;
            }
        }
    }

    /// From the root to the leaves: each site's posterior, in place of its message.
    #[inline(always)]
    fn outward<S: Simd, const N: usize>(
        &mut self,
        simd: S,
        links: &[Link],
        beliefs: &mut [Lanes],
        own: &mut [Lanes],
        ratios: &mut [Lanes],
    ) {
        let n = own.len();
        let (ratios, start) = (&mut ratios[..n], &self.ensemble.start[..n]);
        let tables = self.ensemble.tables.view();
        for link in links {
            let mut kept = splat(simd, 1.0) / self.subtree(simd, link, beliefs, own);
            // What the parent believes without this subtree.
            let (belief, message) = (&beliefs[part(link.parent, n)], &beliefs[part(link.site, n)]);
            let (mut all, mut fresh) = (splat(simd, 0.0), splat(simd, 0.0));
            for state in 0..n {
                ratios[state].store(belief[state].load(simd) / message[state].load(simd));
                all += ratios[state].load(simd);
            }
            if let Some(cuts) = &self.cuts {
                let cut = cuts.of(simd, link) * kept;
                (kept, fresh) = (kept - cut, all * cut);
            }
            if let Some(sums) = &mut self.sums {
                let (site, parent) = (link.site as usize, link.parent as usize);
                let both = sums.present[site].load(simd) * sums.present[parent].load(simd);
                let pairs = &mut sums.pairs[part(link.table, n * n)];
                for state in 0..n {
                    let own = own[state].load(simd) * (both * kept);
                    for (pair, ratio) in pairs[state * n..][..n].iter_mut().zip(ratios.iter()) {
                        pair.store(ratio.load(simd).mul_add(own, pair.load(simd)));
                    }
                }
            }
            let posterior = &mut beliefs[part(link.site, n)];
            tables.for_states::<S, N>(
                simd,
                link.table,
                (ratios, all),
                #[inline(always)]
                |state, sum| {
                    let prior = sum.mul_add(kept, fresh * start[state]);
                    posterior[state].store(own[state].load(simd) * prior);
                },
            );
            self.average(simd, link.site, posterior);
        }
    }

    #[inline(always)]
    fn average<S: Simd>(&mut self, simd: S, site: u32, posterior: &[Lanes]) {
        if let Some((mean, share)) = &mut self.mean {
            for (mean, probability) in mean[part(site, posterior.len())].iter_mut().zip(posterior) {
                mean.store(
                    (probability.load(simd) - mean.load(simd)).mul_add(*share, mean.load(simd)),
                );
            }
        }
    }
}
