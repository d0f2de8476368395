"""Choosing a file's scene, and an image's channels, by name or by number."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from .raster import Raster, ScaleOffset
from .windowed import pointwise

Scene = int | str | None
Channels = int | str | Sequence[int | str] | None

_MAX_LISTED = 12


def _place(choice: object, names: Sequence[str]) -> int | None:
    """A number counts from 0. One that is too large may be a name, as 488 is."""
    if isinstance(choice, bool) or not isinstance(choice, Integral | str):
        raise TypeError(f"{choice!r} is neither a name nor a whole number")
    text = str(choice).strip()
    is_number = text.isdecimal() and int(text) < len(names)
    for same in str, str.casefold:
        found = [at for at, name in enumerate(names) if name and same(name) == same(text)]
        if found and not (is_number and isinstance(choice, Integral)):
            return found[0] if len(found) == 1 else None
    return int(text) if is_number else None


def _listed(names: Sequence[str]) -> str:
    shown = [f"{at} ({name})" if name else str(at) for at, name in enumerate(names[:_MAX_LISTED])]
    return ", ".join(shown) + ", ..." * (len(names) > _MAX_LISTED)


def scene_index(names: Sequence[str], scene: Scene, what: str = "scenes") -> int:
    """The place of the chosen one of a file's separate images."""
    if scene is None and len(names) == 1:
        return 0
    if scene is None:
        raise ValueError(
            f"it holds {len(names)} {what}: {_listed(names)}; choose one, as in "
            "open_image(path, scene=0)"
        )
    if (place := _place(scene, names)) is None:
        raise ValueError(f"it has no scene {scene!r}; it has {_listed(names)}")
    return place


def with_channels(raster: Raster, channel: Channels) -> Raster:
    """Only these channels, in this order."""
    if channel is None:
        return raster
    planes = raster.planes
    names = raster.channel_names or ("",) * planes.shape[-1]
    choices: list[Any] = list(channel) if np.ndim(channel) else [channel]  # type: ignore[arg-type]
    places = [place for choice in choices if (place := _place(choice, names)) is not None]
    if not choices or len(places) < len(choices):
        absent = next((choice for choice in choices if _place(choice, names) is None), choices)
        raise ValueError(f"{raster.name} has no single channel {absent!r}; it has {_listed(names)}")
    key = places if len(places) > 1 else places[0]
    if calibration := raster.calibration:
        terms = (np.broadcast_to(part, len(names))[places].tolist() for part in calibration[1:])
        calibration = ScaleOffset(calibration.stored, *map(tuple, terms))
    return replace(
        raster,
        values=pointwise(lambda part: part[..., key], len(raster.shape), planes),
        has_channels=len(places) > 1,
        channel_names=tuple(names[place] for place in places),
        calibration=calibration,
    )
