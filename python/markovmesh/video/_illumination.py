"""Per-frame illumination and noise for a fixed camera, estimated from sampled sites."""

from typing import NamedTuple

import numpy as np

from .. import _native
from .._base.types import Array, Floats, Mask
from .._training.noise import effective_sample_fraction
from ._frames import Frame

_SAMPLED_PAIRS = 1024
#: From red, green and blue to brightness and two colour differences.
_OPPONENT = np.array(_native.Background.OPPONENT)
#: Variances in those channels, in squared levels.
_MIN_NOISE = np.array([4.0, 4.0, 4.0])
_MIN_CONTRAST = np.array([500.0, 150.0, 150.0])
#: An encoder freezes the noise of a still scene, but leaves errors this large around what moves.
_CODEC_NOISE = np.array([45.0, 90.0, 90.0])
_UNCHANGED = np.tile([1.0, 0, 0, 0, 0, 0, 0], (3, 1))


class Illumination(NamedTuple):
    """The core's lighting model, and the weight that correlated noise leaves to each site."""

    terms: list[list[float]]
    white: float
    level: float
    noise: list[float]
    contrast: list[float]
    weight: float


class IlluminationEstimator:
    def __init__(self, initial: list[Frame]) -> None:
        rows, cols = self._size = initial[0].pixels.shape[:2]
        # Sites come in pairs side by side, which show how correlated the noise is.
        lefts = np.sort(
            np.random.default_rng(0).integers(max(1, rows * cols - 1), size=_SAMPLED_PAIRS)
        )
        self._sites = np.minimum(np.concatenate([lefts, lefts + 1]), rows * cols - 1).astype(
            np.uint32
        )
        self._places = self._terms_at(*np.divmod(self._sites, cols)).T.copy()
        self._is_clear = np.ones(len(self._sites), bool)
        self._terms = _UNCHANGED
        #: [kind, channel]: a residual times its neighbour's, and times itself, in recent frames
        self._products = np.zeros((2, 3))
        self._frames = 0
        self._mean_noise = 0.0
        #: Whether no light makes the background fit the last frame nearly as well as usual.
        self.is_lost = False

    def _terms_at(self, row: Array, col: Array) -> Floats:
        y, x = (2.0 * row + 1) / self._size[0] - 1, (2 * col + 1) / self._size[1] - 1
        return np.stack(np.broadcast_arrays(1.0, x, y, x * x, x * y, y * y), axis=-1)

    def _sample(self, frame: Frame) -> Floats:
        return np.asarray(frame.pixels.reshape(-1, 3).take(self._sites, axis=0), np.float64)

    def first_background(self, initial: list[Frame]) -> _native.Background:
        """The median of the initial frames under one light, so that what moves is left out."""
        # Black frames, as when a camera starts, say nothing about the scene.
        brightness = [np.median(np.abs(np.nan_to_num(self._sample(frame)))) for frame in initial]
        least = np.quantile(brightness, 0.75) / 4
        initial = [frame for frame, own in zip(initial, brightness, strict=True) if own >= least]
        initial = initial[:: 1 + len(initial) // 13]
        middle = initial[len(initial) // 2]
        reference = self._sample(middle)
        places = self._terms_at(*np.ogrid[: self._size[0], : self._size[1]]).astype(np.float32)
        stack = np.empty((*middle.pixels.shape, len(initial)), np.float32)
        for index, frame in reversed(list(enumerate(initial))):
            self._fit(self._sample(frame), reference, middle, rounds=5)
            terms = self._terms.astype(np.float32)
            relit = (frame.pixels - terms[:, 6]) / np.maximum(places @ terms[:, :6].T, 0.1)
            stack[..., index] = np.where(frame.pixels == middle.pixels, frame.pixels, relit)
        scene = np.sort(stack)[..., len(initial) // 2]
        misfits = np.abs(
            stack[..., 0, :] + stack[..., 1, :] + stack[..., 2, :] - scene.sum(axis=-1)[..., None]
        )
        typical = np.median(np.nan_to_num(misfits.reshape(-1, len(initial))[self._sites]))
        support = (misfits < 4 * typical + 12 * middle.level).mean(axis=-1, dtype=np.float32)
        # Where under two thirds of the frames agree, the median may be an object, and soon yields.
        return _native.Background(scene, len(initial) * (3 * support - 2).clip(0.1, 1))

    def estimate(self, frame: Frame, background: _native.Background) -> Illumination:
        """The light that turns the background into this frame, and the noise that remains."""
        seen, means = self._sample(frame), background.means(self._sites).astype(np.float64)
        residuals, is_used = self._fit(seen, means, frame, rounds=2)
        to_levels = _OPPONENT.T / frame.level
        noise, contrast, weight = _CODEC_NOISE, _MIN_CONTRAST, 1.0
        if is_used.any():
            residuals = residuals @ to_levels
            measured = _variance(residuals[is_used])
            self._track_products(residuals, is_used, measured)
            products, squares = self._products
            # Zero noise may be a codec's skipped blocks, so it does not count as white.
            is_white = (products + np.array([1, 0, 0]) < 0.25 * (squares + 1)).all()
            noise = np.maximum(measured, _MIN_NOISE if is_white else _CODEC_NOISE)
            # Noise well under what is assumed does no harm, however correlated it is.
            weight = effective_sample_fraction(min(1.0, float(products[0] / noise[0])))
            self._mean_noise += (measured[0] - self._mean_noise) / min(self._frames, 50)
            self.is_lost = measured[0] > 3 * self._mean_noise + _CODEC_NOISE[0] / 2
            contrast = _contrast(seen[is_used] @ to_levels, noise)
        noise, contrast = noise * frame.level**2, contrast * frame.level**2
        return Illumination(
            self._terms.tolist(),
            frame.white,
            frame.level,
            noise.tolist(),
            contrast.tolist(),
            weight,
        )

    def avoid(self, changed: Mask) -> None:
        """Measure the next frame away from these changes, unless they are nearly everywhere."""
        is_clear = ~changed.ravel()[self._sites]
        self._is_clear = is_clear | (is_clear.mean() < 0.2)

    def _track_products(self, residuals: Floats, is_used: Mask, variances: Floats) -> None:
        pairs = residuals.reshape(2, -1, 3)[:, is_used.reshape(2, -1).all(axis=0)]
        left, right = pairs = pairs.clip(-3 * variances**0.5, 3 * variances**0.5)
        products = np.einsum("psc,sc->pc", pairs[::-1], left) / (len(right) + 1)
        self._frames += 1
        self._products += (products - self._products) / min(self._frames, 4)

    def _fit(self, seen: Floats, means: Floats, frame: Frame, rounds: int) -> tuple[Floats, Mask]:
        """Refit the light by robust regression; give the residuals and the sites that counted."""
        white, level = frame.white, frame.level / frame.white
        seen, means = (np.divide(values.T, white, order="C") for values in (seen, means))
        is_lit = (np.abs(means).max(axis=0) > 4 * level) & ~np.isnan(seen + means).any(axis=0)
        is_used = self._is_clear & is_lit & (seen.min(axis=0) != 1)
        seen, means = np.where(is_used, seen, 0), np.where(is_used, means, 0)
        design = np.ones((3, 7, len(is_used)))
        np.multiply(means[:, None], self._places, out=design[:, :6])
        scale = np.array([1, 1, 1, 1, 1, 1, white])
        terms = self._terms / scale
        residuals = seen - (terms[:, None] @ design)[:, 0]
        quarter = np.count_nonzero(is_used) // 4
        for _ in range(rounds if is_used.any() else 0):
            squares = (residuals * residuals).sum(axis=0)
            typical = 2 * float(np.partition(squares[is_used], quarter)[quarter]) + level**2
            weights = is_used * (seen != 1) / (1 + squares / (4 * typical)) ** 2
            weighted = design * weights[:, None]
            # The ridge holds what is unidentifiable, such as gain against offset on a plain wall.
            ridge = typical * np.array([30, 300, 300, 1000, 1000, 1000, 1000])
            normal = weighted @ design.mT + np.diag(ridge)
            terms = terms + np.linalg.solve(normal, weighted @ residuals[..., None])[..., 0]
            residuals = seen - (terms[:, None] @ design)[:, 0]
        self._terms = terms * scale
        return residuals.T * white, is_used


def _variance(residuals: Floats) -> Floats:
    """From the median square, or from the lower quartile if an object spoils the median."""
    squares = np.sort(residuals.T**2)
    median, quartile = squares[:, len(residuals) // 2], squares[:, len(residuals) // 4]
    # The divisors are those quantiles for a standard normal variable.
    return np.asarray(np.minimum(median / 0.455, 1.5 * quartile / 0.1015))


def _contrast(colours: Floats, noise: Floats) -> Floats:
    """An object is taken to differ from what it hides about as the scene's parts differ."""
    least = _MIN_CONTRAST.copy()
    # In a grey video the colour channels carry no evidence, so brightness needs more contrast.
    least[1:] = np.minimum(least[1:], 5 * np.mean(colours[:, 1:] ** 2))
    least[0] = max(least[0], noise[0] * np.interp(least[1], [0, _MIN_CONTRAST[1]], [36, 9]))
    return np.asarray(np.maximum(colours.var(axis=0), least))
