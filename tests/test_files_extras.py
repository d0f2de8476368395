"""GeoTIFF and NIfTI, and what happens without the extras that they need."""

import sys

import numpy as np
import pytest
import tifffile
from markovmesh._io import read, read_image, read_labels, stack, write_image, write_labels
from numpy.testing import assert_allclose, assert_array_equal

RNG = np.random.default_rng(0)
BANDS = RNG.integers(1, 200, (4, 40, 52), np.uint8)
HOLE = np.zeros((40, 52), bool)
HOLE[3:9, 5:20] = True
LABELS = np.where(HOLE, -1, BANDS[0].astype(int) % 4)
AFFINE = np.array([[0, -2, 0, 10], [1.5, 0, 0, -20], [0, 0, 3, 5], [0, 0, 0, 1]])


def test_a_file_that_needs_an_extra_names_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rasterio", None)
    monkeypatch.setitem(sys.modules, "nibabel", None)
    tifffile.imwrite(tmp_path / "a.tif", BANDS[0], extratags=[(33550, "d", 3, (30, 30, 0))])
    with pytest.raises(ImportError, match=r"a\.tif.*markovmesh\[geo\]"):
        read(tmp_path / "a.tif")
    with pytest.raises(ImportError, match=r"markovmesh\[medical\]"):
        write_labels(tmp_path / "a.nii.gz", LABELS)
    assert [path.name for path in tmp_path.iterdir()] == ["a.tif"]


def test_nodata_is_masked_band_by_band_and_a_fourth_band_is_kept(scene):
    bands = BANDS.copy()
    bands[2, HOLE] = 0
    raster = read(scene(bands, nodata=0))
    assert_array_equal(raster.values.data, bands.transpose(1, 2, 0))
    assert_array_equal(raster.values.mask, bands.transpose(1, 2, 0) == 0)
    assert (raster.spacing, raster.unit) == ((20, 30), "m")


def test_alpha_and_nodata_both_count(scene):
    bands = BANDS.copy()
    bands[3] = 255 * ~HOLE
    bands[:3, 20] = 255
    image = read_image(scene(bands, photometric="rgb", alpha="yes", nodata=255))
    assert image.shape == (40, 52, 3)
    assert_array_equal(image.mask[..., 0], HOLE | (bands[0] == 255))


def test_a_cloud_optimised_scene_with_overviews_and_a_mask(scene):
    bands, valid = np.tile(BANDS[:3], (8, 8)), np.tile(~HOLE, (8, 8))
    image = read_image(scene(bands, driver="COG", blocksize=128, valid=valid))
    assert_array_equal(image.data, bands.transpose(1, 2, 0))
    assert_array_equal(image.mask[..., 0], ~valid)


@pytest.mark.parametrize(("first_label", "nodata"), [(0, 255), (1, 0)])
def test_labels_keep_the_crs_the_transform_and_the_footprint(
    rasterio, scene, tmp_path, first_label, nodata
):
    source, output = scene(BANDS), tmp_path / "labels.tif"
    write_labels(output, LABELS, like=source, first_label=first_label)
    with rasterio.open(source) as before, rasterio.open(output) as after:
        assert (after.crs, after.transform, after.nodata) == (before.crs, before.transform, nodata)
        assert_array_equal(after.read_masks(1) == 0, HOLE)
        assert_array_equal(after.read(1)[~HOLE], LABELS[~HOLE] + first_label)
    assert_array_equal(np.asarray(read_labels(output)), LABELS + first_label)
    assert set(tmp_path.iterdir()) == {source, output}


@pytest.mark.parametrize("crs", [{"init": "EPSG:32617"}, {}])
def test_control_points_are_kept(rasterio, scene, tmp_path, crs):
    crs = rasterio.CRS(crs)
    points = [
        rasterio.control.GroundControlPoint(r, c, 10 + c, 50 - r) for r, c in np.ndindex(2, 2)
    ]
    write_labels(
        tmp_path / "a.tif", LABELS, like=scene(BANDS, transform=None, gcps=points, crs=crs)
    )
    with rasterio.open(tmp_path / "a.tif") as dataset:
        kept, kept_crs = dataset.gcps
    assert [(point.x, point.y) for point in kept] == [(point.x, point.y) for point in points]
    assert kept_crs == (crs or None)


def test_a_world_file_places_a_plain_tiff(rasterio, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", BANDS[0])
    (tmp_path / "a.tfw").write_text("2\n0\n0\n-2\n101\n199\n")
    write_labels(tmp_path / "b.tif", LABELS, like=tmp_path / "a.tif")
    with rasterio.open(tmp_path / "b.tif") as dataset:
        assert dataset.transform == rasterio.Affine(2, 0, 100, 0, -2, 200)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_picture_keeps_its_bands_and_its_footprint(scene, tmp_path, dtype):
    picture = np.ma.array(BANDS.transpose(1, 2, 0), dtype)
    picture[HOLE] = np.ma.masked
    write_image(tmp_path / "a.tif", picture, like=scene(BANDS))
    assert read_image(tmp_path / "a.tif").tolist() == picture.tolist()


def test_losing_the_georeferencing_is_said(scene, tmp_path):
    with pytest.warns(UserWarning, match="georeferencing"):
        write_labels(tmp_path / "a.png", LABELS, like=scene(BANDS))


def test_bands_stack_only_on_one_grid(scene):
    first = read(scene(BANDS[:1], "1.tif"))
    second = read(scene(np.where(HOLE, -9, BANDS[1:2].astype("f4")), "2.tif", nodata=-9))
    stacked = stack([first, second]).values
    assert_array_equal(stacked.mask, np.dstack([np.zeros_like(HOLE), HOLE]))
    assert_array_equal(stacked[~HOLE], BANDS[:2, ~HOLE].T)
    with pytest.raises(ValueError, match=r"3\.tif and .*1\.tif lie on different grids"):
        stack([first, read(scene(BANDS[2:3], "3.tif", west=500_030))])


def test_a_truncated_scene_is_refused(scene):
    path = scene(BANDS, "cut.tif", compress="deflate")
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(ValueError, match=r"cut\.tif.*truncated"):
        read(path)


@pytest.mark.parametrize("name", ["a.nii", "Tête 1.NII.GZ"])
def test_nifti_labels_keep_the_affine_but_not_the_scaling(nibabel, tmp_path, name):
    source = nibabel.Nifti1Image(BANDS.T[..., None], AFFINE)
    source.set_qform(AFFINE, "scanner")
    source.set_sform(AFFINE, "mni")
    source.header.set_slope_inter(0.5, 10)
    source.to_filename(tmp_path / name)
    raster = read(tmp_path / name)
    assert_array_equal(raster.values, BANDS.T * 0.5 + 10)
    assert (raster.has_channels, raster.spacing, raster.unit) == (False, (1.5, 2, 3), "mm")

    labels = BANDS.T.astype(int) % 4 - 1
    write_labels(tmp_path / f"labels {name}", labels, like=tmp_path / name)
    written = nibabel.load(tmp_path / f"labels {name}")
    assert_array_equal(written.get_fdata(), labels)
    assert_array_equal(written.affine, AFFINE)
    # The qform is stored as a quaternion of 32-bit floats.
    assert_allclose(written.get_qform(), AFFINE, atol=1e-5)
    assert (written.header["qform_code"], written.header["sform_code"]) == (1, 4)
    assert_array_equal(read_labels(tmp_path / f"labels {name}").mask, labels < 0)


def test_nifti_placed_by_its_voxel_size_alone(nibabel, tmp_path):
    source = nibabel.Nifti1Image(BANDS.T, None)
    source.header.set_zooms((1, 2, 5))
    source.to_filename(tmp_path / "a.nii")
    write_labels(tmp_path / "b.nii", BANDS.T, like=tmp_path / "a.nii")
    before, after = (nibabel.load(tmp_path / name).affine for name in ("a.nii", "b.nii"))
    assert_array_equal(after, before)


@pytest.mark.parametrize(("channels", "dtype"), [(2, np.float32), (3, np.uint8)])
def test_nifti_channels(nibabel, tmp_path, channels, dtype):
    values = RNG.integers(0, 255, (5, 6, 7, channels)).astype(dtype)
    write_image(tmp_path / "a.nii.gz", values)
    raster = read(tmp_path / "a.nii.gz")
    assert_array_equal(raster.values, values, strict=True)
    assert raster.has_channels


def test_nifti_with_time_and_components_or_cut_short_is_refused(nibabel, tmp_path):
    nibabel.Nifti1Image(np.ones((3, 4, 5, 2, 3), "f4"), AFFINE).to_filename(tmp_path / "a.nii")
    with pytest.raises(ValueError, match="3 x 4 x 5 x 2 x 3"):
        read(tmp_path / "a.nii")
    for path in (tmp_path / "cut.nii", tmp_path / "cut.nii.gz"):
        nibabel.Nifti1Image(BANDS, AFFINE).to_filename(path)
        path.write_bytes(path.read_bytes()[:-500])
        with pytest.raises(ValueError, match=r"cut\.nii.* cannot be read"):
            read(path)
