//! Agglomerative clustering of adjacent sites into a few regions, as a start for training.
//!
//! The cost of a merge is Ward's (the squared error that it adds), times the squared mean strength
//! of the edge between the two regions, times a factor that is small when they share much boundary.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use crate::base::error::{check_positive, check_shape, check_values};
use crate::base::grid::{shaped, strides, volume};
use crate::{Label, Labels, MISSING, Result, Runtime, Sites};

/// Keeps merges balanced where sites are equal, or one region would take them one at a time.
const TIE: f32 = 1e-6;

#[derive(Debug, Clone, Copy, Default)]
struct Border {
    length: f32,
    /// The sum of the strengths along it.
    strength: f32,
}

struct Region {
    size: f32,
    mean: Vec<f32>,
    borders: BTreeMap<usize, Border>,
    /// The region that it became part of, or itself.
    owner: usize,
}

struct Merger {
    regions: Vec<Region>,
    /// Costs as bits, which order as positive floats do; the two regions; and their joint size,
    /// which shows whether either has changed since.
    queue: BinaryHeap<Reverse<(u32, usize, usize, u32)>>,
    balance: f32,
}

impl Merger {
    fn joint_size(&self, a: usize, b: usize) -> u32 {
        (self.regions[a].size + self.regions[b].size) as u32
    }

    fn offer(&mut self, a: usize, b: usize, border: Border) {
        let (first, second) = (&self.regions[a], &self.regions[b]);
        let gap: f32 = first.mean.iter().zip(&second.mean).map(|(x, y)| (x - y) * (x - y)).sum();
        let size = first.size * second.size / (first.size + second.size);
        let strength = border.strength / border.length;
        let contact = (size.sqrt() / border.length).sqrt();
        let cost = size.powf(self.balance) * (gap + TIE) * strength * strength * contact;
        self.queue.push(Reverse((cost.to_bits(), a.min(b), a.max(b), self.joint_size(a, b))));
    }

    fn connect(&mut self, a: usize, b: usize, more: Border) -> Border {
        let border = self.regions[a].borders.entry(b).or_default();
        border.length += more.length;
        border.strength += more.strength;
        let border = *border;
        self.regions[b].borders.insert(a, border);
        border
    }

    /// Makes `b` part of `a`.
    fn merge(&mut self, a: usize, b: usize) {
        let (size, mean) = (self.regions[b].size, std::mem::take(&mut self.regions[b].mean));
        let kept = &mut self.regions[a];
        kept.size += size;
        let share = size / kept.size;
        kept.mean.iter_mut().zip(mean).for_each(|(own, other)| *own += share * (other - *own));
        self.regions[b].owner = a;
        for (other, border) in std::mem::take(&mut self.regions[b].borders) {
            self.regions[other].borders.remove(&b);
            if other != a {
                self.connect(a, other, border);
            }
        }
        for (other, border) in self.regions[a].borders.clone() {
            self.offer(a, other, border);
        }
    }
}

/// Merges the sites that have every channel into `count` regions, numbered in raster order.
///
/// `strengths` has, for each of the last two or three axes, the strength of the edge between a site
/// and its predecessor; 1 is ordinary, and stands in for NaN. A site with no predecessor is tied to
/// the site before it in raster order, so that islands need not each be a region. `balance` is the
/// power of the size in the cost: 1 is Ward's, and more favours regions of equal size.
pub fn merge_regions(
    runtime: &Runtime,
    sites: Sites,
    strengths: Sites,
    count: usize,
    balance: f32,
) -> Result<Labels> {
    check_positive("the number of regions", count)?;
    check_values("the number of regions", [count as f64], "up to 4096", |n| n <= 4096.0)?;
    check_values("the number of sites", [volume(sites.shape) as f64], "up to 2^24", |n| {
        n <= f64::from(1 << 24)
    })?;
    check_shape("the strengths", &strengths.shape, &sites.shape)?;
    let (shape, axes) = (sites.shape, strengths.channels);
    check_values("the strengths' last axis", [axes as f64], "2 or 3", |n| n == 2.0 || n == 3.0)?;

    let mut merger = Merger { regions: Vec::new(), queue: BinaryHeap::new(), balance };
    let mut numbers = vec![None; volume(shape)];
    for (site, values) in sites.values.chunks_exact(sites.channels).enumerate() {
        if values.iter().any(|value| value.is_nan()) {
            continue;
        }
        let owner = merger.regions.len();
        numbers[site] = Some(owner);
        let borders = BTreeMap::new();
        merger.regions.push(Region { size: 1.0, mean: values.to_vec(), borders, owner });
        let mut links: Vec<_> = (3 - axes..3)
            .zip(&strengths.values[site * axes..])
            .filter(|&(axis, _)| !(site / strides(shape)[axis]).is_multiple_of(shape[axis]))
            .filter_map(|(axis, &strength)| Some((numbers[site - strides(shape)[axis]]?, strength)))
            .collect();
        if links.is_empty() && owner > 0 {
            links.push((owner - 1, 1.0));
        }
        for (other, strength) in links {
            let strength = if strength.is_nan() { 1.0 } else { strength };
            let border = merger.connect(owner, other, Border { length: 1.0, strength });
            merger.offer(owner, other, border);
        }
    }

    let mut left = merger.regions.len();
    while left > count {
        let Some(Reverse((_, a, b, size))) = merger.queue.pop() else { break };
        let are_whole = merger.regions[a].owner == a && merger.regions[b].owner == b;
        if are_whole && merger.joint_size(a, b) == size {
            runtime.check()?;
            merger.merge(a, b);
            left -= 1;
        }
    }

    // An owner comes before the regions that it took, so its label is known by then.
    let (mut labels, mut next) = (Vec::<Label>::new(), 0);
    for (number, region) in merger.regions.iter().enumerate() {
        labels.push(if region.owner == number { next } else { labels[region.owner] });
        next += Label::from(region.owner == number);
    }
    Ok(shaped(shape, numbers.iter().map(|at| at.map_or(MISSING, |at| labels[at])).collect()))
}
