"""Feed SemanticSegmenter the patch features of DINOv2 (Oquab et al., 2023), and report the score.

This needs `pip install torch transformers`, and downloads facebook/dinov2-small on its first run.
Without --data, it learns from mosaics of scikit-image's textures.
"""

import argparse
from pathlib import Path

import markovmesh as mm
import matplotlib.pyplot as plt
import numpy as np
import torch
from skimage import data
from transformers import AutoModel

PATCH = 14
# ImageNet's, with which the network was trained.
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])

network = AutoModel.from_pretrained("facebook/dinov2-small").eval()


@torch.inference_mode()
def dinov2(image):
    """A vector for each patch of an 8-bit RGB image. The segmenter stretches the grid to fit."""
    grid = [max(1, round(side / PATCH)) for side in image.shape[:2]]
    pixels = torch.from_numpy((image / np.float32(255) - MEAN) / DEVIATION).permute(2, 0, 1)
    size = [PATCH * side for side in grid]
    pixels = torch.nn.functional.interpolate(pixels[None], size, mode="bilinear")
    # The first token stands for the whole image.
    return network(pixel_values=pixels).last_hidden_state[0, 1:].reshape(*grid, -1).numpy()


def mosaics(seeds):
    rows, cols = np.indices((224, 224))
    textures = [texture()[:224, :224] for texture in (data.brick, data.grass, data.gravel)]
    masks = [
        np.digitize(np.sin(rows / 45 + s) + np.cos(cols / 35 + 2 * s), [-0.5, 0.5]) for s in seeds
    ]
    return [np.dstack([np.choose(mask, textures)] * 3) for mask in masks], masks


def files(folder, every):
    paths = sorted((folder / "images").iterdir())[::every]
    return paths, [folder / "masks" / f"{path.stem}.png" for path in paths]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("output", type=Path, nargs="?", default=Path())
parser.add_argument("--data", type=Path, help="holds train/ and val/, each with images/ and masks/")
parser.add_argument("--every", type=int, default=1, help="use only every Nth image of --data")
args = parser.parse_args()
args.output.mkdir(parents=True, exist_ok=True)
if args.data:
    training, test = files(args.data / "train", args.every), files(args.data / "val", args.every)
    image = mm.read_image(test[0][len(test[0]) // 2])
else:
    training, test = mosaics([0, 1, 2]), mosaics([3])
    image = test[0][0]

figure, axes = plt.subplots(1, 3, figsize=(12, 4), layout="constrained")
axes[0].imshow(image)
for axis, (name, features) in zip(
    axes[1:], [("texture", "texture"), ("DINOv2", dinov2)], strict=True
):
    model = mm.SemanticSegmenter(features=features).fit(*training)
    scores = model.evaluate(*test)
    print(
        f"{name}: pixel accuracy {scores.pixel_accuracy:.1%}, "
        f"class average {scores.class_average:.1%}, mean IoU {scores.mean_iou:.1%}"
    )
    axis.imshow(model.predict(image), cmap="tab20", vmin=0, vmax=20, interpolation="nearest")
    axis.set_title(f"{name}: mean IoU {scores.mean_iou:.1%}")
plt.setp(axes, xticks=[], yticks=[])
figure.savefig(args.output / "dinov2_features.png")
