"""Measurements against scikit-image's, and the fractions' intervals against the truth."""

import dask.array as da
import markovmesh as mm
import numpy as np
import pandas as pd
import pytest
import tifffile
from markovmesh._io import windowed
from scipy import ndimage
from skimage import measure


def scene(shape, channels=()):
    """Ragged objects that touch, lie in pieces, and have numbers far apart."""
    rng = np.random.default_rng(0)
    smooth = ndimage.gaussian_filter(rng.normal(size=shape), 1.2)
    labels = measure.label(smooth > 0.05) * 7 + 3 * (smooth > 0.2)
    labels[(rng.random(shape) < 0.01) & (labels == 0)] = 1
    return labels, rng.normal(1e4, 3, shape + channels)


@pytest.mark.parametrize(
    ("shape", "channels", "spacing"),
    [
        ((70, 91), (), None),
        ((70, 91), (3,), (0.3, 0.3)),
        ((70, 91), (1,), (2, 0.7)),
        ((12, 30, 21), (), None),
        ((12, 30, 21), (6,), (2.5, 0.4, 0.5)),
    ],
)
def test_columns_agree_with_regionprops_table(shape, channels, spacing):
    labels, image = scene(shape, channels)
    ours = mm.measure(labels, image, spacing=spacing)
    names = {name.partition("-")[0] for name in ours} - {"touches_border"}
    names -= {"perimeter"} if spacing == (2, 0.7) else set()
    theirs = measure.regionprops_table(labels, image, sorted(names), spacing=spacing)
    assert len(theirs["label"]) >= 10
    for name, column in theirs.items():
        if name == "orientation":
            # Half a turn is the same line, and a round object has no direction.
            turn = (ours[name] - column)[ours["eccentricity"] > 1e-3]
            np.testing.assert_allclose(np.sin(turn), 0, atol=1e-6)
        else:
            # Roots of rounding errors, where an axis has no length.
            np.testing.assert_allclose(ours[name], column, 1e-9, 1e-6, err_msg=name)
    inner = labels[(slice(1, -1),) * labels.ndim]
    touches = [(labels == k).sum() > (inner == k).sum() for k in ours["label"]]
    assert ours["touches_border"].tolist() == touches
    assert pd.DataFrame(ours).shape == (len(touches), len(ours))


def test_the_perimeter_with_oblong_pixels():
    labels = np.pad(np.ones((11, 21), int), 2)
    found = mm.measure(labels, spacing=(3, 0.5))["perimeter"]
    # The pixels beside a corner are also linked across it.
    assert found == pytest.approx([2 * (10 * 3 + 20 * 0.5)], rel=0.02)


def test_an_object_across_windows_counts_once(monkeypatch):
    labels, image = scene((300, 530), (2,))
    whole = mm.measure(labels, image)
    monkeypatch.setattr(windowed, "WINDOW_VALUES", 1)
    for parts in (
        mm.measure(labels, np.moveaxis(image, -1, 0), n_jobs=2),
        mm.measure(da.from_array(labels, 200), da.from_array(image, 128)),
    ):
        pd.testing.assert_frame_equal(pd.DataFrame(parts), pd.DataFrame(whole), rtol=1e-9)


@pytest.mark.parametrize("shape", [(9, 8), (5, 9, 8)])
def test_no_objects_give_the_same_columns_empty(shape):
    empty, full = (mm.measure(np.full(shape, k), np.ones(shape)) for k in (0, 1))
    assert {k: (v.dtype, v.shape) for k, v in empty.items()} == {
        k: (v.dtype, (0,)) for k, v in full.items()
    }


def test_missing_values_and_labels_are_left_out():
    labels = np.array([[1, 1, 1, -1], [2, 2, 0, 2**40]])
    image = np.ma.masked_equal([[4, 9, 8, 1], [9, 9, 1, 5]], 9)
    found = mm.measure(labels, image)
    assert found["label"].tolist() == [1, 2, 2**40]
    assert found["area"].tolist() == [3, 2, 1]
    np.testing.assert_equal(found["intensity_mean"], [6, np.nan, 5])
    np.testing.assert_equal(found["intensity_std"], [2, np.nan, 0])
    np.testing.assert_equal(found["intensity_max"], [8, np.nan, 5])


def test_a_file_gives_its_pixel_size(tmp_path):
    labels, image = scene((40, 50))
    path, metadata = tmp_path / "image.tif", {"unit": "um"}
    tifffile.imwrite(path, np.float32(image), imagej=True, resolution=(4, 2), metadata=metadata)
    mm.write_labels(tmp_path / "labels.png", labels)
    expected = mm.measure(labels, np.float32(image), spacing=(0.5, 0.25))
    np.testing.assert_equal(mm.measure(tmp_path / "labels.png", path), expected)


def test_fractions_give_sizes_only_where_a_pixel_has_one(nibabel, tmp_path):
    labels = np.arange(24, dtype=np.int16).reshape(2, 3, 4) // 20
    assert "volume" not in mm.label_fractions(labels)
    assert mm.label_fractions(labels[1], spacing=(2, 3))["area"].tolist() == [48, 24]
    nibabel.Nifti1Image(labels, np.diag([1, 2, 4, 1])).to_filename(tmp_path / "a.nii")
    for given in (labels, tmp_path / "a.nii"), (tmp_path / "a.nii",):
        assert mm.label_fractions(*given)["volume"].tolist() == [160, 32]


def test_fractions_count_what_is_not_missing():
    labels = np.tile([[200, 200, 7, -1]], (30, 10))
    found = mm.label_fractions(labels)
    assert found["label"].tolist() == [7, 200]
    assert found["pixels"].tolist() == [300, 600]
    assert found["fraction"] == pytest.approx([1 / 3, 2 / 3])
    assert np.isnan(mm.label_fractions(np.ones((4, 4), int))["fraction_low"]).all()
    assert not len(mm.label_fractions(np.full((4, 4), -1))["label"])
    with pytest.raises(ValueError, match="different labels"):
        mm.label_fractions(np.arange(400).reshape(20, 20))


@pytest.mark.parametrize(
    ("sigma", "is_masked"), [(0, False), (4, False), (4, True), ((1, 20), False)]
)
def test_the_interval_holds_the_true_fraction(sigma, is_masked):
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(1600, 1600)), sigma)
    labels = np.int8(field > np.quantile(field, 0.7))
    outside = is_masked & (np.hypot(*np.indices((100, 100)) - 40) > 40)
    crops = labels.reshape(16, 100, 16, 100).swapaxes(1, 2).reshape(-1, 100, 100)
    found = (mm.label_fractions(np.where(outside, -1, crop)) for crop in crops)
    # 256 crops measure a coverage of 95% to within 1.4%.
    assert (
        0.9 <= np.mean([f["fraction_low"][1] <= 0.3 <= f["fraction_high"][1] for f in found]) < 0.99
    )
