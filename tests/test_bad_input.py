"""Awkward input, through every way of segmenting without labels."""

import json
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import warnings
from functools import partial

import markovmesh as mm
import numpy as np
import pytest
from synthetic import blobs, noisy, wrong

MODELS = {
    "mesh": mm.MeshHMM,
    "tree": mm.TreeHMM,
    "tree-viterbi": partial(mm.TreeHMM, training="viterbi"),
}
TRUTH = blobs((70, 90), 3)
PICTURE = np.rint(noisy(60 + 60.0 * TRUTH, 12)).astype(np.uint8)


@pytest.fixture(params=MODELS)
def model(request):
    return MODELS[request.param]


# `segment` is the default tree's `fit_predict`.
@pytest.fixture(params=["mesh", "segment", "tree-viterbi"])
def segment(request):
    if request.param == "segment":
        return mm.segment
    model = MODELS[request.param]
    return lambda image, n, mask=None, **params: model(n, **params).fit_predict(image, mask=mask)


def test_an_ordinary_picture(segment):
    labels = segment(PICTURE, 3)
    assert labels.dtype.kind == "i"
    assert wrong(labels, TRUTH) < 0.01


@pytest.mark.parametrize("states", [3, 4, 10, 128])
def test_more_states_than_values(segment, states):
    truth = TRUTH.copy()
    truth[5, 5], truth[40, :] = (truth[5, 5] + 1) % 3, 2
    assert np.array_equal(segment(truth * 100, states), truth)


@pytest.mark.parametrize("shape", [(1, 1), (1, 1, 3), (30, 40), (1, 50), (50, 1), (9, 9, 3)])
@pytest.mark.parametrize("value", [0, 7, 1e-20])
def test_a_constant_image(segment, shape, value):
    assert np.array_equal(segment(np.full(shape, value), 5), np.zeros(shape[:2]))


@pytest.mark.parametrize("shape", [(1, 600), (600, 1), (2, 300)])
def test_a_thin_image(segment, shape):
    truth = (np.indices(shape).max(axis=0) // 50) % 2
    assert wrong(segment(noisy(truth, 0.1), 2), truth) == 0


@pytest.mark.parametrize("emissions", ["diagonal", "full", "mixture", "histogram"])
def test_states_that_empty_stay_finite(model, emissions):
    image = noisy(np.dstack([TRUTH[:8, :9]] * 2), 0.1)
    fitted = model(40, emissions=emissions).fit(image)
    assert np.isfinite(fitted.means_).all()
    assert np.allclose(fitted.transitions_.sum(axis=-1), 1)
    assert np.isfinite(fitted.score(image))
    assert np.abs(fitted.render(fitted.predict(image)) - image).mean() < 0.2


def test_grey_stored_as_colour(segment):
    image = noisy(TRUTH, 0.5)
    assert wrong(segment(np.dstack([image] * 3), 3), segment(image, 3)) < 0.002


def test_a_constant_channel(segment):
    assert wrong(segment(np.dstack([PICTURE, np.full_like(PICTURE, 255)]), 3), TRUTH) < 0.01


@pytest.mark.parametrize("level", [0, -9999])
def test_a_flat_background_beside_noisy_regions(segment, level):
    truth = np.zeros((300, 300), int)
    truth[100:170, 100:190] = 1 + TRUTH % 2
    image = np.where(truth > 0, noisy(4.0 + truth, 0.2), level)
    assert wrong(segment(image, 3), truth) < 0.001


@pytest.mark.parametrize("value", [255, 65535, 1e30])
@pytest.mark.parametrize("side", [1, 2])
def test_saturated_pixels_take_no_state(segment, value, side):
    image = noisy(20 + 10.0 * TRUTH, 2)
    image[33 : 33 + side, 44 : 44 + side] = value
    assert wrong(segment(image, 3), TRUTH) < 0.01


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: (x * np.uint16(257)).astype(">u2"),
        lambda x: x / 255,
        lambda x: (x / 255).astype(np.float32),
        lambda x: x * 1e-12,
        lambda x: x.astype(np.float32) + 100000,
        lambda x: x.astype(np.int64) - 2**40,
        lambda x: x.astype(np.float16),
        np.asfortranarray,
        lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
        lambda x: np.frombuffer(x.tobytes(), np.uint8).reshape(x.shape),
    ],
)
def test_storage_does_not_change_the_labels(segment, convert):
    picture = np.dstack([PICTURE, PICTURE[::-1] // 2, PICTURE[:, ::-1]])
    assert np.array_equal(segment(convert(picture), 6), segment(picture, 6))


def test_what_lies_under_a_mask_does_not_matter(segment):
    valid = np.random.default_rng(0).random(TRUTH.shape) > 0.1
    valid[20:45, 30:] = False
    labels = segment(np.where(valid, PICTURE, np.nan), 3)
    assert (labels[~valid] == -1).all()
    assert wrong(labels[valid], TRUTH[valid]) < 0.01
    for hidden in (0, 1e30, np.inf):
        image = np.where(valid, PICTURE.astype(float), hidden)
        assert np.array_equal(segment(image, 3, mask=valid), labels)
        assert np.array_equal(segment(np.ma.MaskedArray(image, ~valid), 3), labels)


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (np.where(TRUTH == 0, np.inf, 1.0), "infinity"),
        (np.full((5, 5), np.nan), "no valid site"),
        (np.zeros((0, 5)), "empty"),
        (np.zeros((3, 20, 30)), "channel_axis"),
        (np.zeros(20), "axes"),
        ([], "no images"),
        ([PICTURE, np.dstack([PICTURE] * 3)], "channel"),
        ([PICTURE, PICTURE / 255], "scale"),
    ],
)
def test_refusals_name_the_cause(segment, image, cause):
    with pytest.raises(ValueError, match=cause):
        segment(image, 3)


@pytest.mark.parametrize("states", [0, -1, 129, 2.5, None, "many"])
def test_a_bad_number_of_states(segment, states):
    with pytest.raises(ValueError, match="n_states"):
        segment(PICTURE, states)


def test_channels_first(segment):
    image = noisy(np.stack([TRUTH, -0.5 * TRUTH, TRUTH]), 0.3)
    expected = segment(np.moveaxis(image, 0, -1), 3)
    assert np.array_equal(segment(image, 3, channel_axis=0), expected)


def test_an_unlike_image_is_refused_and_an_empty_one_is_ordinary(model):
    fitted = model(3).fit(PICTURE)
    with pytest.raises(ValueError, match="same scale"):
        fitted.predict(PICTURE / 255)
    assert np.array_equal(fitted.predict(PICTURE.astype(float)), fitted.predict(PICTURE))
    assert (fitted.predict(np.full((9, 9), np.nan)) == -1).all()
    assert (fitted.predict(np.zeros((9, 9))) == 0).all()


def test_threads_do_not_change_the_result(segment):
    image = noisy(np.dstack([blobs((200, 330), 4)] * 2), 0.7)
    first, *others = (segment(image, 5, n_jobs=jobs) for jobs in (1, 2, 3, None))
    assert all(np.array_equal(first, other) for other in others)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fit_in_a_forked_worker(model):
    labels = model(3).fit_predict(PICTURE)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            result = pool.apply_async(model(3).fit_predict, (PICTURE,))
            assert np.array_equal(result.get(timeout=60), labels)


@pytest.mark.parametrize("emissions", ["diagonal", "full", "mixture", "histogram"])
def test_pickling_and_files(model, emissions, tmp_path):
    image = noisy(np.dstack([TRUTH, TRUTH]), 0.5)
    fitted = model(3, emissions=emissions).fit(image)
    fitted.save(tmp_path / "model.npz")
    for copy in (pickle.loads(pickle.dumps(fitted)), mm.load(tmp_path / "model.npz")):
        assert copy.get_params() == fitted.get_params()
        assert np.array_equal(copy.predict(image), fitted.predict(image))
        assert copy.score(image) == fitted.score(image)


def test_a_model_with_the_users_function_is_not_saved(model, tmp_path):
    fitted = model(3, features=np.sqrt).fit(PICTURE)
    with pytest.raises(TypeError, match=r"features.*pickle"):
        fitted.save(tmp_path / "model.npz")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("damage", ["truncated", "foreign", "text", "newer", "shape", "nan"])
def test_a_bad_model_file_is_refused_by_name(model, damage, tmp_path):
    path = tmp_path / "broken.npz"
    model(3).fit(PICTURE).save(path)
    arrays = dict(np.load(path))
    if damage == "truncated":
        path.write_bytes(path.read_bytes()[:-200])
    elif damage == "text":
        path.write_text("not a model")
    else:
        header = json.loads(arrays["markovmesh"].item())
        changes = {
            "foreign": {"markovmesh": np.arange(3)},
            "newer": {"markovmesh": json.dumps({**header, "format": 99})},
            "shape": {"gaussians.centres": arrays["gaussians.centres"][:2]},
            "nan": {"gaussians.centres": arrays["gaussians.centres"] * np.nan},
        }
        np.savez(path, **{**arrays, **changes[damage]})
    with pytest.raises(ValueError, match=r"broken\.npz"):
        mm.load(path)


ENDLESS = """
import numpy as np, markovmesh as mm
n, rng = 64, np.random.default_rng(0)
table = rng.dirichlet(np.full(n, 0.02), (n, n)) + 1e-12
model = {}.from_parameters(np.arange(n), 1e6, {}, **{})
image = rng.random((700, 700))
print("ready", flush=True)
try:
    while True:
        model.predict(image)
except KeyboardInterrupt:
    print("stopped", flush=True)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize(
    "parts",
    [("mm.MeshHMM", "table", {"refine": False}), ("mm.TreeHMM", "table[:2]", {"n_trees": 4096})],
)
def test_ctrl_c_stops_a_call_that_would_take_minutes(parts):
    command = [sys.executable, "-c", ENDLESS.format(*parts)]
    restore = partial(signal.signal, signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=restore) as child:
        try:
            assert child.stdout.readline() == "ready\n"
            time.sleep(0.3)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=5)[0] == "stopped\n"
        finally:
            child.kill()


def test_other_python_threads_keep_running():
    fitted, ticks = mm.TreeHMM(3, n_trees=1000, n_jobs=1).fit(PICTURE), 0
    worker = threading.Thread(target=fitted.predict, args=(PICTURE,))
    worker.start()
    while worker.is_alive():
        ticks += 1
        time.sleep(1e-4)
    # Were the lock held through the one long call, this thread would get only a few turns.
    assert ticks > 20


def test_scikit_learn_can_clone_and_inspect(model):
    from sklearn.base import clone
    from sklearn.utils.validation import check_is_fitted

    fitted = clone(model(4).set_params(n_states=3)).fit(PICTURE)
    check_is_fitted(fitted)
    assert "n_states=3" in repr(fitted)
    with pytest.raises(ValueError, match="not fitted"):
        clone(fitted).predict(PICTURE)


def test_importing_loads_nothing_heavy():
    code = "import sys; from markovmesh import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"PIL", "av", "click", "dask", "scipy", "sklearn", "tifffile", "tqdm"} & set(loaded)


def test_a_library_that_another_thread_is_still_importing(monkeypatch):
    for name in ("PIL.Image", "dask.array", "dask.bag"):
        monkeypatch.setitem(sys.modules, name, type(sys)(name))
    assert wrong(mm.segment(PICTURE, 3), TRUTH) < 0.01


def test_probabilities_that_were_rounded_for_print_are_taken():
    thirds = np.full((2, 3, 3), 0.333)
    model = mm.TreeHMM.from_parameters([[0], [1], [2]], [[[1]]] * 3, thirds)
    np.testing.assert_allclose(model.transitions_, 1 / 3)
    with pytest.raises(ValueError, match=r"sums to 0\.99,"):
        mm.TreeHMM.from_parameters([[0], [1], [2]], [[[1]]] * 3, thirds.round(2))
