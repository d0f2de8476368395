"""Pickles hold public names and the schema's state, and those of 0.1.0 still open."""

import copy
import gzip
import multiprocessing
import pickle
import pickletools

import markovmesh as mm
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from saved_models.golden import ROOT, disagreements, pickle_file, pickles
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import Pipeline

every_pickle = pytest.mark.parametrize("path", pickles(), ids=lambda path: path.name.split(".")[0])
TRUTH = np.indices((32, 32))[1] // 16
IMAGE = TRUTH + np.random.default_rng(0).normal(0, 0.1, TRUTH.shape)


class Subclass(mm.TreeHMM):
    pass


def old_pickle(name):
    """A pickle of 0.1.0 as a piece of a larger one: without its protocol and its stop."""
    path = ROOT / "pickles-0.1.0" / f"{name}.pickle.gz"
    return path, gzip.decompress(path.read_bytes())[2:-1]


def opened(tmp_path, body):
    (tmp_path / "a.pickle").write_bytes(pickle.PROTO + b"\x04" + body + pickle.STOP)
    return mm.load_pickle(tmp_path / "a.pickle")


@every_pickle
def test_an_old_pickle_gives_its_golden_answers_and_pickles_by_public_names(path, tmp_path):
    model = mm.load_pickle(pickle_file(path, tmp_path))
    assert disagreements(model, path) == {}
    again = pickle.dumps(model)
    names = [str(value) for _, value, _ in pickletools.genops(again)]
    assert [name for name in names if name.startswith("markovmesh")] == ["markovmesh"]
    assert disagreements(pickle.loads(again), path) == {}


def test_an_old_estimator_opens_inside_a_list_and_a_pipeline(tmp_path):
    path, model = old_pickle("classifier")
    (found,) = opened(tmp_path, pickle.MARK + model + pickle.LIST)
    assert disagreements(found, path) == {}

    # Protocol 0 numbers its memo explicitly, and this pipeline refers back to nothing.
    outer = pickletools.optimize(pickle.dumps(Pipeline([("last", "HERE")]), 0, fix_imports=False))[
        :-1
    ]
    pipeline = opened(tmp_path, outer.replace(b"VHERE\n", model))
    assert disagreements(pipeline["last"], path) == {}


def test_an_old_pickle_of_a_subclass_keeps_its_class(tmp_path):
    _, model = old_pickle("tree")
    plain = opened(tmp_path, model)
    model = model[9:]  # Its frame's length would be wrong after the change.
    for old, new in ("markovmesh._tree._estimator", __name__), ("TreeHMM", "Subclass"):
        model = model.replace(*(bytes([len(name)]) + name.encode() for name in (old, new)))
    found = opened(tmp_path, model)
    assert type(found) is Subclass
    assert_array_equal(found.means_, plain.means_)


@pytest.mark.parametrize(
    ("module", "name", "field"),
    [
        ("_types", "Decoding", "log_prob"),
        ("_rendering", "Draw", "labels"),
        ("_search.index", "Matches", "distances"),
        ("_mesh._estimator", "RegionSizes", "std"),
        ("_semantic._scores", "Scores", "confusion"),
    ],
)
def test_old_results_open_as_todays(tmp_path, module, name, field):
    found = opened(tmp_path, pickle.GLOBAL + f"markovmesh.{module}\n{name}\n".encode())
    assert field in found.__annotations__


def test_todays_pickles_open_everywhere(tmp_path):
    forest = Pipeline([("forest", RandomForestClassifier(3, random_state=0))])
    models = [
        Subclass(2).fit(IMAGE),
        mm.SemanticSegmenter(features=np.abs, emissions=forest).fit(IMAGE, TRUTH),
    ]
    models[0].note = "mine"
    (tmp_path / "a.pickle").write_bytes(pickle.dumps(models))
    for found in pickle.loads(pickle.dumps(models)), mm.load_pickle(tmp_path / "a.pickle"):
        assert (type(found[0]), found[0].note) == (Subclass, "mine")
        for twin, model in zip(found, models, strict=True):
            assert_array_equal(twin.predict_proba(IMAGE), model.predict_proba(IMAGE))


def test_labels_that_only_a_pickle_can_hold(tmp_path):
    labels = np.empty(2, object)
    labels[:] = [(1, 2), (3, 4)]
    model = mm.ImageClassifier(2, model="orderless").fit([IMAGE, IMAGE.T], labels)
    assert pickle.loads(pickle.dumps(model)).predict([IMAGE.T]).tolist() == [(3, 4)]
    with pytest.raises(TypeError, match="use pickle"):
        model.save(tmp_path / "model.npz")


def test_copies_skip_the_schema_and_another_process_agrees(monkeypatch):
    model = mm.TreeHMM(2).fit(IMAGE)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_array_equal(pool.apply(model.predict, [IMAGE]), TRUTH)
    monkeypatch.delattr(mm.TreeHMM, "_from_arrays")
    for twin in copy.copy(model), copy.deepcopy(model), clone(model).fit(IMAGE):
        assert_array_equal(twin.predict(IMAGE), TRUTH)


def test_a_pickle_from_a_later_format_is_refused(monkeypatch):
    monkeypatch.setattr("markovmesh._estimators.base.FORMAT_VERSION", 99)
    later = pickle.dumps(mm.TreeHMM())
    monkeypatch.undo()
    with pytest.raises(ValueError, match="upgrade markovmesh"):
        pickle.loads(later)
