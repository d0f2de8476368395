"""What files, objects and tables cost, in Python and as a command, small and ten times as large.

Each job is a process of its own on one thread, so its time includes the start-up. Linux only.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import markovmesh as mm
import nibabel
import numpy as np
import pydicom
import rasterio
import tifffile
import xarray
from common import header, row
from objects import discs
from PIL import Image

PLANES = 8, 80
PLACE = {"crs": "EPSG:32617", "transform": rasterio.Affine(30, 0, 5e5, 0, -30, 4e6)}
#: The input, how to open it, and the labels' file.
FORMATS = {
    "TIFF time-lapse": ("film.tif", {}, "labels.tif"),
    "TIFF volume": ("volume.tif", {}, "labels.tif"),
    "folder of planes": ("planes", {"slices": True}, "labels.tif"),
    "DICOM series": ("dicom", {}, "labels.nii.gz"),
    "NIfTI time-lapse": ("film.nii.gz", {"axes": "XYZT"}, "labels.nii.gz"),
    "GeoTIFF time-lapse": ("years.tif", {"axes": "TYX"}, "labels.tif"),
    "OME-Zarr time-lapse": ("film.ome.zarr", {}, "labels.ome.zarr"),
    "netCDF time-lapse": ("film.nc", {}, "labels.nc"),
}
#: Python, and the command's arguments.
JOBS = {
    "start-up": ("mm.segment", "segment --help"),
    **{
        name: (
            f"image = mm.open_image({path!r}, **{how}); "
            f"mm.write_labels({output!r}, mm.segment(image, 2, n_jobs=1), like=image)",
            f"segment {path} -n 2 -o {output} "
            + " ".join(f"--{key} {value}".removesuffix(" True") for key, value in how.items()),
        )
        for name, (path, how, output) in FORMATS.items()
    },
    "a folder's objects": (
        "for path in glob.glob('planes/*'): image = mm.read_image(path); "
        "mm.measure(mm.find_objects(mm.segment(image, 2, n_jobs=1), image=image, n_jobs=1), image)",
        "segment planes -n 2 -o results --objects objects.csv",
    ),
    "objects of a mask": (
        "mm.measure(mm.find_objects('mask.tif', image='flat.tif', n_jobs=1), 'flat.tif', n_jobs=1)",
        "measure mask.tif --image flat.tif",
    ),
    "measuring labels": (
        "mm.measure('objects.tif', 'flat.tif', n_jobs=1)",
        "measure objects.tif --image flat.tif",
    ),
    "fractions": (
        "mm.label_fractions(mm.segment('flat.tif', 2, n_jobs=1))",
        "segment flat.tif -n 2 -o labels.tif --table sizes.csv",
    ),
    "corrected image": (
        "mm.TreeHMM(2, n_jobs=1).fit('flat.tif').correct('flat.tif')",
        "segment flat.tif -n 2 -o labels.tif --corrected even.tif",
    ),
    "overlay": (None, "segment flat.tif -n 2 -o labels.tif --overlay overlay.png"),
}


def write_inputs(planes):
    """The same number of pixels in each format: `planes` of 504 x 504, with 300 discs in each."""
    mask, flat = discs(300 * planes)
    flat = np.uint8(flat * np.linspace(0.7, 1.3, len(flat)))
    tifffile.imwrite("flat.tif", flat)
    tifffile.imwrite("mask.tif", mask * np.uint8(255))
    tifffile.imwrite("objects.tif", mm.find_objects(mask, split=False))
    frame = discs(300)[1]
    stack = np.array([np.roll(frame, at, 1) for at in range(planes)])
    for name, axes in ("film.tif", "TYX"), ("volume.tif", "ZYX"):
        tifffile.imwrite(name, stack, imagej=True, metadata={"axes": axes})
    volumes = stack.reshape(planes, 36, 84, 84).T
    nibabel.Nifti1Image(volumes, np.eye(4)).to_filename("film.nii.gz")
    size = {"count": planes, "height": len(frame), "width": len(frame), "dtype": stack.dtype}
    with rasterio.open("years.tif", "w", photometric="minisblack", **size, **PLACE) as scene:
        scene.write(stack)
    mm.write_labels("film.ome.zarr", stack, axes="TYX")
    xarray.DataArray(stack, dims=("time", "y", "x"), name="light").to_netcdf("film.nc")
    for folder in "planes", "dicom":
        Path(folder).mkdir()
    scan = pydicom.examples.ct
    for at, plane in enumerate(stack):
        Image.fromarray(plane).save(f"planes/{at}.png")
        scan.Rows = scan.Columns = len(plane)
        scan.PixelData, scan.ImagePositionPatient = np.int16(plane).tobytes(), [0, 0, at]
        scan.save_as(f"dicom/{at}.dcm")


def cost(code):
    """Processor seconds and peak MiB. `wait4` would count this process's memory too."""
    report = "print(time.process_time(), open('/proc/self/status').read().split('VmHWM:')[1])"
    program = f"import glob, time, markovmesh as mm\n{code}\nprint('cost:'); {report}"
    alone = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=alone, text=True)
    seconds, kib = printed.split("cost:")[1].split()[:2]
    return f"{float(seconds):.2f} s, {int(kib) // 1024} MiB"


def as_code(command):
    arguments = [*command.split(), "-j", "1", "-q"]
    return f"from markovmesh._cli import main; assert main({arguments}) == 0"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=JOBS, default=JOBS)
    costs = {name: [] for name in parser.parse_args().parts}
    for planes in PLANES:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            write_inputs(planes)
            for name, found in costs.items():
                python, command = JOBS[name]
                found += [cost(python) if python else "", cost(as_code(command))]
    sizes = (f"{how}, {planes // 4} MP" for planes in PLANES for how in ("Python", "command"))
    header("job", *sizes)
    row("importing NumPy", cost("import numpy"), "", "", "")
    for name, found in costs.items():
        row(name, *found)
