"""Dask arrays, on the local scheduler and on a cluster of worker processes."""

import os
from pathlib import Path

import dask
import dask.array as da
import dask.bag
import markovmesh as mm
import numpy as np
import pytest
from distributed import Client, LocalCluster
from large_scenes import noisy, waves
from markovmesh._tiling import grid
from numpy.testing import assert_allclose, assert_array_equal

TRUTH = waves((300, 390))
IMAGE = noisy(TRUTH, 3, noise=40)


@pytest.fixture(scope="module")
def tree():
    return mm.TreeHMM(3, shading=False).fit(IMAGE)


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
    ) as started:
        yield started


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        connected.wait_for_workers(2, timeout=60)
        yield connected


def refuse_to_compute(*_, **__):
    raise AssertionError("something was computed")


def test_predict_is_lazy_and_keeps_the_chunks(tree):
    lazy = da.from_array(IMAGE, chunks=(100, 77, 1))
    with dask.config.set(scheduler=refuse_to_compute):
        labels = tree.predict(lazy)
    assert (labels.dtype, labels.chunks) == (np.int16, lazy.chunks[:2])
    assert_array_equal(labels.compute(), tree.predict(IMAGE))
    assert_array_equal(labels[290:, :5].compute(), tree.predict(IMAGE)[290:, :5])


def test_a_later_fit_does_not_change_a_lazy_result():
    model = mm.MeshHMM(3).fit(IMAGE)
    expected, lazy = model.predict(IMAGE), model.predict(da.from_array(IMAGE, chunks=128))
    model.set_params(n_states=2).fit(255 - IMAGE)
    assert_array_equal(lazy.compute(), expected)


@pytest.mark.parametrize("features", ["pixels", "lab", "dct", lambda image: image[::2, ::2]])
def test_fit_gives_the_local_model(features, monkeypatch):
    monkeypatch.setattr(grid, "MAX_CHUNK_VALUES", 1 << 16)
    image = np.moveaxis(np.tile(IMAGE, (4, 1, 1)) if features == "dct" else IMAGE, -1, 0)
    local, lazy = (mm.MeshHMM(3, features=features, channel_axis=0) for _ in range(2))
    labels = lazy.fit_predict(da.from_array(image, chunks=(2, 150, 200)))
    assert_array_equal(labels.compute(), local.fit_predict(image))
    assert_array_equal(lazy.means_, local.means_)


def test_all_chunks_share_the_light_of_the_whole_image():
    image = noisy(TRUTH, noise=15, light=90)
    model = mm.TreeHMM(3, shading=True).fit(image)
    turned = image[:, ::-1]
    labels = model.predict(da.from_array(turned, chunks=128)).compute()
    assert_array_equal(labels, model.predict(turned))
    assert np.mean(labels != TRUTH[:, ::-1]) < 0.05


def test_probabilities_and_restored_images_are_lazy_too(tree):
    lazy = da.from_array(IMAGE, chunks=(128, 256, 3))
    for method in (tree.predict_proba, tree.restore):
        result, expected = method(lazy), method(IMAGE)
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        assert_allclose(result.compute(), expected, rtol=1e-5)


@pytest.mark.parametrize("kind", ["mask", "lazy mask", "masked array", "nan"])
def test_missing_pixels_may_fill_whole_chunks(kind):
    keep = np.indices(TRUTH.shape)[1] > 170
    image, mask = da.from_array(IMAGE, chunks=128), None
    if kind == "masked array":
        image = da.ma.masked_array(image, np.repeat(~keep[..., None], 3, -1))
    elif kind == "nan":
        image = da.where(keep[..., None], image, np.nan)
    else:
        mask = keep if kind == "mask" else da.from_array(keep, chunks=90)
    labels = mm.MeshHMM(3).fit_predict(image, mask=mask).compute()
    assert_array_equal(labels, mm.MeshHMM(3).fit_predict(IMAGE, mask=keep))
    assert_array_equal(labels < 0, ~keep)


def test_a_volume():
    volume = noisy(waves((66, 44, 20)))
    model = mm.TreeHMM(3, shading=False, channel_axis=None, max_sites=8000).fit(volume)
    assert_array_equal(model.predict(da.from_array(volume, 32)).compute(), model.predict(volume))


def test_a_list_may_mix_lazy_and_plain_images(tree):
    lazy, plain = tree.predict([da.from_array(IMAGE), IMAGE])
    assert isinstance(plain, np.ndarray)
    assert_array_equal(lazy.compute(), plain)


def test_bad_input_is_refused_before_anything_is_labelled(tree):
    lazy = da.from_array(IMAGE, chunks=128)
    with pytest.raises(ValueError, match="2 channel"):
        tree.predict(lazy[..., :2])
    with pytest.raises(ValueError, match="same scale"):
        tree.predict(lazy / 255)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        tree.predict(lazy[lazy[:, 0, 0] > 0])


def test_segment_on_a_cluster(client):
    labels = mm.segment(da.from_array(IMAGE, chunks=(128, 128, 3)), 3).compute()
    assert_array_equal(labels, mm.segment(IMAGE, 3))
    assert np.mean(labels != TRUTH) < 0.05


def test_workers_may_die_while_fitting_and_while_labelling(client, tmp_path):
    def fatal_once(block, block_id=None):
        if block_id == (1, 1, 0):
            try:
                Path(tmp_path, "armed").unlink()
            except FileNotFoundError:
                return block
            os._exit(1)
        return block

    def workers():
        client.wait_for_workers(2, timeout=60)
        return set(client.run(os.getpid).values())

    lazy = da.from_array(IMAGE, chunks=(128, 128, 3)).map_blocks(fatal_once, meta=IMAGE[:0])
    model, first = mm.TreeHMM(3), workers()
    (tmp_path / "armed").touch()
    labels = model.fit(lazy).predict(lazy)
    second = workers()
    (tmp_path / "armed").touch()
    assert_array_equal(labels.compute(), mm.segment(IMAGE, 3))
    assert first != second != workers()


def pictures(count):
    rng = np.random.default_rng(0)
    colours = rng.integers(0, 256, (count, 4, 5, 3), np.uint8)
    return colours.repeat(8, axis=1).repeat(8, axis=2)


def assert_same_index(found, expected, query):
    assert len(found) == len(expected)
    for part, wanted in zip(found.query(query, 20), expected.query(query, 20), strict=True):
        assert_array_equal(part, wanted)


def test_workers_index_a_stack_and_a_bag_of_paths(client, tmp_path):
    stack = pictures(14)
    local = mm.ImageIndex(6).fit(stack[:9]).add(stack[9:])
    caller = os.getpid()

    def only_on_workers(block):
        assert os.getpid() != caller
        return block

    lazy = da.from_array(stack, chunks=(4, 16, 40, 3)).map_blocks(only_on_workers, meta=stack[:0])
    assert_same_index(mm.ImageIndex(6).fit(lazy[:9]).add(lazy[9:]), local, stack[3])

    paths = [str(tmp_path / f"{place}.npy") for place in range(len(stack))]
    for path, picture in zip(paths, stack, strict=True):
        np.save(path, picture)
    failed, absent = [], str(tmp_path / "absent.png")
    index = mm.ImageIndex(6).fit(dask.bag.from_sequence(paths[:9], npartitions=3))
    rest = dask.bag.from_sequence([absent, *paths[9:]], npartitions=2)
    index.add(rest, on_error=lambda image, error: failed.append(image))
    assert (index.paths_, failed) == (paths, [absent])
    assert_same_index(index, local, stack[3])


def test_a_collection_may_mix_lazy_and_plain_images():
    stack, keep = pictures(6), np.indices((32, 40))[1] > 4
    mixed = [da.from_array(stack[0], 16), stack[1], dask.delayed(stack[2]), *stack[3:]]
    found, expected = (mm.ImageIndex(4).fit(each, mask=keep) for each in (mixed, stack))
    assert_same_index(found, expected, stack[2])
    assert_allclose(
        mm.pairwise_distances(da.from_array(stack[:3], 2)), mm.pairwise_distances(stack[:3])
    )
