"""Files that a release wrote must open in every later one, and give the same answers.

Running this file writes the models that are missing for the current format. It never replaces one.
"""

from pathlib import Path

import markovmesh as mm
import numpy as np
import pytest
from markovmesh._storage import FORMAT_VERSION
from synthetic import blobs, noisy, wrong

FOLDER = Path(__file__).parent / "saved_models"
TRUTH = blobs((64, 80), 2, width=8)


def colour(truth, seed=0):
    return noisy(np.array([[70, 90, 60], [190, 150, 170]])[truth], 12, seed).astype(np.uint8)


IMAGE = colour(TRUTH)
LIT = (IMAGE * np.linspace(0.6, 1.2, 80)[:, None]).astype(np.float32)
SPECKLED = (1 + 3 * TRUTH) * np.random.default_rng(0).gamma(4, 1 / 4, TRUTH.shape)
BANDS = noisy(TRUTH[..., None] * np.linspace(1, 2, 20), 1)
PICTURES = [colour(TRUTH * (at % 2), at) for at in range(6)]

#: Each kind of model that labels pixels, and the image that it learns from and is tried on.
LABELLERS = {
    "mesh": (mm.MeshHMM(2), IMAGE),
    "mesh-histogram-lab": (mm.MeshHMM(2, emissions="histogram", features="lab"), IMAGE),
    "mesh-sizes": (mm.MeshHMM(2, emissions="mixture", region_sizes=True), IMAGE),
    "tree-shading": (mm.TreeHMM(2), LIT),
    "tree-logarithms": (mm.TreeHMM(2), SPECKLED),
    "tree-bands": (mm.TreeHMM(2, channel_axis=-1), BANDS),
    "tree-texture": (mm.TreeHMM(2, features="texture"), IMAGE),
    "semantic": (mm.SemanticSegmenter(), IMAGE),
    "semantic-published": (mm.SemanticSegmenter.published(1, block_size=4), IMAGE),
}


def saved(name):
    """The model of this name in every format."""
    paths = sorted(FOLDER.glob(f"format-*/{name}.npz"))
    assert len(paths) == FORMAT_VERSION
    return map(mm.load, paths)


@pytest.mark.parametrize("name", LABELLERS)
def test_a_saved_model_labels_its_image(name):
    limit = 0.08 if name in ("semantic-published", "tree-texture") else 0.02
    for model in saved(name):
        assert wrong(model.predict(LABELLERS[name][1]), TRUTH) < limit


def test_a_saved_index_finds_its_images():
    for index in saved("index"):
        assert set(index.query(PICTURES[1], k=3).indices) == {1, 3, 5}


def test_a_saved_classifier_knows_its_classes():
    for classifier in saved("classifier"):
        assert list(classifier.predict(PICTURES)) == ["plain", "blobs"] * 3


if __name__ == "__main__":
    folder = FOLDER / f"format-{FORMAT_VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    models = {
        name: model.fit(image, TRUTH if name.startswith("semantic") else None)
        for name, (model, image) in LABELLERS.items()
    }
    models["index"] = mm.ImageIndex(n_states=4).fit(PICTURES)
    models["classifier"] = mm.ImageClassifier(n_states=4).fit(PICTURES, ["plain", "blobs"] * 3)
    for name, model in models.items():
        if not (folder / f"{name}.npz").exists():
            model.save(folder / f"{name}.npz")
