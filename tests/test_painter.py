"""`Painter`: the painting loop, for scripts."""

import markovmesh as mm
import numpy as np
import pytest
from markovmesh._semantic import extractor, tile_cache
from numpy.testing import assert_array_equal
from scipy import ndimage


def scene(shape=(96, 120), seed=0, blur=4):
    rng = np.random.default_rng(seed)
    truth = 1 + (ndimage.gaussian_filter(rng.standard_normal(shape), blur) > 0).astype(np.uint8)
    return (truth + rng.normal(0, 0.25, shape)).astype(np.float32), truth


def painted(image, truth, where=np.s_[..., 20:23, :], **options):
    painter = mm.Painter(**options)
    canvas = painter.add(image)
    canvas.strokes[where] = truth[where]
    painter.update()
    return painter, canvas


@pytest.fixture
def computed(monkeypatch):
    """The shapes of the windows whose features have been computed."""
    shapes, compute = [], extractor.scale_space
    monkeypatch.setattr(
        extractor, "scale_space", lambda guide, *a: shapes.append(guide.shape) or compute(guide, *a)
    )
    return shapes


def test_features_are_computed_once_and_a_series_ends_as_well_as_a_fresh_fit(computed):
    image, truth = scene()
    painter, canvas = painted(image, truth)
    for row in range(30, 90, 12):
        canvas.strokes[row, 10:50] = truth[row, 10:50]
        painter.update()
        labels = canvas.predict()
    assert len(computed) == 1
    fresh = mm.SemanticSegmenter(ignore_label=0).fit(image, canvas.strokes).predict(image)
    assert np.mean(labels == truth) > max(0.95, np.mean(fresh == truth) - 0.01)


def test_training_goes_on_from_the_last_model_and_leaves_that_as_it_is():
    image, truth = scene()
    painter, canvas = painted(image, truth)
    first, before, rounds = painter.model, canvas.predict_proba(), []
    with mm.progress(lambda stage, done, total: rounds.append(total)):
        second = painter.update()
        resumed = rounds[-1]
        _, other = painted(image, truth, random_state=1)
    assert resumed < rounds[-1]
    weights = [
        model._model.labeller.classifier.output_weights.ravel()
        for model in (first, second, other._painter.model)
    ]
    assert np.corrcoef(weights)[0, 1] > 0.9 > np.corrcoef(weights)[0, 2]
    assert_array_equal(first.predict_proba(image), before)


@pytest.mark.parametrize(("shape", "blur"), [((300, 290), 2), ((300, 290), 25), ((36, 50, 44), 4)])
def test_a_region_a_whole_image_and_a_saved_model_agree(shape, blur, tmp_path, monkeypatch):
    image, truth = scene(shape, blur=blur)
    painter, canvas = painted(image, truth, np.s_[..., ::40, :], channel_axis=None)
    labels, region = canvas.predict(), np.s_[33:35, -37:, 5:21][-len(shape) :]
    assert (painter.model.block_size_ > 1) == (blur > 10)
    assert_array_equal(canvas.predict(region), labels[region])
    assert_array_equal(1 + canvas.predict_proba().argmax(axis=-1), labels)
    painter.model.save(tmp_path / "model.npz")
    loaded = mm.load(tmp_path / "model.npz")
    assert_array_equal(loaded.predict(image), labels)
    monkeypatch.setattr(tile_cache, "_FLAT_TILE", (1, 256, 256))
    assert np.mean(mm.Painter(loaded, channel_axis=None).add(image).predict() != labels) < 1e-4


def test_only_what_is_painted_or_asked_for_is_read_of_a_lazy_image(computed, monkeypatch):
    import dask.array as da

    monkeypatch.setattr(tile_cache, "_FLAT_TILE", (1, 256, 256))
    monkeypatch.setattr(tile_cache, "_MAX_BYTES", 0)
    (image, truth), read = scene((256, 256)), set()

    def block(block_id=None):
        read.add(block_id)
        return image

    lazy = da.map_blocks(block, chunks=((256,) * 12,) * 2, meta=image[:0])
    painter, canvas = painted(lazy, truth, np.s_[20:23, :256])
    assert np.mean(canvas.predict(np.s_[2816:, 2816:]) == truth) > 0.95
    assert all(max(it) < 2 or min(it) > 9 for it in read)
    # The painted tile has left the cache, but its strokes are as they were.
    painter.update()
    assert len(computed) == 2


def test_strokes_on_several_images_train_one_model():
    (first, truth), (second, other), painter = scene(), scene(seed=1), mm.Painter()
    line = np.arange(96)[:, None] % 40 == 9
    painter.add(first, np.where(line & (truth == 1), 7, 0))
    canvas = painter.add(second, np.where(line & (other == 2), 300, 0))
    assert painter.update().classes_.tolist() == [7, 300]
    unpainted, expected = scene(seed=2)
    assert np.mean(painter.add(unpainted).predict() == np.where(expected == 1, 7, 300)) > 0.93
    painter.remove(canvas)
    with pytest.raises(ValueError, match="only class 7"):
        painter.update()
    with pytest.raises(ValueError, match="removed"):
        canvas.predict()


def test_a_stroke_overrules_the_start_where_the_image_looks_alike():
    rows, cols = np.indices((160, 160))
    is_disc = np.hypot(rows % 40 - 20, cols % 40 - 20) < 11
    is_dim = is_disc & ((rows // 40 + cols // 40) % 2 == 1)
    image = is_disc - 0.6 * is_dim + np.random.default_rng(0).normal(0, 0.08, rows.shape)
    painter, start = mm.Painter(), 1 + (is_disc & ~is_dim)
    canvas = painter.add(image, start=start)
    painter.update()
    assert np.mean(canvas.predict() == start) > 0.99
    for label in 2, 3:
        canvas.strokes[19:22, 51:70] = label
        painter.update()
        labels = canvas.predict()
        assert np.mean(labels[is_dim] == label) > 0.8
        assert np.mean((labels == start)[~is_dim]) > 0.98


def test_an_image_without_a_start_learns_beside_one_with():
    (image, truth), (other, expected), painter = scene(), scene(seed=1), mm.Painter()
    painter.add(image, start=truth)
    canvas = painter.add(other)
    canvas.strokes[40] = expected[40]
    painter.update()
    assert np.mean(canvas.predict() == expected) > 0.95


def test_missing_pixels_teach_nothing_and_get_no_class():
    (image, truth), painter = scene(), mm.Painter()
    valid = np.indices(truth.shape)[1] < 100
    canvas = painter.add(image, mask=valid)
    canvas.strokes[20:23], canvas.strokes[:, 110] = truth[20:23], 3
    assert painter.update().classes_.tolist() == [1, 2]
    assert_array_equal(canvas.predict() == 0, ~valid)
    assert_array_equal(np.isnan(canvas.predict_proba()[..., 0]), ~valid)


def test_an_interrupted_update_changes_nothing_and_threads_change_no_result():
    image, truth = scene()
    pairs = [painted(image, truth, n_jobs=jobs) for jobs in (1, 2)]
    for _, canvas in pairs:
        canvas.strokes[60] = truth[60]
    with pytest.raises(ZeroDivisionError), mm.progress(lambda *_: 1 / 0):
        pairs[0][0].update()
    for painter, _ in pairs:
        painter.update()
    assert_array_equal(*(canvas.predict_proba() for _, canvas in pairs))


def test_bad_input_is_named():
    (image, truth), painter = scene(), mm.Painter()
    canvas = painter.add(image)
    for call, error, words in (
        (painter.update, ValueError, "nothing is painted"),
        (canvas.predict, ValueError, "no model yet"),
        (lambda: painter.add(image, truth[1:]), ValueError, "strokes has shape"),
        (lambda: painter.add(image, start=image), TypeError, "start must be"),
        (lambda: painter.add(np.dstack([image] * 3)), ValueError, "3 channel"),
        (lambda: mm.Painter(mm.SemanticSegmenter().fit(image, truth)), ValueError, "from strokes"),
    ):
        with pytest.raises(error, match=words):
            call()
    canvas.strokes[20:23] = truth[20:23]
    painter.update()
    with pytest.raises(ValueError, match="empty"):
        canvas.predict(np.s_[200:, :])
    with pytest.raises(TypeError, match="a slice for each"):
        canvas.predict(np.s_[3, :])
