"""Files that a release wrote must open in every later one, and give the same answers.

`saved_models/make.py` writes the files and their golden answers.
"""

import markovmesh as mm
import numpy as np
import pytest
from saved_models.golden import ROOT, answers_path, disagreements, pickles, saved_models

every_model = pytest.mark.parametrize(
    "path", saved_models(), ids=lambda path: f"{path.parent.name}/{path.stem}"
)


@every_model
def test_a_saved_model_gives_its_golden_answers(path):
    assert disagreements(mm.load(path), path) == {}


@every_model
def test_saving_it_again_loses_nothing(path, tmp_path):
    mm.load(path).save(tmp_path / "again.npz")
    assert disagreements(mm.load(tmp_path / "again.npz"), path) == {}


def test_class_names_and_channels_stay_with_a_model():
    model = mm.load(ROOT / "format-2" / "semantic-named.npz")
    assert (model.class_names_, model.channel) == (["forêt", "water"], [2, 0])


def test_files_and_answers_pair_up():
    expected = {answers_path(path) for path in saved_models() + pickles()}
    assert expected == set(ROOT.glob("*/answers/*"))


@pytest.mark.parametrize(
    ("name", "key", "factor"),
    [
        ("tree-cuts", "transitions.context", 0),
        ("tree-cuts", "transitions.contrast", 1e6),
        ("tree-volume", "transitions.context", 0),
        ("tree-shading", "gaussians.loadings", 0),
        ("semantic", "smoothing.contrast", 1e6),
        ("semantic-auto-context", "guesser.output_weights", 0),
    ],
)
def test_the_answers_show_when_a_part_of_the_model_stops_working(name, key, factor, tmp_path):
    path = ROOT / "format-1" / f"{name}.npz"
    with np.load(path) as arrays:
        np.savez(tmp_path / "changed.npz", **{**arrays, key: arrays[key] * factor})
    assert "probabilities" in disagreements(mm.load(tmp_path / "changed.npz"), path)
