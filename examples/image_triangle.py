"""Two images and a composite of them (DeMenthon et al., 2000, figure 5).

The composite is near both of its sources, which are far from each other. So the triangle
inequality fails, and a search for one picture also finds those that hold a part of it.
"""

import sys
from itertools import combinations
from pathlib import Path

import markovmesh as mm
import matplotlib.pyplot as plt
import numpy as np
from skimage import data

CORNERS = np.array([[0.0, 0.0], [2.0, 0.0], [1.0, 1.3]])


def composite(first, second):
    """The first image, with the right half of the second pasted over it."""
    half = first.shape[1] // 2
    return np.hstack([first[:, :half], second[:, half:]])


def main(folder):
    first, second = data.astronaut()[::2, ::2], data.immunohistochemistry()[::2, ::2]
    images = [first, second, composite(first, second)]
    figure, panels = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
    settings = {
        "pixels, as in the paper": {"features": "pixels"},
        "pixels, with region sizes": {"features": "pixels", "region_sizes": True},
        "colour and texture (the default)": {},
    }
    for panel, (title, options) in zip(panels, settings.items(), strict=True):
        distances = mm.pairwise_distances(images, **options)
        for i, j in combinations(range(3), 2):
            panel.plot(*CORNERS[[i, j]].T, color="grey", zorder=0)
            middle, label = CORNERS[[i, j]].mean(axis=0), f"{distances[i, j]:.1f}"
            panel.text(*middle, label, ha="center", va="center", size=13, backgroundcolor="white")
        for image, (x, y) in zip(images, CORNERS, strict=True):
            panel.imshow(image, extent=(x - 0.42, x + 0.42, y - 0.42, y + 0.42))
        panel.set(xlim=(-0.5, 2.5), ylim=(-0.5, 1.8), title=title)
        panel.axis("off")
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / "image_triangle.png")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
