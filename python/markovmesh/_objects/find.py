"""`find_objects`: separate objects from a mask."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._base import checks, progress, threads
from .._base.boxes import grow, whole, within
from .._base.parallel import in_threads, thread_count
from .._base.types import Array, Box, Floats
from .._input.image import ImageLike
from .._input.options import ChannelAxis, ReadOptions
from .._io.limits import check_object_limit
from . import kernels, morphology
from .inputs import Labelled, Spacing, each_time_point
from .watershed import Basins, ball_measure

#: How much narrower or darker than its sides a cut must be.
_MIN_DEPTH = 0.06
#: Shares of the typical object's size: less is a speck if alone, or a lump on its neighbour.
_SPECK, _LUMP = 0.1, 0.2
#: A component's vote for the typical radius grows with its own up to this many pixels.
_FULL_VOTE = 9
#: The image is blurred by this share of the typical radius, and at least a pixel.
_BLUR = 0.1
#: The background's brightness, where objects have 1 more. Above 0, it damps noise in dim objects.
_DARKEST = 0.25
#: Objects that are flatter than this are sheets.
_FLATTEST = 4
_SAMPLE_PIXELS = 1 << 16


def find_objects(
    mask: ImageLike,
    *,
    image: ImageLike | None = None,
    min_size: float | Literal["auto"] = "auto",
    split: bool = True,
    fill_holes: bool = True,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    axes: str | None = None,
    n_jobs: int | None = None,
) -> NDArray[np.int32]:
    """Number the objects of a mask from 1, in the order of their first pixels; 0 is background.

    It takes up to 2**28 pixels.

    Parameters
    ----------
    mask
        An array or a file, shaped ([depth,] rows, cols). Objects are where it is neither 0 nor
        missing, so two labels from `segment` give the bright objects, and `labels == 0` the dark.
    image
        The image behind the mask. Objects are then also cut along seams of the background's shade.
    min_size
        Objects of fewer pixels are dropped. "auto" is a tenth of the largest disc or ball that
        fits in a typical object.
    split
        Whether to separate objects that touch.
    fill_holes
        Whether to fill holes. Gaps between objects, and the inside of a thin frame, stay open.
    spacing
        A pixel's size along each axis. The default is that of the image's or the mask's file.
    channel_axis
        Where the image's channels are, if the mask's shape does not settle it.
    axes
        A letter from TCZYX for each axis of the image, which the mask has too, but for C.
        Each time point is numbered on its own.
    n_jobs
        Threads to use; None means every core. It never changes a result.
    """
    is_auto = isinstance(min_size, str) and min_size == "auto"
    least = 0 if is_auto else checks.number("min_size", min_size, 0, math.inf)

    def find(one: ImageLike, behind: ImageLike | None) -> Array:
        return find_objects(
            one,
            image=behind,
            min_size=min_size,
            split=split,
            fill_holes=fill_holes,
            spacing=spacing,
            n_jobs=n_jobs,
        )

    if found := each_time_point(mask, image, ReadOptions(channel_axis, axes), find):
        joined: NDArray[np.int32] = found[0].like_input(found[1])
        return joined
    given = Labelled.open(mask, image, spacing, channel_axis)
    check_object_limit(given.shape, given.labels.name)
    labels = given.read_labels(whole(given.shape))
    # A volume of one slice is an image: it can have holes, and its objects are discs.
    flat = tuple(0 if n == 1 and labels.ndim == 3 else slice(None) for n in labels.shape)
    flat = flat if flat.count(0) == 1 else (slice(None),) * labels.ndim
    inside = labels[flat] > 0
    sides = _working_spacing(inside, given.spacing[[span != 0 for span in flat]])

    with threads.limit(n_jobs):
        solid = kernels.with_all_holes_filled(inside) if fill_holes else inside
        prepare = partial(_prepared, inside, sides)
        strips = list(in_threads(prepare, morphology.strips(solid), thread_count()))
        if not strips:
            return np.zeros(given.shape, np.int32)
        radius = _typical_radius(np.concatenate([strip.radii for strip in strips]))
        typical = float(ball_measure(np.array(radius), inside.ndim) / sides.prod())
        least = _SPECK * typical if is_auto else least
        brightness = None
        if split and given.image is not None:
            brightness = _Brightness.of(given, labels, flat, max(1, _BLUR * radius) / sides)
        cut = partial(_cut, brightness, sides, max(_LUMP * typical, least)) if split else _whole
        parts = in_threads(cut, strips, thread_count())
        objects = _numbered(strips, parts, labels[flat], least)
    return objects.reshape(given.shape)


def _working_spacing(mask: Array, spacing: Floats) -> Floats:
    """The spacing in pixels, stretched across flat objects, whose thinness would hide any neck."""
    if mask.ndim == 3:
        crossings = [np.count_nonzero(np.diff(mask, axis=axis)) + 1 for axis in range(3)]
        chords = spacing / crossings
        spacing = spacing * np.clip(np.median(chords) / chords, 1, _FLATTEST)
    return np.asarray(spacing / spacing.min())


class _Strip(NamedTuple):
    box: Box
    mask: Array
    distance: Array  #: of the mask's pixels
    component: Array  #: likewise, from 0
    radii: Array  #: of the largest disc in each component


def _prepared(inside: Array, spacing: Floats, strip: tuple[Box, Array]) -> _Strip:
    box, solid = strip
    mask = morphology.with_holes_filled(inside[box] & solid, solid, spacing)
    distance = kernels.distances(mask, spacing)
    labels, boxes = kernels.components(mask)
    component, radii = labels[mask] - 1, np.zeros(len(boxes), np.float32)
    np.maximum.at(radii, component, distance)
    return _Strip(box, mask, distance, component, radii)


def _typical_radius(radii: Array) -> float:
    """A median that neither many specks nor one huge object can move far. Clumps hardly do."""
    radii = np.sort(radii)
    votes = np.cumsum(np.clip((radii - 1.0) / (_FULL_VOTE - 1), 1e-3, 1) ** 2)
    return float(radii[np.searchsorted(votes, votes[-1] / 2)])


@dataclass(frozen=True)
class _Brightness:
    """How far each pixel's colour lies from the background's towards the objects'."""

    pixels: Array
    background: Array
    direction: Array
    sigmas: Floats

    @classmethod
    def of(
        cls, given: Labelled, labels: Array, flat: tuple[int | slice, ...], sigmas: Floats
    ) -> "_Brightness | None":
        """None if the image does not tell the objects from the background."""
        pixels = given.read_image(whole(given.shape))[flat]
        step = max(1, labels.size // _SAMPLE_PIXELS) | 1
        at = np.unravel_index(np.arange(0, labels.size, step), labels[flat].shape)
        sample, kinds = pixels[at].astype(np.float64), labels[flat][at]
        is_known = np.isfinite(sample).all(axis=1)
        outside, inside = sample[is_known & (kinds == 0)], sample[is_known & (kinds > 0)]
        if not (len(outside) and len(inside)):
            return None
        background = np.median(outside, axis=0)
        if not (contrast := inside.mean(axis=0) - background).any():
            return None
        direction, exact = (
            contrast / (contrast @ contrast),
            np.float32 if pixels.itemsize < 4 else float,
        )
        return cls(pixels, background.astype(exact), direction.astype(exact), sigmas)

    def at(self, strip: _Strip) -> Array:
        outer = grow(strip.box, math.ceil(3 * self.sigmas.max()), self.pixels.shape[:-1])
        channels = zip(
            np.moveaxis(self.pixels[outer], -1, 0), self.background, self.direction, strict=True
        )
        terms = ((channel - level) * weight for channel, level, weight in channels)
        values = reduce(np.add, terms).astype(np.float32, copy=False)
        if self.pixels.dtype.kind == "f":
            np.nan_to_num(values, copy=False, nan=1, posinf=1, neginf=0)
        values = kernels.blurred(values, self.sigmas)[within(strip.box, outer)][strip.mask]
        return np.asarray(np.maximum(values, 0) + np.float32(_DARKEST))


def _cut(brightness: _Brightness | None, spacing: Floats, lump: float, strip: _Strip) -> Array:
    distance = morphology.smoothed(strip.mask, strip.distance, spacing)
    basins = Basins.of(strip.mask, distance, brightness.at(strip) if brightness else None, spacing)
    return basins.merge(_MIN_DEPTH, lump)[0]


def _whole(strip: _Strip) -> Array:
    return strip.component


def _numbered(
    strips: list[_Strip], parts: Iterable[Array], labels: Array, min_size: float
) -> NDArray[np.int32]:
    """One image of the strips' parts, without the small ones and without missing pixels."""
    found, firsts = [], []
    for strip, part in zip(progress.each(strips, "finding objects"), parts, strict=True):
        is_known = labels[strip.box][strip.mask] >= 0
        first = np.full(part.max() + 1, len(part) - 1)
        np.minimum.at(first, part[is_known], np.flatnonzero(is_known))
        is_kept = np.bincount(part, is_known) >= max(min_size, 1)
        places = np.unravel_index(np.flatnonzero(strip.mask)[first[is_kept]], strip.mask.shape)
        places = tuple(at + span.start for at, span in zip(places, strip.box, strict=True))
        firsts.append(np.ravel_multi_index(places, labels.shape))
        found.append((np.cumsum(is_kept, dtype=np.int32) * is_kept)[part] * is_known)
    numbers = np.concatenate(firsts).argsort().argsort() + 1
    objects, done = np.zeros(labels.shape, np.int32), 0
    for strip, part, own in zip(strips, found, firsts, strict=True):
        objects[strip.box][strip.mask] = np.append(0, numbers[done : done + len(own)])[part]
        done += len(own)
    return objects
