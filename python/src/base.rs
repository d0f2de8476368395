//! What every binding shares: views of NumPy arrays, exceptions, and the thread pool.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use markovmesh::ndarray::{Array, ArrayView3, Dimension};
use markovmesh::{Decoding, Error, Features, Label, Runtime, Shape, Sites, Window};
use numpy::{
    Element, IntoPyArray, PyArray, PyArray3, PyArray4, PyReadonlyArray, PyReadonlyArray3,
    PyReadonlyArray4,
};
use pyo3::exceptions::{PyKeyboardInterrupt, PyMemoryError, PyOSError, PyValueError};
use pyo3::prelude::*;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

pub type SitesIn<'py> = PyReadonlyArray4<'py, f32>;
pub type SitesOut<'py> = Bound<'py, PyArray4<f32>>;
pub type LabelsIn<'py> = PyReadonlyArray3<'py, Label>;
pub type LabelsOut<'py> = Bound<'py, PyArray3<Label>>;
/// Labels, their log-probability and, if asked for, their ambiguity.
pub type DecodingOut<'py> = (LabelsOut<'py>, f64, Option<Bound<'py, PyArray3<f32>>>);
/// A window's start and shape, for each image.
pub type WindowsIn = Option<Vec<([isize; 3], Shape)>>;

/// Log-emissions in either precision.
#[derive(FromPyObject)]
pub enum ScoresIn<'py> {
    Single(PyReadonlyArray4<'py, f32>),
    Double(PyReadonlyArray4<'py, f64>),
}

pub fn owned<T: Element + Clone, D: Dimension>(array: &PyReadonlyArray<T, D>) -> Array<T, D> {
    array.as_array().as_standard_layout().into_owned()
}

pub fn sites<'a>(array: &'a SitesIn) -> PyResult<Sites<'a>> {
    Sites::new(array.as_array()).map_err(raise)
}

pub fn all_sites<'a>(arrays: &'a [SitesIn]) -> PyResult<Vec<Sites<'a>>> {
    arrays.iter().map(sites).collect()
}

pub fn all_labels<'a>(arrays: &'a [LabelsIn]) -> Vec<ArrayView3<'a, Label>> {
    arrays.iter().map(|array| array.as_array()).collect()
}

/// Pairs each image with its window, which by default is the whole image.
pub fn windowed<'a>(
    arrays: &'a [SitesIn],
    windows: WindowsIn,
) -> PyResult<Vec<(Sites<'a>, Window)>> {
    let mut windows = windows.into_iter().flatten().map(|(start, shape)| Window { start, shape });
    let pair = |sites: Sites<'a>| (sites, windows.next().unwrap_or(sites.whole()));
    Ok(all_sites(arrays)?.into_iter().map(pair).collect())
}

pub fn unpack(py: Python, decoding: Decoding) -> DecodingOut {
    let ambiguity = decoding.ambiguity.map(|ambiguity| ambiguity.into_pyarray(py));
    (decoding.labels.into_pyarray(py), decoding.log_prob, ambiguity)
}

pub fn into_arrays<T: Element, D: Dimension>(
    py: Python,
    arrays: Vec<Array<T, D>>,
) -> Vec<Bound<PyArray<T, D>>> {
    arrays.into_iter().map(|array| array.into_pyarray(py)).collect()
}

const POLL: Duration = Duration::from_millis(50);
/// Work of this size takes about as long as handing it to the pool and back.
const SMALL: usize = 1 << 15;

/// Only locked with the GIL held, and never while Python code runs.
static THREAD_SOURCE: Mutex<Option<Py<PyAny>>> = Mutex::new(None);

/// Each pooled call first asks `count()` how many threads to use, and passes on what it raises.
/// An answer of 0, or no source at all, means one per core.
#[pyfunction]
pub fn set_thread_source(count: Py<PyAny>) {
    // Dropping the old source may run Python code, so it outlives the lock.
    let _old = THREAD_SOURCE.lock().expect("no holder panics").replace(count);
}

/// The one place where core errors become exceptions.
pub fn raise(error: Error) -> PyErr {
    match error {
        Error::OutOfMemory(_) => PyMemoryError::new_err(error.to_string()),
        Error::Stopped => PyKeyboardInterrupt::new_err(()),
        _ => PyValueError::new_err(error.to_string()),
    }
}

/// This process's pool of `threads` threads; 0 means one per core.
///
/// A forked child inherits pools without their threads, so pools are keyed by process. The lock
/// is only taken with the GIL held, as `fork` is, so a child never inherits it locked.
fn pool(_gil: Python, threads: usize) -> PyResult<Arc<ThreadPool>> {
    type Key = (u32, usize);
    static POOLS: Mutex<Vec<(Key, Arc<ThreadPool>)>> = Mutex::new(Vec::new());
    let key = (std::process::id(), threads);
    let mut pools = POOLS.lock().expect("no holder panics");
    if let Some((_, pool)) = pools.iter().find(|(known, _)| *known == key) {
        return Ok(pool.clone());
    }
    let pool = ThreadPoolBuilder::new().num_threads(threads).build();
    let pool = Arc::new(pool.map_err(|error| PyOSError::new_err(error.to_string()))?);
    pools.push((key, pool.clone()));
    Ok(pool)
}

/// Makes the importing thread the only member of a pool of its own, so that rayon's calls on it
/// run where they are. With no other thread, that pool also survives a fork.
pub fn adopt_this_thread() {
    // If it fails, small calls are handed over like the others.
    std::mem::forget(ThreadPoolBuilder::new().num_threads(1).use_current_thread().build());
}

/// As [`run`], for work that takes about a nanosecond or two for each unit of `size`. Small work
/// is done on the calling thread, which is quicker than waking another.
pub fn run_sized<T: Send>(
    py: Python,
    size: usize,
    work: impl FnOnce(&Runtime) -> markovmesh::Result<T> + Send,
) -> PyResult<T> {
    if size <= SMALL && rayon::current_thread_index().is_some() {
        return work(&Runtime::default()).map_err(raise);
    }
    run(py, work)
}

/// Runs `work` on the pool. Python sees signals only on the calling thread, so that thread polls
/// for them and stops the workers.
pub fn run<T: Send>(
    py: Python,
    work: impl FnOnce(&Runtime) -> markovmesh::Result<T> + Send,
) -> PyResult<T> {
    let source =
        THREAD_SOURCE.lock().expect("no holder panics").as_ref().map(|it| it.clone_ref(py));
    let threads = match source {
        Some(source) => source.bind(py).call0()?.extract()?,
        None => 0,
    };
    let (pool, runtime) = (pool(py, threads)?, &Runtime::default());
    let outcome = py.detach(|| {
        let (sender, receiver) = channel();
        pool.in_place_scope(|scope| {
            scope.spawn(move |_| drop(sender.send(work(runtime))));
            loop {
                match receiver.recv_timeout(POLL) {
                    Ok(result) => return Ok(result),
                    // The scope passes the worker's panic on as it ends.
                    Err(RecvTimeoutError::Disconnected) => return Ok(Err(Error::Stopped)),
                    Err(RecvTimeoutError::Timeout) => {
                        Python::attach(|py| py.check_signals()).inspect_err(|_| runtime.stop())?;
                    }
                }
            }
        })
    });
    outcome.and_then(|result| result.map_err(raise))
}

/// Applies one kernel to each of several images, in parallel.
pub fn map_images<'py, I: Sync>(
    py: Python<'py>,
    images: &[I],
    kernel: impl Fn(&Runtime, &I) -> markovmesh::Result<Features> + Send + Sync,
) -> PyResult<Vec<SitesOut<'py>>> {
    let results: Vec<Features> =
        run(py, |runtime| images.par_iter().map(|i| kernel(runtime, i)).collect())?;
    Ok(into_arrays(py, results))
}
