//! The sites that a model is fitted to.

use std::sync::Arc;

use ndarray::{Array1, ArrayView1, ArrayView2};

use crate::base::error::{check_positive, check_shape};
use crate::base::grid::volume;
use crate::base::runtime::{filled, reserve};
use crate::emissions::{BiasFieldFitter, Emissions, GaussianParameters, Gaussians};
use crate::train::kmeans;
use crate::train::statistics::moments;
use crate::{Labels, Random, Result, Runtime, Shape, Sites};

/// About how many sites k-means sees.
const KMEANS_POINTS: usize = 4096;

/// Patches of images, which are each solved whole. Some tens of thousands of sites are enough, and
/// trees are fastest on many patches of one shape.
#[derive(Debug, Clone)]
pub struct TrainingSet {
    values: Vec<f32>,
    shapes: Vec<Shape>,
    channels: usize,
    /// The number of sites that have any channel.
    pub(super) size: usize,
    pub(super) floor: Array1<f64>,
    pub(super) fitter: Option<Arc<BiasFieldFitter>>,
    pub(super) bridges_gaps: bool,
}

impl TrainingSet {
    /// Copies the `patches`. No estimate of a channel's variance falls below its `floor`.
    pub fn new(patches: &[Sites], floor: ArrayView1<f64>) -> Result<Self> {
        let (channels, mut values) = (floor.len(), Vec::new());
        check_positive("the number of patches", patches.len())?;
        reserve(&mut values, patches.iter().map(|patch| patch.values.len()).sum())?;
        for patch in patches {
            check_shape("a patch's channel axis", &[patch.channels], &[channels])?;
            values.extend_from_slice(patch.values);
        }
        let size = values.chunks_exact(channels).filter(|site| is_present(site)).count();
        check_positive("the number of sites that are present", size)?;
        let shapes = patches.iter().map(|patch| patch.shape).collect();
        let floor = floor.to_owned();
        Ok(Self { values, shapes, channels, size, floor, fitter: None, bridges_gaps: false })
    }

    /// For models with a bias field. The `fitter` numbers the patches' sites one after another.
    pub fn with_bias_fields(self, fitter: impl Into<Arc<BiasFieldFitter>>) -> Self {
        Self { fitter: Some(fitter.into()), ..self }
    }

    /// For a sparse mask, under which sites seldom touch: trees count pairs across the gaps.
    pub fn with_bridged_gaps(self) -> Self {
        Self { bridges_gaps: true, ..self }
    }

    pub(super) fn patches(&self) -> Vec<Sites<'_>> {
        self.split(&self.values, self.channels)
    }

    fn split<'a>(&self, mut values: &'a [f32], channels: usize) -> Vec<Sites<'a>> {
        let next = |&shape: &Shape| {
            let own = values.split_off(..volume(shape) * channels).expect("a value for each");
            Sites { values: own, shape, channels }
        };
        self.shapes.iter().map(next).collect()
    }

    /// Hands `work` the patches, with the value of any `fields` as a last column.
    pub(super) fn under<T>(
        &self,
        fields: Option<ArrayView2<f64>>,
        work: impl FnOnce(Vec<Sites>) -> Result<T>,
    ) -> Result<T> {
        let (Some(fields), Some(fitter)) = (fields, &self.fitter) else {
            return work(self.patches());
        };
        let (field, channels) = (fitter.at_sites(fields)?, self.channels);
        check_shape("the fitter's sites", &[field.len()], &[self.values.len() / channels])?;
        let mut values = filled(0.0, field.len() * (channels + 1))?;
        // A known number of channels makes each copy one move.
        match channels {
            1 => append_column(1, &self.values, &field, &mut values),
            3 => append_column(3, &self.values, &field, &mut values),
            _ => append_column(channels, &self.values, &field, &mut values),
        }
        work(self.split(&values, channels + 1))
    }

    /// The labels of k-means, and the Gaussians of their sites.
    pub(super) fn kmeans(
        &self,
        runtime: &Runtime,
        states: usize,
        full: bool,
        random: Random,
    ) -> Result<(Emissions, Vec<Labels>)> {
        let sites = self.values.chunks_exact(self.channels).filter(|site| is_present(site));
        let points: Vec<f32> =
            sites.step_by((self.size / KMEANS_POINTS) | 1).flatten().copied().collect();
        let points = ArrayView2::from_shape([points.len() / self.channels, self.channels], &points);
        let centres = kmeans::fit(runtime, points.expect("whole sites"), states, 2, random)?;
        let patches = self.patches();
        let assign = |&patch| kmeans::assign(runtime, patch, centres.view(), None);
        let labels: Vec<Labels> = patches.iter().map(assign).collect::<Result<_>>()?;
        let round = GaussianParameters::around(centres.mapv(f64::from).view(), full);
        let round = Emissions::Gaussians(Gaussians::new(runtime, round)?);
        let views: Vec<_> = labels.iter().map(|labels| labels.view()).collect();
        let sums = moments(runtime, &round, &patches, &views)?;
        Ok((round.updated(runtime, sums.view(), self.floor.view())?, labels))
    }
}

fn is_present(site: &[f32]) -> bool {
    site.iter().any(|value| !value.is_nan())
}

#[inline(always)]
fn append_column(channels: usize, values: &[f32], column: &[f32], out: &mut [f32]) {
    let sites = values.chunks_exact(channels).zip(column);
    for (out, (site, &last)) in out.chunks_exact_mut(channels + 1).zip(sites) {
        out[..channels].copy_from_slice(site);
        out[channels] = last;
    }
}
