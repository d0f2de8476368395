"""The cost of long time-lapses and of a gigapixel OME-Zarr, and the errors under bleaching."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import markovmesh as mm
import numpy as np
import tifffile
import zarr
from scipy import ndimage


def regions(side, classes, seed=0):
    fields = np.random.default_rng(seed).normal(size=(classes, side, side))
    return ndimage.gaussian_filter(fields, (0, 10, 10), mode="wrap").argmax(axis=0)


def tile(side):
    noise = np.random.default_rng(1).normal(0, 20, (side, side))
    return np.clip(80 + 60 * regions(side, 2) + noise, 0, 255).astype(np.uint8)


def cost(source, output):
    """The command's own processor time and peak memory, on one thread."""
    options = ["-n", "2", "-o", output, "-q", "-j", "1"]
    child = subprocess.Popen([sys.executable, "-m", "markovmesh", "segment", source, *options])
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss // 1024} MiB"


def lengths(folder):
    frame = tile(512).astype(np.uint16)
    for count in 50, 500:
        frames = (np.roll(frame, time, 1) for time in range(count))
        options = {"shape": (count, 512, 512), "dtype": frame.dtype, "metadata": {"axes": "TYX"}}
        tifffile.imwrite(folder / "t.tif", frames, imagej=True, **options)
        print(f"{count} time points: {cost(folder / 't.tif', folder / 'labels.tif')}")


def gigapixel(folder):
    group = zarr.open_group(folder / "a.ome.zarr", mode="w", zarr_format=2)
    level = group.create_array("0", shape=(2**15, 2**15), chunks=(1024, 1024), dtype="uint8")
    band = np.tile(tile(1024), 32)
    for top in range(0, 2**15, 1024):
        level[top : top + 1024] = band
    axes = [{"name": name, "type": "space"} for name in "yx"]
    group.attrs["multiscales"] = [{"axes": axes, "datasets": [{"path": "0"}]}]
    print(f"32,768 x 32,768: {cost(folder / 'a.ome.zarr', folder / 'labels.ome.zarr')}")


def bleaching(folder):
    """Drifting regions with shot noise. The error is that of the worst of 12 time points."""
    fades = {
        "none": np.ones(12),
        "exponential to 0.3": np.geomspace(1, 0.3, 12),
        "linear to 0.4": np.linspace(1, 0.4, 12),
        "to a plateau of 0.35": 0.35 + 0.65 * np.exp(-np.arange(12) / 2),
    }
    for classes in 2, 3:
        truth = np.array([np.roll(regions(192, classes), 2 * time, 1) for time in range(12)])
        for name, gains in fades.items():
            film = 100 + np.random.default_rng(2).poisson((10 + 40 * truth) * gains[:, None, None])
            found = mm.segment(film, classes, axes="TYX"), mm.segment(list(film), classes)
            errors = (np.mean(labels != truth, axis=(1, 2)).max() for labels in found)
            print("{} classes, {}: {:.1%}; as a list {:.1%}".format(classes, name, *errors))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (bleaching, lengths, gigapixel)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    for part in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as name:
            parts[part](Path(name))
