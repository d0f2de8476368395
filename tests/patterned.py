"""Small synthetic photographs of a few kinds, made with NumPy alone."""

import numpy as np

KINDS = ("stripes", "checks", "blobs")


def scene(kind, seed, shape=(72, 96)):
    """Two colours that are typical of the kind, in its pattern, at a random size and place."""
    rng = np.random.default_rng([KINDS.index(kind), seed])
    rows, cols = (np.indices(shape) + rng.uniform(0, 50, (2, 1, 1))) / rng.uniform(2.5, 3.2)
    pattern, colours = {
        "stripes": (np.sin(cols), [[200, 60, 50], [230, 200, 90]]),
        "checks": (np.sin(rows) * np.sin(cols), [[40, 90, 170], [200, 210, 220]]),
        "blobs": (np.sin(rows / 3) + np.sin(cols / 4), [[40, 120, 50], [120, 90, 60]]),
    }[kind]
    image = (colours + rng.normal(0, 6, (2, 3)))[(pattern > 0).astype(int)]
    return (image + rng.normal(0, 4, image.shape)).clip(0, 255).astype(np.uint8)


def collection(each, first=0):
    """ImageSource, and the kind of each."""
    kinds = np.repeat(KINDS, each)
    return [scene(kind, first + place) for place, kind in enumerate(kinds)], kinds
