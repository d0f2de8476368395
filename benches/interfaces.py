"""Time and peak memory of each job, through Python and the command line, on unlike inputs."""

import ctypes
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import markovmesh as mm
import numpy as np
from common import arguments, header, row, seconds
from numpy.typing import NDArray
from PIL import Image

_PEAK_OF_COMMAND = """
from markovmesh._cli import main
main()
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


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
    """How far the work raises the resident size. It needs Linux and glibc."""

    def read(field: str) -> int:
        return int(Path("/proc/self/status").read_text().split(field + ":")[1].split()[0])

    # Memory that the allocator kept from earlier work would hide the rise.
    ctypes.CDLL(None).malloc_trim(0)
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
        works = [
            partial(kmeans, image, states),
            partial(mm.MeshHMM(states, channel_axis=-1).fit_predict, image)
            if image.ndim == 3
            else None,
            segment,
        ]
        row(name, *(round(1000 * seconds(job, repeats)) if job else "" for job in works), peak)


def small_inputs(folder: Path) -> None:
    """On small inputs every method's time depends on the picture, so one picture says little."""
    header("12 photographs: least, median, most", "MeshHMM over KMeans", "segment over it", "ms")
    pictures = [mm.read_image(path) for path in sorted((folder / "bsds/images").iterdir())[-12:]]
    for name, cut in {
        "64 x 64": lambda picture: picture[:320:5, :320:5].copy(),
        "one row of 100,000": lambda picture: picture.reshape(1, -1, 3)[:, :100_000],
    }.items():
        works = (
            partial(kmeans, states=8),
            mm.MeshHMM(8).fit_predict,
            partial(mm.segment, n_states=8),
        )
        peer, mesh, tree = np.array(
            [[seconds(partial(work, cut(one)), 7) for one in pictures] for work in works]
        )
        spans = (np.percentile(x, [0, 50, 100]) for x in (mesh / peer, tree / peer, 1000 * tree))
        row(name, *(", ".join(f"{value:.3g}" for value in span) for span in spans))


def _peers() -> dict[str, Callable[..., object]]:
    """What users would reach for: each takes the image, its probabilities and its strokes."""
    from scipy import ndimage
    from skimage.feature import multiscale_basic_features
    from skimage.future import fit_segmenter, predict_segmenter
    from sklearn.ensemble import RandomForestClassifier

    def filters(image: NDArray) -> NDArray:
        # The filters need more than one row, and three channels are enough for their time.
        image = np.repeat(image, 3, axis=0) if len(image) == 1 else image
        return multiscale_basic_features(image[..., :3], channel_axis=-1, sigma_max=4)

    def forest(image: NDArray, _: NDArray, strokes: NDArray) -> None:
        features = filters(image)[: len(image)]
        trees = RandomForestClassifier(50, n_jobs=-1, random_state=0)
        predict_segmenter(features, fit_segmenter(strokes + np.uint8(1), features, trees))

    def histograms(image: NDArray, *_: NDArray) -> None:
        for part in (image, image[:, ::-1]):
            np.histogramdd(part.reshape(-1, part.shape[-1]), 8)

    return {
        "smooth": lambda _, chances, __: ndimage.gaussian_filter(
            chances, 2, axes=range(chances.ndim - 1)
        ),
        "texture": lambda image, *_: kmeans(filters(image)[: len(image)], 8),
        "strokes": forest,
        "distance": histograms,
    }


def jobs(folder: Path) -> None:
    """The other jobs, beside a blur of the probabilities, k-means on filters, a random forest on
    filters, and colour histograms."""
    ours: dict[str, Callable[..., object]] = {
        "smooth": lambda _, chances, __: mm.smooth(chances),
        "texture": lambda image, *_: mm.segment(image, 8, features="texture", channel_axis=-1),
        "strokes": lambda image, _, strokes: (
            mm.SemanticSegmenter(channel_axis=-1).fit(image, strokes).predict(image)
        ),
        "distance": lambda image, *_: mm.distance(image, image[:, ::-1], channel_axis=-1),
    }
    header("input: ours / the peer's ms (our peak, MB)", *ours)
    peers, rng = _peers(), np.random.default_rng(0)
    for name, make in list(inputs(folder).items())[:-1]:
        if "states" in name:
            continue
        image, cells = make(), []
        shade = image[..., 0].astype(np.float32)
        levels = 3 * (shade - shade.min()) / np.ptp(shade)
        odds = np.exp(-2 * np.square(levels[..., None] - np.arange(4, dtype=np.float32)))
        is_painted = rng.random(shade.shape) < min(0.1, 5000 / shade.size)
        strokes = np.where(is_painted, levels.round(), 255).astype(np.uint8)
        given = image, odds / odds.sum(axis=-1, keepdims=True), strokes
        for job, work in ours.items():
            if job == "distance" and (image.ndim > 3 or image.shape[-1] > 3):
                cells.append("")
                continue
            peak = peak_megabytes(partial(work, *given))
            repeats = 3 if shade.size < 10**6 else 1
            own, peer = (
                1000 * seconds(partial(one, *given), repeats) for one in (work, peers[job])
            )
            cells.append(f"{own:.0f} / {peer:.0f} ({peak})")
        row(name, *cells)


def batches(folder: Path) -> None:
    header("predict on 64 images of 128 x 128", "one thread, ms", "two, ms", "times faster")
    batch = list(
        photograph(folder, 1024).reshape(8, 128, 8, 128, 3).swapaxes(1, 2).reshape(64, 128, 128, 3)
    )
    for model in (mm.MeshHMM(8).fit(batch), mm.TreeHMM(8).fit(batch)):
        one, two = (seconds(partial(model.set_params(n_jobs=n).predict, batch)) for n in (1, 2))
        row(type(model).__name__, round(1000 * one), round(1000 * two), one / two)


def run(*words: object) -> bytes:
    return subprocess.check_output([sys.executable, *map(str, words)])


def start_up(folder: Path) -> None:
    header("start-up", "ms", "over import numpy")
    numpy = seconds(partial(run, "-c", "import numpy"), 9)
    row("import numpy", round(1000 * numpy), 1)
    for code in ("import markovmesh", "from markovmesh import segment", "from markovmesh import *"):
        ours = seconds(partial(run, "-c", code), 9)
        row(code, round(1000 * ours), ours / numpy)


def _small_files(folder: Path, scratch: Path) -> list[Path]:
    (scratch / "small").mkdir()
    tiles = photograph(folder, 1280).reshape(10, 128, 10, 128, 3).swapaxes(1, 2)
    for at, tile in enumerate(tiles.reshape(100, 128, 128, 3)):
        Image.fromarray(tile).save(scratch / "small" / f"{at:03}.png")
    return sorted((scratch / "small").iterdir())


def _some(folder: Path, scratch: Path, count: int) -> Path:
    """A copy of a folder's first files."""
    copy = scratch / "_".join(folder.parts[-2:])
    copy.mkdir()
    for path in sorted(folder.iterdir())[:count]:
        shutil.copy(path, copy)
    return copy


def commands(folder: Path) -> None:
    header("command", "ms", "the same work in Python, ms", "overhead over import numpy", "peak, MB")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        small, out, own = _small_files(folder, scratch), scratch / "out", scratch / "own"
        streets, masks = (
            _some(folder / "camvid/train" / part, scratch, 20) for part in ("images", "masks")
        )
        model, index, mesh = scratch / "model.npz", scratch / "index.npz", scratch / "mesh.npz"
        film, still = folder / "video/bikes.mp4", folder / "video/carphone_pristine.mp4"
        large = scratch / "large.tif"
        Image.fromarray(photograph(folder, 2000)).save(large)
        mm.MeshHMM(8).fit(small[0]).save(mesh)
        own.mkdir()

        def write(images: Iterable[NDArray]) -> None:
            for at, image in enumerate(images):
                mm.write_labels(own / f"{at}.png", image)

        cases = {
            "segment one small file": (
                ["segment", small[0], "-n", 8, "-o", out],
                lambda: write([mm.segment(small[0], 8)]),
            ),
            "segment 100 small files": (
                ["segment", scratch / "small", "-n", 8, "-o", out],
                lambda: write(mm.segment(small, 8)),
            ),
            "segment 4 megapixels": (
                ["segment", large, "-n", 8, "--format", "png", "-o", out],
                lambda: write([mm.segment(large, 8)]),
            ),
            "train on 20 street scenes": (
                ["train", streets, masks, "-o", model],
                lambda: mm.SemanticSegmenter().fit(streets, masks).save(own / "model.npz"),
            ),
            "predict them": (
                ["predict", model, streets, "-o", out],
                lambda: write(mm.load(model).predict(streets)),
            ),
            "evaluate them": (
                ["evaluate", model, streets, masks],
                lambda: mm.load(model).evaluate(streets, masks),
            ),
            "sample": (
                ["sample", mesh, "-o", scratch / "drawn.png"],
                lambda: Image.fromarray(mm.load(mesh).sample((256, 256)).image).save(
                    own / "drawn.png"
                ),
            ),
            "distance": (["distance", *small[:2]], lambda: mm.distance(*small[:2])),
            "index 100 small files": (
                ["index", scratch / "small", "--rebuild", "-o", index],
                lambda: mm.ImageIndex().fit(small).save(own / "index.npz"),
            ),
            "search them": (
                ["search", small[0], "--index", index],
                lambda: mm.load(index).query(small[0]),
            ),
            "cuts": (["cuts", film], lambda: mm.video.find_boundaries(film)),
            "changes": (
                ["changes", still, "-o", out],
                lambda: write(mm.video.find_changes(still)),
            ),
        }
        for title, (words, work) in cases.items():
            # In turns, since the machine's speed drifts by more than the overhead of a long job.
            works = (
                partial(run, "-c", "import numpy"),
                partial(run, "-m", "markovmesh", *words),
                work,
            )
            times = np.array([[seconds(one, 1) for one in works] for _ in range(5)])
            _, whole, alone = np.median(times, axis=0)
            overhead = np.median((times[:, 1] - times[:, 2]) / times[:, 0])
            peak = int(run("-c", _PEAK_OF_COMMAND, *words).split()[-2]) // 1024
            row(title, round(1000 * whole), round(1000 * alone), overhead, peak)


PARTS = {part.__name__: part for part in (images, small_inputs, jobs, batches, start_up, commands)}

if __name__ == "__main__":
    options = arguments(__doc__, PARTS)
    for part in options.parts:
        PARTS[part](options.data)
