"""Slides, scenes, DICOM, OME-Zarr, netCDF, microscope files and shapes on a map."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import markovmesh as mm
import numpy as np
import pytest
import tifffile
from acquiring import FILM, TRUTH, agrees, recorded, run
from markovmesh._io import limits
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.usefixtures("in_folder")


def test_bands_in_separate_files_are_one_image(scene, capsys):
    files = [scene(FILM[:1] * gain, f"band{gain}.tif") for gain in (2, 1)]
    image = mm.open_image(files, stack=True)
    assert_array_equal(image.values, np.dstack([2 * FILM[0], FILM[0]]))
    model = mm.TreeHMM(2).fit(image)
    mm.write_labels("labels.tif", model.predict(image), like=image)
    assert agrees(mm.read_labels("labels.tif"), TRUTH[0])
    assert mm.open_image("labels.tif").georeference == image.georeference
    model.save("m.npz")
    assert run("predict m.npz band2.tif band1.tif") == 1
    assert "separate files, use --stack" in capsys.readouterr().err
    with pytest.raises(ValueError, match="stack=True for bands"):
        mm.open_image(files)
    with pytest.raises(ValueError, match="empty"):
        mm.open_image([], stack=True)
    with pytest.raises(ValueError, match="needs a list"):
        mm.open_image(files[0], stack=True)
    with pytest.raises(ValueError, match="different grids"):
        mm.open_image([*files, scene(FILM[:1], west=0)], stack=True)


def test_a_slide_is_its_full_level():
    scan = np.random.default_rng(0).integers(0, 255, (128, 160, 3), np.uint8)
    maker, plain = "Aperio Image Library v12\r\n", {"photometric": "rgb", "metadata": None}
    with tifffile.TiffWriter("a.svs") as file:
        file.write(scan, tile=(32, 32), description=maker + "160x128|MPP = 0.25", **plain)
        file.write(scan[::8, ::8], description=maker + "160x128 -> 20x16", **plain)
        file.write(scan[::2, ::2], tile=(32, 32), description=maker + "-> 80x64", **plain)
        file.write(scan[:9, :9], description=maker + "label 9x9", subfiletype=1, **plain)
    assert_array_equal(mm.read_image("a.svs"), scan)
    assert mm.open_image("a.svs").spacing == (0.25, 0.25)


def test_a_pyramid_of_channels_is_read_by_windows(monkeypatch):
    monkeypatch.setattr(limits, "WINDOWED_BYTES", 0)
    options = {"tile": (16, 16), "compression": "zlib", "photometric": "minisblack"}
    with tifffile.TiffWriter("a.ome.tif") as file:
        file.write(FILM[:2], subifds=1, metadata={"axes": "CYX"}, **options)
        file.write(FILM[:2, ::2, ::2], subfiletype=1, **options)
        file.write(FILM[0, :9], metadata={"Name": "label image"})
    values = mm.open_image("a.ome.tif").values
    assert not isinstance(values, np.ndarray)
    assert_array_equal(values[5:30, 17:40], np.moveaxis(FILM[:2, 5:30, 17:40], 0, -1))


def test_scenes_are_listed_and_chosen(capsys):
    with tifffile.TiffWriter("a.ome.tif") as file:
        for at, name in enumerate(["A1", "B2"]):
            file.write(
                FILM[at], metadata={"Name": name, "PhysicalSizeX": at + 1, "PhysicalSizeY": 3}
            )
    assert run("segment a.ome.tif") == 1
    assert "0 (A1), 1 (B2); choose one, as in --scene 0" in capsys.readouterr().err
    assert run("segment a.ome.tif --scene B2 -n 2") == 0
    assert agrees(mm.read_labels("a_labels.tif"), TRUTH[1])
    assert mm.open_image("a.ome.tif", scene=1).spacing == (3, 2)


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("a.nd2", "bioio", "microscopy"),
        ("a.dcm", "pydicom", "medical"),
        ("a.nc", "netCDF4", "netcdf"),
    ],
)
def test_a_missing_extra_is_named(name, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    Path(name).write_bytes(b"data")
    with pytest.raises(ImportError, match=rf"pip install 'markovmesh\[{extra}\]'"):
        mm.segment(name)


def test_any_plugin_of_bioio_is_used(monkeypatch):
    """No library writes ND2, so this plugin reads an array."""
    bioio = pytest.importorskip("bioio")
    from bioio.array_like_reader import ArrayLikeReader

    scenes = [np.stack([FILM, 0 * FILM], 1), np.stack([0 * FILM, FILM], 1)]
    real = bioio.BioImage
    options = {"dim_order": "TCYX", "channel_names": ["red", "green"], "reader": ArrayLikeReader}
    Path("a.xyz").write_bytes(b"data")
    Path("a.czi").write_bytes(b"data")
    monkeypatch.setattr(bioio, "BioImage", lambda path: real(scenes, **options))
    monkeypatch.setattr(bioio, "plugins", SimpleNamespace(get_plugins=lambda use_cache: [".xyz"]))
    with pytest.raises(ValueError, match="2 scenes"):
        mm.segment("a.xyz")
    assert agrees(mm.segment(mm.open_image("a.xyz", scene=1), 2, channel="green"))
    with pytest.raises(ImportError, match="pip install bioio-czi"):
        mm.segment("a.czi")


@pytest.fixture
def series(nibabel):
    pydicom = pytest.importorskip("pydicom")

    def write(heights, number=1):
        Path("ct").mkdir(exist_ok=True)
        for plane, height in zip(FILM, heights, strict=False):
            file = pydicom.Dataset()
            file.SOPClassUID, file.Modality = pydicom.uid.CTImageStorage, "CT"
            file.PatientName, file.PatientID = "Secret^Name", "Secret42"
            file.SeriesNumber, file.SeriesInstanceUID = number, f"1.2.{number}"
            file.ImageOrientationPatient, file.PixelSpacing = [1, 0, 0, 0, 1, 0], [0.5, 0.25]
            file.ImagePositionPatient = [10, 20, height]
            file.RescaleSlope, file.RescaleIntercept = 2, -1000
            file.set_pixel_data(plane, "MONOCHROME2", 16)
            file.save_as(f"ct/{number}{height * 7 % 23}", enforce_file_format=True)

    return write


def test_a_dicom_series(series, nibabel):
    series([15, 12, 9, 6, 3, 0])
    assert_array_equal(mm.read_image("ct"), FILM[::-1] * 2.0 - 1000)
    assert run("segment ct -n 2 --table t.csv --save-model m.npz") == 0
    assert agrees(mm.read_labels("ct_labels.nii.gz"), TRUTH[::-1])
    out = nibabel.load("ct_labels.nii.gz")
    assert agrees(out.get_fdata(), TRUTH[::-1].T)
    assert_allclose(out.affine @ [4, 2, 1, 1], [-11, -21, 3, 1])
    written = out.to_bytes() + Path("t.csv").read_bytes() + Path("m.npz").read_bytes()
    assert b"Secret" not in written

    # Another converter's mask, with its rows the other way up.
    flipped = nibabel.Nifti1Image(np.asarray(out.dataobj), out.affine)
    flipped = flipped.as_reoriented([[0, 1], [1, -1], [2, 1]])
    flipped.dataobj[:, :20] = 0
    flipped.to_filename("mask.nii")
    inside = mm.segment("ct", 1, mask="mask.nii") == 0
    assert inside[:, :20].any() and not inside[:, 20:].any()


def test_dicom_series_are_not_mixed_and_gaps_are_named(series):
    series([0, 3, 6])
    series([0, 3, 6, 12], number=2)
    with pytest.raises(ValueError, match=r"2 series: 0 \(CT 1 3 x 40 x 48\), 1 \(CT 2"):
        mm.segment("ct")
    assert mm.read_image("ct", scene=0).shape == (3, 40, 48)
    with pytest.raises(ValueError, match="6 mm apart, but other slices 3 mm"):
        mm.read_image("ct", scene=1)


def ome_zarr(values, version):
    zarr = pytest.importorskip("zarr")
    group = zarr.open_group("a.ome.zarr", mode="w", zarr_format=version)
    group.create_array("s0", data=values[:, None, None], chunks=(1, 1, 1, 256, 256))
    units = {"t": "minute", "c": None, "z": "micrometer", "y": "micrometer", "x": "micrometer"}
    steps = [
        {"type": "scale", "scale": [2, 1, 1, 0.5, 0.25]},
        {"type": "translation", "translation": [0, 0, 0, 7, 9]},
    ]
    image = {
        "axes": [{"name": name} | ({"unit": u} if u else {}) for name, u in units.items()],
        "datasets": [{"path": "s0", "coordinateTransformations": steps}],
    }
    ome = {"multiscales": [image]}
    group.attrs.update(ome if version == 2 else {"ome": ome})
    return zarr, steps


@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr_in_and_out(version):
    truth = np.tile(TRUTH[:2], (1, 1, 12))
    zarr, _steps = ome_zarr(recorded(truth), version)
    assert agrees(mm.segment(zarr.open("a.ome.zarr"), 2), truth)
    assert agrees(mm.segment(zarr.open("a.ome.zarr/s0"), 2), truth[:, None])
    for _ in range(2):
        assert run("segment a.ome.zarr -n 2") == 0
    labels, out = mm.read_labels("a_labels.ome.zarr"), zarr.open("a_labels.ome.zarr")
    assert agrees(labels, truth)
    assert_array_equal(out["1"][:, 0], labels[:, ::2, ::2])
    full, half = out.attrs["multiscales"][0]["datasets"]
    assert full["coordinateTransformations"][1]["translation"] == [0, 0, 7, 9]
    assert half["coordinateTransformations"][0]["scale"] == [2, 1, 1, 0.5]
    assert mm.open_image("a_labels.ome.zarr").interval == 120

    assert run("segment a.ome.zarr -n 2 -o a.ome.zarr/labels/discs") == 0
    listed = zarr.open("a.ome.zarr")["labels"].attrs
    assert listed.get("ome", listed)["labels"] == ["discs"]
    assert agrees(mm.read_labels("a.ome.zarr/labels/discs"), truth)


def test_a_plain_zarr_array():
    pytest.importorskip("zarr").create_array("a.zarr", data=FILM)
    assert run("segment a.zarr -n 2") == 1
    assert run("segment a.zarr -n 2 --axes TYX --table t.csv") == 0
    assert agrees(mm.read_labels("a_labels.ome.zarr"))


def test_a_store_is_replaced_only_when_it_may_be():
    ome_zarr(FILM, 2)
    tifffile.imwrite("b.tif", FILM[0])
    assert run("segment b.tif -o a.ome.zarr") == 1
    assert run("segment a.ome.zarr/s0 -o a.ome.zarr --overwrite") == 1
    assert_array_equal(mm.read_image("a.ome.zarr"), FILM)
    Path("notes.zarr").mkdir()
    Path("notes.zarr/notes.txt").write_text("mine")
    with pytest.raises(FileExistsError):
        mm.write_labels("notes.zarr", TRUTH)
    mm.write_labels("out.zarr", np.array([[0, -1, 3]]))
    assert mm.read_labels("out.zarr").tolist() == [[0, None, 3]]


@pytest.fixture
def cube():
    xarray = pytest.importorskip("xarray")
    values = np.stack([FILM, FILM[::-1]]).astype(np.int16)
    values[..., 0] = -9
    coords = {
        "band": ["red", "nir"],
        "time": np.arange("2020-01", "2020-07", dtype="M8[M]").astype("M8[ns]"),
        "lat": np.linspace(5, 4, 40),
        "lon": np.linspace(0, 1, 48),
    }
    return xarray.DataArray(values, coords, list(coords), attrs={"_FillValue": -9})


GAPPED = np.where(np.arange(48) == 0, -1, TRUTH.astype(int))


@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_data_array_comes_back(cube, is_lazy):
    given = cube.transpose("lon", "band", "time", "lat")
    if is_lazy:
        pytest.importorskip("dask")
        given = given.chunk(time=1)
    model = mm.TreeHMM(2, channel="red").fit(given)
    labels = model.predict(given)
    assert bool(labels.chunks) == is_lazy
    assert labels.dims == ("lon", "time", "lat") and labels.time.equals(cube.time)
    assert agrees(labels.transpose("time", "lat", "lon"), GAPPED)
    assert model.predict_proba(given.isel(time=0)).dims == ("lon", "lat", "label")


@pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")
def test_netcdf_in_and_out(cube, capsys):
    pytest.importorskip("netCDF4")
    import xarray

    bands = {str(name): cube.sel(band=name, drop=True) for name in cube.band.values}
    xarray.Dataset(bands).to_netcdf("a.nc")
    for _ in range(2):
        assert run("segment a.nc --channel red -n 2 --probabilities p.nc") == 0
    assert "does not keep" not in capsys.readouterr().err
    assert agrees(mm.read_labels("a_labels.nc").filled(-1), GAPPED)
    with xarray.open_dataset("a_labels.nc") as out:
        assert out.labels.dims == ("time", "lat", "lon") and out.time.equals(cube.time)
    mm.write_labels("b.nc", mm.segment(cube, 2, channel=0))
    with xarray.open_dataset("b.nc") as out:
        assert agrees(out.labels.fillna(-1), GAPPED) and out.lat.equals(cube.lat)


@pytest.fixture
def shapes(scene, rasterio):
    raw, shapely = pytest.importorskip("pyogrio.raw"), pytest.importorskip("shapely")
    from rasterio.warp import transform

    scene(FILM[:1], "scene.tif")

    def write(name, classes):
        """A box in the disc, and a box and a point outside it, in degrees."""
        pixels = [shapely.box(8, 16, 16, 24), shapely.box(30, 5, 45, 35), shapely.Point(2.5, 2.5)]

        def to_degrees(points):
            x, y = (points * [30, -20] + [500_000, 4e6]).T
            return np.transpose(transform("EPSG:32617", "EPSG:4326", x, y))

        wkb = shapely.to_wkb(shapely.transform(pixels[: len(classes)], to_degrees))
        fields = [
            np.array(classes, object if isinstance(classes[0], str) else int),
            np.arange(len(wkb)),
        ]
        raw.write(name, wkb, fields, ["cover", "n"], geometry_type="Unknown", crs="EPSG:4326")

    return write


@pytest.mark.parametrize("name", ["a.gpkg", "a.geojson", "a.shp"])
def test_named_shapes_train_and_evaluate(shapes, name, capsys):
    shapes(name, ["water", "forest", "forest"][: 2 if name == "a.shp" else 3])
    assert run(f"train scene.tif {name}") == 1
    assert "needs --class-field; its fields are: cover, n" in capsys.readouterr().err
    assert run(f"train scene.tif {name} --class-field cover -q") == 0
    model = mm.load("model.npz")
    assert model.class_names_ == ["forest", "water"]
    mask = np.full(TRUTH[0].shape, 255)
    mask[16:24, 8:16], mask[5:35, 30:45], mask[2, 2] = 2, 1, 255 if name == "a.shp" else 1
    from_mask = mm.SemanticSegmenter().fit("scene.tif", mask)
    assert_array_equal(model.predict_proba("scene.tif"), from_mask.predict_proba("scene.tif"))
    shapes("b.gpkg", ["water"])
    assert run("evaluate model.npz scene.tif b.gpkg --class-field cover --json") == 0
    (scores,) = json.loads(capsys.readouterr().out)["results"]
    assert (scores["class_names"], scores["confusion"]) == (["forest", "water"], [[0, 0], [0, 64]])


def test_numbered_shapes_keep_their_numbers(shapes):
    shapes("a.gpkg", [255, 0, 0])
    model = mm.SemanticSegmenter().fit("scene.tif", "a.gpkg", class_field="cover")
    assert (model.classes_.tolist(), model.class_names_) == ([0, 255], None)
    with pytest.raises(ValueError, match="no map transform"):
        model.evaluate(FILM[0], "a.gpkg", class_field="cover")
