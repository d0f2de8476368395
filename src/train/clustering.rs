//! Cuts one view of an image into many clusters, and prepares their grouping into classes.

use ndarray::{Array2, Array3, ArrayView2, ArrayView4, Axis, s};

use super::grouping::Dendrogram;
use super::increments::{Lags, Pairs, tally};
use super::kmeans;
use crate::base::error::{check_positive, check_shape};
use crate::base::linalg::inverse_cholesky;
use crate::{Labels, MISSING, Random, Result, Runtime, Sites};

/// About how many sites k-means looks at.
const POINTS: usize = 2048;

/// What is the same for all views of the same windows of sites.
#[derive(Debug, Clone)]
pub struct EdgeCriterion<'a> {
    /// For each window, `[channel, depth, row, col]`: the values whose increments are to be
    /// explained. A site with NaN in its first channel has no increments, and gets no cluster.
    pub heights: Vec<ArrayView4<'a, f32>>,
    /// For each window.
    pub lags: Vec<Lags>,
    /// `[channel]`: multiplies the values before they are compared.
    pub units: Vec<f32>,
    /// The most clusters.
    pub clusters: usize,
    /// The cost in nats if every pair of neighbours had different labels.
    pub potts: f64,
    /// The share of the total variance that is added to each channel's.
    pub ridge: f64,
}

/// One way of looking at the windows.
#[derive(Debug, Clone)]
pub struct View<'a> {
    /// For each window: its values, and those at each site's next neighbour along each axis that
    /// the image has.
    pub values: Vec<(Sites<'a>, [Option<Sites<'a>>; 3])>,
    /// Other heights to explain, if the view has a background that they are without.
    pub levelled: Option<Vec<ArrayView4<'a, f32>>>,
}

/// A view's clusters.
#[derive(Debug, Clone)]
pub struct Clustering {
    /// `[coordinate, channel]`: the map into the space in which the clusters are round.
    pub whitening: Array2<f32>,
    /// `[cluster, coordinate]`
    pub centres: Array2<f32>,
    /// For each window.
    pub clusters: Vec<Labels>,
    /// `[axis, earlier, later]`: how often the clusters are neighbours.
    pub adjacent: Array3<f64>,
    /// By the criterion's heights.
    pub plain: Dendrogram,
    /// By the view's own, if it has them.
    pub levelled: Option<Dendrogram>,
}

impl EdgeCriterion<'_> {
    /// Clusters a view by k-means, in the units of its own covariance.
    pub fn cluster(&self, runtime: &Runtime, view: &View) -> Result<Clustering> {
        self.check(view)?;
        let points = self.sample(view)?;
        let whitening = self.whitening(runtime, points.view())?;
        let points = points.dot(&whitening.t());
        let centres = kmeans::fit(runtime, points.view(), self.clusters, 1, Random::new(0))?;
        let assign =
            |&sites| kmeans::assign(runtime, sites, centres.view(), Some(whitening.view()));
        let (mut clusters, size) = (Vec::new(), centres.nrows() + 1);
        let mut adjacent = Array3::zeros([3, size, size]);
        for ((values, neighbours), heights) in view.values.iter().zip(&self.heights) {
            let mut own = assign(values)?;
            own.zip_mut_with(&heights.index_axis(Axis(0), 0), |cluster, height| {
                *cluster = if height.is_nan() { MISSING } else { *cluster };
            });
            for (next, table) in neighbours.iter().zip(adjacent.outer_iter_mut()) {
                if let Some(next) = next.as_ref().map(assign).transpose()? {
                    let (own, next) = own.as_slice().zip(next.as_slice()).expect("standard layout");
                    tally(table, own, next, 1.0);
                }
            }
            clusters.push(own);
        }
        let adjacent = adjacent.slice(s![.., 1.., 1..]).to_owned();
        let meetings = adjacent.sum_axis(Axis(0));
        let potts = (&meetings + &meetings.t()) * (self.potts / meetings.sum().max(1.0));
        let pairs = Pairs::new(&clusters, centres.nrows(), &self.lags);
        let merge = |heights: &[ArrayView4<f32>]| {
            let mut sums = pairs.sums(runtime, heights)?;
            let floor = self.ridge * sums.scatter.diag().sum().max(1.0);
            sums.scatter.diag_mut().mapv_inplace(|variance| variance + floor);
            Dendrogram::new(runtime, sums, potts.clone())
        };
        let (plain, levelled) =
            rayon::join(|| merge(&self.heights), || view.levelled.as_deref().map(merge));
        let (plain, levelled) = (plain?, levelled.transpose()?);
        Ok(Clustering { whitening, centres, clusters, adjacent, plain, levelled })
    }

    fn check(&self, view: &View) -> Result<()> {
        let windows = self.heights.len();
        check_positive("the number of windows", windows)?;
        check_shape("the lists of windows", &[view.values.len(), self.lags.len()], &[windows; 2])?;
        for (((values, neighbours), heights), lags) in
            view.values.iter().zip(&self.heights).zip(&self.lags)
        {
            check_positive("the least lag", lags.distances.iter().copied().min().unwrap_or(0))?;
            check_shape("the lags", &[lags.distances.len()], &[self.lags[0].distances.len()])?;
            for &Sites { shape: [depth, rows, cols], channels, .. } in
                neighbours.iter().flatten().chain([values])
            {
                check_shape("the heights", heights.shape(), &[channels, depth, rows, cols])?;
                check_shape("the units", &[self.units.len()], &[channels])?;
            }
        }
        Ok(())
    }

    /// Sites taken evenly by brightness, and so the same however images are turned or listed.
    fn sample(&self, view: &View) -> Result<Array2<f32>> {
        let (channels, or_zero) = (self.units.len(), |&x: &f32| if x.is_nan() { 0.0 } else { x });
        let sites = view.values.iter().flat_map(|(own, _)| own.values.chunks_exact(channels));
        let brightness =
            |site: &[f32]| site.iter().zip(&self.units).map(|(x, u)| or_zero(x) * u).sum();
        let sites = Vec::from_iter(sites.filter(|site| site.iter().any(|x| !x.is_nan())));
        check_positive("the number of sites", sites.len())?;
        let mut order: Vec<(f32, u32)> =
            sites.iter().map(|site| brightness(site)).zip(0..).collect();
        radsort::sort_by_key(&mut order, |&(brightness, _)| brightness);
        let taken = order.iter().step_by((order.len() / POINTS) | 1);
        let values = Vec::from_iter(taken.flat_map(|&(_, site)| sites[site as usize]).map(or_zero));
        Ok(Array2::from_shape_vec([values.len() / channels, channels], values)
            .expect("whole sites"))
    }

    fn whitening(&self, runtime: &Runtime, points: ArrayView2<f32>) -> Result<Array2<f32>> {
        let (units, channels) = (ndarray::aview1(&self.units), self.units.len());
        let scaled = (&points * &units).mapv(f64::from);
        let centred = &scaled - scaled.mean_axis(Axis(0)).expect("a point");
        let mut covariance = centred.t().dot(&centred) / points.nrows() as f64;
        let floor = self.ridge * covariance.diag().sum() + 1e-12;
        covariance.diag_mut().mapv_inplace(|variance| variance + floor);
        let (mut root, all) = (vec![0.0; channels * channels], Vec::from_iter(0..channels));
        inverse_cholesky(runtime, covariance.view(), &all, 0.0, &mut root)?;
        Ok(Array2::from_shape_vec([channels; 2], root).expect("square") * units)
    }
}
