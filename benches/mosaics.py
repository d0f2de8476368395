"""Mosaics of real textures, with known labels."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from skimage import color, data, io, transform

LAYOUTS = ("bands", "disc", "tiles", "cells")
#: Files of other materials, each with the zoom that makes its grain about as fine as gravel's.
#: Those of the second set had no part in choosing the method.
OTHERS = {
    "tuning": {
        "isbi2012/images/00.png": 0.5,
        "monuseg/images/TCGA-2Z-A9J9.png": 0.5,
        "superalloy/images/val_spot1_180d_6.png": 0.3,
    },
    "held out": {
        "mitochondria/images/training0000.png": 0.35,
        "monuseg/images/TCGA-IZ-8196.png": 0.5,
        "superalloy/images/other_45kx_SE_15kV-etched_0.png": 0.3,
    },
}


def layout(name: str, side: int, rng: np.random.Generator) -> NDArray:
    """Three labels: slanted bands, a disc between two halves, 4 x 4 tiles, or 12 Voronoi cells."""
    rows, cols = np.indices((side, side)) / side
    if name == "bands":
        return np.digitize(cols + 0.2 * rows, [0.43, 0.77])
    if name == "disc":
        return np.where(np.hypot(rows - 0.5, cols - 0.5) < 0.3, 2, cols > 0.5)
    if name == "tiles":
        return ((rows * 4).astype(int) + (cols * 4).astype(int)) % 3
    centres = rng.random((12, 2, 1, 1))
    return np.hypot(rows - centres[:, 0], cols - centres[:, 1]).argmin(axis=0) % 3


def mosaic(
    name: str, side: int = 512, zoom: float = 1.0, *, equalised: bool = False, seed: int = 0
) -> tuple[NDArray, NDArray]:
    """An 8-bit image and its labels. With `equalised`, the materials have one mean brightness."""
    rng = np.random.default_rng(seed)
    truth = layout(name, side, rng)
    tiles = []
    for source in rng.permutation([data.brick(), data.grass(), data.gravel()]):
        tile = transform.rescale(source.astype(float), zoom, anti_aliasing=zoom < 1)
        tile = np.pad(tile, (0, max(0, side - len(tile))), mode="symmetric")[:side, :side]
        tiles.append(tile - tile.mean() + 120 if equalised else tile)
    return np.choose(truth, tiles).clip(0, 255).round().astype(np.uint8), truth


def _random_layout(shape: NDArray, count: int, rng: np.random.Generator) -> tuple[str, NDArray]:
    rows, cols = np.indices(shape)
    width = rng.choice([size for size in (64, 96, 128, 192) if size <= min(shape) / 2])
    kind = rng.choice(["tiles", "cells", "waves", "rings", "sectors"])
    down, across = rows - shape[0] * rng.uniform(0.4, 0.6), cols - shape[1] * rng.uniform(0.4, 0.6)
    if kind == "tiles":
        return f"tiles of {width}", (rows // width + cols // width) % count
    if kind == "cells":
        centres = rng.random((4 * count, 2, 1, 1)) * shape[:, None, None]
        return kind, np.hypot(rows - centres[:, 0], cols - centres[:, 1]).argmin(axis=0) % count
    if kind == "waves":
        place = (rows + 0.08 * shape[0] * np.sin(cols * 9 / shape[1])) / shape[0]
        return kind, (place * (count + 1)).clip(0, count).astype(int) % count
    if kind == "rings":
        return kind, (np.hypot(down, across) * count * 1.7 / min(shape)).astype(int) % count
    turns = np.arctan2(down, across) / (2 * np.pi) + rng.random()
    return kind, np.floor(turns * count).astype(int) % count


def varied(folder: Path, part: str, number: int = 120) -> Iterator[tuple[str, NDArray, NDArray]]:
    """Descriptions, 8-bit images and labels, of 2 to 4 materials at random zooms and angles.

    Every other mosaic has only brick, grass and gravel. `part` is a key of `OTHERS`.
    """
    sources = {name: (getattr(data, name)() / 255, 1.0) for name in ("brick", "grass", "gravel")}
    for path, zoom in OTHERS[part].items():
        image = io.imread(folder / "real" / path)
        grey = color.rgb2gray(image[..., :3]) if image.ndim == 3 else image / 255
        sources[path.split("/")[0]] = grey, zoom
    for index in range(number):
        rng = np.random.default_rng([list(OTHERS).index(part), index])
        pool, count = (3, rng.choice([2, 3, 3])) if index % 2 == 0 else (6, rng.integers(2, 5))
        names = rng.permutation(list(sources)[:pool])[:count]
        shape = np.array([(256, 256), (384, 384), (400, 600), (512, 512), (768, 768)][index % 5])
        kind, truth = _random_layout(shape, count, rng)
        # Larger pictures have coarser grain, within what the narrowest regions can show.
        zoom = rng.uniform(0.6, 1.2) * (1 if kind.startswith("tiles") else min(shape) / 512) ** 0.5
        is_equalised, is_turned = rng.random(2) < 0.5
        layers = []
        for name in names:
            source, own_zoom = sources[name]
            layer = transform.rescale(source, zoom * own_zoom, anti_aliasing=zoom * own_zoom < 1)
            move = transform.EuclideanTransform(
                rotation=is_turned * rng.uniform(0, np.pi), translation=rng.uniform(0, 512, 2)
            )
            layer = transform.warp(layer, move, output_shape=shape, order=3, mode="symmetric")
            layers.append(layer - layer.mean() + 0.47 if is_equalised else layer)
        words = [f"{shape[0]} x {shape[1]}", kind, *names, f"zoom {zoom:.1f}"]
        words += ["equalised"] * int(is_equalised) + ["turned"] * int(is_turned)
        image = np.choose(truth, layers).clip(0, 1) * 255
        yield ", ".join(words), image.round().astype(np.uint8), truth


def coloured(folder: Path, part: str, number: int = 40) -> Iterator[tuple[str, NDArray, NDArray]]:
    """As `varied`, with 2 to 5 tinted materials or parts of photographs, which are less even."""
    sources = {
        "brick": data.brick()[..., None] * [1.5, 0.9, 0.7],
        "grass": data.grass()[..., None] * [0.7, 1.1, 0.5],
        "gravel": data.gravel()[..., None] * [1.0, 1.0, 1.0],
        "tissue": io.imread(folder / "real/monuseg/images/TCGA-2Z-A9J9.png")[::2, ::2],
        "door": io.imread(folder / "photos/kodim02.png")[20:170, :280],
        "fur": io.imread(folder / "photos/mandrill.tiff")[:170, :110],
        "sea": io.imread(folder / "real/polsar/images/san_francisco.png")[200:380, 20:300],
        "stars": data.hubble_deep_field()[::2, ::2],
        "wall": io.imread(folder / "photos/kodim01.png")[190:260, 20:500],
    }
    side, first = 448, number * list(OTHERS).index(part)
    layers = {
        name: np.pad(source[..., :3], ((0, side), (0, side), (0, 0)), "symmetric")[:side, :side]
        for name, source in sources.items()
    }
    for seed in range(first, first + number):
        rng = np.random.default_rng(seed)
        count = int(rng.integers(2, 6))
        kind, truth = _random_layout(np.array([side, side]), count, rng)
        names = rng.permutation(list(layers))[:count]
        image = np.choose(truth[..., None], [layers[name] for name in names])
        yield ", ".join([kind, *names]), image.clip(0, 255).astype(np.uint8), truth
