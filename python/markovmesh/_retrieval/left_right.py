"""The left-right mesh that DeMenthon et al. (2000) propose in their conclusion.

Its states form a grid of parts. Along a row, the state stays in its column of that grid or moves
to the next, and likewise down a column, so decoding lays the grid elastically over an image.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .. import _native
from .._base.probability import normalised
from .._base.types import Floats, Labels, Sites
from .._models.mesh_prior import MeshPrior
from .fisher import GaussianMesh

#: Parts along each axis. Part of the model format.
SIDE = 6
#: The least deviation of a part's position, in widths of a part.
_POSITION_STD = 0.35
#: Forbidden steps keep this much of their weight, because the decoder's votes can give any triple.
_FORBIDDEN = 1e-6
#: An image has this many further sites of each part, at the part's mean. Part of the model format.
_PRIOR_SITES = 2.0


def _with_position(sites: Sites) -> Sites:
    """Add the steps in lightness, which say which way an edge faces, and the site's place."""
    _, rows, cols, _ = sites.shape
    padded = np.pad(sites[0, ..., 0], 1, mode="edge")
    steps = np.nan_to_num(
        np.dstack([padded[2:, 1:-1] - padded[:-2, 1:-1], padded[1:-1, 2:] - padded[1:-1, :-2]])
    )
    places = np.moveaxis(np.indices((rows, cols)) + 0.5, 0, -1) / (rows, cols) * SIDE
    added = np.dstack([np.sqrt(np.maximum(steps, 0)), np.sqrt(np.maximum(-steps, 0)), places])
    added[np.isnan(sites[0, ..., 0])] = np.nan
    return np.concatenate([sites, added[None]], axis=-1, dtype=np.float32)


def _counted(labels: list[Labels], states: int) -> MeshPrior:
    row, col = np.divmod(np.arange(states), SIDE)
    down, right = row - row[:, None], col - col[:, None]
    after_left = np.where((right >= 0) & (right <= 1) & (np.abs(down) <= 1), 1, _FORBIDDEN)
    after_up = np.where((down >= 0) & (down <= 1) & (np.abs(right) <= 1), 1, _FORBIDDEN)
    tables = MeshPrior.counted(labels, states)
    return replace(
        tables,
        table=normalised(tables.table * after_left[:, None] * after_up),
        first_row=normalised(tables.first_row * after_left),
        first_col=normalised(tables.first_col * after_up),
    )


def fit(images: Sequence[Sites], floor: Floats) -> GaussianMesh:
    """Train from an even division of every image into parts."""
    placed = [_with_position(sites) for sites in images]
    labels = [
        np.nan_to_num(np.floor(sites[..., -2:]) @ (SIDE, 1), nan=-1).astype(np.int16)
        for sites in placed
    ]
    centres = np.zeros((SIDE**2, len(floor) + 6))
    centres[:, -2:] = np.transpose(np.divmod(np.arange(SIDE**2), SIDE)) + 0.5
    floor = np.concatenate([floor, floor[:4], [_POSITION_STD**2] * 2])
    return GaussianMesh.from_labels(centres, placed, labels, floor, _counted)


def vectors(mesh: GaussianMesh, images: Sequence[Sites]) -> Floats:
    """How each part of each image differs from the part's mean, in its deviations."""
    placed = [_with_position(sites) for sites in images]
    native: _native.Emissions = mesh.emissions.native
    labelled = zip(placed, mesh.label(placed), strict=True)
    moments = np.array([native.moments([sites], [labels]) for sites, labels in labelled])
    shifts = moments[..., 1] / (moments[..., 0] + _PRIOR_SITES) / mesh.emissions.deviations[:, 0]
    return np.asarray(shifts.reshape(len(images), -1))
