"""Failed writes, and files that are not ours, lose nothing."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import markovmesh as mm
import numpy as np
import pytest
from filming import encode, shot
from markovmesh._cli import main
from markovmesh._io import atomic_write, is_own_output, locked, write_image
from numpy.testing import assert_array_equal
from PIL import Image

TRUTH = np.indices((40, 48))[1] // 16
GREY = (60 + 60 * TRUTH + np.random.default_rng(0).normal(0, 3, TRUTH.shape)).astype(np.uint8)

posix = pytest.mark.skipif(os.name != "posix", reason="signals and resource limits")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(GREY).save("a.png")


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@contextmanager
def disk_full_after(size):
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def check_fails_cleanly(name, write):
    write()
    before = files()
    size = len(before[name])
    for limit in 0, size // 2, size - 40:
        with pytest.raises(OSError, match=name), disk_full_after(limit):
            write()
        assert files() == before


@posix
@pytest.mark.parametrize(
    "name", ["b.png", "b.jpg", "b.tif", "b.ome.tif", "b.nii", "b.nii.gz", "b.npy"]
)
def test_a_full_disk_keeps_the_old_image(name):
    if ".nii" in name:
        pytest.importorskip("nibabel")
    check_fails_cleanly(name, lambda: write_image(name, GREY))


@posix
@pytest.mark.parametrize("is_masked", [False, True])
def test_a_full_disk_keeps_the_old_geotiff(scene, is_masked):
    values = np.tile(GREY, (8, 8))
    like, values = scene(values[None]), np.ma.MaskedArray(values, is_masked & (values > 120))
    check_fails_cleanly("b.tif", lambda: write_image("b.tif", values, like=like))


@posix
def test_a_full_disk_keeps_the_old_model():
    model = mm.TreeHMM(3).fit(GREY)
    check_fails_cleanly("m.npz", lambda: model.save("m.npz"))


@posix
@pytest.mark.parametrize("name", ["b.mp4", "b.mkv"])
def test_a_full_disk_keeps_the_old_video(name, capsys):
    encode("a.mp4", shot(1, 5))

    def write():
        if main(["changes", "a.mp4", "--overlay", name, "-j", "1"]):
            raise OSError(capsys.readouterr().err)

    check_fails_cleanly(name, write)


@posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
@pytest.mark.parametrize(
    "call",
    ["mm.write_labels('a_labels.png', [[0]])", "main('segment a.png b.png -n 3 -j 2'.split())"],
)
def test_a_terminated_write_leaves_nothing(name, call):
    Image.fromarray(GREY).save("b.png")
    before = files()
    code = f"""
import os, signal, time, markovmesh as mm
from markovmesh._cli import main
def fsync(_):
    os.kill(os.getpid(), signal.{name})
    time.sleep(0.2)
    raise OSError("too late")
signal.signal(signal.{name}, signal.SIG_DFL)
os.fsync = fsync
{call}
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -getattr(signal, name)
    assert files() == before


def test_a_programs_own_signal_handler_is_left_alone():
    before = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        with atomic_write("b.txt"):
            assert signal.getsignal(signal.SIGTERM) is signal.SIG_IGN
    finally:
        signal.signal(signal.SIGTERM, before)


def test_replacing_a_raster_removes_its_sidecars_and_no_one_elses():
    mm.write_labels("a.tif", TRUTH)
    kept = {"a.png.aux.xml", "a.pgw", "a.wld", "a.tab", "a.aux", "a.prj", "a.png", "a.tif"}
    for name in {"a.tif.ovr", "a.tif.aux.xml", "a.tif.msk", "a.tfw", *kept} - set(files()):
        Path(name).write_text("text")
    mm.write_labels("a.tif", TRUTH)
    assert set(files()) == kept


def test_a_projection_that_needs_a_sidecar_keeps_it(rasterio, scene):
    crs = rasterio.CRS.from_proj4("+proj=eck1 +datum=WGS84")
    mm.write_labels("b.tif", TRUTH, like=scene(GREY[None], crs=crs))
    with rasterio.open("b.tif") as written:
        assert written.crs == crs
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize(
    "line",
    [
        "segment a.png -n 3 --table t.csv",
        "segment a.png -n 3 --table t.txt",
        "segment a.png -n 3 -o b.npy",
        "segment a.png -n 3 --probabilities b.npy",
        "segment a.png -n 3 --save-model m.npz",
        "train a.png mask.png --published --block-size 4 -o m.npz",
        "distance a.png mask.png --table t.csv",
        "cuts a.mp4 -o t.csv",
        "cuts a.mp4 -o t.json",
    ],
)
def test_only_our_own_files_are_replaced_unasked(line, capsys):
    Image.fromarray(TRUTH.astype(np.uint8)).save("mask.png")
    if "mp4" in line:
        encode("a.mp4", shot(1, 5) + shot(2, 5))
    path = Path(line.split()[-1])
    if path.suffix in (".npy", ".npz"):
        (np.save if path.suffix == ".npy" else np.savez)(path, GREY)
    else:
        path.write_text(
            '[\n{"kind": 1}]' if path.suffix == ".json" else "file,label,pixels,fraction\n"
        )
    before = files()
    assert main(line.split()) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert files() == before
    assert main([*line.split(), "--overwrite"]) == 0
    assert main(line.split()) == 0


def test_our_npy_files_are_ordinary_ones():
    mm.write_labels("b.npy", TRUTH)
    assert_array_equal(np.load("b.npy", mmap_mode="r"), TRUTH)
    assert is_own_output(Path("b.npy"))


def test_index_commands_take_turns():
    for name in "xy":
        Path(name).mkdir()
        Image.fromarray(GREY).save(f"{name}/a.png")
    commands = [
        threading.Thread(target=main, args=[["index", name, "-o", "i.npz"]]) for name in "xy"
    ]
    with locked(Path("i.npz")):
        for command in commands:
            command.start()
            command.join(0.3)
        assert not Path("i.npz").exists()
    for command in commands:
        command.join()
    assert sorted(Path(path).parent.name for path in mm.load("i.npz").paths_) == ["x", "y"]
    assert not list(Path().glob(".*"))
