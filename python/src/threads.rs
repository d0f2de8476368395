//! Where the core's work runs: on which threads, with which instruction set, and until Ctrl-C.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use markovmesh::{Error, Result, Runtime};
use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::base::raise;

const POLL: Duration = Duration::from_millis(50);
/// Work of this size is over in about that time, so it need not look for Ctrl-C.
const BRIEF: usize = 1 << 23;

/// Only locked with the GIL held, and never while Python code runs.
static THREAD_SOURCE: Mutex<Option<Py<PyAny>>> = Mutex::new(None);
/// A place in [`Runtime::available`]; beyond its end, the best.
static INSTRUCTION_SET: AtomicUsize = AtomicUsize::new(usize::MAX);

/// Rayon lets a thread join one pool, for good. So only the thread that imports the module does.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Outsider,
    Importer,
    /// Of a pool that this process made.
    Member(u32),
}

thread_local! {
    static ROLE: Cell<Role> = const { Cell::new(Role::Outsider) };
}

/// Each pooled call first asks `count()` how many threads to use, and passes on what it raises.
/// An answer of 0, or no source at all, means one per core.
#[pyfunction]
pub fn set_thread_source(count: Py<PyAny>) {
    // Dropping the old source may run Python code, so it outlives the lock.
    let _old = THREAD_SOURCE.lock().expect("no holder panics").replace(count);
}

pub fn note_importer() {
    ROLE.set(Role::Importer);
}

/// Those that this processor has, the best last.
#[pyfunction]
pub fn instruction_sets() -> Vec<&'static str> {
    Runtime::available().into_iter().map(|(name, _)| name).collect()
}

/// For tests and benchmarks. It holds for all threads.
#[pyfunction]
pub fn use_instruction_set(name: &str) -> PyResult<()> {
    let place = instruction_sets().iter().position(|&known| known == name);
    let unknown = || PyValueError::new_err(format!("this processor has no {name:?}"));
    INSTRUCTION_SET.store(place.ok_or_else(unknown)?, Ordering::Relaxed);
    Ok(())
}

pub fn runtime() -> Runtime {
    let chosen = Runtime::available().into_iter().nth(INSTRUCTION_SET.load(Ordering::Relaxed));
    chosen.map_or_else(Runtime::default, |(_, runtime)| runtime)
}

fn thread_count(py: Python) -> PyResult<usize> {
    let source =
        THREAD_SOURCE.lock().expect("no holder panics").as_ref().map(|it| it.clone_ref(py));
    source.map_or(Ok(0), |source| source.bind(py).call0()?.extract())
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

/// Whether the calling thread is one of a living pool with a thread for each core.
fn joins_pool() -> bool {
    let member = Role::Member(std::process::id());
    if ROLE.get() == Role::Importer {
        let pool = ThreadPoolBuilder::new().use_current_thread().build();
        ROLE.set(if pool.is_ok() { member } else { Role::Outsider });
        std::mem::forget(pool);
    }
    ROLE.get() == member
}

/// Runs `work` on the pool. Python sees signals only on the calling thread, so that thread polls
/// for them and stops the workers.
pub fn run<T: Send>(py: Python, work: impl FnOnce(&Runtime) -> Result<T> + Send) -> PyResult<T> {
    run_sized(py, usize::MAX, work)
}

/// As [`run`], for work that takes some nanoseconds for each unit of `size`. If it is brief the
/// calling thread starts on it at once, since waking a worker and being woken in turn takes 50 µs.
pub fn run_sized<T: Send>(
    py: Python,
    size: usize,
    work: impl FnOnce(&Runtime) -> Result<T> + Send,
) -> PyResult<T> {
    // One copy of the hand-over serves every kernel, which is quicker to compile.
    let (mut work, mut result) = (Some(work), Err(Error::Stopped));
    hand_over(py, size, &mut |runtime| result = work.take().expect("it runs once")(runtime))?;
    result.map_err(raise)
}

fn hand_over(py: Python, size: usize, work: &mut (dyn FnMut(&Runtime) + Send)) -> PyResult<()> {
    let (threads, runtime) = (thread_count(py)?, &runtime());
    if size <= BRIEF && threads == 0 && joins_pool() {
        py.detach(|| work(runtime));
        return Ok(());
    }
    let is_orphan = matches!(ROLE.get(), Role::Member(process) if process != std::process::id());
    let pool = pool(py, threads)?;
    py.detach(|| {
        // Dropping the sender ends the wait, after a panic too, which the scope then passes on.
        let (sender, receiver) = channel::<()>();
        let job = move || {
            let _sender = sender;
            work(runtime);
        };
        let wait = || {
            while receiver.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                Python::attach(|py| py.check_signals()).inspect_err(|_| runtime.stop())?;
            }
            Ok(())
        };
        if is_orphan {
            // In rayon's scope this thread would call on its old pool, which a fork has left behind.
            return std::thread::scope(|scope| {
                scope.spawn(|| pool.install(job));
                wait()
            });
        }
        pool.in_place_scope(|scope| {
            scope.spawn(|_| job());
            wait()
        })
    })
}
