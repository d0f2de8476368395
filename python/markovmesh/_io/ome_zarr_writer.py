"""Writing OME-Zarr, a chunk at a time and with a pyramid."""

from pathlib import Path
from typing import Any

from .._base.boxes import boxes
from .axes import in_order
from .colours import label_colours
from .formats import SIGNATURE
from .ome_zarr import import_zarr, is_store, ome_attributes, opened
from .raster import Raster, filled
from .units import SYMBOLS
from .windowed import windows_of

#: A flat chunk's side. The pyramid ends at a level that fits in one.
_SIDE = 512
_VOLUME_CHUNK = {"Z": 32, "Y": 128, "X": 128}
_TYPES = {"T": "time", "C": "channel"}
#: Past this many labels, a viewer chooses their colours.
_MAX_COLOURS = 255


def image_of(path: Path) -> Any:
    """The image in whose `labels` group this path lies, if it does."""
    folder = path.absolute().parent
    return opened(folder.parent) if folder.name == "labels" and is_store(folder.parent) else None


def write(
    folder: Path, raster: Raster, target: Path, labels: range | None, nodata: int | None = None
) -> None:
    """Fill the folder that will become `target`. `labels` are the values of a label image."""
    image, zarr = image_of(target), import_zarr()
    # Version 0.4 is the one that most viewers read, and is stored in Zarr's second format.
    version = 2 if image is None else image.metadata.zarr_format
    group = zarr.open_group(folder, mode="w", zarr_format=version)
    placed = _axes(raster)
    axes = "".join(axis for axis in "TCZYX" if axis in placed)
    lengths = dict(zip(raster.axes, raster.values.shape, strict=True))
    sides = _VOLUME_CHUNK if "Z" in lengths else {"Y": _SIDE, "X": _SIDE}
    layout = (
        {"dimension_names": list(axes.lower())}
        if version == 3
        else {"chunk_key_encoding": {"name": "v2", "separator": "/"}}
    )

    def new_level(index: int) -> Any:
        shape = [-(-lengths.get(axis, 1) // 2 ** (index * (axis in "YX"))) for axis in axes]
        chunks = [min(n, sides.get(axis, 1)) for axis, n in zip(axes, shape, strict=True)]
        dtype = raster.values.dtype
        return group.create_array(str(index), shape=shape, chunks=chunks, dtype=dtype, **layout)

    levels = [new_level(0)]
    for box in windows_of(raster.values, len(raster.shape)):
        spans, part = dict(zip(raster.axes, box, strict=False)), filled(raster.values[box])
        key = tuple(spans.get(axis, slice(None)) for axis in axes)
        levels[0][key] = in_order(part, raster.axes, axes)
    while max(levels[-1].shape[-2:]) > _SIDE:
        levels.append(new_level(len(levels)))
        _halve(*levels[-2:])

    ome: dict[str, Any] = {"multiscales": [_multiscale(axes, placed, len(levels), target.name)]}
    if labels is not None:
        ome["image-label"] = _label_attributes(labels, nodata)
        ome["image-label"] |= {} if image is None else {"source": {"image": "../../"}}
    if version == 2:
        for part in ome["multiscales"][0], ome.get("image-label", {}):
            part["version"] = "0.4"
    group.attrs.update(_wrapped(ome, version) | {SIGNATURE: {"nodata": nodata}})


def register(target: Path) -> None:
    """List new labels in their image, so that viewers open them with it."""
    if (image := image_of(target)) is None:
        return
    version = image.metadata.zarr_format
    group = import_zarr().open_group(target.absolute().parent, mode="a", zarr_format=version)
    known = ome_attributes(group)
    names = list(dict.fromkeys([*known.get("labels", []), target.name]))
    group.attrs.update(_wrapped(known | {"labels": names}, version))


def _wrapped(attributes: dict[str, Any], version: int) -> dict[str, Any]:
    return attributes if version == 2 else {"ome": {"version": "0.5", **attributes}}


def _axes(raster: Raster) -> dict[str, tuple[str | None, float, float]]:
    """The unit, scale and translation of each axis."""
    names = {symbol: name for name, symbol in SYMBOLS.items()}
    placed: dict[str, tuple[str | None, float, float]] = dict.fromkeys(raster.axes, (None, 1.0, 0))
    for axis, size in zip("XYZ", reversed(raster.spacing or ()), strict=False):
        if size > 0:
            placed[axis] = (names.get(raster.unit or ""), size, 0)
    if raster.has_time and raster.interval:
        placed["T"] = ("second", raster.interval, 0)
    return placed | (raster.ome_axes or {})


def _halve(source: Any, target: Any) -> None:
    """Every other row and column, since labels have no mean."""
    size = (*target.chunks[:-2], *(4 * side for side in target.chunks[-2:]))
    for box in boxes(target.shape, size):
        wide = (slice(2 * span.start, 2 * span.stop) for span in box[-2:])
        target[box] = source[(*box[:-2], *wide)][..., ::2, ::2]


def _multiscale(axes: str, placed: dict[str, Any], levels: int, name: str) -> dict[str, Any]:
    def transformations(level: int) -> list[dict[str, Any]]:
        scale = [float(placed[axis][1]) * 2 ** (level * (axis in "YX")) for axis in axes]
        offset = [float(placed[axis][2]) for axis in axes]
        return [{"type": "scale", "scale": scale}, {"type": "translation", "translation": offset}]

    return {
        "name": name.partition(".")[0],
        "axes": [
            {"name": axis.lower(), "type": _TYPES.get(axis, "space")}
            | ({"unit": placed[axis][0]} if placed[axis][0] else {})
            for axis in axes
        ],
        "datasets": [
            {"path": str(level), "coordinateTransformations": transformations(level)}
            for level in range(levels)
        ],
    }


def _label_attributes(labels: range, nodata: int | None) -> dict[str, Any]:
    if len(labels) > _MAX_COLOURS:
        return {}
    colours = label_colours(len(labels)).tolist()
    table = {nodata: [0] * 4} | {n: [*rgb, 255] for n, rgb in zip(labels, colours, strict=True)}
    return {"colors": [{"label-value": label, "rgba": rgba} for label, rgba in table.items()]}
