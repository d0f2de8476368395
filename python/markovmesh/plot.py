"""Pictures of results and models, with Matplotlib (the `plot` extra).

Each function draws on `ax`, or on a new figure, and returns the axes.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._base.extras import import_extra
from ._input.image import ImageLike, along_image, as_image
from ._input.options import ChannelAxis, ReadOptions
from ._io import pictures

__all__ = ["history", "overlay", "transitions", "uncertainty"]


def _axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    return import_extra("matplotlib.pyplot", extra="plot", purpose="Plotting").subplots()[1]


def overlay(
    image: ImageLike,
    labels: ArrayLike,
    *,
    channel_axis: ChannelAxis = "auto",
    axes: str | None = None,
    ax: Any = None,
) -> Any:
    """A flat image tinted by its labels, with each region outlined."""
    if np.ndim(labels) > 2:
        raise ValueError(f"labels has shape {np.shape(labels)}; take one slice of a volume")
    opened = as_image(image, None, ReadOptions(channel_axis, axes))
    numbers = np.ma.filled(np.ma.asarray(along_image(labels, opened.raster), np.int64), -1)
    if numbers.shape != opened.user_shape:
        raise ValueError(
            f"labels has shape {numbers.shape} and the image {opened.user_shape}; "
            "both must be the same rows and columns"
        )
    values, valid = opened.read()
    hidden = np.broadcast_to(False if valid is None else ~valid[0, ..., None], values[0].shape)
    ax = _axes(ax)
    ax.imshow(pictures.overlay(np.ma.MaskedArray(values[0], hidden), numbers))
    ax.set(xticks=[], yticks=[])
    return ax


def uncertainty(values: ArrayLike, *, ax: Any = None) -> Any:
    """The entropy of probabilities (rows, cols, states), or an ambiguity map as it is."""
    entropy = np.asarray(values, dtype=np.float32)
    if entropy.ndim not in (2, 3):
        raise ValueError(f"values has shape {entropy.shape}; take one slice of a volume")
    if entropy.ndim == 3:
        entropy = -(entropy * np.log(np.maximum(entropy, 1e-30))).sum(axis=-1)
    ax = _axes(ax)
    ax.figure.colorbar(ax.imshow(entropy, cmap="magma", vmin=0), ax=ax, label="entropy, nats")
    ax.set(xticks=[], yticks=[])
    return ax


def transitions(model: Any, *, ax: Any = None) -> Any:
    """The chance of each state after each other.

    A tree's axes are averaged. For a mesh, both neighbours are in the earlier state.
    """
    tables = model.transitions_
    is_mesh = hasattr(model, "first_row_")
    table = np.einsum("iik->ik", tables) if is_mesh else tables.mean(axis=0)
    ax = _axes(ax)
    picture = ax.imshow(np.maximum(table, 1e-5), norm="log", vmin=1e-5, vmax=1)
    ax.figure.colorbar(picture, ax=ax, label="probability")
    ax.set(xlabel="state", ylabel="earlier state")
    ax.locator_params(integer=True)
    return ax


def history(model: Any, *, ax: Any = None) -> Any:
    """The training score per site at each iteration."""
    ax = _axes(ax)
    ax.plot(np.arange(1, len(model.history_) + 1), model.history_, marker=".")
    ax.set(xlabel="iteration", ylabel="log-probability per site")
    ax.locator_params(axis="x", integer=True)
    return ax
