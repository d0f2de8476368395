"""Places, grids and units are kept, checked, and true or absent."""

from pathlib import Path

import markovmesh as mm
import numpy as np
import pytest
import tifffile
from markovmesh._cli import main
from markovmesh._io import pixel_measure, read, stack
from numpy.testing import assert_array_equal
from PIL import Image

TRUTH = np.indices((40, 48))[1] // 16
GREY = (60 + 60 * TRUTH + np.random.default_rng(0).normal(0, 3, TRUTH.shape)).astype(np.uint8)

WORLD = "2\n0\n0\n-2\n500001\n3999999\n"


def transform_of_labels(rasterio, image):
    assert main(["segment", str(image), "-n", "3"]) == 0
    with rasterio.open(image.with_name("a_labels.tif")) as file:
        return file.transform[:6], file.crs


@pytest.mark.parametrize(
    ("image", "world"),
    [
        ("a.tif", "a.wld"),
        ("a.tiff", "a.tiffw"),
        ("a.png", "a.pgw"),
        ("a.JPG", "a.JGW"),
        ("a.bmp", "a.bpw"),
    ],
)
def test_a_world_file_and_its_projection_are_kept(rasterio, tmp_path, image, world):
    Image.fromarray(GREY).save(tmp_path / image)
    text = "\ufeff" + WORLD.replace("2\n", "2,0\r\n")
    (tmp_path / world).write_bytes(text.encode())
    (tmp_path / "a.prj").write_text(rasterio.CRS.from_epsg(32617).to_wkt(version="WKT1_ESRI"))
    transform, crs = transform_of_labels(rasterio, tmp_path / image)
    assert (transform, crs.to_epsg()) == ((2, 0, 5e5, 0, -2, 4e6), 32617)


def test_a_broken_world_file_is_named(rasterio, tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.png")
    (tmp_path / "a.pgw").write_text(WORLD[2:])
    with pytest.raises(ValueError, match=r"a\.pgw is not a world file"):
        read(tmp_path / "a.png")


@pytest.mark.parametrize(
    ("name", "options"), [("a.tif", {"PROFILE": "BASELINE"}), ("a.png", {"driver": "PNG"})]
)
def test_an_aux_xml_file_gives_the_place_and_no_data(rasterio, scene, name, options):
    path = scene((GREY * (TRUTH > 0))[None], name, nodata=0, **options)
    assert Path(f"{path}.aux.xml").exists()
    assert transform_of_labels(rasterio, path) == ((30, 0, 5e5, 0, -20, 4e6), "EPSG:32617")
    assert_array_equal(mm.read_image(path).mask, TRUTH == 0)


def test_statistics_and_other_programs_files_are_no_place(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.stack([GREY] * 5))
    (tmp_path / "a.tif.aux.xml").write_text("<PAMDataset><Histograms/></PAMDataset>")
    (tmp_path / "a.tab").write_text("label\tarea\n")
    assert read(tmp_path / "a.tif").shape == (5, *GREY.shape)


@pytest.mark.parametrize(
    ("crs", "transform", "area"),
    [
        ("EPSG:32632", (10, 5, 6e5, 0, -10, 5e6), 100),
        ("EPSG:3857", (10, 0, 1e6, 0, -10, 8399738), 25.08),
        ("EPSG:3857", (1e4, 0, 1e6, 0, -1e4, 8399738), None),
        ("EPSG:6933", (1e4, 0, 1e6, 0, -1e4, 5e6), 1e8),
        ("EPSG:2263", (10, 0, 1e6, 0, -10, 2e5), 100),
        ("EPSG:4326", (0.01, 0, 10, 0, -0.01, 50), None),
    ],
)
def test_an_area_is_the_grounds_or_absent(rasterio, scene, crs, transform, area):
    path = scene(GREY[None], crs=crs, transform=rasterio.Affine(*transform))
    assert pixel_measure(read(path)) == (area and pytest.approx(area, rel=1e-3))


def nifti(nibabel, path, values, affine, **fields):
    nibabel.Nifti1Image(values, affine).to_filename(path)
    raw = bytearray(path.read_bytes())
    header = np.frombuffer(raw, nibabel.nifti1.header_dtype, 1)
    for name, value in fields.items():
        header[name] = value
    path.write_bytes(raw)
    return path


def test_a_nifti_volume_follows_its_sform_whatever_the_unused_fields_hold(nibabel, tmp_path):
    sheared = np.array([[2, 1, 0, 0], [0, 2, 0, 0], [0, 0, 2, 0], [0, 0, 0, 1]])
    odd = {"qform_code": 0, "pixdim": 1, "quatern_b": 0.8, "quatern_c": 0.8, "xyzt_units": 2 + 56}
    path = nifti(nibabel, tmp_path / "a.nii", np.dstack([GREY] * 5), sheared, **odd)
    mm.write_labels(tmp_path / "b.nii", np.dstack([TRUTH] * 5), like=path)
    assert_array_equal(nibabel.load(tmp_path / "b.nii").affine, sheared)
    for raster in read(path), read(tmp_path / "b.nii"):
        assert (pixel_measure(raster), raster.unit) == (pytest.approx(8, rel=1e-5), "mm")
    mm.write_labels(tmp_path / "c.nii", np.dstack([TRUTH] * 5))
    assert pixel_measure(read(tmp_path / "c.nii")) is None


@pytest.mark.parametrize("name", ["b.tif", "b.ome.tif"])
def test_a_stack_without_a_depth_keeps_its_pixel_size_and_has_no_volume(tmp_path, name):
    sizes = {"axes": "ZYX", "PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5}
    tifffile.imwrite(tmp_path / "a.ome.tif", np.stack([GREY] * 5), metadata=sizes)
    mm.write_labels(tmp_path / name, [TRUTH] * 5, like=tmp_path / "a.ome.tif")
    assert_array_equal(read(tmp_path / name).spacing, (np.nan, 0.5, 0.25))
    assert pixel_measure(read(tmp_path / name)) is None


def test_a_table_has_a_byte_order_mark_only_if_it_needs_one(tmp_path):
    for unit, start in ("um", b'\xef\xbb\xbf"file"'), ("mm", b'"file"'):
        tifffile.imwrite(
            tmp_path / "a.tif", GREY, imagej=True, resolution=(2, 2), metadata={"unit": unit}
        )
        assert main(["segment", str(tmp_path / "a.tif"), "--table", str(tmp_path / "t.csv")]) == 0
        assert (tmp_path / "t.csv").read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("other", "cause"),
    [({"crs": "EPSG:32618"}, "coordinate systems"), ({"west": 5.1e5}, "transforms")],
)
def test_every_door_refuses_another_grid(scene, tmp_path, other, cause):
    image, elsewhere = scene(GREY[None]), scene(TRUTH[None].astype("u1"), "b.tif", **other)
    chances = scene(np.eye(3, dtype="f4")[:, TRUTH], "c.tif", **other)
    Image.fromarray(GREY).save(tmp_path / "plain.png")
    for call in (
        lambda: mm.segment(image, 2, mask=elsewhere),
        lambda: mm.distance(image, image, mask=elsewhere),
        lambda: mm.smooth(chances, image=image),
        lambda: mm.SemanticSegmenter().fit(image, elsewhere),
        lambda: stack([read(tmp_path / "plain.png"), read(image), read(elsewhere)]),
    ):
        with pytest.raises(ValueError, match=f"different grids \\(their {cause}"):
            call()


def test_one_system_under_two_names_is_one_grid(scene):
    same = scene(
        GREY[None], "b.tif", crs="+proj=tmerc +lon_0=-81 +k=0.9996 +x_0=500000 +ellps=WGS84"
    )
    assert stack([read(scene(GREY[None])), read(same)]).values.shape == (*GREY.shape, 2)


def test_a_mirrored_nifti_mask_is_refused(nibabel, tmp_path):
    image = nifti(nibabel, tmp_path / "a.nii", np.dstack([GREY] * 5), np.eye(4))
    nibabel.load(image).as_reoriented([[0, -1], [1, 1], [2, 1]]).to_filename(tmp_path / "m.nii")
    with pytest.raises(ValueError, match="different grids"):
        mm.segment(image, 2, mask=tmp_path / "m.nii")


def test_channel_axis_acts_on_a_path_or_is_refused(tmp_path, capsys):
    pages, colour = tmp_path / "pages.tif", tmp_path / "colour.png"
    tifffile.imwrite(pages, np.stack([GREY] * 6))
    Image.fromarray(np.dstack([GREY] * 3)).save(colour)
    assert_array_equal(labels := mm.segment(pages, 3, channel_axis=0), TRUTH)
    mm.write_labels(tmp_path / "out.tif", labels, like=pages)
    assert_array_equal(mm.segment(colour, 3, channel_axis=0), TRUTH)
    with pytest.raises(ValueError, match="channel_axis=None does not fit"):
        mm.segment(colour, 3, channel_axis=None)
    slices = [str(tmp_path / f"{number}.png") for number in range(2)]
    for name in slices:
        Image.fromarray(GREY).save(name)
    assert main(["segment", *slices, "--stack", "--channel-axis", "none"]) == 1
    assert "--channel-axis none does not fit" in capsys.readouterr().err
