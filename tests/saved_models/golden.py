"""Golden answers: what a saved model said in the release that wrote it.

`FOLDER/answers/NAME.npz` holds the answers of `FOLDER/NAME.*`, and the input that they are for.
"""

import gzip
import json
import tempfile
from pathlib import Path

import markovmesh as mm
import numpy as np

ROOT = Path(__file__).parent
#: The share of each answer's values that must stay as they were.
LEAST_AGREEMENT = 0.995
#: Probabilities are stored in 255ths, and may move by this many.
PROBABILITY_SLACK = 3


def saved_models():
    return sorted(ROOT.glob("format-*/*.npz"))


def pickles():
    return sorted(ROOT.glob("pickles-*/*.pickle.gz"))


def pickle_file(path, folder):
    """One of `pickles()`, unpacked into `folder` as a user would have it."""
    plain = Path(folder, path.stem)
    plain.write_bytes(gzip.decompress(path.read_bytes()))
    return plain


def answers_path(path):
    return path.parent / "answers" / f"{path.name.partition('.')[0]}.npz"


def as_images(inputs, folder):
    """The stored inputs as a model takes them. A row of bytes is a JPEG file."""
    images = []
    for number, values in enumerate(inputs):
        if values.ndim == 1:
            images.append(Path(folder, f"{number}.jpg"))
            images[-1].write_bytes(values.tobytes())
        else:
            images.append(values.astype(np.float32) if values.dtype == np.float16 else values)
    return images


def answers(model, inputs):
    """The model's parameters, and all that it says of the inputs. An unfitted one is given none."""
    found = {"class": type(model).__name__}
    for name, value in model.get_params(deep=False).items():
        found[f"parameter {name}"] = json.dumps(value, default=_name_of)
    if inputs:
        with tempfile.TemporaryDirectory() as folder:
            found |= _ANSWERS[type(model)](model, as_images(inputs, folder))
    return {name: np.asarray(value) for name, value in found.items()}


def disagreements(model, path):
    """The golden answers of the file at `path` that `model` misses, with the share it gets."""
    with np.load(answers_path(path)) as stored:
        golden = dict(stored)
    inputs = [golden.pop(name) for name in list(golden) if name.startswith("input ")]
    found = answers(model, inputs)
    shares = {name: _agreement(name, found[name], golden[name]) for name in golden}
    return {name: share for name, share in shares.items() if share < LEAST_AGREEMENT}


def _agreement(name, found, golden):
    if found.shape != golden.shape:
        return 0.0
    if not golden.size:
        return 1.0
    if name == "probabilities":
        return np.mean(np.abs(found.astype(int) - golden).max(axis=-1) <= PROBABILITY_SLACK)
    if golden.dtype.kind == "f":
        return np.mean(np.isclose(found, golden, rtol=1e-3, atol=1e-4, equal_nan=True))
    return np.mean(found == golden)


def _name_of(value):
    return getattr(value, "__name__", type(value).__name__)


def _quantised(probabilities):
    return np.rint(255 * probabilities).astype(np.uint8)


def _attributes(model, *names):
    return {name: getattr(model, name) for name in names}


def _hmm(model, image):
    return {
        "labels": model.predict(image).astype(np.int8),
        "colours": model.render(np.arange(model.n_states_)[None]),
        "variances": np.diagonal(model.covariances_, axis1=1, axis2=2),
        **_attributes(model, "means_", "transitions_", "shares_", "history_"),
    }


def _tree(model, images):
    (image,) = images
    found = _hmm(model, image) | _attributes(model, "emission_weight_")
    found["probabilities"] = _quantised(model.predict_proba(image))
    if (fields := model.shading_) is not None:
        fields = fields if isinstance(fields, list) else [fields]
        found["shading_"] = np.concatenate([field.ravel()[::37] for field in fields])
    return found


def _mesh(model, images):
    (image,) = images
    found = _hmm(model, image) | _attributes(model, "start_", "first_row_", "first_col_")
    found["score"] = model.score(image)
    if model.region_sizes:
        found["region_heights_"] = model.region_heights_.mean, model.region_heights_.std
        found["region_widths_"] = model.region_widths_.mean, model.region_widths_.std
        # Nothing else shows the outlines that it has learned.
        found["sample"] = model.sample((32, 40)).labels.astype(np.int8)
    return found


def _semantic(model, images):
    (image,) = images
    return {
        "labels": model.predict(image),
        "states": model.predict_states(image),
        "probabilities": _quantised(model.predict_proba(image)),
        "ignore_label_": json.dumps(np.asarray(model.ignore_label_).tolist()),
        **_attributes(model, "classes_", "transitions_", "emission_weight_", "history_"),
    }


def _index(model, images):
    matches = model.query(images, k=model.n_images_)
    return {
        "rankings": [match.indices for match in matches],
        "distances": [match.distances for match in matches],
        "paths_": [str(path) for path in model.paths_],
    }


def _classifier(model, images):
    return {
        "labels": model.predict(images),
        "probabilities": _quantised(model.predict_proba(images)),
        **_attributes(model, "classes_", "model_"),
    }


_ANSWERS = {
    mm.TreeHMM: _tree,
    mm.MeshHMM: _mesh,
    mm.SemanticSegmenter: _semantic,
    mm.ImageIndex: _index,
    mm.ImageClassifier: _classifier,
}
