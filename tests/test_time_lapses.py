"""Named axes, time points, chosen channels and folders of planes."""

import csv
import json
import tracemalloc
from functools import partial
from pathlib import Path

import markovmesh as mm
import numpy as np
import pytest
import tifffile
from acquiring import COLS, FILM, ROWS, TRUTH, agrees, recorded, run
from markovmesh._input.bleaching import Bleaching
from markovmesh._input.image import as_image
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.usefixtures("in_folder")

#: (T, C, Y, X), with the disc in the second channel and stripes in the first
TWO = np.stack([recorded(0 * TRUTH + (ROWS < 20), seed=1), FILM], axis=1)


def save(name, values, axes="TYX", **metadata):
    options = {"imagej": True, "resolution": (2, 2)} if ".ome" not in name else {}
    tifffile.imwrite(name, values, metadata={"axes": axes, **metadata}, **options)


def table(name):
    with Path(name).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_time_points_are_a_list_that_shares_a_model():
    model = mm.TreeHMM(2, axes="tyx").fit(FILM)
    assert_array_equal(model.predict(FILM), mm.segment(list(FILM), 2))
    assert agrees(model.predict(FILM[2]), TRUTH[2])
    assert model.predict_proba(FILM).shape == (*FILM.shape, 2)
    assert agrees(model.decode(FILM).labels)
    assert agrees(mm.MeshHMM(2, axes="TYX").fit_predict(FILM))


@pytest.mark.parametrize("axes", ["TCZYX", "XCTZY", "ZYXTC"])
def test_results_keep_the_axes(axes):
    def ordered(values, own):
        return values.transpose([own.index(axis) for axis in axes if axis in own])

    image, inside = ordered(TWO[:, :, None], "TCZYX"), (0 * TRUTH + (COLS > 3))[:, None] > 0
    model = mm.TreeHMM(2, axes=axes, channel=[1, 1])
    labels = model.fit_predict(image, mask=ordered(inside, "TZYX"))
    assert agrees(labels, ordered(np.where(inside, TRUTH[:, None].astype(int), -1), "TZYX"))
    assert model.restore(image).shape == image.shape


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"axes": "TZYX"}, "does not fit"),
        ({"axes": "TTX"}, "none twice"),
        ({"axes": "TYX", "channel_axis": 0}, "leave out channel_axis"),
        ({"axes": "CYX", "channel": 6}, "no single channel 6"),
        ({}, "axes=TYX"),
    ],
)
def test_wrong_axes_are_explained(options, message):
    with pytest.raises(ValueError, match=message):
        mm.segment(FILM, 2, **options)


def test_bleaching_is_allowed_for():
    faded = recorded(TRUTH, np.geomspace(1, 0.15, 6))
    assert agrees(mm.segment(faded, 2, axes="TYX"))
    strokes = np.full(TRUTH.shape, 255)
    strokes[0, 18:22] = TRUTH[0, 18:22]
    assert (
        np.mean(mm.SemanticSegmenter(axes="TYX").fit(faded, strokes).predict(faded) != TRUTH) < 0.03
    )


def bleaching_of(film):
    return Bleaching.estimate(lambda time: as_image(film[time]), len(film))


def test_the_background_fades_before_objects_appear():
    truth = np.concatenate([0 * TRUTH, TRUTH])
    gains = np.geomspace(1, 0.3, len(truth))[:, None, None]
    found = bleaching_of(np.random.default_rng(0).normal((100 + 200.0 * truth) * gains, 6))
    assert_allclose(found.darks[0], 100 * gains.ravel(), atol=4)


def test_only_steady_fading_is_bleaching():
    def disc(radii):
        return np.array([np.hypot(ROWS - 20, COLS - 24) < r for r in radii])

    gains = np.geomspace(1, 0.3, 8)
    found = bleaching_of(recorded(disc(range(6, 22, 2)), gains))
    assert_allclose(np.exp(found.log_gains[0]), gains, rtol=0.06)
    assert bleaching_of(recorded(disc(np.linspace(20, 3, 17)))) is None
    assert bleaching_of(recorded(disc([9, 9, 9, 9, 0, 0, 0, 0]))) is None
    assert bleaching_of(recorded(disc([9] * 16), 1 + 0.5 * np.cos(np.arange(16) / 2))) is None


@pytest.mark.parametrize("output", ["out.tif", "out.ome.tif"])
def test_the_command_keeps_axes_spacing_and_interval(output):
    save("t.tif", FILM, unit="um", finterval=2.5)
    more = "--table t.csv --overlay o.tif --probabilities p.tif --first-label 1"
    assert run(f"segment t.tif -n 2 -o {output} {more}") == 0
    with tifffile.TiffFile(output) as file:
        assert file.series[0].axes == "TYX"
        assert agrees(file.asarray(), TRUTH + 1)
    out = mm.open_image(output)
    assert (out.spacing, out.unit, out.interval) == ((0.5, 0.5), "µm", 2.5)
    assert agrees(mm.read_image("p.tif").argmax(axis=-1))
    assert mm.open_image("o.tif").axes == "TYXC"
    rows = table("t.csv")
    assert [row["time"] for row in rows] == [str(t) for t in range(6) for _ in "ab"]
    assert float(rows[1]["area"]) == pytest.approx(TRUTH[0].sum() / 4, rel=0.02)
    assert not list(Path().glob(".partial*"))
    assert run(f"segment t.tif -n 2 -o {output} {more}") == 0


def test_objects_of_a_time_lapse():
    save("t.tif", FILM)
    assert run("segment t.tif -n 2 --objects o.tif") == 0
    assert run("measure o.tif -i t.tif -o m.csv") == 0
    objects = mm.find_objects(TRUTH, image=FILM, axes="TYX")
    assert_allclose(mm.measure(objects, axes="TYX")["centroid-1"], 12 + 4 * np.arange(6))
    assert_array_equal(mm.measure("o.tif", "t.tif")["time"], range(6))
    for rows in table("o.csv"), table("m.csv"):
        assert [row["time"] for row in rows] == list("012345")


@pytest.mark.parametrize("count", [3, 4, 6])
def test_axes_rename_pages_and_samples(count):
    kind = "rgb" if count < 5 else "minisblack"
    tifffile.imwrite("t.tif", FILM[:count], photometric=kind, planarconfig=2 if count < 5 else None)
    assert run("segment t.tif -n 2 --axes TYX") == 0
    assert agrees(mm.read_labels("t_labels.tif"), TRUTH[:count])


@pytest.mark.parametrize(
    "layout",
    [
        {"imagej": True, "byteorder": ">"},
        {"imagej": True, "truncate": True},
        {"compression": "zlib"},
        {"tile": (16, 16)},
    ],
)
def test_a_time_point_is_read_alone(layout):
    tifffile.imwrite("t.tif", FILM, metadata={"axes": "TYX"}, **layout)
    assert_array_equal(mm.open_image("t.tif").at(4).values, FILM[4])


def test_a_models_axes_do_not_scramble_a_file():
    save("t.tif", FILM)
    model = mm.TreeHMM(2, axes="YXT").fit(FILM.transpose(1, 2, 0))
    assert agrees(model.predict("t.tif"))


def test_a_map_that_fades_is_left_as_it_is(scene):
    faded = recorded(TRUTH, np.geomspace(1, 0.15, 6))
    labels = mm.segment(scene(faded), 2, axes="TYX")
    assert_array_equal(labels, mm.segment(list(faded), 2))


def test_an_array_file_keeps_its_order():
    np.save("a.npy", FILM.transpose(1, 2, 0))
    assert run("segment a.npy -n 2 --axes YXT -o out.npy") == 0
    assert agrees(np.load("out.npy"), TRUTH.transpose(1, 2, 0))
    mm.write_labels("out.tif", np.load("out.npy"), axes="YXT")
    assert agrees(mm.read_labels("out.tif"))


def test_time_in_nifti_and_geotiff(nibabel, scene, rasterio):
    volumes = np.stack([FILM, FILM], axis=-1).transpose(1, 2, 3, 0)
    nibabel.Nifti1Image(volumes, np.diag([2, 3, 4, 1])).to_filename("a.nii")
    assert run("segment a.nii -n 2 --axes XYZT") == 0
    out = nibabel.load("a_labels.nii.gz")
    assert agrees(out.get_fdata()[:, :, 0], TRUTH.transpose(1, 2, 0))
    assert_array_equal(out.affine, np.diag([2, 3, 4, 1]))
    scene(FILM, "years.tif")
    assert run("segment years.tif -n 2 --axes TYX") == 0
    with rasterio.open("years_labels.tif") as out:
        assert agrees(out.read()) and out.crs == "EPSG:32617"


@pytest.mark.parametrize("interleave", ["band", "pixel"])
@pytest.mark.parametrize("scales", [[1] * 6, [0.5] * 6, [1, 2, 3, 4, 5, 6]])
def test_bands_as_time_keep_their_scales_and_gaps(scene, rasterio, interleave, scales):
    film = np.where(np.arange(6)[:, None, None] == ROWS, 0, FILM)
    with rasterio.open(scene(film, "years.tif", nodata=0, interleave=interleave), "r+") as file:
        file.scales = scales
    image = mm.open_image("years.tif", axes="TYX")
    for time, scale in enumerate(scales):
        values = image.at(time).values
        assert_array_equal(values.filled(0), film[time] * scale)
        assert_array_equal(values.mask, film[time] == 0)


def test_pictures_of_a_time_lapse_on_a_map_and_in_nifti(scene, rasterio, nibabel):
    scene(np.where(ROWS < 3, 0, FILM), "years.tif", nodata=0)
    assert run("segment years.tif -n 2 --axes TYX --binary b.tif --probabilities p.tif") == 0
    with rasterio.open("b.tif") as binary, rasterio.open("p.tif") as chances:
        assert agrees(binary.read() // 255)
        assert_array_equal(binary.read_masks(6) > 0, ROWS >= 3)
        assert agrees(chances.read()[1::2] > 0.5)
    save("a.tif", FILM)
    assert run("segment a.tif -n 2 -o l.nii --binary b.nii.gz --probabilities p.nii") == 0
    for name, scale in ("l.nii", 1), ("b.nii.gz", 255):
        assert agrees(nibabel.load(name).get_fdata()[:, :, 0].transpose(2, 0, 1) / scale)
    assert agrees(nibabel.load("p.nii").get_fdata()[:, :, 0, :, 1].transpose(2, 0, 1) > 0.5)


def test_a_saved_model_remembers_its_channel(capsys):
    save("a.ome.tif", TWO, "TCYX", Channel={"Name": ["DAPI", "GFP"]})
    save("b.ome.tif", TWO[:, ::-1], "TCYX", Channel={"Name": ["GFP", "DAPI"]})
    assert run("segment a.ome.tif -n 2 --channel gfp --save-model m.npz") == 0
    assert run("predict m.npz b.ome.tif") == 0
    assert agrees(mm.read_labels("b_labels.tif"))
    assert agrees(mm.load("m.npz").predict("b.ome.tif"))
    assert_array_equal(
        mm.read_image("a.ome.tif", channel=["GFP", 0]), np.moveaxis(TWO, 1, -1)[..., ::-1]
    )
    assert run("segment a.ome.tif --channel 0,RFP") == 1
    assert "0 (DAPI), 1 (GFP)" in capsys.readouterr().err


def test_training_on_a_time_lapse(capsys):
    save("t.tif", TWO, "TCYX")
    mm.write_labels("truth.tif", TRUTH * 5, like="t.tif")
    assert run("train t.tif truth.tif --channel 1 -q") == 0
    assert run("predict model.npz t.tif -q") == 0
    assert np.mean(mm.read_labels("t_labels.tif") != 5 * TRUTH) < 0.02
    assert run("evaluate model.npz t.tif truth.tif --json") == 0
    assert np.sum(json.loads(capsys.readouterr().out)["results"][0]["confusion"]) == TRUTH.size


def test_smooth_keeps_the_axes():
    chances = np.clip((FILM - 50.0) / 300, 0.05, 0.95)
    result = mm.smooth(np.stack([1 - chances, chances], 1), image=FILM, axes="TCYX")
    assert agrees(result.argmax(axis=1))


@pytest.mark.parametrize("kind", ["TIFF", "NIfTI", "GeoTIFF"])
def test_memory_does_not_grow_with_the_length(kind, request):
    write, options = lambda film, name: save(name, film), ""
    if kind == "NIfTI":
        request.getfixturevalue("nibabel")
        options = "-o t.nii"
    elif kind == "GeoTIFF":
        write, options = partial(request.getfixturevalue("scene"), interleave="band"), "--axes TYX"
    write(FILM, "one.tif")
    assert run(f"segment one.tif -n 2 --save-model m.npz -q {options}") == 0
    peaks = []
    for count in 5, 30:
        write(np.tile(FILM[:1], (count, 8, 8)), "t.tif")
        tracemalloc.start()
        assert run(f"predict m.npz t.tif -q -j 1 {options}") == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 4 * 64 * FILM[0].nbytes


def planes(numbers):
    Path("planes").mkdir()
    for plane, number in zip(FILM, numbers, strict=False):
        tifffile.imwrite(f"planes/slice{number}.tif", plane)


def test_a_folder_of_planes():
    planes(range(8, 14))
    assert_array_equal(mm.read_image("planes", slices=True), FILM)
    assert agrees(mm.segment(mm.open_image("planes", slices=True, axes="TYX"), 2))
    listed = mm.open_image(list(Path("planes").iterdir()), slices=True)
    assert_array_equal(listed.values, FILM)
    assert run("segment planes --slices -n 2") == 0
    assert mm.open_image("planes_labels.tif").axes.startswith("ZYX")
    assert run("segment planes --slices --axes TYX -n 2") == 0
    assert agrees(mm.read_labels("planes_labels.tif"))
    files = " ".join(map(str, Path().glob("planes/*")))
    assert run(f"segment {files} --slices -n 2 -o v.tif") == 0
    assert run("train planes v.tif --slices --ignore-label none") == 0
    assert run("segment planes --slices -o planes/slice8.tif --overwrite") == 1


def test_a_gap_or_an_odd_plane_is_named():
    planes([1, 2, 3, 5, 6])
    with pytest.raises(ValueError, match=r"between .*slice3.tif and slice5.tif"):
        mm.read_image("planes", slices=True)
    tifffile.imwrite("planes/slice4.tif", FILM[0, :9])
    with pytest.raises(ValueError, match=r"slice4.tif is 9 x 48"):
        mm.read_image("planes", slices=True)


def test_the_video_jobs_take_a_time_lapse():
    rng = np.random.default_rng(0)
    shots = [np.kron(rng.integers(0, 255, (6, 8)), np.ones((8, 8))) for _ in "ab"]
    save("t.tif", np.repeat(shots, 30, axis=0).astype(np.uint8), finterval=0.5)
    ((start, _, kind, time, _),) = mm.video.find_boundaries("t.tif")
    assert (start, kind, time) == (30, "cut", 15)
    assert run("cuts t.tif --strip s.png") == 0
    assert run("changes t.tif --overlay o.tif -o masks") == 0
    assert mm.read_image("o.tif").shape == (60, 48, 64, 3)
