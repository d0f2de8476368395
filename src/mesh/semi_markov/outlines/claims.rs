//! The regions that may claim a site, from the runs of the row above and of its own row so far.

use crate::Result;
use crate::base::runtime::filled;

/// How far ahead a site looks along the row above.
/// Part of the model format: with the roles and grades, it says what a saved factor means.
const REACH: usize = 8;
/// The number of values of [`Role`], and of the graded distances.
pub(super) const ROLES: usize = 5;
pub(super) const GRADES: usize = 8;

/// How a region touches a site that it could take.
#[derive(Debug, Clone, Copy)]
pub(super) enum Role {
    /// From the left and from above.
    Both,
    /// From above only: its left edge is receding.
    Up,
    /// From the left only: its right edge is advancing.
    Left,
    /// From the left, in the region's first row.
    Top,
    /// It comes next in the row above, and its left edge would advance.
    Ahead,
}

/// A nearby region that could take a site.
#[derive(Debug, Clone, Copy)]
pub(super) struct Claim {
    pub state: usize,
    pub role: Role,
    /// The state that it competes with.
    pub competitor: usize,
    /// Graded: how far the edge in question is, or has moved since the row above.
    pub distance: usize,
    /// Graded: what else bears on its width.
    pub detail: usize,
    /// Its rows above this one.
    pub height: usize,
    /// The length of its nearest run.
    pub width: usize,
}

/// Sites of one state, side by side.
#[derive(Debug, Clone, Copy)]
struct Run {
    state: usize,
    start: usize,
    end: usize,
    /// The rows of its region, down to this one.
    height: usize,
}

/// 0 to 3 as they are, and then two grades for each doubling.
fn grade(distance: usize) -> usize {
    [0, 1, 2, 3, 4, 4, 5, 5, 6, 6, 6, 6].get(distance).copied().unwrap_or(GRADES - 1)
}

/// A raster scan. Sites that are outside or missing have the state `outside`.
pub(super) struct RunScan {
    outside: usize,
    cols: usize,
    above: Vec<Run>,
    row: Vec<Run>,
    /// The place in `above` of the run over the next site.
    over: usize,
    /// The sites by which the left region has passed its row above.
    overhang: usize,
    /// The sites that the upper region has given up in this row.
    retreat: usize,
}

impl RunScan {
    pub fn new(cols: usize, outside: usize) -> Result<Self> {
        let mut above = filled(Run { state: outside, start: 0, end: cols, height: 0 }, cols)?;
        let mut row = filled(above[0], cols)?;
        above.truncate(1);
        row.clear();
        Ok(Self { outside, cols, above, row, over: 0, overhang: 0, retreat: 0 })
    }

    fn left(&self) -> Run {
        let nothing = Run { state: self.outside, start: 0, end: 0, height: 0 };
        self.row.last().copied().unwrap_or(nothing)
    }

    /// The next run of the row above, if it is within reach.
    fn ahead(&self) -> Option<Run> {
        let run = self.above.get(self.over + 1)?;
        (run.state != self.outside && run.start - self.left().end <= REACH).then_some(*run)
    }

    /// The states to the left of the next site and above it.
    pub fn parents(&self) -> (usize, usize) {
        (self.left().state, self.above[self.over].state)
    }

    /// The claims on the next site, each by a different state.
    pub fn claims(&self) -> [Option<Claim>; 3] {
        let (left, up, ahead) = (self.left(), self.above[self.over], self.ahead());
        let (is_inside, length) = (left.state == up.state, left.end - left.start);
        let next = ahead.map_or(self.outside, |run| run.state);
        let gap = ahead.map_or(0, |run| grade(run.start - left.end));
        let claim = |run: Run, role, competitor, distance, detail, height| {
            let (state, width) = (run.state, run.end - run.start);
            let claim = Claim { state, role, competitor, distance, detail, height, width };
            (state != self.outside).then_some(claim)
        };
        let left_height = left.height.saturating_sub(1);
        let from_above = if is_inside {
            claim(up, Role::Both, next, gap, length.min(4), up.height.max(left_height))
        } else {
            claim(up, Role::Up, left.state, grade(self.retreat), gap.min(3), up.height)
        };
        let role = if left_height == 0 { Role::Top } else { Role::Left };
        let to_join = if next == left.state { gap } else { 0 };
        let from_left = claim(left, role, up.state, grade(self.overhang), to_join, left_height);
        let from_ahead = ahead
            .filter(|run| run.state != left.state)
            .and_then(|run| claim(run, Role::Ahead, left.state, gap, is_inside.into(), run.height));
        [from_above, from_left.filter(|_| !is_inside), from_ahead]
    }

    /// Gives the next site its state, and returns its region's height and its run's length so far.
    pub fn push(&mut self, state: usize) -> [usize; 2] {
        let (left, up, ahead) = (self.left(), self.above[self.over], self.ahead());
        let joined = [Some(up), ahead].into_iter().flatten().find(|run| run.state == state);
        let (mut height, end) = (joined.map_or(0, |run| run.height) + 1, left.end + 1);
        match self.row.last_mut().filter(|run| run.state == state) {
            Some(run) => {
                height = height.max(run.height);
                (run.end, run.height) = (end, height);
            }
            None => self.row.push(Run { state, start: left.end, end, height }),
        }
        let length = end - self.left().start;
        let overhang = if state == left.state { self.overhang + 1 } else { 1 };
        self.overhang = if state == up.state { 0 } else { overhang };
        self.retreat = if state != up.state && end < up.end { self.retreat + 1 } else { 0 };
        self.over += usize::from(end == up.end);
        if end == self.cols {
            std::mem::swap(&mut self.above, &mut self.row);
            self.row.clear();
            (self.over, self.overhang) = (0, 0);
        }
        [height, length]
    }
}
