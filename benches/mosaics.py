"""Mosaics of scikit-image's brick, grass and gravel, with known labels."""

import numpy as np
from numpy.typing import NDArray
from skimage import data, transform

LAYOUTS = ("bands", "disc", "tiles", "cells")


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
