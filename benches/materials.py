"""A synthetic set of material textures, each seen at many scales, slants and lights.

It imitates the plan of KTH-TIPS. Seven materials are random reliefs that are lit from a random
side, and three are scikit-image's photographs of brick, grass and gravel.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage import data

SIDE = 200
_CANVAS = 768


def _noise(rng: np.random.Generator, width: float | tuple[float, float]) -> NDArray:
    white = np.fft.rfft2(rng.standard_normal((_CANVAS, _CANVAS)))
    field = np.fft.irfft2(ndimage.fourier_gaussian(white, width, _CANVAS))
    return field / field.std()


def _reliefs(rng: np.random.Generator) -> dict[str, NDArray]:
    """Heights, in pixels."""
    rows, cols = np.indices((_CANVAS, _CANVAS))

    def threads(along: NDArray, period: float, wobble: float) -> NDArray:
        return np.sin(2 * np.pi * along / period + wobble * _noise(rng, 12))

    def pores(width: float, level: float) -> NDArray:
        return -np.maximum(_noise(rng, width) - level, 0) * width

    return {
        "sandpaper": 0.35 * _noise(rng, 1.0),
        "peel": 0.5 * _noise(rng, 3.0) + 0.5 * pores(1.5, 1.5),
        "sponge": pores(3.0, 0.3) + 0.2 * _noise(rng, 1.0),
        "bread": 0.7 * pores(5.0, 0.8) + pores(2.0, 0.8) + 0.2 * _noise(rng, 1.0),
        "cotton": 0.5 * threads(rows, 6, 0.3) * threads(cols, 6, 0.3) + 0.15 * _noise(rng, 1.0),
        "linen": 0.5 * threads(rows, 8, 0.8) * threads(cols, 8, 0.8) + 0.3 * _noise(rng, (1, 8)),
        "foil": 4 * np.abs(_noise(rng, 10)) + 1.5 * np.abs(_noise(rng, 5)),
    }


def _view(surface: NDArray, side: int, rng: np.random.Generator) -> NDArray:
    """A random crop: over two octaves of scale, a little turned and slanted, and never sharp."""
    zoom, turn = 2 ** rng.uniform(-1, 1), rng.normal(0, 0.08)
    rotation = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    matrix = rotation * zoom * rng.uniform(1, 1.15, 2) / 2
    offset = rng.uniform(0, len(surface), 2)
    fine = ndimage.affine_transform(
        surface, matrix, offset, (2 * side, 2 * side), order=1, mode="reflect"
    )
    view = fine.reshape(side, 2, side, 2).mean(axis=(1, 3))
    return ndimage.gaussian_filter(view, rng.uniform(0.3, 0.9))


def materials(per_class: int = 40, seed: int = 0) -> tuple[list[NDArray], list[str]]:
    """Grey 8-bit images, and the name of each one's material."""
    rng = np.random.default_rng(seed)
    surfaces = {}
    for name, heights in _reliefs(rng).items():
        down, right = np.gradient(heights)
        length = np.sqrt(1 + down**2 + right**2)
        lights = [(0.0, 0.25), (0.7, 0.0), (0.0, 0.7)]
        surfaces[name] = [
            0.1 + 0.45 * np.maximum(1 + a * down + b * right, 0) / length for a, b in lights
        ]
    for name in ("brick", "grass", "gravel"):
        surfaces[name] = [getattr(data, name)() / 255]
    images, names = [], []
    for name, lit in surfaces.items():
        for number in range(per_class):
            view = _view(lit[number % len(lit)], SIDE, rng)
            light = rng.uniform(0.6, 1.3) * (1 + rng.normal(0, 0.1) * np.linspace(-1, 1, SIDE))
            seen = 255 * view * light + rng.normal(0, 1.5, view.shape)
            images.append(seen.clip(0, 255).round().astype(np.uint8))
            names.append(name)
    return images, names
