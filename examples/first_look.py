"""`segment` beside the usual one-liner, a blur and Otsu's threshold, on scikit-image's samples.

Both get each whole image with no settings. It needs scikit-image and the `plot` extra.
"""

import sys
from pathlib import Path

import markovmesh as mm
import matplotlib.pyplot as plt
from skimage import data, filters


def blur_and_otsu(image):
    blurred = filters.gaussian(image, 1)
    return blurred > filters.threshold_otsu(blurred)


METHODS = {
    "image": lambda image: image,
    "blur and Otsu": blur_and_otsu,
    "segment(image, 2)": lambda image: mm.segment(image, 2),
}
IMAGES = data.coins(), data.microaneurysms(), data.text(), data.page()

widths = [image.shape[1] / image.shape[0] for image in IMAGES]
size = 9, 8.7 * len(METHODS) / sum(widths) + 0.1
figure, panels = plt.subplots(
    3, len(IMAGES), figsize=size, width_ratios=widths, layout="constrained"
)
for row, (name, method) in zip(panels, METHODS.items(), strict=True):
    row[0].set_ylabel(name, fontsize=9)
    for panel, image in zip(row, IMAGES, strict=True):
        panel.imshow(method(image), cmap="gray")
        panel.set(xticks=[], yticks=[])

output = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
output.mkdir(parents=True, exist_ok=True)
figure.savefig(output / "first_look.png")
