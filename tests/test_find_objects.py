"""Objects from masks whose answer is known."""

import markovmesh as mm
import numpy as np
import pytest
import tifffile
from markovmesh._objects import kernels, morphology
from scipy import ndimage
from skimage import data, filters, measure


def balls(shape, centres, radii, spacing=1):
    """Overlapping discs or balls, in which each pixel has the number of the nearest."""
    places = np.moveaxis(np.indices(shape), 0, -1) * spacing
    radii = np.broadcast_to(np.transpose(radii), np.shape(centres)[::-1]).T
    reach = [np.linalg.norm((places - c) / r, axis=-1) for c, r in zip(centres, radii, strict=True)]
    return np.where(np.min(reach, axis=0) <= 1, np.argmin(reach, axis=0) + 1, 0)


def assert_same_objects(found, truth, agreement=0.95):
    assert found.max() == truth.max()
    for label in range(1, truth.max() + 1):
        own = found[truth == label]
        assert np.bincount(own)[1:].max() >= agreement * len(own)


@pytest.mark.parametrize("radius", [5, 12, 60])
def test_touching_discs_part_at_any_scale(radius):
    centres = radius * np.array([(2, 2), (2.3, 3.6), (5, 2), (5, 5), (5.1, 6.9), (6.65, 5.9)])
    truth = balls((9 * radius, 9 * radius), centres, radius)
    found = mm.find_objects(truth > 0)
    assert found.dtype == np.int32
    assert_same_objects(found, truth, 0.9)
    assert mm.find_objects(truth > 0, split=False).max() == 3


@pytest.mark.parametrize("shift", [0, 0.5])
def test_the_gaps_in_a_packing_are_not_holes(shift):
    rows = 22 * np.sqrt(1 - shift**2)
    centres = [(20 + rows * r, 20 + 22 * (c + shift * (r % 2))) for r in range(5) for c in range(6)]
    truth = balls((130, 165), centres, 12)
    assert_same_objects(mm.find_objects(truth > 0), truth, 0.9)


def test_holes_are_filled_and_specks_dropped():
    truth = balls((150, 200), [(40, 40), (45, 120), (110, 70)], [25, 30, 22])
    rng = np.random.default_rng(0)
    noise = rng.random(truth.shape) < 0.02
    mask = (truth > 0) ^ (noise & (ndimage.distance_transform_edt(truth == 0) != 1))
    mask &= balls(truth.shape, [(40, 40), (40, 110), (50, 133)], [19, 6, 5]) == 0
    found = mm.find_objects(mask)
    assert_same_objects(found, truth, 0.98)
    assert not mm.find_objects(mask, fill_holes=False)[40, 40]
    assert mm.find_objects(mask, min_size=0).max() > 100


def test_a_frame_does_not_swallow_what_it_surrounds():
    mask = balls((200, 200), [(60, 60), (120, 130)], 12) > 0
    mask[5:-5, [5, 6, 7, -8, -7, -6]] = mask[[5, 6, 7, -8, -7, -6], 5:-5] = True
    found = mm.find_objects(mask)
    assert found.max() == 3
    assert np.array_equal(found > 0, mask)


@pytest.mark.parametrize("radius", [2.5, 5, 12])
def test_a_long_object_of_wavering_width_stays_whole(radius):
    along = np.arange(20, 400, 2)
    widths = ndimage.gaussian_filter1d(np.random.default_rng(1).normal(size=len(along)), radius)
    centres = np.column_stack([60 + 35 * np.sin(along / 50), along])
    worm = balls((120, 420), centres, radius * (1 + 0.15 * widths / widths.std())) > 0
    assert mm.find_objects(worm).max() == 1


def test_a_large_rough_object_neither_shatters_nor_makes_specks_of_small_ones():
    small = [(20, 20), (20, 60), (20, 74), (280, 280)]
    truth = balls((300, 300), [*small, (160, 150)], [8, 8, 8, 8, 100])
    noise = ndimage.gaussian_filter(np.random.default_rng(2).normal(size=truth.shape), 2)
    rough = ndimage.gaussian_filter(1.0 * (truth == 5), 4) + 0.7 * noise > 0.5
    assert_same_objects(mm.find_objects(rough | ((truth > 0) & (truth < 5))), truth, 0.9)


@pytest.mark.parametrize("look", [lambda x: x, lambda x: 255 - x, lambda x: x[..., None] * [1, -1]])
def test_a_seam_in_the_image_parts_objects_that_have_no_neck(look):
    mask = balls((60, 90), [(30, 45)], [(18, 30)]) > 0
    image = np.where(mask, 200.0, 20) + np.random.default_rng(3).normal(0, 10, mask.shape)
    assert mm.find_objects(mask, image=look(image)).max() == 1
    spotted = np.where(balls(mask.shape, [(30, 43)], 8), 20, image)
    assert mm.find_objects(mask, image=look(spotted)).max() == 1
    image[:, 40:43] = np.minimum(image[:, 40:43], 90)
    assert mm.find_objects(mask).max() == 1
    truth = mask * np.where(np.arange(90) < 42, 1, 2)
    assert_same_objects(mm.find_objects(mask, image=look(image)), truth, 0.9)


@pytest.mark.parametrize("spacing", [(1, 1, 1), (3, 1, 1), (1, 1, 4)])
def test_a_volume_with_unequal_spacing(spacing, tmp_path):
    centres = [(16, 16, 16), (36, 18, 16), (18, 50, 20), (18, 52, 40), (40, 40, 60)]
    radii = [(12, 12, 12)] * 4 + [(9, 22, 13)]
    truth = balls([84 // side for side in spacing], centres, radii, spacing)
    found = mm.find_objects(truth > 0, spacing=spacing)
    assert_same_objects(found, truth, 0.9)
    assert np.array_equal(found, mm.find_objects(truth > 0, spacing=np.divide(spacing, 8)))
    tifffile.imwrite(
        tmp_path / "mask.tif",
        np.uint8(truth > 0),
        imagej=True,
        resolution=(1 / spacing[2], 1 / spacing[1]),
        metadata={"axes": "ZYX", "spacing": spacing[0], "unit": "um"},
    )
    assert np.array_equal(found, mm.find_objects(tmp_path / "mask.tif"))


def test_flat_objects_in_a_coarse_stack_part():
    truth = balls((12, 64, 64), [(18, 20, 32), (18, 44, 32)], [(5, 14, 14)] * 2, (3, 1, 1))
    assert_same_objects(mm.find_objects(truth > 0, spacing=(3, 1, 1)), truth, 0.9)


@pytest.mark.parametrize("shape", [(40, 57), (9, 14, 11), (1, 30), (30, 1), (1, 1)])
def test_without_splitting_it_is_filling_and_labelling(shape):
    mask = np.random.default_rng(4).random(shape) < 0.3
    found = mm.find_objects(mask, min_size=0, split=False, fill_holes=False)
    assert np.array_equal(found, measure.label(mask))
    dense = np.random.default_rng(4).random(shape) < 0.7
    assert np.array_equal(kernels.with_all_holes_filled(dense), ndimage.binary_fill_holes(dense))
    assert np.array_equal(mm.find_objects(dense, min_size=0, fill_holes=False) > 0, dense)


def test_strips_and_threads_change_nothing(monkeypatch):
    image = data.coins()
    mask = image > filters.threshold_otsu(image)
    whole = mm.find_objects(mask, image=image, n_jobs=1)
    assert 24 <= whole.max() <= 30
    monkeypatch.setattr(morphology, "_STRIP_PIXELS", 2000)
    assert len(list(morphology.strips(mask))) > 1
    assert np.array_equal(whole, mm.find_objects(mask, image=image, n_jobs=3))
    firsts = np.unique(whole, return_index=True)[1][1:]
    assert (np.diff(firsts) > 0).all()


def test_missing_pixels_are_in_no_object():
    labels = np.int16(balls((40, 60), [(20, 20)], 12))
    labels[:, 45:] = labels[20, 20] = -1
    for given in labels, np.ma.masked_less(labels, 0), np.where(labels < 0, np.nan, labels):
        assert np.array_equal(mm.find_objects(given, image=labels * 1.0), labels > 0)


def test_empty_full_and_one_slice():
    assert not mm.find_objects(np.zeros((5, 6), bool), image=np.ones((5, 6))).any()
    assert (mm.find_objects(np.ones((5, 6), bool), image=np.ones((5, 6))) == 1).all()
    mask = balls((40, 60), [(20, 20), (20, 38)], 11) > 0
    mask[20, 20] = False
    assert np.array_equal(mm.find_objects(mask[None])[0], mm.find_objects(mask))


@pytest.mark.parametrize(
    ("mask", "options", "message"),
    [
        (np.ones(5), {}, "shape"),
        (np.full((4, 5), 0.5), {}, "whole numbers"),
        (np.full((4, 5), -3), {}, "holds -3"),
        (np.ones((4, 5)), {"image": np.ones((5, 4))}, "4 x 5"),
        (np.ones((4, 5)), {"spacing": (1, 1, 1)}, "spacing"),
        (np.ones((4, 5)), {"spacing": (1, 0)}, "spacing"),
        (np.ones((4, 5)), {"min_size": "big"}, "min_size"),
        (np.broadcast_to(True, (20000, 20000)), {}, "past the limit"),
    ],
)
def test_bad_input_is_named(mask, options, message):
    with pytest.raises(ValueError, match=message):
        mm.find_objects(mask, **options)
