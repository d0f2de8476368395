"""The experiments of Jiten and Merialdo (figures 2, 4, 5 and 8) on drawn beaches.

Their video frames are not public, so the scenes here are made up: sky, sea and sand, each in
several looks that overlap, as they do in photographs.
"""

import sys
from pathlib import Path

import markovmesh as mm
import matplotlib.pyplot as plt
import numpy as np
from markovmesh import plot
from scipy import ndimage

ROWS, COLS = 240, 352
LOOKS = np.array(
    [
        [[110, 150, 215], [190, 195, 205], [205, 190, 160]],
        [[90, 130, 190], [140, 160, 180], [70, 130, 140]],
        [[210, 185, 140], [185, 180, 170], [160, 140, 110]],
    ]
)


def beach(rng):
    waves = ndimage.gaussian_filter(rng.normal(size=(2, COLS)), (0, 30))
    borders = rng.uniform([[60], [150]], [[110], [200]]) + 100 * waves
    classes = (np.arange(ROWS)[:, None, None] > borders).sum(axis=1)
    clouds = ndimage.gaussian_filter(rng.normal(size=(ROWS // 4, COLS // 4, 3)), (2, 3, 0))
    image = LOOKS[classes, rng.integers(3, size=3)[classes]] + 130 * clouds.repeat(4, 0).repeat(
        4, 1
    )
    return (image + rng.normal(0, 6, image.shape)).clip(0, 255).astype(np.uint8), classes


def draw_tree(panel, rng, side=10):
    for row, col in list(np.ndindex(side, side))[1:]:
        is_up = col == 0 or (row > 0 and rng.random() < 0.5)
        panel.plot([col, col - (not is_up)], [-row, is_up - row], "k.-")
    panel.set(title="a random dependency tree", aspect="equal", xticks=[], yticks=[])


def main(folder):
    rng = np.random.default_rng(0)
    images, masks = zip(*(beach(rng) for _ in range(36)), strict=True)
    figure, panels = plt.subplots(3, 4, figsize=(13, 8), layout="constrained")

    def show(panel, picture, title, **style):
        panel.imshow(picture, **style)
        panel.set(title=title, xticks=[], yticks=[])

    show(panels[0, 0], images[0], "a training image")
    for panel, rounds in zip(panels[0, 1:], (1, 3, 10), strict=True):
        model = mm.SemanticSegmenter.published(3, max_iter=rounds).fit(images[:24], masks[:24])
        show(
            panel,
            model.predict_states(images[0]),
            f"states after round {rounds}",
            cmap="tab10",
            vmin=0,
            vmax=9,
        )
    draw_tree(panels[1, 0], rng)
    plot.history(model, ax=panels[1, 1])
    plot.transitions(model, ax=panels[1, 2])
    panels[1, 3].axis("off")
    show(panels[2, 0], images[-1], "a test image")
    show(panels[2, 1], masks[-1], "its classes")
    for panel, spatial in zip(panels[2, 2:], (False, True), strict=True):
        labels = model.predict(images[24:], spatial=spatial)
        right = np.mean(np.array(labels) == masks[24:])
        show(panel, labels[-1], f"with{'' if spatial else 'out'} transitions: {right:.0%} right")
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / "tree_training.png")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
