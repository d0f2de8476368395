//! Runs core calls on a private thread pool while Python stays responsive.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use markovmesh::{Error, Runtime};
use pyo3::exceptions::{PyKeyboardInterrupt, PyMemoryError, PyOSError, PyValueError};
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

const POLL: Duration = Duration::from_millis(50);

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

/// Runs `work` on the pool. Python sees signals only on the calling thread, so that thread polls
/// for them and stops the workers.
pub fn run<T: Send>(
    py: Python,
    work: impl FnOnce(&Runtime) -> markovmesh::Result<T> + Send,
) -> PyResult<T> {
    let threads = py.import(pyo3::intern!(py, "markovmesh._threads"))?.call_method0("count")?;
    let (pool, runtime) = (pool(py, threads.extract()?)?, &Runtime::default());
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
