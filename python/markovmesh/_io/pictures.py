"""Pictures of a segmentation, as 8-bit RGB for the eye."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .colours import label_colours

_STRETCH_PERCENTILES = (1, 99)
_STRETCH_SAMPLE = 10**6
_PIXELS_AT_A_TIME = 1 << 18


def for_display(planes: NDArray[Any], *, scale_of: NDArray[Any] | None = None) -> NDArray[np.uint8]:
    """The first three channels, or the first as grey; missing values are black.

    Anything but 8-bit grey or RGB is stretched, by its own values or by those of `scale_of`.
    """
    channels = planes.shape[-1]
    shown = np.empty((*planes.shape[:-1], 3 if channels >= 3 else 1), np.uint8)
    reference = planes if scale_of is None else scale_of
    for channel in range(shown.shape[-1]):
        if planes.dtype == np.uint8 and channels in (1, 3):
            shown[..., channel] = np.ma.filled(planes[..., channel], 0)
        else:
            # One range for red, green and blue keeps the hues; other bands each have their own.
            low, high = _range(reference if channels == 3 else reference[..., channel])
            scaled = (planes[..., channel].astype(np.float64) - low) * (255 / ((high - low) or 1))
            shown[..., channel] = np.nan_to_num(np.ma.filled(scaled, 0)).clip(0, 255).round()
    return shown if channels >= 3 else shown.repeat(3, axis=-1)


def _range(values: NDArray[Any]) -> tuple[float, float]:
    valid = np.ma.compressed(values)
    sample = valid[:: max(1, valid.size // _STRETCH_SAMPLE) | 1].astype(np.float64)
    sample = sample[np.isfinite(sample)]
    if not sample.size:
        return 0, 1
    low, high = np.percentile(sample, _STRETCH_PERCENTILES)
    return (low, high) if low < high else (sample.min(), sample.max())


def _palette(labels: NDArray[Any]) -> NDArray[np.uint8]:
    """Its last entry, which -1 takes, is black."""
    return np.vstack([label_colours(max(0, int(labels.max())) + 1), np.zeros(3, np.uint8)])


def coloured(labels: NDArray[Any]) -> NDArray[np.uint8]:
    """The colours of a label file, black where a label is missing."""
    return np.asarray(_palette(labels).take(labels, axis=0))


def overlay(planes: NDArray[Any], labels: NDArray[Any]) -> NDArray[np.uint8]:
    """The image tinted by its labels, with each region outlined in its own colour."""
    picture, palette = for_display(planes), _palette(labels)
    tints, step = palette // 3, max(1, _PIXELS_AT_A_TIME // labels[0].size)
    for start in range(0, len(labels), step):
        part, own = picture[start : start + step], labels[start : start + step]
        part -= part // 3 * (own >= 0)[..., np.newaxis].repeat(3, axis=-1)
        part += tints.take(own, axis=0)
    # In a volume, outlines across slices would cover whole regions.
    if labels.ndim == 2:
        is_edge = np.zeros(labels.shape, bool)
        is_edge[1:] |= labels[1:] != labels[:-1]
        is_edge[:, 1:] |= labels[:, 1:] != labels[:, :-1]
        edges = np.nonzero(is_edge & (labels >= 0))
        picture[edges] = palette[labels[edges]]
    return picture


def with_ambiguity(
    picture: NDArray[np.uint8], ambiguity: NDArray[Any], *, above: float
) -> NDArray[np.uint8]:
    """The picture with its ambiguous pixels in grey, from black for the least to white.

    DeMenthon et al. (2000), end of section 6 and figure 4c.
    """
    is_ambiguous = ambiguity > above
    marked = picture.copy()
    if is_ambiguous.any():
        entropies = ambiguity[is_ambiguous]
        low, high = entropies.min(), entropies.max()
        greys = 255 - 255 * (high - entropies) / ((high - low) or 1)
        marked[is_ambiguous] = greys.round()[:, np.newaxis]
    return marked
