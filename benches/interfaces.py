"""Time and peak memory of each job, through Python and the command line, on unlike inputs."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import markovmesh as mm
import numpy as np
from common import arguments, header, row, seconds
from numpy.typing import NDArray
from PIL import Image


def photograph(folder: Path, side: int) -> NDArray:
    """A mosaic of photographs, so that a large image is not a smooth enlargement."""
    paths = sorted((folder / "bsds/images").iterdir())
    count = -(-side // 320)
    tiles = [mm.read_image(paths[at % len(paths)])[:320, :320] for at in range(count * count)]
    mosaic = np.vstack([np.hstack(tiles[at : at + count]) for at in range(0, len(tiles), count)])
    return np.ascontiguousarray(mosaic[:side, :side])


def inputs(folder: Path) -> dict[str, Callable[[], NDArray]]:
    rng = np.random.default_rng(0)
    return {
        "64 x 64": lambda: photograph(folder, 320)[::5, ::5].copy(),
        "one row of 100,000": lambda: photograph(folder, 320).reshape(1, -1, 3)[:, :100_000],
        "grey noise, 512 x 512": lambda: rng.integers(0, 256, (512, 512, 1), np.uint8),
        "4 megapixels": lambda: photograph(folder, 2000),
        "200 bands, 166 x 172": lambda: np.tile(np.load(folder / "salinas/cube.npy"), (2, 2, 1)),
        "64 states, 512 x 512": lambda: photograph(folder, 512),
        "a volume, 128 cubed": lambda: (
            photograph(folder, 1450)[..., 1].ravel()[: 128**3].reshape(128, 128, 128, 1)
        ),
        "40 megapixels": lambda: photograph(folder, 6325),
    }


def kmeans(image: NDArray, states: int) -> None:
    from sklearn.cluster import KMeans

    KMeans(states, random_state=0).fit(image.reshape(-1, image.shape[-1]).astype(np.float32))


def peak_megabytes(work: Callable[[], object]) -> int:
    """How far the work raises the resident size. It needs Linux."""

    def read(field: str) -> int:
        return int(Path("/proc/self/status").read_text().split(field + ":")[1].split()[0])

    Path("/proc/self/clear_refs").write_text("5")
    before = read("VmRSS")
    work()
    return max(0, read("VmHWM") - before) // 1024


def images(folder: Path) -> None:
    header("input", "KMeans, ms", "MeshHMM, ms", "segment, ms", "segment's peak, MB")
    for name, make in inputs(folder).items():
        image, states = make(), 64 if "64 states" in name else 8
        repeats = 7 if image.size < 10**6 and states == 8 else 1
        segment = partial(mm.segment, image, states, channel_axis=-1)
        peak = peak_megabytes(segment)
        jobs = [
            partial(kmeans, image, states),
            partial(mm.MeshHMM(states, channel_axis=-1).fit_predict, image)
            if image.ndim == 3
            else None,
            segment,
        ]
        row(name, *(round(1000 * seconds(job, repeats)) if job else "" for job in jobs), peak)


def batches(folder: Path) -> None:
    header("predict on 64 images of 128 x 128", "one thread, ms", "two, ms", "times faster")
    batch = list(
        photograph(folder, 1024).reshape(8, 128, 8, 128, 3).swapaxes(1, 2).reshape(64, 128, 128, 3)
    )
    for model in (mm.MeshHMM(8).fit(batch), mm.TreeHMM(8).fit(batch)):
        one, two = (seconds(partial(model.set_params(n_jobs=n).predict, batch)) for n in (1, 2))
        row(type(model).__name__, round(1000 * one), round(1000 * two), one / two)


def run(*words: object) -> None:
    subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)


def start_up(folder: Path) -> None:
    header("start-up", "ms", "over import numpy")
    numpy = seconds(partial(run, "-c", "import numpy"), 9)
    row("import numpy", round(1000 * numpy), 1)
    for code in ("import markovmesh", "from markovmesh import segment", "from markovmesh import *"):
        ours = seconds(partial(run, "-c", code), 9)
        row(code, round(1000 * ours), ours / numpy)
    header("command", "ms", "the same work in Python, ms", "overhead over import numpy")
    with tempfile.TemporaryDirectory() as name:
        scratch, picture = Path(name), photograph(folder, 1280)
        (scratch / "small").mkdir()
        for at, tile in enumerate(
            picture.reshape(10, 128, 10, 128, 3).swapaxes(1, 2).reshape(100, 128, 128, 3)
        ):
            Image.fromarray(tile).save(scratch / "small" / f"{at:03}.png")
        small = sorted((scratch / "small").iterdir())
        film = folder / "video/bikes.mp4"
        jobs = {
            "segment one file": (
                ["segment", small[0], "--states", 8, "--output", scratch / "labels.png"],
                lambda: mm.write_labels(scratch / "own.png", mm.segment(small[0], 8)),
            ),
            "segment 100 files": (
                ["segment", scratch / "small", "--states", 8, "--output", scratch / "out"],
                lambda: [
                    mm.write_labels(scratch / "own.png", part) for part in mm.segment(small, 8)
                ],
            ),
            "distance": (["distance", *small[:2]], lambda: mm.distance(*small[:2])),
            "cuts": (["cuts", film], lambda: mm.video.find_boundaries(film)),
        }
        for title, (words, work) in jobs.items():
            whole, own = seconds(partial(run, "-m", "markovmesh", *words), 3), seconds(work, 3)
            row(title, round(1000 * whole), round(1000 * own), (whole - own) / numpy)


PARTS = {part.__name__: part for part in (images, batches, start_up)}

if __name__ == "__main__":
    options = arguments(__doc__, PARTS)
    for part in options.parts:
        PARTS[part](options.data)
