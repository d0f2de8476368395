"""File formats, by the extension of a name."""

from enum import Enum
from pathlib import Path

SIGNATURE = "markovmesh"
"""Recorded as the software that made a file, so that outputs can be told from inputs."""
#: GDAL's TIFF tag for the no-data value.
NODATA_TAG = 42113


class Format(Enum):
    """A file format, whose value is the extensions that it goes by."""

    PNG = (".png",)
    JPEG = (".jpg", ".jpeg", ".jpe", ".jfif")
    TIFF = (".tif", ".tiff", ".btf", ".tf8", ".ome.tif", ".ome.tiff")
    NIFTI = (".nii", ".nii.gz")
    NUMPY = (".npy",)
    ZARR = (".ome.zarr", ".zarr")
    NETCDF = (".nc", ".nc4")
    DICOM = (".dcm", ".dicom", ".ima")
    #: Kinds of TIFF that are only read.
    SLIDE = (".svs", ".ndpi", ".scn", ".qptiff", ".lsm")
    MICROSCOPE = (".nd2", ".czi", ".lif", ".dv", ".oir", ".oib", ".vsi", ".ims")
    OTHER_PICTURE = (".bmp", ".gif", ".webp", ".pbm", ".pgm", ".ppm", ".pnm")


SUFFIXES = {suffix: kind for kind in Format for suffix in kind.value}


def split_name(path: Path) -> tuple[str, str]:
    """A file's stem and its lower-case extension, of which `.nii.gz` is one."""
    parts = path.name.lower().split(".")
    endings = ("." + ".".join(parts[-count:]) for count in (2, 1) if len(parts) > count)
    suffix = next((one for one in endings if one in SUFFIXES), path.suffix.lower())
    return path.name[: len(path.name) - len(suffix)], suffix


def format_of(path: Path) -> Format | None:
    """The format that the name's extension stands for, if any."""
    _, suffix = split_name(path)
    # Labels that lie in their image's store have no extension.
    if path.parent.name == "labels" and any(p.suffix.lower() == ".zarr" for p in path.parents):
        return Format.ZARR
    return SUFFIXES.get(suffix)
