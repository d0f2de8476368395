"""Large images: memory, time per pixel, seams, streaming and Dask. The scenes are synthetic.

Each measurement of memory is made in a fresh process, from its peak resident size.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import markovmesh as mm
import numpy as np
from common import arguments, header, row, seconds
from numpy.typing import NDArray

CLASSES = 4
MIB = 2**20
SMALL, LARGE, VOLUME = (3000, 3000), (10000, 10000), (512, 512, 512)


def truth_of(shape: tuple[int, ...]) -> NDArray:
    """Blobs that repeat with a period that is no multiple of any tile."""
    from scenes import blobs

    period = (750, 750) if len(shape) == 2 else (90, 90, 90)
    unit = blobs(period, CLASSES, 8 if len(shape) == 2 else 5, np.random.default_rng(0))
    padding = [(0, max(0, n - side)) for n, side in zip(shape, period, strict=True)]
    return np.pad(unit.astype(np.uint8), padding, "wrap")[tuple(map(slice, shape))]


def image_of(truth: NDArray) -> NDArray:
    """Noisy 8-bit RGB, or a grey volume."""
    rng = np.random.default_rng(1)
    channels, noise = ((3,), 45) if truth.ndim == 2 else ((), 28)
    image = np.empty(truth.shape + channels, np.uint8)
    for line, labels in zip(image, truth, strict=True):
        levels = (68 + 40 * labels).reshape(labels.shape + (1,) * len(channels))
        line[...] = (levels + noise * rng.standard_normal(line.shape, np.float32)).clip(0, 255)
    return image


def save_scene(folder: Path, shape: tuple[int, ...]) -> Path:
    path = folder / f"{'x'.join(map(str, shape))}.npy"
    if not path.exists():
        np.save(path, image_of(truth_of(shape)))
    return path


def apart(work: Callable, *values: object) -> object:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *values).result()


def peak_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def labeller(job: str, image: NDArray) -> Callable[[NDArray], NDArray]:
    """The job as a function of the image. Models are fitted on a corner of it."""
    axis = None if image.shape[-1] > 3 else -1
    corner = image[:96, :96, :96] if axis is None else image[:512, :512]
    if job == "segment":
        return lambda image: mm.segment(image, channel_axis=axis)
    if job == "SemanticSegmenter.predict":
        truth = truth_of(corner.shape[: axis or 3])
        return mm.SemanticSegmenter(channel_axis=axis).fit(corner, truth).predict
    kind = getattr(mm, job.removesuffix(".predict"))
    return kind(CLASSES, channel_axis=axis).fit(corner).predict


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """Seconds on the clock, and of all threads together, which other programs disturb less."""
    clock, processor = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - clock, time.process_time() - processor


def measure(job: str, path: Path, repeats: int) -> tuple[float, ...]:
    image, results = np.load(path), []
    label = labeller(job, image)

    def run() -> None:
        results.clear()
        results.append(label(image))

    times = np.median([timed(run) for _ in range(repeats)], axis=0)
    (labels,) = results
    # The interpreter, the libraries and the training all count.
    beyond = peak_bytes() - image.nbytes - labels.nbytes
    error = np.mean(labels != truth_of(labels.shape))
    return *(1e9 * times / labels.size), round(beyond / MIB), error


def table(folder: Path, cases: list[tuple[str, tuple[int, ...]]]) -> None:
    header(
        "Job", "Size", "ns per pixel", "CPU ns per pixel", "MiB beyond input and output", "Error"
    )
    for job, shape in cases:
        path = apart(save_scene, folder, shape)
        row(job, path.stem, *apart(measure, job, path, 3 if shape == SMALL else 1))


def segment(folder: Path) -> None:
    table(folder, [("segment", SMALL), ("segment", LARGE)])


def predict(folder: Path) -> None:
    table(folder, [("TreeHMM.predict", LARGE), ("MeshHMM.predict", LARGE)])


def semantic(folder: Path) -> None:
    table(folder, [("SemanticSegmenter.predict", LARGE)])


def volume(folder: Path) -> None:
    table(folder, [("segment", VOLUME)])


def seams(_: Path) -> None:
    """The error next to the borders of the kernels' tiles and of slabs, and elsewhere."""
    header("Job", "Size", "Border every", "Error at borders", "Error elsewhere")
    cases = [
        ("TreeHMM.predict", (4096, 4096), (64, 1024)),
        ("MeshHMM.predict", (4096, 4096), (128, 1024)),
        ("SemanticSegmenter.predict", (4096, 4096), (512,)),
        ("TreeHMM.predict", (256, 256, 256), (32, 128)),
    ]
    for job, shape, periods in cases:
        truth = truth_of(shape)
        image = image_of(truth)
        wrong = labeller(job, image)(image) != truth
        for period in periods:
            at_border = np.zeros(shape, bool)
            for at in np.indices(shape, sparse=True):
                at_border |= ((at + 1) % period < 2) & (at > 0) & (at < at.max())
            size = "x".join(map(str, shape))
            row(job, size, period, wrong[at_border].mean(), wrong[~at_border].mean())


def save_geotiff(folder: Path, shape: tuple[int, int]) -> Path:
    import rasterio

    path, bands = folder / "scene.tif", np.moveaxis(np.load(save_scene(folder, shape)), -1, 0)
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6)}
    storage = {"tiled": True, "compress": "deflate", "zlevel": 1, "num_threads": "all_cpus"}
    with rasterio.open(
        path, "w", "GTiff", *shape[::-1], 3, dtype="uint8", **place | storage
    ) as out:
        out.write(bands)
    return path


def run_command(path: Path, output: Path) -> tuple[float, ...]:
    from markovmesh._cli import main

    times = timed(lambda: main(["segment", str(path), "--output", str(output), "--quiet"]))
    peak = peak_bytes()
    labels = mm.read_labels(output)
    return *times, round(peak / MIB), float(np.mean(labels != truth_of(labels.shape)))


def stream(folder: Path) -> None:
    header("Tiled GeoTIFF, disk to disk", "Seconds", "CPU seconds", "Peak MiB in all", "Error")
    path = apart(save_geotiff, folder, LARGE)
    row("x".join(map(str, LARGE)), *apart(run_command, path, folder / "labels.tif"))


def dask(folder: Path) -> None:
    import dask.array as da
    import zarr
    from distributed import Client, LocalCluster

    truth = truth_of((4096, 4096))
    image = image_of(truth)
    stored = zarr.create_array(folder / "scene.zarr", data=image, chunks=(1024, 1024, 3))
    header("segment, 4096x4096", "Seconds", "Error", "Labels that differ from the array's")
    local = mm.segment(image)

    def report(name: str, work: Callable[[], NDArray]) -> None:
        labels = work()
        row(name, seconds(work, 1), np.mean(labels != truth), np.count_nonzero(labels != local))

    report("array", lambda: mm.segment(image))
    report("Zarr", lambda: mm.segment(stored))
    report("Dask, threads", lambda: mm.segment(da.from_zarr(stored)).compute())
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster):
        report("Dask, 2 processes", lambda: mm.segment(da.from_zarr(stored)).compute())


if __name__ == "__main__":
    parts = {
        part.__name__: part for part in (segment, predict, semantic, volume, stream, seams, dask)
    }
    chosen = arguments(__doc__, parts).parts
    with tempfile.TemporaryDirectory() as scratch:
        for name in chosen:
            parts[name](Path(scratch))
