//! Follows regions through a raster scan.

use crate::base::runtime::filled;
use crate::{Label, MISSING, Result};

/// A site's state, and the box from its region's top-left corner to it, in sites.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Extent {
    pub state: Label,
    pub height: u32,
    pub width: u32,
}

impl Extent {
    pub const OUTSIDE: Self = Self { state: MISSING, height: 1, width: 1 };
}

/// The last row's worth of sites of a scan.
pub(crate) struct Scan {
    sites: Vec<Extent>,
    col: usize,
}

impl Scan {
    pub fn new(cols: usize) -> Result<Self> {
        Ok(Self { sites: filled(Extent::OUTSIDE, cols)?, col: 0 })
    }

    /// The site to the left of the next one.
    #[inline]
    pub fn left(&self) -> Extent {
        if self.col > 0 { self.sites[self.col - 1] } else { Extent::OUTSIDE }
    }

    /// The site above the next one.
    #[inline]
    pub fn up(&self) -> Extent {
        self.sites[self.col]
    }

    /// Gives the next site its state. Where it joins two parts of a region, the corner is at the
    /// smaller row and the smaller column of their two.
    #[inline]
    pub fn push(&mut self, state: Label) -> Extent {
        let (left, up) = (self.left(), self.up());
        let mut site = Extent { state, ..Extent::OUTSIDE };
        if left.state == state {
            (site.height, site.width) = (left.height, left.width.saturating_add(1));
        }
        if up.state == state {
            site.height = site.height.max(up.height.saturating_add(1));
            site.width = site.width.max(up.width);
        }
        self.sites[self.col] = site;
        self.col = if self.col + 1 < self.sites.len() { self.col + 1 } else { 0 };
        site
    }
}
