"""Label a whole image from six brush strokes, with and without the transitions."""

import sys
from pathlib import Path

import markovmesh as mm
import matplotlib.pyplot as plt
import numpy as np
from skimage import data

output = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
output.mkdir(parents=True, exist_ok=True)

# Brick, grass and gravel, in wavy regions.
rows, cols = np.indices((512, 512))
truth = np.digitize(np.sin(rows / 70) + np.cos(cols / 55), [-0.55, 0.55])
image = np.choose(truth, [data.brick(), data.grass(), data.gravel()])

# 255 is unlabelled.
strokes = np.full(truth.shape, 255)
for label, row, col in (
    (0, 330, 170),
    (0, 330, 470),
    (1, 110, 170),
    (1, 330, 345),
    (2, 110, 345),
    (2, 60, 50),
):
    strokes[row - 3 : row + 3, col - 40 : col + 40] = label
strokes[strokes != truth] = 255

model = mm.SemanticSegmenter().fit(image, strokes)

figure, axes = plt.subplots(1, 3, figsize=(12, 4.3), layout="constrained")
panels = {"strokes": np.ma.masked_equal(strokes, 255)}
for spatial in False, True:
    labels = model.predict(image, spatial=spatial)
    panels[f"spatial={spatial}: {np.mean(labels == truth):.1%} right"] = labels
for axis, (title, labels) in zip(axes, panels.items(), strict=True):
    axis.imshow(image, cmap="gray")
    axis.imshow(labels, cmap="Set1", vmin=0, vmax=8, alpha=0.6, interpolation="nearest")
    axis.set(title=title, xticks=[], yticks=[])
figure.savefig(output / "brush_strokes.png")
