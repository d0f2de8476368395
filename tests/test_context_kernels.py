"""Texture, pyramids, edges and the network, each against plain NumPy."""

import itertools

import numpy as np
import pytest
from markovmesh import _native
from numpy.testing import assert_allclose, assert_array_equal

# Sums of a few dozen single-precision values of about 1.
CLOSE = {"atol": 3e-5, "rtol": 1e-5}


def holed(shape, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=shape).astype(np.float32)
    values[rng.random(shape[:3]) < 0.1] = np.nan
    values[rng.random(shape) < 0.03] = np.nan
    values[:, :4, :4] = np.nan
    return values


def weighted(values, weights):
    """The mean over the first axis of what is not NaN."""
    weights = np.reshape(weights, (-1, 1)) * ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return (np.nan_to_num(values) * weights).sum(axis=0) / weights.sum(axis=0)


def means(values, block):
    grid = [-(-n // side) for n, side in zip(values.shape, block, strict=False)]
    out = np.empty((*grid, values.shape[-1]))
    for at in np.ndindex(*grid):
        box = tuple(slice(i * side, (i + 1) * side) for i, side in zip(at, block, strict=True))
        out[at] = weighted(values[box].reshape(-1, values.shape[-1]), 1.0)
    return out


def differences(plane, direction, distance):
    padded, inside = np.pad(plane, distance, constant_values=np.nan), slice(distance, -distance)
    moved = (np.roll(padded, np.multiply(direction, n), (0, 1, 2)) for n in (distance, -distance))
    before, after = (np.nan_to_num(it[inside, inside, inside] - plane) + 0 * plane for it in moved)
    return after - before, after + before


@pytest.mark.parametrize(
    ("shape", "block"),
    [
        ((1, 13, 17, 3), (1, 4, 4)),
        ((1, 9, 8, 1), (1, 1, 1)),
        ((1, 1, 33, 5), (1, 3, 3)),
        ((1, 11, 1, 2), (1, 2, 5)),
        ((5, 7, 9, 2), (2, 2, 2)),
    ],
)
@pytest.mark.usefixtures("each_instruction_set")
def test_texture(shape, block):
    image, volume = holed(shape), shape[0] > 1
    planes = list(np.moveaxis(image, -1, 0)[:3].astype(float))
    expected = [means(image, block)]
    for distance in (1, 2, 4):
        directions = [(0, 0, 1), (0, 1, 1), (0, 1, 0), (0, 1, -1), (1, 0, 0)]
        pairs = [differences(planes[0], direction, distance) for direction in directions]
        slopes, bends = np.abs(np.swapaxes(pairs, 0, 1))
        straight, slanted = slopes[0] - slopes[2], (slopes[1] - slopes[3]) / 2**0.5
        spot = pairs[0][1] + pairs[2][1]
        measures = [straight, slanted, -straight, -slanted, *bends[:4], -spot, spot]
        measures += [slopes[4], bends[4]] * volume
        for plane in planes[1:]:
            gradient = [differences(plane, axis, distance)[0] for axis in np.eye(3, dtype=int)]
            measures.append(np.linalg.norm(gradient, axis=0))
        expected.append(np.log(0.1 + means(np.maximum(np.stack(measures, -1), 0), block)))
        for axis in np.eye(3, dtype=int):
            planes = [plane + differences(plane, axis, distance)[1] / 4 for plane in planes]
    (found,) = _native.texture([image], block, 3, 0.1, volume=volume)
    assert_allclose(found, np.concatenate(expected, -1), **CLOSE)


@pytest.mark.parametrize("shape", [(1, 13, 10, 9), (5, 6, 7, 2), (1, 1, 9, 1)])
@pytest.mark.usefixtures("each_instruction_set")
def test_halving_and_interpolation(shape):
    image = holed(shape)
    padded = np.pad(image, [(1, 2)] * 3 + [(0, 0)], constant_values=np.nan)
    taps = np.einsum("i,j,k", *[[1, 3, 3, 1]] * 3)
    (cells,) = _native.halve([image])
    for d, r, c in np.ndindex(cells.shape[:3]):
        window = padded[2 * d : 2 * d + 4, 2 * r : 2 * r + 4, 2 * c : 2 * c + 4]
        assert_allclose(cells[d, r, c], weighted(window.reshape(64, -1), taps), **CLOSE)

    sites = np.indices(shape[:3]).reshape(3, -1).T
    everywhere = np.indices(cells.shape[:3]).reshape(3, -1).T
    places = np.clip(sites / 2 - 0.25, 0, everywhere[-1])
    tents = np.maximum(0, 1 - np.abs(places[:, None] - everywhere)).prod(axis=-1)
    expected = np.array([weighted(cells.reshape(-1, shape[-1]), tent) for tent in tents])
    layers = [(image, [0] * 3, [1] * 3), (cells, [-0.25] * 3, [0.5] * 3)]
    found = _native.gather(layers, sites.astype(np.uint32))
    assert_allclose(found, np.hstack([image.reshape(len(sites), -1), expected]), **CLOSE)


@pytest.mark.parametrize("has_gaps", [False, True])
@pytest.mark.parametrize("shape", [(1, 37, 150), (5, 9, 18), (1, 40, 1)])
@pytest.mark.usefixtures("each_instruction_set")
def test_a_whole_grid_is_read_as_its_sites_are(shape, has_gaps):
    layers = []
    for channels, step in (1, 1), (3, 1), (7, 1), (2, 0.5), (4, 0.13), (9, 0.25), (3, 3), (1, -1):
        cells = holed((*(1 + int(n * abs(step)) for n in shape), channels))
        origin = [0, 0, 0] if step == 1 else [0.5 * step - 0.5 + 20 * (step < 0)] * 3
        layers.append((cells if has_gaps else np.nan_to_num(cells), origin, [step] * 3))
    expected = _native.gather(layers, np.indices(shape, np.uint32).reshape(3, -1).T)
    assert_allclose(_native.resample(layers, shape), expected.reshape(*shape, -1), **CLOSE)


@pytest.mark.parametrize("shape", [(1, 7, 9, 3), (4, 5, 6, 1)])
@pytest.mark.usefixtures("each_instruction_set")
def test_edge_cuts(shape):
    guide, volume = holed(shape), shape[0] > 1
    jumps = np.stack([np.diff(guide, axis=a, prepend=np.nan) for a in range(1 - volume, 3)], 3)
    steps = np.where(np.isnan(jumps).all(-1), np.nan, np.nansum(jumps**2, -1) ** 0.5)
    assert_allclose(_native.edge_steps([guide], volume=volume)[0], steps, **CLOSE)
    power = np.nan_to_num(steps / 1.5) ** 4
    (cuts,) = _native.edge_cuts([guide], 1.5, 0.8, volume=volume)
    assert_allclose(cuts, 0.8 * power / (1 + power), **CLOSE)


@pytest.mark.parametrize(
    ("shape", "block"),
    [((1, 22, 19, 3), (1, 4, 4)), ((5, 7, 9, 1), (2, 2, 3)), ((1, 6, 9, 2), (1, 1, 1))],
)
@pytest.mark.usefixtures("each_instruction_set")
def test_upsampling(shape, block):
    guide = holed(shape)
    colours = means(guide, block)
    grid = colours.shape[:3]
    chances = np.random.default_rng(1).dirichlet([1, 1, 1], grid).astype(np.float32)
    chances[:, -3:] = [0.2, 0.7, 0.1]
    expected = np.full((*shape[:3], 3), np.nan)
    for pixel in zip(*np.nonzero(~np.isnan(guide).all(-1)), strict=True):
        spans = [
            range(max(0, i // side - (side > 1)), min(n, i // side + 1 + (side > 1)))
            for i, side, n in zip(pixel, block, grid, strict=True)
        ]
        around = [at for at in itertools.product(*spans) if not np.isnan(colours[at]).all()]
        near = (1.5 - np.abs(np.add(pixel, 0.5) / block - 0.5 - around)).clip(0).prod(axis=1)
        unlike = [1 + np.nansum((colours[at] - guide[pixel]) ** 2) / 0.7**2 for at in around]
        expected[pixel] = weighted(
            np.array([chances[at] for at in around]), near / np.square(unlike)
        )
    (found,) = _native.upsample_probabilities([(chances, guide)], block, 0.7)
    assert_allclose(found, expected, **CLOSE)
    (labels,) = _native.upsample_labels([(chances, guide)], block, 0.7)
    assert_array_equal(labels, np.where(np.isnan(found[..., 0]), -1, found.argmax(-1)))


@pytest.mark.usefixtures("each_instruction_set")
def test_network():
    rng, image = np.random.default_rng(0), 4 * holed((2, 13, 21, 7))
    centre, spread = rng.uniform(0.5, 1.5, (2, 7)).astype(np.float32)
    layers = [
        (rng.normal(size=size).astype(np.float32) / 3, rng.normal(size=size[1]).astype(np.float32))
        for size in [(7, 19), (19, 5)]
    ]
    hidden = np.nan_to_num((image - centre) / spread).clip(-8, 8) @ layers[0][0] + layers[0][1]
    powers = np.exp(np.maximum(hidden, 0) @ layers[1][0] + layers[1][1])
    network = _native.Mlp(centre, spread, layers)
    (found,) = network.classify([([(image, [0] * 3, [1] * 3)], image.shape[:3])])
    assert_allclose(found, powers / powers.sum(axis=-1, keepdims=True), **CLOSE)
    with pytest.raises(ValueError, match="weights has shape"):
        _native.Mlp(centre, spread, layers[::-1])


@pytest.mark.usefixtures("each_instruction_set")
def test_training_takes_the_steps_of_adam():
    rng = np.random.default_rng(0)
    values, classes = rng.normal(size=(90, 7)).astype(np.float32), rng.integers(0, 3, 90, np.uint32)
    order, gains = rng.integers(0, 90, 3 * 256, np.uint32), rng.random(5, np.float32)
    noise = rng.normal(size=(len(order), 5)).astype(np.float32)
    trainer = _native.MlpTrainer(5, 11, 3, 0)
    layers = [
        a.astype(float) for a in trainer.learn(values, classes, order[:0], gains, noise[:0], 0)
    ]
    means, squares = [0, 0], [0, 0]
    for step, places in enumerate(np.split(np.arange(len(order)), 3), 1):
        inputs = np.c_[values[order[places], :5] * gains + noise[places], np.ones(256)]
        hidden = np.c_[np.maximum(inputs @ layers[0], 0), np.ones(256)]
        powers = np.exp(hidden @ layers[1])
        errors = powers / powers.sum(axis=1, keepdims=True) - np.eye(3)[classes[order[places]]]
        back = (errors @ layers[1].T * (hidden > 0))[:, :-1]
        for k, gradient in enumerate([inputs.T @ back, hidden.T @ errors]):
            slope = (gradient + 1e-3 * layers[k]) / 256
            means[k], squares[k] = (
                0.9 * means[k] + 0.1 * slope,
                0.999 * squares[k] + 0.001 * slope**2,
            )
            rate = 3e-3 * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
            layers[k] = layers[k] - rate * means[k] / (squares[k] ** 0.5 + 1e-8)
    for found, expected in zip(
        trainer.learn(values, classes, order, gains, noise, 3e-3), layers, strict=True
    ):
        assert_allclose(found, expected, atol=1e-5)
    resumed = _native.MlpTrainer.resuming([layer.astype(np.float32) for layer in layers])
    kept = resumed.learn(values, classes, order[:0], gains, noise[:0], 0)
    for found, expected in zip(kept, layers, strict=True):
        assert_allclose(found, expected, atol=1e-6)
    with pytest.raises(ValueError, match="a row is 90"):
        trainer.learn(values, classes, order * 0 + 90, gains, noise, 3e-3)


@pytest.mark.usefixtures("each_instruction_set")
def test_relevance_is_that_of_scikit_learns_extra_trees():
    from sklearn.ensemble import ExtraTreesClassifier

    values = np.random.default_rng(0).normal(size=(800, 10)).astype(np.float32)
    classes = (values[:, 0] > 0) + 2 * (values[:, 1] * values[:, 2] > 0)
    trees = ExtraTreesClassifier(200, max_features=0.3, random_state=0).fit(values, classes)
    found = np.mean(
        [_native.feature_importance(values, classes.tolist(), 24, seed) for seed in range(8)],
        0,
    )
    # Two draws of about 200 trees each differ by this much.
    assert_allclose(found, trees.feature_importances_, atol=0.015)
    assert not _native.feature_importance(
        np.ones((800, 3), np.float32), classes.tolist(), 24, 0
    ).any()
