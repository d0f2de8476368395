"""Large arrays: windows, seams, bounded memory, limits, progress and Ctrl-C."""

import os
import signal
import subprocess
import sys
import threading

import markovmesh as mm
import numpy as np
import pytest
import tifffile
import zarr
from large_scenes import noisy, waves
from markovmesh._base import progress
from markovmesh._features import patches
from markovmesh._features.registry import choose_features
from markovmesh._input.image import as_image
from markovmesh._tiling import grid, sampling
from numpy.testing import assert_allclose, assert_array_equal

TRUTH = waves((530, 660))
IMAGE = noisy(TRUTH, 3, noise=55)


@pytest.fixture(scope="module", params=[mm.TreeHMM, mm.MeshHMM])
def model(request):
    return request.param(3).fit(IMAGE)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(grid, "MAX_CHUNK_VALUES", 1 << 17)


class Watched:
    """An array that notes how many values each read asks for."""

    def __init__(self, array, chunks):
        self.array, self.chunks, self.reads = array, chunks, []
        self.shape, self.dtype = array.shape, array.dtype

    def __getitem__(self, key):
        part = self.array[key]
        self.reads.append(part.size)
        return part


def test_chunks_change_no_label(model, request):
    whole = model.predict(IMAGE)
    request.getfixturevalue("small_chunks")
    assert_array_equal(model.predict(IMAGE), whole)


def test_tiles_leave_no_seams(model, small_chunks):
    # The same pixels are labelled once on the borders of tiles, and once far from them.
    shift, on_border = 32, (np.arange(TRUTH.shape[1]) + 1) % 128 < 2
    on_border[: 2 * shift] = False
    errors = np.zeros(2)
    for seed in range(2):
        image = noisy(TRUTH, 3, noise=65, seed=seed)
        moved = np.pad(model.predict(image[:, shift:]), [(0, 0), (shift, 0)])
        errors += [(found != TRUTH)[:, on_border].sum() for found in (model.predict(image), moved)]
    assert errors[1] > 200
    # Chance alone moves a count of this size by a few percent.
    assert errors[0] < 1.15 * errors[1]


def test_zarr_and_memory_maps_are_read_by_windows(small_chunks, tmp_path):
    keep = np.indices(TRUTH.shape).max(axis=0) > 280
    label = mm.MeshHMM(3).fit_predict
    expected = label(IMAGE, mask=keep)
    assert_array_equal(expected < 0, ~keep)
    np.save(tmp_path / "a.npy", IMAGE)
    assert_array_equal(label(np.load(tmp_path / "a.npy", mmap_mode="r"), mask=keep), expected)
    stored = zarr.create_array(tmp_path / "a.zarr", data=IMAGE, chunks=(200, 150, 3))
    mask = zarr.create_array(tmp_path / "mask.zarr", data=keep, chunks=(300, 300))
    assert_array_equal(label(stored, mask=mask), expected)
    watched = Watched(IMAGE, stored.chunks)
    assert_array_equal(label(watched, mask=keep), expected)
    assert max(watched.reads) < IMAGE.size / 6
    assert sum(watched.reads) < 4 * IMAGE.size


@pytest.mark.parametrize("features", ["dct", "texture"])
def test_patches_of_large_blocks_are_described_in_pieces(features, small_chunks, monkeypatch):
    image = as_image(IMAGE, np.indices(TRUTH.shape).max(axis=0) > 100)
    chosen = choose_features(features, image, **{"scale": 8} if features == "texture" else {})
    (whole,) = patches.take_patches(image, chosen, None, 0)
    monkeypatch.setattr(patches, "_VALUES_AT_ONCE", 1)
    (joined,) = patches.take_patches(image, chosen, None, 0)
    # Sums in single precision are made in another order.
    assert_allclose(joined.features.values, whole.features.values, atol=1e-3)
    assert_array_equal(joined.pixels.values, whole.pixels.values)
    assert_array_equal(joined.pixels.valid, whole.pixels.valid)


def test_a_thinned_survey_still_finds_one_small_object(small_chunks, monkeypatch):
    image = np.random.default_rng(0).integers(90, 110, (1500, 1500), np.uint8)
    image[1210:1216, 730:736] = 250
    full = sampling.choose_tiles(as_image(image), (1, 12, 12), 16, 0)
    monkeypatch.setattr(sampling, "_MAX_NUMBERS", 1)
    thinned = sampling.choose_tiles(as_image(image), (1, 12, 12), 16, 0)
    assert [0, 100, 60] in thinned.tolist()
    # The even tiles are the same; only the two unusual ones may differ.
    assert len({*map(tuple, full)} & {*map(tuple, thinned)}) >= len(full) - 2


def test_progress_is_reported_to_the_end(small_chunks, capsys, monkeypatch):
    reports = []
    with mm.progress(lambda *report: reports.append(report)):
        model = mm.MeshHMM(3)
        model.fit_predict(IMAGE)
    for stage in ("reading", "labelling"):
        steps = [(done, total) for name, done, total in reports if name == stage]
        assert steps == [(done, len(steps) - 1) for done in range(len(steps))]
        assert len(steps) > 2
    monkeypatch.setattr(progress, "_SECONDS_BEFORE_A_BAR", 0)
    with mm.progress():
        model.predict(IMAGE)
    assert "labelling" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_stops_a_kernel_and_leaves_the_model_usable():
    model = mm.TreeHMM(3, shading=False).fit(IMAGE[:100, :100])
    expected = model.predict(IMAGE)
    timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            # One call of the kernel, which would take minutes.
            model.set_params(n_trees=4096).predict(np.tile(IMAGE, (2, 2, 1)))
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, handler)
    assert_array_equal(model.set_params(n_trees=8).predict(IMAGE), expected)


CAPPED = """
import resource
import numpy as np
import markovmesh as mm
from markovmesh._cli import main

small = np.random.default_rng(0).integers(0, 255, (64, 64), np.uint8)
models = [kind(3, n_jobs=2).fit(small) for kind in (mm.TreeHMM, mm.MeshHMM)]

def cap(mebibytes):
    with open("/proc/self/statm") as file:
        used = int(file.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + mebibytes * 2**20, resource.RLIM_INFINITY))

def outcome(work):
    try:
        work()
    except (MemoryError, ValueError) as error:
        return "memory" if isinstance(error, MemoryError) else str(error)
    return "done"
"""


def run_capped(script, folder):
    """The lines that a script prints, in a process that can cap its address space."""
    if sys.platform != "linux":
        pytest.skip("only Linux enforces the cap")
    # With one arena, no thread has address space in reserve.
    environment = os.environ | {"MALLOC_ARENA_MAX": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", CAPPED + script]
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_refusals_come_before_any_large_allocation(tmp_path):
    tifffile.imwrite(tmp_path / "strips.tif", np.zeros((4, 4), np.uint8), metadata=None)
    with tifffile.TiffFile(tmp_path / "strips.tif", mode="r+") as tiff:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            tiff.pages.first.tags[tag].overwrite(40000)
    script = """
import tifffile, markovmesh._io.tiff
def huge(*shape):
    return np.broadcast_to(np.uint8(1), shape)
cap(64)
print(outcome(lambda: mm.segment("strips.tif")))
print(outcome(lambda: mm.segment(huge(10**6, 10**6))))
print(outcome(lambda: models[0].predict(huge(10**6, 10**6))))
print(outcome(lambda: models[1].decode(huge(30000, 30000))))
print(outcome(lambda: mm.MeshHMM.published().fit(huge(40000, 40000))))
print(outcome(lambda: mm.segment(huge(10**5, 10**5), 129)))
print(outcome(lambda: mm.segment(huge(2000, 2000, 4097), channel_axis=-1)))
print(outcome(lambda: mm.segment(huge(40000, 40000), features=np.sqrt)))
"""
    causes = [
        "40000 x 40000",
        "Dask",
        "Dask",
        "use predict",
        "max_sites",
        "1 to 128",
        "4096",
        "limit",
    ]
    for message, cause in zip(run_capped(script, tmp_path), causes, strict=True):
        assert cause in message


def test_a_failed_allocation_is_a_memory_error(tmp_path):
    script = """
wide, square = np.resize(small, (1, 700_000)), np.tile(small, (14, 14))
for model in models:
    for work in (model.predict, model.decode):
        for image in (wide, square):
            seen = []
            for mebibytes in (2, 5, 9, 16, 28, 48, 80, 400):
                cap(mebibytes)
                seen.append(outcome(lambda: work(image)))
                if seen[-1] != "memory":
                    break
            print(seen[0], seen[-1])
"""
    lines = run_capped(script, tmp_path)
    assert len(lines) == 8
    assert {*lines} <= {"memory done", "done done"}
    assert lines.count("memory done") >= 4


def test_working_memory_is_less_than_the_features_would_take(tmp_path):
    # 4.2 megapixels: 8 MiB of labels, and 192 MiB of features if they were all in memory.
    script = """
from markovmesh._tiling import grid
grid.MAX_CHUNK_VALUES = 1 << 20
bands = np.random.default_rng(0).integers(0, 255, (64, 64, 12), np.uint8)
image = np.tile(bands, (32, 32, 1))
models = [mm.TreeHMM(2, n_trees=1, emissions="diagonal", shading=False), mm.MeshHMM(2)]
models = [model.set_params(n_jobs=2, channel_axis=-1).fit(bands) for model in models]
cap(48)
for model in models:
    print(outcome(lambda: model.predict(image)))
"""
    assert run_capped(script, tmp_path) == ["done", "done"]


def test_an_image_larger_than_the_cap_is_segmented(tmp_path):
    # 108 MiB of 64-bit bands, with room for less than that.
    tile = noisy(waves((256, 256)), 6).astype(np.float64)
    layout = {"tile": (256, 256), "photometric": "minisblack", "planarconfig": "contig"}
    tifffile.imwrite(
        tmp_path / "a.tif", iter([tile] * 36), shape=(1536, 1536, 6), dtype=float, **layout
    )
    script = """
import tifffile, markovmesh._cli.commands.segment
from markovmesh._tiling import grid
from markovmesh._io import limits, windowed
grid.MAX_CHUNK_VALUES = windowed.WINDOW_VALUES = limits.WINDOWED_BYTES = 1 << 20
cap(90)
print(outcome(lambda: mm.read_image("a.tif")))
print(main("segment a.tif -n 3 --model mesh -j 2 -o out.tif --quiet".split()))
"""
    assert run_capped(script, tmp_path) == ["memory", "0"]
    assert (
        np.mean(mm.read_labels(tmp_path / "out.tif") != np.tile(waves((256, 256)), (6, 6))) < 0.02
    )
