"""Microscope makers' own formats, through bioio and its plugins."""

from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from .._base.extras import import_extra
from .._base.types import Array, Box, Shape
from .axes import arranged, renamed
from .choices import Scene, scene_index
from .quiet import without_log_messages
from .stored import Stored


def _bioio() -> ModuleType:
    return import_extra("bioio", extra="microscopy", purpose="A microscope's own format")


def has_plugin(path: Path) -> bool:
    """Whether an installed plugin reads files with this extension."""
    if not path.suffix or find_spec("bioio") is None:
        return False
    return path.name.lower().endswith(tuple(_bioio().plugins.get_plugins(use_cache=True)))


@dataclass(frozen=True)
class _Planes:
    """A plugin's Dask array, which is computed here in the calling thread."""

    array: Any
    shape: Shape
    dtype: np.dtype[Any]
    chunks: Shape

    def __getitem__(self, box: Box) -> Array:
        return np.asarray(self.array[box].compute(scheduler="synchronous"))


def decode(path: Path, axes: str | None, scene: Scene) -> Stored:
    bioio = _bioio()
    if not has_plugin(path):
        package = {".nd2": "'markovmesh[microscopy]'", ".czi": "bioio-czi", ".lif": "bioio-lif"}
        raise ImportError(
            f"no plugin of bioio's for {path.suffix} files is installed; install one with: "
            f"pip install {package.get(path.suffix.lower(), 'bioio-bioformats')}"
        )
    with without_log_messages("bioio.bio_image", "Attempted file"):
        image = bioio.BioImage(path.absolute())
    image.set_scene(scene_index(image.scenes, scene))
    array, own = image.dask_data, image.dims.order
    names = tuple(map(str, image.channel_names or ()))
    if "S" in own and image.dims.C == 1:
        own, names = own.replace("C", "?").replace("S", "C"), ()
    letters = renamed(own, array.shape, axes)
    sizes = dict(zip("ZYX", image.physical_pixel_sizes or (), strict=False))
    raster = arranged(_Planes(array, array.shape, array.dtype, array.chunksize), letters, sizes)
    interval = image.time_interval if raster.has_time else None
    return Stored(
        replace(
            raster,
            unit="µm" if raster.spacing else None,
            interval=interval.total_seconds() if interval else None,
            channel_names=names if letters.find("C") == own.find("C") else (),
        )
    )
