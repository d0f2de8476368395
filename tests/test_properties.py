"""Whatever the shape, window, dtype, mask or damage: the right answer or a clear error.

A panic in the extension is no `Exception`, so it fails any of these tests.
"""

import io
from functools import cache
from unittest import mock

import dask.array as da
import markovmesh as mm
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from large_scenes import noisy, waves
from markovmesh._input.image import as_image
from markovmesh._io import Windowed, windowed
from markovmesh._tiling import grid
from numpy.testing import assert_array_equal

DTYPES = st.one_of(
    arrays.integer_dtypes(), arrays.unsigned_integer_dtypes(), arrays.floating_dtypes()
)
SEEDS = st.integers(0, 2**32 - 1)
MODELS = {
    "tree": mm.TreeHMM.from_parameters([20, 100], 25, [[[0.9, 0.1], [0.2, 0.8]]] * 2),
    "mesh": mm.MeshHMM.from_parameters([20, 100], 25, np.tile([0.6, 0.4], (2, 2, 1))),
}
KINDS = st.sampled_from(sorted(MODELS))


def cases(count):
    return settings(max_examples=count, derandomize=True, database=None, deadline=None)


def shapes(longest):
    """Sides near the multiples of the kernels' tiles are as likely as any others."""
    near = [n + step for n in (8, 64, 88, 128, 256) for step in (-1, 0, 1) if n < longest]
    side = st.one_of(st.integers(1, longest), st.sampled_from([1, 2, *near]))
    return st.tuples(side, side)


def mask_of(shape, seed):
    """Scattered gaps, or a rectangle, or nothing valid, or everything."""
    rng = np.random.default_rng(seed)
    keep = rng.random(shape) < rng.choice([0, 0.05, 0.7, 1, 1])
    keep[: rng.integers(shape[0] + 1), : rng.integers(shape[1] + 1)] = False
    return keep


@cases(60)
@given(KINDS, shapes(300), DTYPES, st.sampled_from("CF"), st.integers(8, 18), SEEDS)
def test_plain_evidence_gives_the_truth(kind, shape, dtype, order, chunk_bits, seed):
    # Single pixels, sixteen standard deviations from the other state.
    truth, keep = np.random.default_rng(seed).integers(0, 2, shape), mask_of(shape, seed)
    image = np.asarray(np.where(keep, 20 + 80 * truth, 127), dtype, order=order)[::-1]
    with mock.patch.object(grid, "MAX_CHUNK_VALUES", 1 << chunk_bits):
        labels = MODELS[kind].predict(image, mask=keep[::-1])[::-1]
    assert_array_equal(labels, np.where(keep, truth, -1))


@cases(20)
@given(KINDS, st.tuples(*[st.integers(129, 400)] * 2), shapes(300), SEEDS)
def test_chunks_change_no_label(kind, shape, chunks, seed):
    image = np.random.default_rng(seed).normal(60, 1, shape)
    keep, chunks = mask_of(shape, seed + 1), [max(side, 40) for side in chunks]
    lazy = MODELS[kind].predict(da.from_array(image, chunks), mask=keep)
    assert_array_equal(lazy.compute(), MODELS[kind].predict(image, mask=keep))


@cache
def striped(features):
    image = np.uint8(40 + 160 * (np.indices((144, 192))[1] // 48 % 2))
    settings = {"texture_scale": 3} if features == "texture" else {}
    return image, mm.MeshHMM(2, features=features, **settings).fit(image)


@cases(20)
@given(st.sampled_from(["pixels", "dct", "texture"]), st.data())
def test_any_region_is_that_part_of_the_labels(features, data):
    image, model = striped(features)
    starts = [data.draw(st.integers(0, n - 1)) for n in image.shape]
    box = tuple(
        slice(at, data.draw(st.integers(at + 1, n)))
        for at, n in zip(starts, image.shape, strict=True)
    )
    assert_array_equal(model.predict(as_image(image).limited_to(box)), model.predict(image)[box])


@cases(60)
@given(shapes(600), st.data(), SEEDS)
def test_a_windowed_array_slices_like_an_array(shape, data, seed):
    values = np.ma.MaskedArray(np.arange(np.prod(shape)).reshape(shape), ~mask_of(shape, seed))
    ends, steps = st.none() | st.integers(0, 700), st.integers(1, 300)
    box = tuple(slice(data.draw(ends), data.draw(ends), data.draw(steps)) for _ in shape)
    with mock.patch.object(windowed, "WINDOW_VALUES", 1):
        part = Windowed(shape, values.dtype, values.__getitem__, (1, 1))[box]
    assert_array_equal(np.ma.filled(part, -1), values[box].filled(-1))


@pytest.mark.filterwarnings("ignore::markovmesh.ConvergenceWarning")
@cases(120)
@given(
    st.sampled_from([mm.TreeHMM, mm.MeshHMM]),
    st.integers(1, 5),
    arrays.arrays(DTYPES, st.tuples(st.integers(1, 12), st.integers(1, 12), st.integers(1, 3))),
    SEEDS,
)
def test_any_values_give_labels_or_a_clear_error(kind, states, image, seed):
    keep = mask_of(image.shape[:2], seed)
    present = keep & ~np.isnan(image).all(axis=-1)
    model = kind(states, max_iter=5)
    if (np.abs(image[keep].astype(float)) > 1e150).any() or not present.any():
        with pytest.raises(ValueError, match=r"finite|overflow|no valid site"):
            model.fit(image, mask=keep)
        return
    labels = model.fit_predict(image, mask=keep)
    assert_array_equal(labels >= 0, present)
    assert labels.max() < states


@pytest.fixture(scope="module", params=["tree", "mesh"])
def saved(request, tmp_path_factory):
    """An image, the labels that a model gives it, the model's file, and a path to damage."""
    image, path = noisy(waves((48, 56)), 3, light=40), tmp_path_factory.mktemp("models") / "a.npz"
    model = mm.TreeHMM(3, shading=True) if request.param == "tree" else mm.MeshHMM(3)
    model.fit(image).save(path)
    return image, model.predict(image), path.read_bytes(), path


@cases(60)
@given(data=st.data())
def test_damaged_bytes_are_refused_or_harmless(saved, data):
    image, labels, content, path = saved
    at, length = (
        data.draw(st.integers(0, len(content) - 1)),
        data.draw(st.sampled_from([0, 1, 9, 10**6])),
    )
    path.write_bytes(content[:at] + data.draw(st.binary(max_size=9)) + content[at + length :])
    try:
        model = mm.load(path)
    except ValueError as error:
        assert path.name in str(error)
    else:
        assert_array_equal(model.predict(image), labels)


DAMAGE = {
    "drop": lambda array: None,
    "empty": lambda array: array.ravel()[:0],
    "shorten": lambda array: np.atleast_1d(array)[1:],
    "narrow": lambda array: np.atleast_1d(array)[..., 1:],
    "add an axis": lambda array: array[None],
    "flatten": np.ravel,
    "zero": np.zeros_like,
    "negative": lambda array: np.full(array.shape, -1),
    "huge": lambda array: np.full(array.shape, 1e300),
    "nan": lambda array: np.full(array.shape, np.nan),
    "text": lambda array: np.full(array.shape, "x"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_arrays_are_refused_or_give_labels(saved, damage):
    image, labels, content, path = saved
    with np.load(io.BytesIO(content)) as archive:
        whole = dict(archive)
    for key, array in whole.items():
        damaged = whole | {key: DAMAGE[damage](array)}
        np.savez(path, **{name: value for name, value in damaged.items() if value is not None})
        try:
            found = mm.load(path).predict(image)
        except ValueError as error:
            # A model that is valid but no longer the same may refuse the image.
            assert path.name in str(error) or "the model is for" in str(error), key
        else:
            assert found.shape == labels.shape, key
            assert found.min() >= 0, key
