"""Writes the tutorials' files into the current folder, and says what is truly in them.

All are made up but the pages, which are scikit-image's. It needs the `all` extra and scikit-image.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image
from scipy import ndimage
from skimage import data, draw


def field(rng, shape, sigma):
    """Smooth noise with a deviation of 1."""
    values = ndimage.gaussian_filter(rng.standard_normal(shape), sigma, mode="wrap")
    return values / values.std()


def write_calibrated(path, values, side):
    about = {"unit": "um", "spacing": side, "axes": "ZYX"[-values.ndim :]}
    tifffile.imwrite(path, values, imagej=True, resolution=(1 / side, 1 / side), metadata=about)


def nuclei(rng):
    """Ellipses of unlike brightness, of which some touch, over a glow and under shot noise."""
    Path("nuclei").mkdir(exist_ok=True)
    for well, count in ("A1", 30), ("A2", 45), ("A3", 60):
        light, centres = np.zeros((256, 320)), []
        while len(centres) < count:
            centre = rng.uniform(0, light.shape)
            if all(np.hypot(*(centre - other)) > 20 for other in centres):
                centres.append(centre)
                radii, turn = (rng.uniform(10, 13), rng.uniform(8, 10)), rng.uniform(0, np.pi)
                light[draw.ellipse(*centre, *radii, light.shape, turn)] = rng.uniform(70, 160)
        light = ndimage.gaussian_filter(light * (1 + 0.1 * field(rng, light.shape, 1.5)), 1)
        photons = rng.poisson(light + 60 * np.exp(0.4 * field(rng, light.shape, 50)))
        write_calibrated(f"nuclei/{well}.tif", photons.astype(np.uint16), 0.65)
        print(f"nuclei/{well}.tif: {count} nuclei")


def ct(rng):
    """A core of grains, pores and a mottled clay, which is partly as bright as the grains."""
    shape = 24, 144, 144
    is_gap = field(rng, shape, 5) > 0.25
    phases = np.where(is_gap, np.where(field(rng, shape, 9) > 0, 1, 2), 3)
    inside = np.broadcast_to(np.hypot(*np.indices(shape[1:]) - 71.5) < 70, shape)
    density = np.choose(phases - 1, [40, 135 + 28 * field(rng, shape, 0.7), 160]) * inside
    scan = ndimage.gaussian_filter(density, 0.5) + rng.normal(0, 6, shape)
    write_calibrated("core.tif", scan.clip(0, 255).astype(np.uint8), 4.0)
    write_calibrated("inside.tif", inside * np.uint8(255), 4.0)
    # Lines across two slices, whose colour changes with the phase.
    is_painted = np.zeros(shape, bool)
    is_painted[8::8, 20::26] = is_painted[8::8, 21::26] = True
    write_calibrated("strokes.tif", (phases * is_painted * inside).astype(np.uint8), 4.0)
    shares = np.bincount(phases[inside])[1:] / inside.sum()
    print("core.tif: pore {:.3f}, clay {:.3f}, grain {:.3f}".format(*shares))


def brain(rng):
    """Folded shells of three tissues and two ventricles, under a coil's uneven gain."""
    import nibabel

    shape = 72, 88, 64
    x, y, z = np.meshgrid(*(np.linspace(-1.05, 1.05, n) for n in shape), indexing="ij")
    radius = np.sqrt(x**2 + y**2 + z**2)
    tissues = 3 - np.digitize(radius + 0.12 * radius**2 * field(rng, shape, 2.5), [0.74, 1.0])
    tissues[np.sqrt((6 * (abs(x) - 0.2)) ** 2 + (2.5 * y) ** 2 + (5 * z) ** 2) < 0.8] = 1
    signal = ndimage.gaussian_filter(np.choose(tissues - 1, [300.0, 700, 1000]), 0.4)
    scan = (signal * (1 + 0.15 * x + 0.2 * y) + rng.normal(0, 45, shape)) * (radius < 1)
    nibabel.Nifti1Image(scan.astype(np.int16), np.diag([2, 2, 2, 1])).to_filename("t1.nii.gz")
    volumes = np.bincount(tissues[radius < 1])[1:] * 8 / 1000
    print("t1.nii.gz: fluid {:.0f}, grey {:.0f}, white {:.0f} ml".format(*volumes))


def land_cover(rng):
    """Four bands over four kinds of land, with plots to train on and points to check by."""
    import rasterio

    spectra = {
        "crops": (500, 850, 700, 3400),
        "forest": (400, 650, 480, 3000),
        "town": (900, 1050, 1150, 2300),
        "water": (550, 600, 400, 500),
    }
    shape, place = (180, 240), rasterio.Affine(30, 0, 630_000, 0, -30, 3_960_000)
    cover = np.argmax([field(rng, shape, 9) + bias for bias in (0.4, 0.4, -0.3, -0.7)], axis=0)
    vigour = (
        1 + 0.06 * field(rng, shape, 2) + np.where(cover == 2, 0.2, 0.03) * field(rng, shape, 0.5)
    )
    profile = {"crs": "EPSG:32617", "transform": place, "height": shape[0], "width": shape[1]}
    for number, means in enumerate(np.transpose([*spectra.values()]), 2):
        band = ndimage.gaussian_filter(means[cover] * vigour, 0.6) + rng.normal(0, 110, shape)
        with rasterio.open(f"B{number}.tif", "w", count=1, dtype="uint16", **profile) as file:
            file.write(band.clip(1, None).astype(np.uint16), 1)

    def on_map(pixels):
        return (np.multiply(pixels, (place.a, place.e)) + np.array([place.c, place.f])).tolist()

    plots, is_free = [], np.ones(shape, bool)
    for code in range(len(spectra)):
        centres = np.argwhere(ndimage.binary_erosion(cover == code, np.ones((9, 9))))
        for row, col in rng.choice(centres, 5):
            corners = np.add([(-3, -3), (4, -3), (4, 4), (-3, 4), (-3, -3)], (col, row))
            plots.append((code, "Polygon", [on_map(corners)]))
            is_free[row - 3 : row + 4, col - 3 : col + 4] = False
    points = [
        (cover[row, col], "Point", on_map((col + 0.5, row + 0.5)))
        for row, col in rng.choice(np.argwhere(is_free), 800, replace=False)
    ]
    for name, shapes in ("plots", plots), ("checks", points):
        features = [
            {
                "type": "Feature",
                "properties": {"cover": [*spectra][code]},
                "geometry": {"type": kind, "coordinates": coordinates},
            }
            for code, kind, coordinates in shapes
        ]
        crs = {"type": "name", "properties": {"name": profile["crs"]}}
        layer = {"type": "FeatureCollection", "crs": crs, "features": features}
        Path(f"{name}.geojson").write_text(json.dumps(layer))
    areas = zip(spectra, np.bincount(cover.ravel()) * 0.09, strict=True)
    print("B2.tif to B5.tif:", ", ".join(f"{name} {area:.0f}" for name, area in areas), "ha")


def pages(_):
    Path("pages").mkdir(exist_ok=True)
    for name, page in ("printed", data.page()), ("written", data.text()):
        Image.fromarray(page).save(f"pages/{name}.png")


JOBS = {job.__name__.replace("_", "-"): job for job in (nuclei, ct, brain, land_cover, pages)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=JOBS)
    JOBS[parser.parse_args().job](np.random.default_rng(0))
