"""Distance as an image is scrambled by swapping squares (DeMenthon et al., 2000, figures 6 and 7).

A histogram of the pixels does not change at all.
"""

import sys
from pathlib import Path

import markovmesh as mm
import matplotlib.pyplot as plt
import numpy as np
from skimage import data, transform

SWAPS = TRIALS = 10


def scrambled(image, swaps, rng):
    """The image after each of several swaps of two squares that do not overlap."""
    side, stages = min(image.shape[:2]) // 5, [image]
    while len(stages) <= swaps:
        corners = rng.integers(0, np.array(image.shape[:2]) - side + 1, (2, 2))
        if np.abs(corners[0] - corners[1]).max() >= side:
            one, other = (np.s_[row : row + side, col : col + side] for row, col in corners)
            before, after = stages[-1], stages[-1].copy()
            after[one], after[other] = before[other], before[one]
            stages.append(after)
    return stages[1:]


def main(folder):
    # The paper's images are 64 pixels wide.
    image = transform.downscale_local_mean(data.astronaut(), (8, 8, 1)).astype(np.uint8)
    trials = [scrambled(image, SWAPS, np.random.default_rng(seed)) for seed in range(TRIALS)]

    figure, panels = plt.subplot_mosaic(
        "015a;ppdd", figsize=(10, 7), height_ratios=(2, 3), layout="constrained"
    )
    for name, swaps in zip("015a", (0, 1, 5, 10), strict=True):
        panels[name].imshow([image, *trials[0]][swaps])
        panels[name].set(title=f"swaps: {swaps}", xticks=[], yticks=[])
    curves = [
        ("p", "plain mesh", {"features": "pixels"}),
        ("p", "with region sizes", {"features": "pixels", "region_sizes": True}),
        ("d", "plain mesh", {}),
    ]
    for name, label, options in curves:
        distances = [mm.pairwise_distances([image, *trial], **options)[0, 1:] for trial in trials]
        mean, deviation = np.mean(distances, axis=0), np.std(distances, axis=0)
        panels[name].errorbar(range(1, SWAPS + 1), mean, deviation, capsize=3, label=label)
    for name, title in (
        ("p", "pixels, as in the paper"),
        ("d", "colour and texture (the default)"),
    ):
        panels[name].set(title=title, xlabel="swaps", ylabel="distance to the original", ylim=0)
        panels[name].legend(loc="upper left")
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / "swapped_squares.png")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
