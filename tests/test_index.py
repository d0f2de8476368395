"""`ImageIndex`."""

import pickle

import markovmesh as mm
import numpy as np
import pytest
from markovmesh._retrieval import reranking
from markovmesh._retrieval.collection import items_of
from numpy.testing import assert_array_equal
from patterned import KINDS, collection, scene
from PIL import Image

IMAGES, LABELS = collection(6)


@pytest.fixture
def index():
    return mm.ImageIndex(8).fit(IMAGES)


@pytest.mark.parametrize("rerank", [True, False])
def test_like_images_come_first(rerank):
    index = mm.ImageIndex(rerank=rerank).fit(IMAGES)
    for kind in KINDS:
        indices, distances = index.query(scene(kind, 99, (300, 260))[:90, :80], k=18)
        assert (LABELS[indices[:6]] == kind).all()
        assert sorted(indices) == list(range(18)) and (np.diff(distances) >= 0).all()
    indices, distances = index.query(IMAGES[7])
    assert (indices[0], distances[0], len(indices)) == (7, 0, 10)


def test_ranks_do_not_depend_on_k_even_past_the_short_list(index, monkeypatch):
    monkeypatch.setattr(reranking, "SHORT_LIST", 8)
    whole = index.query(IMAGES[0], 1000)
    assert sorted(whole.indices) == list(range(18)) and (np.diff(whole.distances) >= 0).all()
    for k in (1, 8, 9):
        assert_array_equal(index.query(IMAGES[0], k).indices, whole.indices[:k])


def test_adding_and_removing(index):
    new = scene("checks", 50)
    index.add(new).add(np.array([scene("blobs", 51), new])).add([])
    assert len(index) == index.n_images_ == 21
    assert index.query(new, 2).indices.tolist() == [18, 20]
    assert index.remove([0, 18]).query(new, 1).indices.tolist() == [18]
    assert not index.remove(np.arange(19)).query(new).indices.size
    with pytest.raises(ValueError, match="indices must be"):
        index.remove(-1)


def test_files_are_not_needed_after_indexing(tmp_path):
    paths = [tmp_path / f"é {place}.png" for place in range(18)]
    for path, image in zip(paths, IMAGES, strict=True):
        Image.fromarray(image).save(path)
    index = mm.ImageIndex(8).fit(iter(paths)).add(Image.fromarray(IMAGES[0]).convert("L"))
    index.save(tmp_path / "index.npz")
    for path in paths:
        path.unlink()
    for copy in (mm.load(tmp_path / "index.npz"), pickle.loads(pickle.dumps(index))):
        assert copy.paths_ == [*map(str, paths), None]
        assert_array_equal(copy.query(IMAGES[3]), index.query(IMAGES[3]))
        assert copy.add(IMAGES[3]).query(IMAGES[3], 2).indices.tolist() == [3, 19]


def test_a_bad_image_is_an_error_or_is_skipped(index, tmp_path):
    (tmp_path / "broken.png").write_bytes(b"\x89PNG")
    mixed = [IMAGES[0], tmp_path / "broken.png", tmp_path / "absent.png", IMAGES[9]]
    with pytest.raises(ValueError, match=r"broken\.png"):
        index.add(mixed)
    assert len(index) == 18
    skipped = []
    index.add(mixed, on_error=lambda image, _: skipped.append(image))
    fresh = mm.ImageIndex(4).fit(mixed, on_error=lambda image, _: skipped.append(image))
    assert (len(index), len(fresh), skipped) == (20, 2, mixed[1:3] * 2)


def test_codes_do_not_depend_on_threads_batches_or_the_process(monkeypatch):
    monkeypatch.setattr("markovmesh._retrieval.index.TRAINING_IMAGES", 5)
    one, three = (mm.ImageIndex(8, n_jobs=n).fit(IMAGES) for n in (1, 3))
    assert_array_equal(one._codes, three._codes)
    encode = pickle.loads(pickle.dumps(one._model.encode))
    assert_array_equal(encode(items_of(IMAGES, None, "auto")), one._codes)


def test_one_flat_image_is_enough_to_start():
    index = mm.ImageIndex().fit(np.zeros((5, 7), np.uint8)).add(IMAGES)
    assert index.query(np.zeros((50, 70)), 1).indices.tolist() == [0]
    assert index.query(IMAGES[4], 1).indices.tolist() == [5]


def test_dark_16_bit_images_keep_the_collection_s_range():
    bright, dark = (IMAGES[0] * np.uint16(gain) for gain in (256, 16))
    assert mm.ImageIndex(4, rerank=False).fit([dark, bright]).query(dark).distances[1] > 0.3


@pytest.mark.parametrize(
    ("key", "damage"),
    [
        ("codes", lambda codes: codes[:-1]),
        ("codes", lambda codes: codes.astype(np.float32)),
        ("entries", lambda _: np.frombuffer(b"[[1, 2, null]]", np.uint8)),
        ("mesh.emissions.covariances", np.negative),
        ("mesh.transitions.table", lambda table: table[1:]),
        ("reader.features", lambda _: np.array("jpeg")),
    ],
)
def test_a_damaged_file_is_refused(index, tmp_path, key, damage):
    index.save(tmp_path / "index.npz")
    with np.load(tmp_path / "index.npz") as archive:
        np.savez(tmp_path / "damaged.npz", **{**archive, key: damage(archive[key])})
    with pytest.raises(ValueError, match="not hold a valid model"):
        mm.load(tmp_path / "damaged.npz")


def test_misuse_is_named(index):
    with pytest.raises(ValueError, match="not fitted"):
        mm.ImageIndex().query(IMAGES[0])
    with pytest.raises(ValueError, match="no image to index"):
        mm.ImageIndex().fit([])
    with pytest.raises(ValueError, match="k is 0"):
        index.query(IMAGES[0], 0)
