"""`segment` beside k-means on a noisy scene, an unevenly lit page and coins.

It needs scikit-image, scikit-learn and the `plot` extra.
"""

import sys
from pathlib import Path

import markovmesh as mm
import matplotlib.pyplot as plt
import numpy as np
from scipy import ndimage
from skimage import data
from sklearn.cluster import KMeans


def kmeans(image, states):
    model = KMeans(states, random_state=0).fit(image.reshape(-1, 1))
    return np.argsort(np.argsort(model.cluster_centers_[:, 0]))[model.labels_].reshape(image.shape)


def main(folder):
    rng = np.random.default_rng(0)
    truth = ndimage.gaussian_filter(rng.normal(size=(3, 200, 260)), (0, 9, 9)).argmax(axis=0)
    cases = [
        (truth + rng.normal(0, 0.8, truth.shape), 3),
        (data.page()[:, :248], 2),
        (data.coins(), 2),
    ]
    figure, panels = plt.subplots(3, 3, figsize=(7.5, 5.9), layout="constrained")
    for column, (image, states) in zip(panels.T, cases, strict=True):
        pictures = {
            "image": image,
            "k-means": kmeans(image, states),
            "segment": mm.segment(image, states),
        }
        for panel, (name, picture) in zip(column, pictures.items(), strict=True):
            panel.imshow(picture, cmap="gray")
            panel.set(xticks=[], yticks=[], ylabel=name if panel in panels[:, 0] else "")
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / "first_look.png", dpi=100)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
