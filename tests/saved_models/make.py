"""Writes saved models and pickles, with their golden answers. It never replaces a file.

Run it with the release whose format it is to write, and not with a later checkout:

    cd tests && python -m saved_models.make [NAME ...]

Models go to `format-N` for that release's N, and pickles to `pickles-VERSION`. With no names it
writes all that are missing.
"""

import contextlib
import gzip
import io
import json
import pickle
import sys
import tempfile
from functools import partial
from importlib.metadata import version
from pathlib import Path

import markovmesh as mm
import numpy as np
from PIL import Image
from sklearn.naive_bayes import GaussianNB
from synthetic import blobs, noisy, smooth_noise

from .golden import ROOT, answers, answers_path, as_images, pickle_file

FLAT, LARGE, VOLUME = (64, 80), (128, 160), (16, 24, 28)


# Each scene draws an image from a level between 0 and 1 at each pixel.
def as_bytes(values):
    return np.clip(values, 0, 255).astype(np.uint8)


def grey(level, seed):
    return as_bytes(noisy(100 + 40 * level, 24, seed))


def colour(level, seed, noise=12):
    return as_bytes(noisy([70, 90, 60] + level[..., None] * [120, 60, 110], noise, seed))


rough = partial(colour, noise=70)


def mottled(level, seed):
    noise = smooth_noise(level.shape, 1.2, np.random.default_rng(seed))
    return as_bytes(100 + 40 * level + 14 * noise)


def lit(level, seed):
    level = noisy(level, 0.35, seed + 1)
    return np.rint(colour(level, seed) * np.linspace(0.6, 1.2, level.shape[-1])[:, None])


def lit_and_mottled(level, seed):
    return as_bytes(mottled(level, seed) + np.linspace(-30, 30, level.shape[-1]))


def stained(level, seed):
    stain = smooth_noise(level.shape, 25, np.random.default_rng(seed + 2))
    return as_bytes(noisy(170 - 70 * level + 20 * stain, 5, seed))


def speckled(level, seed):
    return (1 + 3 * level) * np.random.default_rng(seed).gamma(4, 1 / 4, level.shape)


def bands(level, seed, count=20):
    return np.rint(4 * noisy(level[..., None] * np.linspace(1, 2, count), 1, seed)) / 4


five_bands = partial(bands, count=5)


def counts(level, seed):
    return np.random.default_rng(seed).poisson(0.3 + 1.5 * level).astype(np.uint8)


def repeated(level, seed):
    return np.dstack([grey(level, seed)] * 3)


def jpeg(level, seed):
    file = io.BytesIO()
    Image.fromarray(colour(level, seed, noise=25)).save(file, "JPEG", quality=60)
    return np.frombuffer(file.getvalue(), np.uint8)


def truth_of(shape, seed=0):
    return blobs(shape, 2, width=min(n for n in shape if n > 1) / 8, seed=seed)


def hard(scene, shape, contrast):
    """An image whose labels depend on every part of a model: faint, and with stray pixels."""
    level = 0.5 + contrast * (truth_of(shape, seed=100) - 0.5)
    strays = np.random.default_rng(102).choice([0, 1.5, 4], shape, p=[0.98, 0.01, 0.01])
    image = scene(level + strays, 101)
    return image.astype(np.float16) if image.dtype.kind == "f" else image


def labeller(model, scene, shape=FLAT, *, contrast=0.6, test_shape=None, copies=1, masks=None):
    """A function that fits the model, and the input to try it on. `masks` annotates a truth."""

    def fit():
        truths = [truth_of(shape, seed) for seed in range(copies)]
        images = as_images([scene(truth, seed) for seed, truth in enumerate(truths)], ".")
        return model.fit(images, masks and [masks(truth) for truth in truths])

    return fit, [hard(scene, test_shape or tuple(3 * n // 4 for n in shape), contrast)]


def written(model):
    """As `labeller`, for thin strokes on stained paper."""
    ink = 1.0 * (np.abs(smooth_noise(LARGE, 5, np.random.default_rng(0))) < 0.15)
    return lambda: model.fit(stained(ink, 0)), [stained(noisy(0.7 * ink[::-1], 0.2), 1)[:96, :96]]


def mapped(model):
    """As `labeller`, for a scene with a row of points that name their classes."""

    def fit():
        import rasterio

        truth, place = truth_of(FLAT), {"transform": rasterio.Affine(0.01, 0, 9, 0, -0.01, 50)}
        size = {"count": 3, "height": FLAT[0], "width": FLAT[1], "dtype": "uint8"}
        points = [
            {
                "type": "Feature",
                "geometry": {"type": "Point", "coordinates": [9.005 + c / 100, 49.995 - r / 100]},
                "properties": {"cover": ["water", "forêt"][truth[r, c]]},
            }
            for r in range(3, FLAT[0], 8)
            for c in range(FLAT[1])
        ]
        with tempfile.TemporaryDirectory() as folder:
            scene, shapes = Path(folder, "scene.tif"), Path(folder, "points.geojson")
            with rasterio.open(scene, "w", "GTiff", crs="EPSG:4326", **place, **size) as file:
                file.write(np.moveaxis(colour(truth, 0), -1, 0))
            shapes.write_text(json.dumps({"type": "FeatureCollection", "features": points}))
            return model.fit(scene, shapes)

    return fit, [hard(colour, (48, 60), 0.2)]


def whole(truth):
    return truth


def strokes(truth):
    return np.where(np.arange(truth.shape[-1]) % 8 == 3, 2 * truth + 3, 255).astype(np.uint8)


def painted(truth):
    return np.array([[0, 128, 0], [255, 0, 64]], np.uint8)[truth]


def collection(model, scene, count):
    """As `labeller`, for pictures that are plain or have blobs. The queries lie between those."""

    def fit():
        pictures = [scene(truth_of(FLAT, at) * (at % 2), at) for at in range(count)]
        return model.fit(as_images(pictures, "."), ["plain", "blobs"] * (count // 2))

    strengths = (0.1, 0.25, 0.4, 0.7)
    return fit, [scene(s * truth_of((32, 40), 100 + at), at) for at, s in enumerate(strengths)]


def given(model):
    return lambda: model, [hard(grey, (48, 60), 0.6)]


Mesh, Tree, Semantic = mm.MeshHMM, mm.TreeHMM, mm.SemanticSegmenter
STAY = np.array([[0.9, 0.1], [0.2, 0.8]])
faint = partial(labeller, contrast=0.1)
in_blocks = partial(labeller, shape=LARGE, contrast=0.3, test_shape=(72, 88))
richly_labelled = partial(
    labeller, shape=(256, 256), copies=8, contrast=0.3, test_shape=(72, 88), masks=whole
)

MODELS = {
    "mesh": faint(Mesh(2), colour),
    "mesh-dct": in_blocks(Mesh(4, features="dct"), grey, contrast=0.8),
    "mesh-full-luv": labeller(Mesh(3, emissions="full", features="luv"), rough),
    "mesh-given": given(Mesh.from_parameters([100, 140], 576, (STAY + STAY[:, None]) / 2)),
    "mesh-histogram-lab": faint(Mesh(2, emissions="histogram", features="lab"), colour),
    "mesh-jpeg": in_blocks(Mesh(4, features="jpeg"), jpeg, contrast=0.8),
    "mesh-published": labeller(Mesh.published(4), grey),
    "mesh-sizes": faint(Mesh(2, emissions="mixture", region_sizes=True), colour),
    "mesh-sizes-published": labeller(Mesh(2, region_sizes="published"), grey),
    "mesh-texture": in_blocks(Mesh(3, features="texture", texture_scale=4), grey),
    "tree-background": written(Tree(2)),
    "tree-local": written(Tree(2)),
    "tree-shadow": written(Tree(2)),
    "tree-margin": labeller(Tree(2), grey, test_shape=(48, 60)),
    "tree-margin-volume": labeller(Tree(2, channel_axis=None), grey, VOLUME, test_shape=(6, 9, 40)),
    "tree-one-slice": labeller(
        Tree(2, channel_axis=None), grey, (1, *FLAT), test_shape=(1, 48, 60)
    ),
    "tree-bands": faint(Tree(2, channel_axis=-1), bands, test_shape=(28, 32)),
    "tree-cuts": labeller(Tree(2), mottled),
    "tree-dct": in_blocks(Tree(2, features="dct"), grey),
    "tree-few-levels": labeller(Tree(2), counts),
    "tree-given": given(Tree.from_parameters([100, 140], 576, [STAY, STAY[::-1, ::-1]])),
    "tree-histogram": labeller(Tree(2, emissions="histogram"), grey),
    "tree-jpeg": in_blocks(Tree(2, features="jpeg"), jpeg),
    "tree-logarithms": labeller(Tree(2), speckled),
    "tree-mixture-yuv": labeller(Tree(3, emissions="mixture", features="yuv"), rough),
    "tree-repeated-bands": labeller(Tree("auto", smoothness=2), repeated),
    "tree-shading": labeller(Tree(2), lit, contrast=0.8),
    "tree-shading-fields": labeller(Tree(2, shading=True), lit_and_mottled, copies=3),
    "tree-texture": labeller(Tree(2, features="texture"), colour),
    "tree-texture-bands": labeller(Tree(2, features="texture", channel_axis=-1), five_bands),
    "tree-texture-volume": labeller(
        Tree(2, features="texture", texture_scale=2, channel_axis=None), grey, VOLUME
    ),
    "tree-viterbi": labeller(Tree(2, training="viterbi", emissions="diagonal"), grey),
    "tree-volume": labeller(Tree(2, channel_axis=None), grey, VOLUME),
    "tree-volume-shading-cuts": labeller(
        Tree(2, shading=True, channel_axis=None), lit_and_mottled, VOLUME
    ),
    "semantic": labeller(Semantic(), colour, contrast=0.2, masks=whole),
    "semantic-auto-context": richly_labelled(Semantic(block_size=4), grey),
    "semantic-luv-dct": labeller(
        Semantic(features="luv-dct", block_size=4), rough, contrast=0.3, masks=painted
    ),
    "semantic-mixture-unannotated": labeller(
        Semantic(emissions="mixture", features="pixels", block_size=1, unannotated_states=1),
        grey,
        masks=lambda truth: np.where(np.arange(truth.shape[-1]) < 60, truth, 255),
    ),
    "semantic-named": mapped(Semantic(axes="YXC", channel=[2, 0])),
    "semantic-pixels-bands": labeller(
        Semantic(features="pixels", states_per_class={3: 1, 5: 2}, channel_axis=-1),
        five_bands,
        masks=strokes,
    ),
    "semantic-published": labeller(Semantic.published(1, block_size=4), colour, masks=whole),
    "semantic-strokes": labeller(Semantic(block_size=1), colour, contrast=0.2, masks=strokes),
    "semantic-strokes-volume": labeller(
        Semantic(channel_axis=None, block_size=2), grey, VOLUME, masks=strokes
    ),
    "semantic-volume": labeller(
        Semantic(channel_axis=None), grey, VOLUME, masks=lambda truth: truth > 0
    ),
    "index": collection(mm.ImageIndex(4), colour, 6),
    "index-jpeg": collection(mm.ImageIndex(4, features="jpeg"), jpeg, 12),
    "classifier": collection(mm.ImageClassifier(4), colour, 6),
    "classifier-left-right": collection(
        mm.ImageClassifier(2, features="jpeg", model="left-right"), jpeg, 4
    ),
    "classifier-jpeg": collection(
        mm.ImageClassifier(2, features="jpeg", model="orderless"), jpeg, 4
    ),
}

PICKLES = {
    "mesh": labeller(Mesh(2, emissions="histogram", features="lab", region_sizes=True), rough),
    "mesh-callable": labeller(Mesh(2, features=np.sort), rough),
    "mesh-jpeg": MODELS["mesh-jpeg"],
    "tree": MODELS["tree-shading-fields"],
    "tree-callable": labeller(Tree(2, features=np.sort), rough),
    "tree-dct": MODELS["tree-dct"],
    "tree-texture": MODELS["tree-texture-bands"],
    "tree-unfitted": (partial(Tree, 3, features=np.sort, smoothness=2.0), []),
    "semantic": MODELS["semantic-pixels-bands"],
    "semantic-callable": labeller(Semantic(features=np.sort), rough, masks=strokes),
    "semantic-own-classifier": labeller(
        Semantic(emissions=GaussianNB()), rough, contrast=0.2, masks=strokes
    ),
    "semantic-own-classifier-auto-context": richly_labelled(
        Semantic(emissions=GaussianNB(), block_size=4), grey
    ),
    "semantic-published": MODELS["semantic-published"],
    "semantic-unfitted": (partial(Semantic, emissions=GaussianNB(), n_trees=2), []),
    "index": MODELS["index"],
    "index-unfitted": (partial(mm.ImageIndex, 8, rerank=False), []),
    "classifier": MODELS["classifier-left-right"],
}


def saved(model):
    model.save("model.npz")
    return Path("model.npz").read_bytes()


def current_format():
    with np.load(io.BytesIO(saved(MODELS["tree-given"][0]()))) as archive:
        return json.loads(archive["markovmesh"].item())["format"]


def write(path, fit, inputs, dump, load):
    """Write the model if it is missing, and then the answers that the file gives."""
    answers_path(path).parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        model = fit()
        answers(model, inputs)  # A model that has been used may have more to pickle.
        path.write_bytes(dump(model))
    if not answers_path(path).exists():
        stored = {f"input {number}": values for number, values in enumerate(inputs)}
        np.savez_compressed(answers_path(path), **stored, **answers(load(path), inputs))


def pickled(model):
    return gzip.compress(pickle.dumps(model), mtime=0)


def unpickled(path):
    return pickle.loads(pickle_file(path, ".").read_bytes())


def main(names):
    if unknown := set(names) - {*MODELS, *PICKLES}:
        sys.exit(f"there is no recipe for {sorted(unknown)}")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for recipes, pattern, dump, load in (
            (MODELS, f"format-{current_format()}/{{}}.npz", saved, mm.load),
            (PICKLES, f"pickles-{version('markovmesh')}/{{}}.pickle.gz", pickled, unpickled),
        ):
            for name, (fit, inputs) in recipes.items():
                if name in names or not names:
                    write(ROOT / pattern.format(name), fit, inputs, dump, load)


if __name__ == "__main__":
    main(sys.argv[1:])
